//! The changes that removals make to one object, and how they get into the patch.

use serde_json::Value;

use super::content::EditedContent;
use crate::admission::Draft;
use crate::entry::Entry;
use crate::fields::{Object, Path};

/// They are worked out before there is a [`Draft`], so that a write that needs none is never parsed whole.
#[derive(Debug, Default)]
pub(crate) struct Edits {
    pub(super) removed: Vec<Path>,
    values: Vec<(Path, Value)>,
    /// None removes the annotation.
    annotations: Vec<(&'static str, Option<String>)>,
    pub(super) managed_fields: Option<Value>,
    pub(super) entries: Vec<Entry>,
    /// The new stamp writes the annotation or adds to the Apply entry. Only such a sync can count as idle.
    pub(super) stamp_adds_to_a_record: bool,
}

impl Edits {
    pub(super) fn of(content: &EditedContent) -> Self {
        Self {
            removed: content.removed.clone(),
            values: content.values_to_write(),
            ..Self::default()
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.removed.is_empty()
            && self.values.is_empty()
            && self.annotations.is_empty()
            && self.managed_fields.is_none()
            && self.entries.is_empty()
    }

    /// Sets or removes an annotation, unless `object` already has it that way.
    pub(super) fn annotate(&mut self, object: &Object, key: &'static str, value: Option<String>) {
        if object.annotation(key) != value.as_deref() {
            self.annotations.push((key, value));
        }
    }

    pub fn apply(self, draft: &mut Draft) {
        self.removed.into_iter().for_each(|path| draft.remove(path));
        let owners = self
            .managed_fields
            .map(|owners| (Path::of(["metadata", "managedFields"]), owners));
        for (path, value) in self.values.into_iter().chain(owners) {
            path.set(&mut draft.object, value);
        }
        for (key, value) in self.annotations {
            draft.set_annotation(key, value.as_deref());
        }
        draft.entries.extend(self.entries);
    }
}
