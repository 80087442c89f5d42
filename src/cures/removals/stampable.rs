//! Which fields are safe to stamp.
//!
//! The next apply deletes a stamped field that git has dropped, whether or not driftgate is running. So a field is
//! stamped only if it passes the test today, and if its loss can neither take anything else along nor make the object
//! invalid.

use std::cmp::Reverse;

use super::check::Check;
use super::owners::{Owner, OwnerClass};
use super::{builtin, required};
use crate::fields::{FieldSet, Path, Step, Tree};

/// Which of the declared fields are known to be git's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Everything,
    /// A Replace shows no manifest. Any other field of its object may be a default, which Argo CD would try to remove
    /// for ever.
    KeysAndItems,
}

#[derive(Debug, Default)]
pub(super) struct Stampable {
    /// Each stands for all that is beneath it.
    pub values: FieldSet,
    /// Only the item itself, which is what an apply deletes it by. Its required fields stay with their owners.
    pub items: FieldSet,
    /// A custom resource's maps and lists, without their parts. If a manager went on owning one, an apply would leave
    /// null when its last part goes, and the CRD would refuse that.
    pub collections: FieldSet,
}

impl Stampable {
    /// `exposed` are fields that git has already dropped and that have passed the test.
    pub fn find(check: &Check, declared: &FieldSet, exposed: &FieldSet, reach: Reach) -> Self {
        let mut walk = StampWalk {
            check,
            reach,
            values: Vec::new(),
            items: Vec::new(),
            collections: Vec::new(),
        };
        walk.visit_parts(&Path::default(), &check.live.tree, declared);
        for path in exposed.paths() {
            if walk.can_lose_parts(&path.parent()) {
                walk.values.push(path);
            }
        }
        let [values, items, collections] = [walk.values, walk.items, walk.collections].map(FieldSet::from_iter);
        Self {
            values,
            items,
            collections,
        }
    }

    /// The members of `set` that are stampable.
    pub fn part_of(&self, set: &FieldSet) -> FieldSet {
        let mut rest = set.difference(&self.items).difference(&self.collections);
        rest.remove_all(&self.values);
        set.difference(&rest)
    }

    /// The fields that can be deleted, each without its parts.
    pub fn roots(&self) -> impl Iterator<Item = Path> {
        self.values.paths().into_iter().chain(self.items.paths())
    }
}

struct StampWalk<'w> {
    check: &'w Check<'w>,
    reach: Reach,
    values: Vec<Path>,
    items: Vec<Path>,
    collections: Vec<Path>,
}

impl StampWalk<'_> {
    fn visit_parts(&mut self, at: &Path, value: &Tree, declared: &FieldSet) {
        if !self.can_lose_parts(at) {
            return;
        }
        let mut whole = Vec::new();
        for (step, inner) in declared.children() {
            let path = at.join(step.clone());
            if value.part(step).is_some_and(|part| self.visit(&path, part, inner)) {
                whole.push(path);
            }
        }
        if self.must_not_be_emptied(at) {
            self.leave_one(at, value, declared, &mut whole);
        } else if self.is_custom_collection(at) {
            self.collections.push(at.clone());
        }
        for path in whole {
            if self.is_built_in_item(&path) {
                self.items.push(path);
            } else {
                self.values.push(path);
            }
        }
    }

    /// True if this field may be deleted whole. Otherwise, some of its parts may be.
    fn visit(&mut self, path: &Path, value: &Tree, declared: &FieldSet) -> bool {
        let live = self.check.live;
        let is_out_of_reach = self.reach == Reach::KeysAndItems && live.is_custom(path);
        if is_out_of_reach || builtin::is_key_field(path) || required::is_depended_on(live, path) {
            return false;
        }
        let is_item = self.is_built_in_item(path);
        if is_item || (live.is_collection(path) && !value.is_leaf()) {
            self.visit_parts(path, value, declared);
            return is_item && self.check.reason_to_keep(path, declared).is_none();
        }
        let is_in_reach = self.reach == Reach::Everything || builtin::is_map_key(path) || builtin::is_item(path);
        is_in_reach
            && !required::is_or_holds_required(live, path, value)
            && self.is_all_declared(path, value, declared)
            && self.check.reason_to_keep(path, declared).is_none()
    }

    /// A custom resource's item counts as a struct: a manager that kept one of its fields would keep its list too.
    fn is_built_in_item(&self, path: &Path) -> bool {
        matches!(path.steps().last(), Some(Step::Item(_))) && !self.check.live.is_custom(path)
    }

    fn is_custom_collection(&self, path: &Path) -> bool {
        self.check.live.is_custom(path) && !builtin::is_frame(path)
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

    fn others(&self) -> impl Iterator<Item = &Owner<'_>> {
        self.check
            .owners
            .iter()
            .filter(|owner| owner.class != OwnerClass::Record)
    }

    /// A custom resource's map or list may lose its parts only if it can then go itself, and takes nothing along.
    fn can_lose_parts(&self, path: &Path) -> bool {
        if !self.is_custom_collection(path) {
            return true;
        }
        let live = self.check.live;
        let keeps_it = |owner: &Owner| {
            owner.class != OwnerClass::ArgoCd && owner.fields.contains(path) && !owner.yielded.contains(path)
        };
        live.is_collection(path)
            && !required::is_required(live, path)
            && !self.others().any(keeps_it)
            && !self.check.owners.has_unowned_part(path, live)
    }

    /// A pod needs a container, and a custom resource its `spec`.
    fn must_not_be_emptied(&self, path: &Path) -> bool {
        let live = self.check.live;
        if live.is_custom(path) {
            builtin::is_frame(path) && !path.steps().is_empty()
        } else {
            live.get(path).is_some_and(serde_json::Value::is_array) && required::is_required(live, path)
        }
    }

    /// The other managers keep the largest part that they share with git. Of containers, that is the main one.
    fn leave_one(&self, at: &Path, value: &Tree, declared: &FieldSet, whole: &mut Vec<Path>) {
        let stamped: FieldSet = whole.iter().cloned().collect();
        let mut largest = None;
        for (step, part) in value.parts() {
            let path = at.join(step.clone());
            if !self.others().any(|owner| owner.fields.contains(&path)) {
                continue;
            }
            if stamped.contains(&path) || (builtin::is_item(&path) && declared.child(step).is_some()) {
                largest = largest.max(Some((part.leaves(&path).len(), Reverse(part.index), path)));
            } else if required::is_required(self.check.live, &path) || self.check.live.is_default(&path) {
                // No write can take this part away.
                return;
            }
        }
        if let Some((.., left)) = largest {
            whole.retain(|path| *path != left);
        }
    }
}
