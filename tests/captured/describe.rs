//! Decisions as text for a person to read: the form that the snapshots hold.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::replay::Replayed;

pub fn describe(reviews: &[Replayed]) -> String {
    let mut lines = Vec::new();
    for step in reviews.chunk_by(|one, next| one.step == next.step) {
        lines.push(format!("\n# {}", step[0].step));
        for review in step {
            lines.push(heading(review));
            lines.extend(details(review).iter().map(|line| format!("    {line}")));
        }
    }
    lines.join("\n").trim_start().to_owned()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn heading(review: &Replayed) -> String {
    let request = &review.request;
    let user = text(&request["userInfo"]["username"]).rsplit(':').next().unwrap();
    let dry_run = if request["dryRun"] == true { " (dry run)" } else { "" };
    let verdict = match &review.decision.denial {
        Some(why) => format!("denied: {why}"),
        None => "allowed".to_owned(),
    };
    format!(
        "{:?} {} {} {} by {user}{dry_run}: {verdict}",
        review.phase,
        text(&request["operation"]),
        text(&request["kind"]["kind"]),
        text(&request["name"]),
    )
}

fn details(review: &Replayed) -> Vec<String> {
    let decision = json!(review.decision);
    let mut lines = Vec::new();
    for operation in items(&decision["patch"]) {
        let path = text(&operation["path"]);
        if !path.starts_with("/metadata/managedFields") {
            let value = operation.get("value").map(shown).unwrap_or_default();
            lines.push(
                format!("patch: {} {path} {value}", text(&operation["op"]))
                    .trim_end()
                    .to_owned(),
            );
        }
    }
    lines.extend(ownership_changes(&review.request["object"], &review.admitted));
    lines.extend(
        review
            .decision
            .warnings
            .iter()
            .map(|warning| format!("warning: {warning}")),
    );
    lines.extend(items(&decision["entries"]).iter().flat_map(entry_lines));
    lines
}

/// A string without its quotes, since the annotations here hold JSON themselves.
fn shown(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), |it| it.trim_end().to_owned())
}

fn entry_lines(entry: &Value) -> Vec<String> {
    let drift = if entry["drift"] == true { "drift" } else { "no drift" };
    let mut lines = vec![format!(
        "entry: {}, writer {}, {drift}, {}",
        text(&entry["operation"]),
        entry["writer"].as_str().unwrap_or("none"),
        text(&entry["verdict"]),
    )];
    let paths: Vec<_> = items(&entry["changes"])
        .iter()
        .map(|change| text(&change["path"]))
        .collect();
    if !paths.is_empty() {
        lines.push(format!("  changed: {}", paths.join(", ")));
    }
    if let Some(message) = entry["message"].as_str() {
        lines.push(format!("  message: {message}"));
    }
    lines
}

/// What a patch does to `managedFields`. Its own operations are unreadable there: one new entry shifts all the others.
fn ownership_changes(sent: &Value, admitted: &Value) -> Vec<String> {
    let before = items(&sent["metadata"]["managedFields"]);
    let after = items(&admitted["metadata"]["managedFields"]);
    if before == after {
        return Vec::new();
    }
    let listed = |entries: &[Value]| {
        let timed = |entry: &Value| {
            format!("{} {}", owner(entry), text(&entry["time"]))
                .trim_end()
                .to_owned()
        };
        entries.iter().map(timed).collect::<Vec<_>>().join(", ")
    };
    let mut lines = Vec::new();
    if listed(before) != listed(after) {
        lines.push(format!("managers were: {}", listed(before)));
        lines.push(format!("managers are:  {}", listed(after)));
    }
    let owners: BTreeSet<_> = before.iter().chain(after).map(owner).collect();
    for owner in owners {
        let had = owned_by(sent, &owner);
        let has = owned_by(admitted, &owner);
        lines.extend(had.difference(&has).map(|field| format!("{owner} - {field}")));
        lines.extend(has.difference(&had).map(|field| format!("{owner} + {field}")));
    }
    lines
}

/// Such as `helm/Update`.
fn owner(entry: &Value) -> String {
    format!("{}/{}", text(&entry["manager"]), text(&entry["operation"]))
}

/// The fields that `managedFields` gives to this manager and operation, such as `data.colour`.
pub fn owned_by(object: &Value, wanted: &str) -> BTreeSet<String> {
    let entries = items(&object["metadata"]["managedFields"]).iter();
    entries
        .filter(|entry| owner(entry) == wanted)
        .flat_map(|entry| members("", &entry["fieldsV1"]))
        .collect()
}

/// The paths in a FieldsV1 tree. A node is in the set if it is empty or has the key `.`.
fn members(path: &str, node: &Value) -> Vec<String> {
    let children = node.as_object().unwrap();
    let mut paths = Vec::new();
    if children.is_empty() || children.contains_key(".") {
        paths.push(path.trim_start_matches('.').to_owned());
    }
    for (key, child) in children.iter().filter(|(key, _)| *key != ".") {
        paths.extend(members(&format!("{path}{}", path_step(key)), child));
    }
    paths
}

/// `.data` for `f:data`, and `[web]` for `k:{"name":"web"}`.
fn path_step(key: &str) -> String {
    match key.split_once(':') {
        Some(("f", name)) => format!(".{name}"),
        Some(("k", fields)) => {
            let fields: BTreeMap<String, Value> = serde_json::from_str(fields).unwrap();
            format!("[{}]", fields.values().map(shown).collect::<Vec<_>>().join(" "))
        }
        _ => format!("[{key}]"),
    }
}
