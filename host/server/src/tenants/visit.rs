//! One request's dealings with its tenant.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sconce_engine::Owner;
use sconce_sandbox::{Account, Error, PluginRun, RequestEnd, Tenancy, Usage};
use sconce_store::{Counts, UsageKey};
use serde_json::Value;

use super::{Identity, Ledger, Tenant, today};
use crate::access::Access;
use crate::metrics::{Metrics, TokenCounters};

/// A revoked key's generations fail at their next token. Their plugin gets this long to say why,
/// since a stream whose plugin is stopped ends with a notice that knows no cause.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// What the sandbox asks and tells about one request.
pub struct Visit {
    identity: Identity,
    ledger: Arc<Ledger>,
    metrics: Arc<Metrics>,
    tallies: Mutex<Vec<Tally>>,
    /// The tokens that it has used, once a generation has been admitted.
    taken: Mutex<Option<u64>>,
    was_refused: AtomicBool,
    is_job: bool,
}

/// Where one model's tokens are counted. It is looked up once, and not for each token.
struct Tally {
    row: UsageKey,
    counters: [TokenCounters; 2],
}

impl Visit {
    /// For a request that runs as `identity`.
    pub fn new(access: &Access, identity: Identity) -> Arc<Self> {
        Self::start(access, identity, false)
    }

    /// For one of a tenant's jobs, which outlasts the key that submitted it.
    pub fn for_job(access: &Access, tenant: &Arc<Tenant>) -> Arc<Self> {
        Self::start(access, Identity::keyless(tenant.clone()), true)
    }

    fn start(access: &Access, identity: Identity, is_job: bool) -> Arc<Self> {
        Arc::new(Self {
            identity,
            ledger: access.tenants.ledger().clone(),
            metrics: access.metrics.clone(),
            tallies: Mutex::default(),
            taken: Mutex::default(),
            was_refused: AtomicBool::new(false),
            is_job,
        })
    }

    /// For a request that is refused before it has a tenant.
    pub fn of_stranger(access: &Access) -> Arc<Self> {
        Self::new(access, Identity::keyless(access.tenants.stranger().clone()))
    }

    /// Its tenant and its key.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Whom it runs for.
    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.identity.tenant
    }

    /// Counts the request as refused, under the setting that it passed or else the error's code.
    pub fn count_refusal(&self, error: &Error) {
        let extra: Value = serde_json::from_str(&error.extra).unwrap_or_default();
        self.count_refusal_as(extra["limit"].as_str().unwrap_or(&error.code));
    }

    fn count_refusal_as(&self, reason: &str) {
        if !self.was_refused.swap(true, Relaxed) {
            self.series()
                .iter()
                .for_each(|series| series.refused(reason));
        }
    }

    fn series(&self) -> [&Metrics; 2] {
        [&self.metrics, &self.tenant().metrics]
    }
}

impl Tenancy for Visit {
    fn name(&self) -> &str {
        self.tenant().name()
    }

    fn account(&self) -> &Arc<Account> {
        self.tenant().account()
    }

    fn owner(&self) -> Owner {
        let settings = self.tenant().settings();
        let bytes = |bytes| usize::try_from(bytes).unwrap_or(usize::MAX);
        Owner {
            name: self.tenant().id().to_owned(),
            weight: settings.weight,
            kv_bytes: settings.kv_bytes.map(bytes),
            background: self.is_job,
        }
    }

    fn stopped(&self) -> BoxFuture<'_, Error> {
        Box::pin(async {
            let error = self.identity.revoked().await;
            let has_generated = *self.taken.lock() > Some(0);
            if has_generated {
                tokio::time::sleep(LAST_WORDS).await;
            }
            error
        })
    }

    fn before_generation(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.tenant().before_generation())
    }

    fn admit_generation(&self, _model: &str, pending_tokens: u64) -> Result<(), Error> {
        self.identity.check()?;
        let mut taken = self.taken.lock();
        let admitted = self.tenant().check_tokens(pending_tokens, *taken);
        admitted.inspect_err(|error| self.count_refusal(error))?;
        taken.get_or_insert(0);
        Ok(())
    }

    fn record_usage(&self, model: &str, usage: Usage) -> Result<(), Error> {
        let (tenant, day) = (self.tenant(), today());
        let counts = Counts {
            generations: usage.generations,
            prompt_tokens: usage.prompt_tokens,
            cached_tokens: usage.cached_tokens,
            output_tokens: usage.output_tokens,
        };
        if counts == Counts::default() {
            return Ok(());
        }
        let mut tallies = self.tallies.lock();
        let known = tallies.iter().position(|tally| tally.row.model == model);
        let index = known.unwrap_or_else(|| {
            tallies.push(Tally {
                row: UsageKey {
                    day,
                    tenant: tenant.name().to_owned(),
                    tenant_id: tenant.id().to_owned(),
                    model: model.to_owned(),
                },
                counters: self.series().map(|series| series.token_counters(model)),
            });
            tallies.len() - 1
        });
        let tally = &mut tallies[index];
        tally.row.day = day;
        self.ledger.add(&tally.row, counts);
        tally.counters.iter().for_each(|series| series.add(counts));

        *self.taken.lock().get_or_insert(0) += counts.tokens();
        let spent = tenant.spend(counts.tokens(), day);
        spent.inspect_err(|error| self.count_refusal(error))?;
        self.identity.check()
    }

    fn plugin_ran(&self, run: &PluginRun<'_>) {
        self.series()
            .iter()
            .for_each(|series| series.plugin_ran(run));
    }

    fn request_ended(&self, end: &RequestEnd<'_>) {
        // A full queue or sandbox is seen only in the status that the plugin gave it.
        if end.status == 503 {
            self.count_refusal_as("overloaded");
        }
        self.series()
            .iter()
            .for_each(|series| series.request_ended(end));
    }
}
