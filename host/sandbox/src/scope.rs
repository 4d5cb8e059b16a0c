//! What all the instances of one request share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{PluginSet, Sandbox, ServedModel};

/// One request's view of the server. It keeps the plugins and models that it began with.
pub struct Scope {
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) plugins: Arc<PluginSet>,
    pub(crate) models: Arc<[Arc<ServedModel>]>,
    pub(crate) tenant: String,
    pub(crate) request_id: String,
    pub(crate) log_bytes: Allowance,
    pub(crate) formatted_bytes: Allowance,
    pub(crate) prompt_tokens: Counter,
    pub(crate) cached_tokens: Counter,
    pub(crate) output_tokens: Counter,
}

impl Scope {
    /// `models` are those that the tenant may use, the default one first.
    pub fn new(
        sandbox: Arc<Sandbox>,
        plugins: Arc<PluginSet>,
        models: Arc<[Arc<ServedModel>]>,
        tenant: &str,
        request_id: &str,
    ) -> Arc<Self> {
        Arc::new(Self {
            log_bytes: Allowance(sandbox.limits.log_bytes.into()),
            formatted_bytes: Allowance(sandbox.limits.response_bytes.into()),
            sandbox,
            plugins,
            models,
            tenant: tenant.to_owned(),
            request_id: request_id.to_owned(),
            prompt_tokens: Counter::default(),
            cached_tokens: Counter::default(),
            output_tokens: Counter::default(),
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

/// Work that the host has counted, whatever a plugin reports.
#[derive(Default)]
pub(crate) struct Counter(AtomicUsize);

impl Counter {
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}
