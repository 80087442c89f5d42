//! What a write that comes from git tells of the drift whose values it leaves alone.

use super::changes::Changes;
use crate::admission::Write;
use crate::argocd::{self, Declared, names};
use crate::cures::overrides::NoteChange;
use crate::drift::{Edit, ObjectDrift, SyncEffect, application};
use crate::entry::DriftKind;
use crate::fields::{Object, Path};

/// The paths that it changes. Its values are git's, so they need no digests.
pub(super) fn edits(write: &Write, changes: &Changes, new: &Object) -> Vec<Edit> {
    let mut paths: Vec<_> = changes.paths.iter().map(|changed| changed.path.clone()).collect();
    if write.is_application() {
        paths.retain(|path| !path.is_under(&["spec"]));
        let in_spec = application::differences(write.subject, new);
        paths.extend(in_spec.into_iter().map(|difference| difference.path));
    }
    let redactor = write.redactor();
    let edit = |path: &Path| Edit {
        path: redactor.path(path),
        ..Edit::default()
    };
    paths.iter().map(edit).collect()
}

pub(super) fn of(write: &Write, changes: &Changes, new: &Object, known: &ObjectDrift) -> SyncEffect {
    let declared = Declared::of(new);
    let manifest = argocd::last_applied(new);
    let is_manifest_new = write.subject.annotation(names::LAST_APPLIED) != new.annotation(names::LAST_APPLIED);
    let note = NoteChange::of(write);
    // A Replace leaves no value that git lacks.
    let is_replace = write.app.is_some_and(|app| app.has_sync_option("Replace", new));

    let mut effect = SyncEffect {
        leaves_no_record: !declared.is_known() && write.manager == Some(names::SYNC_MANAGER),
        ..SyncEffect::default()
    };
    for (kind, path) in known.paths() {
        let live = new.get(path);
        let in_manifest = manifest.as_ref().and_then(|manifest| path.get(manifest));
        let is_declared = declared.covers(path, &changes.shape) || in_manifest.is_some();
        // A manager shares a field only if it has applied the same value. A new manifest that differed would have
        // changed the value.
        let is_gits_value = declared
            .applied
            .as_ref()
            .is_some_and(|applied| applied.covers(path, &changes.shape))
            || (is_declared && (is_manifest_new || in_manifest == live));
        let (was_kept, is_kept) = match note.as_ref().zip(application::within_source(path)) {
            Some((note, steps)) => (note.had(steps, live), note.has(steps, live)),
            None => (false, false),
        };
        let is_adopted = match live {
            _ if is_kept => false,
            Some(_) => is_gits_value || was_kept || is_replace,
            None => is_replace || (declared.is_known() && !is_declared),
        };
        if is_adopted {
            effect.adopted.push(path.clone());
        } else if kind == DriftKind::Changed && declared.is_known() && !is_declared {
            effect.dropped.push(path.clone());
        }
    }
    effect
}
