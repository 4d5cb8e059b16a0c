//! The routes for usage.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::civil::Date;
use sconce_store::{Counts, UsageFilter, UsageKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{ApiError, Caller, QueryParams, Routes};
use crate::http::App;
use crate::tenants::today;

/// The days that one request may span.
const MAX_DAYS: i64 = 366;

/// The routes of this module.
pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_usage))
        .routes(routes!(get_own_usage))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Period {
    /// The first day, in UTC. By default, the first of the last day's month.
    #[param(format = Date)]
    from: Option<String>,
    /// The last day. By default, today.
    #[param(format = Date)]
    to: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// Only the tenants that have or had this name.
    tenant: Option<String>,
}

/// Work that the host counted.
#[derive(Serialize, ToSchema)]
struct Work {
    /// Generations that began to run. A request for three choices is three.
    generations: u64,
    /// Cached ones included.
    prompt_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
}

/// One tenant's use of one model on one day.
#[derive(Serialize, ToSchema)]
struct UsageRow {
    #[schema(format = Date)]
    day: String,
    tenant: String,
    tenant_id: String,
    model: String,
    #[serde(flatten)]
    work: Work,
}

#[derive(Serialize, ToSchema)]
struct UsageReport {
    #[schema(format = Date)]
    from: String,
    #[schema(format = Date)]
    to: String,
    usage: Vec<UsageRow>,
    total: Work,
}

/// Reports usage by day, tenant and model, up to this instant.
#[utoipa::path(get, path = "/admin/usage", tag = "usage", params(Period, Whose),
    responses((status = 200, description = "The rows and their sum", body = UsageReport)))]
async fn get_usage(
    State(app): State<Arc<App>>,
    QueryParams(period): QueryParams<Period>,
    QueryParams(whose): QueryParams<Whose>,
) -> Result<Json<UsageReport>, ApiError> {
    let filter = period.filter(whose.tenant)?;
    let rows = app.access.tenants.ledger().read(&filter).await?;
    // A misspelt name must not read as a tenant that used nothing.
    if let Some(name) = filter.tenant.as_ref().filter(|_| rows.is_empty()) {
        app.access.tenants.named(name)?;
    }
    Ok(Json(report(&filter, rows)))
}

/// Reports the caller's own usage.
#[utoipa::path(get, path = "/tenant/usage", tag = "usage", params(Period),
    responses((status = 200, description = "The rows and their sum", body = UsageReport)))]
async fn get_own_usage(
    State(app): State<Arc<App>>,
    caller: Caller,
    QueryParams(period): QueryParams<Period>,
) -> Result<Json<UsageReport>, ApiError> {
    let tenant = caller.tenant().ok_or_else(ApiError::interrupted)?;
    let filter = period.filter(Some(tenant.name().to_owned()))?;
    let _turn = tenant.reading.lock().await;
    let mut rows = app.access.tenants.ledger().read(&filter).await?;
    rows.retain(|row, _| row.tenant_id == tenant.id());
    Ok(Json(report(&filter, rows)))
}

impl Period {
    fn filter(self, tenant: Option<String>) -> Result<UsageFilter, ApiError> {
        let to = day("to", self.to)?.unwrap_or_else(today);
        let from = day("from", self.from)?.unwrap_or(to.first_of_month());
        if !(0..MAX_DAYS).contains(&(to.duration_since(from).as_hours() / 24)) {
            return Err(ApiError::invalid(format!(
                "the period from {from} to {to} must be 1 to {MAX_DAYS} days long; change `from` \
                 or `to`"
            )));
        }
        Ok(UsageFilter { from, to, tenant })
    }
}

fn day(name: &str, text: Option<String>) -> Result<Option<Date>, ApiError> {
    let malformed = |_| ApiError::invalid(format!("`{name}` must be a day, such as 2026-01-31"));
    let text = text.filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(malformed)).transpose()
}

fn report(filter: &UsageFilter, rows: impl IntoIterator<Item = (UsageKey, Counts)>) -> UsageReport {
    let mut total = Counts::default();
    let row = |(key, counts): (UsageKey, Counts)| {
        total += counts;
        UsageRow {
            day: key.day.to_string(),
            tenant: key.tenant,
            tenant_id: key.tenant_id,
            model: key.model,
            work: counts.into(),
        }
    };
    UsageReport {
        from: filter.from.to_string(),
        to: filter.to.to_string(),
        usage: rows.into_iter().map(row).collect(),
        total: total.into(),
    }
}

impl From<Counts> for Work {
    fn from(counts: Counts) -> Self {
        Self {
            generations: counts.generations,
            prompt_tokens: counts.prompt_tokens,
            cached_tokens: counts.cached_tokens,
            output_tokens: counts.output_tokens,
        }
    }
}
