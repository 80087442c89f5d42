//! What the ledger alone says of an object that cannot be read, as one on a spoke cannot from the hub.

use std::collections::BTreeMap;

use super::cure;
use super::history::{Edit, History};
use super::report::{Difference, Finding};

const MAX_DIFFERENCES: usize = 20;

pub fn finding(why: &str, history: &History) -> Finding {
    if let Some(deletion) = history.deletion() {
        return cure::missing(Some(deletion), false);
    }
    // For each path that a person has changed since the sync: the oldest value, and the newest write.
    let mut edits = BTreeMap::new();
    for entry in history.since_sync() {
        for change in &entry.changes {
            let (original, ..) = edits.entry(&change.path).or_insert((None, &change.after, entry));
            if change.declared {
                *original = Some(&change.before);
            }
        }
    }
    edits.retain(|_, (original, live, entry)| {
        original.is_some_and(|original| original != *live) && entry.is_by_person()
    });
    let Some(newest) = edits.values().map(|(.., entry)| *entry).max_by_key(|entry| entry.time) else {
        return cure::unreadable(why);
    };
    let differences = edits
        .iter()
        .take(MAX_DIFFERENCES)
        .map(|(path, (original, live, _))| Difference {
            path: path.to_string(),
            git: original.filter(|value| !value.is_null()).cloned(),
            live: Some((*live).clone()).filter(|value| !value.is_null()),
        });
    Finding {
        author: Some(Edit::of_entry(newest).author),
        differences: differences.collect(),
        omitted: edits.len().saturating_sub(MAX_DIFFERENCES),
        ..cure::hand_edit(&format!(
            "Somebody changed the live object by hand, going by the ledger alone, since {why}."
        ))
    }
}
