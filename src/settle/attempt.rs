//! An admitted write whose outcome is not known yet.

use jiff::Timestamp;

use super::Settled;
use crate::entry::{Evidence, Outcome, Role};

#[derive(Clone, Debug)]
pub(super) struct Attempt {
    /// Of its entry.
    pub id: i64,
    pub time: Timestamp,
    pub is_drift: bool,
    pub evidence: Evidence,
    /// The memory that the paths of its marks take.
    pub mark_bytes: usize,
    /// The ledger already shows it as not stored. It is still held, in case the write was only slow.
    pub is_presumed_lost: bool,
}

impl Attempt {
    pub fn new(id: i64, time: Timestamp, is_drift: bool, evidence: Evidence) -> Self {
        let mark_bytes = evidence.marks.iter().map(|mark| mark.path.bytes()).sum();
        Self {
            id,
            time,
            is_drift,
            evidence,
            mark_bytes,
            is_presumed_lost: false,
        }
    }

    /// Whether its entry is about what a cure did to a write, and not about the write itself.
    pub fn is_cure_entry(&self) -> bool {
        self.evidence.role == Role::Rider
    }

    pub fn settled_as(&self, outcome: Outcome) -> Settled {
        Settled {
            id: self.id,
            outcome,
            ..Settled::default()
        }
    }
}
