//! Holds back a tenant whose plugins compute much, while other tenants want the cores.
//!
//! A tenant earns computing time at a steady rate, and with each token computed for it. In debt,
//! its work runs one slice at a time; and while another tenant is generating, each slice first waits
//! until the debt is paid. So a tenant that is alone is never kept waiting.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// The most that a tenant can save up.
const MAX_SAVINGS: Duration = Duration::from_secs(1);

/// Several times what it costs to scan a large vocabulary's logits and to send the token on.
const TOKEN_EARNINGS: Duration = Duration::from_millis(2);

/// Several times what it costs to render and tokenize a token. A cached one earns nothing, since
/// it costs the engine nothing and so could be had without end.
const PROMPT_TOKEN_EARNINGS: Duration = Duration::from_micros(20);

/// How soon a waiting tenant notices that the others have finished.
const RECHECK: Duration = Duration::from_millis(100);

/// This much computing that has led nowhere, over all of a tenant's plugins, is taken for a loop.
/// An interpreter needs some milliseconds at a stretch for a request, and far more for a long one.
const LOOP_TIME: Duration = Duration::from_millis(500);

/// The part of a tenant's earnings by which that is forgotten, since honest clients leave too.
const FORGETTING: f64 = 0.25;

/// For this long after a loop, the tenant's generations start this far apart. Each costs the model
/// a prefill, which is far more than the loop that follows it is allowed.
const PROBATION: Duration = Duration::from_secs(10);
const PROBATION_GAP: Duration = Duration::from_secs(3);

/// How long this thread has computed. By the wall clock, a plugin would also pay for the time that
/// the kernels, or the rest of a loaded machine, took the core away.
pub(crate) fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

pub(crate) struct Throttle {
    /// The part of one core that the tenant earns.
    share: f64,
    ledger: Mutex<Ledger>,
    one_at_a_time: tokio::sync::Mutex<()>,
    own_generations: AtomicUsize,
    all_generations: Arc<AtomicUsize>,
}

struct Ledger {
    /// In seconds, as of `updated_at`. Below zero it is a debt.
    balance: f64,
    updated_at: Instant,
    used: Duration,
    waited: Duration,
    /// What plugins computed that has not yet brought them to a wait or a return.
    fruitless: Duration,
    probation_ends_at: Instant,
    next_generation_at: Instant,
}

impl Throttle {
    pub(super) fn new(share: f64, all_generations: Arc<AtomicUsize>) -> Self {
        let ledger = Ledger {
            balance: MAX_SAVINGS.as_secs_f64(),
            updated_at: Instant::now(),
            used: Duration::ZERO,
            waited: Duration::ZERO,
            fruitless: Duration::ZERO,
            probation_ends_at: Instant::now(),
            next_generation_at: Instant::now(),
        };
        Self {
            share,
            ledger: Mutex::new(ledger),
            one_at_a_time: tokio::sync::Mutex::new(()),
            own_generations: AtomicUsize::new(0),
            all_generations,
        }
    }

    /// Runs a task's whole work at the tenant's pace and cost. It may be left unpolled for long,
    /// so it must hold nothing that other tenants wait for. Calls must not nest.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let mut turn = None;
            if self.adjust(0.0) < 0.0 {
                turn = Some(self.one_at_a_time.lock().await);
                // Slices that wake each other would keep the runtime from its sockets.
                tokio::task::yield_now().await;
                self.pay_off().await;
            }
            let slice = std::future::poll_fn(|context| {
                Poll::Ready(self.measure(|| work.as_mut().poll(context)))
            });
            let (poll, _) = slice.await;
            if let Poll::Ready(output) = poll {
                return output;
            }
            drop(turn);
            futures::pending!();
        }
    }

    /// Waits until the tenant has no debt. A debt that harms nobody is forgiven.
    pub(crate) async fn pay_off(&self) {
        loop {
            let debt = -self.adjust(0.0);
            if debt <= 0.0 {
                return;
            }
            if !self.others_are_generating() {
                self.adjust(debt);
                return;
            }
            let wait = Duration::from_secs_f64(debt / self.share).min(RECHECK);
            tokio::time::sleep(wait).await;
            self.ledger.lock().waited += wait;
        }
    }

    /// Notes that a plugin computed for `time` and had to be interrupted. It stays noted if the
    /// plugin is stopped or its client leaves, so short-lived loops add up.
    pub(crate) fn note_interrupted(&self, time: Duration) {
        let does_harm = self.adjust(0.0) < 0.0 && self.others_are_generating();
        let mut ledger = self.ledger.lock();
        ledger.fruitless = (ledger.fruitless + time).min(LOOP_TIME);
        if does_harm && ledger.fruitless == LOOP_TIME {
            ledger.probation_ends_at = Instant::now() + PROBATION;
        }
    }

    /// Takes that back, for a plugin that then came to a wait or a return by itself.
    pub(crate) fn note_finished(&self, time: Duration) {
        let mut ledger = self.ledger.lock();
        ledger.fruitless = ledger.fruitless.saturating_sub(time);
    }

    /// Waits until the tenant may start a generation, which is at once unless it is on probation.
    pub(crate) async fn pace_generation(&self) {
        while !self.take_generation_turn() {
            tokio::time::sleep(RECHECK).await;
        }
    }

    fn take_generation_turn(&self) -> bool {
        let (mut ledger, now) = (self.ledger.lock(), Instant::now());
        let due = ledger.next_generation_at.min(ledger.probation_ends_at);
        if now < due && self.others_are_generating() {
            return false;
        }
        ledger.next_generation_at = now + PROBATION_GAP;
        true
    }

    fn others_are_generating(&self) -> bool {
        self.all_generations.load(Relaxed) > self.own_generations.load(Relaxed)
    }

    /// Charges for what `work` computes on this thread.
    pub(crate) fn measure<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let began = thread_time();
        let output = work();
        let time = thread_time().saturating_sub(began);
        self.charge(time);
        (output, time)
    }

    pub(crate) fn charge(&self, time: Duration) {
        self.adjust(-time.as_secs_f64());
        self.ledger.lock().used += time;
    }

    pub(crate) fn credit_tokens(&self, prefilled: u64, drawn: u64) {
        let for_prompt = PROMPT_TOKEN_EARNINGS.as_secs_f64() * prefilled as f64;
        self.adjust(for_prompt + TOKEN_EARNINGS.as_secs_f64() * drawn as f64);
    }

    pub(crate) fn begin_generation(&self) {
        self.own_generations.fetch_add(1, Relaxed);
        self.all_generations.fetch_add(1, Relaxed);
    }

    pub(crate) fn end_generation(&self) {
        self.all_generations.fetch_sub(1, Relaxed);
        self.own_generations.fetch_sub(1, Relaxed);
    }

    /// The time used, and the time waited.
    pub(super) fn totals(&self) -> (Duration, Duration) {
        let ledger = self.ledger.lock();
        (ledger.used, ledger.waited)
    }

    /// Brings the balance up to date, adds `seconds` to it, and returns it.
    fn adjust(&self, seconds: f64) -> f64 {
        let mut ledger = self.ledger.lock();
        let (now, most) = (Instant::now(), MAX_SAVINGS.as_secs_f64());
        let earned = (now - ledger.updated_at).as_secs_f64() * self.share;
        ledger.balance = ((ledger.balance + earned).min(most) + seconds).min(most);
        let forgotten = Duration::try_from_secs_f64(earned * FORGETTING).unwrap_or(LOOP_TIME);
        ledger.fruitless = ledger.fruitless.saturating_sub(forgotten);
        ledger.updated_at = now;
        ledger.balance
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Limits;
    use crate::account::accounts;

    const HOUR: Duration = Duration::from_secs(3600);

    async fn is_held_back(throttle: &Throttle) -> bool {
        futures::poll!(pin!(throttle.pay_off())).is_pending()
    }

    #[tokio::test]
    async fn a_debt_is_waited_for_only_while_another_tenant_generates() {
        let [busy, other] = accounts(&Limits::default());
        other.throttle.begin_generation();
        busy.throttle.begin_generation();
        busy.throttle.charge(HOUR);
        assert!(is_held_back(&busy.throttle).await);
        assert!(!is_held_back(&other.throttle).await);

        other.throttle.end_generation();
        assert_eq!(busy.throttle.run(async { 7 }).await, 7);
        assert!(busy.throttle.adjust(0.0) > -1.0, "the debt was kept");
    }

    fn is_on_probation(throttle: &Throttle) -> bool {
        !(throttle.take_generation_turn() && throttle.take_generation_turn())
    }

    #[test]
    fn after_a_loop_generations_start_far_apart_while_another_tenant_generates() {
        let [looper, other] = accounts(&Limits::default());
        let throttle = &looper.throttle;
        other.throttle.begin_generation();
        throttle.note_interrupted(LOOP_TIME);
        assert!(!is_on_probation(throttle), "it is not in debt");

        throttle.note_finished(LOOP_TIME);
        throttle.charge(HOUR);
        // Each of these may be another request, whose client left.
        (0..10).for_each(|_| throttle.note_interrupted(LOOP_TIME / 5));
        assert!(is_on_probation(throttle));
        other.throttle.end_generation();
        assert!(!is_on_probation(throttle));
    }

    #[test]
    fn long_stretches_that_end_are_no_loop() {
        let [honest, other] = accounts(&Limits::default());
        other.throttle.begin_generation();
        honest.throttle.charge(HOUR);
        for _ in 0..100 {
            honest.throttle.note_interrupted(LOOP_TIME / 2);
            honest.throttle.note_finished(LOOP_TIME / 2);
        }
        assert!(!is_on_probation(&honest.throttle));
    }

    #[tokio::test]
    async fn tokens_pay_for_a_step_by_step_sampler_but_cannot_be_saved_up() {
        let [honest, other] = accounts(&Limits::default());
        other.throttle.begin_generation();
        for _ in 0..100_000 {
            honest.throttle.charge(Duration::from_millis(1));
            honest.throttle.credit_tokens(0, 1);
        }
        assert!(!is_held_back(&honest.throttle).await);
        honest.throttle.charge(HOUR);
        assert!(is_held_back(&honest.throttle).await);
    }
}
