//! The routes for models and their names. A `/` in a name is written `%2F` in a path.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ApiError, JsonBody, Note, PathParams, Routes};
use crate::http::App;
use crate::live::{ModelList, ModelReport, ModelSpec};

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_models, load_model))
        .routes(routes!(unload_model))
        .routes(routes!(set_alias, remove_alias))
        .routes(routes!(set_default_model))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ModelChoice {
    /// The name of a model that serves. A request may give an alias.
    model: String,
}

/// Lists the models, and the memory that they take.
#[utoipa::path(get, path = "/admin/models", tag = "models",
    responses((status = 200, description = "Every model", body = ModelList)))]
async fn list_models(State(app): State<Arc<App>>) -> Json<ModelList> {
    Json(app.live.list_models())
}

/// Loads a model. It serves when this returns, which with a download may take minutes.
#[utoipa::path(post, path = "/admin/models", tag = "models", request_body = ModelSpec,
    responses((status = 201, description = "The model", body = ModelReport)))]
async fn load_model(
    State(app): State<Arc<App>>,
    note: Note,
    JsonBody(spec): JsonBody<ModelSpec>,
) -> Result<(StatusCode, Json<ModelReport>), ApiError> {
    let source = spec.source.clone();
    note.set(json!({ "source": source }));
    let model = app.live.load_model(spec).await?;
    note.set(json!({ "source": source, "model": model.name }));
    Ok((StatusCode::CREATED, Json(model)))
}

/// Unloads a model. Running requests finish, and then its memory is freed.
#[utoipa::path(delete, path = "/admin/models/{name}", tag = "models",
    params(("name" = String, Path)),
    responses((status = 204, description = "New requests no longer find it")))]
async fn unload_model(
    State(app): State<Arc<App>>,
    PathParams(name): PathParams<String>,
) -> Result<StatusCode, ApiError> {
    app.live.unload_model(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Points an alias at a model.
#[utoipa::path(put, path = "/admin/aliases/{alias}", tag = "models",
    params(("alias" = String, Path)), request_body = ModelChoice,
    responses((status = 200, description = "The model's own name", body = ModelChoice)))]
async fn set_alias(
    State(app): State<Arc<App>>,
    PathParams(alias): PathParams<String>,
    note: Note,
    JsonBody(choice): JsonBody<ModelChoice>,
) -> Result<Json<ModelChoice>, ApiError> {
    let model = app.live.set_alias(&alias, &choice.model).await?;
    note.set(json!({ "model": model }));
    Ok(Json(ModelChoice { model }))
}

/// Removes an alias.
#[utoipa::path(delete, path = "/admin/aliases/{alias}", tag = "models",
    params(("alias" = String, Path)), responses((status = 204, description = "It is gone")))]
async fn remove_alias(
    State(app): State<Arc<App>>,
    PathParams(alias): PathParams<String>,
) -> Result<StatusCode, ApiError> {
    app.live.remove_alias(&alias).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Chooses the model for requests that name none.
#[utoipa::path(put, path = "/admin/default-model", tag = "models", request_body = ModelChoice,
    responses((status = 200, description = "The model's own name", body = ModelChoice)))]
async fn set_default_model(
    State(app): State<Arc<App>>,
    note: Note,
    JsonBody(choice): JsonBody<ModelChoice>,
) -> Result<Json<ModelChoice>, ApiError> {
    let model = app.live.set_default_model(&choice.model).await?;
    note.set(json!({ "model": model }));
    Ok(Json(ModelChoice { model }))
}
