//! Compute threads for jobs that last microseconds.
//!
//! Each thread starts on its own stretch of a job's items, so that it reads memory in order, and
//! then steals from the others. The cores are shared with HTTP and plugins, so a job never waits
//! for a thread that has not joined it, as candle's barrier pool would.

use std::{
    cell::UnsafeCell,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::memory::Disjoint;

/// Long enough to bridge the sampling between two steps. After it a thread sleeps.
const SPIN_TIME: Duration = Duration::from_millis(1);
/// Spins between offers of the core to other threads.
const SPINS_PER_YIELD: u32 = 256;

// The state word holds the job's number, whether it can be joined, and how many threads are in it.
const MEMBERS: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const JOB: u64 = OPEN << 1;

type Work<'a> = dyn Fn(usize) + Sync + 'a;

#[derive(Default)]
#[repr(align(128))]
struct Stretch {
    next: AtomicUsize,
    end: AtomicUsize,
}

struct Shared {
    state: AtomicU64,
    work: UnsafeCell<&'static Work<'static>>,
    stretches: Vec<Stretch>,
    panicked: AtomicBool,
    stopping: AtomicBool,
}

// SAFETY: `work` is written only while no job is open and nobody is in one, and read only by a
// job's members. The state word orders the two.
unsafe impl Sync for Shared {}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Models that share the pool take turns, job by job.
    turn: Mutex<()>,
}

impl Pool {
    /// The thread that calls [`Pool::run`] counts as one of `threads`.
    pub fn new(threads: usize) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            state: AtomicU64::new(0),
            work: UnsafeCell::new(&|_| {}),
            stretches: (0..threads).map(|_| Stretch::default()).collect(),
            panicked: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        });
        let mut pool = Self {
            shared,
            workers: Vec::new(),
            turn: Mutex::new(()),
        };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("compute-{index}"));
            pool.workers
                .push(builder.spawn(move || shared.serve(index))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.stretches.len()
    }

    /// Calls `work` once for each of `0..items`. It must not use the pool itself.
    pub fn run(&self, items: usize, work: &Work<'_>) {
        if items <= 1 || self.workers.is_empty() {
            return (0..items).for_each(work);
        }
        let _turn = self.turn.lock();
        let shared = &*self.shared;
        for (index, stretch) in shared.stretches.iter().enumerate() {
            stretch
                .next
                .store(items * index / self.threads(), Ordering::Relaxed);
            stretch
                .end
                .store(items * (index + 1) / self.threads(), Ordering::Relaxed);
        }
        // SAFETY: the last job is closed and empty, and the lock keeps other callers out. The
        // borrow outlives its use, since nothing below unwinds or returns before every member left.
        unsafe { *shared.work.get() = std::mem::transmute::<&Work<'_>, &Work<'static>>(work) };
        shared.state.fetch_add(JOB | OPEN, Ordering::Release);
        self.workers
            .iter()
            .for_each(|worker| worker.thread().unpark());

        shared.drain(0, work);
        shared.state.fetch_and(!OPEN, Ordering::Relaxed);
        let mut spins = 0;
        while shared.state.load(Ordering::Acquire) & MEMBERS != 0 {
            relax(&mut spins);
        }
        assert!(
            !shared.panicked.swap(false, Ordering::Relaxed),
            "a kernel panicked"
        );
    }

    /// Calls `work` with the index and the contents of each `len` elements of `slice`.
    pub fn chunks<T: Send>(
        &self,
        slice: &mut [T],
        len: usize,
        work: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let total = slice.len();
        let slice = Disjoint::new(slice);
        self.run(total.div_ceil(len), &|index| {
            // SAFETY: each index comes once, and has its own range.
            work(index, unsafe {
                slice.part(index * len..total.min((index + 1) * len))
            });
        });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, index: usize) {
        let mut last_job = 0;
        let mut idle_since = Instant::now();
        let mut spins = 0;
        while !self.stopping.load(Ordering::Relaxed) {
            let state = self.state.load(Ordering::Relaxed);
            if state & OPEN == 0 || state / JOB == last_job {
                if relax(&mut spins) && idle_since.elapsed() > SPIN_TIME {
                    thread::park();
                    idle_since = Instant::now();
                }
            } else if self.join(state) {
                // SAFETY: as a member, this thread keeps the job's caller waiting.
                self.drain(index, unsafe { *self.work.get() });
                self.state.fetch_sub(1, Ordering::Release);
                (last_job, idle_since, spins) = (state / JOB, Instant::now(), 0);
            }
        }
    }

    fn join(&self, state: u64) -> bool {
        self.state
            .compare_exchange_weak(state, state + 1, Ordering::Acquire, Ordering::Relaxed)
            .is_ok()
    }

    fn drain(&self, index: usize, work: &Work<'_>) {
        let (before, from_own) = self.stretches.split_at(index);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for stretch in from_own.iter().chain(before) {
                let end = stretch.end.load(Ordering::Relaxed);
                while stretch.next.load(Ordering::Relaxed) < end {
                    let item = stretch.next.fetch_add(1, Ordering::Relaxed);
                    if item < end {
                        work(item);
                    }
                }
            }
        }));
        if outcome.is_err() {
            self.panicked.store(true, Ordering::Relaxed);
        }
    }
}

/// Waits a moment. Returns true now and then, after offering the core to other threads.
fn relax(spins: &mut u32) -> bool {
    *spins = spins.wrapping_add(1);
    let yields = spins.is_multiple_of(SPINS_PER_YIELD);
    if yields {
        thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    yields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_runs_once_with_callers_taking_turns() {
        let pool = Pool::new(3).unwrap();
        thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    for len in 0..300 {
                        let mut counts = vec![0; len];
                        pool.chunks(&mut counts, 7, |index, chunk| {
                            chunk.iter_mut().for_each(|count| *count += index + 1);
                        });
                        assert!(
                            counts
                                .iter()
                                .enumerate()
                                .all(|(at, &count)| count == at / 7 + 1)
                        );
                    }
                });
            }
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(2).unwrap();
        let failing = || pool.run(8, &|item| assert_ne!(item, 6));
        assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
        let done = AtomicUsize::new(0);
        pool.run(8, &|_| _ = done.fetch_add(1, Ordering::Relaxed));
        assert_eq!(done.into_inner(), 8);
    }
}
