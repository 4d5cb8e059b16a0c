//! How long an instance has computed.

use std::pin::pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wasmtime::UpdateDeadline;

use super::ticker::{TICK, Ticker};
use crate::Guard;

/// What each token earns back, so that a long reply does not run out where a short one would not.
const TOKEN_CREDIT: Duration = Duration::from_millis(10);

/// Counts the time during which a call is being polled: the guest's own code, and what the host
/// does for it there and then. Time spent waiting for tokens or for a client is not counted.
pub(crate) struct Meter {
    limit: Duration,
    state: Mutex<State>,
}

struct State {
    /// Up to the start of the current poll.
    used: Duration,
    /// The same, with nothing earned back.
    total: Duration,
    polled_at: Instant,
}

impl Meter {
    pub(super) fn new(limit: Duration) -> Self {
        let state = State {
            used: Duration::ZERO,
            total: Duration::ZERO,
            polled_at: Instant::now(),
        };
        Self {
            limit,
            state: Mutex::new(state),
        }
    }

    pub(super) async fn run<T>(&self, ticker: &Ticker, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        std::future::poll_fn(|context| {
            let _ticking = ticker.keep_ticking();
            let began = Instant::now();
            self.state.lock().polled_at = began;
            let poll = call.as_mut().poll(context);
            self.charge(began.elapsed());
            poll
        })
        .await
    }

    /// Adds work that was done for the instance.
    pub(crate) fn charge(&self, time: Duration) {
        let mut state = self.state.lock();
        state.used += time;
        state.total += time;
    }

    pub(super) fn total(&self) -> Duration {
        self.state.lock().total
    }

    /// Credit cannot be saved up, so a loop is stopped within the limit whenever it begins.
    pub(crate) fn credit_tokens(&self, tokens: usize) {
        let credit = TOKEN_CREDIT.saturating_mul(tokens.try_into().unwrap_or(u32::MAX));
        let mut state = self.state.lock();
        state.used = state.used.saturating_sub(credit);
    }

    /// Called from the guest when the epoch has moved on.
    pub(super) fn on_tick(&self) -> wasmtime::Result<UpdateDeadline> {
        let state = self.state.lock();
        let running = state.polled_at.elapsed();
        let limit = self.limit;
        if state.used + running > limit {
            return Err(Guard::Cpu.stop(format!("it passed its CPU limit of {limit:?}")));
        }
        // A guest that has just woken always finds that the epoch moved while it waited.
        Ok(if running < TICK / 4 {
            UpdateDeadline::Continue(1)
        } else {
            UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))
        })
    }
}
