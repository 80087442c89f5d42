//! The stamp of the Apply entry: it leaves declared fields to Argo CD alone, so that its diff sees when git drops one.
//!
//! The next apply then deletes that field whether or not driftgate is running. So a field is stamped only if it passes
//! the test today, and if its loss can neither take anything else along nor make the object invalid.

use super::check::{Check, Keep};
use super::live::Live;
use super::owners::{OwnerClass, Owners};
use super::{builtin, required};
use crate::config::Globs;
use crate::fields::{FieldSet, Path, Step, Tree};

/// Which of the declared fields are known to be git's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Everything,
    /// A Replace shows no manifest. Any other field of its object may be a default, which Argo CD would try to remove
    /// for ever.
    KeysAndItems,
}

/// The fields that are safe to stamp.
#[derive(Debug, Default)]
pub(super) struct Stampable {
    /// Each stands for all that is beneath it.
    pub values: FieldSet,
    /// Only the item itself, which is what an apply deletes it by. Its required fields stay with their owners.
    pub items: FieldSet,
}

impl Stampable {
    /// `exposed` are fields that git has already dropped and that have passed the test.
    pub fn find(check: &Check, declared: &FieldSet, exposed: &FieldSet, reach: Reach) -> Self {
        let mut walk = StampWalk { check, exposed, reach, values: exposed.paths(), items: Vec::new() };
        walk.visit_parts(&Path::default(), &check.live.tree, declared);
        Self { values: walk.values.into_iter().collect(), items: walk.items.into_iter().collect() }
    }

    /// The members of `set` that are stampable.
    pub fn part_of(&self, set: &FieldSet) -> FieldSet {
        let mut rest = set.difference(&self.items);
        rest.remove_all(&self.values);
        set.difference(&rest)
    }

    pub fn roots(&self) -> impl Iterator<Item = Path> {
        self.values.paths().into_iter().chain(self.items.paths())
    }
}

struct StampWalk<'w> {
    check: &'w Check<'w>,
    exposed: &'w FieldSet,
    reach: Reach,
    values: Vec<Path>,
    items: Vec<Path>,
}

impl StampWalk<'_> {
    fn visit_parts(&mut self, at: &Path, value: &Tree, declared: &FieldSet) {
        let mut whole = Vec::new();
        for (step, inner) in declared.children() {
            let path = at.join(step.clone());
            if value.part(step).is_some_and(|part| self.visit(&path, part, inner)) {
                whole.push(path);
            }
        }
        if self.must_not_be_emptied(at) {
            self.leave_one(at, value, &mut whole);
        }
        for path in whole {
            let is_keyed = matches!(path.steps().last(), Some(Step::Item(_)));
            if is_keyed { self.items.push(path) } else { self.values.push(path) }
        }
    }

    /// True if this field may be deleted whole. Otherwise, some of its parts may be.
    fn visit(&mut self, path: &Path, value: &Tree, declared: &FieldSet) -> bool {
        let live = self.check.live;
        let is_out_of_reach = self.reach == Reach::KeysAndItems && live.is_custom(path);
        if is_out_of_reach || self.exposed.contains(path) || required::is_depended_on(live, path) {
            return false;
        }
        let is_keyed = matches!(path.steps().last(), Some(Step::Item(_)));
        if is_keyed || (live.is_collection(path) && !value.is_leaf()) {
            self.visit_parts(path, value, declared);
            return is_keyed && self.check.reason_to_keep(path, declared).is_none();
        }
        let is_in_reach = self.reach == Reach::Everything || builtin::is_map_key(path) || builtin::is_item(path);
        is_in_reach
            && !required::is_or_holds_required(live, path, value)
            && self.is_all_declared(path, value, declared)
            && self.check.reason_to_keep(path, declared).is_none()
    }

    /// What git does not declare would outlive the rest of its struct, as a remnant that nobody asked for.
    fn is_all_declared(&self, path: &Path, value: &Tree, declared: &FieldSet) -> bool {
        let live = self.check.live;
        live.is_atomic(path)
            || value.parts().all(|(step, part)| {
                let path = path.join(step.clone());
                let inner = declared.child(step).filter(|_| !required::is_depended_on(live, &path));
                inner.is_some_and(|inner| self.is_all_declared(&path, part, inner))
            })
    }

    /// A pod needs a container. And an apply leaves null for an emptied map or list, which a CRD refuses.
    fn must_not_be_emptied(&self, path: &Path) -> bool {
        let live = self.check.live;
        let is_required_list =
            live.get(path).is_some_and(serde_json::Value::is_array) && required::is_required(live, path);
        is_required_list || (live.is_custom(path) && !path.steps().is_empty() && !builtin::is_item(path))
    }

    /// If `whole` is all that other managers own here, they keep the largest part: of containers, the main one.
    fn leave_one(&self, at: &Path, value: &Tree, whole: &mut Vec<Path>) {
        let others = || self.check.owners.iter().filter(|owner| owner.class != OwnerClass::Record);
        let stamped: FieldSet = whole.iter().cloned().collect();
        let mut largest = None;
        for (step, part) in value.parts() {
            let path = at.join(step.clone());
            let is_keyed = builtin::is_item(&path);
            if !others().any(|it| if is_keyed { it.fields.contains(&path) } else { it.fields.touches(&path) }) {
                continue;
            }
            if stamped.contains(&path) {
                largest = largest.max(Some((part.leaves(&path).len(), std::cmp::Reverse(part.index), path)));
            } else if !self.exposed.contains(&path) {
                return;
            }
        }
        if let Some((.., left)) = largest {
            whole.retain(|path| *path != left);
        }
    }
}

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
    let union = |one: &FieldSet, other: &FieldSet| {
        let mut both = one.clone();
        both.merge(other);
        both
    };
    let mut declared = union(request.now, request.exposed_parts);
    // Beside a partial manifest, the tool that installed the object still keeps all of it.
    let taken_over =
        if required::is_partial(live, request.now) { FieldSet::EMPTY } else { union(&declared, owners.record()) };
    owners.take_over(
        &union(request.was, &builtin::string_data_keys(live.object, request.was)),
        &taken_over,
        request.listed,
    );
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
    owners.added = stampable.part_of(declared).filtered(|path| !record.touches(path) && can_be_held(path));

    let stored = owners.stored_record();
    let recorded = Stampable {
        values: stampable.values.filtered(|path| stored.touches(path)),
        items: stampable.items.filtered(|path| stored.contains(path)),
    };
    let parents_within = |set: &FieldSet| -> FieldSet {
        let parents = recorded.roots().filter(|path| set.touches(path)).map(|path| path.parent());
        parents.filter(|parent| live.can_be_held(parent)).collect()
    };
    owners.held = parents_within(&owners.added).filtered(|parent| !record.touches(parent));
    for owner in owners.iter_mut().filter(|owner| matches!(owner.class, OwnerClass::ArgoCd | OwnerClass::Listed)) {
        owner.taken = recorded.part_of(&owner.fields);
        let stored = owner.stored();
        owner.fields.merge(&parents_within(&owner.taken).filtered(|parent| !stored.touches(parent)));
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
