//! One budget for all of an instance's memories and tables.

use wasmtime::{ResourceLimiter, Result};

use crate::Guard;
use crate::account::MemoryLease;
use crate::sandbox::MAX_TABLE_ELEMENTS;

/// Stops the plugin where it passes the limit. Merely refusing the growth would end, in most
/// languages, in a trap that does not say why.
pub(super) struct MemoryBudget {
    limit: usize,
    used: usize,
    lease: MemoryLease,
}

impl MemoryBudget {
    pub(super) fn new(limit: usize, lease: MemoryLease) -> Self {
        Self {
            limit,
            used: 0,
            lease,
        }
    }

    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit_bytes: usize,
    ) -> Result<bool> {
        let more = desired.saturating_sub(current).saturating_mul(unit_bytes);
        let total = self.used.saturating_add(more);
        let limit = self.limit;
        if total > limit {
            return Err(Guard::Memory.stop(format!("it passed its memory limit of {limit} bytes")));
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.lease.grow(more)?;
        self.used = total;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        max: Option<usize>,
    ) -> Result<bool> {
        self.grow(current, desired, max, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        max: Option<usize>,
    ) -> Result<bool> {
        if desired > MAX_TABLE_ELEMENTS {
            let cause = format!("a table passed the limit of {MAX_TABLE_ELEMENTS} elements");
            return Err(Guard::Memory.stop(cause));
        }
        self.grow(current, desired, max, size_of::<usize>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limits;
    use crate::account::{TenantMemoryFull, accounts};

    #[test]
    fn memories_and_tables_share_the_budget() {
        let [account] = accounts(&Limits::default());
        let mut budget = MemoryBudget::new(1000, MemoryLease::new(&account));
        assert!(budget.memory_growing(0, 400, None).unwrap());
        assert!(budget.memory_growing(0, 400, None).unwrap());
        assert!(!budget.memory_growing(400, 500, Some(400)).unwrap());
        assert!(
            budget
                .table_growing(0, 200 / size_of::<usize>(), None)
                .unwrap()
        );
        assert!(budget.memory_growing(400, 401, None).is_err());
        assert!(budget.table_growing(0, usize::MAX, None).is_err());
    }

    #[test]
    fn a_tenants_instances_share_a_budget_too() {
        let [greedy, other] = accounts(&Limits {
            tenant_memory_bytes: 1500,
            ..Limits::default()
        });
        let grown = |account| {
            let mut budget = MemoryBudget::new(1000, MemoryLease::new(account));
            budget.memory_growing(0, 1000, None).map(|_| budget)
        };
        let first = grown(&greedy).unwrap();
        assert!(grown(&greedy).is_err_and(|error| error.is::<TenantMemoryFull>()));
        assert!(grown(&other).is_ok());
        drop(first);
        assert!(grown(&greedy).is_ok());
    }
}
