//! One budget for all of an instance's memories and tables.

use wasmtime::{ResourceLimiter, Result, ensure};

/// Stops the plugin where it passes the limit. Merely refusing the growth would end, in most
/// languages, in a trap that does not say why.
pub(super) struct MemoryBudget {
    limit: usize,
    used: usize,
}

impl MemoryBudget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: 0 }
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
        ensure!(
            total <= limit,
            "it passed its memory limit of {limit} bytes"
        );
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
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
        self.grow(current, desired, max, size_of::<usize>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memories_and_tables_share_the_budget() {
        let mut budget = MemoryBudget::new(1000);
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
}
