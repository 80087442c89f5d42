//! The words for an entry, for the page and the terminal alike. They are not yet escaped for either.

use jiff::Timestamp;

use super::{Action, Change, DriftKinds, Entry, JsonValue, LOCAL_REVISION, Outcome};
use crate::argocd::names;

pub fn time(time: Timestamp) -> String {
    time.strftime("%F %TZ").to_string()
}

/// A ServiceAccount is `namespace:name`, after `sa:`.
pub fn short_user(user: &str) -> String {
    user.strip_prefix("system:serviceaccount:")
        .map_or_else(|| user.to_owned(), |account| format!("sa:{account}"))
}

/// The reverse of [`short_user`] and [`who`].
pub(crate) fn full_user(printed: &str) -> String {
    let user = printed.strip_suffix(" (inferred)").unwrap_or(printed);
    let account = user.strip_prefix("sa:").filter(|account| account.contains([':', '*']));
    account.map_or_else(|| user.to_owned(), |account| format!("system:serviceaccount:{account}"))
}

pub fn who<V>(entry: &Entry<V>) -> Option<String> {
    match &entry.inferred_user {
        Some(person) => Some(format!("{person} (inferred)")),
        None => entry.user.as_deref().map(short_user),
    }
}

/// None for an entry that is about no object.
pub fn object<V>(entry: &Entry<V>) -> Option<String> {
    if entry.object.kind.is_empty() {
        None
    } else {
        Some(entry.object.key().to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Drift,
    Denied,
    Quiet,
}

/// What sets the entry apart from an ordinary stored write.
pub fn badges<V>(entry: &Entry<V>, kinds: DriftKinds) -> Vec<(Tone, String)> {
    let mut badges = Vec::new();
    if entry.drift && entry.outcome != Outcome::Denied {
        badges.push((Tone::Drift, "drift".into()));
    }
    // A denial's own badge says that it was drift, but not of which kind.
    let others = kinds.without(DriftKinds::DECLARED);
    badges.extend(others.iter().map(|kind| (Tone::Drift, format!("drift: {kind}"))));
    match entry.outcome {
        Outcome::Stored | Outcome::Gap => {}
        Outcome::Denied => badges.push((Tone::Denied, entry.outcome.to_string())),
        other => badges.push((Tone::Quiet, other.to_string())),
    }
    if entry.observed {
        badges.push((Tone::Quiet, "observed only".into()));
    }
    if let Some(count @ 2..) = entry.count {
        badges.push((Tone::Quiet, format!("×{count}")));
    }
    badges
}

/// How the write came about.
pub fn circumstances<V>(entry: &Entry<V>) -> Vec<String> {
    let mut phrases = Vec::new();
    if let (Some(_), Some(account)) = (&entry.inferred_user, &entry.user) {
        phrases.push(format!("through {}", short_user(account)));
    }
    if let Some(manager) = &entry.manager {
        phrases.push(format!("with {manager}"));
    }
    if !entry.subresource.is_empty() {
        phrases.push(format!("via /{}", entry.subresource));
    }
    if let Some(sync) = &entry.sync {
        let revisions: Vec<_> = sync.revision.split(',').map(short_revision).collect();
        let source = if sync.revision == LOCAL_REVISION {
            "local manifests".into()
        } else {
            revisions.join(", ")
        };
        phrases.push(format!("sync of {source}, started by {}", sync.starter()));
    }
    if let Some(since) = entry.since {
        phrases.push(format!("since {}", time(since)));
    }
    if !matches!(entry.cluster.as_str(), "" | "in-cluster") {
        phrases.push(format!("on {}", entry.cluster));
    }
    phrases
}

/// A commit is shortened as git does. Anything else is a tag or a chart's version.
fn short_revision(revision: &str) -> String {
    const COMMIT_LENGTH: usize = 40;
    let length = if revision.len() == COMMIT_LENGTH {
        7
    } else {
        COMMIT_LENGTH
    };
    revision.chars().take(length).collect()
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
