//! What removals need to know of Kubernetes' own kinds, where `managedFields` do not tell.

use serde_json::Value;

use crate::fields::{Object, Path, Step};
pub(super) use crate::fields::{is_map, is_map_key, last_field, parent_field};
use crate::k8s;

/// The API server restores either of these from the other.
pub(super) const ALIASES: [&str; 2] = ["serviceAccountName", "serviceAccount"];

pub(super) fn is_built_in(object: &Object) -> bool {
    k8s::has_strategic_merge(object.group())
}

pub(super) fn is_item(path: &Path) -> bool {
    matches!(path.steps().last(), Some(Step::Item(_) | Step::Member(_)))
}

/// Whether the path is one of the structs that only hold other fields, such as `spec.template.spec`. Every writer
/// shares those.
pub(super) fn is_structural(path: &Path) -> bool {
    path.steps()
        .iter()
        .all(|step| matches!(step.as_field(), Some("metadata" | "spec" | "template" | "jobTemplate")))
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
pub(super) fn is_empty_go_struct(path: &Path, value: &Value) -> bool {
    value.as_object().is_some_and(serde_json::Map::is_empty) && last_field(path) != Some("emptyDir")
}

/// The other one of [`ALIASES`], if the path is one of them. A Secret's keys have two names too: see `string_data`.
pub(super) fn alias(object: &Object, path: &Path) -> Option<Path> {
    let [one, other] = ALIASES;
    let name = last_field(path).filter(|name| ALIASES.contains(name))?;
    let above = path.parent();
    if !is_built_in(object) || !is_structural(&above) {
        return None;
    }
    Some(above.join(Step::field(if name == one { other } else { one })))
}
