//! What the samplers and formatters of one generation share.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::options::{HostOptions, Options};
use crate::{Error, ServedModel};

const MAX_REASON_BYTES: usize = 256;

/// What a `turn` handle holds.
pub type SharedTurn = Arc<Turn>;

/// One generation's prompt and options.
pub struct Turn {
    pub(crate) model: Arc<ServedModel>,
    pub(crate) tools: Vec<String>,
    pub(crate) prompt: Vec<u32>,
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
    ) -> SharedTurn {
        let settled = false;
        Arc::new(Self {
            model,
            tools,
            prompt,
            settings: Mutex::new(Settings { options, settled }),
            stop_reason: OnceLock::new(),
        })
    }

    pub(crate) fn options(&self) -> String {
        self.settings.lock().options.to_json()
    }

    pub(crate) fn set_option(&self, key: String, value: &str) -> Result<(), Error> {
        let mut settings = self.settings.lock();
        if settings.settled {
            return Err(Error::invalid("options can be set only in `begin`"));
        }
        settings.options.set(key, value)
    }

    /// Ends the time for setting options, and returns those that the host reads.
    pub(super) fn settle(&self) -> Result<HostOptions, Error> {
        let mut settings = self.settings.lock();
        settings.settled = true;
        settings.options.for_host(&self.model)
    }

    /// The first reason given holds.
    pub(crate) fn stop(&self, reason: String) -> wasmtime::Result<()> {
        wasmtime::ensure!(
            reason.len() <= MAX_REASON_BYTES,
            "its reason for stopping is over {MAX_REASON_BYTES} bytes"
        );
        self.stop_reason.get_or_init(|| reason);
        Ok(())
    }

    pub(super) fn stop_reason(&self) -> Option<&str> {
        self.stop_reason.get().map(String::as_str)
    }
}
