//! The WebAssembly engine and what every instance shares.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use tokio::sync::Semaphore;
use wasmtime::{Config, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

use crate::account::Pool;
use crate::capability::outbound::Clients;
use crate::grammar::COMPILE_PLACES;
use crate::instance::Ticker;
use crate::plugin::{CodeCache, Compilers};
use crate::{Account, JobStore, KeyValue, Limits, LoadError, PluginLogs};

/// Instances kept for `fail`, so that a full sandbox can still word its refusals.
const FAIL_INSTANCES: u32 = 32;

/// The native stack that a guest may use. Host calls run on top of it, in as much again.
const STACK_BYTES: usize = 1 << 20;

/// What one plugin may be made of. Python's and JavaScript's runtimes fit.
const MAX_CORE_INSTANCES: u32 = 128;
const MAX_MEMORIES: u32 = 4;
const MAX_TABLES: u32 = 4;
pub(crate) const MAX_TABLE_ELEMENTS: usize = 1 << 16;

/// All that a 32-bit memory can address.
const MAX_MEMORY_BYTES: usize = 1 << 32;

/// Compiles plugins, and holds the room for their instances.
pub struct Sandbox {
    pub(crate) engine: Engine,
    pub(crate) limits: Limits,
    pub(crate) ticker: Ticker,
    pub(crate) cache: Option<CodeCache>,
    pub(crate) compilers: Compilers,
    pub(crate) grammar_compiles: Arc<Semaphore>,
    pub(crate) fail_slots: Semaphore,
    pub(crate) key_value: Arc<dyn KeyValue>,
    pub(crate) jobs: Arc<dyn JobStore>,
    pub(crate) clients: Clients,
    logs: PluginLogs,
    pool: Arc<Pool>,
    /// Of every tenant, in any engine.
    generations: Arc<AtomicUsize>,
}

impl Sandbox {
    /// Compiled code is kept under `cache_dir`, which only this user should be able to write.
    /// To compile, the sandbox runs this program again: see [`run_compiler`](crate::run_compiler)
    /// and [`run_grammar_trial`](crate::run_grammar_trial).
    pub fn new(
        limits: Limits,
        cache_dir: Option<&Path>,
        key_value: Arc<dyn KeyValue>,
        jobs: Arc<dyn JobStore>,
    ) -> Result<Arc<Self>, LoadError> {
        let mut reservation = None;
        let engine = Engine::new(engine_config(None).allocation_strategy(pool(&limits)))
            .or_else(|error| {
                // The pool reserves terabytes of addresses, which some kernels and ulimits refuse.
                let cause = error.root_cause();
                tracing::warn!(%cause, "cannot reserve the instance pool; plugins start slower");
                reservation = Some(limits.memory_bytes.min(MAX_MEMORY_BYTES) as u64);
                Engine::new(&engine_config(reservation))
            })
            .map_err(|error| LoadError::new(format!("cannot start the sandbox: {error:#}")))?;
        let ticker = Ticker::start(engine.clone()).map_err(|error| {
            LoadError::new(format!("cannot start the sandbox's clock: {error}"))
        })?;
        Ok(Arc::new(Self {
            cache: cache_dir.map(|folder| CodeCache::new(folder, &engine)),
            compilers: Compilers::new(&limits, reservation),
            grammar_compiles: Arc::new(Semaphore::new(COMPILE_PLACES)),
            fail_slots: Semaphore::new(FAIL_INSTANCES as usize),
            clients: Clients::default(),
            logs: PluginLogs::default(),
            pool: Arc::new(Pool::new(limits.instances as usize)),
            generations: Arc::default(),
            key_value,
            jobs,
            engine,
            limits,
            ticker,
        }))
    }

    /// What plugins may use.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// What plugins have logged lately.
    pub fn logs(&self) -> &PluginLogs {
        &self.logs
    }

    /// Opens an account. Keep one for each tenant, for as long as the tenant lasts.
    pub fn account(&self) -> Arc<Account> {
        let (pool, generations) = (self.pool.clone(), self.generations.clone());
        Arc::new(Account::new(&self.limits, pool, generations))
    }

    /// The instance slots that requests hold now.
    pub fn instances_reserved(&self) -> usize {
        self.pool.reserved()
    }
}

/// The settings that compiled code depends on. `memory_reservation` is the address space for each
/// memory, where there is not enough for the default.
pub(crate) fn engine_config(memory_reservation: Option<u64>) -> Config {
    let mut config = Config::new();
    if let Some(bytes) = memory_reservation {
        config.memory_reservation(bytes).memory_may_move(false);
    }
    config
        .epoch_interruption(true)
        .max_wasm_stack(STACK_BYTES)
        .async_stack_size(2 * STACK_BYTES)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable);
    config
}

fn pool(limits: &Limits) -> PoolingAllocationConfig {
    let slots = limits.instances.saturating_add(FAIL_INSTANCES);
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(slots)
        .total_stacks(slots)
        // Memories are the costly part, so an instance takes a slot for each that it has.
        .total_memories(
            limits
                .instances
                .saturating_add(FAIL_INSTANCES * MAX_MEMORIES),
        )
        .total_tables(slots.saturating_mul(MAX_TABLES))
        .total_core_instances(slots.saturating_mul(MAX_CORE_INSTANCES))
        .max_core_instances_per_component(MAX_CORE_INSTANCES)
        .max_memories_per_component(MAX_MEMORIES)
        .max_memories_per_module(MAX_MEMORIES)
        .max_tables_per_component(MAX_TABLES)
        .max_tables_per_module(MAX_TABLES)
        .table_elements(MAX_TABLE_ELEMENTS)
        .max_memory_size(MAX_MEMORY_BYTES);
    pool
}
