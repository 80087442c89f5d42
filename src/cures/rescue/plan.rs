//! Which operations may be rescued at all, and what a rescue consists of.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::argocd::{Application, OperationState, Phase, Project, ResourceKey, SyncStatus};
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
}

impl RescueKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Revision => "revision",
            Self::Filter => "filter",
            Self::Rearm => "rearm",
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    BetweenRetries { started: Timestamp, failed: Timestamp },
    AfterLastRetry { failed: Timestamp },
}

/// Where an app's operation is stuck, or else what to do instead. It needs only the view, so most apps cost no GET.
pub fn stage_to_rescue(app: &Application, project: Option<&Project>, now: Timestamp) -> Result<Stage, Step> {
    let stage = stage(app).ok_or(Step::Rest)?;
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

/// Whether the last operation has failed at least once, and not succeeded since.
pub fn is_failing(app: &Application) -> bool {
    let has_failed = |state: &OperationState| state.retry_count > 0 || state.phase == Phase::Failed;
    app.state
        .as_ref()
        .is_some_and(|state| state.phase != Phase::Succeeded && has_failed(state))
}

fn stage(app: &Application) -> Option<Stage> {
    let state = app.state.as_ref()?;
    let (started, failed) = state.started_at.zip(state.finished_at)?;
    let is_automated = state.operation.is_auto_sync() && !state.operation.sync.dry_run && app.automated.is_some();
    if !is_automated || !app.is_reconciled() {
        return None;
    }
    match (state.phase, &app.operation) {
        (Phase::Running, Some(operation)) if operation.is_auto_sync() => {
            Some(Stage::BetweenRetries { started, failed })
        }
        (Phase::Failed, None) if app.self_heals() && app.sync == SyncStatus::OutOfSync => {
            Some(Stage::AfterLastRetry { failed })
        }
        _ => None,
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
