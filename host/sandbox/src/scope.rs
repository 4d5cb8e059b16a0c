//! What all the instances of one request share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sconce_engine::Owner;

use crate::account::Reservation;
use crate::images::Attachments;
use crate::instance::Warden;
use crate::{
    Account, Error, Guard, Models, Plugin, PluginSet, Recorder, Sandbox, Tenancy, Usage, Watcher,
};

/// An API plugin could otherwise flood the log by calling a sampler that traps.
const MAX_FAULT_LINES: usize = 16;

/// One request's view of the server. It keeps the plugins and models that it began with.
pub struct Scope {
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) plugins: Arc<PluginSet>,
    pub(crate) models: Models,
    pub(crate) tenant: Arc<dyn Tenancy>,
    pub(crate) owner: Owner,
    pub(crate) watcher: Option<Box<dyn Watcher>>,
    pub(crate) request_id: String,
    pub(crate) slots: Reservation,
    pub(crate) log_bytes: Allowance,
    pub(crate) fault_lines: Allowance,
    pub(crate) formatted_bytes: Allowance,
    pub(crate) work: Mutex<Work>,
    pub(crate) attachments: Attachments,
    recorder: OnceLock<Arc<Recorder>>,
}

/// What the request's generations have done.
#[derive(Clone, Default)]
pub(crate) struct Work {
    pub(crate) running: usize,
    pub(crate) usage: Usage,
    pub(crate) first_model: Option<String>,
    pub(crate) first_queued: Option<Duration>,
    pub(crate) first_token_at: Option<Instant>,
}

impl Scope {
    /// `plugins` and `models` are those that the tenant may use.
    pub fn new(
        sandbox: Arc<Sandbox>,
        plugins: Arc<PluginSet>,
        models: Models,
        tenant: Arc<dyn Tenancy>,
        request_id: &str,
        watcher: Option<Box<dyn Watcher>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            log_bytes: Allowance(sandbox.limits.log_bytes.into()),
            fault_lines: Allowance(MAX_FAULT_LINES.into()),
            formatted_bytes: Allowance(sandbox.limits.response_bytes.into()),
            slots: Reservation::new(tenant.account().clone()),
            owner: tenant.owner(),
            request_id: request_id.to_owned(),
            work: Mutex::default(),
            attachments: Attachments::default(),
            recorder: OnceLock::new(),
            sandbox,
            plugins,
            models,
            tenant,
            watcher,
        })
    }

    /// The plugins that serve this request.
    pub fn plugins(&self) -> &PluginSet {
        &self.plugins
    }

    /// The id in this request's log lines.
    pub fn request_id(&self) -> &str {
        &self.request_id
    }

    /// Has the request traced, if there is a recorder. Call it before the request runs.
    pub fn trace_with(&self, recorder: Option<Arc<Recorder>>) {
        if let Some(recorder) = recorder {
            self.recorder.get_or_init(|| recorder);
        }
    }

    pub(crate) fn recorder(&self) -> Option<&Arc<Recorder>> {
        self.recorder.get()
    }

    /// Admits a request or a job with the slots for one generation, and holds it to its time.
    pub(crate) async fn attend<T, F: Future<Output = Result<T, Error>>>(
        self: &Arc<Self>,
        plugin: &Arc<Plugin>,
        work: impl FnOnce(Arc<Warden>) -> F,
    ) -> Result<T, Error> {
        self.plugins.check_allowed(plugin)?;
        let slots = plugin.slots() + self.plugins.generation_slots;
        self.slots.promise(slots)?;
        let warden = Warden::new(self, plugin);
        let work = self.account().throttle.run(work(warden.clone()));
        let limit = self.sandbox.limits.wall_time;
        let outcome = tokio::select! {
            biased;
            error = self.tenant.stopped() => Err(error),
            outcome = tokio::time::timeout(limit, work) => outcome.unwrap_or_else(|_| {
                warden.note(Guard::Timeout);
                let message = format!("the request passed its time limit of {limit:?}");
                warden.log_failure(&message, None);
                Err(Error::new(504, "timeout", message))
            }),
        };
        self.slots.release();
        outcome
    }

    pub(crate) fn tenant_name(&self) -> &str {
        self.tenant.name()
    }

    pub(crate) fn account(&self) -> &Arc<Account> {
        self.tenant.account()
    }
}

/// A quantity that a request's instances use up together.
pub(crate) struct Allowance(AtomicUsize);

impl Allowance {
    /// Takes `amount` if that much is left.
    pub(crate) fn take(&self, amount: usize) -> bool {
        let take = |left: usize| left.checked_sub(amount);
        self.0.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}
