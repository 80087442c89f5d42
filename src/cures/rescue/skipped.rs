//! After an operation during which git moved: have Argo CD see the commit again, if auto-sync has skipped it.
//!
//! Some releases start a sync only in the comparison that first sees a commit. If an operation is running then, they
//! never do.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::plan::{Rescue, RescueKind, abbreviate, refresh};
use super::stuck_sync::StuckSync;
use crate::argocd::{Application, SyncStatus};
use crate::time::after;

/// For auto-sync to start by itself. A commit that shows this soon after an operation may have been seen during it.
pub const GRACE: Duration = Duration::from_secs(5);

/// An operation during which git moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Behind {
    pub started: Timestamp,
    /// Rescue has terminated it, for a newer revision or source.
    pub is_overtaken: bool,
}

impl Behind {
    /// What to keep of an app that has changed. Nothing in its status says when a commit was first seen.
    pub fn track(earlier: Option<Self>, app: &Application, now: Timestamp) -> Option<Self> {
        let state = app.state.as_ref()?;
        let started = state.started_at?;
        let earlier = earlier.filter(|earlier| earlier.started == started);
        let is_overtaken = earlier.is_some_and(|earlier| earlier.is_overtaken);
        if app.automated.is_none() || state.operation.sync.is_local() || !(is_overtaken || app.has_unsynced_commits()) {
            return None;
        }
        let is_over = app.operation.is_none() && state.finished_at.is_none_or(|end| now >= after(end, GRACE));
        if !is_over {
            Some(Self { started, is_overtaken })
        } else if app.sync == SyncStatus::Synced {
            // The commit has changed nothing in this app.
            None
        } else {
            earlier
        }
    }
}

/// Whether auto-sync may have skipped a commit that it should have taken. A person's termination stands.
pub fn may_be_skipped(stuck: &StuckSync, behind: Behind) -> bool {
    stuck.may_skip_a_seen_commit() && (behind.is_overtaken || !stuck.was_terminated())
}

/// With no revision on record, the next comparison takes the commit for a new one, under all of auto-sync's checks.
pub fn compare_again(stuck: &StuckSync) -> Rescue {
    let app = &stuck.app;
    let field = if app.multi_source { "revisions" } else { "revision" };
    let edits = [
        json!({"op": "remove", "path": format!("/status/sync/{field}")}),
        refresh(stuck),
    ];
    let description = format!(
        "auto-sync skipped {}, which came during the last sync, so Argo CD compares it again",
        abbreviate(&app.revisions)
    );
    Rescue::new(RescueKind::Commit, app, edits, description)
}
