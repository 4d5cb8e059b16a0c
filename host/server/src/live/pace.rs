//! How often a tenant may change its plugins, since each change costs a compile or a trial run.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sconce_sandbox::Error;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Live, Result};
use crate::tenants::Tenant;

const WINDOW: Duration = Duration::from_secs(60);

/// Every tenant's recent changes.
pub struct Pace {
    per_minute: usize,
    /// By the tenant's id.
    tenants: Mutex<HashMap<String, Recent>>,
}

struct Recent {
    /// One change at a time, so that a tenant has at most one file in memory.
    turn: Arc<Semaphore>,
    began: VecDeque<Instant>,
}

impl Pace {
    pub fn new(per_minute: usize) -> Self {
        let tenants = Mutex::default();
        Self {
            per_minute,
            tenants,
        }
    }

    pub fn forget(&self, tenant: &Tenant) {
        self.tenants.lock().remove(tenant.id());
    }

    fn admit(&self, tenant_id: &str, now: Instant) -> Result<OwnedSemaphorePermit, Error> {
        let refuse = |message: String, wait: Duration| {
            Error::new(429, "rate_limit_exceeded", message).with_retry_after(wait.as_secs() + 1)
        };
        let mut tenants = self.tenants.lock();
        let recent = tenants.entry(tenant_id.to_owned()).or_insert(Recent {
            turn: Arc::new(Semaphore::new(1)),
            began: VecDeque::new(),
        });
        let turn = recent.turn.clone().try_acquire_owned().map_err(|_| {
            let message = "another change to this tenant's plugins is under way; wait for it";
            refuse(message.to_owned(), Duration::ZERO)
        })?;
        while recent
            .began
            .pop_front_if(|at| *at + WINDOW <= now)
            .is_some()
        {}
        if let Some(&oldest) = recent.began.front()
            && recent.began.len() >= self.per_minute
        {
            let most = self.per_minute;
            let message = format!("a tenant may change its plugins {most} times a minute");
            return Err(refuse(message, oldest + WINDOW - now));
        }
        recent.began.push_back(now);
        Ok(turn)
    }
}

impl Live {
    /// Counts a change that a tenant makes to its own plugins. Hold the result until it is done.
    pub fn admit_change(&self, tenant: &Tenant) -> Result<OwnedSemaphorePermit> {
        Ok(self.pace.admit(tenant.id(), Instant::now())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_gets_one_change_at_a_time_and_so_many_a_minute() {
        let (pace, start) = (Pace::new(2), Instant::now());
        let at = |tenant, seconds| pace.admit(tenant, start + Duration::from_secs(seconds));
        let first = at("a", 0).unwrap();
        assert!(at("a", 1).unwrap_err().message.contains("under way"));
        drop(first);
        assert!(at("a", 10).is_ok());
        assert_eq!(at("a", 20).unwrap_err().extra, r#"{"retry_after":41}"#);
        assert!(at("b", 20).is_ok());
        assert!(at("a", 60).is_ok());
        assert!(at("a", 61).is_err());
    }
}
