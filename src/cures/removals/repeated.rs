//! Lists in which two items share a merge key, such as ports 53/TCP and 53/UDP, or a repeated variable.
//!
//! A client-side patch names an item by that key alone. When git drops one, the patch hits both or the wrong one.

use std::collections::HashSet;

use serde_json::Value;

use super::view::ObjectView;
use crate::fields::{FieldSet, Object, Path, Shape, Step};
use crate::k8s;

/// Mending compares every item with every other.
const MAX_ITEMS: usize = 1000;

/// The lists that the patch got wrong, each as it should be.
pub(super) fn mended(
    sent: &ObjectView,
    old: &Object,
    old_manifest: &Value,
    new_manifest: &Value,
) -> Vec<(Path, Value)> {
    let declared = FieldSet::of_value(old_manifest, &Shape::default());
    let mut lists = Vec::new();
    find_lists(&Path::default(), &declared, &mut lists);
    let mend = |path: Path| {
        let list = mend(
            items(path.get(old_manifest)),
            items(path.get(new_manifest)),
            items(old.get(&path)),
            items(sent.object.get(&path)),
        )?;
        if sent.protected.is_never_removed(&path) || sent.protected.ignores_part_of(&path) {
            return None;
        }
        Some((path, list.into()))
    };
    lists.into_iter().filter_map(mend).collect()
}

fn items(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Whether any list of the manifest repeats a key. Few do, and only those need [`mended`].
pub(super) fn has_any(manifest: &Value) -> bool {
    match manifest {
        Value::Object(map) => map.iter().any(|(name, value)| match value {
            Value::Array(items) if may_repeat_keys(name) => repeats_a_key(items),
            other => has_any(other),
        }),
        Value::Array(items) => items.iter().any(has_any),
        _ => false,
    }
}

/// Whether this field is a list with a repeated key, in which a client-side diff could match the wrong items.
pub(super) fn is_in(field: &Step, value: &Value) -> bool {
    field.as_field().is_some_and(may_repeat_keys) && value.as_array().is_some_and(|items| repeats_a_key(items))
}

fn repeats_a_key(items: &[Value]) -> bool {
    let mut seen = HashSet::new();
    items.iter().filter_map(merge_key).any(|key| !seen.insert(key))
}

fn may_repeat_keys(list: &str) -> bool {
    matches!(list, "ports" | "env")
}

fn find_lists(at: &Path, set: &FieldSet, found: &mut Vec<Path>) {
    for (step, part) in set.children() {
        let path = at.join(step.clone());
        if step.as_field().is_some_and(may_repeat_keys) {
            found.push(path);
        } else {
            find_lists(&path, part, found);
        }
    }
}

fn merge_key(item: &Value) -> Option<&Value> {
    ["port", "containerPort", "name"]
        .into_iter()
        .find_map(|name| item.get(name))
}

/// The items of `list` that a patch cannot tell from `item`.
fn with_same_key<'v>(list: &'v [Value], item: &'v Value) -> impl Iterator<Item = &'v Value> {
    list.iter().filter(move |other| merge_key(other) == merge_key(item))
}

/// Whether the live item is what this item of a manifest becomes.
fn is_from(live: &Value, declared: &Value) -> bool {
    let protocol = |item: &Value| {
        item.get("protocol")
            .and_then(Value::as_str)
            .unwrap_or(k8s::defaults::PROTOCOL)
            .to_owned()
    };
    protocol(live) == protocol(declared) && contains(live, declared)
}

fn contains(live: &Value, declared: &Value) -> bool {
    match declared {
        Value::Object(map) => map
            .iter()
            .all(|(name, part)| contains(live.get(name).unwrap_or(&Value::Null), part)),
        other => k8s::is_zero(other) || other == live,
    }
}

/// Takes the list as each manifest has it, and the live list on either side of the patch. None if `sent` is right.
fn mend(old_manifest: &[Value], new_manifest: &[Value], before: &[Value], sent: &[Value]) -> Option<Vec<Value>> {
    if !repeats_a_key(old_manifest) || old_manifest.len().max(new_manifest.len()) > MAX_ITEMS {
        return None;
    }
    let mut list = sent.to_vec();
    for (position, item) in new_manifest.iter().enumerate() {
        let wanted: Vec<_> = with_same_key(new_manifest, item).collect();
        let got: Vec<_> = with_same_key(&list, item).collect();
        let is_right =
            got.len() == wanted.len() && got.iter().zip(&wanted).all(|(live, declared)| is_from(live, declared));
        if is_right || with_same_key(old_manifest, item).count() <= wanted.len() {
            continue;
        }
        // An item that git has not changed keeps what it was allocated.
        let kept = |declared: &Value| match with_same_key(before, declared).find(|live| is_from(live, declared)) {
            Some(live) if old_manifest.contains(declared) => live.clone(),
            _ => declared.clone(),
        };
        list.retain(|other| merge_key(other) != merge_key(item));
        let position = position.min(list.len());
        list.splice(position..position, wanted.into_iter().map(kept));
    }
    if list == sent { None } else { Some(list) }
}
