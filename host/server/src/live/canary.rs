//! Judges a new version of a plugin against the old one, on live requests.
//!
//! Each request is sent to one of the two at random, and counts once. So a request that fails
//! on both raises both failure rates alike, and only a real difference makes the canary lose.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use sconce_sandbox::{Plugin, Watcher};
use serde::Serialize;
use tokio::sync::Notify;
use utoipa::ToSchema;

/// However unlikely they are, fewer failures than this are not a pattern.
const MIN_FAILURES: u64 = 3;

/// How many times better a higher failure rate must explain the counts than an equal one does.
const ODDS: f64 = 1000.0;

/// The requests in which one version ran.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Tally {
    /// All of them.
    pub requests: u64,
    /// Those in which it trapped, passed a limit or made a 5xx error.
    pub failed: u64,
}

impl Tally {
    fn rate(self) -> f64 {
        self.failed as f64 / self.requests.max(1) as f64
    }

    /// The log of the chance of these outcomes, at the failure rate that suits them best.
    fn log_likelihood(self) -> f64 {
        let term = |count: u64| match count as f64 {
            0.0 => 0.0,
            count => count * (count / self.requests as f64).ln(),
        };
        term(self.failed) + term(self.requests - self.failed)
    }
}

/// The counts of both versions.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Score {
    /// The version that serves.
    pub old: Tally,
    /// The canary.
    pub new: Tally,
}

impl Score {
    /// A likelihood-ratio test of "the new one fails more" against "they fail alike".
    fn new_is_worse(self) -> bool {
        let Self { old, new } = self;
        let both = Tally {
            requests: old.requests + new.requests,
            failed: old.failed + new.failed,
        };
        let evidence = old.log_likelihood() + new.log_likelihood() - both.log_likelihood();
        new.failed >= MIN_FAILURES && new.rate() > old.rate() && evidence >= ODDS.ln()
    }

    /// Counts a request. Returns whether the canary has lost with it.
    fn count(&mut self, on_new: bool, failed: bool) -> bool {
        let tally = if on_new { &mut self.new } else { &mut self.old };
        tally.requests += 1;
        tally.failed += u64::from(failed);
        // A success of the old one is evidence too, and a success of the new one never is.
        on_new == failed && self.new_is_worse()
    }
}

/// A canary at work.
pub struct Contest {
    /// The new version.
    pub plugin: Arc<Plugin>,
    /// Its share of requests.
    pub percent: u8,
    score: Mutex<Score>,
    lost: AtomicBool,
}

impl Contest {
    /// Begins with no counts.
    pub fn new(plugin: Arc<Plugin>, percent: u8) -> Arc<Self> {
        Arc::new(Self {
            plugin,
            percent,
            score: Mutex::default(),
            lost: AtomicBool::new(false),
        })
    }

    /// The counts so far, or those with which it lost.
    pub fn score(&self) -> Score {
        *self.score.lock()
    }

    /// From then on it gets no requests, even if the store cannot be told.
    pub fn has_lost(&self) -> bool {
        self.lost.load(Relaxed)
    }
}

/// Chooses at most one canary for a request, so that each is judged apart from the others.
pub fn draw(contests: &[Arc<Contest>]) -> Option<usize> {
    let mut ticket = rand::random_range(0..100);
    let index = contests.iter().position(|contest| {
        let drawn = ticket < contest.percent;
        ticket = ticket.saturating_sub(contest.percent);
        drawn
    });
    index.filter(|&index| !contests[index].has_lost())
}

/// Watches one request, and counts it when it ends.
pub struct Referee {
    contests: Arc<[Arc<Contest>]>,
    drawn: Option<usize>,
    /// For each contest whose plugin has run, whether any run failed.
    outcomes: Mutex<Vec<Option<bool>>>,
    on_loss: Arc<Notify>,
}

impl Referee {
    /// `drawn` is the contest whose canary serves the request.
    pub fn new(contests: Arc<[Arc<Contest>]>, drawn: Option<usize>, on_loss: Arc<Notify>) -> Self {
        Self {
            outcomes: Mutex::new(vec![None; contests.len()]),
            contests,
            drawn,
            on_loss,
        }
    }
}

impl Watcher for Referee {
    fn ran(&self, plugin: &Plugin, failed: bool) {
        let mut contests = self.contests.iter();
        if let Some(index) = contests.position(|contest| contest.plugin.name() == plugin.name()) {
            *self.outcomes.lock()[index].get_or_insert(false) |= failed;
        }
    }
}

impl Drop for Referee {
    fn drop(&mut self) {
        let outcomes = self.contests.iter().zip(self.outcomes.get_mut());
        for (index, (contest, outcome)) in outcomes.enumerate() {
            let Some(failed) = *outcome else { continue };
            let mut score = contest.score.lock();
            if !contest.has_lost() && score.count(self.drawn == Some(index), failed) {
                contest.lost.store(true, Relaxed);
                self.on_loss.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// In how many of 1,000 contests the canary has lost after so many requests.
    fn losses(requests: usize, share: f64, old_rate: f64, new_rate: f64) -> usize {
        let mut random = StdRng::seed_from_u64(1);
        let mut loses = || {
            let mut score = Score::default();
            (0..requests).any(|_| {
                let on_new = random.random_bool(share);
                let rate = if on_new { new_rate } else { old_rate };
                score.count(on_new, random.random_bool(rate))
            })
        };
        (0..1000).filter(|_| loses()).count()
    }

    #[test]
    fn a_version_that_always_fails_loses_soon_at_any_share() {
        for (share, requests) in [(0.1, 150), (0.5, 25), (0.9, 150)] {
            assert_eq!(losses(requests, share, 0.0, 1.0), 1000, "{share}");
        }
    }

    #[test]
    fn a_version_that_fails_more_often_loses_in_the_end() {
        assert_eq!(losses(3000, 0.25, 0.05, 0.2), 1000);
    }

    #[test]
    fn failures_that_strike_both_versions_hardly_ever_decide() {
        for (share, rate) in [(0.1, 0.02), (0.1, 0.5), (0.5, 0.1), (0.9, 0.9)] {
            let losses = losses(1000, share, rate, rate);
            assert!(losses <= 10, "{losses} at {share} and {rate}");
        }
        assert_eq!(losses(200, 0.5, 1.0, 1.0), 0);
        assert_eq!(losses(200, 0.5, 0.5, 0.0), 0);
    }
}
