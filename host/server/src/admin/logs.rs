//! The routes for plugins' logs.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use sconce_sandbox::LogPage;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::plugins::owner;
use super::traces::patience;
use super::{ApiError, Caller, PathParams, QueryParams, Routes};
use crate::http::App;
use crate::observe::wait_until;

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_plugin_logs))
        .routes(routes!(get_own_plugin_logs))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct LogQuery {
    /// Only the lines after this number, which is the `last` of the page before.
    after: Option<u64>,
    /// If there is no such line, wait up to so many seconds for one, at most 5.
    wait: Option<u8>,
    /// For the operator: the plugin is this tenant's own.
    tenant: Option<String>,
}

/// Reads a plugin's recent log lines and failures on this server.
#[utoipa::path(get, path = "/admin/plugins/{name}/logs", tag = "plugins",
    params(("name" = String, Path), LogQuery),
    responses((status = 200, description = "The lines", body = LogPage)))]
async fn get_plugin_logs(
    State(app): State<Arc<App>>,
    caller: Caller,
    PathParams(name): PathParams<String>,
    QueryParams(query): QueryParams<LogQuery>,
) -> Result<Json<LogPage>, ApiError> {
    let (after, patience) = (query.after.unwrap_or(0), patience(query.wait)?);
    let owner = owner(&app, &caller, query.tenant.as_deref())?;
    let owner_id = owner.as_ref().map(|tenant| tenant.id());
    let read = || app.sandbox.logs().read(owner_id, &name, after);
    // A plugin that was refused has only its log.
    if read().is_none() {
        app.live.inspect(owner.as_ref(), &name, false).await?;
    }
    let has_lines = || read().is_some_and(|page| !page.lines.is_empty());
    wait_until(patience, has_lines).await;
    Ok(Json(read().unwrap_or_default()))
}

/// Reads the recent log lines and failures of one of the tenant's own plugins.
#[utoipa::path(get, path = "/tenant/plugins/{name}/logs", tag = "plugins",
    params(("name" = String, Path), LogQuery),
    responses((status = 200, description = "The lines", body = LogPage)))]
async fn get_own_plugin_logs(
    app: State<Arc<App>>,
    caller: Caller,
    name: PathParams<String>,
    query: QueryParams<LogQuery>,
) -> Result<Json<LogPage>, ApiError> {
    get_plugin_logs(app, caller, name, query).await
}
