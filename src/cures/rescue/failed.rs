//! After the last retry: let auto-sync start again, if what stopped it has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::plan::{Counter, Rescue, RescueKind, Step, list_first_few, namespace_key, refresh, would_empty};
use super::stuck_sync::{NamespaceRefusal, StuckSync};
use crate::argocd::{Application, Apps, Phase, SyncStatus};
use crate::time::{after, between};

/// For each Application and revision. A re-armed sync runs hooks and has a fresh budget of retries.
const MAX_REARMS: u32 = 2;
/// What stopped a sync is looked at again after a tenth of the time since the failure, within these limits.
const MIN_POLL: Duration = Duration::from_secs(1);
const MAX_POLL: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceState {
    Active,
    Absent,
    /// Terminating, or not known to be anything else.
    Unready,
}

/// What the Applications say of a namespace, for a cluster where it cannot be read.
pub fn infer_namespace_state(namespace: &str, app: &Application, apps: &Apps) -> NamespaceState {
    let status_in = |app: &Application| app.resources.get(namespace_key(namespace)).map(|listed| listed.status);
    let started = app.state.as_ref().and_then(|state| state.started_at);
    // A terminating Namespace reads Synced too, so its owner must have synced since.
    let has_restored = |owner: &Application| {
        let is_same_cluster =
            app.destination.server == owner.destination.server && app.destination.name == owner.destination.name;
        is_same_cluster
            && owner
                .state
                .as_ref()
                .is_some_and(|state| state.phase == Phase::Succeeded && state.finished_at >= started)
            && status_in(owner) == Some(SyncStatus::Synced)
    };
    match status_in(app) {
        Some(SyncStatus::OutOfSync) => NamespaceState::Absent,
        None if apps.iter().any(|owner| has_restored(owner)) => NamespaceState::Active,
        _ => NamespaceState::Unready,
    }
}

/// `namespaces` has the state of each namespace that the last attempt failed on.
pub fn step(stuck: &StuckSync, failed: Timestamp, namespaces: &BTreeMap<&str, NamespaceState>, now: Timestamp) -> Step {
    if !may_be_rearmed(stuck) {
        return Step::Rest;
    }
    let mut reasons = Vec::new();
    for (namespace, refusal) in stuck.failed_namespaces() {
        match (namespaces.get(namespace), refusal) {
            (Some(NamespaceState::Active), _) => reasons.push(format!("Namespace {namespace} is back")),
            (Some(NamespaceState::Absent), NamespaceRefusal::Terminating) if creates(&stuck.app, namespace) => {
                reasons.push(format!("Namespace {namespace} has finished terminating"));
            }
            // The self-heal left the Namespace out, which is given as the reason below.
            (Some(NamespaceState::Absent), _)
                if stuck.missed().any(|listed| listed.key == namespace_key(namespace)) => {}
            // Another sync would fail the same way, and use up a re-arm.
            _ => return poll(failed, now),
        }
    }
    let missed: Vec<_> = stuck.missed().map(|listed| listed.key).collect();
    if !missed.is_empty() {
        reasons.insert(0, format!("the failed self-heal left out {}", list_first_few(&missed)));
    }
    if reasons.is_empty() {
        Step::Rest
    } else {
        Step::Write(rearm(RescueKind::Rearm, stuck, &list_first_few(&reasons)).counted_by(counter(&stuck.app)))
    }
}

pub fn may_be_rearmed(stuck: &StuckSync) -> bool {
    // Only a termination ends an operation with retries to spare, whatever message it leaves.
    !stuck.was_terminated() && stuck.is_at_retry_limit() && !would_empty(&stuck.app)
}

pub fn counter(app: &Application) -> Counter {
    Counter {
        name: format!("rearm {} {}", app.uid, app.revisions.join(",")),
        limit: MAX_REARMS,
    }
}

pub fn poll(failed: Timestamp, now: Timestamp) -> Step {
    Step::WaitUntil(after(now, (between(failed, now) / 10).clamp(MIN_POLL, MAX_POLL)))
}

/// Whether a full sync of the app creates this namespace.
fn creates(app: &Application, namespace: &str) -> bool {
    app.resources
        .get(namespace_key(namespace))
        .is_some_and(|listed| !listed.requires_pruning)
        || (app.destination.namespace == namespace
            && app.sync_options.iter().any(|option| option == "CreateNamespace=true"))
}

/// With no failure on record, the next comparison starts a sync, under all of auto-sync's own checks.
pub fn rearm(kind: RescueKind, stuck: &StuckSync, reason: &str) -> Rescue {
    let edits = [
        json!({"op": "remove", "path": "/status/operationState"}),
        refresh(stuck),
    ];
    let description = format!("the failure is cleared so that auto-sync starts again, since {reason}");
    Rescue::new(kind, &stuck.app, edits, description)
}
