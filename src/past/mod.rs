//! An object as it was at a time: the live or the last one, with the later changes undone.
//!
//! 1. [`Past`] starts from the live object, and is given that object's entries, newest first.
//! 2. `undo` takes back each change. A deletion brings back the last state that it kept.
//! 3. Whatever does not fit becomes a doubt.
//!
//! The mistake to avoid is to be sure. A write that the ledger missed and a later one hid leaves no trace but its gap.

#[cfg(test)]
mod tests;
mod undo;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::argocd::{ResourceKey, names};
use crate::config::Config;
use crate::drift::values::is_whole;
use crate::entry::{Action, FullEntry, Outcome, Redactor, summary};
use crate::fields::{Object, Path};

const MAX_DOUBTS: usize = 20;
/// Between a deletion and the loss of the last finalizer.
const MAX_WRITES_WHILE_TERMINATING: usize = 100;

pub(crate) struct Past {
    at: Timestamp,
    /// None while the object does not exist.
    state: Option<Value>,
    /// The API server's time of the live object's creation, until that has been undone.
    created: Option<Timestamp>,
    /// It is gone now, and was written to after `at`: so it was terminating then, or its deletion is yet to be met.
    awaits_deletion: bool,
    /// The writes between that deletion and `at`, newest first.
    to_redo: Vec<FullEntry>,
    writes_seen: usize,
    writes_undone: usize,
    is_done: bool,
    doubts: BTreeSet<String>,
}

pub(crate) struct PastObject {
    /// None if it did not exist.
    pub object: Option<Value>,
    /// Why it may have been otherwise.
    pub doubts: Vec<String>,
}

impl Past {
    /// `live` is redacted as the ledger's values are.
    pub fn new(at: Timestamp, live: Option<Value>, created: Option<Timestamp>) -> Self {
        Self {
            at,
            state: live,
            created,
            awaits_deletion: false,
            to_redo: Vec::new(),
            writes_seen: 0,
            writes_undone: 0,
            is_done: false,
            doubts: BTreeSet::new(),
        }
    }

    pub fn of(key: ResourceKey, live: Option<&Object>, config: &Config, at: Timestamp) -> Self {
        let redacted = live.map(|live| {
            Redactor::new(&config.redact, key)
                .within([Some(live), None])
                .object(live)
        });
        Self::new(at, redacted, live.and_then(Object::created))
    }

    pub fn wants_more(&self) -> bool {
        !self.is_done
    }

    pub fn doubt(&mut self, why: impl Into<String>) {
        if self.doubts.len() < MAX_DOUBTS {
            self.doubts.insert(why.into());
        }
    }

    /// Takes the next older entry of the object.
    pub fn consider(&mut self, mut entry: FullEntry) {
        let is_write = matches!(entry.action, Action::Create | Action::Update | Action::Delete);
        if self.is_done || !is_write || matches!(entry.outcome, Outcome::Denied | Outcome::NotStored) {
            return;
        }
        self.writes_seen += 1;
        let is_later = entry.time > self.at;
        if !is_later && !self.awaits_deletion {
            self.is_done = true;
            return;
        }
        self.note_doubts(&entry);
        match entry.action {
            Action::Delete => self.undo_deletion(entry.base.last_state.take(), entry.id, is_later),
            Action::Create => self.undo_creation(entry.id, is_later),
            _ if is_later => self.undo_update(&entry),
            _ if self.to_redo.len() < MAX_WRITES_WHILE_TERMINATING => self.to_redo.push(entry),
            _ => self.is_done = true,
        }
    }

    fn note_doubts(&mut self, entry: &FullEntry) {
        let id = entry.id;
        if entry.outcome == Outcome::Unknown {
            self.doubt(format!("It is not known whether entry {id} was stored"));
        }
        if entry.omitted > 0 {
            self.doubt(format!("Entry {id} lacks {} of its changes", entry.omitted));
        }
        if let (Some(count @ 2..), Some(since)) = (entry.count, entry.since) {
            let since = summary::time(since);
            self.doubt(format!(
                "Entry {id} stands for {count} similar writes since {since}, and has the values of only one"
            ));
        }
    }

    fn undo_update(&mut self, entry: &FullEntry) {
        let Some(state) = &mut self.state else {
            self.awaits_deletion = true;
            return;
        };
        let misfit = undo::misfit(state, entry);
        // It was never stored, or came after the live object was read.
        let may_be_absent = entry.outcome != Outcome::Stored || self.writes_undone == 0;
        if misfit.is_some() && may_be_absent && undo::is_undone(state, entry) {
            return;
        }
        undo::undo(state, entry);
        self.writes_undone += 1;
        if let Some(path) = misfit {
            self.doubt(format!(
                "{path} was changed after entry {} by a write that the ledger lacks",
                entry.id
            ));
        }
    }

    fn undo_deletion(&mut self, last_state: Option<Value>, id: i64, is_later: bool) {
        self.writes_undone += 1;
        self.is_done = !is_later;
        self.awaits_deletion = false;
        let Some(mut state) = last_state.filter(Value::is_object) else {
            return self.doubt(format!("Entry {id} has not kept the object that it deleted"));
        };
        for entry in self.to_redo.drain(..).rev() {
            undo::redo(&mut state, &entry);
        }
        self.state = Some(state);
    }

    fn undo_creation(&mut self, id: i64, is_later: bool) {
        if self.state.take().is_none() {
            self.doubt(format!("The ledger lacks the deletion of what entry {id} created"));
        }
        self.writes_undone += 1;
        self.is_done = !is_later;
        self.awaits_deletion = false;
        self.created = None;
    }

    pub fn finish(mut self) -> PastObject {
        if self.awaits_deletion {
            self.doubt("It existed then or later, but the ledger lacks its deletion, and so its content");
        }
        if self.writes_seen == 0 {
            self.doubt("The ledger has no write to it. driftgate records only what Argo CD manages");
        }
        if let Some(created) = self.created.filter(|created| *created > self.at) {
            self.state = None;
            self.doubt(format!(
                "It was created at {}, which the ledger lacks",
                summary::time(created)
            ));
        }
        if let Some(state) = &mut self.state {
            keep_what_is_recorded(state);
        }
        if !self.state.iter().all(is_whole) {
            self.doubt("Some values are redacted, so they may have been others than now");
        }
        PastObject {
            object: self.state,
            doubts: self.doubts.into_iter().collect(),
        }
    }
}

/// No entry tells of changes to these, and a last state lacks the last-applied annotation.
fn keep_what_is_recorded(object: &mut Value) {
    let path = Path::of(["metadata", "annotations"]);
    if let Some(Value::Object(annotations)) = path.get_mut(object) {
        annotations.retain(|key, _| !names::is_bookkeeping(key) && key != names::LAST_APPLIED);
        if annotations.is_empty() {
            path.remove(object);
        }
    }
}
