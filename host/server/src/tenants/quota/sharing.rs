//! A tenant's limits in a fleet. Every replica counts the whole fleet's use, which it hears a beat
//! late, so it may use only a little that the others have not been told of.

use std::time::{Duration, Instant};

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::Quota;
use crate::tenants::TenantSettings;

/// All replicas together may use one part in this many of a limit without telling each other.
const UNTOLD_PARTS: u64 = 12;

/// How long a tenant stays in reports after its last use.
const REPORTED_FOR: Duration = Duration::from_secs(30);

/// What counts against limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Used {
    pub requests: u64,
    pub tokens: u64,
}

/// What a replica reports of one tenant.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// A running total, so that a report that is lost, or heard twice, does no harm.
    pub used: Used,
    /// Prompts that are admitted there and not yet counted.
    pub pending_tokens: u64,
    /// How full its buckets are, for a replica that has missed too much to add things up.
    pub levels: Used,
    /// The same for the budget, in the month of that number.
    pub month: (i8, u64),
}

#[derive(Default)]
pub struct Sharing {
    used: Used,
    /// With the tokens that were pending then.
    told: Used,
    /// `None` while the tenant is in no report.
    used_at: Option<Instant>,
    pub pending_elsewhere: u64,
    /// What the others are taken to have used of the budget while they cannot be heard.
    pub presumed_tokens: u64,
}

impl Used {
    /// What was added since an earlier total. A lower one has begun again from zero.
    pub fn since(self, earlier: Self) -> Self {
        let requests = self.requests.checked_sub(earlier.requests);
        let both = requests.zip(self.tokens.checked_sub(earlier.tokens));
        both.map_or(self, |(requests, tokens)| Self { requests, tokens })
    }
}

impl Quota {
    /// Notes this replica's use for the next report. True if the tenant was in none.
    pub fn note(&mut self, used: Used) -> bool {
        self.sharing.used.requests += used.requests;
        self.sharing.used.tokens += used.tokens;
        self.sharing.used_at.replace(Instant::now()).is_none()
    }

    /// Takes each of the `others`, who cannot be heard, to have used as much.
    pub fn presume(&mut self, settings: &TenantSettings, used: Used, others: u64) {
        let (requests, tokens) = (used.requests * others, used.tokens * others);
        self.fill(settings, Used { requests, tokens });
        self.sharing.presumed_tokens += tokens;
    }

    /// Whether one of this many replicas has too many requests that the others do not know of.
    pub fn has_untold_requests(&self, settings: &TenantSettings, replicas: u64) -> bool {
        let untold = (self.sharing.used.requests).saturating_sub(self.sharing.told.requests);
        is_too_much(untold, settings.requests_per_minute, replicas)
    }

    /// The same of tokens, with the `pending` ones.
    pub fn has_untold_tokens(
        &self,
        settings: &TenantSettings,
        pending: u64,
        replicas: u64,
    ) -> bool {
        let untold = (self.sharing.used.tokens + pending).saturating_sub(self.sharing.told.tokens);
        is_too_much(untold, settings.tokens_per_minute, replicas)
            || is_too_much(untold, settings.monthly_tokens, replicas)
    }

    /// What to report. `None` takes the tenant out of the reports.
    pub fn standing(&mut self, settings: &TenantSettings, pending_tokens: u64) -> Option<Standing> {
        let now = Instant::now();
        let levels = Used {
            requests: self.requests.level(settings.requests_per_minute, now),
            tokens: self.tokens.level(settings.tokens_per_minute, now),
        };
        let is_idle = pending_tokens == 0 && levels == Used::default();
        let is_over = |used_at: &mut Instant| is_idle && now - *used_at > REPORTED_FOR;
        if self.sharing.used_at.take_if(is_over).is_some() {
            self.begin_total();
        }
        self.sharing.used_at.map(|_| Standing {
            used: self.sharing.used,
            pending_tokens,
            levels,
            month: (self.month.month(), self.month_tokens),
        })
    }

    /// Starts the running total again.
    pub fn begin_total(&mut self) {
        (self.sharing.used, self.sharing.told) = Default::default();
    }

    /// The database has this report.
    pub fn told(&mut self, standing: &Standing) {
        self.sharing.told = standing.used;
        self.sharing.told.tokens += standing.pending_tokens;
    }

    /// All that the others used in an outage has been counted by now.
    pub fn stop_presuming(&mut self) {
        self.sharing.presumed_tokens = 0;
    }

    /// Counts what another replica has used.
    pub fn count_other(&mut self, settings: &TenantSettings, used: Used, today: Date) {
        self.fill(settings, used);
        self.add_to_month(used.tokens, today);
    }

    /// Takes another replica's word for how much is used up.
    pub fn adopt(&mut self, settings: &TenantSettings, standing: &Standing, today: Date) {
        let (now, levels, (month, tokens)) = (Instant::now(), standing.levels, standing.month);
        if month == today.month() {
            self.raise_month(tokens, today);
        }
        (self.requests).raise_to(levels.requests, settings.requests_per_minute, now);
        (self.tokens).raise_to(levels.tokens, settings.tokens_per_minute, now);
    }

    /// The prompts that all other replicas have admitted and not yet counted.
    pub fn set_pending_elsewhere(&mut self, tokens: u64) {
        self.sharing.pending_elsewhere = tokens;
    }

    fn fill(&mut self, settings: &TenantSettings, used: Used) {
        let now = Instant::now();
        (self.requests).add(used.requests, settings.requests_per_minute, now);
        (self.tokens).add(used.tokens, settings.tokens_per_minute, now);
    }
}

fn is_too_much(untold: u64, limit: Option<u64>, replicas: u64) -> bool {
    limit.is_some_and(|limit| untold >= (limit / (UNTOLD_PARTS * replicas)).max(1))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn what_was_presumed_in_an_outage_stands_until_the_truth_is_known() {
        let settings = TenantSettings {
            monthly_tokens: Some(90),
            ..TenantSettings::default()
        };
        let (mut quota, day) = (Quota::default(), date(2026, 1, 1));
        let used = Used {
            requests: 0,
            tokens: 20,
        };
        quota.spend(&settings, 20, day).unwrap();
        quota.presume(&settings, used, 2);
        let left = |quota: &mut Quota| {
            let fits = |&pending: &u64| quota.check_tokens(&settings, pending, None, day).is_ok();
            (0..).take_while(fits).count()
        };
        quota.told(&Standing::default());
        assert_eq!(left(&mut quota), 30);
        quota.raise_month(45, day);
        assert_eq!(left(&mut quota), 30);
        quota.stop_presuming();
        assert_eq!(left(&mut quota), 45);
    }

    /// Bursts and beats come in any order, as on machines that stall.
    #[test]
    fn a_budget_holds_within_a_tenth_however_late_the_replicas_hear() {
        let settings = TenantSettings {
            monthly_tokens: Some(1200),
            ..TenantSettings::default()
        };
        let (day, one) = (
            date(2026, 1, 1),
            Used {
                requests: 0,
                tokens: 1,
            },
        );
        for seed in 0..60 {
            let (mut random, count) = (StdRng::seed_from_u64(seed), 2 + seed as usize % 6);
            let mut quotas = Vec::from_iter((0..count).map(|_| Quota::default()));
            let mut reports = vec![Used::default(); count];
            let mut heard = vec![reports.clone(); count];
            let mut admitted = 0;
            for _ in 0..3000 {
                // The first replica gets the most.
                let at = random
                    .random_range(0..count)
                    .min(random.random_range(0..count));
                let quota = &mut quotas[at];
                if random.random_bool(0.5) {
                    while !quota.has_untold_tokens(&settings, 0, count as u64)
                        && quota.check_tokens(&settings, 0, None, day).is_ok()
                    {
                        quota.spend(&settings, 1, day).unwrap();
                        quota.note(one);
                        admitted += 1;
                    }
                    continue;
                }
                let standing = quota.standing(&settings, 0).unwrap_or_default();
                reports[at] = standing.used;
                quota.told(&standing);
                for other in (0..count).filter(|&other| other != at) {
                    quota.count_other(&settings, reports[other].since(heard[at][other]), day);
                }
                heard[at].clone_from(&reports);
            }
            assert!(
                (1200..=1320).contains(&admitted),
                "{admitted} with seed {seed}"
            );
        }
    }
}
