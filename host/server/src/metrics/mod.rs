//! What the server counts for Prometheus.
//!
//! The same families are kept once for the whole server and once for each tenant. A tenant's go
//! when it does, and nothing that it does can push out another's.

mod family;
mod page;
mod picker;

use std::borrow::Cow;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use sconce_sandbox::{Guard, PluginRun, RequestEnd};
use sconce_store::Counts;

use crate::tenants::Tenant;
use family::{AnyFamily, Family};
pub use page::scrape;

/// The series in one family.
const MAX_SERVER_SERIES: usize = 2000;
const MAX_TENANT_SERIES: usize = 200;

/// In the server-wide series, which need no key, this stands for whatever a tenant named.
const TENANTS_OWN: &str = "(own)";

/// The counters and histograms of the server, or of one tenant.
pub struct Metrics {
    is_public: bool,
    requests: Family<Counter, 4>,
    refusals: Family<Counter, 1>,
    request_time: Family<Histogram, 2>,
    queue_time: Family<Histogram, 1>,
    first_token_time: Family<Histogram, 1>,
    output_token_time: Family<Histogram, 1>,
    tokens: Family<Counter, 2>,
    plugin_runs: Family<Counter, 2>,
    plugin_cpu: Family<Counter<f64>, 1>,
    plugin_guards: Family<Counter, 2>,
}

/// One model's series of tokens.
pub struct TokenCounters([Counter; 3]);

impl Metrics {
    /// The series that anyone may read.
    pub fn for_server() -> Self {
        Self::new(true, MAX_SERVER_SERIES)
    }

    /// The series of one tenant.
    pub fn for_tenant() -> Self {
        Self::new(false, MAX_TENANT_SERIES)
    }

    fn new(is_public: bool, most: usize) -> Self {
        Self {
            is_public,
            requests: Family::new(
                "requests",
                ["plugin", "route", "model", "status"],
                most,
                "Requests to plugins' routes that have ended.",
            ),
            refusals: Family::new("refusals", ["reason"], most, "Requests that were refused."),
            request_time: Family::new(
                "request_duration_seconds",
                ["plugin", "model"],
                most,
                "From the end of a request's body to the end of its response.",
            ),
            queue_time: Family::new(
                "queue_duration_seconds",
                ["model"],
                most,
                "How long a request waited for the model.",
            ),
            first_token_time: Family::new(
                "time_to_first_token_seconds",
                ["model"],
                most,
                "From the end of a request's body to its first token.",
            ),
            output_token_time: Family::new(
                "time_per_output_token_seconds",
                ["model"],
                most,
                "The mean time between the tokens of a request with one generation.",
            ),
            tokens: Family::new(
                "tokens",
                ["model", "kind"],
                most,
                "Tokens; the cached ones are a part of the prompts'.",
            ),
            plugin_runs: Family::new(
                "plugin_runs",
                ["plugin", "outcome"],
                most,
                "Plugin instances that have ended.",
            ),
            plugin_cpu: Family::new(
                "plugin_cpu_seconds",
                ["plugin"],
                most,
                "Time spent running plugins.",
            ),
            plugin_guards: Family::new(
                "plugin_guards",
                ["plugin", "guard"],
                most,
                "Times that a guard stopped or refused a plugin.",
            ),
        }
    }

    fn families(&self) -> [&dyn AnyFamily; 10] {
        [
            &self.requests,
            &self.refusals,
            &self.request_time,
            &self.queue_time,
            &self.first_token_time,
            &self.output_token_time,
            &self.tokens,
            &self.plugin_runs,
            &self.plugin_cpu,
            &self.plugin_guards,
        ]
    }

    /// Counts a refused request.
    pub fn refused(&self, reason: &str) {
        self.refusals.with([reason]).inc();
    }

    /// Counts a request that a plugin answered, or whose refusal it worded.
    pub fn request_ended(&self, end: &RequestEnd<'_>) {
        let is_own = end.plugin.owner().is_some();
        let plugin = self.plugin_label(end.plugin.name(), is_own);
        let is_hidden = is_own && self.is_public;
        let route = if is_hidden { TENANTS_OWN } else { end.route };
        let (model, status) = (end.model.unwrap_or_default(), end.status.to_string());
        self.requests.with([&plugin, route, model, &status]).inc();
        let seconds = end.elapsed.as_secs_f64();
        self.request_time.with([&plugin, model]).observe(seconds);
        let later_tokens = end.usage.output_tokens.saturating_sub(1);
        let first_token =
            (end.first_token).filter(|_| end.usage.generations == 1 && later_tokens > 0);
        let decoding = first_token.map(|first| end.elapsed.saturating_sub(first));
        let per_token = decoding.map(|time| time.div_f64(later_tokens as f64));
        for (family, time) in [
            (&self.queue_time, end.queued),
            (&self.first_token_time, end.first_token),
            (&self.output_token_time, per_token),
        ] {
            if let Some(time) = time {
                family.with([model]).observe(time.as_secs_f64());
            }
        }
    }

    /// Counts an instance that has ended.
    pub fn plugin_ran(&self, run: &PluginRun<'_>) {
        let plugin = self.plugin_label(run.plugin.name(), run.plugin.owner().is_some());
        let outcome = if run.failed { "failed" } else { "ok" };
        self.plugin_runs.with([&plugin, outcome]).inc();
        self.plugin_cpu
            .with([&plugin])
            .inc_by(run.cpu.as_secs_f64());
        for guard in run.guards {
            self.plugin_guards.with([&plugin, guard.name()]).inc();
        }
    }

    /// Counts a guard that stopped a plugin before it served, here and for its uploader.
    pub fn guard_fired(&self, plugin: &str, guard: Guard, uploader: Option<&Tenant>) {
        for series in uploader
            .map(|tenant| &tenant.metrics)
            .into_iter()
            .chain([self])
        {
            let plugin = series.plugin_label(plugin, uploader.is_some());
            series.plugin_guards.with([&plugin, guard.name()]).inc();
        }
    }

    /// Where a model's tokens are counted.
    pub fn token_counters(&self, model: &str) -> TokenCounters {
        TokenCounters(["prompt", "cached", "output"].map(|kind| self.tokens.with([model, kind])))
    }

    fn plugin_label<'a>(&self, name: &'a str, is_own: bool) -> Cow<'a, str> {
        match (is_own, self.is_public) {
            (false, _) => name.into(),
            (true, true) => TENANTS_OWN.into(),
            (true, false) => format!("own/{name}").into(),
        }
    }
}

impl TokenCounters {
    /// Counts more work.
    pub fn add(&self, counts: Counts) {
        let [prompt, cached, output] = &self.0;
        prompt.inc_by(counts.prompt_tokens);
        cached.inc_by(counts.cached_tokens);
        output.inc_by(counts.output_tokens);
    }
}
