//! The `context` interface.

use std::time::SystemTime;

use wasmtime::Result;

use crate::bindings::context::{Host, Level};
use crate::instance::Guest;
use crate::{LogLevel, LogSource};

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
        let level = match level {
            Level::Debug => LogLevel::Debug,
            Level::Info => LogLevel::Info,
            Level::Warn => LogLevel::Warn,
            Level::Error => LogLevel::Error,
        };
        self.warden.log(level, LogSource::Log, &message);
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
