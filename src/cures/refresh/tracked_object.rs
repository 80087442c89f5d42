//! What others have done to one object since Argo CD last wrote it, and whether Argo CD has noticed.

use std::time::Duration;

use jiff::Timestamp;

use super::status_change::{StatusChange, digest};
use crate::argocd::SyncStatus;
use crate::entry::{Action, Change, Entry, JsonValue};
use crate::time::{after, between};

/// Argo CD may answer a signal from a stale cache, so one change gets up to this many signals.
const MAX_SIGNALS: u32 = 3;
/// After a CRD's deletion Argo CD reloads the cluster's APIs, and on a busy machine its cache stands still for long.
const MAX_SIGNALS_FOR_A_CRD: u32 = 8;
/// That reload usually takes two or three seconds, which a doubled pause would overshoot. So this many repeats of a
/// signal keep the first pause.
const UNDOUBLED_PAUSES_FOR_A_CRD: u32 = 2;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// About Argo CD's own timer.
const MAX_BACKOFF: Duration = Duration::from_mins(3);

fn digest_of_side<V: JsonValue>(entry: &Entry<V>, side: fn(&Change<V>) -> &V) -> u64 {
    digest(
        entry
            .changes
            .iter()
            .map(|change| (&change.path, side(change).json()))
            .collect::<Vec<_>>(),
    )
}

/// Writes that the Application's status does not show yet.
#[derive(Debug)]
pub struct UnnoticedChange {
    /// The first entry's place in the ledger's feed.
    pub seq: i64,
    pub first_write: Timestamp,
    /// When the feed delivered the first entry, which after a restart is long after the write.
    pub read_at: Timestamp,
    /// The last write put back what the first drift changed, so the resource should be Synced again.
    pub restores: bool,
    /// A signal that is in flight was sent for this.
    pub signalled: bool,
}

#[derive(Debug, Default)]
pub struct TrackedObject {
    pub last_write: Timestamp,
    pub unnoticed: Option<UnnoticedChange>,
    /// The digest of the values that the first drift replaced. A write that brings them back is a restore.
    original_values: Option<u64>,
    deleted: bool,
    is_crd: bool,
    /// Signals in a row that changed nothing.
    failed_signals: u32,
}

impl TrackedObject {
    /// Takes in a write by somebody other than Argo CD. Drift or a restore opens an unnoticed change, or joins it.
    pub fn see_write(&mut self, entry: &Entry<impl JsonValue>, written: Timestamp, now: Timestamp) {
        let after = digest_of_side(entry, |change| &change.after);
        let restores = if self.deleted {
            entry.action == Action::Create
        } else {
            self.original_values == Some(after)
        };
        // A write to a deleted object may remove its last finalizer, and only then does Argo CD miss the object.
        if !(entry.drift || restores || self.deleted) {
            return;
        }
        if restores {
            self.original_values = None;
            self.deleted = false;
        } else if entry.action == Action::Delete {
            self.deleted = true;
            self.is_crd = entry.object.kind == "CustomResourceDefinition";
        } else if self.original_values.is_none() {
            let before = digest_of_side(entry, |change| &change.before);
            // Redacted values have the same digest on both sides, so every later edit would pass for a restore.
            if before != after {
                self.original_values = Some(before);
            }
        }
        self.last_write = self.last_write.max(written);
        let seq = entry.seq.unwrap_or_default();
        let opened = UnnoticedChange {
            seq,
            first_write: written,
            read_at: now,
            restores,
            signalled: false,
        };
        self.unnoticed.get_or_insert(opened).restores = restores;
    }

    /// Closes the unnoticed change, if this change of the object's status shows that Argo CD has seen the last write.
    ///
    /// After drift, only a change to OutOfSync shows that. Suppose that somebody edits an object just after a sync:
    /// the comparison that began before the edit then reports Synced, although Argo CD has not seen the edit. After a
    /// restore, Synced is the expected status, so a change in either direction counts.
    ///
    /// Returns how long Argo CD took, if this closes a change and nobody had asked for a refresh.
    pub fn see_status_change(&mut self, change: &StatusChange) -> Option<Duration> {
        let restores = self.unnoticed.as_ref().is_some_and(|unnoticed| unnoticed.restores);
        let shows_last_write = change.seen >= self.last_write && (restores || change.to == SyncStatus::OutOfSync);
        if !shows_last_write {
            return None;
        }
        self.failed_signals = 0;
        let was_open = self.unnoticed.take().is_some();
        if was_open && !change.prompted {
            Some(between(self.last_write, change.seen))
        } else {
            None
        }
    }

    /// Argo CD has answered a signal, which was late enough for the writes up to `covered`.
    pub fn answered(&mut self, covered: Timestamp) {
        let max_signals = if self.is_deleted_crd() {
            MAX_SIGNALS_FOR_A_CRD
        } else {
            MAX_SIGNALS
        };
        let Some(unnoticed) = self.unnoticed.as_mut().filter(|unnoticed| unnoticed.signalled) else {
            return;
        };
        unnoticed.signalled = false;
        self.failed_signals = self.failed_signals.saturating_add(1);
        if self.last_write <= covered && (unnoticed.restores || self.failed_signals >= max_signals) {
            self.unnoticed = None;
        }
    }

    fn is_deleted_crd(&self) -> bool {
        self.deleted && self.is_crd
    }

    /// When to signal, if the change is still unnoticed by then.
    pub fn due(&self, grace: Duration, last_signal: Timestamp) -> Option<Timestamp> {
        let grace_end = after(self.unnoticed.as_ref()?.first_write, grace);
        let Some(doublings) = self.failed_signals.checked_sub(1) else {
            return Some(grace_end);
        };
        let doublings = doublings.saturating_sub(if self.is_deleted_crd() {
            UNDOUBLED_PAUSES_FOR_A_CRD
        } else {
            0
        });
        let backoff = FIRST_BACKOFF
            .saturating_mul(2_u32.saturating_pow(doublings))
            .min(MAX_BACKOFF);
        Some(grace_end.max(after(last_signal, backoff)))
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
            let mut tracked = TrackedObject::default();
            let now = Timestamp::UNIX_EPOCH;
            tracked.see_write(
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
                let pause = between(now, tracked.due(Duration::ZERO, now)?).as_secs();
                tracked.unnoticed.as_mut()?.signalled = true;
                tracked.answered(now);
                Some(pause)
            };
            std::iter::from_fn(signal).take(10).collect::<Vec<_>>()
        };
        assert_eq!(signals("ConfigMap"), [0, 1, 2]);
        assert_eq!(signals("CustomResourceDefinition"), [0, 1, 1, 1, 2, 4, 8, 16]);
    }
}
