//! The declared set: the paths that Argo CD last declared for an object, read from the object's two records.
//!
//! The records are the last-applied annotation, which a client-side sync writes, and Argo CD's Apply entry in
//! `managedFields`, which a server-side sync writes. A stamp is a record that driftgate has written in Argo CD's place.

use std::borrow::Cow;
use std::sync::LazyLock;

use serde_json::Value;

use super::names;
use crate::fields::{FieldSet, ManagedEntry, Object, Path, Shape};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declared {
    /// From the last-applied annotation. None if there is none, or somebody else wrote it.
    pub last_applied: Option<FieldSet>,
    /// From Argo CD's Apply entry in `managedFields`.
    pub applied: Option<FieldSet>,
}

/// The manifest in the last-applied annotation, unless a manager other than Argo CD or driftgate owns it. One with no
/// owner counts, since that is how the webhook's stamp is stored.
pub fn last_applied(object: &Object) -> Option<Value> {
    serde_json::from_str(last_applied_text(object)?).ok()
}

fn last_applied_text<'o>(object: &'o Object) -> Option<&'o str> {
    let manifest = object.annotation(names::LAST_APPLIED)?;
    if !manifest.trim_start().starts_with('{') || others_own_last_applied(object) {
        return None;
    }
    Some(manifest)
}

fn others_own_last_applied(object: &Object) -> bool {
    let entries = object
        .meta
        .managed_fields
        .iter()
        .filter(|entry| !names::may_write_records(&entry.manager));
    // The text search spares most entries a parse.
    let mut others = entries.filter(|entry| entry.fields_text().contains("last-applied"));
    others.any(|entry| entry.fields().contains(&Path::annotation(names::LAST_APPLIED)))
}

/// Whether the last-applied annotation is the stamp of a Replace, which lacks most fields. Only that one has no owner.
pub(crate) fn has_stamp(object: &Object) -> bool {
    let path = Path::annotation(names::LAST_APPLIED);
    let owners = &object.meta.managed_fields;
    object.annotation(names::LAST_APPLIED).is_some()
        && !owners.is_empty()
        && !owners.iter().any(|owner| owner.fields().contains(&path))
}

/// Argo CD's Apply entry.
pub(crate) fn apply_record<'o>(object: &'o Object) -> Option<&'o ManagedEntry<'o>> {
    object.meta.managed_fields.iter().find(|entry| is_apply_record(entry))
}

/// Whether this is Argo CD's Apply entry.
pub fn is_apply_record(entry: &ManagedEntry) -> bool {
    entry.manager == names::SYNC_MANAGER && entry.is_apply() && entry.subresource.is_empty()
}

/// A stamp names a ConfigMap's keys under `stringData` too, where kubectl does not act on them.
fn may_have_string_data(object: &Object) -> bool {
    object.is("", "Secret") || object.is("", "ConfigMap")
}

/// Drops the object's identity and status, which no manifest changes, and moves the keys of `stringData` to `data`, as
/// the API server does.
fn normalized(mut set: FieldSet, object: &Object) -> FieldSet {
    static IDENTITY: LazyLock<FieldSet> = LazyLock::new(|| {
        let in_metadata = ["name", "namespace", "creationTimestamp"].map(|field| Path::of(["metadata", field]));
        ["apiVersion", "kind", "status"]
            .map(|field| Path::of([field]))
            .into_iter()
            .chain(in_metadata)
            .collect()
    });
    set.remove_all(&IDENTITY);
    if may_have_string_data(object) {
        let string_data = Path::of(["stringData"]);
        let keys = set.at(&string_data).into_iter().flat_map(FieldSet::children);
        let as_data = keys.map(|(key, _)| Path::of(["data"]).join(key.clone())).collect();
        set.remove(&string_data);
        set.merge(&as_data);
    }
    set
}

impl Declared {
    pub fn of(object: &Object) -> Self {
        Self::along(object, &FieldSet::ROOT)
    }

    /// Only as much of the records as it takes to tell whether they [cover](Self::covers) one of `paths`.
    pub(crate) fn along(object: &Object, paths: &FieldSet) -> Self {
        // A record may name `data.key` as `stringData.key`, which reading along `paths` would miss.
        let has_aliases = object.is("", "Secret")
            || (may_have_string_data(object)
                && last_applied_text(object).is_some_and(|text| text.contains("\"stringData\"")));
        let all = FieldSet::ROOT;
        let paths = if has_aliases { &all } else { paths };
        let sent = last_applied_text(object).and_then(|text| FieldSet::of_text(text, &Shape::of([object]), paths).ok());
        Self {
            last_applied: sent.map(|set| normalized(set, object)),
            applied: apply_record(object).map(|entry| normalized(entry.fields().along(paths), object)),
        }
    }

    /// Whether two versions with the same last-applied text have the same records.
    pub(crate) fn has_same_records(old: &Object, new: &Object) -> bool {
        apply_record(old).map(ManagedEntry::fields_text) == apply_record(new).map(ManagedEntry::fields_text)
            && others_own_last_applied(old) == others_own_last_applied(new)
    }

    /// What a manifest of this live object declares.
    pub fn of_manifest(manifest: &Value, object: &Object) -> FieldSet {
        normalized(FieldSet::of_value(manifest, &Shape::of([object])), object)
    }

    /// What a record with these paths declares.
    pub(crate) fn of_paths(paths: FieldSet, object: &Object) -> FieldSet {
        normalized(paths, object)
    }

    /// Whether the object has a record at all. Without one, nothing is known to be undeclared either.
    pub fn is_known(&self) -> bool {
        self.last_applied.is_some() || self.applied.is_some()
    }

    /// Whether a change at `path` changes something declared.
    pub fn covers(&self, path: &Path, shape: &Shape) -> bool {
        self.last_applied.as_ref().is_some_and(|set| set.touches(path))
            || self.applied.as_ref().is_some_and(|set| set.covers(path, shape))
    }

    /// What either record declares.
    pub fn union(&self) -> Cow<'_, FieldSet> {
        match (&self.last_applied, &self.applied) {
            (Some(one), Some(other)) => {
                let mut both = one.clone();
                both.merge(other);
                Cow::Owned(both)
            }
            (Some(only), None) | (None, Some(only)) => Cow::Borrowed(only),
            (None, None) => Cow::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn declared(object: &Value) -> Vec<String> {
        let text = object.to_string();
        Declared::of(&Object::parse(&text).unwrap())
            .union()
            .paths()
            .iter()
            .map(Path::to_string)
            .collect()
    }

    fn secret(annotation_owner: &str) -> Value {
        let manifest = json!({"kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "1"}, "type": null});
        let annotation = json!({"f:metadata": {"f:annotations": {format!("f:{}", names::LAST_APPLIED): {}}}});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {
            "annotations": {names::LAST_APPLIED: manifest.to_string()},
            "managedFields": [
                {"manager": annotation_owner, "operation": "Update", "fieldsV1": annotation},
                {"manager": names::SYNC_MANAGER, "operation": "Apply", "fieldsV1": {"f:stringData": {"f:b": {}}}},
                {"manager": names::SYNC_MANAGER, "operation": "Update", "fieldsV1": {"f:type": {}}},
            ],
        }})
    }

    #[test]
    fn both_records_count_and_string_data_declares_data() {
        assert_eq!(declared(&secret(names::SYNC_MANAGER)), ["data.a", "data.b"]);
    }

    #[test]
    fn a_persons_last_applied_declares_nothing() {
        assert_eq!(declared(&secret("kubectl-client-side-apply")), ["data.b"]);
    }

    #[test]
    fn a_damaged_last_applied_declares_nothing() {
        let object = json!({"metadata": {"annotations": {names::LAST_APPLIED: "{\"data\":"}}});
        assert!(!Declared::of(&Object::parse(&object.to_string()).unwrap()).is_known());
    }
}
