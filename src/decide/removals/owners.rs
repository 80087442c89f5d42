//! An object's field managers: who still counts, and edits to what they own.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::{Live, builtin};
use crate::argocd::{is_apply_record, names};
use crate::config::Globs;
use crate::fields::{FieldSet, ManagedEntry, Object, Path};

/// Holds the keys of a Secret that would otherwise have no owner, and that a sync would then delete.
pub(super) const HOLDER: &str = "driftgate-holder";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Argo CD's Apply entry.
    Record,
    /// Another entry of Argo CD or driftgate. It owns nothing but what Argo CD sent, and defaults.
    Own,
    /// A listed manager that has not written since Argo CD did.
    Stale,
    /// A listed manager that has. It is active, except for a path that Argo CD is taking over just now.
    Returned,
    Active,
}

pub(super) struct Owner<'a> {
    pub manager: &'a str,
    pub standing: Standing,
    pub fields: Cow<'a, FieldSet>,
    /// None for one that a stamp adds.
    entry: Option<&'a ManagedEntry<'a>>,
}

impl Owner<'_> {
    /// Whether it owns this path, something beneath it, or an atomic value above it.
    pub fn owns(&self, path: &Path, live: &Live) -> bool {
        self.fields.covers(path, &live.shape)
            || builtin::as_string_data(live.object, path).is_some_and(|twin| self.fields.contains(&twin))
    }

    /// Whether it owns something at or beneath `path` that is neither `declared` there nor a default.
    pub fn owns_more(&self, path: &Path, declared: Option<&FieldSet>, object: &Object) -> bool {
        self.fields.at(path).is_some_and(|owned| has_more(path, owned, declared, object))
    }

    /// Whether kubectl will merge it into the Apply entry after Argo CD's next server-side apply.
    pub fn will_be_migrated(&self) -> bool {
        self.entry.is_some_and(|entry| !entry.is_apply())
            && self.fields.contains(&Path::annotation(names::LAST_APPLIED))
    }

    pub fn give_up(&mut self, paths: &FieldSet) {
        if !paths.is_empty() {
            self.fields = Cow::Owned(self.fields.difference(paths));
        }
    }

    fn is_changed(&self) -> bool {
        matches!(&self.fields, Cow::Owned(now) if now != self.entry.map_or(&FieldSet::EMPTY, ManagedEntry::fields))
    }
}

pub(super) fn has_more(at: &Path, owned: &FieldSet, declared: Option<&FieldSet>, object: &Object) -> bool {
    if owned.is_leaf() {
        return declared.is_none() && !builtin::may_be_default(object, at);
    }
    owned
        .children()
        .any(|(step, child)| has_more(&at.join(step.clone()), child, declared.and_then(|set| set.child(step)), object))
}

fn is_argocd(entry: &ManagedEntry) -> bool {
    [names::SYNC_MANAGER, names::CONTROLLER_MANAGER].contains(&&*entry.manager) && entry.subresource.is_empty()
}

/// When Argo CD last changed the object. None if it never wrote it. An apply that changes no value leaves no time.
fn last_sync<'o>(object: &'o Object) -> Option<&'o str> {
    let created = object.metadata("creationTimestamp").and_then(Value::as_str);
    let entries = object.meta.managed_fields.iter().filter(|entry| is_argocd(entry));
    entries.map(|entry| entry.time.or(created).unwrap_or_default()).max()
}

pub(super) struct Owners<'a>(Vec<Owner<'a>>);

impl<'a> Owners<'a> {
    /// `before` is the object as Argo CD found it. None if an entry cannot be read, since it might own anything.
    pub fn new(live: &Live<'a>, before: Option<&Object>, listed: &Globs) -> Option<Self> {
        let synced = before.and_then(|object| last_sync(object));
        let standing = |entry: &ManagedEntry| match &*entry.manager {
            _ if is_apply_record(entry) => Standing::Record,
            name if !entry.subresource.is_empty() || live.spared.ignores_manager(name) => Standing::Active,
            name if name == HOLDER || names::may_write_records(name) => Standing::Own,
            name if !listed.matches(name) => Standing::Active,
            // The API server writes every time in UTC and to the second, so they compare as text.
            _ if synced.is_some() && entry.time > synced => Standing::Returned,
            _ => Standing::Stale,
        };
        let owner = |entry: &'a ManagedEntry<'a>| {
            let (fields, standing) = (Cow::Borrowed(entry.fields()), standing(entry));
            let is_read = !fields.is_empty() || !entry.fields_text().contains(':');
            is_read.then_some(Owner { manager: &entry.manager, standing, fields, entry: Some(entry) })
        };
        live.object.meta.managed_fields.iter().map(owner).collect::<Option<_>>().map(Self)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Owner<'a>> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Owner<'a>> {
        self.0.iter_mut()
    }

    /// What Argo CD's Apply entry owns, for editing.
    pub fn record(&mut self) -> &mut FieldSet {
        self.fields_of(names::SYNC_MANAGER, Standing::Record)
    }

    pub fn held(&mut self) -> &mut FieldSet {
        self.fields_of(HOLDER, Standing::Own)
    }

    /// Leaves no Apply entry, and gives its paths to the manager of a Replace.
    pub fn dissolve_record(&mut self) {
        let paths = std::mem::take(self.record());
        self.fields_of(names::CONTROLLER_MANAGER, Standing::Own).merge(&paths);
    }

    #[expect(clippy::indexing_slicing, reason = "the index was just found, or its item just pushed")]
    fn fields_of(&mut self, manager: &'static str, standing: Standing) -> &mut FieldSet {
        let found = self.0.iter().position(|owner| (owner.manager, owner.standing) == (manager, standing));
        let index = found.unwrap_or_else(|| {
            self.0.push(Owner { manager, standing, fields: Cow::Owned(FieldSet::EMPTY), entry: None });
            self.0.len() - 1
        });
        self.0[index].fields.to_mut()
    }

    /// The API server settles ownership before admission, so it does not learn of what a webhook removes.
    pub fn forget(&mut self, paths: &[Path], object: &Object) {
        let twins: Vec<_> = paths.iter().filter_map(|path| builtin::as_string_data(object, path)).collect();
        for owner in &mut self.0 {
            let in_manifest = twins.iter().filter(|_| owner.standing == Standing::Record);
            let owned: FieldSet = in_manifest.chain(paths).filter(|path| owner.fields.touches(path)).cloned().collect();
            if !owned.is_empty() {
                owner.fields.to_mut().remove_all(&owned);
            }
        }
    }

    /// The new `managedFields`, if they differ. Entries that were not edited keep their exact form.
    pub fn edited(&self, object: &Object) -> Option<Value> {
        if !self.0.iter().any(Owner::is_changed) {
            return None;
        }
        let stored = object.metadata("managedFields").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let written = |(index, owner): (usize, &Owner)| {
            let mut entry = stored.get(index).cloned().unwrap_or_else(|| {
                let operation = if owner.standing == Standing::Record { "Apply" } else { "Update" };
                let (manager, version) = (owner.manager, &object.api_version);
                json!({"manager": manager, "operation": operation, "apiVersion": version, "fieldsType": "FieldsV1"})
            });
            if owner.is_changed() {
                Path::of(["fieldsV1"]).set(&mut entry, json!(owner.fields));
            }
            entry
        };
        let mut kept: Vec<_> = self.0.iter().enumerate().filter(|(_, owner)| !owner.fields.is_empty()).collect();
        // In the API server's own order, or its next write would differ by that alone.
        kept.sort_by_key(|(_, owner)| {
            let is_apply = owner.entry.map_or(owner.standing == Standing::Record, ManagedEntry::is_apply);
            (!is_apply, owner.entry.and_then(|entry| entry.time), owner.manager)
        });
        Some(kept.into_iter().map(written).collect())
    }
}
