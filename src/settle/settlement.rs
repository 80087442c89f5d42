//! What settling reads from the ledger, and what it writes back.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::entry::{Evidence, Outcome, State};
use crate::fields::Digest;

/// An entry that has no `seq` yet.
#[derive(Clone, Debug)]
pub struct Unsettled {
    pub id: i64,
    pub time: Timestamp,
    /// Anything but pending only needs its `seq`.
    pub outcome: Outcome,
    pub drift: bool,
    pub evidence: Option<Evidence>,
}

/// What an object was last known to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct LastKnownState {
    /// The object is known to be past this resourceVersion, so a new attempt on it has lost.
    pub version: u64,
    /// When that was seen.
    pub time: Timestamp,
    /// The scope of the digests in `state`.
    pub basis: Digest,
    /// After those attempts, if it is known.
    pub state: Option<State>,
    /// Only release 0.1.0 fills it.
    pub runs: Vec<FoldedRun>,
}

/// A controller's like writes, which one entry stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct FoldedRun {
    /// The key for folding, which these writes share.
    pub routine: Digest,
    /// The entry that stands for them.
    pub id: i64,
    pub count: i64,
    pub since: Timestamp,
}

/// One entry's outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settled {
    pub id: i64,
    pub outcome: Outcome,
    /// How many more admission calls it took than one.
    pub retries: i64,
    pub run: Option<FoldedRun>,
}

/// What one step of settling has found. The ledger commits it whole.
#[derive(Debug, Default)]
pub struct Settlement {
    pub settled: Vec<Settled>,
    /// Entries that another now stands for.
    pub folded: Vec<i64>,
    /// For each gap: the id of the entry that found declared fields changed with no entry to explain it, and when they
    /// were last known to be right.
    pub gaps: Vec<(i64, Timestamp)>,
    /// The objects' new last known states, by uid.
    pub heads: Vec<(String, LastKnownState)>,
}

impl Settlement {
    pub fn is_empty(&self) -> bool {
        self.settled.is_empty() && self.folded.is_empty() && self.gaps.is_empty() && self.heads.is_empty()
    }
}

/// A [`Settlement`], which is public and so cannot grow, with what came after it.
#[derive(Debug, Default)]
pub(crate) struct FullSettlement {
    pub base: Settlement,
    /// Those of its entries that are only presumed lost. They keep their evidence, for whoever settles next.
    pub presumed: Vec<i64>,
    /// Entries that were presumed lost, and need their evidence no longer.
    pub confirmed: Vec<i64>,
}

impl FullSettlement {
    pub fn is_empty(&self) -> bool {
        self.base.is_empty() && self.confirmed.is_empty()
    }
}
