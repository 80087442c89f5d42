//! Whether another replica is still answering, and if not, whether it left a gap.

use jiff::{SignedDuration, Timestamp};

use crate::ledger::Replica;

/// A replica that has written no heartbeat for this long is dead.
const HEARTBEAT_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);

/// The running replica that reads the heartbeats of the others.
#[derive(Clone, Copy)]
pub(super) struct Observer {
    pub started: Timestamp,
    /// While the ledger was out of reach, the others could not write heartbeats either.
    pub ledger_reachable_since: Timestamp,
    /// The ledger has room for only one replica.
    pub is_only_replica: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Liveness {
    /// It is answering, or it is too early to tell.
    Alive,
    /// It stopped in good order while another was answering.
    HandedOver,
    LeftGap {
        until: Timestamp,
        why: &'static str,
    },
}

impl Observer {
    pub fn liveness_of(self, other: &Replica, now: Timestamp, is_another_running: bool) -> Liveness {
        let is_predecessor = other.seen <= self.started;
        let is_silent = now.duration_since(other.seen.max(self.ledger_reachable_since)) > HEARTBEAT_TIMEOUT;
        if other.stopped && !is_predecessor {
            Liveness::HandedOver
        } else if other.stopped && is_another_running && now.duration_since(self.started) <= HEARTBEAT_TIMEOUT {
            // It stopped before this one started. A third replica that was answering then may yet retire it.
            Liveness::Alive
        } else if other.stopped {
            Liveness::LeftGap {
                until: now,
                why: "driftgate was not running",
            }
        } else if (self.is_only_replica && is_predecessor) || is_silent {
            Liveness::LeftGap {
                until: now,
                why: "driftgate, or one of its replicas, ended without shutting down",
            }
        } else {
            Liveness::Alive
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn left_gap(observer: Observer, seen: i64, stopped: bool, now: i64) -> bool {
        let other = Replica {
            name: "other".into(),
            seen: at(seen),
            stopped,
        };
        matches!(observer.liveness_of(&other, at(now), false), Liveness::LeftGap { .. })
    }

    #[test]
    fn a_rolling_update_is_no_gap_but_a_restart_is() {
        let observer = Observer {
            started: at(100),
            ledger_reachable_since: at(100),
            is_only_replica: false,
        };
        assert!(!left_gap(observer, 101, true, 102));
        assert!(left_gap(observer, 99, true, 100));
        let stopped = Replica {
            name: "other".into(),
            seen: at(99),
            stopped: true,
        };
        assert_eq!(observer.liveness_of(&stopped, at(100), true), Liveness::Alive);
        assert_ne!(observer.liveness_of(&stopped, at(111), true), Liveness::Alive);
    }

    #[test]
    fn silence_counts_only_while_the_ledger_was_in_reach() {
        let observer = Observer {
            started: at(0),
            ledger_reachable_since: at(100),
            is_only_replica: false,
        };
        assert!(!left_gap(observer, 50, false, 105));
        assert!(left_gap(observer, 50, false, 111));
        assert!(!left_gap(observer, 110, false, 111));
    }

    #[test]
    fn a_sole_replica_knows_at_once_that_its_predecessor_died() {
        let observer = Observer {
            started: at(100),
            ledger_reachable_since: at(100),
            is_only_replica: true,
        };
        assert!(left_gap(observer, 99, false, 100));
    }
}
