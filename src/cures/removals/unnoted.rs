//! Stamps that have no note, because driftgate 0.1.0 wrote none. This works out the note that they would have had.
//!
//! It may take something of Argo CD's own for a stamp. The cost is that a dropped field which fails the test is kept.

use serde_json::Value;

use super::live::Live;
use super::note::{NotedManager, StampNote};
use super::{Rules, builtin, defaults, method, owners, required};
use crate::argocd::{Declared, apply_record, names};
use crate::fields::{FieldSet, ManagedEntry, Object, Path, Tree};

/// The entry that held a Secret's unowned keys. The note holds the map itself instead.
pub(super) const HOLDER: &str = "driftgate-holder";

/// Whether a listed manager of this name writes whole objects. kubectl's other commands change a field or two.
pub(super) fn is_installer(manager: &str) -> bool {
    !manager.starts_with("kubectl-") || matches!(manager, "kubectl-create" | "kubectl-client-side-apply")
}

/// The last-applied annotation is a stamp, and the note says nothing of it.
pub(super) fn add_annotation(note: &mut StampNote, object: &Object) {
    let has_entry = |manager: &str, is_apply: bool| {
        object
            .meta
            .managed_fields
            .iter()
            .any(|entry| entry.manager == manager && entry.is_apply() == is_apply)
    };
    // `repair` added to the annotation of an object that has only ever been applied client-side.
    let was_applied_client_side = has_entry(names::DRIFTGATE_MANAGER, false)
        && has_entry(names::SYNC_MANAGER, false)
        && !has_entry(names::SYNC_MANAGER, true)
        && !has_entry(names::CONTROLLER_MANAGER, false);
    note.last_applied = Declared::of(object).last_applied.unwrap_or_default();
    note.wrote_annotation = !was_applied_client_side;
}

/// A Secret's `stringData.k` was renamed to `data.k` in the Apply entry, and no trace of that is left.
pub(super) fn add_secret_keys(note: &mut StampNote, live: &Live) {
    if let Some(record) = apply_record(live.object) {
        let is_key = |path: &Path| builtin::as_string_data(live.object, path).is_some();
        note.applied.merge(
            &record
                .fields()
                .filtered(|path| is_key(path) && !live.protected.is_fixed(path)),
        );
    }
}

/// The Apply entry of an object that is always replaced was given its map keys and list items.
pub(super) fn add_replaced(note: &mut StampNote, live: &Live, rules: &Rules) {
    let object = live.object;
    if let Some(record) = apply_record(object).filter(|_| method::is_replaced(rules.app, object)) {
        let is_stamped = |path: &Path| builtin::is_map_key(path) || builtin::is_item(path);
        note.applied.merge(
            &record
                .fields()
                .filtered(|path| is_stamped(path) && !live.protected.is_fixed(path)),
        );
    }
}

/// The declared paths were taken from whoever installed the object. The trace is an installer that shares none.
pub(super) fn add_installers(note: &mut StampNote, live: &Live, rules: &Rules) {
    let Some(record) = apply_record(live.object).map(ManagedEntry::fields) else {
        return;
    };
    let declared = Declared::of_paths(record.clone(), live.object);
    let takeable = record.filtered(|path| live.get(path).is_some() && !live.protected.is_fixed(path));
    let is_value = |path: &Path| live.tree.at(path).is_some_and(Tree::is_leaf) && !builtin::is_key_field(path);
    for entry in &live.object.meta.managed_fields {
        let is_listed = entry.subresource.is_empty() && rules.stale_managers.matches(&entry.manager);
        let values = entry
            .fields()
            .filtered(|path| is_value(path) && !live.protected.holds(path))
            .paths();
        if !is_listed || !has_installed(entry, live) || values.iter().any(|path| declared.contains(path)) {
            continue;
        }
        let has_own_values = values
            .iter()
            .any(|path| !path.is_under(&["metadata"]) && !live.is_default(path));
        // Beside a partial manifest, what Argo CD owns alone is most often what it added.
        let mut taken = takeable.filtered(|path| !has_own_values || required::is_required(live, path));
        taken.merge(&mistaken_for_defaults(live));
        let mut noted = NotedManager {
            taken,
            left: entry.fields().clone(),
            ..NotedManager::of(entry)
        };
        if !is_before_last_sync(entry, live.object) {
            // It has written since the stamp, whenever that was made.
            noted.time.clear();
        }
        note.managers.push(noted);
    }
}

/// Whether this manager wrote the whole object before Argo CD did, and did not merely add a label afterwards.
fn has_installed(entry: &ManagedEntry, live: &Live) -> bool {
    const MARKS: [&str; 3] = [
        "meta.helm.sh/",
        "helm.toolkit.fluxcd.io/",
        "kustomize.toolkit.fluxcd.io/",
    ];
    let is_creator =
        entry.time.is_some() && entry.time == live.object.metadata("creationTimestamp").and_then(Value::as_str);
    let is_trace = |path: &Path| {
        let is_mark = builtin::last_field(path).is_some_and(|key| MARKS.iter().any(|mark| key.starts_with(mark)));
        is_mark || (live.get(path).is_some() && live.is_default(path))
    };
    let is_earlier = is_before_last_sync(entry, live.object);
    is_installer(&entry.manager) && (is_creator || (is_earlier && entry.fields().paths().iter().any(is_trace)))
}

fn is_before_last_sync(entry: &ManagedEntry, object: &Object) -> bool {
    entry.time.is_some() && entry.time <= owners::last_sync(object)
}

/// Fields that have a default were taken whatever their value, and so were left with no owner.
fn mistaken_for_defaults(live: &Live) -> FieldSet {
    let is_owned = |path: &Path| {
        live.object
            .meta
            .managed_fields
            .iter()
            .any(|it| it.fields().covers(path, live.shape))
    };
    let has_default = |path: &Path| {
        live.get(&path.parent())
            .and_then(|parent| defaults::of(path, parent))
            .is_some()
    };
    let leaves = live.tree.leaves(&Path::default()).into_iter().map(|(path, _)| path);
    leaves
        .filter(|path| has_default(path) && !live.is_custom(path) && !live.is_default(path) && !is_owned(path))
        .collect()
}
