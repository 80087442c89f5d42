//! Which gaps follow from a series of canaries.

use jiff::{SignedDuration, Timestamp};

/// At a first start the webhook has yet to be registered, so canaries that are lost for this long make no gap.
const START_UP_GRACE: SignedDuration = SignedDuration::from_mins(1);
/// A long outage is recorded in pieces, so that it shows while it lasts.
const MAX_GAP: SignedDuration = SignedDuration::from_mins(10);

/// Each step returns the start of a gap that ends now, if there is one to record.
pub(super) struct Outage {
    /// Calls were arriving until then, or a gap has been recorded up to then.
    since: Timestamp,
    /// Any canary has passed since the start.
    has_passed: bool,
    is_ongoing: bool,
}

impl Outage {
    pub fn new(now: Timestamp) -> Self {
        Self {
            since: now,
            has_passed: false,
            is_ongoing: false,
        }
    }

    pub fn is_ongoing(&self) -> bool {
        self.is_ongoing
    }

    pub fn passed(&mut self, now: Timestamp) -> Option<Timestamp> {
        let since = self.since;
        let is_gap = self.is_ongoing && (self.has_passed || now.duration_since(since) > START_UP_GRACE);
        *self = Self {
            since: now,
            has_passed: true,
            is_ongoing: false,
        };
        if is_gap { Some(since) } else { None }
    }

    pub fn unanswered(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.is_ongoing = true;
        if now.duration_since(self.since) <= MAX_GAP {
            return None;
        }
        Some(std::mem::replace(&mut self.since, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of each gap that these canaries give.
    fn gaps(canaries: &[(i64, bool)]) -> Vec<i64> {
        let mut outage = Outage::new(Timestamp::UNIX_EPOCH);
        let step = |&(second, passed): &(i64, bool)| {
            let now = Timestamp::from_second(second).unwrap();
            if passed {
                outage.passed(now)
            } else {
                outage.unanswered(now)
            }
        };
        canaries.iter().filter_map(step).map(Timestamp::as_second).collect()
    }

    #[test]
    fn a_gap_reaches_back_to_the_last_canary_that_passed() {
        assert_eq!(
            gaps(&[(1, true), (16, true), (31, false), (33, false), (35, true), (50, true)]),
            [16]
        );
    }

    #[test]
    fn waiting_for_the_first_registration_is_no_gap_unless_it_drags_on() {
        assert!(gaps(&[(0, false), (2, true)]).is_empty());
        assert_eq!(gaps(&[(0, false), (90, true)]), [0]);
    }

    #[test]
    fn a_long_outage_shows_before_it_ends() {
        assert_eq!(gaps(&[(1, true), (700, false), (702, false), (704, true)]), [1, 700]);
    }
}
