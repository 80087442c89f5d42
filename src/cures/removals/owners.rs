//! An object's field managers as they would be without stamps, and which of them may still be active.

use serde_json::{Value, json};

use super::live::Live;
use super::note::{self, NotedManager, StampNote};
use super::{builtin, unnoted};
use crate::argocd::{is_apply_record, names};
use crate::config::Globs;
use crate::fields::{FieldSet, ManagedEntry, Object, Path, Tree};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OwnerClass {
    /// Argo CD's Apply entry.
    Record,
    /// Another entry of Argo CD or driftgate. It owns nothing but what Argo CD sent, and defaults.
    ArgoCd,
    /// One of `removals.staleManagers`. It gives way for the paths that Argo CD has taken over from it.
    Listed,
    Active,
}

#[derive(Clone)]
pub(super) struct Owner<'a> {
    pub manager: &'a str,
    pub class: OwnerClass,
    /// What it would own if no stamp had been made.
    pub fields: FieldSet,
    /// The part of `fields` that a stamp keeps out of its entry.
    pub taken: FieldSet,
    /// The part of `fields` that Argo CD has taken over, and that this manager has not written since.
    pub yielded: FieldSet,
    is_noted: bool,
    /// None for an Apply entry that only a stamp has made.
    entry: Option<Stored<'a>>,
}

#[derive(Clone, Copy)]
struct Stored<'a> {
    parsed: &'a ManagedEntry<'a>,
    json: &'a Value,
}

impl Owner<'_> {
    /// Whether it owns this path, something beneath it, or an atomic value above it.
    pub fn owns(&self, path: &Path, live: &Live) -> bool {
        self.fields.covers(path, live.shape)
            || builtin::as_string_data(live.object, path).is_some_and(|alias| self.fields.contains(&alias))
    }

    /// Whether it stands in the way of deleting `path`, of which git declared the parts in `declared`.
    pub fn blocks(&self, path: &Path, declared: &FieldSet, live: &Live) -> bool {
        match self.class {
            OwnerClass::Record | OwnerClass::ArgoCd => false,
            OwnerClass::Active => self.owns(path, live),
            OwnerClass::Listed => {
                // Whoever applied `stringData` keeps that name, which no stamp can take.
                let owns_alias = builtin::as_string_data(live.object, path).is_some_and(|it| self.fields.contains(&it));
                match self.fields.at(path) {
                    Some(owned) if !owns_alias => self.claims(path, owned, Some(declared), live),
                    _ => self.owns(path, live),
                }
            }
        }
    }

    /// Whether it owns a leaf that it has not yielded, or one that git never declared and that is no default.
    fn claims(&self, at: &Path, owned: &FieldSet, declared: Option<&FieldSet>, live: &Live) -> bool {
        if !owned.is_leaf() {
            let inner = |step| declared.and_then(|declared| declared.child(step));
            return owned
                .children()
                .any(|(step, part)| self.claims(&at.join(step.clone()), part, inner(step), live));
        }
        if declared.is_some() {
            !self.yielded.contains(at)
        } else {
            !live.is_default(at)
        }
    }

    /// Stops owning `path` if it owns none of its parts, and so on upwards.
    fn let_go(&mut self, mut path: Path) {
        while !builtin::is_frame(&path)
            && !builtin::is_item(&path)
            && self.fields.at(&path).is_none_or(FieldSet::is_leaf)
        {
            self.fields.remove(&path);
            path.pop();
        }
    }

    /// What its entry holds, with the stamp.
    pub fn stored(&self) -> FieldSet {
        self.fields.difference(&self.taken)
    }

    pub fn is_same_manager(&self, other: &Self) -> bool {
        match (self.entry, other.entry) {
            (Some(one), Some(other)) => one.parsed.is_same_manager(other.parsed),
            _ => self.class == OwnerClass::Record && other.class == OwnerClass::Record,
        }
    }

    fn is_apply(&self) -> bool {
        self.entry.is_none_or(|entry| entry.parsed.is_apply())
    }
}

/// When Argo CD last changed the object. None if it never wrote it. An apply that changes no value leaves no time.
pub(super) fn last_sync<'o>(object: &'o Object) -> Option<&'o str> {
    let is_argocd = |entry: &&ManagedEntry| {
        [names::SYNC_MANAGER, names::CONTROLLER_MANAGER].contains(&&*entry.manager) && entry.subresource.is_empty()
    };
    let created = object.metadata("creationTimestamp").and_then(Value::as_str);
    object
        .meta
        .managed_fields
        .iter()
        .filter(is_argocd)
        .map(|entry| entry.time.or(created).unwrap_or_default())
        .max()
}

/// What tells a manager that has left from one that may be active.
#[derive(Clone, Copy)]
pub(super) struct Staleness<'s> {
    listed: &'s Globs,
    last_sync: Option<&'s str>,
    /// An apply of unchanged values moves no time, so a manager that applies may have written at any moment. Its time
    /// counts only at the first server-side sync that driftgate sees. From then on the note tells if it comes back.
    trusts_apply_times: bool,
}

impl<'s> Staleness<'s> {
    /// `found` is the object as Argo CD found it, and `note` is its note.
    pub fn new(listed: &'s Globs, found: &'s Object, note: &StampNote, is_server_side: bool) -> Self {
        Self {
            listed,
            last_sync: last_sync(found),
            trusts_apply_times: is_server_side && !note.covers_apply_entry,
        }
    }

    fn has_written_since(&self, entry: &ManagedEntry, noted: Option<&NotedManager>) -> bool {
        match noted {
            Some(noted) => entry.time.unwrap_or_default() != noted.time,
            // The API server writes every time in UTC and to the second, so they compare as text.
            None => self.last_sync.is_some() && entry.time > self.last_sync,
        }
    }

    fn class(&self, entry: &ManagedEntry, noted: Option<&NotedManager>, live: &Live) -> OwnerClass {
        match &*entry.manager {
            _ if is_apply_record(entry) => OwnerClass::Record,
            name if !entry.subresource.is_empty() || live.protected.ignores_manager(name) => OwnerClass::Active,
            name if name == unnoted::HOLDER || names::may_write_records(name) => OwnerClass::ArgoCd,
            name if !self.listed.matches(name) => OwnerClass::Active,
            _ if entry.is_apply() && self.may_still_apply(entry, noted) => OwnerClass::Active,
            _ => OwnerClass::Listed,
        }
    }

    fn may_still_apply(&self, entry: &ManagedEntry, noted: Option<&NotedManager>) -> bool {
        let is_back = match noted {
            Some(noted) => noted.taken.difference(entry.fields()) != noted.taken,
            None => !self.trusts_apply_times,
        };
        is_back || entry.time.is_none() || self.has_written_since(entry, noted)
    }
}

#[derive(Clone)]
pub(super) struct Owners<'a> {
    all: Vec<Owner<'a>>,
    /// What a stamp has added to the Apply entry.
    pub added: FieldSet,
    /// What the note's own entry owns.
    pub held: FieldSet,
    /// Whether the note must say that it covers the Apply entry, even if it has nothing else to say.
    needs_note: bool,
}

impl<'a> Owners<'a> {
    /// None if an entry cannot be read, since it might own anything.
    pub fn read(live: &Live<'a>, note: &StampNote, staleness: Staleness) -> Option<Self> {
        let entries = &live.object.meta.managed_fields;
        let jsons = live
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
            let class = staleness.class(parsed, noted, live);
            let mut fields = parsed.fields().clone();
            let taken = noted
                .map(|noted| still_taken(noted, live).difference(&fields))
                .unwrap_or_default();
            fields.merge(&taken);
            let yielded = match noted {
                _ if class != OwnerClass::Listed || staleness.has_written_since(parsed, noted) => FieldSet::EMPTY,
                Some(noted) => fields.filtered(|path| noted.taken.contains(path) || noted.left.contains(path)),
                None => fields.clone(),
            };
            let entry = Some(Stored { parsed, json });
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
        let needs_note = note.covers_apply_entry;
        let mut owners = Self {
            all,
            added: FieldSet::EMPTY,
            held: note.held.clone(),
            needs_note,
        };
        owners.added = note.applied.filtered(|path| owners.record().contains(path));
        owners.edit_record(|record| *record = record.difference(&note.applied));
        Some(owners)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Owner<'a>> {
        self.all.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Owner<'a>> {
        self.all.iter_mut()
    }

    /// What the Apply entry would own if no stamp had been made.
    pub fn record(&self) -> &FieldSet {
        const NONE: &FieldSet = &FieldSet::EMPTY;
        self.iter()
            .find(|owner| owner.class == OwnerClass::Record)
            .map_or(NONE, |record| &record.fields)
    }

    pub fn stored_record(&self) -> FieldSet {
        let mut stored = self.record().clone();
        stored.merge(&self.added);
        stored
    }

    pub fn edit_record(&mut self, edit: impl FnOnce(&mut FieldSet)) {
        if let Some(record) = self.iter_mut().find(|owner| owner.class == OwnerClass::Record) {
            edit(&mut record.fields);
        }
    }

    /// These same owners, with every stamp taken back.
    pub fn unstamped(mut self) -> Self {
        self.all.retain(|owner| owner.manager != unnoted::HOLDER);
        self.all.iter_mut().for_each(|owner| owner.taken = FieldSet::EMPTY);
        Self {
            added: FieldSet::EMPTY,
            held: FieldSet::EMPTY,
            ..self
        }
    }

    /// Carries over from the owners `before` a write what the API server knows nothing of: their class, and the paths
    /// that they would still own if a stamp had not taken them, or had not made the write delete what was `put_back`.
    pub fn carry_over(&mut self, before: &Self, put_back: &FieldSet, is_unchanged: impl Fn(&Path) -> bool) {
        self.needs_note = before.needs_note;
        for was in before.iter().filter(|owner| owner.class != OwnerClass::Record) {
            let is_owed = |path: &Path| was.taken.contains(path) || put_back.overlaps(path);
            let owed = was.fields.filtered(|path| is_owed(path) && is_unchanged(path));
            match self.all.iter_mut().find(|owner| owner.is_same_manager(was)) {
                Some(owner) => {
                    owner.fields.merge(&owed);
                    *owner = Owner {
                        fields: std::mem::take(&mut owner.fields),
                        entry: owner.entry,
                        ..was.clone()
                    };
                }
                None => self.all.push(Owner {
                    fields: owed,
                    ..was.clone()
                }),
            }
        }
    }

    /// Argo CD takes over from a listed manager each path that it declares `now`, and did not before.
    ///
    /// A path that it declared before stays as it is: a manager that came to share it since has claimed it. And a value
    /// that it has only copied from the live object stays its owner's, even once no rule ignores it any more.
    pub fn take_over(&mut self, live: &Live, was: &FieldSet, now: &FieldSet, listed: &Globs) {
        for owner in &mut self.all {
            let shared = || owner.fields.filtered(|path| now.touches(path));
            if owner.class == OwnerClass::Listed {
                let shared = shared();
                let is_taken_over = |path: &Path| owner.yielded.contains(path) || !was.touches(path);
                owner.yielded = shared.filtered(|path| is_taken_over(path) && !live.may_be_copied(path));
                owner.is_noted = !shared.is_empty() || unnoted::is_installer(owner.manager);
            } else if owner.class == OwnerClass::Active {
                let is_copied = live.copies_ignored && live.protected.ignores_manager(owner.manager);
                let is_main_entry = owner.entry.is_some_and(|entry| entry.parsed.subresource.is_empty());
                owner.is_noted = is_copied && is_main_entry && listed.matches(owner.manager) && !shared().is_empty();
            }
        }
        // Without a note, a manager that applies would be judged by its time again.
        self.needs_note |= self
            .all
            .iter()
            .any(|owner| owner.is_apply() && listed.matches(owner.manager));
    }

    /// Says in the note that the Apply entry has been looked at.
    pub fn keep_note(&mut self) {
        self.needs_note = true;
    }

    /// Leaves nothing to note.
    pub fn drop_note(&mut self) {
        self.needs_note = false;
        self.all.iter_mut().for_each(|owner| owner.is_noted = false);
    }

    /// A client-side stamp takes nothing from anybody, so it could not tell if a manager applied again.
    pub fn distrust_appliers(&mut self) {
        for owner in self
            .iter_mut()
            .filter(|owner| owner.class == OwnerClass::Listed && owner.is_apply())
        {
            owner.class = OwnerClass::Active;
        }
    }

    /// Whether the map, list or struct at `path` has a part that nobody owns, such as one that a webhook added.
    pub fn has_unowned_part(&self, path: &Path, live: &Live) -> bool {
        let mut parts = live
            .tree
            .at(path)
            .into_iter()
            .flat_map(Tree::parts)
            .map(|(step, _)| path.join(step.clone()));
        parts.any(|part| !self.iter().any(|owner| owner.fields.touches(&part)))
    }

    /// The API server settles ownership before admission, so it does not learn of what a webhook removes.
    pub fn forget(&mut self, removed: &[Path], live: &Live) {
        let all = removed.iter().cloned().collect();
        let parents: FieldSet = removed.iter().map(Path::parent).collect();
        let holders: Vec<_> = self
            .iter()
            .map(|owner| parents.filtered(|parent| owner.fields.touches(parent)))
            .collect();
        self.iter_mut().for_each(|owner| owner.fields.remove_all(&all));
        // A custom resource would be refused with null for a value that has an owner and has lost its last part.
        let to_let_go = parents.filtered(|parent| {
            live.is_custom(parent) && !builtin::is_frame(parent) && !self.has_unowned_part(parent, live)
        });
        for (owner, held) in self
            .all
            .iter_mut()
            .zip(holders)
            .filter(|(owner, _)| owner.class != OwnerClass::Record)
        {
            for parent in held.paths() {
                if to_let_go.contains(&parent) {
                    owner.let_go(parent);
                } else if live.can_be_held(&parent) && !owner.fields.touches(&parent) {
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
            Some(NotedManager {
                taken: owner.taken.clone(),
                left,
                ..NotedManager::of(owner.entry?.parsed)
            })
        };
        let is_to_note = |owner: &&Owner| {
            // If nothing was taken from a manager that applies, its next apply would leave no sign. Unnoted, it is active.
            let is_anothers = matches!(owner.class, OwnerClass::Listed | OwnerClass::Active);
            !owner.taken.is_empty() || (owner.is_noted && is_anothers && !owner.is_apply() && !owner.fields.is_empty())
        };
        let managers: Vec<_> = self.iter().filter(is_to_note).filter_map(noted).collect();
        let is_about_applies = self.needs_note || !managers.is_empty() || !self.added.is_empty();
        StampNote {
            covers_apply_entry: is_about_applies && !self.stored_record().is_empty(),
            applied: self.added.clone(),
            managers,
            held: self.held.clone(),
            ..StampNote::default()
        }
    }

    /// The `managedFields` of these owners and their note, if they differ from the object's.
    pub fn managed_fields(&self, note: &StampNote, object: &Object) -> Option<Value> {
        let applied = |manager: &str, fields: FieldSet| {
            let mut entry = json!({"manager": manager, "operation": "Apply", "apiVersion": object.api_version});
            json_patch::merge(&mut entry, &json!({"fieldsType": "FieldsV1"}));
            (entry, fields)
        };
        let mut entries = vec![applied(names::STAMP_MANAGER, note.to_fields())];
        if !self.iter().any(|owner| owner.class == OwnerClass::Record) {
            entries.push(applied(names::SYNC_MANAGER, self.added.clone()));
        }
        for owner in self.iter() {
            let fields = if owner.class == OwnerClass::Record {
                self.stored_record()
            } else {
                owner.stored()
            };
            entries.extend(owner.entry.map(|entry| (entry.json.clone(), fields)));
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
        (!is_same).then(|| written.into())
    }
}

/// What a noted manager would own of the paths that were taken from it. Whoever changes a value takes it from all its
/// owners, so it would have lost those that Argo CD has lost to somebody.
fn still_taken(noted: &NotedManager, live: &Live) -> FieldSet {
    let entries = &live.object.meta.managed_fields;
    let is_recorded = |path: &Path| {
        entries
            .iter()
            .any(|entry| is_apply_record(entry) && entry.fields().touches(path))
    };
    let is_owned = |path: &Path| entries.iter().any(|entry| entry.fields().contains(path));
    noted
        .taken
        .filtered(|path| live.get(path).is_some() && (is_recorded(path) || !is_owned(path)))
}
