//! Which paths each field manager gained and lost in a write.

use crate::argocd::names;
use crate::entry::OwnerChange;
use crate::fields::{FieldSet, ManagedEntry, Object, Path};

/// For each manager's gains, and again for its losses.
const MAX_PATHS: usize = 100;
const MAX_PATH_BYTES: usize = 2 << 10;

/// Whether controllers change this path all the time, so that it is recorded for nobody.
pub(super) fn is_noise(path: &Path) -> bool {
    path.as_annotation().is_some_and(names::is_bookkeeping) || path.is_under(&["status"])
}

pub(super) fn between(old: &Object, new: &Object) -> Vec<OwnerChange> {
    let pairs = ManagedEntry::paired(&old.meta.managed_fields, &new.meta.managed_fields);
    pairs
        .into_iter()
        .filter_map(|(old, new)| of_manager(old, new))
        .collect()
}

fn of_manager(old: Option<&ManagedEntry>, new: Option<&ManagedEntry>) -> Option<OwnerChange> {
    let entry = new.or(old)?;
    // The stamp note owns no field. The entries that it describes show what changed.
    if entry.manager == names::STAMP_MANAGER {
        return None;
    }
    let [lost, gained] = ManagedEntry::moves(old, new).map(|moved| worth_listing(&moved));
    if gained.is_empty() && lost.is_empty() {
        return None;
    }
    Some(OwnerChange {
        manager: entry.manager.to_string(),
        operation: entry.operation.to_string(),
        gained,
        lost,
    })
}

fn worth_listing(set: &FieldSet) -> Vec<Path> {
    let mut found = Vec::new();
    set.visit_outline(|path, beneath| {
        // Whoever sets the first key of a map owns the map too, which tells a reader nothing.
        let is_container = !beneath.is_leaf() && path.steps().last().is_some_and(|step| step.as_field().is_some());
        let is_annotations = path.steps().len() == 2 && path.is_under(&["metadata", "annotations"]);
        let has_room = found.len() < MAX_PATHS && path.bytes() <= MAX_PATH_BYTES;
        if has_room && !is_container && !is_annotations && !is_noise(path) {
            found.push(path.clone());
        }
    });
    found
}
