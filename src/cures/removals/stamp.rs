//! The stamp of the Apply entry: it leaves declared fields to Argo CD alone, so that its diff sees when git drops one.

use super::check::{Check, Keep};
use super::live::Live;
use super::owners::{OwnerClass, Owners};
use super::required;
use super::stampable::{Reach, Stampable};
use crate::config::Globs;
use crate::fields::{FieldSet, Path};

/// What to stamp.
pub(super) struct Request<'r> {
    /// What the app declared before. Argo CD takes over from the listed managers only what is new.
    pub was: &'r FieldSet,
    pub now: &'r FieldSet,
    /// Fields that git has already dropped and that have passed the test, and the parts of them that git had.
    pub exposed: &'r FieldSet,
    pub exposed_parts: &'r FieldSet,
    pub reach: Reach,
    pub keep_all: Option<Keep>,
    pub listed: &'r Globs,
}

/// Takes the declared fields over from the listed managers, and stamps those that are safe. `owners` has no stamps yet.
pub(super) fn apply_entry(live: &Live, owners: &mut Owners, request: &Request) {
    let mut declared = request.now.clone();
    declared.merge(request.exposed_parts);
    // Beside a partial manifest, the tool that installed the object still keeps all of it.
    let taken_over = if required::is_partial(live, request.now) {
        &FieldSet::EMPTY
    } else {
        &declared
    };
    owners.take_over(live, request.was, taken_over, request.listed);
    // Otherwise the keys of a Secret that git gives as `data` would be taken for a stamp that has no note.
    if live.object.is("", "Secret") {
        owners.keep_note();
    }
    let check = Check::new(live, owners, request.now, request.keep_all.clone());
    let stampable = Stampable::find(&check, request.now, request.exposed, request.reach);
    declared = declared.filtered(|path| !is_inside_atomic(live, path));
    declared.merge(&stampable.values.filtered(|path| live.is_atomic(path)));
    hand_over(live, owners, &stampable, &declared);
}

/// Adds the stampable part of `declared` to the Apply entry, and takes it from the other managers.
fn hand_over(live: &Live, owners: &mut Owners, stampable: &Stampable, declared: &FieldSet) {
    let record = owners.record().clone();
    // An apply deletes a map whole, with its unowned keys, once nobody owns any of it. Holding the map prevents that.
    let can_be_held = |path: &Path| !live.is_custom(path) || record.touches(&path.parent());
    owners.added = stampable
        .part_of(declared)
        .filtered(|path| !record.touches(path) && can_be_held(path));

    let stored = owners.stored_record();
    let recorded = Stampable {
        values: stampable.values.filtered(|path| stored.touches(path)),
        items: stampable.items.filtered(|path| stored.contains(path)),
        collections: stampable.collections.clone(),
    };
    let parents_within = |set: &FieldSet| -> FieldSet {
        let parents = recorded
            .roots()
            .filter(|path| set.touches(path))
            .map(|path| path.parent());
        parents.filter(|parent| live.can_be_held(parent)).collect()
    };
    owners.held = parents_within(&owners.added).filtered(|parent| !record.touches(parent));
    for owner in owners
        .iter_mut()
        .filter(|owner| matches!(owner.class, OwnerClass::ArgoCd | OwnerClass::Listed))
    {
        owner.taken = recorded.part_of(&owner.fields);
        let stored = owner.stored();
        owner
            .fields
            .merge(&parents_within(&owner.taken).filtered(|parent| !stored.touches(parent)));
        // The API server drops an entry that owns nothing, and then nothing could be given back to it.
        if !owner.taken.is_empty() && owner.stored().is_empty() {
            owner.fields.insert(&Path::of(["metadata"]));
        }
    }
}

/// A manifest names the parts of a selector, but `managedFields` cannot.
fn is_inside_atomic(live: &Live, path: &Path) -> bool {
    let mut above = path.parent();
    while !above.steps().is_empty() {
        if live.is_atomic(&above) {
            return true;
        }
        above.pop();
    }
    false
}
