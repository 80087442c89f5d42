//! One field manager of an object, and whether it stands in the way of deleting a field.

use serde_json::Value;

use super::view::ObjectView;
use super::{builtin, string_data};
use crate::fields::{FieldSet, ManagedEntry, Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnerClass {
    /// Argo CD's Apply entry. It blocks no removal.
    ApplyEntry,
    /// Another entry of Argo CD or driftgate. It owns nothing but what Argo CD sent and defaults, and blocks no
    /// removal.
    OtherArgoCd,
    /// One of `removals.staleManagers`. It blocks the removal of what it owns, except for what it has `yielded`.
    Stale,
    /// Any manager that may still be writing. It blocks the removal of all that it owns.
    Active,
}

#[derive(Clone)]
pub(super) struct Owner<'a> {
    pub manager: &'a str,
    pub class: OwnerClass,
    /// What it would own if no stamp had been made.
    pub fields: FieldSet,
    /// The part of `fields` that a stamp keeps out of its entry, so that an apply deletes it with no help.
    pub taken: FieldSet,
    /// The part of `fields` that Argo CD has taken over, and that this manager has not written since. A prune may
    /// delete it. What is not also stampable, such as a required field, is yielded but not `taken`.
    pub yielded: FieldSet,
    /// Whether the note should list it even if nothing is `taken`.
    pub is_noted: bool,
    pub entry: StoredEntry<'a>,
}

/// An entry of `managedFields` as the object has it.
#[derive(Clone, Copy)]
pub(super) struct StoredEntry<'a> {
    pub parsed: &'a ManagedEntry<'a>,
    pub json: &'a Value,
}

impl Owner<'_> {
    /// Whether it owns this path, something beneath it, or an atomic value above it.
    pub fn owns(&self, path: &Path, view: &ObjectView) -> bool {
        self.fields.covers(path, view.shape) || self.owns_as_string_data(path, view)
    }

    fn owns_as_string_data(&self, path: &Path, view: &ObjectView) -> bool {
        string_data::alias(view.object, path).is_some_and(|alias| self.fields.contains(&alias))
    }

    /// Whether it stands in the way of deleting `path`, of which git declared the parts in `declared`.
    pub fn blocks(&self, path: &Path, declared: &FieldSet, view: &ObjectView) -> bool {
        match self.class {
            OwnerClass::ApplyEntry | OwnerClass::OtherArgoCd => false,
            OwnerClass::Active => self.owns(path, view),
            OwnerClass::Stale => match self.fields.at(path) {
                // A manager that applied a key as `stringData` owns it under that name, which no stamp can take.
                Some(owned) if !self.owns_as_string_data(path, view) => {
                    self.owns_a_blocking_leaf(path, owned, Some(declared), view)
                }
                _ => self.owns(path, view),
            },
        }
    }

    /// Whether it owns a leaf that it has not yielded, or one that git never declared and that is no default.
    fn owns_a_blocking_leaf(
        &self,
        at: &Path,
        owned: &FieldSet,
        declared: Option<&FieldSet>,
        view: &ObjectView,
    ) -> bool {
        if !owned.is_leaf() {
            let inner = |step| declared.and_then(|declared| declared.child(step));
            return owned
                .children()
                .any(|(step, part)| self.owns_a_blocking_leaf(&at.join(step.clone()), part, inner(step), view));
        }
        if declared.is_some() {
            !self.yielded.contains(at)
        } else {
            !view.is_default(at)
        }
    }

    /// Stops owning `path` if it owns none of its parts, and so on upwards.
    pub fn disown_if_empty(&mut self, mut path: Path) {
        while !builtin::is_structural(&path)
            && !builtin::is_item(&path)
            && self.fields.at(&path).is_none_or(FieldSet::is_leaf)
        {
            self.fields.remove(&path);
            path.pop();
        }
    }

    /// What its entry holds, with the stamp.
    pub fn stamped_fields(&self) -> FieldSet {
        self.fields.difference(&self.taken)
    }

    pub fn is_same_manager(&self, other: &Self) -> bool {
        self.entry.parsed.is_same_manager(other.entry.parsed)
    }

    pub fn is_apply(&self) -> bool {
        self.entry.parsed.is_apply()
    }
}
