//! What a replica tells the others of its tenants' use, and what it makes of theirs.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::quota::{Standing, Used};
use super::{Tenant, Tenants, today};

/// With no beat for this long, a replica is on its own. So it is also the longest wait for one.
const IN_TOUCH_FOR: Duration = Duration::from_secs(2);

/// What one beat tells. Replicas of other releases read it too.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// By id, those that used this replica lately.
    tenants: HashMap<String, Standing>,
    /// It is the last.
    pub has_left: bool,
}

/// The other replicas, as far as limits are concerned.
#[derive(Default)]
pub struct Peers {
    others: AtomicU64,
    in_touch_until: Mutex<Option<Instant>>,
    /// The tenants to report.
    active: Mutex<HashSet<String>>,
    /// By replica.
    last_reports: Mutex<HashMap<String, Report>>,
    heard: Notify,
    /// Asks for a beat before its time.
    pub urged: Notify,
}

impl Peers {
    /// With this one, as last heard.
    pub fn replicas(&self) -> u64 {
        self.others.load(Relaxed) + 1
    }

    /// Whether there was a beat just now.
    pub fn is_in_touch(&self) -> bool {
        self.deadline().is_some()
    }

    fn deadline(&self) -> Option<Instant> {
        (*self.in_touch_until.lock()).filter(|&until| Instant::now() < until)
    }

    /// Notes what a tenant has just used here.
    pub(super) fn note(&self, tenant: &Tenant, used: Used) {
        let (settings, replicas) = (tenant.settings(), self.replicas());
        let mut quota = tenant.quota.lock();
        let is_new = quota.note(used);
        if !self.is_in_touch() {
            quota.presume(&settings, used, replicas - 1);
        }
        // At half of what would make a request wait.
        let is_pressing = quota.has_untold_requests(&settings, 2 * replicas)
            || quota.has_untold_tokens(&settings, 0, 2 * replicas);
        drop(quota);
        if is_new {
            self.active.lock().insert(tenant.id().to_owned());
        }
        if is_pressing && replicas > 1 {
            self.urged.notify_one();
        }
    }

    /// Waits for beats while `is_ahead`, given the number of replicas. Out of touch, it does not.
    pub(super) async fn wait_while(&self, is_ahead: impl Fn(u64) -> bool) {
        loop {
            let (heard, replicas) = (self.heard.notified(), self.replicas());
            let Some(deadline) = self
                .deadline()
                .filter(|_| replicas > 1 && is_ahead(replicas))
            else {
                return;
            };
            self.urged.notify_one();
            let _ = timeout_at(deadline, heard).await;
        }
    }

    /// What the next beat should tell.
    pub fn report(&self, tenants: &Tenants) -> Report {
        let (mut report, is_in_touch) = (Report::default(), self.is_in_touch());
        self.active.lock().retain(|id| {
            let standing = tenants.with_id(id).and_then(|tenant| {
                let (settings, mut quota) = (tenant.settings(), tenant.quota.lock());
                if !is_in_touch {
                    // The others have presumed this use, and must not count it again.
                    quota.begin_total();
                }
                quota.standing(&settings, tenant.account().pending_tokens())
            });
            (report.tenants).extend(standing.map(|standing| (id.clone(), standing)));
            standing.is_some()
        });
        report
    }

    /// Takes in the others' reports, after a beat that told `own`.
    pub fn hear(&self, tenants: &Tenants, own: &Report, reports: HashMap<String, Report>) {
        let (was_in_touch, today) = (self.is_in_touch(), today());
        self.forget_pending(tenants, &reports);
        let mut last = self.last_reports.lock();
        let mut pending = HashMap::<&str, u64>::new();
        for (replica, report) in &reports {
            for (id, standing) in &report.tenants {
                let Some(tenant) = tenants.with_id(id) else {
                    continue;
                };
                let (settings, mut quota) = (tenant.settings(), tenant.quota.lock());
                let earlier = last.get(replica).and_then(|last| last.tenants.get(id));
                let earlier = earlier.map_or_else(Used::default, |earlier| earlier.used);
                match was_in_touch {
                    true => quota.count_other(&settings, standing.used.since(earlier), today),
                    false => quota.adopt(&settings, standing, today),
                }
                let pending = pending.entry(id).or_default();
                *pending += standing.pending_tokens;
                quota.set_pending_elsewhere(*pending);
            }
        }
        // Only now, so that no request is admitted on half of the news.
        for (id, standing) in &own.tenants {
            if let Some(tenant) = tenants.with_id(id) {
                tenant.quota.lock().told(standing);
            }
        }
        let others = reports.values().filter(|report| !report.has_left).count();
        self.others.store(others as u64, Relaxed);
        *last = reports;
        *self.in_touch_until.lock() = Some(Instant::now() + IN_TOUCH_FOR);
        self.heard.notify_waiters();
    }

    /// Stops counting the pending prompts that none of these reports has any more.
    pub fn forget_pending(&self, tenants: &Tenants, reports: &HashMap<String, Report>) {
        let last = self.last_reports.lock();
        for (id, standing) in last.values().flat_map(|report| &report.tenants) {
            if standing.pending_tokens > 0
                && !reports
                    .values()
                    .any(|report| report.tenants.contains_key(id))
                && let Some(tenant) = tenants.with_id(id)
            {
                tenant.quota.lock().set_pending_elsewhere(0);
            }
        }
    }
}
