//! The guard: whether to allow drift, warn of it or deny it. See `docs/guard.md`.

use super::drift::Drift;
use super::guard_messages::{addition_warning, denial, drift_warnings};
use crate::admission::Write;
use crate::argocd::Application;
use crate::config::GuardMode;
use crate::cures::unlock::Unlock;

pub(super) enum Judgement {
    Allowed {
        /// On whose authority it passes `deny`, for the record.
        exemption: Option<String>,
        warnings: Vec<String>,
    },
    Denied {
        why: String,
    },
}

pub(super) fn judge(write: &Write, drift: &Drift) -> Judgement {
    let Some((app, mode)) = mode(write).filter(|(_, mode)| *mode != GuardMode::Audit) else {
        return Judgement::Allowed {
            exemption: None,
            warnings: Vec::new(),
        };
    };
    let unlock = Unlock::active(app, write.now);
    let mut exemption = None;
    if mode == GuardMode::Deny && drift.is_drift() && !must_pass(write, drift) {
        exemption = find_exemption(write, unlock.as_ref());
        if exemption.is_none() {
            return Judgement::Denied {
                why: denial(write, app, drift),
            };
        }
    }

    let mut warnings = Vec::new();
    if drift.is_drift() {
        warnings.extend(drift_warnings(write, app, drift, unlock.as_ref()));
    }
    // An operator that adds fields would only fill its own log with this.
    if write.is_by_person() && !drift.additions.is_empty() {
        warnings.push(addition_warning(write, app, drift));
    }
    Judgement::Allowed { exemption, warnings }
}

pub(super) fn may_deny(write: &Write) -> bool {
    matches!(mode(write), Some((_, GuardMode::Deny)))
}

/// None if the guard has no say in this write.
fn mode<'a>(write: &Write<'a>) -> Option<(&'a Application, GuardMode)> {
    if !write.writer.is_guarded() {
        return None;
    }
    let app = write.app?;
    Some((app, write.config().guard_mode(&app.subject(namespace(write)))))
}

/// For scopes, a Namespace lies in itself.
fn namespace<'a>(write: &Write<'a>) -> &'a str {
    let meta = &write.subject.meta;
    if write.subject.is("", "Namespace") {
        &meta.name
    } else {
        &meta.namespace
    }
}

/// Denying these could lock a cluster, or leave it unable to delete something.
fn must_pass(write: &Write, drift: &Drift) -> bool {
    let only_finalizers = !drift.is_deletion
        && drift.tracking_and_records.is_empty()
        && drift
            .declared
            .iter()
            .all(|path| path.is_under(&["metadata", "finalizers"]));
    only_finalizers || write.subject.meta.terminating || namespace(write) == write.config().namespace
}

/// The app's unlock, or the user's break-glass group.
fn find_exemption(write: &Write, unlock: Option<&Unlock>) -> Option<String> {
    if let Some(Unlock { by, reason, .. }) = unlock {
        return Some(format!("Allowed by the unlock of {by}: {reason}"));
    }
    let break_glass = &write.config().guard.break_glass_groups;
    let group = write
        .request
        .user_info
        .groups
        .iter()
        .find(|group| break_glass.matches(group))?;
    Some(format!("Allowed for the break-glass group {group}"))
}
