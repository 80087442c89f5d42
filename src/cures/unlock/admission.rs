//! Starts, carries on or ends an unlock in one write to an Application.

use super::note::{Request, Terms, Unlock};
use crate::admission::{Draft, Write};
use crate::argocd::{AppId, names};
use crate::cures::request::{self, whole_second};
use crate::entry::{Action, Entry};
use crate::text::printable;
use crate::time::after;

/// The unlock after a write. The pause adds its own part to the note, and writes it.
pub(crate) struct UnlockChange {
    pub note: Option<Unlock>,
    /// This write starts or renews it.
    pub is_new: bool,
    pub asks_pause: bool,
}

/// Goes by the old object's note and the request, and records a start or an end.
pub(crate) fn decide(write: &Write, draft: &mut Draft) -> UnlockChange {
    let request = request::take(write, draft, names::UNLOCK, Request::read);
    let before = write
        .old()
        .and_then(|old| Unlock::read(old.annotation(names::UNLOCKED)?));
    let was_pausing = before.as_ref().is_some_and(|unlock| unlock.pause.is_some());
    let mut change = UnlockChange {
        note: None,
        is_new: false,
        asks_pause: false,
    };
    let message = match (request, before) {
        (Some(Request::Start(terms)), _) => {
            change.is_new = true;
            change.asks_pause = terms.pause_sync;
            start_message(
                change.note.insert(begin(write, terms)),
                change.asks_pause || was_pausing,
            )
        }
        (_, Some(unlock)) if unlock.until <= write.now => end_message(&unlock, "expired"),
        (Some(Request::End), Some(unlock)) => end_message(&unlock, "was ended early"),
        (_, note) => return UnlockChange { note, ..change },
    };
    let app = AppId::new(&write.subject.meta.namespace, &write.subject.meta.name);
    draft.entries.push(Entry {
        message,
        ..write.entry(Action::Unlock).about_app(&app)
    });
    change
}

fn begin(write: &Write, Terms { period, reason, .. }: Terms) -> Unlock {
    let at = whole_second(write.now);
    Unlock {
        by: write.username().to_owned(),
        reason,
        at,
        until: after(at, period.0),
        pause: None,
    }
}

fn start_message(Unlock { reason, until, .. }: &Unlock, pauses: bool) -> String {
    let paused = if pauses { ", with auto-sync paused" } else { "" };
    format!("Unlocked until {until}{paused}: {}", printable(reason))
}

fn end_message(unlock: &Unlock, how: &str) -> String {
    let paused = if unlock.pause.is_some() {
        ", and auto-sync is no longer paused"
    } else {
        ""
    };
    format!("The unlock by {} {how}{paused}", printable(&unlock.by))
}
