//! The stamp of the last-applied annotation, by which Argo CD's client-side diff sees that git has dropped a field.
//!
//! kubectl deletes whatever the annotation has and a manifest lacks, and it deletes a map or a list whole. So a stamp
//! names no new map or list, except for an object that every sync replaces anyway.
//!
//! A Secret's keys are always safe to name, under `stringData`: the diff reads them as `data`, and kubectl deletes
//! nothing for them. The diff goes by the annotation's own `kind`, so a ConfigMap's keys are named in the same way.

use serde_json::{Map, Value, json};

use super::check::DeletionCheck;
use super::note::StampNote;
use super::stampable::StampCoverage;
use super::string_data::{self, data_path, is_data_key, string_data_path};
use super::view::ObjectView;
use super::{builtin, repeated, unnoted};
use crate::admission::MAX_ANNOTATION_BYTES;
use crate::argocd::{self, has_stamp, names};
use crate::fields::{FieldSet, Object, Path, Step, Tree};
use crate::k8s;

/// Left for annotations that are added after this one.
const HEADROOM: usize = 16 << 10;

/// Whether a webhook's stamp or `repair` wrote the annotation, and no apply has since.
pub(super) fn is_stamp(object: &Object) -> bool {
    let entries = &object.meta.managed_fields;
    let owns_it = |manager: &str| {
        entries
            .iter()
            .any(|entry| entry.manager == manager && entry.fields_text().contains(names::LAST_APPLIED))
    };
    if owns_it(names::SYNC_MANAGER) {
        return false;
    }
    // Argo CD's own has the tracking mark, even if it has lost its owner.
    let has_mark = object
        .annotation(names::LAST_APPLIED)
        .is_some_and(|text| text.contains(names::TRACKING_ID));
    owns_it(names::DRIFTGATE_MANAGER) || (!has_mark && has_stamp(object))
}

/// The object's note, without what it says of an annotation that has been replaced since.
pub(super) fn current_note(object: &Object) -> StampNote {
    let mut note = StampNote::of(object);
    if !is_stamp(object) {
        note.accounts_for_annotation = false;
        note.declared_beyond_annotation = FieldSet::EMPTY;
        note.wrote_annotation = false;
    } else if !note.accounts_for_annotation {
        unnoted::add_annotation(&mut note, object);
    }
    note
}

/// Whether this is a key that can be named under `stringData`.
pub(super) fn fits_under_string_data(view: &ObjectView, path: &Path) -> bool {
    // Argo CD would fail to compare a field that a Secret lacks, and would then do without the annotation.
    let is_plain_config_map = view.object.is("", "ConfigMap") && view.get(&Path::of(["binaryData"])).is_none();
    is_data_key(path) && (is_plain_config_map || view.object.is("", "Secret"))
}

/// The parts of `declared` that are live, lie within `coverage`, and pass the test.
pub(super) fn passing_paths(check: &DeletionCheck, declared: &FieldSet, coverage: StampCoverage) -> FieldSet {
    let mut found = Vec::new();
    collect_passing(check, &Path::default(), declared, coverage, &mut found);
    found.into_iter().collect()
}

fn collect_passing(
    check: &DeletionCheck,
    at: &Path,
    declared: &FieldSet,
    coverage: StampCoverage,
    found: &mut Vec<Path>,
) {
    let view = check.view;
    for (step, inner) in declared.children() {
        let path = at.join(step.clone());
        let Some(value) = view.tree.at(&path).filter(|value| !repeated::is_in(step, value.value)) else {
            continue;
        };
        let is_keyed = matches!(step, Step::Item(_));
        // A custom resource's list is patched whole.
        let is_whole_list = view.is_custom(&path) && value.value.is_array();
        let has_parts = is_keyed || (view.is_collection(&path) && !value.is_leaf() && !is_whole_list);
        let is_covered = match coverage {
            StampCoverage::Everything => true,
            StampCoverage::KeysAndItems => {
                builtin::is_built_in(view.object) && (builtin::is_map_key(&path) || builtin::is_item(&path))
            }
        };
        if (is_keyed || !has_parts) && is_covered && check.reason_to_keep(&path, inner).is_none() {
            found.push(path.clone());
        }
        if has_parts {
            collect_passing(check, &path, inner, coverage, found);
        }
    }
}

/// An annotation that names `paths` and nothing else, with the values that `git` gives them or else with none.
pub(super) fn manifest_naming(view: &ObjectView, paths: &FieldSet, git: Option<&Value>) -> Option<Value> {
    let object = view.object;
    // Argo CD hides the defaults in claim templates only as far as the annotation has the templates' whole shape.
    if object.is("apps", "StatefulSet") && view.get(&Path::of(["spec", "volumeClaimTemplates"])).is_some() {
        return None;
    }
    let git = match git {
        Some(git) if !object.is("", "Secret") => Some(Tree::of(git, view.shape)),
        _ => None,
    };
    let mut manifest = if paths.is_leaf() {
        json!({})
    } else {
        manifest_of(paths, &view.tree, git.as_ref())
    };
    let mut kind = &*object.kind;
    if paths.paths().iter().any(|path| fits_under_string_data(view, path)) {
        let keys = data_path()
            .remove(&mut manifest)
            .as_ref()
            .map(blank_keys)
            .unwrap_or_default();
        string_data_path().set(&mut manifest, keys);
        kind = "Secret";
    }
    let identity = json!({"apiVersion": object.api_version, "kind": kind, "metadata": {"name": object.meta.name}});
    json_patch::merge(&mut manifest, &identity);
    Some(manifest)
}

/// The same keys, with no values.
fn blank_keys(map: &Value) -> Value {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| (key.clone(), ""))
        .collect()
}

/// A manifest with just the paths in `set`. Items keep their order, because ignore rules may name them by index.
fn manifest_of(set: &FieldSet, view: &Tree, git: Option<&Tree>) -> Value {
    if set.is_leaf() {
        return git.map_or_else(|| "".into(), |git| git.value.clone());
    }
    let mut parts: Vec<_> = set
        .children()
        .filter_map(|(step, inner)| Some((step, inner, view.part(step)?)))
        .collect();
    parts.sort_by_key(|(.., part)| part.index);
    let mut fields = Map::new();
    let mut items = Vec::new();
    for (step, inner, part) in parts {
        let git = git.and_then(|git| git.part(step));
        match step {
            Step::Field(name) => drop(fields.insert(name.clone(), manifest_of(inner, part, git))),
            Step::Member(_) => items.push(part.value.clone()),
            Step::Item(key) => {
                let git = if inner.is_leaf() { None } else { git };
                let mut item = match manifest_of(inner, part, git) {
                    Value::Object(item) => item,
                    _ => Map::new(),
                };
                item.extend(key.to_item());
                item.retain(|name, value| name != "protocol" || value != k8s::defaults::PROTOCOL);
                items.push(item.into());
            }
        }
    }
    if view.value.is_array() {
        items.into()
    } else {
        fields.into()
    }
}

/// Argo CD's own annotation, without what `repair` has added to it. None if a stamp wrote all of it.
pub(super) fn unstamped(object: &Object, note: &StampNote) -> Option<Value> {
    if note.wrote_annotation {
        return None;
    }
    let mut manifest = argocd::last_applied(object)?;
    for path in note.declared_beyond_annotation.paths() {
        remove(&mut manifest, &path, object);
    }
    Some(manifest)
}

/// Removes a path under either name, and the map or list that this empties.
pub(super) fn remove(manifest: &mut Value, path: &Path, object: &Object) {
    for mut path in [path.clone()].into_iter().chain(string_data::alias(object, path)) {
        while path.remove(manifest).is_some() {
            path.pop();
            if !path.get(manifest).is_some_and(k8s::is_zero) {
                break;
            }
        }
    }
}

/// The annotation's text. None if the API server would refuse so many annotations.
pub(super) fn text(object: &Object, manifest: &Value) -> Option<String> {
    let annotations = object
        .metadata("annotations")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    let others = annotations.filter(|(key, _)| *key != names::LAST_APPLIED);
    let bytes: usize = others
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    let text = manifest.to_string();
    if bytes + text.len() + HEADROOM <= MAX_ANNOTATION_BYTES {
        Some(text)
    } else {
        None
    }
}

/// A patch reaches the API server's audit log, so an annotation that driftgate writes holds none of a Secret's values.
pub(super) fn hide_secret_values(manifest: &mut Value, object: &Object) {
    if !object.is("", "Secret") {
        return;
    }
    for map in [data_path(), string_data_path(), Path::of(["metadata", "annotations"])] {
        if let Some(values) = map.get_mut(manifest) {
            *values = blank_keys(values);
        }
    }
}
