//! The routes for traces of requests.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use sconce_sandbox::{Trace, TraceSummary};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, Caller, PathParams, QueryParams, Routes};
use crate::http::App;
use crate::observe::{KEEP_TIME, TRACE_HEADER, wait_until};

const DEFAULT_TRACES: usize = 100;
const MAX_TRACES: usize = 1000;

/// A stopping server waits for a request that waits.
const MAX_WAIT_SECONDS: u8 = 5;

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_traces))
        .routes(routes!(get_trace))
        .routes(routes!(get_own_trace))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ListQuery {
    /// Only this tenant's.
    tenant: Option<String>,
    /// 1 to 1000; 100 by default.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct TraceQuery {
    /// Wait up to so many seconds, at most 5, for the trace to be `done`.
    wait: Option<u8>,
    /// Leave out each generation's `conversation`, `segments`, `prompt`, `tokens` and `output`.
    brief: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct TraceList {
    traces: Vec<TraceSummary>,
}

/// Lists the traces that this server holds, the newest first.
#[utoipa::path(get, path = "/admin/traces", tag = "traces", params(ListQuery),
    responses((status = 200, description = "The traces in brief", body = TraceList)))]
async fn list_traces(
    State(app): State<Arc<App>>,
    QueryParams(query): QueryParams<ListQuery>,
) -> Result<Json<TraceList>, ApiError> {
    let limit = query.limit.unwrap_or(DEFAULT_TRACES);
    if !(1..=MAX_TRACES).contains(&limit) {
        return Err(ApiError::invalid(format!(
            "`limit` must be from 1 to {MAX_TRACES}"
        )));
    }
    let tenants = &app.access.tenants;
    let named = query.tenant.map(|name| tenants.named(&name)).transpose()?;
    let is_wanted = |id: &str| match &named {
        Some(tenant) => tenant.id() == id,
        None => tenants.with_id(id).is_some(),
    };
    let traces = app.observer.traces.newest(limit, is_wanted);
    let traces = traces
        .iter()
        .map(|trace| trace.lock().summary.clone())
        .collect();
    Ok(Json(TraceList { traces }))
}

/// Shows all of a request's trace.
#[utoipa::path(get, path = "/admin/traces/{id}", tag = "traces",
    params(("id" = String, Path, description = "The request's `x-request-id`"), TraceQuery),
    responses((status = 200, description = "The trace", body = Trace)))]
async fn get_trace(
    State(app): State<Arc<App>>,
    PathParams(id): PathParams<String>,
    QueryParams(query): QueryParams<TraceQuery>,
) -> Result<Response, ApiError> {
    read(&app, &Caller::Admin, &id, query).await
}

/// Shows the trace of one of the tenant's own requests, less what is the operator's.
#[utoipa::path(get, path = "/tenant/traces/{id}", tag = "traces",
    params(("id" = String, Path, description = "The request's `x-request-id`"), TraceQuery),
    responses((status = 200, description = "The trace", body = Trace)))]
async fn get_own_trace(
    State(app): State<Arc<App>>,
    caller: Caller,
    PathParams(id): PathParams<String>,
    QueryParams(query): QueryParams<TraceQuery>,
) -> Result<Response, ApiError> {
    if let Some(tenant) = caller
        .tenant()
        .filter(|tenant| !tenant.settings().may_trace)
    {
        let name = tenant.name();
        return Err(ApiError::forbidden(format!(
            "this tenant may not read traces; the operator allows it with \
             `sconce tenant set {name} --may-trace`"
        )));
    }
    read(&app, &caller, &id, query).await
}

async fn read(
    app: &App,
    caller: &Caller,
    id: &str,
    query: TraceQuery,
) -> Result<Response, ApiError> {
    let patience = patience(query.wait)?;
    let may_read = |owner: &str| match caller.tenant() {
        Some(tenant) => tenant.id() == owner,
        None => app.access.tenants.with_id(owner).is_some(),
    };
    let missing = || {
        ApiError::not_found(format!(
            "this server has no trace of that request; send the header `{TRACE_HEADER}: 1`, and \
             ask the server that answered for its `x-request-id` within {} minutes",
            KEEP_TIME.as_secs() / 60
        ))
    };
    let found = app.observer.traces.find(id, may_read).ok_or_else(missing)?;
    let is_final = || (found.trace.upgrade()).is_none_or(|trace| trace.lock().summary.done);
    wait_until(patience, is_final).await;
    // No limit counts a tenant's reads, and each holds a copy until its client has taken it.
    let turn = match caller {
        Caller::Tenant(_) => found.reads.acquire_owned().await.ok(),
        Caller::Admin => None,
    };
    let is_tenant = caller.tenant().is_some();
    let trace = found.trace.upgrade().ok_or_else(missing)?;
    let writing = tokio::task::spawn_blocking(move || {
        let mut trace = trace.lock().clone();
        if is_tenant {
            trace.withhold_from_tenant();
        }
        if query.brief == Some(true) {
            trace.abridge();
        }
        let json = serde_json::to_vec(&trace).ok()?;
        Some(Bytes::from_owner(HeldCopy { json, _turn: turn }))
    });
    let body = writing
        .await
        .ok()
        .flatten()
        .ok_or_else(ApiError::interrupted)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// The time in a `wait` parameter.
pub(super) fn patience(seconds: Option<u8>) -> Result<Duration, ApiError> {
    match seconds.unwrap_or(0) {
        seconds @ 0..=MAX_WAIT_SECONDS => Ok(Duration::from_secs(seconds.into())),
        _ => Err(ApiError::invalid(format!(
            "`wait` must be from 0 to {MAX_WAIT_SECONDS} seconds"
        ))),
    }
}

struct HeldCopy {
    json: Vec<u8>,
    _turn: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for HeldCopy {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}
