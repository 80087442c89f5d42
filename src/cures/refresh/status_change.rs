//! Which resources went from Synced to OutOfSync, or back, between two states of an Application.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use jiff::Timestamp;

use crate::argocd::{Application, SyncStatus};

pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// A resource's status changed in the Application's list.
#[derive(Clone, Copy, Debug)]
pub struct StatusChange {
    /// The digest of its key.
    pub resource: u64,
    pub to: SyncStatus,
    pub seen: Timestamp,
    /// It came with the answer to a request for a refresh.
    pub prompted: bool,
}

impl StatusChange {
    pub fn between<'a>(
        old: &'a Application,
        new: &'a Application,
        seen: Timestamp,
        prompted: bool,
    ) -> impl Iterator<Item = Self> {
        let is_synced_in = |app: &Application, key| {
            app.resources
                .get(key)
                .is_some_and(|listed| listed.status == SyncStatus::Synced)
        };
        let now_out_of_sync = new
            .resources
            .out_of_sync()
            .filter(move |listed| is_synced_in(old, listed.key));
        let now_synced = old
            .resources
            .out_of_sync()
            .filter(move |listed| is_synced_in(new, listed.key));
        let change = move |key, to| Self {
            resource: digest(key),
            to,
            seen,
            prompted,
        };
        now_out_of_sync
            .map(move |listed| change(listed.key, SyncStatus::OutOfSync))
            .chain(now_synced.map(move |listed| change(listed.key, SyncStatus::Synced)))
    }
}
