//! How fast a loop may act.

use std::num::NonZeroU16;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::time::{after, before};

const SECOND: Duration = Duration::from_secs(1);

/// A time on the wall clock, which the pure modules are given, or on the monotonic one.
pub trait Moment: Copy + Ord {
    fn plus(self, duration: Duration) -> Self;
    fn minus(self, duration: Duration) -> Self;
}

impl Moment for Timestamp {
    fn plus(self, duration: Duration) -> Self {
        after(self, duration)
    }

    fn minus(self, duration: Duration) -> Self {
        before(self, duration)
    }
}

impl Moment for Instant {
    fn plus(self, duration: Duration) -> Self {
        self.checked_add(duration).unwrap_or(self)
    }

    fn minus(self, duration: Duration) -> Self {
        self.checked_sub(duration).unwrap_or(self)
    }
}

/// One turn in each interval. Turns that go unused are saved, up to a burst.
#[derive(Debug)]
pub struct RateLimit<T = Timestamp> {
    interval: Duration,
    /// How much idle time can be saved up: an interval for each turn of a burst but the first.
    max_saved: Duration,
    next: T,
}

impl RateLimit {
    pub fn with_burst(interval: Duration, burst: u32) -> Self {
        Self {
            interval,
            max_saved: interval.saturating_mul(burst.saturating_sub(1)),
            next: Timestamp::MIN,
        }
    }

    /// With a burst of one second's turns.
    pub fn per_second(rate: NonZeroU16) -> Self {
        let interval = SECOND / u32::from(rate.get());
        Self {
            interval,
            max_saved: SECOND.saturating_sub(interval),
            next: Timestamp::MIN,
        }
    }
}

impl RateLimit<Instant> {
    /// With no burst, so that no second ever holds more than `rate` turns.
    pub fn evenly_per_second(rate: NonZeroU16, now: Instant) -> Self {
        Self {
            interval: SECOND / u32::from(rate.get()),
            max_saved: Duration::ZERO,
            next: now,
        }
    }

    /// How many turns begin between `now` and `end`.
    pub fn turns_until(&self, now: Instant, end: Instant) -> usize {
        let free = end.saturating_duration_since(self.next.max(now));
        usize::try_from(free.as_micros().div_ceil(self.interval.as_micros())).unwrap_or_default()
    }
}

impl<T: Moment> RateLimit<T> {
    /// The earliest time for the next turn.
    pub fn next(&self) -> T {
        self.next
    }

    /// Takes the next turn, even if its time has yet to come.
    pub fn take_turn(&mut self, now: T) {
        self.next = self.next.max(now.minus(self.max_saved)).plus(self.interval);
    }

    /// Takes the next turn only if its time has come.
    pub fn try_take_turn(&mut self, now: T) -> bool {
        let is_due = self.next <= now;
        if is_due {
            self.take_turn(now);
        }
        is_due
    }

    /// Whether a whole burst is allowed again, so that a new limit would act the same.
    pub fn is_full(&self, now: T) -> bool {
        self.next <= now.minus(self.max_saved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_allows_a_burst_and_then_the_rate() {
        let mut limit = RateLimit::per_second(NonZeroU16::new(10).unwrap());
        let mut turns_at = |millis| {
            let now = Timestamp::from_millisecond(millis).unwrap();
            (0..100).take_while(|_| limit.try_take_turn(now)).count()
        };
        assert_eq!([0, 50, 100, 600, 60_000].map(&mut turns_at), [10, 0, 1, 5, 10]);
    }

    #[test]
    fn an_even_limit_saves_no_turns() {
        let start = Instant::now();
        let mut limit = RateLimit::evenly_per_second(NonZeroU16::new(10).unwrap(), start);
        let now = start + SECOND * 60;
        let end = now + Duration::from_millis(250);
        assert_eq!(limit.turns_until(now, end), 3);
        limit.take_turn(now);
        assert_eq!(limit.next(), now + Duration::from_millis(100));
        assert_eq!(limit.turns_until(now, end), 2);
    }
}
