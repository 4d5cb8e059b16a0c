//! What all of one tenant's requests share, so that sending more of them gains it nothing.

mod memory;
mod size;
mod slots;
mod throttle;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use sconce_engine::MaskJob;
use tokio::sync::Semaphore;

pub(crate) use memory::{MemoryLease, TenantMemoryFull};
pub(crate) use size::HeapSize;
pub(crate) use slots::{Pool, Reservation};
pub(crate) use throttle::{Throttle, thread_time};

use crate::{Error, Limits};

/// How many of the instances that are kept for `fail` one tenant may hold.
const FAIL_INSTANCES: usize = 4;

/// Outbound requests that one tenant's plugins may have open.
pub(crate) const MAX_CONNECTIONS: usize = 64;

/// How many of one tenant's masks are made at once.
const MASK_THREADS: usize = 4;

/// One tenant's share of the sandbox. It lasts as long as the tenant does.
pub struct Account {
    pub(crate) throttle: Throttle,
    /// The prompts of generations that an engine has taken but not begun.
    pub(crate) pending_tokens: AtomicU64,
    pub(crate) fail_slots: Semaphore,
    pub(crate) connections: Arc<Semaphore>,
    /// These go one at a time, so that a tenant has one place in each shared queue.
    pub(crate) compiles: Semaphore,
    pub(crate) grammar_compiles: Arc<Semaphore>,
    pub(crate) storage_calls: Arc<Semaphore>,
    blocking_calls: Arc<Semaphore>,
    /// Apart from those, since every step of a reply waits for a mask.
    mask_threads: Arc<Semaphore>,
    pool: Arc<Pool>,
    slots: AtomicUsize,
    memory_bytes: AtomicUsize,
    memory_limit: usize,
}

/// What an account has used.
#[derive(Debug, Clone, Copy)]
pub struct AccountStats {
    /// The computing time of its plugins, and of the host on their behalf.
    pub cpu: Duration,
    /// How long its plugins were held back.
    pub throttled: Duration,
    /// The instance slots that it holds now.
    pub instances: usize,
}

impl Account {
    /// The prompts of its generations that are admitted but not yet recorded.
    pub fn pending_tokens(&self) -> u64 {
        self.pending_tokens.load(Relaxed)
    }

    /// `generations` counts those of every account.
    pub(crate) fn new(limits: &Limits, pool: Arc<Pool>, generations: Arc<AtomicUsize>) -> Self {
        Self {
            throttle: Throttle::new(limits.tenant_cpu_share, generations),
            pending_tokens: AtomicU64::new(0),
            fail_slots: Semaphore::new(FAIL_INSTANCES),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            compiles: Semaphore::new(1),
            grammar_compiles: Arc::new(Semaphore::new(1)),
            mask_threads: Arc::new(Semaphore::new(MASK_THREADS)),
            storage_calls: Arc::new(Semaphore::new(1)),
            blocking_calls: Arc::new(Semaphore::new(1)),
            pool,
            slots: AtomicUsize::new(0),
            memory_bytes: AtomicUsize::new(0),
            memory_limit: limits.tenant_memory_bytes,
        }
    }

    /// The figures so far.
    pub fn stats(&self) -> AccountStats {
        let (cpu, throttled) = self.throttle.totals();
        AccountStats {
            cpu,
            throttled,
            instances: self.slots.load(Relaxed),
        }
    }

    /// Runs slow work on another thread, and returns how long it computed. The tenant pays for it
    /// even if nobody is left to want the result.
    pub(crate) async fn offload<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, Duration), Error> {
        self.offload_among(&self.blocking_calls, work).await
    }

    /// Runs the job on another thread, and returns what it does.
    pub(crate) async fn make_masks(self: &Arc<Self>, job: Box<MaskJob>) -> Result<usize, Error> {
        let made = self.offload_among(&self.mask_threads, move || job.run());
        Ok(made.await?.0)
    }

    async fn offload_among<T: Send + 'static>(
        self: &Arc<Self>,
        places: &Arc<Semaphore>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<(T, Duration), Error> {
        let place = places.clone().acquire_owned().await;
        self.throttle.pay_off().await;
        let account = self.clone();
        let done = tokio::task::spawn_blocking(move || {
            let _place = place;
            account.throttle.measure(work)
        });
        done.await.map_err(|_| Error::interrupted())
    }
}

#[cfg(test)]
pub(crate) fn accounts<const N: usize>(limits: &Limits) -> [Arc<Account>; N] {
    let pool = Arc::new(Pool::new(limits.instances as usize));
    let generations = Arc::<AtomicUsize>::default();
    [(); N].map(|()| Arc::new(Account::new(limits, pool.clone(), generations.clone())))
}
