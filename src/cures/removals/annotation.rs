//! The stamp of the last-applied annotation, by which Argo CD's client-side diff sees that git has dropped a field.
//!
//! kubectl deletes whatever the annotation has and a manifest lacks, and it deletes a map or a list whole. So a stamp
//! names no new map or list, except for an object that every sync replaces anyway.
//!
//! A Secret's keys are always safe to name, under `stringData`: the diff reads them as `data`, and kubectl deletes
//! nothing for them. The diff goes by the annotation's own `kind`, so a ConfigMap's keys are named in the same way.

use serde_json::{Map, Value, json};

use super::check::Check;
use super::live::Live;
use super::note::StampNote;
use super::stampable::Reach;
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
        note.covers_annotation = false;
        note.last_applied = FieldSet::EMPTY;
        note.wrote_annotation = false;
    } else if !note.covers_annotation {
        unnoted::add_annotation(&mut note, object);
    }
    note
}

/// Whether this is a key that can be named under `stringData`.
pub(super) fn is_safe_key(live: &Live, path: &Path) -> bool {
    // Argo CD would fail to compare a field that a Secret lacks, and would then do without the annotation.
    let is_plain_config_map = live.object.is("", "ConfigMap") && live.get(&Path::of(["binaryData"])).is_none();
    path.is_under(&["data"]) && path.steps().len() == 2 && (is_plain_config_map || live.object.is("", "Secret"))
}

/// The parts of `declared` that are live, within `reach`, and pass the test.
pub(super) fn passing(check: &Check, declared: &FieldSet, reach: Reach) -> FieldSet {
    let mut found = Vec::new();
    collect(check, &Path::default(), declared, reach, &mut found);
    found.into_iter().collect()
}

fn collect(check: &Check, at: &Path, declared: &FieldSet, reach: Reach, found: &mut Vec<Path>) {
    let live = check.live;
    for (step, inner) in declared.children() {
        let path = at.join(step.clone());
        let Some(value) = live.tree.at(&path).filter(|value| !repeated::is_in(step, value.value)) else {
            continue;
        };
        let is_keyed = matches!(step, Step::Item(_));
        // A custom resource's list is patched whole.
        let is_whole_list = live.is_custom(&path) && value.value.is_array();
        let has_parts = is_keyed || (live.is_collection(&path) && !value.is_leaf() && !is_whole_list);
        let is_in_reach = match reach {
            Reach::Everything => true,
            Reach::KeysAndItems => {
                builtin::is_built_in(live.object) && (builtin::is_map_key(&path) || builtin::is_item(&path))
            }
        };
        if (is_keyed || !has_parts) && is_in_reach && check.reason_to_keep(&path, inner).is_none() {
            found.push(path.clone());
        }
        if has_parts {
            collect(check, &path, inner, reach, found);
        }
    }
}

/// An annotation that names `paths` and nothing else, with the values that `git` gives them or else with none.
pub(super) fn naming(live: &Live, paths: &FieldSet, git: Option<&Value>) -> Option<Value> {
    let object = live.object;
    // Argo CD hides the defaults in claim templates only as far as the annotation has the templates' whole shape.
    if object.is("apps", "StatefulSet") && live.get(&Path::of(["spec", "volumeClaimTemplates"])).is_some() {
        return None;
    }
    let git = git
        .filter(|_| !object.is("", "Secret"))
        .map(|git| Tree::of(git, live.shape));
    let mut manifest = if paths.is_leaf() {
        json!({})
    } else {
        skeleton(paths, &live.tree, git.as_ref())
    };
    let mut kind = &*object.kind;
    if paths.paths().iter().any(|path| is_safe_key(live, path)) {
        let keys = Path::of(["data"])
            .remove(&mut manifest)
            .as_ref()
            .map(blank_keys)
            .unwrap_or_default();
        Path::of(["stringData"]).set(&mut manifest, keys);
        kind = "Secret";
    }
    let identity = json!({"apiVersion": object.api_version, "kind": kind, "metadata": {"name": object.meta.name}});
    json_patch::merge(&mut manifest, &identity);
    Some(manifest)
}

/// The same keys, with no values.
pub(super) fn blank_keys(map: &Value) -> Value {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| (key.clone(), ""))
        .collect()
}

/// Items keep their order, because ignore rules may name them by index.
fn skeleton(set: &FieldSet, live: &Tree, git: Option<&Tree>) -> Value {
    if set.is_leaf() {
        return git.map_or_else(|| "".into(), |git| git.value.clone());
    }
    let mut parts: Vec<_> = set
        .children()
        .filter_map(|(step, inner)| Some((step, inner, live.part(step)?)))
        .collect();
    parts.sort_by_key(|(.., part)| part.index);
    let mut fields = Map::new();
    let mut items = Vec::new();
    for (step, inner, part) in parts {
        let git = git.and_then(|git| git.part(step));
        match step {
            Step::Field(name) => drop(fields.insert(name.clone(), skeleton(inner, part, git))),
            Step::Member(_) => items.push(part.value.clone()),
            Step::Item(key) => {
                let mut item = match skeleton(inner, part, git.filter(|_| !inner.is_leaf())) {
                    Value::Object(item) => item,
                    _ => Map::new(),
                };
                item.extend(key.to_item());
                item.retain(|name, value| name != "protocol" || value != k8s::defaults::PROTOCOL);
                items.push(item.into());
            }
        }
    }
    if live.value.is_array() {
        items.into()
    } else {
        fields.into()
    }
}

/// Argo CD's own annotation, without what `repair` has added to it.
pub(super) fn unstamped(object: &Object, note: &StampNote) -> Option<Value> {
    let mut manifest = argocd::last_applied(object).filter(|_| !note.wrote_annotation)?;
    for path in note.last_applied.paths() {
        remove(&mut manifest, &path, object);
    }
    Some(manifest)
}

/// Removes a path under either name, and the map or list that this empties.
pub(super) fn remove(manifest: &mut Value, path: &Path, object: &Object) {
    for mut path in [path.clone()].into_iter().chain(builtin::as_string_data(object, path)) {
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
    Some(manifest.to_string()).filter(|text| bytes + text.len() + HEADROOM <= MAX_ANNOTATION_BYTES)
}

/// A patch reaches the API server's audit log, so an annotation that driftgate writes holds none of a Secret's values.
pub(super) fn hide_secret_values(manifest: &mut Value, object: &Object) {
    if !object.is("", "Secret") {
        return;
    }
    for map in [
        Path::of(["data"]),
        Path::of(["stringData"]),
        Path::of(["metadata", "annotations"]),
    ] {
        if let Some(values) = map.get_mut(manifest) {
            *values = blank_keys(values);
        }
    }
}
