//! A person's approval of a hold: an annotation on its owner, which the webhook consumes.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::hold::{Hold, Row, State, describe, entry_path};
use crate::admission::{Draft, Write};
use crate::argocd::names;
use crate::cures::request::{self, Refusal};
use crate::entry::{Action, Change, Entry, Outcome};
use crate::time::between;

/// If the write meets a conflict, the API server sends it to the webhook again within this time.
const RETRY_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    reason: String,
    /// The id of the hold. Without it, it is for all that is held now.
    hold: Option<String>,
}

impl Approval {
    pub fn new(reason: String, hold: Option<String>) -> Result<Self, Refusal> {
        request::check_reason(&reason)?;
        Ok(Self { reason, hold })
    }

    /// The one that this write asks for. An error is the warning for its writer.
    pub fn of(write: &Write) -> Option<Result<Self, String>> {
        let text = asked(write)?;
        // One that was stored while the webhook was down is not this user's.
        if write.is_stale() || write.old()?.annotation(names::APPROVE) == Some(text) {
            return None;
        }
        if !write.writer.may_unlock() && !write.is_by_person() {
            return Some(Err(dropped("these are a controller's credentials")));
        }
        let read = serde_json::from_str(text).map_err(|_| Refusal::Unreadable(r#"{"reason":"why"}"#));
        let checked = read.and_then(|Self { reason, hold }| Self::new(reason, hold));
        Some(checked.map_err(|why| dropped(&why.to_string())))
    }

    /// Which of the owner's holds it is for.
    pub fn choose(&self, mut holds: Vec<Hold>, now: Timestamp) -> Result<Vec<Hold>, String> {
        let is_just_approved =
            |row: &Row| matches!(row.state, State::Approved | State::Passed) && between(row.time, now) < RETRY_TIME;
        let may_be_retry = holds.iter().flat_map(|hold| &hold.rows).any(is_just_approved);
        holds.retain(|hold| !hold.held().is_empty());
        let why = if holds.is_empty() {
            "no deletion is held"
        } else {
            "the list of held objects has changed, so look at it again"
        };
        holds.retain(|hold| self.hold.as_ref().is_none_or(|id| *id == hold.id()));
        if holds.is_empty() && !may_be_retry {
            Err(dropped(why))
        } else {
            Ok(holds)
        }
    }

    pub fn entry(&self, write: &Write, hold: &Hold) -> Entry {
        let entry = write.entry(Action::Prune);
        Entry {
            app: Some(hold.owner.id())
                .filter(|_| write.is_application())
                .or(entry.app.clone()),
            outcome: Outcome::Stored,
            changes: vec![Change::at(entry_path())],
            message: format!("Approved the deletion of {}: {}", describe(&hold.held()), self.reason),
            ..entry
        }
    }
}

pub fn dropped(why: &str) -> String {
    request::dropped(names::APPROVE, &why)
}

fn asked<'a>(write: &Write<'a>) -> Option<&'a str> {
    let is_owner = write.is_application() || write.subject.is(names::GROUP, "ApplicationSet");
    write
        .request
        .object
        .as_ref()
        .filter(|_| is_owner)?
        .annotation(names::APPROVE)
}

pub fn is_asked(write: &Write) -> bool {
    asked(write).is_some()
}

/// Takes the request out of the write.
pub fn consume(draft: &mut Draft) {
    draft.set_annotation(names::APPROVE, None);
}
