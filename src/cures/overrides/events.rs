//! What a write did to an Application's overrides, and the ledger entry that says so.

use serde_json::Value;

use super::parent::{PARENT_LINE, PARENT_WOULD_LOOP};
use crate::admission::Write;
use crate::argocd::Application;
use crate::entry::{Action, Change, Entry};
use crate::fields::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EventKind {
    Started,
    Changed,
    /// With the reason.
    Ended(&'static str),
}

/// Something that happened to one override.
#[derive(Debug)]
pub(super) struct OverrideEvent {
    pub kind: EventKind,
    pub key: String,
    pub path: Path,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// One entry for the whole write, however many keys it touched.
pub(super) fn ledger_entry(write: &Write, app: &Application, events: &[OverrideEvent]) -> Option<Entry> {
    if events.is_empty() {
        return None;
    }
    let redactor = write.redactor();
    let mut sentences = Vec::new();
    let mut changes = Vec::new();
    for OverrideEvent {
        kind,
        key,
        path,
        before,
        after,
    } in events
    {
        let before = redactor.value(path, before.as_ref());
        let after = redactor.value(path, after.as_ref());
        let value = after.as_str().unwrap_or_default();
        sentences.push(match kind {
            EventKind::Started => format!("Override of {key} started: {value}"),
            EventKind::Changed => format!("Override of {key} changed: {value}"),
            EventKind::Ended(why) => format!("Override of {key} ended: {why}"),
        });
        changes.push(Change {
            path: path.clone(),
            before,
            after,
            declared: false,
        });
    }
    if let Some(parent) = write.app
        && events
            .iter()
            .any(|event| event.kind == EventKind::Ended(PARENT_WOULD_LOOP))
    {
        sentences.push(format!("To keep overrides, annotate {} with {PARENT_LINE}", parent.id));
    }
    Some(Entry {
        message: sentences.join(". "),
        changes,
        ..write.entry(Action::Override).about_app(&app.id)
    })
}
