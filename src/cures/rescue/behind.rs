//! Remembers that git moved while an operation ran, which the Application's status does not say afterwards.

use std::time::Duration;

use jiff::Timestamp;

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
