//! An admitted write whose outcome is not known yet.

use jiff::Timestamp;

use super::{Settled, Unsettled};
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
    /// The guard refused it, perhaps after the API server had stopped waiting.
    pub is_denied: bool,
}

impl Attempt {
    /// None if it has no evidence to go by.
    pub fn of(entry: Unsettled) -> Option<Self> {
        let evidence = entry.evidence.filter(|evidence| !evidence.uid.is_empty())?;
        Some(Self {
            id: entry.id,
            time: entry.time,
            is_drift: entry.drift,
            mark_bytes: evidence.marks.iter().map(|mark| mark.path.bytes()).sum(),
            evidence,
            is_presumed_lost: false,
            is_denied: entry.outcome == Outcome::Denied,
        })
    }

    /// Whether its entry is about what a cure did to a write, and not about the write itself.
    pub fn is_cure_entry(&self) -> bool {
        self.evidence.role == Role::Rider
    }

    pub fn settled_as(&self, outcome: Outcome) -> Settled {
        Settled {
            id: self.id,
            outcome: if self.is_denied && outcome == Outcome::NotStored {
                Outcome::Denied
            } else {
                outcome
            },
            ..Settled::default()
        }
    }
}
