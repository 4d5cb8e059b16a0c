//! A limit on a rate.

use std::time::Instant;

/// Holds a minute's worth, and drains evenly. It may be overfilled, which is paid for by waiting.
///
/// The limit comes with each call, since an operator can change it at any time. `None` is no limit.
#[derive(Default)]
pub struct Bucket {
    level: f64,
    drained_at: Option<Instant>,
}

impl Bucket {
    /// The whole seconds until `amount` fits, or `None` if it fits now.
    pub fn wait(&mut self, amount: u64, per_minute: Option<u64>, now: Instant) -> Option<u64> {
        let limit = per_minute? as f64;
        self.drain(limit, now);
        let excess = self.level + amount as f64 - limit;
        (excess > 0.0).then(|| (excess * 60.0 / limit).ceil() as u64)
    }

    /// Counts `amount`, whether or not it fits.
    pub fn add(&mut self, amount: u64, per_minute: Option<u64>, now: Instant) {
        if let Some(limit) = per_minute {
            self.drain(limit as f64, now);
            self.level += amount as f64;
        }
    }

    /// What it holds now.
    pub fn level(&mut self, per_minute: Option<u64>, now: Instant) -> u64 {
        let Some(limit) = per_minute else { return 0 };
        self.drain(limit as f64, now);
        self.level.round() as u64
    }

    /// Fills it to `level`, unless it holds more.
    pub fn raise_to(&mut self, level: u64, per_minute: Option<u64>, now: Instant) {
        let missing = level.saturating_sub(self.level(per_minute, now));
        self.add(missing, per_minute, now);
    }

    fn drain(&mut self, per_minute: f64, now: Instant) {
        let since = self.drained_at.replace(now).unwrap_or(now);
        let drained = (now - since).as_secs_f64() * per_minute / 60.0;
        self.level = (self.level - drained).max(0.0);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_wait_is_just_long_enough_and_idle_time_is_not_saved_up() {
        let (start, limit) = (Instant::now(), Some(6));
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut bucket = Bucket::default();
        bucket.add(5, limit, start);
        assert_eq!(bucket.wait(1, limit, start), None);
        bucket.add(13, limit, start);
        assert_eq!(bucket.wait(1, limit, start), Some(130));
        assert_eq!(bucket.wait(1, None, start), None);
        assert_eq!(bucket.wait(1, limit, after(125)), Some(5));
        assert_eq!(bucket.wait(1, limit, after(130)), None);
        assert_eq!(bucket.wait(7, limit, after(9000)), Some(10));
    }
}
