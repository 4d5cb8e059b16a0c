//! The host's own API: `/admin/` for the operator, and `/tenant/` for a tenant's own affairs.
//!
//! [`guard`] stands before every path below those two, so a handler never checks a credential.

mod audit;
mod bindings;
mod canary;
mod error;
mod extract;
mod guard;
mod keys;
mod logs;
mod models;
mod openapi;
mod plugins;
mod tenants;
mod traces;
mod usage;

use std::sync::Arc;

use axum::Router;
use utoipa_axum::router::OpenApiRouter;

pub use error::ApiError;
pub use extract::{Caller, Incoming, JsonBody, Note, PathParams, QueryParams};
pub use guard::{guard, turn_away};

use crate::http::App;

/// Handlers, with their part of the OpenAPI document.
pub type Routes = OpenApiRouter<Arc<App>>;

/// Every route, and the document that describes them.
pub fn router() -> Router<Arc<App>> {
    let routes = Routes::new()
        .merge(tenants::routes())
        .merge(keys::routes())
        .merge(plugins::routes())
        .merge(canary::routes())
        .merge(bindings::routes())
        .merge(models::routes())
        .merge(logs::routes())
        .merge(traces::routes())
        .merge(usage::routes())
        .merge(audit::routes());
    openapi::with_document(routes)
}

/// Seconds since the Unix epoch, in RFC 3339.
pub fn timestamp(seconds: i64) -> String {
    let time = jiff::Timestamp::from_second(seconds);
    time.unwrap_or_default().to_string()
}
