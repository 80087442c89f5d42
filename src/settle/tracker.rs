//! Every object that has unsettled attempts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::attempt::Attempt;
use super::object_attempts::ObjectAttempts;
use super::{FullSettlement, LastKnownState, Settled, Sight, Unsettled};
use crate::entry::Outcome;

/// Past either of these, entries wait in the ledger. An attempt takes about half a kilobyte, and its marks.
const MAX_ATTEMPTS: usize = 40_000;
const MAX_MARK_BYTES: usize = 16 << 20;

#[derive(Debug, Default)]
pub(crate) struct Tracker {
    by_uid: HashMap<String, ObjectAttempts>,
    /// Entries that have nothing to wait for, such as denials and gaps.
    ready: Vec<Settled>,
    /// How many attempts there are in all.
    held: usize,
    mark_bytes: usize,
    last_id: i64,
}

impl Tracker {
    /// Of the newest entry that has been added.
    pub fn last_id(&self) -> i64 {
        self.last_id
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// How many more entries it can take.
    pub fn room(&self) -> usize {
        if self.mark_bytes < MAX_MARK_BYTES {
            MAX_ATTEMPTS.saturating_sub(self.held)
        } else {
            0
        }
    }

    /// The objects among `entries` whose last known states must be fetched before [`Self::add`].
    pub fn unknown_uids(&self, entries: &[Unsettled]) -> Vec<String> {
        let all = entries.iter().filter_map(|entry| entry.evidence.as_ref());
        // An object that is being created has none.
        let unknown = all.filter(|evidence| evidence.version > 0 && !self.by_uid.contains_key(&evidence.uid));
        let uids: BTreeSet<_> = unknown.map(|evidence| &evidence.uid).collect();
        uids.into_iter().cloned().collect()
    }

    pub fn add(&mut self, entries: Vec<Unsettled>, last_known_by_uid: Vec<(String, LastKnownState)>) {
        self.add_last_known(last_known_by_uid);
        for entry in entries {
            self.last_id = self.last_id.max(entry.id);
            let id = entry.id;
            let outcome = if entry.outcome == Outcome::Pending {
                Outcome::Unknown
            } else {
                entry.outcome
            };
            let is_open = matches!(entry.outcome, Outcome::Pending | Outcome::Denied);
            match Attempt::of(entry).filter(|_| is_open) {
                Some(attempt) => self.add_attempt(attempt),
                None => self.ready.push(Settled {
                    id,
                    outcome,
                    ..Settled::default()
                }),
            }
        }
    }

    /// Takes up the entries that an earlier tracker had presumed lost.
    pub fn add_presumed_lost(&mut self, entries: Vec<Unsettled>, last_known_by_uid: Vec<(String, LastKnownState)>) {
        self.add_last_known(last_known_by_uid);
        for attempt in entries.into_iter().filter_map(Attempt::of) {
            self.add_attempt(Attempt {
                is_presumed_lost: true,
                ..attempt
            });
        }
    }

    fn add_last_known(&mut self, last_known_by_uid: Vec<(String, LastKnownState)>) {
        for (uid, last_known) in last_known_by_uid {
            self.by_uid
                .entry(uid)
                .or_insert_with(|| ObjectAttempts::with_last_known(last_known));
        }
    }

    fn add_attempt(&mut self, attempt: Attempt) {
        self.held += 1;
        self.mark_bytes += attempt.mark_bytes;
        self.by_uid
            .entry(attempt.evidence.uid.clone())
            .or_default()
            .add(attempt);
    }

    pub fn object(&mut self, uid: &str) -> Option<&mut ObjectAttempts> {
        self.by_uid.get_mut(uid)
    }

    /// Settles all that can be settled.
    pub fn step(&mut self, now: Timestamp, sight: &Sight) -> FullSettlement {
        let mut out = FullSettlement::default();
        out.base.settled = std::mem::take(&mut self.ready);
        self.held = 0;
        self.mark_bytes = 0;
        self.by_uid.retain(|uid, object| {
            if let Some(last_known) = object.step(now, sight, &mut out) {
                out.base.heads.push((uid.clone(), last_known));
            }
            self.held += object.count();
            self.mark_bytes += object.mark_bytes();
            object.count() > 0
        });
        self.by_uid.shrink_to(self.by_uid.len() * 2);
        // An attempt can be presumed lost and found stored in one step. One SQL statement cannot change a row twice,
        // so only the later outcome stays.
        out.base.settled.reverse();
        out.base.settled.sort_by_key(|settled| settled.id);
        out.base.settled.dedup_by_key(|settled| settled.id);
        out
    }

    /// The uid and URL of up to `max` objects to GET now. Drift comes first, since a refresh waits for it.
    pub fn take_due_gets(
        &mut self,
        now: Timestamp,
        max: usize,
        is_busy: impl Fn(&str) -> bool,
    ) -> Vec<(String, String)> {
        let mut due: Vec<_> = self
            .by_uid
            .iter_mut()
            .filter(|(uid, object)| object.due_get(now).is_some() && !is_busy(uid))
            .collect();
        due.sort_by_cached_key(|(_, object)| (Reverse(object.has_drift()), object.unfetched_since()));
        let take = |(uid, object): (&String, &mut ObjectAttempts)| {
            let url = object.due_get(now)?.to_owned();
            object.note_get_sent(now);
            Some((uid.clone(), url))
        };
        due.into_iter().take(max).filter_map(take).collect()
    }
}
