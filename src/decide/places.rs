//! Finds what it takes to undo a write's changes exactly, beside their values.

use super::changes::ChangedPath;
use crate::admission::Write;
use crate::entry::Place;

/// `changes` are those that the entry lists.
pub(super) fn of(write: &Write, changes: &[&ChangedPath]) -> Vec<Place> {
    let Some(old) = write.old().filter(|_| !write.request.is_scale()) else {
        return Vec::new();
    };
    let place = |(change, changed): (usize, &&ChangedPath)| {
        let mut above = changed.path.parent();
        let last = changed.path.steps().last()?;
        if changed.after.is_none() && last.as_field().is_none() {
            return Some(Place::Removed {
                change,
                index: last.position(old.get(&above)?.as_array()?)?,
            });
        }
        if changed.before.is_some() {
            return None;
        }
        while old.get(&above).is_none() {
            above.pop()?;
        }
        let parent = old.get(&above)?;
        let is_empty =
            parent.as_object().is_some_and(serde_json::Map::is_empty) || parent.as_array().is_some_and(Vec::is_empty);
        Some(Place::Added {
            change,
            depth: above.steps().len(),
        })
        .filter(|_| is_empty)
    };
    changes.iter().enumerate().filter_map(place).collect()
}
