//! A guess at git's side of the comparison, for when Argo CD's API is not at hand.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::diff_path::{DiffPath, DiffStep, Item};
use super::history::History;
use super::schema::{Schema, is_claim_template_default};
use crate::argocd::names;
use crate::entry::{Action, Change};
use crate::fields::{FieldSet, Object, Path, Shape, Step};

/// The manifest that the last client-side sync sent, with a Secret's `stringData` as the API server stores it.
pub fn last_sent(live: &Object) -> Option<Value> {
    // A stamp holds keys without values, so only what a sync wrote will do.
    let path = Path::annotation(names::LAST_APPLIED);
    let mut syncs = live
        .meta
        .managed_fields
        .iter()
        .filter(|entry| entry.manager == names::SYNC_MANAGER);
    syncs.find(|entry| entry.fields().contains(&path))?;
    let mut sent = Object::parse(live.annotation(names::LAST_APPLIED)?).ok()?.content();
    if live.is("", "Secret")
        && let Some(Value::Object(plain)) = Path::of(["stringData"]).remove(&mut sent)
    {
        for (key, value) in plain {
            Path::of(["data", &key]).set(
                &mut sent,
                BASE64_STANDARD.encode(value.as_str().unwrap_or_default()).into(),
            );
        }
    }
    Some(sent)
}

/// The live content with every change to a declared path since the last sync taken back. Those values are redacted.
pub fn undone(live: &Object, history: &History, shape: &Shape) -> Value {
    let mut content = live.content();
    let updates = history
        .since_sync()
        .filter(|entry| matches!(entry.action, Action::Update | Action::Gap));
    for Change { path, before, .. } in updates
        .flat_map(|entry| &entry.changes)
        .filter(|change| change.declared)
    {
        if before.is_null() {
            path.remove(&mut content);
        } else if let Some(list) = in_former_order(path.get(&content), before, &shape.at(path)) {
            path.set(&mut content, list);
        } else {
            path.set(&mut content, before.clone());
        }
    }
    content
}

/// The ledger records a keyed list's new order as a change between two lists of its keys.
fn in_former_order(list: Option<&Value>, order: &Value, shape: &Shape) -> Option<Value> {
    let items = list?.as_array()?;
    let order = order.as_array()?;
    let place = |step: &Step| order.iter().position(|key| *key == step.to_string());
    let mut placed: Vec<_> = shape.steps(items)?.iter().map(place).zip(items).collect();
    if placed.iter().all(|(place, _)| place.is_none()) {
        return None;
    }
    placed.sort_by_key(|(place, _)| place.unwrap_or(usize::MAX));
    Some(placed.into_iter().map(|(_, item)| item.clone()).collect())
}

/// Every field in a declared atomic list that holds its default. Git may or may not spell it out.
pub fn defaults(content: &Value, declared: &FieldSet, shape: &Shape, schema: Option<Schema>) -> Vec<DiffPath> {
    let mut found = Vec::new();
    visit(content, &mut DiffPath::default(), shape, &mut |path, value| {
        let is_default =
            || is_claim_template_default(path, value) || schema.is_some_and(|schema| schema.defaults_to(path, value));
        if path.is_in_atomic_list() && path.field().is_some() && is_default() && declared.contains(&path.field_path()) {
            found.push(path.clone());
        }
    });
    found
}

/// Each value before those inside it.
fn visit(value: &Value, at: &mut DiffPath, shape: &Shape, see: &mut impl FnMut(&DiffPath, &Value)) {
    see(at, value);
    let children: Vec<_> = match value {
        Value::Object(map) => map
            .iter()
            .map(|(name, child)| (DiffStep::Field(name.clone()), shape.child(&Step::field(name)), child))
            .collect(),
        Value::Array(items) => {
            let keys = if at.is_in_atomic_list() {
                Vec::new()
            } else {
                shape.steps(items).unwrap_or_default()
            };
            let child = |(index, child)| {
                let name = keys.get(index).cloned();
                let shape = name.as_ref().map(|name| shape.child(name)).unwrap_or_default();
                let item = Item {
                    git: Some(index),
                    live: Some(index),
                    keyed: name.is_some(),
                    name,
                };
                (DiffStep::Item(item), shape, child)
            };
            items.iter().enumerate().map(child).collect()
        }
        _ => Vec::new(),
    };
    for (step, shape, child) in children {
        at.0.push(step);
        visit(child, at, &shape, see);
        at.0.pop();
    }
}

/// Takes out a field that [`defaults`] found.
pub fn remove(content: &mut Value, path: &DiffPath) {
    let Some((DiffStep::Field(name), above)) = path.0.split_last() else {
        return;
    };
    let parent = above.iter().try_fold(content, |value, step| match step {
        DiffStep::Field(name) => value.get_mut(name),
        DiffStep::Item(item) => value.get_mut(item.git?),
    });
    if let Some(Value::Object(map)) = parent {
        map.remove(name);
    }
}
