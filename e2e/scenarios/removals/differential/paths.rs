//! Paths as words with spaces between, such as `spec ports port=80 name`. They owe nothing to driftgate's own code.

use std::collections::BTreeMap;

use serde_json::Value;

const ITEM_KEYS: [&str; 4] = ["port", "mountPath", "host", "name"];

pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
}

fn item_word(item: &Value) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let key = ITEM_KEYS
        .iter()
        .find_map(|key| Some(format!("{key}={}", text(item.get(key)?))));
    key.unwrap_or_else(|| format!("={}", text(item)))
}

/// Every scalar that a writer can set, but for bookkeeping and what is allocated.
pub fn scalars(object: &Value) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for path in ["data", "spec", "metadata labels", "metadata annotations"] {
        collect(
            path,
            path.split(' ').fold(object, |value, name| &value[name]),
            &mut found,
        );
    }
    found.retain(|path, _| {
        !["last-applied", "tracking-id", "clusterIP"]
            .iter()
            .any(|word| path.contains(word))
    });
    found
}

fn collect(at: &str, value: &Value, found: &mut BTreeMap<String, Value>) {
    match value {
        Value::Null => {}
        Value::Object(map) => map
            .iter()
            .for_each(|(name, part)| collect(&format!("{at} {name}"), part, found)),
        Value::Array(items) => items
            .iter()
            .for_each(|item| collect(&format!("{at} {}", item_word(item)), item, found)),
        scalar => drop(found.insert(at.to_owned(), scalar.clone())),
    }
}

/// The paths of the values in an entry of `managedFields`.
pub fn owned(entry: &Value) -> Vec<String> {
    fn walk(at: &str, node: &Value, found: &mut Vec<String>) {
        for (name, inner) in node.as_object().into_iter().flatten() {
            let word = match name.split_at_checked(2) {
                Some(("f:", "stringData")) => "data".to_owned(),
                Some(("f:", field)) => field.to_owned(),
                Some((_, json)) => item_word(&serde_json::from_str(json).unwrap()),
                None => continue,
            };
            let path = format!("{at} {word}").trim_start().to_owned();
            if inner.as_object().is_some_and(serde_json::Map::is_empty) {
                found.push(path);
            } else {
                walk(&path, inner, found);
            }
        }
    }
    let mut found = Vec::new();
    walk("", &entry["fieldsV1"], &mut found);
    found
}

/// Adds `part` to `object`, matching list items by their keys.
pub fn merge(object: &mut Value, part: &Value) {
    match (object, part) {
        (Value::Object(map), Value::Object(more)) => {
            for (name, value) in more {
                merge(map.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(more)) => {
            for item in more {
                match items.iter_mut().find(|known| item_word(known) == item_word(item)) {
                    Some(known) => merge(known, item),
                    None => items.push(item.clone()),
                }
            }
        }
        (object, part) => object.clone_from(part),
    }
}

/// The path as a `jqPathExpressions` rule.
pub fn jq(path: &str) -> String {
    let step = |word: &str| match word.split_once('=') {
        None => format!(".[{word:?}]"),
        Some(("", member)) => format!(".[]? | select(. == {member:?})"),
        Some(("port", number)) => format!(".[]? | select(.port == {number})"),
        Some((key, value)) => format!(".[]? | select(.{key} == {value:?})"),
    };
    path.split(' ').map(step).collect::<Vec<_>>().join(" | ")
}
