//! Decides who is calling, and records what came of it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::{ApiError, Caller, Incoming, Note};
use crate::audit::{Actor, Event};
use crate::http::{App, Area, RequestId, Sender, Serving, Unread, credentials};
use crate::tenants::{Identity, Place};

/// Runs the handler of a request below `/admin/` or `/tenant/`, if its caller may be there.
pub async fn guard(app: Arc<App>, request: Request, next: Next) -> Response {
    let (identity, place) = match admit(&app, &request) {
        Ok(admitted) => admitted,
        Err(error) => return turn_away(app, request, error).await,
    };
    // A tenant could keep every connection this way, with bodies that it never sends.
    let _serving = identity
        .is_none()
        .then(|| Serving::of(request.extensions()));
    let caller = Caller::of(identity.as_ref());
    let attempt = Attempt::new(app.clone(), &request, Some(caller.clone()));
    let (mut parts, body) = request.into_parts();
    let body = Unread::new(&parts.headers, body);
    parts.extensions.insert(Incoming::new(app, identity, body));
    parts.extensions.insert(attempt.note.clone());
    parts.extensions.insert(caller);
    let is_change = attempt.is_change;
    let work = async move {
        let response = next.run(Request::from_parts(parts, Body::empty())).await;
        drop(place);
        attempt.end(response).await
    };
    if !is_change {
        return work.await;
    }
    // A client that leaves must not stop a change between the store and memory.
    let ended = tokio::spawn(work).await;
    ended.unwrap_or_else(|_| ApiError::interrupted().into_response())
}

/// Refuses such a request without reading it.
pub async fn turn_away(app: Arc<App>, request: Request, error: ApiError) -> Response {
    let credentials = credentials(request.headers());
    let caller = match app.access.tenants.holder_of(&credentials) {
        Some(identity) => Some(Caller::Tenant(identity.tenant)),
        None => app.access.is_admin(&credentials).then_some(Caller::Admin),
    };
    app.access.metrics.refused(&error.code);
    let attempt = Attempt::new(app, &request, caller);
    let (parts, body) = request.into_parts();
    drop(Unread::new(&parts.headers, body));
    attempt.end(error.into_response()).await
}

/// The operator has neither an identity nor a place.
fn admit(app: &App, request: &Request) -> Result<(Option<Identity>, Option<Place>), ApiError> {
    let credentials = credentials(request.headers());
    if Area::of(request.extensions()) == Area::Tenant {
        let sender = Sender::of(request.extensions());
        let identity = app.access.identify(&credentials, sender, None)?;
        // Reading is free, so that a tenant at its limits can see why.
        let place = (!request.method().is_safe()).then(|| identity.tenant.begin_request());
        return Ok((Some(identity), place.transpose()?));
    }
    if app.access.is_admin(&credentials) {
        return Ok((None, None));
    }
    if app.access.tenants.holder_of(&credentials).is_some() {
        return Err(ApiError::forbidden(
            "that is a tenant's key, and /admin/ takes only the admin token; a tenant's own \
             routes are under /tenant/",
        ));
    }
    let message = "/admin/ needs the admin token, as `Authorization: Bearer TOKEN`; it is in the \
                   file `admin-token` in the server's data folder";
    Err(ApiError::new(401, "invalid_admin_token", message))
}

/// What is known of a request before it is answered.
struct Attempt {
    app: Arc<App>,
    id: Arc<str>,
    caller: Option<Caller>,
    address: IpAddr,
    /// The method and the path. A query may hold a plugin's settings.
    action: String,
    is_change: bool,
    note: Note,
    began: Instant,
}

impl Attempt {
    fn new(app: Arc<App>, request: &Request, caller: Option<Caller>) -> Self {
        let action = format!("{} {}", request.method(), request.uri().path());
        Self {
            id: RequestId::of(request),
            address: Sender::of(request.extensions()).address,
            action: app.access.audit.hide(&action),
            is_change: !request.method().is_safe(),
            note: Note::default(),
            began: Instant::now(),
            caller,
            app,
        }
    }

    async fn end(self, mut response: Response) -> Response {
        let status = response.status().as_u16();
        let error = response.extensions_mut().remove::<ApiError>();
        let error = error.as_ref().map(|error| error.code.as_str());
        let tenant = self.caller.as_ref().and_then(Caller::tenant);
        if self.is_change || matches!(status, 401 | 403) {
            let event = Event {
                actor: match &self.caller {
                    Some(Caller::Admin) => Actor::Admin,
                    Some(Caller::Tenant(tenant)) => Actor::Tenant(tenant.name()),
                    None => Actor::Unknown,
                },
                request_id: &self.id,
                address: Some(self.address),
                action: &self.action,
                status: Some(status),
                error,
                detail: self.note.take(),
            };
            self.app.access.audit.record(event).await;
        }
        tracing::info!(
            id = &*self.id,
            tenant = tenant.map(|tenant| tenant.name()),
            route = self.action,
            status,
            error,
            ms = self.began.elapsed().as_millis() as u64,
            "admin request"
        );
        // A new key is in one of these responses.
        let no_store = HeaderValue::from_static("no-store");
        response
            .headers_mut()
            .insert(header::CACHE_CONTROL, no_store);
        response
    }
}
