//! The clock that interrupts guests. It runs only while they do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::Engine;

/// How long a busy guest holds a thread before the others get a turn.
pub(super) const TICK: Duration = Duration::from_millis(5);

/// The pace until a tick finds a guest running. Most calls take microseconds, and each tick takes
/// a core from the kernels for a moment.
const SLOW_TICK: Duration = Duration::from_millis(25);

/// The clock outlasts the gap between two tokens, so that streaming never has to wake it.
const IDLE_TICKS_BEFORE_SLEEP: u32 = 8;

/// A thread that advances the engine's epoch.
pub(crate) struct Ticker {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    running_guests: AtomicUsize,
    ran_since_last_tick: AtomicBool,
    dropped: AtomicBool,
}

impl Ticker {
    pub(crate) fn start(engine: Engine) -> std::io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let theirs = shared.clone();
        let builder = thread::Builder::new().name("sconce-ticker".to_owned());
        let thread = builder.spawn(move || theirs.run(&engine))?.thread().clone();
        Ok(Self { shared, thread })
    }

    /// The clock runs for as long as the result is held.
    pub(super) fn keep_ticking(&self) -> Ticking<'_> {
        self.shared.running_guests.fetch_add(1, SeqCst);
        self.shared.ran_since_last_tick.store(true, SeqCst);
        // This makes a system call only if the thread is parked.
        self.thread.unpark();
        Ticking(&self.shared)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.shared.dropped.store(true, SeqCst);
        self.thread.unpark();
    }
}

impl Shared {
    fn run(&self, engine: &Engine) {
        let mut idle_ticks = IDLE_TICKS_BEFORE_SLEEP;
        while !self.dropped.load(SeqCst) {
            let ran = self.ran_since_last_tick.swap(false, SeqCst);
            let busy = self.running_guests.load(SeqCst) > 0;
            engine.increment_epoch();
            if ran || busy {
                idle_ticks = 0;
            }
            if idle_ticks < IDLE_TICKS_BEFORE_SLEEP {
                idle_ticks += 1;
                thread::sleep(if busy { TICK } else { SLOW_TICK });
            } else {
                thread::park();
            }
        }
    }
}

pub(super) struct Ticking<'a>(&'a Shared);

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.running_guests.fetch_sub(1, SeqCst);
    }
}
