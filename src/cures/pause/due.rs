//! The steps that end a pause, which depend on nothing but the clock and the app's status.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::note::{Pause, Rollback, automated_path, short};
use crate::argocd::{Application, SyncStatus, names};
use crate::cures::request::whole_second;
use crate::fields::Path;
use crate::time::after;

/// With Argo CD down, a pause must still end. The write that ends it asks for another refresh.
pub(crate) const MAX_WAIT_FOR_COMPARISON: Duration = Duration::from_secs(45);

impl Pause {
    /// Why it is over by itself, in words that follow "The pause".
    pub(super) fn why_over(&self, app: &Application, now: Timestamp) -> Option<String> {
        if now >= self.end() {
            return Some("expired".into());
        }
        let rollback = self
            .rollback
            .as_ref()
            .filter(|rollback| rollback.refreshing.is_none())?;
        if is_compared(app) && app.revisions != rollback.from && rollback.not_before.is_none_or(|time| now >= time) {
            Some(format!("ended, since git has moved to {}", short(&app.revisions)))
        } else {
            None
        }
    }

    /// Whether Argo CD has looked at git since the pause was over, or has had its time.
    pub(super) fn may_resume(&self, app: &Application, now: Timestamp) -> bool {
        self.ending.is_some_and(|since| has_refreshed(app, since, now))
    }

    /// A commit from before the rollback, which Argo CD had not seen, must not end it. False if there is nothing to do.
    pub(super) fn learn_revision(&mut self, app: &Application, now: Timestamp) -> bool {
        let is_due = |rollback: &&mut Rollback| rollback.refreshing.is_some_and(|since| has_refreshed(app, since, now));
        let Some(rollback) = self.rollback.as_mut().filter(is_due) else {
            return false;
        };
        rollback.refreshing = None;
        if is_compared(app) {
            rollback.from.clone_from(&app.revisions);
        }
        true
    }
}

/// A comparison that fails gives the branch's name as the revision.
fn is_compared(app: &Application) -> bool {
    app.sync != SyncStatus::Unknown && !app.comparison_error && !app.revisions.is_empty()
}

fn has_refreshed(app: &Application, asked: Timestamp, now: Timestamp) -> bool {
    !app.refresh_requested() || now >= after(asked, MAX_WAIT_FOR_COMPARISON)
}

/// The merge patch that takes the step that is due, if one is. It needs no webhook, so a pause ends even while that is off.
pub(crate) fn due_patch(app: &Application, now: Timestamp) -> Option<Value> {
    let mut pause = Pause::noted(app)?;
    let mut patch = Value::Null;
    Path::of(["metadata", "resourceVersion"]).set(&mut patch, app.resource_version.as_str().into());
    if pause.learn_revision(app, now) {
        Path::annotation(names::PAUSED).set(&mut patch, pause.to_annotation().into());
        return Some(patch);
    }
    if pause.may_resume(app, now) {
        Path::annotation(names::PAUSED).set(&mut patch, Value::Null);
        if let Some(Value::Object(mut automated)) = pause.held.automated {
            automated.entry("enabled").or_insert(Value::Null);
            automated_path().set(&mut patch, automated.into());
        }
    } else if pause.ending.is_none() && pause.why_over(app, now).is_some() {
        pause.ending = Some(whole_second(now));
        Path::annotation(names::PAUSED).set(&mut patch, pause.to_annotation().into());
    } else {
        return None;
    }
    // A `hard` refresh that somebody has asked for stays one.
    if !app.refresh_requested() {
        Path::annotation(names::REFRESH).set(&mut patch, "normal".into());
    }
    Some(patch)
}
