//! How long to wait for Argo CD to show a change by itself. A busy controller is the last to need more refreshes.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::between;

const LONGEST: Duration = Duration::from_secs(3);
/// Anything slower was probably Argo CD's timer, not its watch.
const SLOWEST_CREDIBLE: Duration = Duration::from_secs(10);
const MEMORY: Duration = Duration::from_mins(1);

/// The longest time that Argo CD has lately taken to show a change unprompted.
#[derive(Clone, Copy, Debug, Default)]
pub struct AdaptiveGrace {
    lag: Duration,
    seen: Timestamp,
}

impl AdaptiveGrace {
    pub fn learn(&mut self, lag: Duration, now: Timestamp) {
        if (self.lag(now)..=SLOWEST_CREDIBLE).contains(&lag) {
            *self = Self { lag, seen: now };
        }
    }

    pub fn grace(self, least: Duration, now: Timestamp) -> Duration {
        (self.lag(now) * 2).min(LONGEST).max(least)
    }

    fn lag(self, now: Timestamp) -> Duration {
        if between(self.seen, now) < MEMORY {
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
        let mut patience = AdaptiveGrace::default();
        let mut grace_after = |(second, lag)| {
            let now = Timestamp::from_second(second).unwrap();
            patience.learn(Duration::from_millis(lag), now);
            patience.grace(Duration::from_millis(300), now).as_millis()
        };
        let lags = [(0, 100), (1, 400), (2, 100), (3, 120_000), (4, 5000), (70, 100)];
        assert_eq!(lags.map(&mut grace_after), [300, 800, 800, 800, 3000, 300]);
    }
}
