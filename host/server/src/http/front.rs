//! What every request meets first.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{Extensions, HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use sconce_sandbox::{Error, KEY_HEADERS};

use super::idle::IdleClock;
use super::{App, CorsOrigins, HOST_PATHS, Site, dispatch};
use crate::admin;

/// The header that has a request's id.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// A request's id, among its extensions.
#[derive(Clone)]
pub struct RequestId(pub Arc<str>);

/// How a request is received: as its mount says, or else as the server does.
pub struct Terms {
    /// The only tenant that is served, and whose a request with no key is.
    pub tenant: Option<String>,
    /// Which other origins' pages may call.
    pub cors: CorsOrigins,
    /// How long its connection then waits for another.
    pub idle_time: Option<Duration>,
}

impl Terms {
    /// Those that [`receive`] found for a request.
    pub fn of(request: &Extensions) -> &Arc<Self> {
        request.get().expect("every request is received first")
    }
}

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
    /// The one that [`receive`] found for a request.
    pub fn of(request: &Extensions) -> Self {
        *request.get().expect("every request is received first")
    }

    /// On the server's own port, it goes by the path's first segment.
    pub fn of_path(path: &str) -> Self {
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

/// The secrets that a request presents: a bearer token, and any of [`KEY_HEADERS`].
pub fn credentials(headers: &HeaderMap) -> Vec<&[u8]> {
    let bearer = headers.get(header::AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    });
    let keys = KEY_HEADERS.iter().filter_map(|&name| headers.get(name));
    let keys = keys.map(HeaderValue::as_bytes);
    let given = bearer.into_iter().chain(keys).map(<[u8]>::trim_ascii);
    given.filter(|secret| !secret.is_empty()).collect()
}

/// Gives a request its id, refuses it if it comes from the wrong place, and guards `/admin/`.
pub async fn receive(State(app): State<Arc<App>>, mut request: Request, next: Next) -> Response {
    let id = RequestId::new();
    let site = Site::of(request.extensions());
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let peer = peer.expect("every connection names its peer").ip();
    let sender = app.access.proxies.sender(peer, request.headers());
    let (method, path) = (request.method().as_str(), request.uri().path());
    let area = match site.is_main() {
        true => Area::of_path(path),
        false => Area::Plugins,
    };
    let mounted = (area == Area::Plugins).then(|| app.live.terms_at(&site.0, method, path));
    let terms = mounted.flatten().unwrap_or_else(|| {
        Arc::new(Terms {
            tenant: None,
            cors: app.access.cors.clone(),
            idle_time: None,
        })
    });
    let extensions = request.extensions_mut();
    if let Some(clock) = extensions.get::<IdleClock>() {
        clock.set(terms.idle_time.unwrap_or(app.limits.read_time));
    }
    extensions.insert(id.clone());
    extensions.insert(area);
    extensions.insert(terms.clone());
    extensions.insert(sender.clone());

    let is_guest = |origin: &str| terms.cors.allows(origin, area);
    let host_check = &app.access.host_check;
    let checked = host_check.check(request.headers(), sender.host.as_deref(), is_guest);
    let mut response = match (
        checked.map_err(|fault| Error::new(403, "forbidden", fault)),
        area,
    ) {
        (Err(error), Area::Admin | Area::Tenant) => {
            admin::turn_away(app.clone(), request, error.into()).await
        }
        (Err(error), _) => dispatch::refuse_stranger(&app, request, error).await,
        // Here, so that not even a preflight is answered without the token.
        (Ok(()), Area::Admin) => admin::guard(app.clone(), request, next).await,
        (Ok(()), _) => next.run(request).await,
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = response.headers_mut().entry(header::WWW_AUTHENTICATE);
        challenge.or_insert(HeaderValue::from_static("Bearer"));
    }
    if app.is_draining.load(Relaxed) {
        // A proxy's idle connection, closed just as it is used again, would cost a request.
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(header::CONNECTION, close);
    }
    let id = HeaderValue::try_from(&*id.0).expect("an id is letters and digits");
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

/// Guards `/tenant/`. It comes after CORS, so that a page can read its refusals.
pub async fn guard_tenant_area(
    State(app): State<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    match Area::of(request.extensions()) {
        Area::Tenant => admin::guard(app, request, next).await,
        _ => next.run(request).await,
    }
}

impl RequestId {
    /// One that cannot be guessed.
    pub fn new() -> Self {
        Self(format!("req_{:032x}", rand::random::<u128>()).into())
    }

    /// The id that [`receive`] gave a request.
    pub fn of(request: &Request) -> Arc<str> {
        let id = request.extensions().get::<Self>();
        id.map(|id| id.0.clone()).unwrap_or_default()
    }
}
