//! Stamps Argo CD's Apply entry in `managedFields`.
//!
//! A server-side apply deletes a dropped field only if the Apply entry owned it and no other entry does. So a stamp:
//! 1. Decides which declared fields the stale managers yield to Argo CD.
//! 2. Finds the declared fields that are [`Stampable`].
//! 3. Adds those that the Apply entry lacks, such as a Secret's `data.k` when git says `stringData.k`.
//! 4. Takes them out of the entries of the stale managers, and out of Argo CD's other entries.
//!
//! It changes only [`Owners`], which then gives the new `managedFields` and the note.

use super::check::{DeletionCheck, KeepReason};
use super::owner::{Owner, OwnerClass};
use super::owners::Owners;
use super::required;
use super::stampable::{StampCoverage, Stampable};
use super::view::ObjectView;
use crate::config::Globs;
use crate::fields::{FieldSet, Path};

pub(super) struct StampInputs<'r> {
    pub declared_before: &'r FieldSet,
    pub declared_now: &'r FieldSet,
    /// Fields that git has already dropped and that have passed the test. `repair` stamps them so that Argo CD sees
    /// them as a difference. A sync has none, since it prunes them.
    pub exposed: &'r FieldSet,
    /// The parts of the `exposed` fields that git had.
    pub exposed_parts: &'r FieldSet,
    pub coverage: StampCoverage,
    /// A reason to keep every field. With one, no value or list item is stamped.
    pub keep_all: Option<KeepReason>,
    pub stale_managers: &'r Globs,
}

/// `owners` must have no stamps yet.
pub(super) fn stamp_apply_entry(view: &ObjectView, owners: &mut Owners, inputs: &StampInputs) {
    let mut declared = inputs.declared_now.clone();
    declared.merge(inputs.exposed_parts);
    // A partial manifest only patches an object that another tool keeps, so that tool yields nothing.
    let to_take_over = if required::is_partial(view, inputs.declared_now) {
        &FieldSet::EMPTY
    } else {
        &declared
    };
    owners.decide_yielded(view, inputs.declared_before, to_take_over, inputs.stale_managers);
    // In a Secret without a note, the next sync would mistake the Apply entry's `data` keys for a stamp of release
    // 0.1.0, even if git itself gives them as `data`.
    if view.object.is("", "Secret") {
        owners.keep_note();
    }

    let check = DeletionCheck::new(view, owners, inputs.declared_now, inputs.keep_all.clone());
    let stampable = Stampable::find(&check, inputs.declared_now, inputs.exposed, inputs.coverage);

    // `managedFields` can name an atomic value, such as a selector, only as a whole.
    declared = declared.filtered(|path| !is_inside_atomic(view, path));
    declared.merge(&stampable.values.filtered(|path| view.is_atomic(path)));
    add_to_apply_entry(view, owners, &stampable.stampable_part_of(&declared));

    let recorded = stampable.limited_to_entry(&owners.stamped_apply_entry());
    // The note's entry holds the maps that the Apply entry touches only because of the stamp.
    owners.held_by_note = parents_to_hold(view, &recorded, &owners.added_by_stamp)
        .filtered(|parent| !owners.apply_entry().touches(parent));
    for owner in owners.iter_mut() {
        if matches!(owner.class, OwnerClass::OtherArgoCd | OwnerClass::Stale) {
            take_from(view, owner, &recorded);
        }
    }
}

fn add_to_apply_entry(view: &ObjectView, owners: &mut Owners, fields: &FieldSet) {
    let apply_entry = owners.apply_entry();
    // Nobody may hold a custom resource's map, so a key is added only if the Apply entry has that map anyway.
    let is_parent_safe = |path: &Path| !view.is_custom(path) || apply_entry.touches(&path.parent());
    owners.added_by_stamp = fields.filtered(|path| !apply_entry.touches(path) && is_parent_safe(path));
}

/// Takes the `recorded` fields, which are stampable and in the Apply entry, out of another manager's entry.
fn take_from(view: &ObjectView, owner: &mut Owner, recorded: &Stampable) {
    owner.taken = recorded.stampable_part_of(&owner.fields);
    let remaining = owner.stamped_fields();
    let held = parents_to_hold(view, recorded, &owner.taken).filtered(|parent| !remaining.touches(parent));
    owner.fields.merge(&held);
    // The API server drops an entry that owns nothing, and then nothing could be given back to it.
    if !owner.taken.is_empty() && owner.stamped_fields().is_empty() {
        owner.fields.insert(&Path::of(["metadata"]));
    }
}

/// The maps and lists around those of the `recorded` fields that the stamp has `moved` to the Apply entry.
///
/// Once nobody owns any of a map, an apply deletes it whole, with the keys that have no owner. So another entry must
/// **hold** each of these, which is to own the map itself and none of its keys.
fn parents_to_hold(view: &ObjectView, recorded: &Stampable, moved: &FieldSet) -> FieldSet {
    recorded
        .roots()
        .filter(|path| moved.touches(path))
        .map(|path| path.parent())
        .filter(|parent| view.can_be_held(parent))
        .collect()
}

fn is_inside_atomic(view: &ObjectView, path: &Path) -> bool {
    let mut above = path.parent();
    while !above.steps().is_empty() {
        if view.is_atomic(&above) {
            return true;
        }
        above.pop();
    }
    false
}
