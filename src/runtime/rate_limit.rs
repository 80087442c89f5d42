//! How fast a loop may act.

use std::num::NonZeroU16;
use std::time::Duration;

use jiff::Timestamp;

use crate::time::{after, before};

/// A rate limit that lets one second's worth through at once.
#[derive(Debug)]
pub struct RateLimit {
    interval: Duration,
    next: Timestamp,
}

impl RateLimit {
    const BURST: Duration = Duration::from_secs(1);

    pub fn per_second(rate: NonZeroU16) -> Self {
        Self {
            interval: Self::BURST / u32::from(rate.get()),
            next: Timestamp::MIN,
        }
    }

    /// The earliest time for the next turn.
    pub fn next(&self) -> Timestamp {
        self.next
    }

    pub fn take_turn(&mut self, now: Timestamp) {
        let saved_since = before(now, Self::BURST.saturating_sub(self.interval));
        self.next = after(self.next.max(saved_since), self.interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_allows_a_burst_and_then_the_rate() {
        let mut pace = RateLimit::per_second(NonZeroU16::new(10).unwrap());
        let mut turns_at = |millis| {
            let now = Timestamp::from_millisecond(millis).unwrap();
            std::iter::from_fn(|| (pace.next() <= now).then(|| pace.take_turn(now))).count()
        };
        assert_eq!([0, 50, 100, 600, 60_000].map(&mut turns_at), [10, 0, 1, 5, 10]);
    }
}
