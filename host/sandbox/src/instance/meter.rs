//! How long an instance has computed.

use std::mem::take;
use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::UpdateDeadline;

use super::ticker::{TICK, Ticker};
use crate::Guard;
use crate::account::{Throttle, thread_time};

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
    /// Whether the current poll ends because the guest was made to give way, or was stopped.
    is_interrupted: bool,
}

impl Meter {
    pub(super) fn new(limit: Duration) -> Self {
        let state = State {
            used: Duration::ZERO,
            total: Duration::ZERO,
            polled_at: Duration::ZERO,
            is_interrupted: false,
        };
        Self {
            limit,
            state: Mutex::new(state),
        }
    }

    pub(super) async fn run<T>(
        &self,
        ticker: &Ticker,
        throttle: &Throttle,
        call: impl Future<Output = T>,
    ) -> T {
        let (mut call, mut stretch) = (pin!(call), Duration::ZERO);
        std::future::poll_fn(|context| {
            let _ticking = ticker.keep_ticking();
            let began = thread_time();
            self.state.lock().polled_at = began;
            let poll = call.as_mut().poll(context);
            let time = thread_time().saturating_sub(began);
            self.charge(time);
            if take(&mut self.state.lock().is_interrupted) {
                stretch += time;
                throttle.note_interrupted(time);
            } else if !stretch.is_zero() {
                throttle.note_finished(take(&mut stretch));
            }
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
        let mut state = self.state.lock();
        let running = thread_time().saturating_sub(state.polled_at);
        let limit = self.limit;
        if state.used + running > limit {
            state.is_interrupted = true;
            return Err(Guard::Cpu.stop(format!("it passed its CPU limit of {limit:?}")));
        }
        // A guest that has just woken always finds that the epoch moved while it waited.
        state.is_interrupted = running >= TICK / 4;
        Ok(if state.is_interrupted {
            UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))
        } else {
            UpdateDeadline::Continue(1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limits;
    use crate::account::accounts;

    #[tokio::test]
    async fn time_off_the_core_is_not_computing() {
        let ticker = Ticker::start(wasmtime::Engine::default()).unwrap();
        let limit = Duration::from_millis(100);
        let (meter, [account]) = (Meter::new(limit), accounts(&Limits::default()));
        let throttle = &account.throttle;
        let goes_on = async || {
            meter
                .run(&ticker, throttle, async { meter.on_tick().is_ok() })
                .await
        };
        let stalled = async {
            std::thread::sleep(limit * 2);
            meter.on_tick().is_ok()
        };
        assert!(meter.run(&ticker, throttle, stalled).await && goes_on().await);
        meter.charge(limit * 2);
        assert!(!goes_on().await);
    }

    #[tokio::test]
    async fn only_computing_that_never_ends_holds_back_generations() {
        let ticker = Ticker::start(wasmtime::Engine::default()).unwrap();
        let [account, other] = accounts(&Limits::default());
        let (meter, throttle) = (Meter::new(Duration::MAX), &account.throttle);
        other.throttle.begin_generation();
        throttle.charge(Duration::from_secs(3600));
        let stretch = async || {
            let began = thread_time();
            while thread_time() - began < TICK * 4 {}
            meter.on_tick().unwrap();
            tokio::task::yield_now().await;
        };
        let may_start = async || futures::poll!(pin!(throttle.pace_generation())).is_ready();

        for _ in 0..30 {
            meter.run(&ticker, throttle, stretch()).await;
        }
        assert!(may_start().await && may_start().await);
        for _ in 0..30 {
            // The client leaves while the guest is interrupted.
            assert!(futures::poll!(pin!(meter.run(&ticker, throttle, stretch()))).is_pending());
        }
        assert!(!(may_start().await && may_start().await));
    }
}
