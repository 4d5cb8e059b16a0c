//! One plugin, instantiated for one request, under its limits.

mod log;
mod memory;
mod meter;
mod ticker;
mod warden;

use std::sync::Arc;

use wasmtime::Store;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use memory::MemoryBudget;
pub(crate) use ticker::Ticker;
pub(crate) use warden::Warden;

use crate::account::MemoryLease;
use crate::logs::OutputLog;
use crate::plugin::Functions;
use crate::trace::GenerationTrace;
use crate::{Error, Guard, LogSource, Plugin, Scope};

/// The most bytes that WASI makes for one request for randomness.
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The host's side of an instance: the data of its store.
pub(crate) struct Guest {
    pub(crate) warden: Arc<Warden>,
    pub(crate) table: ResourceTable,
    /// How many `generation` handles it holds.
    pub(crate) generations: usize,
    /// How many outbound requests it has sent.
    pub(crate) fetches: usize,
    memory: MemoryBudget,
    /// Made on first use, since Rust plugins never need it.
    wasi: Option<WasiCtx>,
}

impl Guest {
    pub(crate) fn scope(&self) -> &Arc<Scope> {
        &self.warden.scope
    }

    pub(crate) fn plugin(&self) -> &Plugin {
        &self.warden.plugin
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        // The default context has no files, arguments, environment or input.
        let empty = || {
            WasiCtx::builder()
                .stdout(OutputLog(self.warden.clone(), LogSource::Stdout))
                .stderr(OutputLog(self.warden.clone(), LogSource::Stderr))
                .allow_tcp(false)
                .allow_udp(false)
                .allow_ip_name_lookup(false)
                .max_random_size(MAX_RANDOM_BYTES)
                .build()
        };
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
    pub(crate) warden: Arc<Warden>,
    /// After the store, so that the pool has room again before the slots are offered.
    _slots: Option<Slots>,
}

/// The part of its request's reservation that an instance occupies.
struct Slots {
    scope: Arc<Scope>,
    count: usize,
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.scope.slots.vacate(self.count);
    }
}

impl<F: Functions> Instance<F> {
    /// Instantiates a plugin, or refuses at once if there is no room for it.
    pub(crate) async fn start(scope: &Arc<Scope>, plugin: &Arc<Plugin>) -> Result<Self, Error> {
        Self::start_under(Warden::new(scope, plugin)).await
    }

    /// As [`Instance::start`], for one that works on a generation.
    pub(crate) async fn start_for(
        scope: &Arc<Scope>,
        plugin: &Arc<Plugin>,
        generation: &GenerationTrace,
    ) -> Result<Self, Error> {
        Self::start_under(Warden::for_generation(scope, plugin, generation.index())).await
    }

    /// As [`Instance::start`], for a caller that keeps the warden.
    pub(crate) async fn start_under(warden: Arc<Warden>) -> Result<Self, Error> {
        let (scope, count) = (warden.scope.clone(), warden.plugin.slots());
        scope.slots.occupy(count)?;
        let slots = Slots { scope, count };
        let mut instance = Self::start_outside_pool(warden).await?;
        instance._slots = Some(slots);
        Ok(instance)
    }

    /// Instantiates a plugin in room that the caller has found.
    pub(crate) async fn start_outside_pool(warden: Arc<Warden>) -> Result<Self, Error> {
        let mut store = new_store(&warden);
        let compiled = warden.plugin.compiled();
        let instantiate = compiled.pre.instantiate_async(&mut store);
        let instance = warden.run(instantiate).await?;
        let functions = F::load(compiled, &mut store, &instance)
            .map_err(|error| warden.blame(Guard::Contract, &format!("{error:#}")))?;
        Ok(Self {
            store,
            functions,
            warden,
            _slots: None,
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

fn new_store(warden: &Arc<Warden>) -> Store<Guest> {
    let sandbox = &warden.scope.sandbox;
    let mut table = ResourceTable::new();
    table.set_max_capacity(sandbox.limits.handles);
    let lease = MemoryLease::new(warden.scope.account());
    let guest = Guest {
        warden: warden.clone(),
        table,
        generations: 0,
        fetches: 0,
        memory: MemoryBudget::new(sandbox.limits.memory_bytes, lease),
        wasi: None,
    };
    let mut store = Store::new(&sandbox.engine, guest);
    store.limiter(|guest| &mut guest.memory);
    store.set_hostcall_fuel(sandbox.limits.call_bytes);
    // This counts the plugin's own resources and its borrows too. It is the looser bound, so
    // that hoarding the host's meets the table's limit and its clearer message.
    store.set_max_component_handles(sandbox.limits.handles.saturating_mul(2));
    store.set_epoch_deadline(1);
    store.epoch_deadline_callback(|store| store.data().warden.meter.on_tick());
    store
}
