//! What the samplers and formatters of one generation share.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::options::{HostOptions, Options};
use super::seal::Seal;
use crate::trace::GenerationTrace;
use crate::{Error, Guard, Plugin, ServedModel};

const MAX_REASON_BYTES: usize = 256;

/// What a `turn` handle holds.
pub type SharedTurn = Arc<Turn>;

/// One generation's prompt and options.
pub struct Turn {
    pub(crate) model: Arc<ServedModel>,
    pub(crate) tools: Vec<String>,
    pub(crate) prompt: Vec<u32>,
    pub(super) seal: Seal,
    pub(super) trace: GenerationTrace,
    settings: Mutex<Settings>,
    stop_reason: OnceLock<String>,
}

struct Settings {
    options: Options,
    settled: bool,
}

impl Turn {
    pub(super) fn new(
        model: Arc<ServedModel>,
        tools: Vec<String>,
        prompt: Vec<u32>,
        options: Options,
        seal: Seal,
        trace: GenerationTrace,
    ) -> SharedTurn {
        let settled = false;
        Arc::new(Self {
            model,
            tools,
            prompt,
            seal,
            trace,
            settings: Mutex::new(Settings { options, settled }),
            stop_reason: OnceLock::new(),
        })
    }

    pub(crate) fn options(&self) -> String {
        self.settings.lock().options.to_json()
    }

    /// Whether a sampler or a formatter is to be asked to begin.
    pub(super) fn concerns(&self, plugin: &Plugin) -> bool {
        let is_set = |key: &String| self.settings.lock().options.has(key);
        !plugin.is_dormant() || plugin.manifest().only_with.iter().any(is_set)
    }

    /// A tenant's own plugin may set no more than a client may, where a plugin is required.
    pub(crate) fn set_option(
        &self,
        key: String,
        value: &str,
        plugin: &Plugin,
    ) -> Result<(), Error> {
        let mut settings = self.settings.lock();
        if settings.settled {
            return Err(Error::invalid("options can be set only in `begin`"));
        }
        let seal = plugin.is_own().then_some(&self.seal);
        settings.options.set(key.clone(), value, seal)?;
        self.trace.set_option(plugin, &key, value);
        Ok(())
    }

    /// Ends the time for setting options, and returns those that the host reads.
    pub(super) fn settle(&self) -> Result<HostOptions, Error> {
        let mut settings = self.settings.lock();
        settings.settled = true;
        settings.options.for_host(&self.model)
    }

    /// The first reason given holds.
    pub(crate) fn stop(&self, reason: String) -> wasmtime::Result<()> {
        if reason.len() > MAX_REASON_BYTES {
            let cause = format!("its reason for stopping is over {MAX_REASON_BYTES} bytes");
            return Err(Guard::Contract.stop(cause));
        }
        self.stop_reason.get_or_init(|| reason);
        Ok(())
    }

    pub(super) fn stop_reason(&self) -> Option<&str> {
        self.stop_reason.get().map(String::as_str)
    }
}
