//! What the ledger keeps of the deletions that the brake has seen: a row for each object.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::argocd::AppId;
use crate::entry::{Action, Change, Entry, ObjectRef};
use crate::fields::{DigestKey, Path};
use crate::text::{counted, first_few};

/// Apps that one owner deletes within this time count together.
pub const WINDOW: Duration = Duration::from_mins(1);
/// For a pass of the ApplicationSet controller to end, and for a snapshot to catch up.
pub const QUIET_TIME: Duration = Duration::from_secs(2);
/// An approval lasts this long, and so does a hold that nobody tries again.
pub const EXPIRY: Duration = Duration::from_hours(1);
/// A larger deletion is held all the same, and approved in parts.
pub const MAX_ROWS: usize = 20_000;
const MAX_NAMED: usize = 5;

/// A row of the table in `docs/deletions.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// An ApplicationSet no longer generates the app.
    Generator,
    SetDeletion,
    Prune,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Refused for now, with no need for a person.
    Waiting,
    Held,
    Approved,
    /// An app that has gone. It counts towards the next.
    Passed,
    /// It has gone, and would have been held if the brake were on.
    Observed,
    /// An app that has gone while the brake failed open. It counts towards the rest of its batch.
    Unchecked,
}

impl State {
    pub fn is_refused(self) -> bool {
        matches!(self, Self::Waiting | Self::Held)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub object: ObjectRef,
    /// Empty if it is known only from an app's list of resources.
    pub uid: String,
}

impl Target {
    /// An object that was made again under the same name is another.
    pub fn is(&self, other: &Self) -> bool {
        self.object == other.object && (self.uid == other.uid || self.uid.is_empty() || other.uid.is_empty())
    }

    /// `namespace/name`, as `approve` takes it.
    pub fn id(&self) -> AppId {
        AppId::new(&self.object.namespace, &self.object.name)
    }
}

/// Who sent the DELETE.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Deleter {
    pub user: String,
    /// A controller tries again by itself, and a person or a sync that a person started does not.
    pub retries: bool,
    /// The app whose sync or deletion it is part of.
    pub app: Option<AppId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub target: Target,
    pub state: State,
    pub since: Timestamp,
    /// Of the last attempt, or of the approval.
    pub time: Timestamp,
    /// An entry has told of it.
    pub is_announced: bool,
}

/// The rows of one owner and one cause.
#[derive(Clone, Debug)]
pub struct Hold {
    /// An ApplicationSet, or the app that prunes.
    pub owner: Target,
    pub cause: Cause,
    pub deleter: Deleter,
    pub rows: Vec<Row>,
}

/// Marks the brake's entries, which have the operation `prune`.
pub fn entry_path() -> Path {
    Path::of(["metadata", "deletionTimestamp"])
}

pub fn approve_command(owner: &Target) -> String {
    format!("driftgate approve {} --reason TEXT --yes", owner.id())
}

/// Such as "5 apps (a, b and 3 more)".
pub fn describe(rows: &[&Row]) -> String {
    let objects = rows.iter().map(|row| &row.target.object);
    if objects.clone().all(ObjectRef::is_application) {
        let names = first_few(objects.map(|object| &object.name), MAX_NAMED);
        format!("{} ({names})", counted(rows.len(), "app"))
    } else {
        let names = first_few(objects.map(ObjectRef::key), MAX_NAMED);
        format!("{} ({names})", counted(rows.len(), "object"))
    }
}

impl Hold {
    pub fn held(&self) -> Vec<&Row> {
        self.rows.iter().filter(|row| row.state == State::Held).collect()
    }

    /// It changes with the list of held objects, so an approval can name the list that its person saw.
    pub fn id(&self) -> String {
        let mut keys: Vec<_> = self.held().iter().map(|row| row.target.object.key()).collect();
        keys.sort_unstable();
        DigestKey::default().of((&self.owner.uid, self.cause, keys)).to_string()
    }

    /// What the owner does to the objects, such as "ApplicationSet argocd/fleet no longer generates".
    pub fn deed(&self) -> String {
        let owner = self.owner.object.key();
        match self.cause {
            Cause::Generator => format!("{owner} no longer generates"),
            Cause::SetDeletion => format!("{} deletes {owner} with", self.deleter.user),
            Cause::Prune => format!("a sync of {owner} prunes"),
        }
    }

    pub fn entry(&self, cluster: &str, now: Timestamp, message: String) -> Entry {
        Entry {
            app: Some(self.owner.id()).filter(|_| self.owner.object.is_application()),
            object: self.owner.object.clone(),
            changes: vec![Change::at(entry_path())],
            ..Entry::own(Action::Prune, cluster, now, message)
        }
    }
}
