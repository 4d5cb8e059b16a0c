//! The `context` interface.

use std::time::SystemTime;

use wasmtime::Result;

use crate::Guard;
use crate::bindings::context::{Host, Level};
use crate::instance::Guest;

/// What a line costs beyond its text, so that empty lines cannot flood the log either.
const LINE_OVERHEAD_BYTES: usize = 128;

impl Host for Guest {
    fn config(&mut self) -> Result<String> {
        Ok(self.plugin().config.clone())
    }

    fn tenant(&mut self) -> Result<String> {
        Ok(self.scope().tenant_name().to_owned())
    }

    fn request_id(&mut self) -> Result<String> {
        Ok(self.scope().request_id.clone())
    }

    fn log(&mut self, level: Level, message: String) -> Result<()> {
        if !self
            .scope()
            .log_bytes
            .take(message.len() + LINE_OVERHEAD_BYTES)
        {
            self.warden.note(Guard::Log);
            return Ok(());
        }
        // As a field the text is quoted and escaped, so it cannot pass for a line of the host's.
        let (id, plugin, text) = (self.scope().request_id(), self.plugin().name(), &*message);
        let tenant = self.scope().tenant_name();
        match level {
            Level::Debug => tracing::debug!(id, tenant, plugin, text, "plugin log"),
            Level::Info => tracing::info!(id, tenant, plugin, text, "plugin log"),
            Level::Warn => tracing::warn!(id, tenant, plugin, text, "plugin log"),
            Level::Error => tracing::error!(id, tenant, plugin, text, "plugin log"),
        }
        Ok(())
    }

    fn now_ms(&mut self) -> Result<u64> {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(since_epoch.as_millis() as u64)
    }

    fn random(&mut self) -> Result<u64> {
        Ok(rand::random())
    }
}
