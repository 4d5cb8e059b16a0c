//! One plugin, instantiated for one request, under its limits.

mod memory;
mod meter;
mod ticker;

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use wasmtime::component::{Resource, ResourceTable, ResourceTableError};
use wasmtime::{PoolConcurrencyLimitError, Store, WasmBacktrace};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use memory::MemoryBudget;
use meter::Meter;
pub(crate) use ticker::Ticker;

use crate::plugin::{Bound, Export};
use crate::{Error, Plugin, Scope};

/// The most bytes that WASI makes for one request for randomness.
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The host's side of an instance: the data of its store.
pub(crate) struct Guest {
    pub(crate) scope: Arc<Scope>,
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) table: ResourceTable,
    pub(crate) meter: Arc<Meter>,
    /// How many `generation` handles it holds.
    pub(crate) generations: usize,
    memory: MemoryBudget,
    /// Made on first use, since Rust plugins never need it.
    wasi: Option<WasiCtx>,
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        // The default context has no files, sockets, arguments, environment or standard streams.
        let empty = || WasiCtx::builder().max_random_size(MAX_RANDOM_BYTES).build();
        WasiCtxView {
            ctx: self.wasi.get_or_insert_with(empty),
            table: &mut self.table,
        }
    }
}

/// A running plugin whose exported functions are `F`. After a trap it cannot be called again.
pub(crate) struct Instance<F> {
    pub(crate) store: Store<Guest>,
    pub(crate) functions: F,
    pub(crate) warden: Warden,
    /// After the store, so that the pool has room again before the slot is offered.
    _slot: OwnedSemaphorePermit,
}

impl<F> Instance<F> {
    /// Instantiates a plugin, or refuses at once if the sandbox is full.
    pub(crate) async fn start<E: Export<Functions = F>>(
        scope: &Arc<Scope>,
        bound: &Bound<E>,
    ) -> Result<Self, Error> {
        let slot = scope.sandbox.slots.clone().try_acquire_owned();
        Self::start_in(slot.map_err(|_| full(scope))?, scope, bound).await
    }

    /// Instantiates a plugin in a slot that the caller has taken.
    pub(crate) async fn start_in<E: Export<Functions = F>>(
        slot: OwnedSemaphorePermit,
        scope: &Arc<Scope>,
        bound: &Bound<E>,
    ) -> Result<Self, Error> {
        let warden = Warden {
            scope: scope.clone(),
            plugin: bound.plugin.clone(),
            meter: Arc::new(Meter::new(scope.sandbox.limits.cpu_time)),
        };
        let mut store = warden.new_store();
        let instantiate = bound.plugin.pre.instantiate_async(&mut store);
        let instance = warden.run(instantiate).await?;
        let functions = bound.export.load(&mut store, &instance);
        Ok(Self {
            functions: functions.map_err(|error| warden.blame(&format!("{error:#}")))?,
            store,
            warden,
            _slot: slot,
        })
    }

    /// Stores a value, to be lent to the plugin with [`borrow`].
    pub(crate) fn keep<T: Send + 'static>(&mut self, value: T) -> Result<Resource<T>, Error> {
        let handle = self.store.data_mut().table.push(value);
        handle.map_err(|error| self.warden.explain(&error.into()))
    }

    /// Takes back a value that was stored with [`Instance::keep`].
    pub(crate) fn take<T: 'static>(&mut self, handle: Resource<T>) -> Result<T, Error> {
        let value = self.store.data_mut().table.delete(handle);
        value.map_err(|error| self.warden.explain(&error.into()))
    }
}

/// A handle that lends a kept value for one call.
pub(crate) fn borrow<T: 'static>(handle: &Resource<T>) -> Resource<T> {
    Resource::new_borrow(handle.rep())
}

/// Meters the calls into one instance, and turns their faults into errors that name the plugin.
pub(crate) struct Warden {
    pub(crate) scope: Arc<Scope>,
    pub(crate) meter: Arc<Meter>,
    plugin: Arc<Plugin>,
}

impl Warden {
    fn new_store(&self) -> Store<Guest> {
        let sandbox = &self.scope.sandbox;
        let mut table = ResourceTable::new();
        table.set_max_capacity(sandbox.limits.handles);
        let guest = Guest {
            scope: self.scope.clone(),
            plugin: self.plugin.clone(),
            table,
            meter: self.meter.clone(),
            generations: 0,
            memory: MemoryBudget::new(sandbox.limits.memory_bytes),
            wasi: None,
        };
        let mut store = Store::new(&sandbox.engine, guest);
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(sandbox.limits.call_bytes);
        // This counts the plugin's own resources and its borrows too. It is the looser bound, so
        // that hoarding the host's meets the table's limit and its clearer message.
        store.set_max_component_handles(sandbox.limits.handles.saturating_mul(2));
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|store| store.data().meter.on_tick());
        store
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
        self.run(call).await?.map_err(|error| match error.status {
            400..=599 => error,
            status => self.blame(&format!("it returned an error with the status {status}")),
        })
    }

    /// Logs a fault of the plugin, and returns the error for it. `cause` holds no user's text.
    pub(crate) fn blame(&self, cause: &str) -> Error {
        let (id, plugin) = (self.scope.request_id(), self.plugin.name());
        tracing::warn!(id, plugin, cause, "plugin failed");
        Error::plugin_failed(plugin, cause)
    }

    fn explain(&self, error: &wasmtime::Error) -> Error {
        if error.is::<PoolConcurrencyLimitError>() {
            return full(&self.scope);
        }
        if let Some(ResourceTableError::Full) = error.downcast_ref() {
            let limit = self.scope.sandbox.limits.handles;
            return self.blame(&format!("it held more than its limit of {limit} handles"));
        }
        if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() {
            let (id, plugin) = (self.scope.request_id(), self.plugin.name());
            tracing::debug!(
                id,
                plugin,
                backtrace = backtrace.to_string(),
                "plugin trapped"
            );
        }
        self.blame(&error.root_cause().to_string())
    }
}

fn full(scope: &Scope) -> Error {
    Error::overloaded(format!(
        "the server is running its limit of {} plugin instances; try again shortly",
        scope.sandbox.limits.instances
    ))
}
