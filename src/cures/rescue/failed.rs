//! After the last retry: let auto-sync start again, if what stopped it has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::case::{Case, Refusal};
use super::plan::{Kind, Rescue, Step, name_some, namespace_key, would_empty};
use crate::argocd::{Application, Apps, Phase, SyncStatus, names};
use crate::time::{after, between};

/// For each Application and revision. A re-armed sync runs hooks and has a fresh budget of retries.
pub const MAX_REARMS: u32 = 2;
/// A namespace is looked at again after a tenth of the time since the failure, within these limits.
const SHORTEST_POLL: Duration = Duration::from_secs(1);
const MAX_POLL: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Active,
    Absent,
    /// Terminating, or not known to be anything else.
    Unready,
}

/// What the Applications say of a namespace, for a cluster where it cannot be read.
pub fn infer_presence(namespace: &str, app: &Application, apps: &Apps) -> Presence {
    let status_in = |app: &Application| app.resources.get(namespace_key(namespace)).map(|listed| listed.status);
    let started = app.state.as_ref().and_then(|state| state.started_at);
    // A terminating Namespace reads Synced too, so its owner must have synced since.
    let has_restored = |owner: &Application| {
        let (here, there) = (&app.destination, &owner.destination);
        (&here.server, &here.name) == (&there.server, &there.name)
            && owner
                .state
                .as_ref()
                .is_some_and(|state| state.phase == Phase::Succeeded && state.finished_at >= started)
            && status_in(owner) == Some(SyncStatus::Synced)
    };
    match status_in(app) {
        Some(SyncStatus::OutOfSync) => Presence::Absent,
        None if apps.iter().any(|owner| has_restored(owner)) => Presence::Active,
        _ => Presence::Unready,
    }
}

/// `namespaces` has the presence of each of the case's refusing namespaces.
pub fn step(case: &Case, failed: Timestamp, namespaces: &BTreeMap<&str, Presence>, now: Timestamp) -> Step {
    // Only a termination ends an operation with retries to spare, whatever message it leaves.
    if case.was_terminated() || !case.is_at_retry_limit() || would_empty(&case.app) {
        return Step::Rest;
    }
    let mut reasons = Vec::new();
    for (namespace, refusal) in case.refusing_namespaces() {
        match (namespaces.get(namespace), refusal) {
            (Some(Presence::Active), _) => reasons.push(format!("Namespace {namespace} is back")),
            (Some(Presence::Absent), Refusal::Terminating) if creates(&case.app, namespace) => {
                reasons.push(format!("Namespace {namespace} has finished terminating"));
            }
            (Some(Presence::Absent), _) if case.missed().any(|listed| listed.key == namespace_key(namespace)) => {}
            // Another sync would fail the same way, and use up a re-arm.
            _ => return Step::WaitUntil(after(now, (between(failed, now) / 10).clamp(SHORTEST_POLL, MAX_POLL))),
        }
    }
    let missed: Vec<_> = case.missed().map(|listed| listed.key).collect();
    if !missed.is_empty() {
        reasons.insert(0, format!("the failed self-heal left out {}", name_some(&missed)));
    }
    if reasons.is_empty() {
        Step::Rest
    } else {
        Step::Write(rearm(case, &reasons))
    }
}

/// Whether a full sync of the app creates this namespace.
fn creates(app: &Application, namespace: &str) -> bool {
    app.resources
        .get(namespace_key(namespace))
        .is_some_and(|listed| !listed.requires_pruning)
        || (app.destination.namespace == namespace && app.sync_options.iter().any(|it| it == "CreateNamespace=true"))
}

/// With no failure on record, the next comparison starts a sync, under all of auto-sync's own checks.
fn rearm(case: &Case, reasons: &[String]) -> Rescue {
    let refresh = if case.has_annotations() {
        let path = format!("/metadata/annotations/{}", names::REFRESH.replace('/', "~1"));
        json!({"op": "add", "path": path, "value": "normal"})
    } else {
        json!({"op": "add", "path": "/metadata/annotations", "value": {names::REFRESH: "normal"}})
    };
    let edits = [json!({"op": "remove", "path": "/status/operationState"}), refresh];
    let account = format!(
        "the failure is cleared so that auto-sync starts again, since {}",
        name_some(reasons)
    );
    Rescue::new(Kind::Rearm, &case.app, edits, account)
}
