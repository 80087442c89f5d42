//! The open drift that one webhook holds in memory.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;

use super::{DriftRecord, ObjectDrift};
use crate::entry::Entry;

/// For all summaries together. That is about 150,000 objects with one drift each.
const MAX_BYTES: usize = 40 << 20;
/// What the table and the allocator add to each summary.
const OVERHEAD_BYTES: usize = 64;

/// Summaries stay JSON until a decision needs one, since parsed paths would take three times the room.
pub(crate) struct KnownDrift {
    /// As the ledger has them, by the hash of their object's key.
    stored: HashMap<u64, Box<str>>,
    /// With admitted writes taken in that the sidecar has not come to yet.
    recent: HashMap<u64, Recent>,
    hasher: RandomState,
    bytes: usize,
    max_bytes: usize,
    is_incomplete: bool,
}

struct Recent {
    time: Timestamp,
    summary: Box<str>,
}

impl Default for KnownDrift {
    fn default() -> Self {
        Self::within(MAX_BYTES)
    }
}

fn cost(summary: &str) -> usize {
    summary.len() + OVERHEAD_BYTES
}

fn read(summary: &str) -> ObjectDrift {
    serde_json::from_str(summary).unwrap_or_default()
}

impl KnownDrift {
    fn within(max_bytes: usize) -> Self {
        Self {
            stored: HashMap::new(),
            recent: HashMap::new(),
            hasher: RandomState::new(),
            bytes: 0,
            max_bytes,
            is_incomplete: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether an object has been left out for want of room. Only its own records then say what git declares.
    pub fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    /// To be called before every stored summary is given again.
    pub fn start_over(&mut self) {
        self.is_incomplete = false;
    }

    /// For a ledger that is not the one that the summaries came from.
    pub fn forget_stored(&mut self) {
        self.bytes -= self.stored.values().map(|summary| cost(summary)).sum::<usize>();
        self.stored = HashMap::new();
    }

    /// Empty for an object of which nothing is known.
    pub fn of(&self, object: &str) -> ObjectDrift {
        let key = self.hasher.hash_one(object);
        let stored = self.stored.get(&key).map(|summary| read(summary)).unwrap_or_default();
        match self.recent.get(&key) {
            Some(recent) if recent.time > stored.time => ObjectDrift {
                time: recent.time,
                ..read(&recent.summary)
            },
            _ => stored,
        }
    }

    /// Takes the ledger's summary of an object. An empty one means that nothing is left of it.
    pub fn store(&mut self, object: &str, summary: &str) {
        let key = self.hasher.hash_one(object);
        self.bytes -= self.stored.remove(&key).map_or(0, |old| cost(&old));
        if !summary.is_empty() && self.make_room(summary) {
            self.stored.insert(key, summary.into());
        }
    }

    /// Takes in a write that this replica has just admitted.
    pub fn admit(&mut self, object: &str, time: Timestamp, record: &DriftRecord) {
        self.take_in(object, self.of(object), time, record);
    }

    /// Takes in a write that some replica has recorded, unless it is known already.
    pub fn follow(&mut self, object: &str, time: Timestamp, record: &DriftRecord) {
        // Most are this replica's own, and need no summary parsed.
        let recent = self.recent.get(&self.hasher.hash_one(object));
        if recent.is_some_and(|recent| time <= recent.time) {
            return;
        }
        let known = self.of(object);
        if time > known.time {
            self.take_in(object, known, time, record);
        }
    }

    /// The ledger's summaries have every write before this time that was stored. The others never will be.
    pub fn forget_recent_before(&mut self, time: Timestamp) {
        for (_, old) in self.recent.extract_if(|_, recent| recent.time < time) {
            self.bytes -= cost(&old.summary);
        }
        self.recent.shrink_to(self.recent.len() * 2);
    }

    pub fn has_recent(&self) -> bool {
        !self.recent.is_empty()
    }

    fn take_in(&mut self, object: &str, mut drift: ObjectDrift, time: Timestamp, record: &DriftRecord) {
        let time = time.max(drift.time);
        let entry = Entry {
            time,
            ..Entry::default()
        };
        drift.take_in(&entry, record);
        let summary = drift.summary();
        let key = self.hasher.hash_one(object);
        self.bytes -= self.recent.remove(&key).map_or(0, |old| cost(&old.summary));
        if self.make_room(&summary) {
            let summary = summary.into();
            self.recent.insert(key, Recent { time, summary });
        }
    }

    fn make_room(&mut self, summary: &str) -> bool {
        let fits = self.bytes + cost(summary) <= self.max_bytes;
        if fits {
            self.bytes += cost(summary);
        } else {
            self.is_incomplete = true;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drift::{Edit, Effect, SyncEffect, ValueDigest};
    use crate::entry::DriftKind;
    use crate::fields::{DigestKey, Path, Shape};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn path() -> Path {
        Path::of(["data", "a"])
    }

    fn edit() -> DriftRecord {
        let edit = Edit {
            path: path(),
            kind: Some(DriftKind::Changed),
            after: ValueDigest::of(&path(), Some(&2.into()), &Shape::default(), &DigestKey::default()),
            ..Edit::default()
        };
        DriftRecord {
            edits: vec![edit],
            ..DriftRecord::default()
        }
    }

    fn is_declared(known: &KnownDrift, object: &str) -> bool {
        known.of(object).declares(&path(), &Shape::default())
    }

    #[test]
    fn an_admission_is_known_at_once_and_forgotten_if_it_was_never_stored() {
        let mut known = KnownDrift::default();
        known.admit("a", at(1), &edit());
        assert!(is_declared(&known, "a") && !is_declared(&known, "b"));
        known.forget_recent_before(at(1));
        assert!(is_declared(&known, "a"));
        known.forget_recent_before(at(2));
        assert_eq!((is_declared(&known, "a"), known.bytes()), (false, 0));
    }

    #[test]
    fn an_edit_that_comes_back_from_the_ledger_does_not_undo_a_later_sync() {
        let mut known = KnownDrift::default();
        let sync = DriftRecord {
            effect: Effect::Sync(SyncEffect::default()),
            ..edit()
        };
        known.admit("a", at(1), &edit());
        let summary = known.of("a").summary();
        known.admit("a", at(2), &sync);
        known.follow("a", at(1), &edit());
        known.store("a", &summary);
        assert!(!is_declared(&known, "a"));
    }

    #[test]
    fn past_its_bound_it_says_so_and_keeps_what_it_has() {
        let mut known = KnownDrift::within(1000);
        known.admit("0", at(1), &edit());
        let summary = known.of("0").summary();
        for object in 0..100 {
            known.store(&object.to_string(), &summary);
        }
        assert!(known.is_incomplete() && known.bytes() <= 1000);
        assert!(is_declared(&known, "1") && !is_declared(&known, "99"));
    }
}
