//! How long to wait for Argo CD to show a change by itself.
//!
//! When its controller is slow, more refreshes would slow it further, so the wait grows with its recent lag.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::between;

const MAX_GRACE: Duration = Duration::from_secs(3);
/// A change that took longer to show was probably found by Argo CD's timer, so it says nothing of its watch.
const MAX_WATCH_LAG: Duration = Duration::from_secs(10);
const LAG_RETENTION: Duration = Duration::from_mins(1);

/// The longest time that Argo CD has lately taken to show a change unprompted.
#[derive(Clone, Copy, Debug, Default)]
pub struct AdaptiveGrace {
    lag: Duration,
    seen: Timestamp,
}

impl AdaptiveGrace {
    pub fn learn(&mut self, lag: Duration, now: Timestamp) {
        if (self.recent_lag(now)..=MAX_WATCH_LAG).contains(&lag) {
            *self = Self { lag, seen: now };
        }
    }

    /// Twice the recent lag, within limits.
    pub fn grace(self, min_grace: Duration, now: Timestamp) -> Duration {
        (self.recent_lag(now) * 2).min(MAX_GRACE).max(min_grace)
    }

    fn recent_lag(self, now: Timestamp) -> Duration {
        if between(self.seen, now) < LAG_RETENTION {
            self.lag
        } else {
            Duration::ZERO
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grace_is_twice_the_recent_lag_within_limits() {
        let mut grace = AdaptiveGrace::default();
        let mut grace_after = |(second, lag)| {
            let now = Timestamp::from_second(second).unwrap();
            grace.learn(Duration::from_millis(lag), now);
            grace.grace(Duration::from_millis(300), now).as_millis()
        };
        let lags = [(0, 100), (1, 400), (2, 100), (3, 120_000), (4, 5000), (70, 100)];
        assert_eq!(lags.map(&mut grace_after), [300, 800, 800, 800, 3000, 300]);
    }
}
