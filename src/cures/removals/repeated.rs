//! Lists in which two items share a merge key, such as ports 53/TCP and 53/UDP, or a repeated variable.
//!
//! A client-side patch names an item by that key alone. When git drops one, the patch hits both or the wrong one.

use std::collections::HashSet;

use serde_json::Value;

use super::live::Live;
use crate::fields::{FieldSet, Object, Path, Shape, Step};
use crate::k8s;

/// Mending compares every item with every other.
const MAX_LIST: usize = 1000;

/// The lists that the patch got wrong, each as it should be. `was` and `now` are the two manifests.
pub(super) fn mended(live: &Live, old: &Object, was: &Value, now: &Value) -> Vec<(Path, Value)> {
    let declared = FieldSet::of_value(was, &Shape::default());
    let mut lists = Vec::new();
    find_lists(&Path::default(), &declared, &mut lists);
    let mend = |path: Path| {
        let versions = [path.get(was), path.get(now), old.get(&path), live.object.get(&path)];
        let [was, now, before, sent] =
            versions.map(|list| list.and_then(Value::as_array).map_or(&[][..], Vec::as_slice));
        let list = mend(was, now, before, sent)?;
        if live.protected.is_fixed(&path) || live.protected.ignores_part_of(&path) {
            return None;
        }
        Some((path, list.into()))
    };
    lists.into_iter().filter_map(mend).collect()
}

/// Whether any list of the manifest repeats a key. Few do, so this spares the others all the rest.
pub(super) fn has_any(manifest: &Value) -> bool {
    match manifest {
        Value::Object(map) => map.iter().any(|(name, value)| match value {
            Value::Array(items) if is_affected(name) => repeats_a_key(items),
            other => has_any(other),
        }),
        Value::Array(items) => items.iter().any(has_any),
        _ => false,
    }
}

/// Whether this field is a list with a repeated key, in which a client-side diff could match the wrong items.
pub(super) fn is_in(field: &Step, value: &Value) -> bool {
    field.as_field().is_some_and(is_affected) && value.as_array().is_some_and(|items| repeats_a_key(items))
}

fn repeats_a_key(items: &[Value]) -> bool {
    let mut seen = HashSet::new();
    items.iter().filter_map(merge_key).any(|key| !seen.insert(key))
}

fn is_affected(list: &str) -> bool {
    matches!(list, "ports" | "env")
}

fn find_lists(at: &Path, set: &FieldSet, found: &mut Vec<Path>) {
    for (step, part) in set.children() {
        let path = at.join(step.clone());
        if step.as_field().is_some_and(is_affected) {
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
fn group<'v>(list: &'v [Value], item: &'v Value) -> impl Iterator<Item = &'v Value> {
    list.iter().filter(move |other| merge_key(other) == merge_key(item))
}

/// Whether the live item is what this item of a manifest becomes.
fn is_from(live: &Value, declared: &Value) -> bool {
    let protocol = |item: &Value| item.get("protocol").and_then(Value::as_str).unwrap_or("TCP").to_owned();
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

/// `before` and `sent` are the live list on either side of the patch.
fn mend(was: &[Value], now: &[Value], before: &[Value], sent: &[Value]) -> Option<Vec<Value>> {
    if !repeats_a_key(was) || was.len().max(now.len()) > MAX_LIST {
        return None;
    }
    let mut list = sent.to_vec();
    for (position, item) in now.iter().enumerate() {
        let wanted: Vec<_> = group(now, item).collect();
        let got: Vec<_> = group(&list, item).collect();
        let is_right =
            got.len() == wanted.len() && got.iter().zip(&wanted).all(|(live, declared)| is_from(live, declared));
        if is_right || group(was, item).count() <= wanted.len() {
            continue;
        }
        // An item that git has not changed keeps what it was allocated.
        let kept = |declared: &Value| {
            let live = group(before, declared)
                .find(|live| is_from(live, declared))
                .filter(|_| was.contains(declared));
            live.unwrap_or(declared).clone()
        };
        list.retain(|other| merge_key(other) != merge_key(item));
        let position = position.min(list.len());
        list.splice(position..position, wanted.into_iter().map(kept));
    }
    (list != sent).then_some(list)
}
