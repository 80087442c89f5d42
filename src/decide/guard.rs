//! The guard: whether to allow drift, warn of it or deny it. See `docs/guard.md`.

use super::drift::Drift;
use super::guard_messages::{self, Message};
use super::guards::{AppGuard, Guards, namespace};
use super::holders::{self, Held};
use crate::admission::{Verb, Write};
use crate::config::{FullConfig, FullGuardMode};
use crate::cures::unlock::Unlock;
use crate::entry::{DriftKind, DriftKinds};

pub(super) enum Judgement {
    Allowed {
        /// On whose authority it passes `deny` or `strict`, for the record.
        exemption: Option<String>,
        warnings: Vec<String>,
    },
    Denied {
        why: String,
    },
}

pub(super) fn judge(write: &Write, drift: &Drift, guards: &Guards, config: &FullConfig) -> Judgement {
    let mut exemption = None;
    if !write.writer.is_guarded() {
        let warnings = Vec::new();
        return Judgement::Allowed { exemption, warnings };
    }
    let kinds = drift.kinds();
    let message = |guard| Message {
        write,
        drift,
        guards,
        guard,
    };
    if !must_pass(write, drift, guards) {
        for guard in objecting(guards, kinds) {
            match find_exemption(write, guard, guards) {
                Some(found) => exemption = Some(found),
                None => {
                    return Judgement::Denied {
                        why: message(guard).denial(),
                    };
                }
            }
        }
        match judge_holder(write, config) {
            Ok(found) => exemption = exemption.or(found),
            Err(why) => return Judgement::Denied { why },
        }
    }

    let mut warning = guards.manager.iter().chain(&guards.own);
    let warning = warning.find(|guard| guard.settings.mode() >= FullGuardMode::Warn && is_about(guard, guards, kinds));
    let mut warnings = warning.map(|guard| message(guard).warnings()).unwrap_or_default();
    warnings.extend(holder_warning(write, config));
    Judgement::Allowed { exemption, warnings }
}

pub(super) fn may_deny(write: &Write, guards: &Guards) -> bool {
    let mut all = guards.manager.iter().chain(&guards.own);
    write.writer.is_guarded() && all.any(|guard| guard.settings.mode() >= FullGuardMode::Deny)
}

fn is_own(guard: &AppGuard, guards: &Guards) -> bool {
    guards.own.as_ref().is_some_and(|own| std::ptr::eq(own, guard))
}

/// A parent does not mind how its child is synced. And a child's own mode counts for what its parent declares only if
/// that mode is `strict`.
fn is_about(guard: &AppGuard, guards: &Guards, kinds: DriftKinds) -> bool {
    let others = match (is_own(guard, guards), guard.settings.mode()) {
        (false, _) => DriftKind::LocalSync.into(),
        (true, FullGuardMode::Strict) => DriftKinds::default(),
        (true, _) => DriftKinds::from_iter([DriftKind::Changed, DriftKind::Added, DriftKind::Deleted]),
    };
    !kinds.without(others).is_empty()
}

/// The guards whose mode refuses drift of these kinds.
fn objecting<'g, 'a>(guards: &'g Guards<'a>, kinds: DriftKinds) -> impl Iterator<Item = &'g AppGuard<'a>> {
    guards
        .manager
        .iter()
        .chain(&guards.own)
        .filter(move |guard| match guard.settings.mode() {
            FullGuardMode::Audit | FullGuardMode::Warn => false,
            FullGuardMode::Deny => kinds.has_any_of(DriftKinds::DECLARED) && !is_own(guard, guards),
            FullGuardMode::Strict => is_about(guard, guards, kinds),
        })
}

/// Denying these could lock a cluster, or leave it unable to delete something.
fn must_pass(write: &Write, drift: &Drift, guards: &Guards) -> bool {
    let own_namespace = &write.config().namespace;
    let only_finalizers = drift.whole.is_none()
        && drift.records.is_empty()
        && !drift.paths.is_empty()
        && drift
            .paths
            .iter()
            .all(|departure| departure.path.is_under(&["metadata", "finalizers"]));
    // The parameters of the app that installs driftgate are how it is mended.
    let installs_driftgate = guards
        .own
        .as_ref()
        .is_some_and(|own| own.app.destination.namespace == *own_namespace);
    only_finalizers
        || write.subject.meta.terminating
        || namespace(write) == own_namespace
        || (installs_driftgate && !drift.kinds().has_any_of(DriftKinds::DECLARED))
}

/// An unlock, or the user's break-glass group. A child's unlock lifts its parent's guard from that one child.
fn find_exemption(write: &Write, guard: &AppGuard, guards: &Guards) -> Option<String> {
    let mut apps = [guard].into_iter().chain(&guards.own).map(|guard| guard.app);
    if let Some(Unlock { by, reason, .. }) = apps.find_map(|app| Unlock::active(app, write.now)) {
        return Some(format!("Allowed by the unlock of {by}: {reason}"));
    }
    let mut groups = write.request.user_info.groups.iter();
    let group = groups.find(|group| guard.settings.is_break_glass_group(group))?;
    Some(format!("Allowed for the break-glass group {group}"))
}

/// `strict` refuses a person's deletion of what holds an app's objects. Gives the exemption, or else the denial.
fn judge_holder(write: &Write, config: &FullConfig) -> Result<Option<String>, String> {
    let mut exemption = None;
    // A deletion names no field manager, so a pipeline cannot be told from an operator.
    if !write.is_by_person() {
        return Ok(None);
    }
    for held in holders::held(write) {
        let guard = AppGuard::new(held.app, held.namespace, config);
        let is_allowed = guard.rules_for(write).any(|rule| rule.paths.is_empty());
        if guard.settings.mode() == FullGuardMode::Strict && !is_allowed {
            let found = find_exemption(write, &guard, &Guards::default());
            exemption = Some(found.ok_or_else(|| guard_messages::holder_denial(&guard, held.count))?);
        }
    }
    Ok(exemption)
}

/// Tells a person how many managed objects go with what they delete.
fn holder_warning(write: &Write, config: &FullConfig) -> Option<String> {
    if write.request.operation != Verb::Delete || !write.is_by_person() {
        return None;
    }
    let held = holders::held(write);
    let warns = |held: &Held| AppGuard::new(held.app, held.namespace, config).settings.mode() >= FullGuardMode::Warn;
    Some(guard_messages::holder_warning(&held)).filter(|_| held.iter().any(warns))
}
