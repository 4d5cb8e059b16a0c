//! The HTTP server: the host's own routes, and the way to the plugins' routes.

mod dispatch;
mod host_check;
mod listener;
mod probes;
mod signals;
mod write_deadline;

use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use axum::{Router, middleware};
use sconce_sandbox::{PluginSet, Sandbox, Scope, ServedModel};

pub use host_check::HostCheck;
pub use listener::serve;
pub use signals::StopSignals;

/// The paths that no plugin may take.
pub const HOST_PATHS: &[&str] = &["/health", "/ready"];

/// Whom requests run for, since the server has no keys to tell clients apart.
const TENANT: &str = "default";

/// All that requests are served from.
pub struct App {
    /// Where plugins run.
    pub sandbox: Arc<Sandbox>,
    /// The plugins that new requests get.
    pub plugins: Arc<PluginSet>,
    /// The default one first.
    pub models: Arc<[Arc<ServedModel>]>,
    /// Which names and web pages may reach the server.
    pub host_check: HostCheck,
    /// The limits on clients.
    pub limits: HttpLimits,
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
    /// For running requests, once the server is told to stop.
    pub shutdown_time: Duration,
}

impl App {
    /// Pins the plugins and models for one request.
    pub fn scope(&self, request_id: &str) -> Arc<Scope> {
        let (sandbox, plugins) = (self.sandbox.clone(), self.plugins.clone());
        Scope::new(sandbox, plugins, self.models.clone(), TENANT, request_id)
    }
}

fn router(app: Arc<App>) -> Router {
    Router::new()
        .route("/health", get(probes::health))
        .route("/ready", get(probes::ready))
        .fallback(dispatch::to_plugin)
        .layer(middleware::from_fn_with_state(app.clone(), dispatch::admit))
        .with_state(app)
}
