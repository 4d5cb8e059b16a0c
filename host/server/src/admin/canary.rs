//! The routes for a plugin's canary. An upload with `canary` begins one.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::plugins::detail;
use super::{ApiError, JsonBody, Note, PathParams, QueryParams, Routes};
use crate::http::App;
use crate::live::{Edit, PluginInfo};

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(set_canary, abort_canary))
        .routes(routes!(promote_canary))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Share {
    /// Of all requests: 1 to 99.
    percent: u8,
    /// A kept version to try. With none, the canary stays the same.
    number: Option<u32>,
}

/// Tenants' plugins have no canary, so a `tenant` must not fall on the operator's of that name.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoQuery {}

fn noted(note: &Note, plugin: PluginInfo) -> Json<PluginInfo> {
    note.set(detail(&plugin, &Edit::default()));
    Json(plugin)
}

/// Changes the canary's share, or makes a kept version the canary.
#[utoipa::path(put, path = "/admin/plugins/{name}/canary", tag = "plugins",
    params(("name" = String, Path)), request_body = Share,
    responses((status = 200, description = "The plugin as it is now", body = PluginInfo)))]
async fn set_canary(
    State(app): State<Arc<App>>,
    PathParams(name): PathParams<String>,
    _: QueryParams<NoQuery>,
    note: Note,
    JsonBody(Share { percent, number }): JsonBody<Share>,
) -> Result<Json<PluginInfo>, ApiError> {
    let plugin = app.live.set_canary(&name, number, percent).await?;
    Ok(noted(&note, plugin))
}

/// Gives the canary every request.
#[utoipa::path(post, path = "/admin/plugins/{name}/canary/promote", tag = "plugins",
    params(("name" = String, Path)),
    responses((status = 200, description = "The plugin as it is now", body = PluginInfo)))]
async fn promote_canary(
    State(app): State<Arc<App>>,
    PathParams(name): PathParams<String>,
    _: QueryParams<NoQuery>,
    note: Note,
) -> Result<Json<PluginInfo>, ApiError> {
    Ok(noted(&note, app.live.end_canary(&name, true).await?))
}

/// Gives the old version every request again.
#[utoipa::path(delete, path = "/admin/plugins/{name}/canary", tag = "plugins",
    params(("name" = String, Path)),
    responses((status = 200, description = "The plugin as it is now", body = PluginInfo)))]
async fn abort_canary(
    State(app): State<Arc<App>>,
    PathParams(name): PathParams<String>,
    _: QueryParams<NoQuery>,
    note: Note,
) -> Result<Json<PluginInfo>, ApiError> {
    Ok(noted(&note, app.live.end_canary(&name, false).await?))
}
