//! Starts, carries on or ends an unlock in one write to an Application.

use jiff::Timestamp;

use super::note::{Pause, Request, Terms, Unlock};
use super::pause::AUTOMATED;
use crate::admission::{Draft, Write};
use crate::argocd::{AppId, Application, names};
use crate::entry::{Action, Entry};
use crate::fields::{Object, Path};
use crate::text::printable;

/// Recomputes the note from the old object and the request, and keeps auto-sync as the note says.
pub(crate) fn apply(write: &Write, draft: &mut Draft) {
    let request = take_request(write, draft);
    let before = write.old().and_then(noted);
    let mut pause = before.as_ref().and_then(|unlock| unlock.pause.clone());
    if let Some(pause) = &mut pause {
        pause.take_auto_sync(&mut draft.object, is_by_owner(write));
    }

    let (after, message) = match (request, before) {
        (Some(Request::Start(terms)), _) => {
            // A renewal keeps a pause: ending it by omission would revert the very hotfix that needs more time.
            if terms.pause_sync && pause.is_none() {
                pause.insert(Pause::default()).take_auto_sync(&mut draft.object, false);
            }
            let unlock = begin(write, terms, pause.take());
            let message = start_message(&unlock);
            (Some(unlock), Some(message))
        }
        (_, Some(unlock)) if unlock.until <= write.now => (None, Some(end_message(&unlock, "expired"))),
        (Some(Request::End), Some(unlock)) => (None, Some(end_message(&unlock, "was ended early"))),
        (None, Some(unlock)) => (
            Some(Unlock {
                pause: pause.take(),
                ..unlock
            }),
            None,
        ),
        (_, None) => (None, None),
    };
    // An unlock that goes on has taken `pause`, so one that is left has ended.
    if let Some(automated) = pause.and_then(|ended| ended.automated) {
        Path::of(AUTOMATED).set(&mut draft.object, automated);
    }
    draft.set_annotation(names::UNLOCKED, after.as_ref().map(Unlock::to_annotation).as_deref());

    if let Some(message) = message {
        let app = AppId::new(&write.subject.meta.namespace, &write.subject.meta.name);
        draft.entries.push(Entry {
            message,
            ..write.entry(Action::Unlock).about_app(&app)
        });
    } else if let Some(Unlock {
        pause: Some(_), until, ..
    }) = after
        && person_sets_auto_sync(write)
    {
        draft.warnings.push(format!(
            "An unlock holds auto-sync off until {until}. This setting takes effect then"
        ));
    }
}

/// Whether this change to an Application is the pausing or resuming of its auto-sync, and so no drift from its parent.
pub(crate) fn explains(write: &Write, path: &Path) -> bool {
    let is_paused = |object: &Object| noted(object).is_some_and(|unlock| unlock.pause.is_some());
    write.is_application()
        && path.overlaps(&Path::of(AUTOMATED))
        && write.old().into_iter().chain(&write.request.object).any(is_paused)
}

fn noted(app: &Object) -> Option<Unlock> {
    Unlock::read(app.annotation(names::UNLOCKED)?)
}

/// Only a fresh request counts. One in a template would renew itself for ever, and one that was stored while the
/// webhook was down is not this user's.
fn take_request(write: &Write, draft: &mut Draft) -> Option<Request> {
    let text = draft.annotation(names::UNLOCK)?.to_owned();
    draft.set_annotation(names::UNLOCK, None);
    if !write.writer.may_unlock() || write.old()?.annotation(names::UNLOCK) == Some(&text) {
        return None;
    }
    // Nothing would end a pause of another Argo CD's app.
    if !write.old()?.read_as::<Application>()?.is_ours(write.config()) {
        return None;
    }
    match Request::read(&text) {
        Ok(request) => Some(request),
        Err(why) => {
            draft.warnings.push(format!("{} was dropped: {why}", names::UNLOCK));
            None
        }
    }
}

/// Whether the writer is the ApplicationSet or the parent app that renders this Application.
fn is_by_owner(write: &Write) -> bool {
    write.writer.generates_applications()
        || (write.writer.sends_git() && write.app.is_some() && write.manager == Some(names::SYNC_MANAGER))
}

fn person_sets_auto_sync(write: &Write) -> bool {
    write.is_by_person()
        && write
            .request
            .object
            .as_ref()
            .is_some_and(|new| new.get(&Path::of(AUTOMATED)).is_some())
}

fn begin(write: &Write, Terms { period, reason, .. }: Terms, pause: Option<Pause>) -> Unlock {
    let at = Timestamp::from_second(write.now.as_second()).unwrap_or(write.now);
    let until = at.checked_add(period.0).unwrap_or(at);
    Unlock {
        by: write.username().to_owned(),
        reason,
        at,
        until,
        pause,
    }
}

fn start_message(unlock: &Unlock) -> String {
    let Unlock {
        reason, until, pause, ..
    } = unlock;
    let paused = if pause.is_some() { ", with auto-sync paused" } else { "" };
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
