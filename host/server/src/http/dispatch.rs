//! From a request to the plugin that answers it, or that words its refusal.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use sconce_sandbox::{Error, Lookup, Scope};
use tokio::time::{Instant, timeout, timeout_at};

use super::{App, HttpLimits};

/// After the first `read_time`, a body must average this rate, so that a trickle cannot hold a
/// connection for days.
const MIN_BODY_BYTES_PER_SECOND: u64 = 8 << 10;

/// How long the rest of a refused body is read and thrown away.
const DISCARD_TIME: Duration = Duration::from_secs(2);

/// How much of an unknown path a message or a log line repeats.
const MAX_QUOTED_CHARS: usize = 200;

/// Gives every request its id and its scope, and refuses those from the wrong place.
pub async fn admit(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let id = format!("req_{:032x}", rand::random::<u128>());
    let scope = app.scope(&id);
    let mut response = match app.host_check.check(request.headers()) {
        Ok(()) => {
            request.extensions_mut().insert(scope);
            next.run(request).await
        }
        Err(fault) => {
            let (parts, body) = request.into_parts();
            refuse(scope, parts, body, Error::new(403, "forbidden", fault)).await
        }
    };
    let id = HeaderValue::try_from(id).expect("an id is letters and digits");
    response.headers_mut().insert("x-request-id", id);
    response
}

/// Serves every path but the host's own.
pub async fn to_plugin(
    State(app): State<Arc<App>>,
    Extension(scope): Extension<Arc<Scope>>,
    request: Request,
) -> Response {
    let (parts, mut body) = request.into_parts();
    match scope
        .plugins()
        .find(parts.method.as_str(), parts.uri.path())
    {
        Lookup::Found(route) => match read_body(&mut body, &app.limits).await {
            Ok(bytes) => {
                let request = sconce_sandbox::Request::new(parts, bytes);
                sconce_sandbox::serve(scope, route, request)
                    .await
                    .map(Body::new)
            }
            Err(error) => refuse(scope, parts, body, error).await,
        },
        Lookup::WrongMethod { allowed, .. } => {
            let message = format!("this path takes only {allowed}");
            let error = Error::new(405, "method_not_allowed", message);
            let mut response = refuse(scope, parts, body, error).await;
            let allowed = HeaderValue::try_from(allowed).expect("methods are letters");
            response.headers_mut().insert(header::ALLOW, allowed);
            response
        }
        Lookup::NotFound => {
            let message = format!("no plugin serves {}", quote(&parts));
            refuse(scope, parts, body, Error::new(404, "not_found", message)).await
        }
    }
}

/// Has the plugin that owns the path word the error, if there is one.
async fn refuse(scope: Arc<Scope>, parts: Parts, body: Body, error: Error) -> Response {
    // Many clients read nothing until they have sent all, and closing on them would show as a
    // broken pipe and not as this error. One that is waiting for leave to send is not given it.
    if !parts.headers.contains_key(header::EXPECT) {
        tokio::spawn(timeout(DISCARD_TIME, discard(body)));
    }
    let response = match scope
        .plugins()
        .find(parts.method.as_str(), parts.uri.path())
    {
        Lookup::Found(route) | Lookup::WrongMethod { route, .. } => {
            let request = sconce_sandbox::Request::new(parts, Bytes::new());
            sconce_sandbox::refuse(scope, route, request, error).await
        }
        Lookup::NotFound => {
            let (id, status) = (scope.request_id(), error.status);
            tracing::info!(
                id,
                route = quote(&parts),
                status,
                error = error.code,
                "request"
            );
            sconce_sandbox::plain_error(&error)
        }
    };
    response.map(Body::new)
}

/// The method and the path. The query is left out, since it may hold a prompt or a key.
fn quote(parts: &Parts) -> String {
    let request = format!("{} {}", parts.method, parts.uri.path());
    request.chars().take(MAX_QUOTED_CHARS).collect()
}

async fn discard(mut body: Body) {
    while let Some(Ok(_)) = body.frame().await {}
}

async fn read_body(body: &mut Body, limits: &HttpLimits) -> Result<Bytes, Error> {
    let too_large = || {
        let message = format!(
            "the request's body is over the limit of {} bytes",
            limits.body_bytes
        );
        Error::new(413, "body_too_large", message)
    };
    if body.size_hint().lower() > limits.body_bytes as u64 {
        return Err(too_large());
    }
    let began = Instant::now();
    let mut bytes = Vec::new();
    loop {
        let earned = Duration::from_secs(bytes.len() as u64 / MIN_BODY_BYTES_PER_SECOND);
        let deadline = Instant::now().min(began + earned) + limits.read_time;
        let Ok(frame) = timeout_at(deadline, body.frame()).await else {
            return Err(Error::new(
                408,
                "body_timeout",
                "the request's body came too slowly",
            ));
        };
        let Some(frame) = frame else {
            return Ok(bytes.into());
        };
        let frame =
            frame.map_err(|_| Error::invalid("the request's body is cut short or malformed"))?;
        if let Some(data) = frame.data_ref() {
            if bytes.len() + data.len() > limits.body_bytes {
                return Err(too_large());
            }
            bytes.extend_from_slice(data);
        }
    }
}
