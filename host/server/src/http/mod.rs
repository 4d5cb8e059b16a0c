//! The HTTP server: the host's own routes, and the way to the plugins' routes.

mod bodies;
mod connection;
mod cors;
mod dispatch;
mod front;
mod host_check;
mod idle;
mod listener;
mod ports;
mod probes;
mod proxy;
mod room;
mod signals;
mod tls;
mod write_deadline;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::Router;
use axum::http::Method;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::get;
use sconce_sandbox::Sandbox;

pub use bodies::{Bodies, Unread};
pub use cors::CorsOrigins;
pub use front::{Area, REQUEST_ID, RequestId, Terms, credentials};
pub use host_check::HostCheck;
pub use listener::serve;
pub use ports::{Door, Port, Ports, Site};
pub use proxy::{Proxies, Sender};
pub use room::{Serving, affordable_connections};
pub use signals::StopSignals;
pub use tls::{Tls, TlsArgs};

use crate::access::Access;
use crate::admin::{self, ApiError};
use crate::live::Live;
use crate::metrics;
use crate::observe::Observer;

/// The paths that no plugin may take, each with all that is below it.
pub const HOST_PATHS: &[&str] = &[
    "/health", "/ready", "/metrics", "/admin", "/tenant", "/console",
];

/// All that requests are served from.
pub struct App {
    /// Where plugins run.
    pub sandbox: Arc<Sandbox>,
    /// The plugins and models that new requests get.
    pub live: Arc<Live>,
    /// Who may use them.
    pub access: Arc<Access>,
    /// Which of their requests are traced.
    pub observer: Observer,
    /// The limits on clients.
    pub limits: HttpLimits,
    /// Whether the server is about to stop, and wants its clients to go elsewhere.
    pub is_draining: AtomicBool,
}

/// The limits on clients. docs/limits.md says what each is for.
pub struct HttpLimits {
    /// Open at once.
    pub connections: usize,
    /// Of one request.
    pub body_bytes: usize,
    /// For a request's headers, and for a pause in its body.
    pub read_time: Duration,
    /// For a response that the client does not read.
    pub write_time: Duration,
    /// For load balancers to learn that the server is stopping.
    pub drain_time: Duration,
    /// For running requests, once the server is told to stop.
    pub shutdown_time: Duration,
}

/// The server's own port has the host's routes too.
fn host_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/health", get(probes::health))
        .route("/ready", get(probes::ready))
        .route("/metrics", get(metrics::scrape))
        .merge(admin::router())
        .method_not_allowed_fallback(wrong_method)
}

/// A request meets the layers from the last to the first.
fn router(routes: Router<Arc<App>>, app: Arc<App>) -> Router {
    routes
        .fallback(dispatch::to_plugin)
        .layer(from_fn_with_state(app.clone(), front::guard_tenant_area))
        .layer(from_fn(cors::apply))
        .layer(from_fn_with_state(app.clone(), front::receive))
        .with_state(app)
}

async fn wrong_method(method: Method) -> ApiError {
    let message = format!("this path does not take {method}; the Allow header has what it does");
    ApiError::new(405, "method_not_allowed", message)
}
