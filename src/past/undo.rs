//! Takes an entry's changes back, or makes them again.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::argocd::names;
use crate::drift::values::is_whole;
use crate::entry::{Change, FullEntry, Place};
use crate::fields::{Path, Step};

/// The keys of a list's items in their order, if that is what the change is about. It then has no other value.
fn order(change: &Change, value: &Value) -> Option<Vec<Step>> {
    let [before, after] = [&change.before, &change.after].map(Value::as_array);
    if before?.len() != after?.len() {
        return None;
    }
    let step = |key: &Value| {
        let path: Path = format!("list{}", key.as_str().filter(|key| key.starts_with('['))?)
            .parse()
            .ok()?;
        match path.steps() {
            [_, step] => Some(step.clone()),
            _ => None,
        }
    };
    let [before, after] = [before?, after?].map(|keys| keys.iter().map(Value::as_str).collect::<BTreeSet<_>>());
    value.as_array().filter(|_| before == after)?.iter().map(step).collect()
}

/// Where the items of that order are in the list. None if it lacks one, as a list of such texts does.
fn positions(state: &Value, change: &Change, value: &Value) -> Option<Vec<usize>> {
    let list = change.path.get(state)?.as_array()?;
    order(change, value)?.iter().map(|step| step.position(list)).collect()
}

fn has(state: &Value, change: &Change, value: &Value) -> bool {
    match positions(state, change, value) {
        Some(positions) => positions.is_sorted(),
        None => change.path.get(state).unwrap_or(&Value::Null) == value,
    }
}

fn comparable(entry: &FullEntry) -> impl Iterator<Item = &Change> {
    let is_comparable = |change: &&Change| {
        change.path.as_annotation() != Some(names::LAST_APPLIED) && is_whole(&change.before) && is_whole(&change.after)
    };
    entry.changes.iter().filter(is_comparable)
}

/// A path at which the object is not as the entry left it.
pub(super) fn misfit(state: &Value, entry: &FullEntry) -> Option<Path> {
    let differing = comparable(entry).find(|change| !has(state, change, &change.after));
    differing.map(|change| change.path.clone())
}

pub(super) fn is_undone(state: &Value, entry: &FullEntry) -> bool {
    comparable(entry).all(|change| has(state, change, &change.before))
}

pub(super) fn undo(state: &mut Value, entry: &FullEntry) {
    let mut indices = HashMap::new();
    let mut depths = HashMap::new();
    for place in &entry.audit.places {
        match *place {
            Place::Removed { change, index } => indices.insert(change, index),
            Place::Added { change, depth } => depths.insert(change, depth),
        };
    }
    let (added, others): (Vec<_>, Vec<_>) = entry
        .changes
        .iter()
        .enumerate()
        .partition(|(_, it)| it.before.is_null());
    // A list's index counts the old items, so the new ones go first, and the removed ones return last, in their order.
    for (_, change) in &added {
        change.path.remove(state);
    }
    let mut returning = Vec::new();
    for (number, change) in others {
        match indices.get(&number) {
            Some(index) => returning.push((*index, change)),
            None => put(state, change, &change.before),
        }
    }
    returning.sort_by_key(|(index, _)| *index);
    for (index, change) in returning {
        put(state, change, &change.before);
        if let Some(Value::Array(list)) = change.path.parent().get_mut(state)
            && let Some(from_its_place) = list.get_mut(index..).filter(|items| !items.is_empty())
        {
            from_its_place.rotate_right(1);
        }
    }
    for (number, change) in added {
        remove_empty_parents(state, &change.path, depths.get(&number).copied().unwrap_or_default());
    }
}

pub(super) fn redo(state: &mut Value, entry: &FullEntry) {
    for change in &entry.changes {
        if change.after.is_null() {
            change.path.remove(state);
            remove_empty_parents(state, &change.path, 0);
        } else {
            put(state, change, &change.after);
        }
    }
}

fn put(state: &mut Value, change: &Change, value: &Value) {
    let Some(from) = positions(state, change, value) else {
        change.path.set(state, value.clone());
        return;
    };
    let Some(Value::Array(list)) = change.path.get_mut(state) else {
        return;
    };
    let items: Vec<_> = from
        .iter()
        .filter_map(|index| list.get_mut(*index).map(Value::take))
        .collect();
    let mut to = from;
    to.sort_unstable();
    for (index, item) in to.into_iter().zip(items) {
        if let Some(slot) = list.get_mut(index) {
            *slot = item;
        }
    }
}

/// A diff follows a new map to its leaves, so the map itself has no change. What is at `depth` was there, though empty.
fn remove_empty_parents(state: &mut Value, path: &Path, depth: usize) {
    let is_empty = |value: &Value| {
        value.as_object().is_some_and(serde_json::Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
    };
    let mut above = path.parent();
    while above.steps().len() > depth && above.get(state).is_some_and(is_empty) {
        above.remove(state);
        above.pop();
    }
}
