//! How a stored write opens drift, joins it or ends it.

use std::collections::HashMap;

use serde_json::Value;

use super::state::{OpenDrift, Story};
use super::values::TOO_LARGE;
use super::{DriftRecord, Edit, Effect, EndedDrift, Ending, ObjectDrift, SyncEffect, ValueDigest};
use crate::entry::{Change, DriftKind, Entry, JsonValue};
use crate::fields::{FieldSet, Path};

/// For one object. Further paths are in their entries, and stay declared, but open no drift.
const MAX_OPEN: usize = 1000;
/// For the parsed values of one object's drift together.
const MAX_VALUE_BYTES: usize = 4 << 20;
const MAX_UNRECORDED_BYTES: usize = 4 << 20;
/// For one drift: the first ones, and the latest.
const MAX_ENTRIES: usize = 50;
const MAX_LATER_USERS: usize = 10;

/// A write on its way into an object's drift.
struct Taking<'a, V> {
    entry: &'a Entry<V>,
    record: &'a DriftRecord,
    changes: HashMap<&'a Path, &'a Change<V>>,
    value_bytes_left: usize,
}

impl ObjectDrift {
    /// Takes in a write, and returns the drift that it ends. The entry gives only what people are shown.
    pub fn take_in<V: JsonValue>(&mut self, entry: &Entry<V>, record: &DriftRecord) -> Vec<EndedDrift> {
        let mut write = Taking {
            entry,
            record,
            changes: entry.changes.iter().map(|change| (&change.path, change)).collect(),
            value_bytes_left: MAX_VALUE_BYTES.saturating_sub(self.value_bytes()),
        };
        self.time = entry.time;
        self.was_listed |= record.compared.was_listed;
        if self.unrecorded.path_bytes() < MAX_UNRECORDED_BYTES {
            self.unrecorded.merge(&record.unrecorded);
        }

        let mut ended = match &record.effect {
            Effect::Edit => self.take_edits(&mut write),
            Effect::LocalSync => {
                self.open_or_join(DriftKind::LocalSync, &write);
                self.take_edits(&mut write)
            }
            Effect::Sync(effect) => self.take_sync(&write, effect),
            Effect::CreateFromGit => self.end_all(&write, Ending::Healed),
            Effect::CreateByHand => {
                for drift in self.open.iter_mut().filter(|drift| drift.kind == DriftKind::Deleted) {
                    write.add_to(&mut drift.story);
                    drift.story.is_recreated = true;
                }
                Vec::new()
            }
            Effect::DeleteDeclared => {
                let ended = self.end(entry.time, |drift| {
                    Some(Ending::Gone).filter(|_| drift.kind != DriftKind::Deleted)
                });
                self.open_or_join(DriftKind::Deleted, &write);
                ended
            }
            Effect::Delete => self.end_all(&write, Ending::Gone),
        };
        for EndedDrift { drift, .. } in &mut ended {
            add_entry(&mut drift.story, entry.id);
        }
        ended
    }

    fn end_all<V>(&mut self, write: &Taking<V>, ending: Ending) -> Vec<EndedDrift> {
        let ended = self.end(write.entry.time, |_| Some(ending));
        self.forget_corrections();
        ended
    }

    /// For the kinds that are about the whole object.
    fn open_or_join<V: JsonValue>(&mut self, kind: DriftKind, write: &Taking<V>) {
        match self.open.iter_mut().find(|drift| drift.kind == kind) {
            Some(drift) => {
                write.add_to(&mut drift.story);
                drift.story.is_recreated = false;
            }
            None => self.open.push(OpenDrift {
                kind,
                path: Path::default(),
                is_order: false,
                original: ValueDigest::default(),
                live: ValueDigest::default(),
                story: write.new_story(),
            }),
        }
    }

    fn take_sync<V>(&mut self, write: &Taking<V>, effect: &SyncEffect) -> Vec<EndedDrift> {
        let edited: FieldSet = write.record.edits.iter().map(|edit| edit.path.clone()).collect();
        let ending = |drift: &OpenDrift| {
            // A sync in another version of the API names other paths, and leaves none of git's as a person set it.
            let is_other_version = drift.kind == DriftKind::Changed
                && ![&drift.story.api_version, &write.record.api_version]
                    .iter()
                    .any(|version| version.is_empty())
                && drift.story.api_version != write.record.api_version;
            match drift.kind {
                DriftKind::LocalSync => None,
                DriftKind::Deleted => Some(Ending::Healed),
                _ if edited.overlaps(&drift.path) || is_other_version => Some(Ending::Healed),
                _ if effect.adopted.contains(&drift.path) => Some(Ending::Adopted),
                _ => None,
            }
        };
        let mut ended = self.end(write.entry.time, ending);
        ended.extend(self.take_dropped(&effect.dropped, write.entry.time));
        if !effect.leaves_no_record {
            self.forget_corrections();
        }
        ended
    }

    /// Git no longer declares these paths. A person's value there is now an addition, and a controller's is its own.
    pub(super) fn take_dropped(&mut self, dropped: &[Path], time: jiff::Timestamp) -> Vec<EndedDrift> {
        for drift in &mut self.open {
            if drift.kind == DriftKind::Changed && dropped.contains(&drift.path) {
                drift.kind = DriftKind::Added;
                drift.original = ValueDigest::default();
                drift.story.original = Value::Null;
                self.unrecorded.remove(&drift.path);
                self.dropped.insert(&drift.path);
            }
        }
        // A webhook's summary does not say who wrote, so it keeps them all until the sidecar's state arrives.
        let is_a_controllers = |drift: &OpenDrift| drift.story.user.is_some() && !drift.story.is_by_person;
        self.end(time, |drift| {
            Some(Ending::Gone).filter(|_| dropped.contains(&drift.path) && is_a_controllers(drift))
        })
    }

    fn take_edits<V: JsonValue>(&mut self, write: &mut Taking<V>) -> Vec<EndedDrift> {
        let mut over = Vec::new();
        for edit in &write.record.edits {
            match self
                .open
                .iter_mut()
                .find(|drift| drift.holds(&edit.path, edit.is_order))
            {
                Some(drift) => {
                    if is_overwritten(drift, edit) {
                        drift.live = drift.original;
                    } else {
                        join(drift, edit, write);
                    }
                }
                None => over.extend(self.open_at(edit, write)),
            }
        }
        self.open.extend(over);
        self.end(write.entry.time, |drift| {
            Some(Ending::Reverted).filter(|_| drift.is_about_a_path() && drift.live == drift.original)
        })
    }

    /// Opens the edit's drift, if it has any. The drift beneath its path, as in a list item that it removes, becomes
    /// part of that. Otherwise such drift is over, and is returned.
    fn open_at<V: JsonValue>(&mut self, edit: &Edit, write: &mut Taking<V>) -> Vec<OpenDrift> {
        let is_beneath =
            |drift: &mut OpenDrift| !edit.is_order && drift.is_about_a_path() && drift.path.starts_with(&edit.path);
        let mut beneath: Vec<_> = self.open.extract_if(.., is_beneath).collect();
        let Some(kind) = edit.kind else {
            for drift in &mut beneath {
                drift.live = drift.original;
            }
            return beneath;
        };
        if self.open.len() >= MAX_OPEN {
            if kind == DriftKind::Changed && self.unrecorded.path_bytes() < MAX_UNRECORDED_BYTES {
                self.unrecorded.insert(&edit.path);
            }
            return Vec::new();
        }

        let mut drift = OpenDrift {
            kind,
            path: edit.path.clone(),
            is_order: edit.is_order,
            original: edit.before,
            live: edit.after,
            story: Story {
                original: edit
                    .git
                    .clone()
                    .unwrap_or_else(|| write.value(&edit.path, |change| &change.before)),
                live: write.value(&edit.path, |change| &change.after),
                index: edit.index,
                ..write.new_story()
            },
        };
        for inner in beneath.into_iter().filter(|inner| !inner.is_order) {
            if inner.kind == DriftKind::Changed {
                self.unrecorded.insert(&inner.path);
            }
            absorb(&mut drift, inner);
        }
        self.open.push(drift);
        Vec::new()
    }
}

/// Whether the edit replaces the drifted value with one that is no drift, though it is not the original either: a
/// default, an autoscaler's count, or what a rule allows.
fn is_overwritten(drift: &OpenDrift, edit: &Edit) -> bool {
    // An edit that has no kind may only have met a webhook that did not yet know that git declares the path.
    edit.path == drift.path && edit.kind.is_none() && (drift.kind != DriftKind::Changed || edit.is_accepted)
}

fn join<V: JsonValue>(drift: &mut OpenDrift, edit: &Edit, write: &mut Taking<V>) {
    let is_same_path = edit.path == drift.path && edit.is_order == drift.is_order;
    // The digest of a list item does not depend on the order of the keyed lists inside it.
    if edit.is_order && !is_same_path {
        return;
    }
    drift.live = if is_same_path {
        edit.after
    } else {
        drift.live - edit.before + edit.after
    };
    // Drift that has ended keeps the last value that departed from git.
    if drift.live != drift.original {
        let value = write.value(&edit.path, |change| &change.after);
        put(&mut drift.story.live, &inside(&edit.path, &drift.path), value);
        write.add_to(&mut drift.story);
    }
}

/// What the edit took for the original had the inner drift in it.
fn absorb(outer: &mut OpenDrift, inner: OpenDrift) {
    outer.original = outer.original - inner.live + inner.original;
    let Story {
        original,
        user,
        since,
        entries,
        ..
    } = inner.story;
    put(&mut outer.story.original, &inside(&inner.path, &outer.path), original);
    let story = &mut outer.story;
    let later_user = if since < story.since {
        story.since = since;
        std::mem::replace(&mut story.user, user)
    } else {
        user
    };
    add_user(story, later_user.as_deref());
    story.entries.extend(entries);
    story.entries.sort_unstable();
    story.entries.dedup();
    story.entries.truncate(MAX_ENTRIES);
}

/// The steps from `above` down to `path`.
fn inside(path: &Path, above: &Path) -> Path {
    path.steps().iter().skip(above.steps().len()).cloned().collect()
}

fn put(root: &mut Value, path: &Path, value: Value) {
    if value.is_null() && !path.steps().is_empty() {
        path.remove(root);
    } else {
        path.set(root, value);
    }
}

fn add_entry(story: &mut Story, id: i64) {
    if !story.entries.contains(&id) {
        story.entries.truncate(MAX_ENTRIES - 1);
        story.entries.push(id);
    }
}

fn add_user(story: &mut Story, user: Option<&str>) {
    let Some(user) = user else { return };
    let is_known = story.user.iter().chain(&story.later_users).any(|known| known == user);
    if !is_known && story.later_users.len() < MAX_LATER_USERS {
        story.later_users.push(user.to_owned());
    }
}

impl<V: JsonValue> Taking<'_, V> {
    fn new_story(&self) -> Story {
        let mut story = Story {
            user: self.entry.user.clone(),
            since: self.entry.time,
            api_version: self.record.api_version.clone(),
            url: self.record.url.clone(),
            ..Story::default()
        };
        self.add_to(&mut story);
        story
    }

    fn add_to(&self, story: &mut Story) {
        add_user(story, self.entry.user.as_deref());
        add_entry(story, self.entry.id);
        story.last_write = self.entry.time;
        story.is_by_person |= self.record.is_by_person;
        story.compared = self.record.compared.clone();
        if story.allowed_by.is_none() && !self.entry.message.is_empty() {
            story.allowed_by = Some(self.entry.message.clone());
        }
    }

    /// One side of the entry's change at this path, or inside the change of an atomic list above it.
    fn value(&mut self, path: &Path, side: fn(&Change<V>) -> &V) -> Value {
        let mut above = path.clone();
        while !self.changes.contains_key(&above) && above.pop().is_some() {}
        let Some(whole) = self.changes.get(&above).map(|change| side(change)) else {
            return Value::Null;
        };
        let Some(left) = self.value_bytes_left.checked_sub(whole.parsed_bytes()) else {
            return TOO_LARGE.into();
        };
        self.value_bytes_left = left;
        let mut whole = serde_json::from_str(&whole.json()).unwrap_or_else(|_| TOO_LARGE.into());
        inside(path, &above)
            .get_mut(&mut whole)
            .map(Value::take)
            .unwrap_or_default()
    }
}
