//! `GET /metrics`.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use sconce_engine::Stats;

use super::picker;
use crate::admin::ApiError;
use crate::http::{App, credentials};
use crate::tenants::Tenant;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A value that is read at each scrape: its name, type and help, and how to read it.
type Reading<T> = (&'static str, MetricType, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const OF_THE_SERVER: [Reading<App>; 3] = [
    ("request_body_bytes", Gauge, "Memory that request bodies hold.", |app| app.access.bodies.held() as f64),
    ("plugin_instances", Gauge, "Plugin instances that are reserved.", |app| app.sandbox.instances_reserved() as f64),
    ("usage_behind", Gauge, "1 while usage cannot be written to the store.", |app| app.access.tenants.ledger().is_behind().into()),
];

#[rustfmt::skip]
const OF_A_MODEL: [Reading<Stats>; 8] = [
    ("sequences_queued", Gauge, "Sequences that wait for the model.", |stats| stats.queued as f64),
    ("sequences_running", Gauge, "Sequences that the model is computing.", |stats| stats.running as f64),
    ("kv_pages_used", Gauge, "KV pages that running sequences hold.", |stats| stats.pages_used as f64),
    ("kv_pages", Gauge, "KV pages in all.", |stats| stats.pages_total as f64),
    ("preemptions", Counter, "Times that a sequence gave up its pages.", |stats| stats.preemptions as f64),
    ("image_tiles", Counter, "Tiles of images that went through the tower.", |stats| stats.image_tiles as f64),
    ("drafted_tokens", Counter, "Tokens guessed by speculation.", |stats| stats.drafted_tokens as f64),
    ("accepted_tokens", Counter, "Guesses that were right.", |stats| stats.accepted_tokens as f64),
];

#[rustfmt::skip]
const OF_A_TENANT: [Reading<Tenant>; 4] = [
    ("tenant_requests_running", Gauge, "Requests under way, queued ones included.", |tenant| tenant.running_requests() as f64),
    ("tenant_month_tokens", Gauge, "Tokens that count against this month's budget.", |tenant| tenant.tokens_this_month() as f64),
    ("tenant_plugin_instances", Gauge, "Plugin instances that are reserved.", |tenant| tenant.account().stats().instances as f64),
    ("tenant_plugin_throttled_seconds", Counter, "Time that busy plugins were made to wait.", |tenant| tenant.account().stats().throttled.as_secs_f64()),
];

/// The server-wide series, and with the admin token each tenant's too.
pub async fn scrape(
    State(app): State<Arc<App>>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, ApiError> {
    let (credentials, tenants) = (credentials(&headers), &app.access.tenants);
    let is_admin = app.access.is_admin(&credentials);
    // A scraper with a stale token should fail, and not quietly lose the tenants' series.
    if !is_admin && !credentials.is_empty() && tenants.holder_of(&credentials).is_none() {
        let message = "that is not the admin token; send it, or nothing for the server-wide series";
        return Err(ApiError::new(401, "invalid_admin_token", message));
    }
    let page = Page {
        tenants: if is_admin { tenants.all() } else { Vec::new() },
        app,
    };
    // The page of many tenants is long, and streams must not wait for it.
    let text = match page.tenants.is_empty() {
        true => Some(page.write()),
        false => tokio::task::spawn_blocking(|| page.write()).await.ok(),
    };
    let text = text
        .and_then(Result::ok)
        .ok_or_else(ApiError::interrupted)?;
    Ok(([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], text))
}

struct Page {
    app: Arc<App>,
    tenants: Vec<Arc<Tenant>>,
}

impl Page {
    fn write(self) -> Result<String, fmt::Error> {
        let models = self.app.live.models();
        let stats = Vec::from_iter(models.iter().map(|model| model.engine().stats()));
        let mut registry = Registry::with_prefix("sconce");
        registry.register_collector(Box::new(self));
        let mut page = String::new();
        text::encode_registry(&mut page, &registry)?;
        let mut page = with_counters_named_in_full(&page);
        picker::write(&mut page, &stats).map(|()| page)
    }

    fn encode_tenants(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for (index, family) in self.app.access.metrics.families().iter().enumerate() {
            let (name, help, kind) = family.describe();
            let name = format!("tenant_{name}");
            let mut encoder = encoder.encode_descriptor(&name, help, None, kind)?;
            for tenant in &self.tenants {
                tenant.metrics.families()[index].encode(Some(tenant.name()), &mut encoder)?;
            }
        }
        let tenants = self.tenants.iter();
        let tenants = tenants.map(|tenant| (vec![("tenant", tenant.name())], &**tenant));
        encode_readings(encoder, &OF_A_TENANT, &tenants.collect::<Vec<_>>())
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in self.app.access.metrics.families() {
            let (name, help, kind) = family.describe();
            family.encode(
                None,
                &mut encoder.encode_descriptor(name, help, None, kind)?,
            )?;
        }
        encode_readings(&mut encoder, &OF_THE_SERVER, &[(Vec::new(), &*self.app)])?;
        let models = self.app.live.models();
        let stats: Vec<_> = models.iter().map(|model| model.engine().stats()).collect();
        let labels = models.iter().map(|model| vec![("model", model.name())]);
        let models: Vec<_> = labels.zip(&stats).collect();
        encode_readings(&mut encoder, &OF_A_MODEL, &models)?;
        if self.tenants.is_empty() {
            return Ok(());
        }
        self.encode_tenants(&mut encoder)
    }
}

impl fmt::Debug for Page {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Page").finish_non_exhaustive()
    }
}

/// The encoder writes OpenMetrics, where a counter's `HELP` and `TYPE` lack the `_total` of its
/// series. Readers of Prometheus's own format, the endpoint picker among them, need it there.
fn with_counters_named_in_full(page: &str) -> String {
    let mut named = String::with_capacity(page.len());
    let mut lines = page.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        let next_type = lines.peek().and_then(|next| next.strip_prefix("# TYPE "));
        match next_type.and_then(|rest| rest.strip_suffix(" counter\n")) {
            Some(name) => {
                for line in [Some(line), lines.next()].into_iter().flatten() {
                    named += &line.replacen(name, &format!("{name}_total"), 1);
                }
            }
            None => named += line,
        }
    }
    named
}

fn encode_readings<T>(
    encoder: &mut DescriptorEncoder,
    readings: &[Reading<T>],
    subjects: &[(Vec<(&str, &str)>, &T)],
) -> fmt::Result {
    for &(name, kind, help, read) in readings {
        let mut encoder = encoder.encode_descriptor(name, help, None, kind)?;
        for (labels, subject) in subjects {
            let (mut encoder, value) = (encoder.encode_family(labels)?, read(subject));
            match kind {
                Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                _ => encoder.encode_gauge(&value)?,
            }
        }
    }
    Ok(())
}
