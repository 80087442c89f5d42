//! The ledger entries of removals.

use std::collections::BTreeMap;

use serde_json::Value;

use super::breaker::{IDLE_SYNCS, MAX_IDLE_SYNCS};
use super::check::KeepReason;
use super::dropped::Kept;
use super::method::SyncMethod;
use super::note::StampNote;
use crate::admission::Write;
use crate::argocd::names;
use crate::entry::{Action, Change, Entry, OwnerChange};
use crate::fields::{Object, Path};
use crate::text::first_few;

/// Of the paths that an entry lists, and of the entries for kept fields.
const MAX_LISTED: usize = 100;
/// Of the paths that a message names.
const MAX_NAMED: usize = 5;

pub(super) struct LedgerReport<'r> {
    write: &'r Write<'r>,
    new: &'r Object<'r>,
    /// The mode is `observe`, so the entries say what would have been done.
    observed: bool,
    pub entries: Vec<Entry>,
}

impl<'r> LedgerReport<'r> {
    pub fn new(write: &'r Write<'r>, new: &'r Object<'r>) -> Self {
        Self {
            write,
            new,
            observed: false,
            entries: Vec::new(),
        }
    }

    pub fn observing(write: &'r Write<'r>, new: &'r Object<'r>) -> Self {
        Self {
            observed: true,
            ..Self::new(write, new)
        }
    }

    fn add(&mut self, action: Action, message: String) -> Option<&mut Entry> {
        self.entries.push(Entry {
            message,
            observed: self.observed,
            ..self.write.entry(action)
        });
        self.entries.last_mut()
    }

    fn verb(&self, done: &'static str, observed: &'static str) -> &'static str {
        if self.observed { observed } else { done }
    }

    /// A path names a set's member by its value, which may be a credential.
    fn named<'p>(&self, paths: impl ExactSizeIterator<Item = &'p Path>) -> String {
        let redactor = self.write.redactor();
        first_few(paths.map(|path| redactor.path(path)), MAX_NAMED)
    }

    fn change(&self, path: &Path, after: Option<&Value>) -> Change {
        let redactor = self.write.redactor();
        let before = self
            .write
            .old()
            .and_then(|old| old.get(path))
            .or_else(|| self.new.get(path));
        Change {
            path: path.clone(),
            before: redactor.value(path, before),
            after: redactor.value(path, after),
            declared: true,
        }
    }

    /// `record` names what declared the paths.
    pub fn pruned(&mut self, pruned: &[Path], record: &str) {
        if pruned.is_empty() {
            return;
        }
        let verb = self.verb("Pruned", "Would prune");
        let paths = self.named(pruned.iter());
        let changes = pruned
            .iter()
            .take(MAX_LISTED)
            .map(|path| self.change(path, None))
            .collect();
        let message = format!(
            "{verb} {paths} from {}: declared in {record}, but not by this sync",
            self.write.key()
        );
        if let Some(entry) = self.add(Action::Prune, message) {
            entry.changes = changes;
            entry.omitted = pruned.len().saturating_sub(MAX_LISTED);
        }
    }

    pub fn pruned_default(&mut self, path: &Path) {
        let message = format!(
            "{} {} from {}: it is the API server's default, which this sync's manifest forbids",
            self.verb("Pruned", "Would prune"),
            self.write.redactor().path(path),
            self.write.key()
        );
        let change = Change {
            declared: false,
            ..self.change(path, None)
        };
        if let Some(entry) = self.add(Action::Prune, message) {
            entry.changes.push(change);
        }
    }

    /// One entry for each reason.
    pub fn kept(&mut self, kept: &[Kept]) {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for Kept {
            path,
            reason,
            was_put_back,
        } in kept
        {
            let why = match reason {
                // With removals off, what Argo CD leaves behind is no news.
                KeepReason::SwitchedOff if !was_put_back => continue,
                KeepReason::Undeclared(part) if part == path => {
                    "the sync would have deleted it, and git never had it".to_owned()
                }
                KeepReason::Undeclared(part) => {
                    format!(
                        "git dropped it, but {}",
                        KeepReason::Undeclared(self.write.redactor().path(part))
                    )
                }
                _ if *was_put_back => format!("the sync would have deleted it, but {reason}"),
                _ => format!("git dropped it, but {reason}"),
            };
            by_reason.entry(why).or_default().push(path);
        }
        for (why, paths) in by_reason.into_iter().take(MAX_LISTED) {
            self.add(
                Action::Prune,
                format!("Kept {} in {}: {why}", self.named(paths.into_iter()), self.write.key()),
            );
        }
    }

    pub fn mended(&mut self, path: &Path, list: &Value) {
        let verb = self.verb("Rebuilt", "Would rebuild");
        let object = self.write.key();
        let change = self.change(path, Some(list));
        let path = self.write.redactor().path(path);
        let why = "git dropped one of two items that share a merge key";
        if let Some(entry) = self.add(
            Action::Prune,
            format!("{verb} {path} of {object} from this sync's manifest: {why}"),
        ) {
            entry.changes.push(change);
        }
    }

    /// Reports only what the old note lacks, since every sync stamps the same fields again.
    pub fn stamped(&mut self, method: SyncMethod, old_note: &StampNote, new_note: &StampNote) {
        if new_note.adds_to_a_record() && !old_note.adds_to_a_record() {
            let what = match method {
                SyncMethod::Replace => "a Replace leaves no record, so it got one with its keys and list items",
                _ => "its Apply entry now owns the keys that git gives as stringData",
            };
            self.stamp(what);
        }
        let mut losses = Vec::new();
        for noted in new_note
            .managers
            .iter()
            .filter(|noted| !names::may_write_records(&noted.manager))
        {
            let earlier = old_note
                .managers
                .iter()
                .find(|earlier| earlier.manager == noted.manager);
            let lost = earlier.map_or_else(|| noted.taken.clone(), |earlier| noted.taken.difference(&earlier.taken));
            if !lost.is_empty() {
                let lost = lost.outline().into_iter().take(MAX_LISTED).collect();
                losses.push(OwnerChange {
                    manager: noted.manager.clone(),
                    lost,
                    ..OwnerChange::default()
                });
            }
        }
        let managers: Vec<_> = losses.iter().map(|loss| format!("{:?}", loss.manager)).collect();
        if !losses.is_empty()
            && let Some(entry) = self.stamp(&format!("took the declared fields from {}", managers.join(", ")))
        {
            entry.owners = losses;
        }
    }

    fn stamp(&mut self, what: &str) -> Option<&mut Entry> {
        let verb = self.verb("Stamped", "Would stamp");
        self.add(
            Action::Stamp,
            format!("{verb} {} so that Argo CD sees removals: {what}", self.write.key()),
        )
    }

    pub fn breaker_opened(&mut self) {
        let object = self.write.key();
        let message = format!(
            "Stopped pruning and stamping {object}, and took the stamp off: {MAX_IDLE_SYNCS} syncs in a row changed \
             nothing and left it OutOfSync. To resume, remove its annotation {IDLE_SYNCS}"
        );
        self.add(Action::Stamp, message);
    }
}
