//! The routes for plugins. The operator has them under `/admin`, and a tenant has them for its own
//! plugins under `/tenant`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::openapi::operations;
use super::{ApiError, Caller, Incoming, JsonBody, Note, PathParams, QueryParams, Routes};
use crate::http::App;
use crate::live::{Edit, FileProblem, PluginDetail, PluginInfo, Upload};
use crate::registry::Signatures;
use crate::tenants::Tenant;

/// How much of a change's keys the audit log keeps. A tenant chooses them, and the log is on disk.
const MAX_AUDITED_KEYS: usize = 20;
const MAX_AUDITED_KEY_CHARS: usize = 100;

/// Room for the longest reference.
const MAX_ORIGIN_BYTES: usize = 1024;

/// The routes of this module.
pub fn routes() -> Routes {
    let shared = || {
        Routes::new()
            .routes(routes!(list_plugins, add_plugin))
            .routes(routes!(get_plugin, change_plugin, remove_plugin))
            .routes(routes!(roll_back_plugin))
    };
    let mut own = shared();
    let paths = own.get_openapi_mut().paths.paths.values_mut();
    for id in paths
        .flat_map(operations)
        .flat_map(|each| &mut each.operation_id)
    {
        *id = id.replace("plugin", "own_plugin");
    }
    Routes::new().nest("/admin", shared()).nest("/tenant", own)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// For the operator: act on this tenant's own plugins.
    tenant: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct UploadQuery {
    /// For the operator: add it as this tenant's own.
    tenant: Option<String>,
    /// Try it on this percent of requests. Only for the operator's plugins.
    canary: Option<u8>,
    /// A JSON object of settings to change in the same step.
    settings: Option<String>,
    /// For the operator: a JSON list of capabilities to grant in the same step.
    grants: Option<String>,
    /// For the operator's plugins: a JSON list of mounts to make in the same step.
    mounts: Option<String>,
    /// A JSON list of the file's signatures, such as Sigstore bundles.
    signatures: Option<String>,
    /// Where the file came from, such as a pinned reference. It is only shown.
    origin: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct PluginList {
    plugins: Vec<PluginInfo>,
    /// The files in the watched folder that were refused.
    problems: Vec<FileProblem>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rollback {
    /// The number of a kept version. With none, the last step is undone.
    to: Option<u32>,
}

/// The tenant whose plugins a request is about, or `None` for the operator's.
pub(super) fn owner(
    app: &App,
    caller: &Caller,
    named: Option<&str>,
) -> Result<Option<Arc<Tenant>>, ApiError> {
    match (caller.tenant(), named) {
        (Some(own), Some(name)) if own.name() != name => Err(ApiError::forbidden(
            "a tenant's key reaches only that tenant's plugins",
        )),
        (Some(own), _) => Ok(Some(own.clone())),
        (None, named) => named.map(|name| app.access.tenants.named(name)).transpose(),
    }
}

/// Checks and counts a change that a tenant makes. Hold the result until the change is done.
fn admit(app: &App, caller: &Caller) -> Result<Option<OwnedSemaphorePermit>, ApiError> {
    let Some(tenant) = caller.tenant() else {
        return Ok(None);
    };
    if !tenant.settings().may_upload {
        let name = tenant.name();
        return Err(ApiError::forbidden(format!(
            "this tenant may not have plugins of its own; the operator allows it with \
             `sconce tenant set {name} --may-upload`"
        )));
    }
    app.live.admit_change(tenant).map(Some)
}

fn check_grants(caller: &Caller, edit: &Edit) -> Result<(), ApiError> {
    if caller.tenant().is_some() && edit.touches_grants() {
        return Err(ApiError::forbidden("only the operator can change grants"));
    }
    Ok(())
}

fn parameter<T: DeserializeOwned>(name: &str, json: Option<&str>) -> Result<Option<T>, ApiError> {
    let parsed = json.map(serde_json::from_str).transpose();
    parsed.map_err(|fault| ApiError::invalid(format!("`{name}` is not the JSON it takes: {fault}")))
}

/// What the audit log keeps of a change. Settings may be secrets, so only their keys are in it.
pub(super) fn detail(plugin: &PluginInfo, edit: &Edit) -> Value {
    let keys = edit.settings.as_ref().map(|all| {
        let short = |key: &String| String::from_iter(key.chars().take(MAX_AUDITED_KEY_CHARS));
        let rest = all.len().saturating_sub(MAX_AUDITED_KEYS);
        let first = all.keys().take(MAX_AUDITED_KEYS).map(short);
        Vec::from_iter(first.chain((rest > 0).then(|| format!("({rest} more)"))))
    });
    let mut detail = json!({
        "plugin": plugin.name, "tenant": plugin.tenant, "version": plugin.version,
        "number": plugin.number, "digest": plugin.digest, "canary": plugin.canary,
        "enabled": edit.enabled, "settings": keys, "grant": edit.grant, "revoke": edit.revoke,
        "mount": edit.mount, "unmount": edit.unmount,
    });
    if let Some(fields) = detail.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    detail
}

/// Lists plugins, by name.
#[utoipa::path(get, path = "/plugins", tag = "plugins", params(Whose),
    responses((status = 200, description = "The plugins", body = PluginList)))]
async fn list_plugins(
    State(app): State<Arc<App>>,
    caller: Caller,
    QueryParams(whose): QueryParams<Whose>,
) -> Result<Json<PluginList>, ApiError> {
    let owner = owner(&app, &caller, whose.tenant.as_deref())?;
    let plugins = app.live.list_plugins(owner.as_ref());
    let problems = match owner {
        Some(_) => Vec::new(),
        None => app.live.folder_problems(),
    };
    Ok(Json(PluginList { plugins, problems }))
}

/// Adds a plugin or a new version of one. It serves when this returns; if it is refused, nothing
/// has changed.
#[utoipa::path(post, path = "/plugins", tag = "plugins", params(UploadQuery),
    request_body(description = "The `.wasm` file", content(("application/octet-stream"))),
    responses((status = 201, description = "The plugin as it is now", body = PluginInfo)))]
async fn add_plugin(
    State(app): State<Arc<App>>,
    caller: Caller,
    QueryParams(query): QueryParams<UploadQuery>,
    note: Note,
    body: Incoming,
) -> Result<(StatusCode, Json<PluginInfo>), ApiError> {
    let owner = owner(&app, &caller, query.tenant.as_deref())?;
    let edit = Edit {
        settings: parameter("settings", query.settings.as_deref())?,
        grant: parameter("grants", query.grants.as_deref())?,
        mount: parameter("mounts", query.mounts.as_deref())?,
        ..Edit::default()
    };
    check_grants(&caller, &edit)?;
    if owner.is_some() && query.canary.is_some() {
        return Err(ApiError::invalid("a tenant's own plugin has no canary"));
    }
    let signatures: Option<Vec<Value>> = parameter("signatures", query.signatures.as_deref())?;
    let signatures = Signatures::from_json(&signatures.unwrap_or_default())
        .map_err(|fault| ApiError::invalid(format!("`signatures` cannot be used: {fault}")))?;
    if query.origin.as_ref().map_or(0, String::len) > MAX_ORIGIN_BYTES {
        let message = format!("`origin` may have {MAX_ORIGIN_BYTES} bytes");
        return Err(ApiError::invalid(message));
    }
    let _turn = admit(&app, &caller)?;
    let bytes = body.read(app.sandbox.limits().module_bytes).await?;
    let upload = Upload {
        bytes: bytes.into(),
        signatures,
        origin: query.origin,
        canary: query.canary,
        edit: &edit,
    };
    let plugin = app.live.add_plugin(owner.as_ref(), upload).await?;
    note.set(detail(&plugin, &edit));
    Ok((StatusCode::CREATED, Json(plugin)))
}

/// Shows a plugin's manifest, settings and kept versions.
#[utoipa::path(get, path = "/plugins/{name}", tag = "plugins", params(("name" = String, Path), Whose),
    responses((status = 200, description = "The plugin", body = PluginDetail)))]
async fn get_plugin(
    State(app): State<Arc<App>>,
    caller: Caller,
    PathParams(name): PathParams<String>,
    QueryParams(whose): QueryParams<Whose>,
) -> Result<Json<PluginDetail>, ApiError> {
    let owner = owner(&app, &caller, whose.tenant.as_deref())?;
    // No limit counts a tenant's reads, so they must stay cheap.
    let reads_file = caller.tenant().is_none();
    let plugin = app.live.inspect(owner.as_ref(), &name, reads_file);
    Ok(Json(plugin.await?))
}

/// Configures, enables or disables a plugin, or changes its grants or mounts.
#[utoipa::path(patch, path = "/plugins/{name}", tag = "plugins",
    params(("name" = String, Path), Whose), request_body = Edit,
    responses((status = 200, description = "The plugin as it is now", body = PluginInfo)))]
async fn change_plugin(
    State(app): State<Arc<App>>,
    caller: Caller,
    PathParams(name): PathParams<String>,
    QueryParams(whose): QueryParams<Whose>,
    note: Note,
    JsonBody(edit): JsonBody<Edit>,
) -> Result<Json<PluginInfo>, ApiError> {
    let owner = owner(&app, &caller, whose.tenant.as_deref())?;
    check_grants(&caller, &edit)?;
    let _turn = admit(&app, &caller)?;
    let plugin = app.live.edit_plugin(owner.as_ref(), &name, &edit).await?;
    note.set(detail(&plugin, &edit));
    Ok(Json(plugin))
}

/// Removes a plugin's uploads, settings and grants, and its data unless a built-in or folder's
/// version remains.
#[utoipa::path(delete, path = "/plugins/{name}", tag = "plugins",
    params(("name" = String, Path), Whose),
    responses((status = 204, description = "It is gone"),
        (status = 200, description = "The built-in or folder's plugin is back", body = PluginInfo)))]
async fn remove_plugin(
    State(app): State<Arc<App>>,
    caller: Caller,
    PathParams(name): PathParams<String>,
    QueryParams(whose): QueryParams<Whose>,
    note: Note,
) -> Result<Response, ApiError> {
    let owner = owner(&app, &caller, whose.tenant.as_deref())?;
    // A tenant may always take its code away. That cannot recur without an upload, which counts.
    let left = app.live.remove_plugin(owner.as_ref(), &name).await?;
    note.set(json!({ "plugin": name, "tenant": owner.as_ref().map(|owner| owner.name()) }));
    Ok(match left {
        Some(plugin) => Json(plugin).into_response(),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// Goes back to an earlier version.
#[utoipa::path(post, path = "/plugins/{name}/rollback", tag = "plugins",
    params(("name" = String, Path), Whose), request_body = Rollback,
    responses((status = 200, description = "The plugin as it is now", body = PluginInfo)))]
async fn roll_back_plugin(
    State(app): State<Arc<App>>,
    caller: Caller,
    PathParams(name): PathParams<String>,
    QueryParams(whose): QueryParams<Whose>,
    note: Note,
    JsonBody(Rollback { to }): JsonBody<Rollback>,
) -> Result<Json<PluginInfo>, ApiError> {
    let owner = owner(&app, &caller, whose.tenant.as_deref())?;
    let _turn = admit(&app, &caller)?;
    let plugin = app.live.roll_back(owner.as_ref(), &name, to).await?;
    note.set(detail(&plugin, &Edit::default()));
    Ok(Json(plugin))
}
