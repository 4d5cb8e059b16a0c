//! How long an instance has computed.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::UpdateDeadline;

use super::ticker::{TICK, Ticker};
use crate::Guard;
use crate::account::thread_time;

/// What each token earns back, so that a long reply does not run out where a short one would not.
const TOKEN_CREDIT: Duration = Duration::from_millis(10);

/// Counts what the thread computes while a call is being polled: the guest's own code, and what
/// the host does for it there and then. Waiting for tokens, a client or a core is not counted.
pub(crate) struct Meter {
    limit: Duration,
    state: Mutex<State>,
}

struct State {
    /// Up to the start of the current poll.
    used: Duration,
    /// The same, with nothing earned back.
    total: Duration,
    /// By the clock of the thread that is polling.
    polled_at: Duration,
}

impl Meter {
    pub(super) fn new(limit: Duration) -> Self {
        let state = State {
            used: Duration::ZERO,
            total: Duration::ZERO,
            polled_at: Duration::ZERO,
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
            let began = thread_time();
            self.state.lock().polled_at = began;
            let poll = call.as_mut().poll(context);
            self.charge(thread_time().saturating_sub(began));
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
        let running = thread_time().saturating_sub(state.polled_at);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn time_off_the_core_is_not_computing() {
        let ticker = Ticker::start(wasmtime::Engine::default()).unwrap();
        let limit = Duration::from_millis(100);
        let meter = Meter::new(limit);
        let goes_on = async || meter.run(&ticker, async { meter.on_tick().is_ok() }).await;
        let stalled = async {
            std::thread::sleep(limit * 2);
            meter.on_tick().is_ok()
        };
        assert!(meter.run(&ticker, stalled).await && goes_on().await);
        meter.charge(limit * 2);
        assert!(!goes_on().await);
    }
}
