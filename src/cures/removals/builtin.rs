//! What removals need to know of Kubernetes' own kinds, where `managedFields` do not tell.

use serde_json::Value;

use crate::fields::{FieldSet, Object, Path, Step};
use crate::k8s;

/// Maps whose keys are independent of each other, so that several writers can share one.
const MAPS: [&str; 12] = [
    "annotations",
    "binaryData",
    "capacity",
    "data",
    "hard",
    "labels",
    "limits",
    "matchLabels",
    "nodeSelector",
    "parameters",
    "requests",
    "volumeAttributes",
];

/// The API server restores either of these from the other.
pub(super) const ALIASES: [&str; 2] = ["serviceAccountName", "serviceAccount"];

pub(super) fn is_built_in(object: &Object) -> bool {
    k8s::has_strategic_merge(object.group())
}

pub(super) fn last_field(path: &Path) -> Option<&str> {
    path.steps().last()?.as_field()
}

/// The name of the field that this path lies in. For a field of a list item, that is the list's name.
pub(super) fn parent_field(path: &Path) -> Option<&str> {
    path.steps().iter().rev().skip(1).find_map(Step::as_field)
}

pub(super) fn is_item(path: &Path) -> bool {
    matches!(path.steps().last(), Some(Step::Item(_) | Step::Member(_)))
}

/// Whether it is part of an object's outline, such as `spec.template.spec`, and so never one writer's.
pub(super) fn is_frame(path: &Path) -> bool {
    path.steps()
        .iter()
        .all(|step| matches!(step.as_field(), Some("metadata" | "spec" | "template" | "jobTemplate")))
}

pub(super) fn is_map(path: &Path) -> bool {
    last_field(path).is_some_and(|name| MAPS.contains(&name))
}

pub(super) fn is_map_key(path: &Path) -> bool {
    last_field(path).is_some() && is_map(&path.parent())
}

/// Whether a map or struct of this name may be owned only as a whole, as selectors and references are.
pub(super) fn may_be_atomic(path: &Path) -> bool {
    last_field(path).is_some_and(|name| {
        ["selector", "Selector", "Ref", "IgnoredDuringExecution"]
            .iter()
            .any(|ending| name.ends_with(ending))
    })
}

/// Whether this is one of the fields that name its list item.
pub(super) fn is_key_field(path: &Path) -> bool {
    matches!(path.steps(), [.., Step::Item(key), Step::Field(name)] if key.fields().any(|(field, _)| field == name))
}

/// Go writes some structs even when they are empty, so removing one of a built-in kind changes nothing.
pub(super) fn is_padding(path: &Path, value: &Value) -> bool {
    value.as_object().is_some_and(serde_json::Map::is_empty) && last_field(path) != Some("emptyDir")
}

/// The other name of a field that has two.
pub(super) fn alias(object: &Object, path: &Path) -> Option<Path> {
    let [one, other] = ALIASES;
    let name = last_field(path).filter(|name| ALIASES.contains(name))?;
    let above = path.parent();
    (is_built_in(object) && is_frame(&above)).then(|| above.join(Step::field(if name == one { other } else { one })))
}

/// The name that a manifest may give a Secret's `data.k`, which is `stringData.k`.
pub(super) fn as_string_data(object: &Object, path: &Path) -> Option<Path> {
    let [Step::Field(map), key] = path.steps() else {
        return None;
    };
    (map == "data" && object.is("", "Secret")).then(|| Path::of(["stringData"]).join(key.clone()))
}

/// The names under `stringData` of a Secret's keys in `paths`.
pub(super) fn string_data_keys(object: &Object, paths: &FieldSet) -> FieldSet {
    let keys = paths.at(&Path::of(["data"])).filter(|_| object.is("", "Secret"));
    keys.map(|keys| keys.beneath(&Path::of(["stringData"])))
        .unwrap_or_default()
}
