//! The circuit breaker, which stops removals for an object that they keep OutOfSync or whose syncs keep failing.
//!
//! Its state is an annotation on the object, where every replica reads it from the review.

use super::method::SyncMethod;
use crate::admission::Write;
use crate::argocd::{Application, Declared, Phase, SyncStatus, names};
use crate::fields::{Difference, Object, Shape, diff};

/// How many syncs in a row found the object OutOfSync and changed nothing.
pub const IDLE_SYNCS: &str = "driftgate.io/idle-syncs";
/// `off` exempts the object that has it.
pub const SWITCH: &str = "driftgate.io/removals";

pub(super) const MAX_IDLE_SYNCS: u32 = 3;
/// A refused write stores no count. After this many retries, a prune may be why the sync fails.
pub(super) const MAX_RETRIES: u32 = 3;

/// YAML turns an unquoted `off` into `false`, so every value but these two counts as off.
pub(super) fn is_switched_off(object: &Object) -> bool {
    object
        .annotation(SWITCH)
        .is_some_and(|value| !matches!(value, "on" | "true"))
}

pub(super) fn idle_syncs(object: &Object) -> u32 {
    object
        .annotation(IDLE_SYNCS)
        .and_then(|count| count.parse().ok())
        .unwrap_or_default()
}

pub(super) fn is_open(object: &Object) -> bool {
    idle_syncs(object) >= MAX_IDLE_SYNCS
}

pub(super) fn retries(app: &Application) -> u32 {
    app.state
        .as_ref()
        .filter(|state| state.phase == Phase::Running)
        .map_or(0, |state| state.retry_count)
}

/// Whether Argo CD wrote the object to bring it into sync, and found nothing to change.
///
/// A retry writes every object again, whichever one failed. A Replace wipes what others added, which is no progress.
pub(super) fn is_idle(write: &Write, app: &Application, method: SyncMethod, old: &Object, new: &Object) -> bool {
    let is_out_of_sync = app
        .resources
        .get(write.key())
        .is_some_and(|listed| listed.status == SyncStatus::OutOfSync);
    if !is_out_of_sync || retries(app) > 0 {
        return false;
    }
    let declared = Declared::of(old).union().into_owned();
    let is_wiped = |change: &Difference| {
        let is_record = change.path.as_annotation() == Some(names::LAST_APPLIED);
        method == SyncMethod::Replace && change.after.is_none() && (is_record || !declared.touches(&change.path))
    };
    diff(Some(old), new, &Shape::of([old, new])).iter().all(is_wiped)
}
