//! One budget for the memory of all of a tenant's instances, and of what the host keeps for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Account;
use crate::Error;

/// The tenant's budget is spent. It need not be the fault of the plugin that finds it so.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("this tenant's plugins hold their limit of {0} bytes of memory; try again shortly")]
pub(crate) struct TenantMemoryFull(usize);

impl From<TenantMemoryFull> for Error {
    fn from(full: TenantMemoryFull) -> Self {
        Self::overloaded(full.to_string())
    }
}

/// A part of the budget, which is given back when this is dropped.
pub(crate) struct MemoryLease {
    account: Arc<Account>,
    bytes: AtomicUsize,
}

impl MemoryLease {
    pub(crate) fn new(account: &Arc<Account>) -> Self {
        Self {
            account: account.clone(),
            bytes: AtomicUsize::new(0),
        }
    }

    pub(crate) fn of(account: &Arc<Account>, bytes: usize) -> Result<Self, TenantMemoryFull> {
        let lease = Self::new(account);
        lease.grow(bytes).map(|()| lease)
    }

    pub(crate) fn grow(&self, more: usize) -> Result<(), TenantMemoryFull> {
        let limit = self.account.memory_limit;
        let add = |held: usize| held.checked_add(more).filter(|&total| total <= limit);
        let held = &self.account.memory_bytes;
        held.fetch_update(Relaxed, Relaxed, add)
            .map_err(|_| TenantMemoryFull(limit))?;
        self.bytes.fetch_add(more, Relaxed);
        Ok(())
    }

    /// Grows to this size, unless it is larger already.
    pub(crate) fn grow_to(&self, bytes: usize) -> Result<(), TenantMemoryFull> {
        self.grow(bytes.saturating_sub(self.bytes.load(Relaxed)))
    }

    /// Moves all that it holds into a new lease.
    pub(crate) fn take(&mut self) -> Self {
        let empty = Self::new(&self.account);
        std::mem::replace(self, empty)
    }
}

impl Drop for MemoryLease {
    fn drop(&mut self) {
        let bytes = *self.bytes.get_mut();
        self.account.memory_bytes.fetch_sub(bytes, Relaxed);
    }
}
