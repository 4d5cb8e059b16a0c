//! Watches one instance: meters its calls, words its faults, and reports how it ended.

use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime::component::ResourceTableError;
use wasmtime::{PoolConcurrencyLimitError, Trap, WasmBacktrace};

use super::meter::Meter;
use crate::account::TenantMemoryFull;
use crate::guard::Fault;
use crate::logs::Unfinished;
use crate::{Error, Guard, Plugin, PluginRun, Scope};

/// The size of an error that a plugin returns, since the host keeps it until it is read.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Dropping it tells the tenant and the request's watcher of the run.
pub(crate) struct Warden {
    pub(crate) scope: Arc<Scope>,
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) meter: Meter,
    /// What is left of its standard output and error.
    pub(super) printed: Mutex<[Unfinished; 2]>,
    /// If the request is traced: when it began, and the generation that it works on.
    start_ms: f64,
    generation: Option<usize>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    failed: bool,
    /// It was handed a server error, so answering with one is not its own failure.
    excused: bool,
    guards: Vec<Guard>,
}

impl Warden {
    pub(crate) fn new(scope: &Arc<Scope>, plugin: &Arc<Plugin>) -> Arc<Self> {
        Self::for_generation(scope, plugin, None)
    }

    pub(super) fn for_generation(
        scope: &Arc<Scope>,
        plugin: &Arc<Plugin>,
        generation: Option<usize>,
    ) -> Arc<Self> {
        Arc::new(Self {
            printed: Mutex::default(),
            start_ms: scope.recorder().map_or(0.0, |recorder| recorder.now_ms()),
            generation,
            scope: scope.clone(),
            plugin: plugin.clone(),
            meter: Meter::new(scope.sandbox.limits.cpu_time),
            record: Mutex::default(),
        })
    }

    /// Runs a call into the instance.
    pub(crate) async fn run<T>(
        &self,
        call: impl Future<Output = wasmtime::Result<T>>,
    ) -> Result<T, Error> {
        let outcome = self.meter.run(&self.scope.sandbox.ticker, call).await;
        outcome.map_err(|error| self.explain(&error))
    }

    /// Runs a call that may return an error of the plugin's own.
    pub(crate) async fn run_fallible<T>(
        &self,
        call: impl Future<Output = wasmtime::Result<Result<T, Error>>>,
    ) -> Result<T, Error> {
        self.run(call).await?.map_err(|error| {
            let status = error.status;
            if !(400..=599).contains(&status) {
                let cause = format!("it returned an error with the status {status}");
                return self.blame(Guard::Contract, &cause);
            }
            if error.code.len() + error.message.len() + error.extra.len() > MAX_ERROR_BYTES {
                let cause = format!("it returned an error of over {MAX_ERROR_BYTES} bytes");
                return self.blame(Guard::CallSize, &cause);
            }
            let Error { code, message, .. } = &error;
            self.judge(status, || {
                format!("it returned the error {status} {code}: {message}")
            });
            error
        })
    }

    /// Notes that a guard refused the plugin something. The plugin goes on.
    pub(crate) fn note(&self, guard: Guard) {
        self.note_first(guard);
    }

    /// As [`Warden::note`], and returns whether this is the first time.
    pub(super) fn note_first(&self, guard: Guard) -> bool {
        let guards = &mut self.record.lock().guards;
        let is_first = !guards.contains(&guard);
        guards.extend(is_first.then_some(guard));
        is_first
    }

    /// Notes an error that the host is about to hand to the plugin.
    pub(crate) fn hand_over(&self, error: &Error) {
        self.record.lock().excused |= error.status >= 500;
        match error.code.as_str() {
            "capability_denied" | "capability_limit" => {
                self.refused(Guard::Capability, &error.message)
            }
            "plugin_required" => self.refused(Guard::Required, &error.message),
            _ => {}
        }
    }

    /// Notes the status that the plugin answered with.
    pub(crate) fn answered(&self, status: u16) {
        self.judge(status, || format!("it answered with the status {status}"));
    }

    fn judge(&self, status: u16, cause: impl FnOnce() -> String) {
        if status >= 500 && !self.record.lock().excused {
            self.record.lock().failed = true;
            self.log_failure(&cause(), None);
        }
    }

    /// Logs a fault of the plugin, and returns the error for it. `cause` holds no user's text.
    pub(crate) fn blame(&self, guard: Guard, cause: &str) -> Error {
        self.blame_at(guard, cause, None)
    }

    fn blame_at(&self, guard: Guard, cause: &str, backtrace: Option<&WasmBacktrace>) -> Error {
        self.log_failure(cause, backtrace);
        self.note(guard);
        self.record.lock().failed = true;
        let (id, tenant) = (self.scope.request_id(), self.scope.tenant_name());
        let plugin = self.plugin.name();
        if self.scope.fault_lines.take(1) {
            tracing::warn!(
                id,
                tenant,
                plugin,
                guard = guard.name(),
                cause,
                "plugin failed"
            );
        }
        Error::plugin_failed(plugin, guard, cause)
    }

    pub(super) fn explain(&self, error: &wasmtime::Error) -> Error {
        if error.is::<PoolConcurrencyLimitError>() {
            return Error::overloaded("the server has no room for a plugin; try again shortly");
        }
        if let Some(&full) = error.downcast_ref::<TenantMemoryFull>() {
            let error = Error::from(full);
            self.refused(Guard::Memory, &error.message);
            return error;
        }
        if let Some(ResourceTableError::Full) = error.downcast_ref() {
            let limit = self.scope.sandbox.limits.handles;
            let cause = format!("it held more than its limit of {limit} handles");
            return self.blame(Guard::Handles, &cause);
        }
        let backtrace = error.downcast_ref::<WasmBacktrace>();
        if let Some(backtrace) = backtrace {
            let (id, plugin) = (self.scope.request_id(), self.plugin.name());
            tracing::debug!(
                id,
                plugin,
                backtrace = backtrace.to_string(),
                "plugin trapped"
            );
        }
        let cause = error.root_cause().to_string();
        let guard = match (error.downcast_ref::<Fault>(), error.downcast_ref()) {
            (Some(fault), _) => fault.guard,
            // A stack in linear memory, as Rust and C have, overflows by running off address zero.
            (_, Some(Trap::StackOverflow | Trap::MemoryOutOfBounds)) => Guard::Stack,
            // Wasmtime has no public type for these two.
            _ if cause.starts_with("too much data") => Guard::CallSize,
            _ if cause.ends_with("handle limit exceeded") => Guard::Handles,
            _ => Guard::Trap,
        };
        self.blame_at(guard, &cause, backtrace)
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.end_lines();
        let Record { failed, guards, .. } = self.record.get_mut();
        if let Some(watcher) = &self.scope.watcher {
            watcher.ran(&self.plugin, *failed);
        }
        let run = PluginRun {
            plugin: &self.plugin,
            cpu: self.meter.total(),
            failed: *failed,
            guards,
        };
        self.scope.tenant.plugin_ran(&run);
        if let Some(recorder) = self.scope.recorder() {
            recorder.plugin_ran(&run, self.start_ms, self.generation);
        }
    }
}
