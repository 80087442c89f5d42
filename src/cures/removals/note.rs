//! The stamp note: what stamps have changed in an object's records, so that each can be checked and taken back.
//!
//! It is an entry of `managedFields` whose paths lie under a field that no object has. There it outlives a Replace, is
//! cleared together with the entries that it describes, and is neither compared by Argo CD nor copied to a ReplicaSet.

use crate::argocd::names;
use crate::fields::{FieldSet, Key, ManagedEntry, Object, Path, Scalar, Step};

/// A later format gets another name.
const ROOT: &str = "driftgate.io/stamp-1";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct StampNote {
    /// The note lists every stamp in the Apply entry, so none need be inferred. It also lists each manager that uses
    /// server-side apply and was found to be stale.
    pub accounts_for_apply_entry: bool,
    /// Paths that were added to the Apply entry.
    pub added_to_apply_entry: FieldSet,
    /// The note accounts for the last-applied annotation, which a stamp or `repair` wrote.
    pub accounts_for_annotation: bool,
    /// Paths that git declares although Argo CD's own last-applied annotation does not.
    pub declared_beyond_annotation: FieldSet,
    /// Argo CD had no last-applied annotation at all.
    pub wrote_annotation: bool,
    pub managers: Vec<NotedManager>,
    /// Maps and lists that the entry itself owns. An apply deletes one whole if nobody owns any of it.
    pub held_parents: FieldSet,
}

/// A stale manager, and the paths that it has yielded to Argo CD.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct NotedManager {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    /// When it had last written.
    pub time: String,
    /// The yielded paths that were taken out of its entry.
    pub taken: FieldSet,
    /// The yielded paths that were left in it, since they are not stampable. Only a prune removes them.
    pub left: FieldSet,
}

impl NotedManager {
    pub fn of(entry: &ManagedEntry) -> Self {
        Self {
            manager: entry.manager.to_string(),
            operation: entry.operation.to_string(),
            api_version: entry.api_version.to_string(),
            time: entry.time.unwrap_or_default().to_owned(),
            ..Self::default()
        }
    }

    pub fn is_about(&self, entry: &ManagedEntry) -> bool {
        self.manager == entry.manager
            && self.operation == entry.operation
            && self.api_version == entry.api_version
            && entry.subresource.is_empty()
    }

    fn key(&self) -> Key {
        let Self {
            manager,
            operation,
            api_version,
            time,
            ..
        } = self;
        let fields = [
            ("manager", manager),
            ("operation", operation),
            ("apiVersion", api_version),
            ("time", time),
        ];
        Key::new(fields.map(|(name, value)| (name.to_owned(), Scalar::Text(value.clone()))))
    }

    fn read(step: &Step, sets: &FieldSet) -> Option<Self> {
        let Step::Item(key) = step else { return None };
        let fields = key.to_item();
        let text = |name: &str| Some(fields.get(name)?.as_str()?.to_owned());
        Some(Self {
            manager: text("manager")?,
            operation: text("operation")?,
            api_version: text("apiVersion")?,
            time: text("time")?,
            taken: part(sets, "taken"),
            left: part(sets, "left"),
        })
    }
}

fn part(set: &FieldSet, name: &str) -> FieldSet {
    set.child(&Step::field(name)).cloned().unwrap_or_default()
}

pub(super) fn is_note(entry: &ManagedEntry) -> bool {
    entry.manager == names::STAMP_MANAGER
}

impl StampNote {
    /// An object without a note has an empty one.
    pub fn of(object: &Object) -> Self {
        let entry = object.meta.managed_fields.iter().find(|entry| is_note(entry));
        entry.map(|entry| Self::read(entry.fields())).unwrap_or_default()
    }

    fn read(fields: &FieldSet) -> Self {
        let root = part(fields, ROOT);
        let mut held_parents = fields.clone();
        held_parents.remove(&Path::of([ROOT]));
        Self {
            accounts_for_apply_entry: part(&root, "coversApplyEntry").is_member(),
            added_to_apply_entry: part(&root, "applied"),
            accounts_for_annotation: part(&root, "coversAnnotation").is_member(),
            declared_beyond_annotation: part(&root, "lastApplied"),
            wrote_annotation: part(&root, "wroteAnnotation").is_member(),
            managers: part(&root, "managers")
                .children()
                .filter_map(|(key, sets)| NotedManager::read(key, sets))
                .collect(),
            held_parents,
        }
    }

    /// Whether a stamp has written the annotation or added to the Apply entry, and not merely taken from others.
    pub fn adds_to_a_record(&self) -> bool {
        self.wrote_annotation || !self.added_to_apply_entry.is_empty()
    }

    /// The entry's paths. There are none if there is nothing to note.
    pub fn to_fields(&self) -> FieldSet {
        let at = |name| Path::of([ROOT, name]);
        let mut fields = self.held_parents.clone();
        if self.accounts_for_apply_entry {
            fields.insert(&at("coversApplyEntry"));
        }
        if self.accounts_for_annotation {
            fields.insert(&at("coversAnnotation"));
        }
        if self.wrote_annotation {
            fields.insert(&at("wroteAnnotation"));
        }
        fields.merge(&self.added_to_apply_entry.beneath(&at("applied")));
        fields.merge(&self.declared_beyond_annotation.beneath(&at("lastApplied")));
        for manager in &self.managers {
            let item = at("managers").join(Step::Item(manager.key()));
            fields.insert(&item);
            fields.merge(&manager.taken.beneath(&item.join(Step::field("taken"))));
            fields.merge(&manager.left.beneath(&item.join(Step::field("left"))));
        }
        fields
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Objects in clusters hold this, so it must always read the same.
    #[test]
    fn format_1_reads_and_writes() {
        let helm = r#"k:{"apiVersion":"v1","manager":"helm","operation":"Update","time":"2027-01-01T00:00:00Z"}"#;
        let stored = json!({
            "f:data": {},
            "f:driftgate.io/stamp-1": {
                "f:applied": {"f:data": {"f:a": {}}},
                "f:coversAnnotation": {},
                "f:coversApplyEntry": {},
                "f:lastApplied": {"f:data": {"f:b": {}}},
                "f:managers": {helm: {".": {}, "f:left": {"f:type": {}}, "f:taken": {"f:data": {"f:c": {}}}}},
                "f:wroteAnnotation": {},
            },
        });
        let set = |path: &str| FieldSet::from_iter([path.parse().unwrap()]);
        let manager = NotedManager {
            manager: "helm".into(),
            operation: "Update".into(),
            api_version: "v1".into(),
            time: "2027-01-01T00:00:00Z".into(),
            taken: set("data.c"),
            left: set("type"),
        };
        let note = StampNote {
            accounts_for_apply_entry: true,
            added_to_apply_entry: set("data.a"),
            accounts_for_annotation: true,
            declared_beyond_annotation: set("data.b"),
            wrote_annotation: true,
            managers: vec![manager],
            held_parents: set("data"),
        };
        assert_eq!(StampNote::read(&serde_json::from_value(stored.clone()).unwrap()), note);
        assert_eq!(json!(note.to_fields()), stored);
    }
}
