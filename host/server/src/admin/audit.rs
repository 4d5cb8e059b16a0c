//! The route for the audit log.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use sconce_store::AuditEntry;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, QueryParams, Routes};
use crate::http::App;

const DEFAULT_ENTRIES: u32 = 100;
const MAX_ENTRIES: u32 = 1000;

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_audit_log))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AuditQuery {
    /// Only this actor's entries.
    actor: Option<String>,
    /// Only entries before this time. For the next page, give the `at` of this one's last.
    #[param(format = DateTime)]
    before: Option<String>,
    /// 1 to 1000; 100 by default.
    limit: Option<u32>,
}

/// One thing that was done, or refused.
#[derive(Serialize, ToSchema)]
struct AuditView {
    #[schema(format = DateTime)]
    at: String,
    /// `admin`, `system`, `tenant:NAME` or `unknown`.
    actor: String,
    /// A method and a path, or what the server did by itself.
    action: String,
    status: Option<u16>,
    /// The code of the error, if there was one.
    error: Option<String>,
    #[schema(value_type = Object)]
    detail: Value,
    /// The other end of the connection.
    address: Option<String>,
    request_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct AuditPage {
    entries: Vec<AuditView>,
}

/// Reads the audit log, the newest first.
#[utoipa::path(get, path = "/admin/audit", tag = "audit", params(AuditQuery),
    responses((status = 200, description = "One page of the log", body = AuditPage)))]
async fn get_audit_log(
    State(app): State<Arc<App>>,
    QueryParams(query): QueryParams<AuditQuery>,
) -> Result<Json<AuditPage>, ApiError> {
    let limit = query.limit.unwrap_or(DEFAULT_ENTRIES);
    if !(1..=MAX_ENTRIES).contains(&limit) {
        let message = format!("`limit` must be from 1 to {MAX_ENTRIES}; page with `before`");
        return Err(ApiError::invalid(message));
    }
    let before = query.before.map_or(Ok(Timestamp::MAX), |text| text.parse());
    let before = before
        .map_err(|_| ApiError::invalid("`before` must be a time, such as 2026-01-31T12:00:00Z"))?;
    let (actor, before) = (query.actor.as_deref(), before.as_microsecond());
    let entries = app.access.audit.read(actor, before, limit).await?;
    let entries = entries.into_iter().map(view).collect();
    Ok(Json(AuditPage { entries }))
}

fn view(entry: AuditEntry) -> AuditView {
    let at = Timestamp::from_microsecond(entry.at_micros).unwrap_or_default();
    AuditView {
        at: format!("{at:.6}"),
        actor: entry.actor,
        action: entry.action,
        status: entry.status,
        error: entry.error,
        detail: entry.detail,
        address: entry.address,
        request_id: Some(entry.request_id).filter(|id| !id.is_empty()),
    }
}
