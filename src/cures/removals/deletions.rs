//! What an apply deletes by itself, before any webhook sees it.
//!
//! Asked once with the records as they are and once as they would be without stamps, this tells which deletions a stamp
//! has caused.

use super::builtin;
use super::owner::OwnerClass;
use super::owners::Owners;
use crate::fields::{FieldSet, Path};

/// All paths are spelled as the request spells them, so `stringData.k` says nothing of `data.k`.
#[derive(Default)]
pub(super) struct Deletions {
    /// The record of the apply before.
    record: FieldSet,
    /// What this apply declares, and whatever else keeps a field.
    retained: FieldSet,
}

impl Deletions {
    /// kubectl deletes what the last-applied annotation has and the manifest lacks, whoever owns it.
    pub fn client_side(last_applied: FieldSet, manifest: &FieldSet) -> Self {
        Self {
            record: last_applied,
            retained: manifest.clone(),
        }
    }

    /// The API server deletes what the Apply entry has and the manifest lacks, unless another entry has it too.
    pub fn server_side(owners: &Owners, manifest: &FieldSet) -> Self {
        let mut retained = manifest.clone();
        retained.merge(&owners.held_by_note);
        for owner in owners.iter().filter(|owner| owner.class != OwnerClass::ApplyEntry) {
            retained.merge(&owner.stamped_fields());
        }
        Self {
            record: owners.stamped_apply_entry(),
            retained,
        }
    }

    /// Whether the apply deletes this path, or one above it.
    pub fn removes(&self, path: &Path) -> bool {
        let mut above = Path::default();
        path.steps().iter().any(|step| {
            above.push(step.clone());
            // Owning a field of a list item does not keep the item. Owning a key of a map does keep the map.
            let is_retained = if builtin::is_item(&above) {
                self.retained.contains(&above)
            } else {
                self.retained.touches(&above)
            };
            self.record.touches(&above) && !is_retained
        })
    }
}
