//! The routes for bindings.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ApiError, JsonBody, Note, QueryParams, Routes};
use crate::http::App;
use crate::live::{BindingInfo, BindingSpec, Target};

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_bindings, set_binding, remove_binding))
        .routes(routes!(resolve_binding))
}

#[derive(Serialize, ToSchema)]
struct BindingList {
    bindings: Vec<BindingInfo>,
}

/// Lists the bindings that are set.
#[utoipa::path(get, path = "/admin/bindings", tag = "bindings",
    responses((status = 200, description = "Every binding", body = BindingList)))]
async fn list_bindings(State(app): State<Arc<App>>) -> Json<BindingList> {
    let bindings = app.live.list_bindings();
    Json(BindingList { bindings })
}

/// Shows what all levels together give a tenant on a model.
#[utoipa::path(get, path = "/admin/bindings/resolved", tag = "bindings", params(Target),
    responses((status = 200, description = "The binding in force", body = BindingInfo)))]
async fn resolve_binding(
    State(app): State<Arc<App>>,
    QueryParams(target): QueryParams<Target>,
) -> Result<Json<BindingInfo>, ApiError> {
    Ok(Json(app.live.resolve_binding(target)?))
}

/// Sets the binding of the server, a model, a tenant or both, in the place of any that it had.
#[utoipa::path(put, path = "/admin/bindings", tag = "bindings", request_body = BindingSpec,
    responses((status = 200, description = "The binding", body = BindingInfo)))]
async fn set_binding(
    State(app): State<Arc<App>>,
    QueryParams(query): QueryParams<Target>,
    note: Note,
    JsonBody(spec): JsonBody<BindingSpec>,
) -> Result<Json<BindingInfo>, ApiError> {
    // Ignoring it would bind the whole server by mistake.
    if query != Target::default() {
        return Err(ApiError::invalid("`tenant` and `model` belong in the body"));
    }
    let binding = app.live.set_binding(spec).await?;
    note.set(json!(binding));
    Ok(Json(binding))
}

/// Removes the binding of the server, a model, a tenant or both.
#[utoipa::path(delete, path = "/admin/bindings", tag = "bindings", params(Target),
    responses((status = 204, description = "It is gone")))]
async fn remove_binding(
    State(app): State<Arc<App>>,
    QueryParams(target): QueryParams<Target>,
    note: Note,
) -> Result<StatusCode, ApiError> {
    app.live.remove_binding(target.clone()).await?;
    note.set(json!(target));
    Ok(StatusCode::NO_CONTENT)
}
