//! Whether one DELETE passes, from its size and from what the ledger has on its owner.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::attempt::{Attempt, Size};
use super::hold::{Cause, EXPIRY, QUIET_TIME, Row, State, Target, WINDOW, approve_command};
use crate::config::DeletionSettings;
use crate::text::counted;
use crate::time::{before, between};

/// After a longer pause, an attempt may be the first of a new pass of the ApplicationSet controller.
const MAX_TIME_TO_RETRY: Duration = Duration::from_secs(20);

/// What the ledger has on an attempt's owner.
#[derive(Clone, Debug, Default)]
pub struct Standing {
    /// The row of the attempt's own object. An approval for another cause counts too.
    pub own: Option<Row>,
    /// The apps that a generator is still trying to delete.
    pub refused: Option<Refused>,
    /// The apps that have gone lately, or may go.
    pub released: Vec<Row>,
}

#[derive(Clone, Copy, Debug)]
pub struct Refused {
    pub count: usize,
    /// When the first of them was first refused, and the last.
    pub first: Timestamp,
    pub last: Timestamp,
}

/// What the ledger is to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    Own(State),
    /// For the attempt's whole batch. Approvals stay as they are.
    Batch(State),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub refusal: Option<String>,
    pub note: Option<Note>,
}

pub fn judge(attempt: &Attempt, standing: &Standing, limits: DeletionSettings, now: Timestamp) -> Verdict {
    let judge = Judge {
        attempt,
        standing,
        limits,
        now,
    };
    match standing.own.as_ref().filter(|row| row.target.is(&attempt.target)) {
        Some(row) if judge.is_approved(row) => return judge.pass(),
        // The DELETE that passed was not stored, and this is its retry.
        Some(row) if matches!(row.state, State::Passed | State::Observed) && row.target == attempt.target => {
            return Verdict::default();
        }
        _ => {}
    }
    match &attempt.size {
        Size::Uncounted { apps } => judge.generator(apps),
        Size::Apps { apps, .. } if attempt.cause == Cause::SetDeletion => judge.set_deletion(apps),
        Size::Apps { apps, count } => judge.pruned_apps(apps, *count),
        // What a sync creates while its prune is held makes the app larger, and must not end the hold.
        Size::Objects { is_most: false, .. } if judge.own_state() != Some(State::Held) => Verdict::default(),
        Size::Objects { objects, total, .. } => judge.hold_batch(&format!(
            "this sync of {} prunes {} of its {total} objects, more than deletions.objects ({})",
            attempt.owner.id(),
            objects.len(),
            limits.objects
        )),
        Size::Unknown { may_be_replaced } => judge.unknown(*may_be_replaced),
    }
}

struct Judge<'a> {
    attempt: &'a Attempt,
    standing: &'a Standing,
    limits: DeletionSettings,
    now: Timestamp,
}

impl Judge<'_> {
    fn is_approved(&self, row: &Row) -> bool {
        row.state == State::Approved && between(row.time, self.now) < EXPIRY
    }

    fn own_state(&self) -> Option<State> {
        self.standing.own.as_ref().map(|row| row.state)
    }

    fn pass(&self) -> Verdict {
        let is_app = self.attempt.target.object.is_application();
        Verdict {
            refusal: None,
            note: Some(Note::Own(State::Passed)).filter(|_| is_app),
        }
    }

    fn refuse(why: &str, note: Option<Note>) -> Verdict {
        Verdict {
            refusal: Some(format!("driftgate holds this deletion: {why}")),
            note,
        }
    }

    fn hold(&self, why: &str, note: Option<Note>) -> Verdict {
        Self::refuse(
            &format!("{why}. If that is meant: {}", approve_command(&self.attempt.owner)),
            note,
        )
    }

    fn hold_batch(&self, why: &str) -> Verdict {
        let unless_listed = |state| Some(Note::Batch(state)).filter(|_| self.own_state() != Some(state));
        if self.attempt.is_observed {
            Verdict {
                refusal: None,
                note: unless_listed(State::Observed),
            }
        } else {
            self.hold(why, unless_listed(State::Held))
        }
    }

    /// How many apps, other than these, count towards the limit. A hold does not slide out of its minute.
    fn released_beside(&self, apps: &[Target]) -> usize {
        let start = self.standing.refused.map_or(self.now, |refused| refused.first);
        let start = self
            .standing
            .own
            .iter()
            .filter(|row| row.state.is_refused())
            .fold(start, |start, row| start.min(row.since));
        let uids: BTreeSet<_> = apps.iter().map(|app| &app.uid).collect();
        let counts = |row: &&Row| row.time >= before(start, WINDOW) && !uids.contains(&row.target.uid);
        self.standing.released.iter().filter(counts).count()
    }

    fn too_many_apps(&self, verb: &str, count: usize) -> String {
        format!(
            "{} {verb} {} within a minute, more than deletions.apps ({})",
            self.attempt.owner.object.key(),
            counted(count, "app"),
            self.limits.apps
        )
    }

    fn generator(&self, all_apps: &[Target]) -> Verdict {
        let allowed = self.limits.apps as usize;
        let is_own_listed = all_apps.contains(&self.attempt.target);
        if all_apps.len() + usize::from(!is_own_listed) + self.released_beside(all_apps) <= allowed {
            return self.pass();
        }
        let earlier = self.standing.own.as_ref().filter(|row| row.state.is_refused());
        let refused = self.standing.refused.map_or(0, |refused| refused.count);
        let count = refused + usize::from(earlier.is_none()) + self.released_beside(&[]);
        if count > allowed && self.attempt.is_observed {
            return Verdict {
                refusal: None,
                note: Some(Note::Own(State::Observed)),
            };
        }
        if count > allowed {
            return self.hold(&self.too_many_apps("drops", count), Some(Note::Own(State::Held)));
        }
        // The controller tries every DELETE in each pass, so by a retry all of them have been counted.
        let is_retry = earlier.is_some_and(|row| between(row.time, self.now) <= MAX_TIME_TO_RETRY);
        let is_quiet = self
            .standing
            .refused
            .is_some_and(|refused| between(refused.last, self.now) >= QUIET_TIME);
        if self.attempt.is_observed || (is_retry && is_quiet) {
            return self.pass();
        }
        let why = format!(
            "it needs a few seconds to count the apps that {} drops",
            self.attempt.owner.object.key()
        );
        Self::refuse(&why, Some(Note::Own(State::Waiting)))
    }

    fn set_deletion(&self, apps: &[Target]) -> Verdict {
        let approved = self.standing.released.iter().filter(|row| self.is_approved(row));
        let approved: BTreeSet<_> = approved.map(|row| &row.target.uid).collect();
        if self.attempt.batch().iter().all(|app| approved.contains(&app.uid)) {
            return Verdict::default();
        }
        self.hold_batch(&format!(
            "{} would go with {}, more than deletions.apps ({})",
            counted(apps.len(), "app"),
            self.attempt.owner.object.key(),
            self.limits.apps
        ))
    }

    fn pruned_apps(&self, apps: &[Target], count: usize) -> Verdict {
        let count = count + self.released_beside(apps);
        if count <= self.limits.apps as usize {
            self.pass()
        } else {
            self.hold_batch(&self.too_many_apps("prunes", count))
        }
    }

    fn unknown(&self, may_be_replaced: bool) -> Verdict {
        let was_refused = self.own_state().is_some_and(State::is_refused);
        if self.attempt.is_observed || (may_be_replaced && !was_refused) {
            return Verdict::default();
        }
        let why = format!(
            "the last comparison of {} does not prune this object, so the sync may be of another revision",
            self.attempt.owner.id()
        );
        if self.attempt.deleter.retries {
            Self::refuse(&format!("{why}. It passes once the two agree"), None)
        } else {
            self.hold(
                &format!("{why}. Refresh the app, and sync again"),
                Some(Note::Own(State::Held)),
            )
        }
    }
}
