//! Which operations may be rescued at all, and what a rescue consists of.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::behind::{Behind, GRACE};
use super::stuck_sync::StuckSync;
use crate::argocd::{Application, Phase, Project, ResourceKey, SyncStatus, names};
use crate::cures::unlock::Unlock;
use crate::text::first_few;
use crate::time::after;

/// Sync windows open on the minute, and projects change without notice.
const WINDOW_POLL: Duration = Duration::from_secs(15);
const MAX_NAMED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RescueKind {
    /// The waiting operation takes a new revision or source.
    Revision,
    /// The waiting self-heal takes more resources.
    Filter,
    /// The failed operation is cleared, so that auto-sync starts again.
    Rearm,
    /// The same, after a refusal that may have ended.
    Refusal,
    /// The operation is terminated, so that auto-sync takes the revision that mends what it waits on.
    Stall,
    /// Argo CD is made to see a commit again.
    Commit,
}

impl RescueKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Revision => "revision",
            Self::Filter => "filter",
            Self::Rearm => "rearm",
            Self::Refusal => "refusal",
            Self::Stall => "stall",
            Self::Commit => "commit",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rescue {
    pub kind: RescueKind,
    /// A JSON patch of the Application.
    pub patch: Value,
    /// What changes and why. It follows "Rescued the sync:".
    pub description: String,
    pub counter: Option<Counter>,
}

/// A count of rescues that the ledger keeps, so that it outlives a restart and a change of leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    pub name: String,
    pub limit: u32,
}

impl Rescue {
    /// The patch sets the resourceVersion that was read, so the API server answers 409 if there is a newer one.
    pub fn new(
        kind: RescueKind,
        app: &Application,
        edits: impl IntoIterator<Item = Value>,
        description: String,
    ) -> Self {
        let lock = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": app.resource_version});
        Self {
            kind,
            patch: std::iter::once(lock).chain(edits).collect(),
            description,
            counter: None,
        }
    }

    pub fn counted_by(self, counter: Counter) -> Self {
        Self {
            counter: Some(counter),
            ..self
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing is due until the Application changes.
    Rest,
    WaitUntil(Timestamp),
    Refresh,
    Write(Rescue),
    /// A rescue would be due, but its counter has reached the limit.
    Capped(RescueKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting { started: Timestamp },
    BetweenRetries { started: Timestamp, failed: Timestamp },
    EndedBehindGit { behind: Behind, finished: Timestamp },
    AfterLastRetry { failed: Timestamp },
}

/// Where an app's operation is stuck, or else what to do instead. It needs only the view, so most apps cost no GET.
pub fn stage_to_rescue(
    app: &Application,
    behind: Option<Behind>,
    project: Option<&Project>,
    now: Timestamp,
) -> Result<Stage, Step> {
    let stage = stage(app, behind).ok_or(Step::Rest)?;
    if let Stage::EndedBehindGit { finished, .. } = stage
        && now < after(finished, GRACE)
    {
        return Err(Step::WaitUntil(after(finished, GRACE)));
    }
    // A pending refresh is about to change the status, and without a comparison the status says nothing.
    if app.refresh_requested() || app.comparison_error || app.sync == SyncStatus::Unknown {
        return Err(Step::Rest);
    }
    // An unlock means that somebody is fixing things by hand, which a sync would undo.
    if let Some(unlock) = Unlock::active(app, now) {
        return Err(Step::WaitUntil(unlock.until));
    }
    if !project.is_some_and(|project| project.allows_auto_sync(app, now)) {
        return Err(Step::WaitUntil(after(now, WINDOW_POLL)));
    }
    Ok(stage)
}

/// Whether the last operation is still running, or has failed.
pub fn is_unfinished(app: &Application) -> bool {
    app.state.as_ref().is_some_and(|state| state.phase != Phase::Succeeded)
}

fn stage(app: &Application, behind: Option<Behind>) -> Option<Stage> {
    let state = app.state.as_ref()?;
    let started = state.started_at?;
    if state.operation.sync.dry_run || app.automated.is_none() || !app.is_reconciled() {
        return None;
    }
    if let (Some(behind), Some(finished), None) = (behind, state.finished_at, &app.operation) {
        return Some(Stage::EndedBehindGit { behind, finished });
    }
    if !state.operation.is_auto_sync() {
        return None;
    }
    match (state.phase, &app.operation, state.finished_at) {
        (_, Some(operation), _) if !operation.is_auto_sync() => None,
        (Phase::Running, Some(_), None) if state.is_waiting => Some(Stage::Waiting { started }),
        (Phase::Running, Some(_), Some(failed)) => Some(Stage::BetweenRetries { started, failed }),
        (Phase::Failed, None, Some(failed)) if app.self_heals() && app.sync == SyncStatus::OutOfSync => {
            Some(Stage::AfterLastRetry { failed })
        }
        _ => None,
    }
}

/// What auto-sync would sync if it started now. Empty if it would not start.
pub fn due_for_sync(app: &Application) -> Vec<ResourceKey<'_>> {
    if would_empty(app) {
        return Vec::new();
    }
    let prunes = app.automated.is_some_and(|automated| automated.prune);
    let due = app
        .resources
        .out_of_sync()
        .filter(|listed| prunes || !listed.requires_pruning);
    due.map(|listed| listed.key).collect()
}

/// The edit that asks Argo CD for a refresh.
pub fn refresh(stuck: &StuckSync) -> Value {
    if stuck.has_annotations() {
        let path = PointerBuf::from_tokens(["metadata", "annotations", names::REFRESH]);
        json!({"op": "add", "path": path, "value": "normal"})
    } else {
        json!({"op": "add", "path": "/metadata/annotations", "value": {names::REFRESH: "normal"}})
    }
}

/// Auto-sync's own guard against pruning a whole app, which the controller does not apply to a running operation.
pub fn would_empty(app: &Application) -> bool {
    app.automated
        .is_some_and(|automated| automated.prune && !automated.allow_empty)
        && app.resources.iter().all(|listed| listed.requires_pruning)
}

pub fn namespace_key(name: &str) -> ResourceKey<'_> {
    ResourceKey {
        group: "",
        kind: "Namespace",
        namespace: "",
        name,
    }
}

/// The first few items, and how many more there are.
pub fn list_first_few(items: &[impl Display]) -> String {
    first_few(items.iter(), MAX_NAMED)
}

/// Commits are shortened as git does.
pub fn abbreviate(revisions: &[String]) -> String {
    let is_hash = |revision: &str| revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    let abbreviated: Vec<_> = revisions
        .iter()
        .map(|revision| match revision.get(..7) {
            Some(prefix) if is_hash(revision) => prefix,
            _ => revision,
        })
        .collect();
    abbreviated.join(",")
}
