//! The routes for tenants.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ApiError, Caller, JsonBody, Note, PathParams, Routes, timestamp};
use crate::http::App;
use crate::spelling::nearest;
use crate::tenants::{Tenant, TenantSettings};

/// What a reply has beside the name and the settings. They are ignored, so it can be sent back.
const READ_ONLY: [&str; 5] = [
    "id",
    "created_at",
    "running_requests",
    "tokens_this_month",
    "warning",
];

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tenants, add_tenant))
        .routes(routes!(get_tenant, change_tenant, remove_tenant))
        .routes(routes!(get_own_tenant))
}

/// A name, and any of the settings.
#[derive(Serialize, ToSchema)]
struct NamedSettings {
    /// 1 to 64 of `a-z`, `0-9`, `-` and `_`.
    name: String,
    #[serde(flatten)]
    settings: TenantSettings,
}

/// A tenant, its settings, and where it stands.
#[derive(Serialize, ToSchema)]
struct TenantView {
    #[serde(flatten)]
    named: NamedSettings,
    /// Tells it from an earlier tenant of the same name.
    id: String,
    #[schema(format = DateTime)]
    created_at: String,
    /// What counts against `concurrent_requests`.
    running_requests: u64,
    /// What counts against `monthly_tokens`.
    tokens_this_month: u64,
    /// In the answer to a change: a name in `models` or `plugins` that the server does not have.
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TenantList {
    tenants: Vec<TenantView>,
}

fn view(tenant: &Arc<Tenant>) -> TenantView {
    TenantView {
        named: NamedSettings {
            name: tenant.name().to_owned(),
            settings: TenantSettings::clone(&tenant.settings()),
        },
        id: tenant.id().to_owned(),
        created_at: timestamp(tenant.created_at),
        running_requests: tenant.running_requests(),
        tokens_this_month: tenant.tokens_this_month(),
        warning: None,
    }
}

/// An unknown name is allowed, since its model or plugin may come later, but it is often misspelt.
fn view_after_change(app: &App, tenant: &Arc<Tenant>) -> TenantView {
    let (settings, models) = (tenant.settings(), app.live.models());
    let models = Vec::from_iter(models.iter().map(|model| model.name()));
    let plugins = app.live.list_plugins(None);
    let plugins = Vec::from_iter(plugins.iter().map(|plugin| plugin.name.as_str()));
    let unknown = |kind: &str, names: &Option<Vec<String>>, known: &[&str]| {
        let mut names = names.iter().flatten();
        let name = names.find(|name| !known.contains(&name.as_str()))?;
        let nearest = nearest(name, known.iter().copied());
        let hint = nearest.map_or(String::new(), |near| format!("; the nearest is `{near}`"));
        Some(format!("there is no {kind} named {name:?} yet{hint}"))
    };
    let faults = [
        unknown("model", &settings.models, &models),
        unknown("plugin", &settings.plugins, &plugins),
    ];
    TenantView {
        warning: (faults.into_iter().flatten()).reduce(|first, second| first + ", and " + &second),
        ..view(tenant)
    }
}

/// Lists the tenants, by name.
#[utoipa::path(get, path = "/admin/tenants", tag = "tenants",
    responses((status = 200, description = "Every tenant", body = TenantList)))]
async fn list_tenants(State(app): State<Arc<App>>) -> Json<TenantList> {
    let tenants = app.access.tenants.all().iter().map(view).collect();
    Json(TenantList { tenants })
}

/// Adds a tenant.
#[utoipa::path(post, path = "/admin/tenants", tag = "tenants", request_body = NamedSettings,
    responses((status = 201, description = "The new tenant", body = TenantView)))]
async fn add_tenant(
    State(app): State<Arc<App>>,
    note: Note,
    JsonBody(mut body): JsonBody<Map<String, Value>>,
) -> Result<(StatusCode, Json<TenantView>), ApiError> {
    let Some(Value::String(name)) = body.shift_remove("name") else {
        let message = r#"a tenant needs a `name`, as in {"name": "acme"}"#;
        return Err(ApiError::invalid(message));
    };
    note.set(json!({ "tenant": name }));
    let changes = changes(&app, body);
    let settings = TenantSettings::default().changed(&changes)?;
    let tenant = app.access.tenants.add(&name, settings).await?;
    note.set(json!({ "tenant": name, "settings": changes }));
    Ok((StatusCode::CREATED, Json(view_after_change(&app, &tenant))))
}

/// Shows a tenant.
#[utoipa::path(get, path = "/admin/tenants/{tenant}", tag = "tenants",
    params(("tenant" = String, Path)),
    responses((status = 200, description = "The tenant", body = TenantView)))]
async fn get_tenant(
    State(app): State<Arc<App>>,
    PathParams(name): PathParams<String>,
) -> Result<Json<TenantView>, ApiError> {
    Ok(Json(view(&app.access.tenants.named(&name)?)))
}

/// Changes the settings that are given. A `null` brings back the default.
#[utoipa::path(patch, path = "/admin/tenants/{tenant}", tag = "tenants",
    params(("tenant" = String, Path)), request_body = TenantSettings,
    responses((status = 200, description = "The tenant as it is now", body = TenantView)))]
async fn change_tenant(
    State(app): State<Arc<App>>,
    PathParams(name): PathParams<String>,
    note: Note,
    JsonBody(mut body): JsonBody<Map<String, Value>>,
) -> Result<Json<TenantView>, ApiError> {
    let given_name = body.shift_remove("name").filter(|given| !given.is_null());
    if given_name.is_some_and(|given| given != name) {
        let message = "a tenant cannot be renamed; leave `name` out, or add another tenant";
        return Err(ApiError::invalid(message));
    }
    let changes = changes(&app, body);
    let tenant = app.access.tenants.change(&name, &changes).await?;
    note.set(json!({ "settings": changes }));
    Ok(Json(view_after_change(&app, &tenant)))
}

/// Removes a tenant with its keys, plugins and data, and ends its requests. Its usage stays.
#[utoipa::path(delete, path = "/admin/tenants/{tenant}", tag = "tenants",
    params(("tenant" = String, Path)),
    responses((status = 204, description = "It is gone")))]
async fn remove_tenant(
    State(app): State<Arc<App>>,
    PathParams(name): PathParams<String>,
) -> Result<StatusCode, ApiError> {
    let tenant = app.access.tenants.remove(&name).await?;
    app.live.forget_tenant(&tenant).await;
    Ok(StatusCode::NO_CONTENT)
}

/// Shows the caller's own tenant.
#[utoipa::path(get, path = "/tenant", tag = "tenants",
    responses((status = 200, description = "The tenant that holds the key", body = TenantView)))]
async fn get_own_tenant(caller: Caller) -> Result<Json<TenantView>, ApiError> {
    let tenant = caller.tenant().ok_or_else(ApiError::interrupted)?;
    Ok(Json(view(tenant)))
}

/// The settings in a body. An alias becomes its model's name, which is what is checked later.
fn changes(app: &App, mut body: Map<String, Value>) -> Map<String, Value> {
    body.retain(|key, _| !READ_ONLY.contains(&key.as_str()));
    let models = app.live.models();
    let names = body.get_mut("models").and_then(Value::as_array_mut);
    for name in names.into_iter().flatten() {
        if let Some(model) = name.as_str().and_then(|name| models.find(name)) {
            *name = model.name().into();
        }
    }
    body
}
