//! All of an object's field managers, as they would be without stamps.
//!
//! [`Owners::read`] undoes the stamps with the help of the note. A stamp is kept apart from that real ownership, in
//! `taken`, `added_by_stamp` and `held_by_note`, and [`Owners::managed_fields`] writes the two out together.

use serde_json::{Value, json};

use super::builtin;
use super::note::{self, NotedManager, StampNote};
use super::owner::{Owner, OwnerClass, StoredEntry};
use super::staleness::{HOLDER_MANAGER, Staleness, is_installer};
use super::view::ObjectView;
use crate::argocd::{is_apply_record, names};
use crate::config::Globs;
use crate::fields::{FieldSet, Object, Path, Tree};

#[derive(Clone)]
pub(super) struct Owners<'a> {
    all: Vec<Owner<'a>>,
    /// What a stamp has added to the Apply entry.
    pub added_by_stamp: FieldSet,
    /// The maps and lists that the note's own entry holds, so that no apply deletes them whole.
    pub held_by_note: FieldSet,
    /// Whether the note must say that it covers the Apply entry, even if it has nothing else to say.
    needs_note: bool,
}

impl<'a> Owners<'a> {
    /// None if an entry cannot be read, since it might own anything.
    pub fn read(view: &ObjectView<'a>, note: &StampNote, staleness: Staleness) -> Option<Self> {
        let entries = &view.object.meta.managed_fields;
        let jsons = view
            .object
            .metadata("managedFields")
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        let mut all = Vec::new();
        for (parsed, json) in entries.iter().zip(jsons).filter(|(entry, _)| !note::is_note(entry)) {
            if parsed.fields().is_empty() && parsed.fields_text().contains(':') {
                return None;
            }
            let noted = note.managers.iter().find(|noted| noted.is_about(parsed));
            let class = staleness.class(parsed, noted, view);
            let mut fields = parsed.fields().clone();
            let taken = noted
                .map(|noted| still_taken(noted, view).difference(&fields))
                .unwrap_or_default();
            fields.merge(&taken);
            // A stale manager yields nothing once it has written again. One that the note lacks yields all it owns.
            let yielded = match noted {
                _ if class != OwnerClass::Stale || staleness.has_written_since(parsed, noted) => FieldSet::EMPTY,
                Some(noted) => fields.filtered(|path| noted.taken.contains(path) || noted.left.contains(path)),
                None => fields.clone(),
            };
            let entry = StoredEntry { parsed, json };
            all.push(Owner {
                manager: &parsed.manager,
                class,
                fields,
                taken,
                yielded,
                is_noted: noted.is_some(),
                entry,
            });
        }
        let needs_note = note.accounts_for_apply_entry;
        let mut owners = Self {
            all,
            added_by_stamp: FieldSet::EMPTY,
            held_by_note: note.held_parents.clone(),
            needs_note,
        };
        owners.added_by_stamp = note
            .added_to_apply_entry
            .filtered(|path| owners.apply_entry().contains(path));
        owners.edit_apply_entry(|record| *record = record.difference(&note.added_to_apply_entry));
        Some(owners)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Owner<'a>> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Owner<'a>> {
        self.all.iter_mut()
    }

    /// What the Apply entry would own if no stamp had been made.
    pub fn apply_entry(&self) -> &FieldSet {
        const NONE: &FieldSet = &FieldSet::EMPTY;
        self.iter()
            .find(|owner| owner.class == OwnerClass::ApplyEntry)
            .map_or(NONE, |record| &record.fields)
    }

    /// What the Apply entry owns with the stamp.
    pub fn stamped_apply_entry(&self) -> FieldSet {
        let mut stored = self.apply_entry().clone();
        stored.merge(&self.added_by_stamp);
        stored
    }

    /// Does nothing if the object has no Apply entry.
    pub fn edit_apply_entry(&mut self, edit: impl FnOnce(&mut FieldSet)) {
        if let Some(record) = self.iter_mut().find(|owner| owner.class == OwnerClass::ApplyEntry) {
            edit(&mut record.fields);
        }
    }

    /// These same owners, with every stamp taken back.
    pub fn unstamped(mut self) -> Self {
        self.all.retain(|owner| owner.manager != HOLDER_MANAGER);
        self.all.iter_mut().for_each(|owner| owner.taken = FieldSet::EMPTY);
        Self {
            added_by_stamp: FieldSet::EMPTY,
            held_by_note: FieldSet::EMPTY,
            ..self
        }
    }

    /// Corrects the owners after a write with what the API server does not know of the owners `before` it.
    ///
    /// Each keeps its class. It also gets back the unchanged paths that it lost only because of a stamp: those that the
    /// stamp took, and those that the write deleted and that were `put_back`.
    pub fn carry_over(&mut self, before: &Self, put_back: &FieldSet, is_unchanged: impl Fn(&Path) -> bool) {
        self.needs_note = before.needs_note;
        for earlier in before.iter().filter(|owner| owner.class != OwnerClass::ApplyEntry) {
            let is_lost_to_stamp = |path: &Path| earlier.taken.contains(path) || put_back.overlaps(path);
            let regained = earlier
                .fields
                .filtered(|path| is_lost_to_stamp(path) && is_unchanged(path));
            match self.all.iter_mut().find(|owner| owner.is_same_manager(earlier)) {
                Some(owner) => {
                    owner.fields.merge(&regained);
                    *owner = Owner {
                        fields: std::mem::take(&mut owner.fields),
                        entry: owner.entry,
                        ..earlier.clone()
                    };
                }
                None => self.all.push(Owner {
                    fields: regained,
                    ..earlier.clone()
                }),
            }
        }
    }

    /// Decides what each stale manager yields, and which managers the note must list. It moves no field.
    ///
    /// A stale manager yields each path that the app has newly declared, and keeps yielding what it did. It does not
    /// yield a path that it came to share after the app declared it, since it then wrote that path on purpose. Nor does
    /// it yield a value that a sync only copied from the live object, even once no rule ignores that value any more.
    pub fn decide_yielded(
        &mut self,
        view: &ObjectView,
        declared_before: &FieldSet,
        declared_now: &FieldSet,
        stale_managers: &Globs,
    ) {
        for owner in &mut self.all {
            let shared = || owner.fields.filtered(|path| declared_now.touches(path));
            if owner.class == OwnerClass::Stale {
                let shared = shared();
                let is_taken_over = |path: &Path| owner.yielded.contains(path) || !declared_before.touches(path);
                owner.yielded = shared.filtered(|path| is_taken_over(path) && !view.may_be_copied(path));
                owner.is_noted = !shared.is_empty() || is_installer(owner.manager);
            } else if owner.class == OwnerClass::Active {
                // A stale manager counts as active while an ignore rule names it. Noting it now, with nothing yielded,
                // keeps the copied values its own after that rule has gone.
                let is_copied = view.respects_ignore_differences && view.protected.ignores_manager(owner.manager);
                let is_main_entry = owner.entry.parsed.subresource.is_empty();
                owner.is_noted =
                    is_copied && is_main_entry && stale_managers.matches(owner.manager) && !shared().is_empty();
            }
        }
        // Without a note, a manager that applies would be judged by its time again.
        self.needs_note |= self
            .all
            .iter()
            .any(|owner| owner.is_apply() && stale_managers.matches(owner.manager));
    }

    /// Has a note written even if nothing is stamped, so that the next sync infers no stamp of release 0.1.0.
    pub fn keep_note(&mut self) {
        self.needs_note = true;
    }

    /// Has no note written, unless something is stamped afterwards.
    pub fn drop_note(&mut self) {
        self.needs_note = false;
        self.all.iter_mut().for_each(|owner| owner.is_noted = false);
    }

    /// Makes every stale manager that uses server-side apply active. The only sign that one has applied again is that
    /// it takes a field back, and a stamp of the annotation takes none from it.
    pub fn treat_appliers_as_active(&mut self) {
        for owner in self
            .iter_mut()
            .filter(|owner| owner.class == OwnerClass::Stale && owner.is_apply())
        {
            owner.class = OwnerClass::Active;
        }
    }

    /// Whether the map, list or struct at `path` has a part that nobody owns, such as one that a webhook added.
    pub fn has_unowned_part(&self, path: &Path, view: &ObjectView) -> bool {
        let mut parts = view
            .tree
            .at(path)
            .into_iter()
            .flat_map(Tree::parts)
            .map(|(step, _)| path.join(step.clone()));
        parts.any(|part| !self.iter().any(|owner| owner.fields.touches(&part)))
    }

    /// Takes the pruned paths from their owners. The API server works out ownership before admission, so it does not
    /// learn of what a webhook removes.
    pub fn disown_removed(&mut self, removed: &[Path], view: &ObjectView) {
        let removed_set = removed.iter().cloned().collect();
        let parents: FieldSet = removed.iter().map(Path::parent).collect();
        let mut touched_parents = Vec::new();
        for owner in self.iter_mut() {
            touched_parents.push(parents.filtered(|parent| owner.fields.touches(parent)));
            owner.fields.remove_all(&removed_set);
        }
        // A custom resource would be refused with null for a value that has an owner and has lost its last part.
        let to_disown = parents.filtered(|parent| {
            view.is_custom(parent) && !builtin::is_structural(parent) && !self.has_unowned_part(parent, view)
        });
        for (owner, touched) in self.all.iter_mut().zip(touched_parents) {
            if owner.class == OwnerClass::ApplyEntry {
                continue;
            }
            for parent in touched.paths() {
                if to_disown.contains(&parent) {
                    owner.disown_if_empty(parent);
                } else if view.can_be_held(&parent) && !owner.fields.touches(&parent) {
                    // Otherwise a later apply could delete the map whole, with its unowned keys.
                    owner.fields.insert(&parent);
                }
            }
        }
    }

    /// The note for these owners. What it says of the last-applied annotation is for the caller to add.
    pub fn note(&self) -> StampNote {
        let noted = |owner: &Owner| {
            let left = owner
                .yielded
                .filtered(|path| owner.fields.contains(path))
                .difference(&owner.taken);
            NotedManager {
                taken: owner.taken.clone(),
                left,
                ..NotedManager::of(owner.entry.parsed)
            }
        };
        let must_be_noted = |owner: &&Owner| {
            // If nothing was taken from a manager that applies, its next apply would leave no sign. It is left out of
            // the note, which makes it active.
            let is_not_argocd = matches!(owner.class, OwnerClass::Stale | OwnerClass::Active);
            !owner.taken.is_empty()
                || (owner.is_noted && is_not_argocd && !owner.is_apply() && !owner.fields.is_empty())
        };
        let managers: Vec<_> = self.iter().filter(must_be_noted).map(noted).collect();
        let has_something_to_note = self.needs_note || !managers.is_empty() || !self.added_by_stamp.is_empty();
        StampNote {
            accounts_for_apply_entry: has_something_to_note && !self.stamped_apply_entry().is_empty(),
            added_to_apply_entry: self.added_by_stamp.clone(),
            managers,
            held_parents: self.held_by_note.clone(),
            ..StampNote::default()
        }
    }

    /// The `managedFields` of these owners and their note, if they differ from the object's.
    pub fn managed_fields(&self, note: &StampNote, object: &Object) -> Option<Value> {
        let new_entry = |manager: &str, fields: FieldSet| {
            let entry = json!({
                "manager": manager,
                "operation": "Apply",
                "apiVersion": object.api_version,
                "fieldsType": "FieldsV1",
            });
            (entry, fields)
        };
        let mut entries = vec![new_entry(names::STAMP_MANAGER, note.to_fields())];
        if !self.iter().any(|owner| owner.class == OwnerClass::ApplyEntry) {
            entries.push(new_entry(names::SYNC_MANAGER, self.added_by_stamp.clone()));
        }
        for owner in self.iter() {
            let fields = if owner.class == OwnerClass::ApplyEntry {
                self.stamped_apply_entry()
            } else {
                owner.stamped_fields()
            };
            entries.push((owner.entry.json.clone(), fields));
        }
        entries.retain(|(_, fields)| !fields.is_empty());
        // In the API server's own order, or its next write would differ by that alone.
        entries.sort_by_cached_key(|(entry, _)| {
            ["operation", "time", "manager", "apiVersion", "subresource"]
                .map(|name| entry.get(name).and_then(Value::as_str).unwrap_or_default().to_owned())
        });
        let written = entries.into_iter().map(|(mut entry, fields)| {
            Path::of(["fieldsV1"]).set(&mut entry, json!(fields));
            entry
        });
        let written: Vec<_> = written.collect();
        let sent = object
            .metadata("managedFields")
            .and_then(Value::as_array)
            .map_or(&[][..], Vec::as_slice);
        let is_same = written.len() == sent.len() && written.iter().all(|entry| sent.contains(entry));
        if is_same { None } else { Some(written.into()) }
    }
}

/// What a noted manager would own of the paths that were taken from it. Whoever changes a value takes it from all its
/// owners, so it would have lost those that Argo CD has lost to somebody.
fn still_taken(noted: &NotedManager, view: &ObjectView) -> FieldSet {
    let entries = &view.object.meta.managed_fields;
    let is_recorded = |path: &Path| {
        entries
            .iter()
            .any(|entry| is_apply_record(entry) && entry.fields().touches(path))
    };
    let is_owned = |path: &Path| entries.iter().any(|entry| entry.fields().contains(path));
    noted
        .taken
        .filtered(|path| view.get(path).is_some() && (is_recorded(path) || !is_owned(path)))
}
