//! Who wrote a value: the ledger knows for certain, and `managedFields` give a hint.

use serde_json::Value;

use super::diff_path::{DiffPath, Side};
use super::report::Author;
use crate::argocd::names;
use crate::cures::hand_edits::is_hand_tool;
use crate::entry::{Action, Change, Entry, Outcome};
use crate::fields::{ManagedEntry, Object, Shape};

/// A write by somebody other than a sync.
#[derive(Clone, Debug)]
pub struct Edit {
    pub author: Author,
    /// A person or a pipeline made it, not a controller.
    pub by_hand: bool,
    /// The ledger saw this very value change.
    pub is_in_ledger: bool,
}

impl Edit {
    pub fn of_entry(entry: &Entry) -> Self {
        let author = Author {
            user: entry.user.clone(),
            manager: entry.manager.clone(),
            time: Some(entry.time),
        };
        Self {
            author,
            by_hand: entry.is_by_person(),
            is_in_ledger: true,
        }
    }

    pub fn of_owner(owner: &ManagedEntry) -> Self {
        let time = owner.time.and_then(|time| time.parse().ok());
        let author = Author {
            user: None,
            manager: Some(owner.manager.to_string()),
            time,
        };
        Self {
            author,
            by_hand: is_hand_tool(&owner.manager),
            is_in_ledger: false,
        }
    }
}

/// The writes to one object that may have been stored, newest first.
pub struct History<'a> {
    writes: Vec<&'a Entry>,
}

fn is_sync(entry: &Entry) -> bool {
    entry.comes_from_git() && entry.writer.is_some_and(crate::argocd::Writer::sends_git)
}

impl<'a> History<'a> {
    pub fn new(entries: &'a [Entry]) -> Self {
        let may_be_stored = |entry: &&Entry| {
            matches!(
                entry.action,
                Action::Create | Action::Update | Action::Delete | Action::Gap
            ) && !matches!(entry.outcome, Outcome::Denied | Outcome::NotStored)
        };
        let mut writes: Vec<_> = entries.iter().filter(may_be_stored).collect();
        // What came before its creation happened to another object of that name.
        if let Some(creation) = writes.iter().position(|entry| entry.action == Action::Create) {
            writes.truncate(creation + 1);
        }
        Self { writes }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Entry> {
        self.writes.iter().copied()
    }

    pub fn since_sync(&self) -> impl Iterator<Item = &'a Entry> {
        self.all().take_while(|entry| !is_sync(entry))
    }

    /// Whether the ledger has the last sync and every write after it.
    pub fn is_complete(&self) -> bool {
        // An entry with a count stands for several writes, and has the changes of only one.
        let is_whole = |entry: &Entry| entry.action != Action::Gap && entry.omitted == 0 && entry.count.is_none();
        self.all().any(is_sync) && self.since_sync().all(is_whole)
    }

    pub fn has_all_writes_of(&self, owner: &Author) -> bool {
        self.is_complete() && self.since_sync().any(|entry| entry.manager == owner.manager)
    }

    /// Who deleted the object, if that was the last write to it.
    pub fn deletion(&self) -> Option<Edit> {
        let last = self.all().find(|entry| entry.action != Action::Gap);
        last.filter(|entry| entry.action == Action::Delete).map(Edit::of_entry)
    }

    /// The newest write since the last sync that changed the value at `path`. `hidden` says that it is redacted.
    ///
    /// A person's comes first, since a controller may only have reacted to it.
    pub fn edit_of(&self, path: &DiffPath, hidden: bool) -> Option<Edit> {
        let field_path = path.field_path();
        let touches = |change: &Change| {
            if !field_path.starts_with(&change.path) {
                return change.path.starts_with(&field_path);
            }
            let inside = DiffPath(path.0.iter().skip(change.path.steps().len()).cloned().collect());
            let find = |value| inside.find(Side::Live, value).or_else(|| inside.find(Side::Git, value));
            let before: Option<&Value> = find(&change.before);
            let after = find(&change.after);
            before != after || (hidden && after.is_some())
        };
        let is_edit = |entry: &&Entry| entry.action != Action::Gap && entry.changes.iter().any(touches);
        self.since_sync()
            .filter(is_edit)
            .map(Edit::of_entry)
            .min_by_key(|edit| !edit.by_hand)
    }
}

pub fn is_argocd(owner: &ManagedEntry) -> bool {
    names::may_write_records(&owner.manager)
}

/// Whoever took the value at `path` from Argo CD, or the atomic list that it is in.
pub fn owner_of(path: &DiffPath, live: &Object, shape: &Shape) -> Option<Edit> {
    let field_path = path.field_path();
    let owners: Vec<_> = live
        .meta
        .managed_fields
        .iter()
        .filter(|owner| owner.fields().covers(&field_path, shape))
        .collect();
    let newest = owners.iter().max_by_key(|owner| owner.time)?;
    if owners.iter().any(|owner| is_argocd(owner)) {
        return None;
    }
    Some(Edit::of_owner(newest))
}
