//! Which fields are safe to stamp.
//!
//! The next apply deletes a stamped field that git has dropped, whether or not driftgate is running. So a field is
//! stamped only if it passes the test today, and if its loss can neither take anything else along nor make the object
//! invalid.

use std::cmp::Reverse;

use super::check::DeletionCheck;
use super::owner::{Owner, OwnerClass};
use super::{builtin, required};
use crate::fields::{FieldSet, Path, Step, Tree};

/// Which of the declared fields are known to be git's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StampCoverage {
    Everything,
    /// A Replace shows no manifest. Any other field of its object may be a default, which Argo CD would try to remove
    /// for ever.
    KeysAndItems,
}

#[derive(Debug, Default)]
pub(super) struct Stampable {
    /// Fields that are stamped with everything beneath them.
    pub values: FieldSet,
    /// List items of a built-in kind, without their fields. An apply deletes an item once nobody owns the item itself,
    /// so a required field inside, such as a container's image, can stay with its owners.
    pub items: FieldSet,
    /// A custom resource's maps and lists, without their parts. If a manager went on owning one, an apply would leave
    /// null when its last part goes, and the CRD would refuse that.
    pub collections: FieldSet,
}

impl Stampable {
    /// `exposed` are fields that git has already dropped and that have passed the test.
    pub fn find(check: &DeletionCheck, declared: &FieldSet, exposed: &FieldSet, coverage: StampCoverage) -> Self {
        let mut walk = StampWalk {
            check,
            coverage,
            values: Vec::new(),
            items: Vec::new(),
            collections: Vec::new(),
        };
        walk.visit_parts(&Path::default(), &check.view.tree, declared);
        for path in exposed.paths() {
            if walk.can_lose_parts(&path.parent()) {
                walk.values.push(path);
            }
        }
        Self {
            values: FieldSet::from_iter(walk.values),
            items: FieldSet::from_iter(walk.items),
            collections: FieldSet::from_iter(walk.collections),
        }
    }

    /// Without the values and items that this entry of `managedFields` lacks.
    pub fn limited_to_entry(&self, entry: &FieldSet) -> Self {
        Self {
            values: self.values.filtered(|path| entry.touches(path)),
            items: self.items.filtered(|path| entry.contains(path)),
            collections: self.collections.clone(),
        }
    }

    /// The members of `set` that are stampable.
    pub fn stampable_part_of(&self, set: &FieldSet) -> FieldSet {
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
    check: &'w DeletionCheck<'w>,
    coverage: StampCoverage,
    values: Vec<Path>,
    items: Vec<Path>,
    collections: Vec<Path>,
}

impl StampWalk<'_> {
    /// Collects what is stampable in the map, list or item at `at`. `declared` is what git has there.
    fn visit_parts(&mut self, at: &Path, value: &Tree, declared: &FieldSet) {
        if !self.can_lose_parts(at) {
            return;
        }
        let mut deletable = Vec::new();
        for (step, inner) in declared.children() {
            let path = at.join(step.clone());
            if value.part(step).is_some_and(|part| self.visit(&path, part, inner)) {
                deletable.push(path);
            }
        }
        if self.must_not_be_emptied(at) {
            self.leave_one_unstamped(at, value, declared, &mut deletable);
        } else if self.is_custom_collection(at) {
            self.collections.push(at.clone());
        }
        for path in deletable {
            if self.is_built_in_item(&path) {
                self.items.push(path);
            } else {
                self.values.push(path);
            }
        }
    }

    /// True if this field may be deleted whole. Of a map, a list or an item, it also collects the stampable parts.
    fn visit(&mut self, path: &Path, value: &Tree, declared: &FieldSet) -> bool {
        let view = self.check.view;
        let is_uncovered = self.coverage == StampCoverage::KeysAndItems && view.is_custom(path);
        if is_uncovered || builtin::is_key_field(path) || required::is_depended_on(view, path) {
            return false;
        }
        let is_item = self.is_built_in_item(path);
        if is_item || (view.is_collection(path) && !value.is_leaf()) {
            self.visit_parts(path, value, declared);
            return is_item && self.check.reason_to_keep(path, declared).is_none();
        }
        let is_covered =
            self.coverage == StampCoverage::Everything || builtin::is_map_key(path) || builtin::is_item(path);
        is_covered
            && !required::is_or_holds_required(view, path, value)
            && self.is_all_declared(path, value, declared)
            && self.check.reason_to_keep(path, declared).is_none()
    }

    /// A custom resource's item counts as a struct: a manager that kept one of its fields would keep its list too.
    fn is_built_in_item(&self, path: &Path) -> bool {
        matches!(path.steps().last(), Some(Step::Item(_))) && !self.check.view.is_custom(path)
    }

    fn is_custom_collection(&self, path: &Path) -> bool {
        self.check.view.is_custom(path) && !builtin::is_structural(path)
    }

    /// Whether git declares every part of this struct. If not, an apply would delete the declared parts and leave the
    /// others behind, such as a default.
    fn is_all_declared(&self, path: &Path, value: &Tree, declared: &FieldSet) -> bool {
        let view = self.check.view;
        view.is_atomic(path)
            || value.parts().all(|(step, part)| {
                let path = path.join(step.clone());
                declared.child(step).is_some_and(|inner| {
                    !required::is_depended_on(view, &path) && self.is_all_declared(&path, part, inner)
                })
            })
    }

    /// Every owner but Argo CD's Apply entry.
    fn other_owners(&self) -> impl Iterator<Item = &Owner<'_>> {
        self.check
            .owners
            .iter()
            .filter(|owner| owner.class != OwnerClass::ApplyEntry)
    }

    /// A custom resource's map or list may lose its parts only if it can then go itself, and takes nothing along.
    fn can_lose_parts(&self, path: &Path) -> bool {
        if !self.is_custom_collection(path) {
            return true;
        }
        let view = self.check.view;
        let keeps_it = |owner: &Owner| {
            owner.class != OwnerClass::OtherArgoCd && owner.fields.contains(path) && !owner.yielded.contains(path)
        };
        view.is_collection(path)
            && !required::is_required(view, path)
            && !self.other_owners().any(keeps_it)
            && !self.check.owners.has_unowned_part(path, view)
    }

    /// A pod needs a container, and a custom resource its `spec`.
    fn must_not_be_emptied(&self, path: &Path) -> bool {
        let view = self.check.view;
        if view.is_custom(path) {
            builtin::is_structural(path) && !path.steps().is_empty()
        } else {
            view.get(path).is_some_and(serde_json::Value::is_array) && required::is_required(view, path)
        }
    }

    /// Takes one part out of `deletable`, so that another manager goes on owning it and no apply can empty `at`. It
    /// picks the largest part that such a manager shares with git. Of containers, that is the main one.
    fn leave_one_unstamped(&self, at: &Path, value: &Tree, declared: &FieldSet, deletable: &mut Vec<Path>) {
        let stamped: FieldSet = deletable.iter().cloned().collect();
        let mut largest = None;
        for (step, part) in value.parts() {
            let path = at.join(step.clone());
            if !self.other_owners().any(|owner| owner.fields.contains(&path)) {
                continue;
            }
            if stamped.contains(&path) || (builtin::is_item(&path) && declared.child(step).is_some()) {
                largest = largest.max(Some((part.leaves(&path).len(), Reverse(part.index), path)));
            } else if required::is_required(self.check.view, &path) || self.check.view.is_default(&path) {
                // No write can take this part away, so `at` is never empty.
                return;
            }
        }
        if let Some((.., left)) = largest {
            deletable.retain(|path| *path != left);
        }
    }
}
