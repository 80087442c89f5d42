//! Finds each unlock and pause in the entries of its start and its end.
//!
//! It reads their messages, since those are all that the entries of earlier releases have.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::argocd::{AppId, names};
use crate::entry::{Action, Outcome, RawEntry, summary};

#[derive(Clone, Copy)]
pub enum EmergencyKind {
    Unlock,
    Pause,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, Serialize)]
pub struct Emergency {
    /// Of the entry that started it.
    pub id: i64,
    pub app: AppId,
    pub project: String,
    pub user: String,
    pub reason: String,
    pub since: Timestamp,
    /// Null while it lasts.
    pub until: Option<Timestamp>,
    pub ending: Option<String>,
    /// The ids of the gaps in its time.
    pub gaps: Vec<i64>,
}

pub struct Pairing {
    /// How the message of a start begins.
    start: &'static str,
    end: &'static str,
    now: Timestamp,
    /// For each app, when and how the next older one was ended.
    ends: HashMap<AppId, (Timestamp, String)>,
}

impl Pairing {
    pub fn new(kind: EmergencyKind, now: Timestamp) -> Self {
        let (start, end) = match kind {
            EmergencyKind::Unlock => ("Unlocked until ", "The unlock by "),
            EmergencyKind::Pause => ("Auto-sync is paused until ", "The pause by "),
        };
        Self {
            start,
            end,
            now,
            ends: HashMap::new(),
        }
    }

    /// Takes the entries newest first. Returns the one that this entry starts.
    pub fn consider(&mut self, entry: &RawEntry) -> Option<Emergency> {
        let took_effect = !entry.observed && !matches!(entry.outcome, Outcome::Denied | Outcome::NotStored);
        let app = entry.app.clone().filter(|_| took_effect)?;
        if entry.message.starts_with(self.end) {
            self.ends.insert(app, (entry.time, entry.message.clone()));
            return None;
        }
        let (terms, reason) = entry.message.strip_prefix(self.start)?.split_once(": ")?;
        // A rollback's pause lasts until git moves.
        let expiry: Option<Timestamp> = terms.split(',').next().and_then(|time| time.parse().ok());
        let next = self.ends.insert(app.clone(), (entry.time, "Renewed".into()));
        let end = match (next, expiry) {
            (Some((time, how)), _) if expiry.is_none_or(|expiry| time <= expiry) => Some((time, how)),
            (_, Some(expiry)) if expiry <= self.now => Some((expiry.max(entry.time), "Expired".into())),
            _ => None,
        };
        let (until, ending) = end.unzip();
        Some(Emergency {
            id: entry.id,
            app,
            project: entry.audit.project.clone(),
            user: summary::who(entry).unwrap_or_default(),
            reason: reason.to_owned(),
            since: entry.time,
            until,
            ending,
            gaps: Vec::new(),
        })
    }
}

/// A person's write, or anybody's drift. The write that only starts or ends the emergency is neither.
pub fn is_done_by_hand(entry: &RawEntry) -> bool {
    let is_note = |key| [names::UNLOCKED, names::PAUSED].contains(&key);
    let changes_a_note = entry
        .changes
        .iter()
        .any(|change| change.path.as_annotation().is_some_and(is_note));
    let is_write = matches!(entry.action, Action::Create | Action::Update | Action::Delete);
    is_write && (entry.has_drift() || (entry.is_by_person() && !changes_a_note))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each unlock's first and last second and its ending, at second 100.
    fn unlocks(messages: &[(i64, &str)]) -> Vec<(i64, Option<i64>, Option<String>)> {
        let time = |second| Timestamp::from_second(second).unwrap();
        let entry = |(second, message): &(i64, &str)| {
            let json = json!({"time": time(*second), "app": "argocd/shop", "outcome": "stored", "message": message});
            RawEntry::from_json(&json.to_string()).unwrap()
        };
        let mut pairing = Pairing::new(EmergencyKind::Unlock, time(100));
        let found = messages
            .iter()
            .rev()
            .filter_map(|message| pairing.consider(&entry(message)));
        found
            .map(|it| (it.since.as_second(), it.until.map(Timestamp::as_second), it.ending))
            .collect()
    }

    #[test]
    fn each_start_gets_its_own_end() {
        let early = "The unlock by alice was ended early";
        let found = unlocks(&[
            (0, "Unlocked until 1970-01-01T00:00:10Z: a: b"),
            (20, "Unlocked until 1970-01-01T00:00:50Z, with auto-sync paused: c"),
            (30, "Unlocked until 1970-01-01T00:00:59Z: d"),
            (40, early),
            (90, "Unlocked until 1970-01-01T01:00:00Z: e"),
        ]);
        assert_eq!(
            found,
            [
                (90, None, None),
                (30, Some(40), Some(early.into())),
                (20, Some(30), Some("Renewed".into())),
                (0, Some(10), Some("Expired".into())),
            ]
        );
    }
}
