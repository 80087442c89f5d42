//! Tells a field manager that has stopped writing an object from one that may still be active.

use serde_json::Value;

use super::note::{NotedManager, StampNote};
use super::owner::OwnerClass;
use super::view::ObjectView;
use crate::argocd::{is_apply_record, names};
use crate::config::Globs;
use crate::fields::{ManagedEntry, Object};

/// The entry in which release 0.1.0 kept a Secret's unowned keys. The note's entry now holds the map instead.
pub(super) const HOLDER_MANAGER: &str = "driftgate-holder";

/// Whether a listed manager of this name writes whole objects. kubectl's other commands change a field or two.
pub(super) fn is_installer(manager: &str) -> bool {
    !manager.starts_with("kubectl-") || matches!(manager, "kubectl-create" | "kubectl-client-side-apply")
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
    stale_managers: &'s Globs,
    last_sync: Option<&'s str>,
    /// An apply of unchanged values moves no time, so a manager that applies may have written at any moment. Its time
    /// counts only at the first server-side sync that driftgate sees. From then on the note tells if it comes back.
    trusts_apply_times: bool,
}

impl<'s> Staleness<'s> {
    /// `old` is the object before the write, and `note` is its note.
    pub fn new(stale_managers: &'s Globs, old: &'s Object, note: &StampNote, is_server_side: bool) -> Self {
        Self {
            stale_managers,
            last_sync: last_sync(old),
            trusts_apply_times: is_server_side && !note.accounts_for_apply_entry,
        }
    }

    /// Since the note listed it, or else since the last sync.
    pub fn has_written_since(&self, entry: &ManagedEntry, noted: Option<&NotedManager>) -> bool {
        match noted {
            Some(noted) => entry.time.unwrap_or_default() != noted.time,
            // The API server writes every time in UTC and to the second, so they compare as text.
            None => self.last_sync.is_some() && entry.time > self.last_sync,
        }
    }

    pub fn class(&self, entry: &ManagedEntry, noted: Option<&NotedManager>, view: &ObjectView) -> OwnerClass {
        match &*entry.manager {
            _ if is_apply_record(entry) => OwnerClass::ApplyEntry,
            name if !entry.subresource.is_empty() || view.protected.ignores_manager(name) => OwnerClass::Active,
            name if name == HOLDER_MANAGER || names::may_write_records(name) => OwnerClass::OtherArgoCd,
            name if !self.stale_managers.matches(name) => OwnerClass::Active,
            _ if entry.is_apply() && self.may_still_apply(entry, noted) => OwnerClass::Active,
            _ => OwnerClass::Stale,
        }
    }

    /// For a stale manager that uses server-side apply, as Flux does.
    fn may_still_apply(&self, entry: &ManagedEntry, noted: Option<&NotedManager>) -> bool {
        let may_have_applied = match noted {
            // Its entry has regained a path that a stamp took.
            Some(noted) => noted.taken.difference(entry.fields()) != noted.taken,
            None => !self.trusts_apply_times,
        };
        may_have_applied || entry.time.is_none() || self.has_written_since(entry, noted)
    }
}
