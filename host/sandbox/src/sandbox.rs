//! The WebAssembly engine and what every instance shares.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::Semaphore;
use wasmtime::{Config, Engine, PoolingAllocationConfig, WasmBacktraceDetails};

use crate::instance::Ticker;
use crate::plugin::CodeCache;
use crate::{Limits, LoadError};

/// Instances kept for `fail`, so that a full sandbox can still word its refusals.
const FAIL_INSTANCES: u32 = 16;

/// The native stack that a guest may use. Host calls run on top of it, in as much again.
const STACK_BYTES: usize = 1 << 20;

/// What one plugin may be made of. Python's and JavaScript's runtimes fit.
const MAX_CORE_INSTANCES: u32 = 128;
const MAX_MEMORIES: u32 = 4;
const MAX_TABLES: u32 = 4;
const MAX_TABLE_ELEMENTS: usize = 1 << 16;

/// All that a 32-bit memory can address.
const MAX_MEMORY_BYTES: usize = 1 << 32;

/// Compiles plugins, and holds the room for their instances.
pub struct Sandbox {
    pub(crate) engine: Engine,
    pub(crate) limits: Limits,
    pub(crate) ticker: Ticker,
    pub(crate) cache: Option<CodeCache>,
    pub(crate) slots: Arc<Semaphore>,
    pub(crate) fail_slots: Arc<Semaphore>,
}

impl Sandbox {
    /// Compiled code is kept under `cache_dir`, which only this user should be able to write.
    pub fn new(limits: Limits, cache_dir: Option<&Path>) -> Result<Arc<Self>, LoadError> {
        let engine = Engine::new(config().allocation_strategy(pool(&limits)))
            .or_else(|error| {
                // The pool reserves terabytes of addresses, which some kernels and ulimits refuse.
                let cause = error.root_cause();
                tracing::warn!(%cause, "cannot reserve the instance pool; plugins start slower");
                let mut config = config();
                config.memory_reservation(limits.memory_bytes.min(MAX_MEMORY_BYTES) as u64);
                Engine::new(config.memory_may_move(false))
            })
            .map_err(|error| LoadError(format!("cannot start the sandbox: {error:#}")))?;
        let ticker = Ticker::start(engine.clone())
            .map_err(|error| LoadError(format!("cannot start the sandbox's clock: {error}")))?;
        Ok(Arc::new(Self {
            cache: cache_dir.map(|folder| CodeCache::new(folder, &engine)),
            slots: Arc::new(Semaphore::new(limits.instances as usize)),
            fail_slots: Arc::new(Semaphore::new(FAIL_INSTANCES as usize)),
            engine,
            limits,
            ticker,
        }))
    }
}

fn config() -> Config {
    let mut config = Config::new();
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
        // Memories are the costly part and nearly every plugin has one. A plugin with more may
        // find the pool full early, which is the same refusal as having no slot.
        .total_memories(slots)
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
