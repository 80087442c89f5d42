//! The words for an entry, for the page and the terminal alike. They are not yet escaped for either.

use jiff::Timestamp;

use super::{Action, Change, Entry, JsonValue, Outcome};
use crate::argocd::names;

pub fn time(time: Timestamp) -> String {
    time.strftime("%F %TZ").to_string()
}

/// A ServiceAccount is `namespace:name`, after `sa:`.
pub fn short_user(user: &str) -> String {
    user.strip_prefix("system:serviceaccount:")
        .map_or_else(|| user.to_owned(), |account| format!("sa:{account}"))
}

pub fn who<V>(entry: &Entry<V>) -> Option<String> {
    match &entry.inferred_user {
        Some(person) => Some(format!("{person} (inferred)")),
        None => entry.user.as_deref().map(short_user),
    }
}

/// None for an entry that is about no object.
pub fn object<V>(entry: &Entry<V>) -> Option<String> {
    (!entry.object.kind.is_empty()).then(|| entry.object.key().to_string())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Drift,
    Denied,
    Quiet,
}

/// What sets the entry apart from an ordinary stored write.
pub fn badges<V>(entry: &Entry<V>) -> Vec<(Tone, String)> {
    let outcome = match entry.outcome {
        Outcome::Stored | Outcome::Gap => None,
        Outcome::Denied => Some((Tone::Denied, entry.outcome.to_string())),
        other => Some((Tone::Quiet, other.to_string())),
    };
    let drift = (entry.drift && entry.outcome != Outcome::Denied).then(|| (Tone::Drift, "drift".into()));
    let observed = entry.observed.then(|| (Tone::Quiet, "observed only".into()));
    let count = entry
        .count
        .filter(|count| *count > 1)
        .map(|count| (Tone::Quiet, format!("×{count}")));
    [drift, outcome, observed, count].into_iter().flatten().collect()
}

/// How the write came about.
pub fn circumstances<V>(entry: &Entry<V>) -> Vec<String> {
    let sync = entry.sync.as_ref().map(|sync| {
        let short = |revision: &str| {
            revision
                .chars()
                .take(if revision.len() == 40 { 7 } else { 40 })
                .collect()
        };
        let revisions: Vec<String> = sync.revision.split(',').map(short).collect();
        format!("sync of {}, started by {}", revisions.join(", "), sync.started_by)
    });
    let through = entry.inferred_user.as_ref().and(entry.user.as_deref()).map(short_user);
    [
        through.map(|account| format!("through {account}")),
        entry.manager.as_ref().map(|manager| format!("with {manager}")),
        (!entry.subresource.is_empty()).then(|| format!("via /{}", entry.subresource)),
        sync,
        entry.since.map(|since| format!("since {}", time(since))),
        Some(&entry.cluster)
            .filter(|it| !matches!(it.as_str(), "" | "in-cluster"))
            .map(|it| format!("on {it}")),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The changes that tell a reader something, declared ones first. Last-applied only repeats the others.
pub fn changes<V>(entry: &Entry<V>) -> Vec<&Change<V>> {
    let repeats = |change: &Change<V>| {
        change.path.as_annotation() == Some(names::LAST_APPLIED) && entry.changes.len() > 1 && !entry.drift
    };
    let mut changes: Vec<_> = entry.changes.iter().filter(|change| !repeats(change)).collect();
    changes.sort_by_key(|change| !change.declared);
    changes
}

/// Whether it adds a field that git lacks. A field that was there may only have left the record in an earlier edit.
pub fn is_undeclared<V: JsonValue>(entry: &Entry<V>, change: &Change<V>) -> bool {
    !change.declared
        && change.before.json() == "null"
        && entry.action == Action::Update
        && entry.sync.is_none()
        && entry.object.group != names::GROUP
}
