//! Stamps that have no note, because driftgate 0.1.0 wrote none. This works out the note that they would have had.
//!
//! It may take something of Argo CD's own for a stamp. The cost is that a dropped field which fails the test is kept.

use serde_json::Value;

use super::note::{NotedManager, StampNote};
use super::rules::RemovalRules;
use super::staleness::{is_installer, last_sync};
use super::view::ObjectView;
use super::{builtin, method, required, string_data};
use crate::argocd::{Declared, apply_record, names};
use crate::fields::{FieldSet, ManagedEntry, Object, Path, Tree};

/// For an object whose last-applied annotation is a stamp that the note says nothing of.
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
    note.declared_beyond_annotation = Declared::of(object).last_applied.unwrap_or_default();
    note.wrote_annotation = !was_applied_client_side;
}

/// 0.1.0 renamed a Secret's `stringData.k` to `data.k` in the Apply entry. That left no sign, so every key counts.
pub(super) fn add_secret_keys(note: &mut StampNote, view: &ObjectView) {
    if let Some(record) = apply_record(view.object) {
        let is_key = |path: &Path| string_data::is_secret_key(view.object, path);
        note.added_to_apply_entry.merge(
            &record
                .fields()
                .filtered(|path| is_key(path) && !view.protected.is_never_removed(path)),
        );
    }
}

/// 0.1.0 gave the Apply entry of an object that is always replaced its map keys and list items.
pub(super) fn add_replaced(note: &mut StampNote, view: &ObjectView, rules: &RemovalRules) {
    let object = view.object;
    if let Some(record) = apply_record(object)
        && method::is_replaced(rules.app, object)
    {
        let is_stamped = |path: &Path| builtin::is_map_key(path) || builtin::is_item(path);
        note.added_to_apply_entry.merge(
            &record
                .fields()
                .filtered(|path| is_stamped(path) && !view.protected.is_never_removed(path)),
        );
    }
}

/// 0.1.0 took the declared paths from whoever installed the object. The sign is an installer that shares none of
/// them with the Apply entry.
pub(super) fn add_installers(note: &mut StampNote, view: &ObjectView, rules: &RemovalRules) {
    let Some(record) = apply_record(view.object).map(ManagedEntry::fields) else {
        return;
    };
    let declared = Declared::of_paths(record.clone(), view.object);
    let takeable = record.filtered(|path| view.get(path).is_some() && !view.protected.is_never_removed(path));
    let is_value = |path: &Path| view.tree.at(path).is_some_and(Tree::is_leaf) && !builtin::is_key_field(path);
    for entry in &view.object.meta.managed_fields {
        let is_listed = entry.subresource.is_empty() && rules.stale_managers.matches(&entry.manager);
        let values = entry
            .fields()
            .filtered(|path| is_value(path) && !view.protected.covers(path))
            .paths();
        if !is_listed || !has_installed(entry, view) || values.iter().any(|path| declared.contains(path)) {
            continue;
        }
        let has_own_values = values
            .iter()
            .any(|path| !path.is_under(&["metadata"]) && !view.is_default(path));
        // Beside a partial manifest, what Argo CD owns alone is most often what it added.
        let mut taken = takeable.filtered(|path| !has_own_values || required::is_required(view, path));
        taken.merge(&mistaken_for_defaults(view));
        let mut noted = NotedManager {
            taken,
            left: entry.fields().clone(),
            ..NotedManager::of(entry)
        };
        if !is_before_last_sync(entry, view.object) {
            // It has written since the stamp, whenever that was made.
            noted.time.clear();
        }
        note.managers.push(noted);
    }
}

/// Whether this manager wrote the whole object before Argo CD did, and did not merely add a label afterwards.
fn has_installed(entry: &ManagedEntry, view: &ObjectView) -> bool {
    const MARKS: [&str; 3] = [
        "meta.helm.sh/",
        "helm.toolkit.fluxcd.io/",
        "kustomize.toolkit.fluxcd.io/",
    ];
    let is_creator =
        entry.time.is_some() && entry.time == view.object.metadata("creationTimestamp").and_then(Value::as_str);
    let is_sign_of_install = |path: &Path| {
        let is_mark = builtin::last_field(path).is_some_and(|key| MARKS.iter().any(|mark| key.starts_with(mark)));
        is_mark || (view.get(path).is_some() && view.is_default(path))
    };
    let is_earlier = is_before_last_sync(entry, view.object);
    is_installer(&entry.manager)
        && (is_creator || (is_earlier && entry.fields().paths().iter().any(is_sign_of_install)))
}

fn is_before_last_sync(entry: &ManagedEntry, object: &Object) -> bool {
    entry.time.is_some() && entry.time <= last_sync(object)
}

/// 0.1.0 took the fields that have a default whatever their value, and so left them with no owner.
fn mistaken_for_defaults(view: &ObjectView) -> FieldSet {
    let is_owned = |path: &Path| {
        view.object
            .meta
            .managed_fields
            .iter()
            .any(|entry| entry.fields().covers(path, view.shape))
    };
    let has_default = |path: &Path| {
        view.get(&path.parent())
            .and_then(|parent| crate::fields::default_at(path, parent))
            .is_some()
    };
    let leaves = view.tree.leaves(&Path::default()).into_iter().map(|(path, _)| path);
    leaves
        .filter(|path| has_default(path) && !view.is_custom(path) && !view.is_default(path) && !is_owned(path))
        .collect()
}
