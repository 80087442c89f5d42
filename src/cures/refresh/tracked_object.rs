//! What others have done to one object since Argo CD last wrote it, and whether Argo CD has noticed.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::time::Duration;

use jiff::Timestamp;

use crate::argocd::SyncStatus;
use crate::entry::{Action, Change, Entry, JsonValue};
use crate::time::{after, between};

/// A signal can meet a stale cache, so one change gets this many.
const MAX_SIGNALS: u32 = 3;
/// After a CRD's deletion Argo CD reloads the cluster's APIs, and on a busy machine its cache stands still for long.
const MAX_SIGNALS_FOR_A_CRD: u32 = 8;
/// That usually takes two or three seconds, which a doubled pause would overshoot.
const UNDOUBLED_FOR_A_CRD: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// About Argo CD's own timer.
const MAX_BACKOFF: Duration = Duration::from_mins(3);

pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn digest_of_side<V: JsonValue>(entry: &Entry<V>, side: fn(&Change<V>) -> &V) -> u64 {
    digest(
        entry
            .changes
            .iter()
            .map(|change| (&change.path, side(change).json()))
            .collect::<Vec<_>>(),
    )
}

/// A resource's status changed in the Application's list.
#[derive(Clone, Copy, Debug)]
pub struct StatusChange {
    /// The digest of its key.
    pub resource: u64,
    pub to: SyncStatus,
    pub seen: Timestamp,
    /// It came with the answer to a request for a refresh.
    pub prompted: bool,
}

/// Writes that the Application's status does not show yet.
#[derive(Debug)]
pub struct UnnoticedChange {
    /// Of the first entry.
    pub seq: i64,
    pub first_write: Timestamp,
    /// When the feed delivered the first entry, which after a restart is long after the write.
    pub raised: Timestamp,
    /// The last write put back what the first drift changed, so the resource should be Synced again.
    pub restores: bool,
    /// A signal that is in flight was sent for this.
    pub signalled: bool,
}

#[derive(Debug, Default)]
pub struct TrackedObject {
    pub last_write: Timestamp,
    pub doubt: Option<UnnoticedChange>,
    /// The digest of the values that the first drift replaced.
    origin: Option<u64>,
    deleted: bool,
    is_crd: bool,
    /// Signals in a row that changed nothing.
    failed_signals: u32,
}

impl TrackedObject {
    pub fn note(&mut self, entry: &Entry<impl JsonValue>, written: Timestamp, now: Timestamp) {
        let after = digest_of_side(entry, |change| &change.after);
        let restores = if self.deleted {
            entry.action == Action::Create
        } else {
            self.origin == Some(after)
        };
        // A write to a deleted object may remove its last finalizer, and only then does Argo CD miss the object.
        if !(entry.drift || restores || self.deleted) {
            return;
        }
        if restores {
            (self.origin, self.deleted) = (None, false);
        } else if entry.action == Action::Delete {
            (self.deleted, self.is_crd) = (true, entry.object.kind == "CustomResourceDefinition");
        } else if self.origin.is_none() {
            // Redacted values all look alike.
            self.origin = Some(digest_of_side(entry, |change| &change.before)).filter(|before| *before != after);
        }
        self.last_write = self.last_write.max(written);
        let seq = entry.seq.unwrap_or_default();
        let fresh = UnnoticedChange {
            seq,
            first_write: written,
            raised: now,
            restores,
            signalled: false,
        };
        self.doubt.get_or_insert(fresh).restores = restores;
    }

    /// A flip to Synced may come from a comparison that began before the write, so it vouches only for a restore.
    ///
    /// Returns how long Argo CD took, if this ends a doubt and nobody had asked.
    pub fn see(&mut self, flip: &StatusChange) -> Option<Duration> {
        let restores = self.doubt.as_ref().is_some_and(|doubt| doubt.restores);
        if flip.seen < self.last_write || !(restores || flip.to == SyncStatus::OutOfSync) {
            return None;
        }
        self.failed_signals = 0;
        self.doubt
            .take()
            .filter(|_| !flip.prompted)
            .map(|_| between(self.last_write, flip.seen))
    }

    /// Argo CD has answered a signal, which was late enough for the writes up to `covered`.
    pub fn answered(&mut self, covered: Timestamp) {
        let most = if self.is_deleted_crd() {
            MAX_SIGNALS_FOR_A_CRD
        } else {
            MAX_SIGNALS
        };
        let Some(doubt) = self.doubt.as_mut().filter(|doubt| doubt.signalled) else {
            return;
        };
        doubt.signalled = false;
        self.failed_signals = self.failed_signals.saturating_add(1);
        if self.last_write <= covered && (doubt.restores || self.failed_signals >= most) {
            self.doubt = None;
        }
    }

    fn is_deleted_crd(&self) -> bool {
        self.deleted && self.is_crd
    }

    /// When to signal, if the doubt still stands by then.
    pub fn due(&self, grace: Duration, last_signal: Timestamp) -> Option<Timestamp> {
        let graced = after(self.doubt.as_ref()?.first_write, grace);
        let Some(doublings) = self.failed_signals.checked_sub(1) else {
            return Some(graced);
        };
        let doublings = doublings.saturating_sub(if self.is_deleted_crd() { UNDOUBLED_FOR_A_CRD } else { 0 });
        let backoff = FIRST_BACKOFF
            .saturating_mul(2_u32.saturating_pow(doublings))
            .min(MAX_BACKOFF);
        Some(graced.max(after(last_signal, backoff)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{Entry, ObjectRef};

    #[test]
    fn a_deleted_crd_gets_more_signals_and_sooner_than_other_deletions() {
        let signals = |kind: &str| {
            let object = ObjectRef {
                kind: kind.into(),
                ..ObjectRef::default()
            };
            let (mut trace, now) = (TrackedObject::default(), Timestamp::UNIX_EPOCH);
            trace.note(
                &Entry {
                    action: Action::Delete,
                    drift: true,
                    object,
                    ..Entry::default()
                },
                now,
                now,
            );
            let signal = || {
                let pause = between(now, trace.due(Duration::ZERO, now)?).as_secs();
                trace.doubt.as_mut()?.signalled = true;
                trace.answered(now);
                Some(pause)
            };
            std::iter::from_fn(signal).take(10).collect::<Vec<_>>()
        };
        assert_eq!(signals("ConfigMap"), [0, 1, 2]);
        assert_eq!(signals("CustomResourceDefinition"), [0, 1, 1, 1, 2, 4, 8, 16]);
    }
}
