//! What every request meets first.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sconce_sandbox::Error;

use super::{App, HOST_PATHS, dispatch};
use crate::admin;

/// The header that has a request's id.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// A request's id, among its extensions.
#[derive(Clone)]
pub struct RequestId(pub Arc<str>);

/// Whose rules a path falls under.
///
/// It goes by the path's bytes, as routing does, so no spelling reaches a route under other rules.
#[derive(Clone, Copy, PartialEq)]
pub enum Area {
    /// Takes only the admin token.
    Admin,
    /// A tenant's own affairs, with its key.
    Tenant,
    /// Open, with more for the admin token.
    Metrics,
    /// The host's other routes, which are open.
    Open,
    /// All the rest, with a tenant's key.
    Plugins,
}

impl Area {
    /// The area of a path, by its first segment.
    pub fn of(path: &str) -> Self {
        let is_below = |root: &&&str| {
            let rest = path.strip_prefix(**root);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        match HOST_PATHS.iter().find(is_below).copied() {
            Some("/admin") => Self::Admin,
            Some("/tenant") => Self::Tenant,
            Some("/metrics") => Self::Metrics,
            Some(_) => Self::Open,
            None => Self::Plugins,
        }
    }
}

/// The secrets that a request presents: a bearer token, an `x-api-key`, or both.
pub fn credentials(headers: &HeaderMap) -> Vec<&[u8]> {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    });
    let api_key = headers.get("x-api-key").map(HeaderValue::as_bytes);
    let given = bearer.into_iter().chain(api_key).map(<[u8]>::trim_ascii);
    given.filter(|secret| !secret.is_empty()).collect()
}

/// Gives a request its id, refuses it if it comes from the wrong place, and guards `/admin/`.
pub async fn receive(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let id = format!("req_{:032x}", rand::random::<u128>());
    request
        .extensions_mut()
        .insert(RequestId(id.as_str().into()));
    let area = Area::of(request.uri().path());
    let is_guest = |origin: &str| app.access.cors.allows(origin, area);
    let checked = app.access.host_check.check(request.headers(), is_guest);
    let mut response = match (
        checked.map_err(|fault| Error::new(403, "forbidden", fault)),
        area,
    ) {
        (Err(error), Area::Admin | Area::Tenant) => {
            admin::turn_away(app, request, error.into()).await
        }
        (Err(error), _) => dispatch::refuse_stranger(&app, request, error).await,
        // Here, so that not even a preflight is answered without the token.
        (Ok(()), Area::Admin) => admin::guard(app, request, next).await,
        (Ok(()), _) => next.run(request).await,
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = response.headers_mut().entry(header::WWW_AUTHENTICATE);
        challenge.or_insert(HeaderValue::from_static("Bearer"));
    }
    let id = HeaderValue::try_from(id).expect("an id is letters and digits");
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

/// Guards `/tenant/`. It comes after CORS, so that a page can read its refusals.
pub async fn guard_tenant_area(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    match Area::of(request.uri().path()) {
        Area::Tenant => admin::guard(app, request, next).await,
        _ => next.run(request).await,
    }
}

impl RequestId {
    /// The id that [`receive`] gave a request.
    pub fn of(request: &Request) -> Arc<str> {
        let id = request.extensions().get::<Self>();
        id.map(|id| id.0.clone()).unwrap_or_default()
    }
}
