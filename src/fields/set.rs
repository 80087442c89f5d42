//! Sets of paths.

use std::cmp::Ordering;

use super::{Path, Step};

/// A set of paths, as a tree. Every node but the root is a member or has one beneath it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSet {
    member: bool,
    /// Sorted by step. Most nodes have two or three, and a `BTreeMap` would take room for eleven.
    children: Vec<(Step, FieldSet)>,
}

impl FieldSet {
    pub const EMPTY: Self = Self {
        member: false,
        children: Vec::new(),
    };

    /// The empty path, which every other lies beneath.
    pub(crate) const ROOT: Self = Self {
        member: true,
        children: Vec::new(),
    };

    /// The same set, with the empty path as a member.
    pub(super) fn with_root(self) -> Self {
        Self { member: true, ..self }
    }

    /// Of two children with one step, the first stays.
    pub(super) fn node(member: bool, mut children: Vec<(Step, Self)>) -> Self {
        if !children.is_sorted_by(|(one, _), (next, _)| one < next) {
            children.sort_by(|(one, _), (other, _)| one.cmp(other));
            children.dedup_by(|(one, _), (other, _)| one == other);
        }
        Self { member, children }
    }

    pub fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub fn is_member(&self) -> bool {
        self.member
    }

    /// Whether nothing beneath this node is in the set.
    pub fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    pub fn children(&self) -> impl Iterator<Item = (&Step, &Self)> {
        self.children.iter().map(|(step, child)| (step, child))
    }

    pub fn child(&self, step: &Step) -> Option<&Self> {
        self.children.get(self.search(step).ok()?).map(|(_, child)| child)
    }

    /// The child for a field of this name.
    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        // Fields sort before items and members.
        let order = |(step, _): &(Step, Self)| step.as_field().map_or(Ordering::Greater, |field| field.cmp(name));
        self.children
            .get(self.children.binary_search_by(order).ok()?)
            .map(|(_, child)| child)
    }

    fn search(&self, step: &Step) -> Result<usize, usize> {
        self.children.binary_search_by(|(other, _)| other.cmp(step))
    }

    pub fn at(&self, path: &Path) -> Option<&Self> {
        path.steps().iter().try_fold(self, |set, step| set.child(step))
    }

    /// Whether exactly this path is in the set.
    pub fn contains(&self, path: &Path) -> bool {
        self.at(path).is_some_and(|set| set.member)
    }

    /// Whether this path, or any beneath it, is in the set.
    pub fn touches(&self, path: &Path) -> bool {
        self.at(path).is_some_and(|set| !set.is_empty())
    }

    /// Whether this path, or any above or beneath it, is in the set.
    pub fn overlaps(&self, path: &Path) -> bool {
        let mut set = self;
        for step in path.steps() {
            match set.child(step) {
                Some(child) if !set.member => set = child,
                _ => return set.member,
            }
        }
        !set.is_empty()
    }

    pub fn insert(&mut self, path: &Path) {
        self.insert_steps(path.steps());
    }

    fn insert_steps(&mut self, steps: &[Step]) {
        let Some((first, rest)) = steps.split_first() else {
            self.member = true;
            return;
        };
        let index = self.search(first).unwrap_or_else(|index| {
            self.children.insert(index, (first.clone(), Self::EMPTY));
            index
        });
        if let Some((_, child)) = self.children.get_mut(index) {
            child.insert_steps(rest);
        }
    }

    /// Removes the path and everything beneath it.
    pub fn remove(&mut self, path: &Path) {
        self.remove_steps(path.steps());
    }

    fn remove_steps(&mut self, steps: &[Step]) {
        let Some((first, rest)) = steps.split_first() else {
            *self = Self::EMPTY;
            return;
        };
        if let Ok(index) = self.search(first)
            && let Some((_, child)) = self.children.get_mut(index)
        {
            child.remove_steps(rest);
            if child.is_empty() {
                self.children.remove(index);
            }
        }
    }

    /// Removes each of `paths` and everything beneath it, in one pass.
    pub(crate) fn remove_all(&mut self, paths: &Self) {
        if paths.member {
            *self = Self::EMPTY;
            return;
        }
        self.children.retain_mut(|(step, child)| {
            if let Some(paths) = paths.child(step) {
                child.remove_all(paths);
            }
            !child.is_empty()
        });
    }

    /// Adds all of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.member |= other.member;
        let mut added = Vec::new();
        for (step, theirs) in &other.children {
            match self.search(step).ok().and_then(|index| self.children.get_mut(index)) {
                Some((_, mine)) => mine.merge(theirs),
                None => added.push((step.clone(), theirs.clone())),
            }
        }
        if !added.is_empty() {
            added.append(&mut self.children);
            *self = Self::node(self.member, added);
        }
    }

    /// The members that are above, at or beneath one of `paths`.
    pub(crate) fn along(&self, paths: &Self) -> Self {
        if paths.member {
            return self.clone();
        }
        let children = paths.children().filter_map(|(step, paths)| {
            let kept = self.child(step)?.along(paths);
            if kept.is_empty() {
                None
            } else {
                Some((step.clone(), kept))
            }
        });
        Self {
            member: self.member,
            children: children.collect(),
        }
    }

    pub fn difference(&self, other: &Self) -> Self {
        let children = self.children.iter().filter_map(|(step, mine)| {
            let kept = other
                .child(step)
                .map_or_else(|| mine.clone(), |theirs| mine.difference(theirs));
            if kept.is_empty() {
                None
            } else {
                Some((step.clone(), kept))
            }
        });
        Self {
            member: self.member && !other.member,
            children: children.collect(),
        }
    }

    /// The members that pass `test`.
    pub(crate) fn filtered(&self, test: impl FnMut(&Path) -> bool) -> Self {
        self.paths().into_iter().filter(test).collect()
    }

    /// The same set, moved down to stand at `path`.
    pub(crate) fn beneath(&self, path: &Path) -> Self {
        if self.is_empty() {
            return Self::EMPTY;
        }
        path.steps()
            .iter()
            .rev()
            .fold(self.clone(), |set, step| Self::node(false, vec![(step.clone(), set)]))
    }

    /// About how much memory [`Self::paths`] would take. Each path repeats the names above it, so a long name with
    /// many fields beneath it takes far more than its text.
    pub(crate) fn path_bytes(&self) -> usize {
        self.path_bytes_beneath(0)
    }

    fn path_bytes_beneath(&self, above: usize) -> usize {
        let own = if self.member { above } else { 0 };
        own + self
            .children()
            .map(|(step, child)| child.path_bytes_beneath(above + step.bytes()))
            .sum::<usize>()
    }

    /// Every member, each before those beneath it.
    pub fn paths(&self) -> Vec<Path> {
        let mut found = Vec::new();
        self.visit(&mut Path::default(), &|_| true, &mut |path, _| found.push(path.clone()));
        found
    }

    /// The members that are not inside a keyed item which is itself a member.
    pub fn outline(&self) -> Vec<Path> {
        let mut found = Vec::new();
        self.visit_outline(|path, _| found.push(path.clone()));
        found
    }

    /// Shows `visitor` each path of the [outline](Self::outline) and the set beneath it, without copying the path.
    pub(crate) fn visit_outline(&self, mut visitor: impl FnMut(&Path, &Self)) {
        self.visit(&mut Path::default(), &|step| step.as_field().is_some(), &mut visitor);
    }

    fn visit(&self, at: &mut Path, enter_member: &impl Fn(&Step) -> bool, visitor: &mut impl FnMut(&Path, &Self)) {
        for (step, child) in &self.children {
            at.push(step.clone());
            if child.member {
                visitor(at, child);
            }
            if !child.member || enter_member(step) {
                child.visit(at, enter_member, visitor);
            }
            at.pop();
        }
    }

    /// The last of [`Self::paths`].
    pub(crate) fn last_path(&self) -> Option<Path> {
        if self.is_leaf() {
            return None;
        }
        let steps = std::iter::successors(self.children.last(), |(_, child)| child.children.last());
        Some(steps.map(|(step, _)| step.clone()).collect())
    }
}

impl FromIterator<Path> for FieldSet {
    fn from_iter<I: IntoIterator<Item = Path>>(paths: I) -> Self {
        // In this order each new child is appended, so none has to be shifted.
        let mut paths = Vec::from_iter(paths);
        paths.sort_unstable();
        let mut set = Self::EMPTY;
        for path in &paths {
            set.insert(path);
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::fields::{Shape, arbitrary};

    fn read(fields: &Value) -> FieldSet {
        FieldSet::deserialize(fields).unwrap()
    }

    fn members(set: &FieldSet) -> BTreeSet<Path> {
        set.paths().into_iter().collect()
    }

    #[test]
    fn reads_fields_items_and_set_members() {
        let set = read(&json!({
            "f:finalizers": {"v:\"a.b/c\"": {}},
            "f:ports": {"k:{\"port\":80,\"protocol\":\"TCP\"}": {".": {}, "f:port": {}}},
        }));
        let texts = |paths: Vec<Path>| paths.iter().map(Path::to_string).collect::<Vec<_>>();
        assert_eq!(
            texts(set.paths()),
            [
                "finalizers[=a.b/c]",
                "ports[port=80,protocol=TCP]",
                "ports[port=80,protocol=TCP].port"
            ]
        );
        assert_eq!(
            texts(set.outline()),
            ["finalizers[=a.b/c]", "ports[port=80,protocol=TCP]"]
        );
    }

    #[test]
    fn a_leaf_covers_what_is_beneath_it_only_if_nobody_owns_a_part() {
        let applied = read(&json!({"f:selector": {}, "f:resources": {}}));
        let person = read(&json!({"f:resources": {"f:limits": {}}}));
        let shape = Shape::new([&applied, &person]);
        assert!(applied.covers(&Path::of(["selector", "app"]), &shape));
        assert!(!applied.covers(&Path::of(["resources", "limits"]), &shape));
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn fields_v1_reads_back_as_itself(set in arbitrary::field_set()) {
            prop_assert_eq!(read(&json!(set)), set);
        }

        #[test]
        fn it_knows_its_paths_without_listing_them(set in arbitrary::field_set()) {
            prop_assert_eq!(set.last_path(), set.paths().pop());
            prop_assert_eq!(set.path_bytes(), set.paths().iter().map(Path::bytes).sum::<usize>());
        }

        #[test]
        fn the_algebra_is_that_of_sets(a in arbitrary::field_set(), b in arbitrary::field_set()) {
            let mut union = a.clone();
            union.merge(&b);
            prop_assert_eq!(members(&union), &members(&a) | &members(&b));
            let mut at_once = a.clone();
            let mut in_turn = a.clone();
            at_once.remove_all(&b);
            b.paths().iter().for_each(|path| in_turn.remove(path));
            prop_assert_eq!(at_once, in_turn);
            let along = members(&a).into_iter().filter(|path| b.overlaps(path));
            prop_assert_eq!(a.along(&b), along.collect());
            prop_assert_eq!(a.difference(&b), (&members(&a) - &members(&b)).into_iter().collect());
        }
    }
}
