//! The lines that an instance writes, and those that the host writes of it.

use std::time::SystemTime;

use wasmtime::WasmBacktrace;

use super::Warden;
use crate::logs::{MAX_LINE_BYTES, clip, timestamp};
use crate::{Guard, LogLevel, LogLine, LogMessage, LogSource};

/// What a line costs beyond its text, so that empty lines cannot flood the log either.
const LINE_OVERHEAD_BYTES: usize = 128;

/// The standard streams, in the order of [`Warden::printed`].
const STREAMS: [(LogSource, LogLevel); 2] = [
    (LogSource::Stdout, LogLevel::Info),
    (LogSource::Stderr, LogLevel::Warn),
];

impl Warden {
    /// Writes a line of the plugin's own, within its request's allowance.
    pub(crate) fn log(&self, level: LogLevel, source: LogSource, text: &str) {
        if !self.scope.log_bytes.take(text.len() + LINE_OVERHEAD_BYTES) {
            let why = "lines were dropped, since the request has passed --plugin-log-size";
            return self.refused(Guard::Log, why);
        }
        // As a field the text is quoted and escaped, so it cannot pass for a line of the host's.
        let (id, tenant) = (self.scope.request_id(), self.scope.tenant_name());
        let plugin = self.plugin.name();
        match level {
            LogLevel::Debug => tracing::debug!(id, tenant, plugin, text, "plugin log"),
            LogLevel::Info => tracing::info!(id, tenant, plugin, text, "plugin log"),
            LogLevel::Warn => tracing::warn!(id, tenant, plugin, text, "plugin log"),
            LogLevel::Error => tracing::error!(id, tenant, plugin, text, "plugin log"),
        }
        self.keep(LogMessage::new(level, source, text));
    }

    /// Takes bytes from one of the standard streams.
    pub(crate) fn print(&self, stream: LogSource, bytes: &[u8]) {
        let index = usize::from(stream == LogSource::Stderr);
        let (source, level) = STREAMS[index];
        self.printed.lock()[index].push(bytes, |line| self.log(level, source, line));
    }

    /// Writes what was printed with no line break after it.
    pub(super) fn end_lines(&self) {
        for (unfinished, (source, level)) in self.printed.lock().iter_mut().zip(STREAMS) {
            unfinished.end(|line| self.log(level, source, line));
        }
    }

    /// Notes a guard, and the first time says in the plugin's log what it refused.
    pub(crate) fn refused(&self, guard: Guard, why: &str) {
        if self.note_first(guard) {
            self.keep(LogMessage::new(LogLevel::Warn, LogSource::Host, why));
        }
    }

    /// Says in the plugin's log why it failed, after its own last words.
    pub(crate) fn log_failure(&self, cause: &str, backtrace: Option<&WasmBacktrace>) {
        self.end_lines();
        self.keep(LogMessage {
            place: backtrace.and_then(place),
            ..LogMessage::new(LogLevel::Error, LogSource::Failure, cause)
        });
    }

    fn keep(&self, message: LogMessage) {
        let (scope, plugin) = (&self.scope, &self.plugin);
        if let Some(recorder) = scope.recorder() {
            recorder.logged(plugin, &message);
        }
        let line = LogLine {
            number: 0,
            at: timestamp(SystemTime::now()),
            request_id: scope.request_id.clone(),
            tenant: plugin.owner().unwrap_or(scope.tenant_name()).to_owned(),
            version: plugin.manifest().version.clone(),
            message,
        };
        // A tenant's own plugin runs only for that tenant.
        let owner = plugin.is_own().then_some(scope.owner.name.as_str());
        scope.sandbox.logs().add(owner, plugin.name(), line);
    }
}

/// `None` for a file without names, whose functions are only numbers.
fn place(backtrace: &WasmBacktrace) -> Option<String> {
    let mut frames = backtrace.frames().iter();
    frames.find_map(|frame| frame.func_name())?;
    // Only its text has the names demangled. The first line is a heading.
    let text = backtrace.to_string();
    let frames = Vec::from_iter(text.lines().skip(1).map(str::trim));
    Some(clip(&frames.join("\n"), MAX_LINE_BYTES))
}
