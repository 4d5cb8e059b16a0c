//! The routes for API keys.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, JsonBody, Note, PathParams, QueryParams, Routes, timestamp};
use crate::http::App;
use crate::tenants::Key;

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_keys, add_key))
        .routes(routes!(revoke_key))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct KeyQuery {
    /// Only this tenant's.
    tenant: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct KeyRequest {
    /// Whose it will be.
    tenant: String,
    /// What it is for, in one line.
    label: Option<String>,
}

/// What is kept of a key.
#[derive(Serialize, ToSchema)]
struct KeyView {
    id: String,
    tenant: String,
    label: String,
    /// The key's last four characters.
    ends_with: String,
    #[schema(format = DateTime)]
    created_at: String,
    /// `null` while the key works.
    #[schema(format = DateTime)]
    revoked_at: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct NewKey {
    /// The key itself. It is never shown again.
    key: String,
    #[serde(flatten)]
    kept: KeyView,
}

#[derive(Serialize, ToSchema)]
struct KeyList {
    keys: Vec<KeyView>,
}

fn view(key: &Arc<Key>) -> KeyView {
    KeyView {
        id: key.record.id.clone(),
        tenant: key.tenant.name().to_owned(),
        label: key.record.label.clone(),
        ends_with: key.record.hint.clone(),
        created_at: timestamp(key.record.created_at),
        revoked_at: key.revoked_at().map(timestamp),
    }
}

/// Lists the keys, revoked ones too, the oldest first.
#[utoipa::path(get, path = "/admin/keys", tag = "keys", params(KeyQuery),
    responses((status = 200, description = "The keys, without their secrets", body = KeyList)))]
async fn list_keys(
    State(app): State<Arc<App>>,
    QueryParams(query): QueryParams<KeyQuery>,
) -> Result<Json<KeyList>, ApiError> {
    let tenants = &app.access.tenants;
    let tenant = query.tenant.map(|name| tenants.named(&name)).transpose()?;
    let keys = tenants.keys(tenant.as_deref()).iter().map(view).collect();
    Ok(Json(KeyList { keys }))
}

/// Makes a key. After the first, a server on loopback stops serving requests that have none.
#[utoipa::path(post, path = "/admin/keys", tag = "keys", request_body = KeyRequest,
    responses((status = 201, description = "The only copy of the key", body = NewKey)))]
async fn add_key(
    State(app): State<Arc<App>>,
    note: Note,
    JsonBody(request): JsonBody<KeyRequest>,
) -> Result<(StatusCode, Json<NewKey>), ApiError> {
    note.set(json!({ "tenant": request.tenant }));
    let label = request.label.unwrap_or_default();
    let (key, secret) = app.access.tenants.add_key(&request.tenant, &label).await?;
    note.set(json!({ "tenant": request.tenant, "key": key.record.id }));
    let reply = NewKey {
        key: secret,
        kept: view(&key),
    };
    Ok((StatusCode::CREATED, Json(reply)))
}

/// Revokes a key, and ends the requests that are using it.
#[utoipa::path(delete, path = "/admin/keys/{key}", tag = "keys",
    params(("key" = String, Path, description = "The key's id, or the key itself")),
    responses((status = 200, description = "The revoked key", body = KeyView)))]
async fn revoke_key(
    State(app): State<Arc<App>>,
    PathParams(key): PathParams<String>,
    note: Note,
) -> Result<Json<KeyView>, ApiError> {
    let key = app.access.tenants.key(&key)?;
    note.set(json!({ "tenant": key.tenant.name(), "key": key.record.id }));
    app.access.tenants.revoke_key(&key).await?;
    Ok(Json(view(&key)))
}
