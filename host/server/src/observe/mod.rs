//! Traces of requests: those kept for the admin API, and those sent to an OpenTelemetry collector.

mod collector;
mod kept;
mod spans;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::http::HeaderMap;
use axum::http::request::Parts;
use sconce_sandbox::{Keeper, Recorder, Sandbox, Trace};

use collector::Collector;
pub use collector::TelemetryArgs;
use kept::Claim;
pub use kept::{KEEP_TIME, KeptTraces};
use spans::RootSpan;

use crate::tenants::{Tenant, Tenants};

/// With this header a request asks to be traced.
pub const TRACE_HEADER: &str = "x-sconce-trace";

const SWEEP_EVERY: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Decides which requests are traced, and for whom.
pub struct Observer {
    /// The traces that the admin API serves.
    pub traces: Arc<KeptTraces>,
    tenants: Arc<Tenants>,
    collector: Option<Arc<Collector>>,
}

impl Observer {
    /// Also starts dropping old traces, and what removed tenants have left in memory.
    pub fn start(args: &TelemetryArgs, tenants: Arc<Tenants>, sandbox: Arc<Sandbox>) -> Self {
        let traces = Arc::new(KeptTraces::default());
        tokio::spawn(sweep(traces.clone(), tenants.clone(), sandbox));
        Self {
            collector: Collector::from_settings(args).map(Arc::new),
            traces,
            tenants,
        }
    }

    /// `None` unless someone wants a trace. A job has no `request`.
    pub fn recorder(
        &self,
        id: &str,
        tenant: &Tenant,
        request: Option<&Parts>,
        began: Instant,
    ) -> Option<Arc<Recorder>> {
        let settings = tenant.settings();
        let is_asked = request.is_some_and(|request| asks_for_trace(&request.headers));
        let is_kept = (settings.trace_all || is_asked && settings.may_trace)
            // A stranger's refusal would be nobody's to read.
            && self.tenants.with_id(tenant.id()).is_some();
        if !is_kept && self.collector.is_none() {
            return None;
        }
        let at = SystemTime::now() - began.elapsed();
        let collector = self.collector.as_ref();
        let span = collector.and_then(|collector| RootSpan::start(collector, request, at));
        if !is_kept && span.is_none() {
            return None;
        }
        let trace = Trace::new(id, tenant.name(), at);
        let claim = is_kept.then(|| self.traces.add(id, tenant.id(), trace.clone()));
        let claim = claim.flatten();
        Some(Recorder::new(
            trace,
            began,
            Box::new(Readers { claim, span }),
        ))
    }

    /// Sends the spans that are still waiting. Call it once, when no more requests are served.
    pub async fn close(&self) {
        if let Some(collector) = &self.collector {
            // A request's plugins are dropped a moment after its connection, and its spans end then.
            wait_until(Duration::from_secs(1), || Arc::strong_count(collector) == 1).await;
            collector.flush();
        }
    }
}

/// Where one request's trace goes.
struct Readers {
    claim: Option<Claim>,
    span: Option<RootSpan>,
}

impl Keeper for Readers {
    fn wants_text(&self) -> bool {
        self.claim.is_some()
    }

    fn find_room(&self, bytes: usize) -> bool {
        self.claim.as_ref().is_none_or(|claim| claim.grow(bytes))
    }

    fn finished(&mut self, trace: &Trace) {
        self.claim = None;
        if let Some(span) = self.span.take() {
            span.end(trace);
        }
    }
}

fn asks_for_trace(headers: &HeaderMap) -> bool {
    headers.get(TRACE_HEADER).is_some_and(|value| {
        let is = |no: &&str| value.as_bytes().eq_ignore_ascii_case(no.as_bytes());
        !["", "0", "false", "no", "off"].iter().any(is)
    })
}

async fn sweep(traces: Arc<KeptTraces>, tenants: Arc<Tenants>, sandbox: Arc<Sandbox>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let exists = |id: &str| tenants.with_id(id).is_some();
        traces.sweep(Instant::now(), exists);
        sandbox.logs().retain_tenants(exists);
    }
}

/// Returns when `is_ready` says so, or else after `patience`.
pub async fn wait_until(patience: Duration, is_ready: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_ready() && began.elapsed() < patience {
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
