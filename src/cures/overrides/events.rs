//! What a write did to an Application's overrides, and the ledger entry that says so.

use serde_json::Value;

use super::note::RestrictionKind;
use super::parent::{PARENT_LINE, PARENT_WOULD_LOOP};
use crate::admission::Write;
use crate::argocd::Application;
use crate::entry::{Action, Change, Entry};
use crate::fields::Path;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum EventKind {
    Started,
    Changed,
    /// With the reason.
    Ended(&'static str),
    /// With the person's reason.
    RolledBack(String),
    /// With its expiry, and the person's reason.
    Pinned(Option<jiff::Timestamp>, String),
    /// A restriction has ended, for this reason.
    Lifted(RestrictionKind, &'static str),
}

/// Something that happened to one override.
#[derive(Clone, Debug)]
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
            EventKind::RolledBack(reason) => {
                let rejected = before.as_str().unwrap_or_default();
                let to = after.as_str().unwrap_or("the manifests' own value");
                format!(
                    "Rolled {key} back to {to}, and rejected {rejected}: {}",
                    printable(reason)
                )
            }
            EventKind::Pinned(until, reason) => {
                let until = until.map_or_else(|| "it is released".into(), |time| time.to_string());
                format!("Pinned {key} to {value} until {until}: {}", printable(reason))
            }
            EventKind::Lifted(RestrictionKind::Pinned, why) => format!("The pin of {key} ended: {why}"),
            EventKind::Lifted(RestrictionKind::Rejected, why) => {
                format!("The rejection of a value of {key} ended: {why}")
            }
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
