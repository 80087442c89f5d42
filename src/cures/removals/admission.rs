//! Picks out the writes that need removals, and applies the mode and the circuit breaker to them.

use super::breaker::{self, IDLE_SYNCS};
use super::check::KeepReason;
use super::edits::Edits;
use super::fast_path;
use super::method::SyncMethod;
use super::report::LedgerReport;
use super::rules::{RemovalRules, is_exempt};
use super::sync::SyncWrite;
use crate::admission::Write;
use crate::argocd::{AppId, Application, Declared};
use crate::config::{Cure, CureMode};
use crate::fields::{Object, SchemaNode};
use crate::k8s;

/// Another app that has this object: the one that this write takes it from, or one that declares it too.
///
/// All apps write under one manager's name, so the records that this write replaces may be the other app's. And what
/// this app drops, the other may still declare.
fn other_app(write: &Write, app: &Application, new: &Object) -> Option<AppId> {
    let marked_app = |object| {
        write
            .snapshot
            .settings
            .mark(object, &write.config().argocd_namespace)
            .map(|mark| mark.app)
    };
    if let Some(old) = write.old()
        && let Some(old_app) = marked_app(old)
        && let Some(new_app) = marked_app(new)
        && old_app != new_app
        && Declared::of(old).is_known()
    {
        return Some(old_app);
    }
    write.snapshot.other_app_declaring(write.key(), &app.id).cloned()
}

/// None unless this is a sync or a diff of Argo CD's that may need help.
fn method(write: &Write) -> Option<SyncMethod> {
    if !write.writer.sends_git() || !write.request.sub_resource.is_empty() {
        return None;
    }
    let new = write.request.object.as_ref()?;
    SyncMethod::of(write, write.app?, new).filter(|method| !fast_path::needs_no_help(*method, write.old(), new))
}

/// Whether removals need a CRD's schema for the kinds of this API group.
pub(crate) fn is_custom_group(group: &str) -> bool {
    !k8s::has_strategic_merge(group)
}

/// Whether [`decide`] may have something to do.
pub(crate) fn may_need_help(write: &Write) -> bool {
    method(write).is_some()
}

/// None if the write needs nothing.
pub(crate) fn decide(write: &Write, schema: Option<&SchemaNode>) -> Option<Edits> {
    let method = method(write)?;
    let app = write.app?;
    let new = write.request.object.as_ref()?;
    let nothing = Object::default();
    let old = write.old().unwrap_or(&nothing);
    let rules = RemovalRules {
        app,
        settings: &write.snapshot.settings,
        stale_managers: &write.config().removals.stale_managers,
        schema,
        other_app: other_app(write, app, new),
    };
    let sync = SyncWrite {
        rules: &rules,
        method,
        old,
        new,
    };
    let mode = write.config().mode(Cure::Removals, &app.subject(&new.meta.namespace));

    let edits = match mode {
        _ if is_exempt(old) || is_exempt(new) => {
            let mut edits = switched_off(write, &sync)?;
            // A Replace would wipe the annotation that holds the breaker open.
            if breaker::is_open(old) {
                edits.annotate(new, IDLE_SYNCS, old.annotation(IDLE_SYNCS).map(str::to_owned));
            }
            edits
        }
        CureMode::Off => switched_off(write, &sync)?,
        CureMode::Observe => {
            // Only the entries of this first pass are kept. The object is edited as if removals were off.
            let mut report = LedgerReport::observing(write, new);
            sync.edits(None, &mut report)?;
            let mut edits = switched_off(write, &sync)?;
            edits.entries.extend(report.entries);
            edits
        }
        CureMode::On => switched_on(write, &sync)?,
    };
    if edits.is_empty() { None } else { Some(edits) }
}

/// Takes back the stamps from when removals were on, and puts back what they have made this write delete.
fn switched_off(write: &Write, sync: &SyncWrite) -> Option<Edits> {
    let mut report = LedgerReport::new(write, sync.new);
    let mut edits = sync.edits(Some(KeepReason::SwitchedOff), &mut report)?;
    edits.entries = report.entries;
    Some(edits)
}

/// Prunes and stamps, unless this is the idle sync that opens the breaker.
fn switched_on(write: &Write, sync: &SyncWrite) -> Option<Edits> {
    let mut report = LedgerReport::new(write, sync.new);
    let mut edits = sync.edits(None, &mut report)?;
    if sync.method != SyncMethod::Diff {
        let is_idle = edits.stamp_adds_to_a_record
            && edits.removed.is_empty()
            && write
                .old()
                .is_some_and(|old| breaker::is_idle(write, sync.rules.app, sync.method, old, sync.new));
        let idle_syncs = if is_idle {
            Some(breaker::idle_syncs(sync.old) + 1)
        } else {
            None
        };
        if idle_syncs.is_some_and(|count| count >= breaker::MAX_IDLE_SYNCS) {
            report.entries.clear();
            report.breaker_opened();
            edits = switched_off(write, sync)?;
        }
        edits.annotate(sync.new, IDLE_SYNCS, idle_syncs.map(|count| count.to_string()));
    }
    edits.entries.extend(report.entries);
    Some(edits)
}
