//! What a tenant has used lately, held against its limits.

mod sharing;

use std::time::Instant;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use sconce_sandbox::Error;
use serde_json::json;

pub use sharing::{Standing, Used};

use super::{Bucket, TenantSettings};

/// A guess at what a job uses.
const JOB_TOKENS: u64 = 1000;

/// One tenant's standing.
#[derive(Default)]
pub struct Quota {
    requests: Bucket,
    tokens: Bucket,
    /// Requests that hold a place.
    pub running: u64,
    /// The first day of the month that `month_tokens` is for.
    month: Date,
    month_tokens: u64,
    sharing: sharing::Sharing,
}

impl Quota {
    /// Counts a request as begun and as running, unless it is one too many.
    pub fn begin_request(&mut self, settings: &TenantSettings) -> Result<(), Error> {
        if let Some(limit) = settings.concurrent_requests
            && self.running >= limit
        {
            let message = format!(
                "the tenant has reached its limit of {limit} requests at once; wait for one to end"
            );
            return Err(refusal(RATE_LIMITED, "concurrent_requests", message, 1));
        }
        let (limit, now) = (settings.requests_per_minute, Instant::now());
        if let Some((wait, limit)) = self.requests.wait(1, limit, now).zip(limit) {
            let message = format!(
                "the tenant has reached its limit of {limit} requests a minute; try again in \
                 {wait} s"
            );
            return Err(refusal(RATE_LIMITED, "requests_per_minute", message, wait));
        }
        self.requests.add(1, limit, now);
        self.running += 1;
        Ok(())
    }

    /// Refuses if no token would be left after `pending` more. `taken` is what the request has
    /// used so far, if it has begun to generate.
    pub fn check_tokens(
        &mut self,
        settings: &TenantSettings,
        pending: u64,
        taken: Option<u64>,
        today: Date,
    ) -> Result<(), Error> {
        let needed = pending + self.sharing.pending_elsewhere + 1;
        self.check_budget(settings, needed, today)?;
        let (limit, now) = (settings.tokens_per_minute, Instant::now());
        let Some((mut wait, limit)) = self.tokens.wait(needed, limit, now).zip(limit) else {
            return Ok(());
        };
        if let Some(taken) = taken {
            let own_pending = if self.running == 1 { pending } else { 0 };
            if taken + own_pending >= limit {
                return Err(too_large(limit));
            }
            // A retry starts over, and with less than a minute's worth it may be cut off again.
            let until_rested = self.tokens.wait(pending + limit, Some(limit), now);
            wait = until_rested.unwrap_or(wait);
        }
        let message = format!(
            "the tenant has reached its limit of {limit} tokens a minute; try again in {wait} s"
        );
        Err(refusal(RATE_LIMITED, "tokens_per_minute", message, wait))
    }

    /// Whether a job may start beside `running` others. Jobs leave half of a minute's tokens to
    /// requests, and each is taken to need some that it has not used yet.
    pub fn has_room_for_job(&mut self, settings: &TenantSettings, running: usize) -> bool {
        let limit = settings.tokens_per_minute;
        let kept = limit.unwrap_or(0) / 2 + running as u64 * JOB_TOKENS;
        self.tokens.wait(kept, limit, Instant::now()).is_none()
    }

    /// Counts work that was done. It fails, having counted it, if the budget did not cover it.
    pub fn spend(
        &mut self,
        settings: &TenantSettings,
        tokens: u64,
        today: Date,
    ) -> Result<(), Error> {
        let limit = settings.tokens_per_minute;
        self.tokens.add(tokens, limit, Instant::now());
        self.add_to_month(tokens, today);
        self.check_budget(settings, 0, today)
    }

    /// Takes the month's total from the store or another replica, unless more is known here.
    pub fn raise_month(&mut self, tokens: u64, day: Date) {
        if self.month <= day.first_of_month() {
            let news = tokens.saturating_sub(self.month_tokens(day));
            self.add_to_month(news, day);
            self.sharing.presumed_tokens = self.sharing.presumed_tokens.saturating_sub(news);
        }
    }

    fn add_to_month(&mut self, tokens: u64, day: Date) {
        self.month_tokens = self.month_tokens(day) + tokens;
        self.month = self.month.max(day.first_of_month());
    }

    /// The tokens used so far in this day's month.
    pub fn month_tokens(&self, day: Date) -> u64 {
        let is_over = self.month < day.first_of_month();
        if is_over { 0 } else { self.month_tokens }
    }

    fn check_budget(&self, settings: &TenantSettings, more: u64, today: Date) -> Result<(), Error> {
        let more = more + self.sharing.presumed_tokens;
        let is_passed = |budget: &u64| self.month_tokens(today) + more > *budget;
        let Some(budget) = settings.monthly_tokens.filter(is_passed) else {
            return Ok(());
        };
        let renewal = today.last_of_month().tomorrow().unwrap_or(today);
        let renews_at = Offset::UTC.to_timestamp(renewal.at(0, 0, 0, 0));
        let wait = renews_at.map_or(0, |at| at.as_second() - Timestamp::now().as_second());
        let message = format!(
            "the tenant has used its budget of {budget} tokens for this month; it renews on \
             {renewal} (UTC), and the operator can raise it"
        );
        let wait = wait.max(1).unsigned_abs();
        Err(refusal(
            "insufficient_quota",
            "monthly_tokens",
            message,
            wait,
        ))
    }
}

const RATE_LIMITED: &str = "rate_limit_exceeded";

fn refusal(code: &str, setting: &str, message: String, wait: u64) -> Error {
    Error::new(429, code, message).with_extra(&json!({ "limit": setting, "retry_after": wait }))
}

/// It has no `retry_after`, since no wait would help.
fn too_large(limit: u64) -> Error {
    let message = format!(
        "this request's generations together need more than the tenant's limit of {limit} tokens \
         a minute; ask for fewer or shorter ones, or have the operator raise the limit"
    );
    Error::new(429, RATE_LIMITED, message).with_extra(&json!({ "limit": "tokens_per_minute" }))
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn a_budget_can_be_used_to_the_last_token_and_renews_with_the_month() {
        let settings = TenantSettings {
            monthly_tokens: Some(10),
            ..TenantSettings::default()
        };
        let (december, january) = (date(2026, 12, 31), date(2027, 1, 1));
        let mut quota = Quota::default();
        quota.spend(&settings, 9, date(2026, 12, 1)).unwrap();
        quota.check_tokens(&settings, 0, None, december).unwrap();
        quota
            .check_tokens(&settings, 1, None, december)
            .unwrap_err();
        quota.spend(&settings, 1, december).unwrap();
        let refusal = quota
            .check_tokens(&settings, 0, None, december)
            .unwrap_err();
        assert!(refusal.message.contains("renews on 2027-01-01"));
        quota.spend(&settings, 1, december).unwrap_err();

        quota.check_tokens(&settings, 9, None, january).unwrap();
        quota.spend(&settings, 3, january).unwrap();
        assert_eq!(quota.month_tokens(january), 3);
    }

    #[test]
    fn a_request_that_is_cut_off_is_told_to_wait_for_a_whole_minutes_worth() {
        let settings = TenantSettings {
            tokens_per_minute: Some(10),
            ..TenantSettings::default()
        };
        let (mut quota, day) = (Quota::default(), date(2026, 1, 1));
        quota.spend(&settings, 10, day).unwrap();
        let mut wait = |taken| {
            let refusal = quota.check_tokens(&settings, 10, taken, day).unwrap_err();
            refusal.retry_after()
        };
        assert!(matches!(wait(None), Some(1..=66)));
        assert!(matches!(wait(Some(9)), Some(67..=120)));
        assert_eq!(wait(Some(10)), None);
    }
}
