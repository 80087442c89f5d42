//! The server's one clock. On PostgreSQL it follows the database's, so that all replicas agree on the time.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::RwLock;

use crate::time::{after, before};

/// A smaller error, beside that of the measurement, is left alone.
const TOLERANCE: Duration = Duration::from_millis(20);

/// The time at one instant. From there it runs evenly, whatever happens to the machine's clock.
static ANCHOR: RwLock<Option<(Instant, Timestamp)>> = RwLock::new(None);

pub(crate) fn now() -> Timestamp {
    let anchor = *ANCHOR.read();
    anchor.map_or_else(Timestamp::now, |(instant, time)| after(time, instant.elapsed()))
}

/// Takes in the time that the database has just given, in a call that took `round_trip`.
pub(crate) fn follow(database_time: Timestamp, round_trip: Duration) {
    let own = now();
    let time = corrected(own, database_time, round_trip);
    if own.duration_since(time).abs().as_secs() > 0 {
        tracing::warn!(%own, database = %time, "this clock and the database's differ: going by the database's");
    }
    *ANCHOR.write() = Some((Instant::now(), time));
}

fn corrected(own: Timestamp, database_time: Timestamp, round_trip: Duration) -> Timestamp {
    let possible = before(database_time, TOLERANCE)..=after(database_time, round_trip + TOLERANCE);
    if possible.contains(&own) {
        own
    } else {
        after(database_time, round_trip / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_is_corrected_only_if_the_answer_proves_it_wrong() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let corrected = |own| corrected(at(own), at(1000), Duration::from_millis(200)).as_millisecond();
        assert_eq!([990, 1210, 16_000, 0].map(corrected), [990, 1210, 1100, 1100]);
    }
}
