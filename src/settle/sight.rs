//! For which times the ledger has every write. Only for those does the lack of an entry prove anything.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

/// How far two replicas' clocks may be apart, when both follow the database's.
pub(crate) const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_millis(50);
/// A replica that has not reported for this long is waited for no longer.
const MAX_WAIT_FOR_REPORTS: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Debug, Default)]
pub(crate) struct Sight {
    /// Every replica has said that its entries from before this time are in the ledger.
    pub reported_until: Timestamp,
    pub gaps: Vec<RangeInclusive<Timestamp>>,
}

impl Sight {
    /// `reports` has the time up to which each replica has reported.
    pub fn set_reports(&mut self, reports: &[Timestamp], now: Timestamp) {
        self.reported_until = match reports {
            [] => now,
            [only] => *only,
            _ => reports.iter().min().map_or(now, |earliest| *earliest - MAX_CLOCK_SKEW),
        };
    }

    /// What was observed after this time may show a write whose entry is still on its way.
    pub(super) fn horizon(&self, now: Timestamp) -> Timestamp {
        self.reported_until.max(now - MAX_WAIT_FOR_REPORTS)
    }

    pub(super) fn has_every_write(&self, from: Timestamp, to: Timestamp) -> bool {
        let overlaps = |gap: &RangeInclusive<Timestamp>| {
            *gap.start() - MAX_CLOCK_SKEW <= to && from <= *gap.end() + MAX_CLOCK_SKEW
        };
        to <= self.reported_until && !self.gaps.iter().any(overlaps)
    }
}
