//! The instance pool, shared among tenants.
//!
//! The more slots a tenant holds, the more it must leave free. One alone gets four fifths of the
//! pool, busy ones settle on equal parts as their requests end, and the last slots are kept for
//! tenants that hold none.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Account;
use crate::Error;

/// A tenant must leave one slot free for each of this many that it holds.
const HELD_PER_FREE: usize = 4;

/// One slot in this many is kept for tenants that hold none.
const KEPT_ONE_IN: usize = 16;

/// The room for instances.
pub(crate) struct Pool {
    total: usize,
    free: Mutex<usize>,
}

impl Pool {
    pub(crate) fn new(total: usize) -> Self {
        let free = Mutex::new(total);
        Self { total, free }
    }

    pub(crate) fn reserved(&self) -> usize {
        self.total - *self.free.lock()
    }
}

impl Account {
    fn take_slots(&self, count: usize) -> Result<(), Error> {
        let total = self.pool.total;
        let mut free = self.pool.free.lock();
        let must_leave = match self.slots.load(Relaxed) {
            0 => 0,
            held => ((held + count) / HELD_PER_FREE).max(total / KEPT_ONE_IN),
        };
        if *free < count + must_leave {
            return Err(Error::overloaded(format!(
                "this tenant has its share of the server's {total} plugin instances; \
                 try again shortly"
            )));
        }
        *free -= count;
        self.slots.fetch_add(count, Relaxed);
        Ok(())
    }

    fn return_slots(&self, count: usize) {
        let mut free = self.pool.free.lock();
        *free += count;
        self.slots.fetch_sub(count, Relaxed);
    }
}

/// One request's slots: those that it was promised, or those that it uses if they are more.
pub(crate) struct Reservation {
    account: Arc<Account>,
    counts: Mutex<Counts>,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    promised: usize,
    used: usize,
}

impl Reservation {
    pub(crate) fn new(account: Arc<Account>) -> Self {
        let counts = Mutex::default();
        Self { account, counts }
    }

    /// Sets slots aside until [`Reservation::release`].
    pub(crate) fn promise(&self, count: usize) -> Result<(), Error> {
        self.change(|counts| counts.promised = count)
    }

    pub(crate) fn release(&self) {
        // Only taking more can fail.
        let _ = self.promise(0);
    }

    pub(crate) fn occupy(&self, count: usize) -> Result<(), Error> {
        self.change(|counts| counts.used += count)
    }

    pub(crate) fn vacate(&self, count: usize) {
        let _ = self.change(|counts| counts.used -= count);
    }

    fn change(&self, change: impl FnOnce(&mut Counts)) -> Result<(), Error> {
        let mut counts = self.counts.lock();
        let mut changed = *counts;
        change(&mut changed);
        let [before, after] = [*counts, changed].map(|counts| counts.promised.max(counts.used));
        if after > before {
            self.account.take_slots(after - before)?;
        } else if after < before {
            self.account.return_slots(before - after);
        }
        *counts = changed;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limits;
    use crate::account::accounts;

    fn admit(account: &Arc<Account>) -> Option<Reservation> {
        let reservation = Reservation::new(account.clone());
        reservation.promise(3).ok().map(|()| reservation)
    }

    fn flood(account: &Arc<Account>) -> Vec<Reservation> {
        (0..5000).filter_map(|_| admit(account)).collect()
    }

    #[test]
    fn floods_leave_room_for_a_tenant_with_one_request() {
        let [modest, floods @ ..] = accounts::<21>(&Limits::default());
        let admitted: Vec<_> = floods.iter().map(flood).collect();
        // Four fifths of the pool, at three slots each.
        assert_eq!(admitted[0].len(), 1638);
        assert!(admit(&modest).is_some());
    }

    #[test]
    fn busy_tenants_settle_on_equal_parts() {
        let [early, late] = accounts(&Limits::default());
        let mut held = [flood(&early), Vec::new()];
        for _ in 0..1000 {
            held[0].pop().unwrap().release();
            held[1].extend(admit(&late));
            held[0].extend(admit(&early));
        }
        assert!(held[0].len().abs_diff(held[1].len()) <= 4);
    }

    #[test]
    fn an_admitted_request_keeps_its_slots_in_a_full_pool() {
        let [account] = accounts(&Limits::default());
        let request = admit(&account).unwrap();
        let crowd = Reservation::new(account.clone());
        while crowd.occupy(1).is_ok() {}
        for _ in 0..2 {
            request.occupy(3).unwrap();
            assert_eq!(request.occupy(1).unwrap_err().status, 503);
            request.vacate(3);
            assert!(crowd.occupy(1).is_err());
        }
        request.release();
        crowd.occupy(3).unwrap();
    }
}
