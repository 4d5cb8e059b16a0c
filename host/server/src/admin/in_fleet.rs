//! Makes a fleet answer the admin API as one server would, whichever replica is asked.

use std::sync::Arc;

use axum::extract::{Query, Request};
use axum::middleware::Next;
use axum::response::Response;
use serde::Deserialize;

use crate::http::App;
use crate::tenants::Tenant;

/// The part of a query that says whose plugins are meant.
#[derive(Deserialize)]
struct Whose {
    tenant: Option<String>,
}

/// Runs a handler on what the store has now, and gives the others time to apply its change. In an
/// outage it runs on what is in memory.
pub async fn run(
    app: &Arc<App>,
    caller: Option<&Arc<Tenant>>,
    request: Request,
    next: Next,
) -> Response {
    let is_change = !request.method().is_safe();
    // A tenant's reads are not limited, so they must not cost a catch-up each.
    let fleet = app.access.fleet.as_ref();
    let Some(fleet) = fleet.filter(|_| is_change || caller.is_none()) else {
        return next.run(request).await;
    };
    fleet.catch_up(app).await;
    // Only these wait for the compiler.
    let area = request.uri().path().split('/').nth(2);
    if matches!(area, Some("plugins" | "bindings")) {
        let whose = Query::<Whose>::try_from_uri(request.uri()).ok();
        let named = whose.and_then(|whose| app.access.tenants.named(&whose.0.tenant?).ok());
        if let Some(owner) = caller.or(named.as_ref()) {
            fleet.catch_up_on_plugins(app, Some(owner)).await;
        }
        fleet.catch_up_on_plugins(app, None).await;
    }
    let response = next.run(request).await;
    if is_change && response.status().is_success() {
        fleet.wait_for_all().await;
    }
    response
}
