//! The traces in memory, within a limit for each tenant and one for all.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sconce_sandbox::{SharedTrace, Trace};
use tokio::sync::Semaphore;

/// How long a trace is kept after its request's end.
pub const KEEP_TIME: Duration = Duration::from_secs(3600);

const MAX_TENANT_BYTES: usize = 32 << 20;
const MAX_BYTES: usize = 128 << 20;

/// What an empty trace takes, with its error.
const EMPTY_BYTES: usize = 4 << 10;

/// The copies of traces that one tenant may be reading at once.
const MAX_READS: usize = 2;

/// Every kept trace. To make room the oldest finished ones go, from the tenant that holds the most.
#[derive(Default)]
pub struct KeptTraces(Mutex<Shelves>);

#[derive(Default)]
struct Shelves {
    /// By the request's id.
    entries: HashMap<Arc<str>, Entry>,
    /// By the tenant's id.
    shelves: HashMap<Arc<str>, Shelf>,
    bytes: usize,
    added: u64,
}

struct Entry {
    tenant: Arc<str>,
    trace: SharedTrace,
    bytes: usize,
    number: u64,
}

struct Shelf {
    /// Requests' ids with the times of their ends, the oldest first.
    finished: VecDeque<(Instant, Arc<str>)>,
    bytes: usize,
    reads: Arc<Semaphore>,
}

/// A trace that was asked for.
pub struct Found {
    /// It may still be growing. Readers that wait must not keep it, since no limit would count it.
    pub trace: Weak<Mutex<Trace>>,
    /// Its tenant's turns to hold a copy.
    pub reads: Arc<Semaphore>,
}

/// Keeps a running request's trace from being pushed out.
pub(super) struct Claim {
    traces: Arc<KeptTraces>,
    id: Arc<str>,
}

impl KeptTraces {
    /// `None` if the traces of running requests have taken all the room.
    pub(super) fn add(
        self: &Arc<Self>,
        id: &str,
        tenant: &str,
        trace: SharedTrace,
    ) -> Option<Claim> {
        let (id, tenant): (Arc<str>, Arc<str>) = (id.into(), tenant.into());
        let mut all = self.0.lock();
        if !all.take(&tenant, EMPTY_BYTES) {
            return None;
        }
        all.added += 1;
        let entry = Entry {
            tenant,
            trace,
            bytes: EMPTY_BYTES,
            number: all.added,
        };
        all.entries.insert(id.clone(), entry);
        let traces = self.clone();
        Some(Claim { traces, id })
    }

    /// A request's trace, if its tenant's id is one that `may_read`.
    pub fn find(&self, id: &str, may_read: impl Fn(&str) -> bool) -> Option<Found> {
        let all = self.0.lock();
        let entry = all
            .entries
            .get(id)
            .filter(|entry| may_read(&entry.tenant))?;
        Some(Found {
            trace: Arc::downgrade(&entry.trace),
            reads: all.shelves.get(&entry.tenant)?.reads.clone(),
        })
    }

    /// Up to `most` of the traces whose tenant's id `is_wanted`, the newest first.
    pub fn newest(&self, most: usize, is_wanted: impl Fn(&str) -> bool) -> Vec<SharedTrace> {
        let all = self.0.lock();
        let wanted = all
            .entries
            .values()
            .filter(|entry| is_wanted(&entry.tenant));
        let by_age = BTreeMap::from_iter(wanted.map(|entry| (entry.number, &entry.trace)));
        by_age.into_values().rev().take(most).cloned().collect()
    }

    /// Drops the finished traces that are too old, or whose tenant is gone.
    pub(super) fn sweep(&self, now: Instant, exists: impl Fn(&str) -> bool) {
        let mut all = self.0.lock();
        for tenant in Vec::from_iter(all.shelves.keys().cloned()) {
            let is_gone = !exists(&tenant);
            let is_due = |(ended, _): &(Instant, _)| is_gone || now - *ended > KEEP_TIME;
            while all.shelves[&tenant].finished.front().is_some_and(is_due) {
                all.drop_oldest(&tenant);
            }
        }
        all.shelves.retain(|_, shelf| shelf.bytes > 0);
    }
}

impl Shelves {
    fn take(&mut self, tenant: &Arc<str>, bytes: usize) -> bool {
        let held = |all: &Self| all.shelves.get(tenant).map_or(0, |shelf| shelf.bytes);
        while held(self) + bytes > MAX_TENANT_BYTES {
            if !self.drop_oldest(tenant) {
                return false;
            }
        }
        while self.bytes + bytes > MAX_BYTES {
            // A tenant gives way only to itself, or to one that holds less.
            let least = held(self);
            let shelves = self.shelves.iter();
            let givers =
                shelves.filter(|(_, shelf)| shelf.bytes >= least && !shelf.finished.is_empty());
            let Some((giver, _)) = givers.max_by_key(|(_, shelf)| shelf.bytes) else {
                return false;
            };
            self.drop_oldest(&giver.clone());
        }
        let shelf = self.shelves.entry(tenant.clone()).or_insert_with(|| Shelf {
            finished: VecDeque::new(),
            bytes: 0,
            reads: Arc::new(Semaphore::new(MAX_READS)),
        });
        shelf.bytes += bytes;
        self.bytes += bytes;
        true
    }

    /// Returns whether the tenant had a finished trace.
    fn drop_oldest(&mut self, tenant: &str) -> bool {
        let Some(shelf) = self.shelves.get_mut(tenant) else {
            return false;
        };
        let Some((_, id)) = shelf.finished.pop_front() else {
            return false;
        };
        let freed = self.entries.remove(&id).map_or(0, |entry| entry.bytes);
        shelf.bytes -= freed;
        self.bytes -= freed;
        true
    }
}

impl Claim {
    pub(super) fn grow(&self, bytes: usize) -> bool {
        let mut all = self.traces.0.lock();
        let tenant = all.entries[&self.id].tenant.clone();
        let fits = all.take(&tenant, bytes);
        if let Some(entry) = all.entries.get_mut(&self.id).filter(|_| fits) {
            entry.bytes += bytes;
        }
        fits
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let all = &mut *self.traces.0.lock();
        if let Some(shelf) = all.shelves.get_mut(&all.entries[&self.id].tenant) {
            shelf.finished.push_back((Instant::now(), self.id.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds a trace that takes 1 MiB.
    fn add(traces: &Arc<KeptTraces>, tenant: &str, number: usize) -> Option<Claim> {
        let claim = traces.add(&format!("{tenant}{number}"), tenant, SharedTrace::default())?;
        claim.grow((1 << 20) - EMPTY_BYTES).then_some(claim)
    }

    fn count(traces: &KeptTraces, tenant: &str) -> usize {
        traces.newest(usize::MAX, |id| id == tenant).len()
    }

    #[test]
    fn the_oldest_go_and_a_flood_spares_a_tenant_that_holds_less() {
        let traces = Arc::default();
        add(&traces, "quiet", 0).unwrap();
        for number in 0..40 {
            add(&traces, "a", number).unwrap();
        }
        assert_eq!(count(&traces, "a"), 32);
        let has = |id| traces.find(id, |_| true).is_some();
        assert!(!has("a7") && has("a8"));

        let loud = ["b", "c", "d", "e"];
        for (tenant, number) in loud.iter().flat_map(|id| (0..40).map(move |n| (id, n))) {
            add(&traces, tenant, number).unwrap();
        }
        assert_eq!(traces.newest(usize::MAX, |_| true).len(), 128);
        assert!(has("quiet0") && loud.iter().all(|tenant| count(&traces, tenant) >= 24));
    }

    #[test]
    fn a_reader_that_waits_does_not_keep_a_trace_that_was_pushed_out() {
        let traces = Arc::default();
        add(&traces, "a", 0).unwrap();
        let found = traces.find("a0", |_| true).unwrap();
        assert_eq!(found.trace.strong_count(), 1);
        for number in 1..=32 {
            add(&traces, "a", number).unwrap();
        }
        assert_eq!(found.trace.strong_count(), 0);
    }

    #[test]
    fn a_running_request_keeps_its_trace_and_others_expire() {
        let traces = Arc::default();
        let running = Vec::from_iter((0..32).map(|number| add(&traces, "a", number).unwrap()));
        assert!(add(&traces, "a", 32).is_none() && !running[0].grow(1));
        add(&traces, "gone", 0).unwrap();
        add(&traces, "b", 0).unwrap();
        let counts = || ["a", "gone", "b"].map(|tenant| count(&traces, tenant));

        traces.sweep(Instant::now(), |id| id != "gone");
        assert_eq!(counts(), [32, 0, 1]);
        traces.sweep(Instant::now() + 2 * KEEP_TIME, |_| true);
        assert_eq!(counts(), [32, 0, 0]);
        drop(running);
        traces.sweep(Instant::now() + 2 * KEEP_TIME, |_| true);
        let all = traces.0.lock();
        assert!(all.bytes == 0 && all.shelves.is_empty() && all.entries.is_empty());
    }
}
