//! Which entries make an Event, and the words that Events and notifications share.

use crate::argocd::Writer;
use crate::cluster::events::Notice;
use crate::cures::deletions::{hold, upkeep};
use crate::cures::pause::automated_path;
use crate::entry::{Action, DriftKind, Entry, FullEntry, Outcome};
use crate::fields::Path;
use crate::text::listed;

const MAX_PATHS_LENGTH: usize = 300;

pub(super) fn of<V>(entry: &FullEntry<V>) -> Option<Notice> {
    let warning = |reason, message| Notice {
        id: entry.id,
        time: entry.time,
        reason,
        warning: true,
        message,
    };
    match entry.outcome {
        Outcome::Pending | Outcome::NotStored => None,
        Outcome::Denied => Some(warning("DriftDenied", drift_message(entry))),
        // The request for a local sync has made the Event for all its writes.
        _ if entry.sync.is_some() && entry.has_drift() => None,
        Outcome::Stored if entry.has_drift() => Some(warning("Drift", drift_message(entry))),
        _ if entry.message.is_empty() || entry.has_drift() => None,
        // Only the entry that announces a hold has a count.
        _ if is_of_the_brake(entry) && entry.count.is_some() => Some(warning("DeletionHeld", entry.message.clone())),
        _ if is_of_the_brake(entry) && entry.message.contains(upkeep::DELETED_ANYWAY) => {
            Some(warning("HoldEnded", entry.message.clone()))
        }
        _ if is_of_an_expiring_pause(entry) => Some(warning("PauseExpiring", entry.message.clone())),
        _ => Some(Notice {
            id: entry.id,
            time: entry.time,
            reason: if is_about_a_pause(entry) {
                "Pause"
            } else if is_of_the_brake(entry) {
                "HoldEnded"
            } else {
                reason(entry.action)
            },
            warning: matches!(entry.action, Action::Gap | Action::Explain),
            message: own_message(entry),
        }),
    }
}

pub(super) fn is_of_the_brake<V>(entry: &Entry<V>) -> bool {
    entry.action == Action::Prune && entry.changes.iter().any(|change| change.path == hold::entry_path())
}

pub(super) fn is_about_a_pause<V>(entry: &Entry<V>) -> bool {
    let is_of_pause = |path: &Path| *path == automated_path() || path.is_under(&["operation"]);
    entry.action == Action::Override && entry.changes.iter().any(|change| is_of_pause(&change.path))
}

/// The sidecar's one entry about a pause says that it is about to expire.
pub(super) fn is_of_an_expiring_pause<V>(entry: &Entry<V>) -> bool {
    is_about_a_pause(entry) && entry.review.is_empty()
}

fn reason(action: Action) -> &'static str {
    match action {
        Action::Override => "Override",
        Action::Prune => "Prune",
        Action::Stamp => "Stamp",
        Action::Refresh => "Refresh",
        Action::Rescue => "Rescue",
        Action::Explain => "Explain",
        Action::Unlock => "Unlock",
        Action::Gap => "Gap",
        _ => "Notice",
    }
}

fn who<V>(entry: &Entry<V>) -> String {
    let user = entry.user.as_deref().unwrap_or("Somebody");
    entry.inferred_user.as_ref().map_or_else(
        || user.to_owned(),
        |person| format!("{person} (inferred) through {user}"),
    )
}

/// It names paths and never values: more people can read Events than the ledger.
pub(super) fn drift_message<V>(entry: &FullEntry<V>) -> String {
    let who = who(entry);
    let object = entry.object.key();
    let kinds = entry.drift_detail.kinds;
    let did = |past: &str, present: &str| match entry.outcome {
        Outcome::Denied => format!("{who} tried to {present}"),
        _ => format!("{who} {past}"),
    };
    let mut paths: Vec<_> = entry.drift_detail.paths.iter().map(|drifted| &drifted.path).collect();
    if paths.is_empty() {
        paths.extend(entry.changes.iter().map(|change| &change.path));
    }
    let paths = listed(&paths, MAX_PATHS_LENGTH);
    let sentence = match entry.action {
        Action::Delete => match &entry.cascade.cause {
            Some(cause) => format!("{object} went with what {} deleted in entry {}", cause.user, cause.id),
            None => format!("{} {object}", did("deleted", "delete")),
        },
        _ if kinds.contains(DriftKind::LocalSync) => format!("{} {object} from local manifests", did("synced", "sync")),
        _ if paths.is_empty() => format!("{} the field owners of {object}", did("changed", "change")),
        _ if kinds == DriftKind::Added.into() => format!("{} {paths} of {object}, which git lacks", did("set", "set")),
        _ => format!("{} {paths} of {object}", did("changed", "change")),
    };
    if entry.message.is_empty() {
        sentence
    } else {
        format!("{sentence}. {}", entry.message)
    }
}

/// The entry's own message, with its object, its user and a caveat where they are needed.
pub(super) fn own_message<V>(entry: &Entry<V>) -> String {
    let Entry { object, message, .. } = entry;
    let is_named =
        object.kind.is_empty() || object.kind == "Application" || message.contains(&object.key().to_string());
    let about = if is_named {
        String::new()
    } else {
        format!("{}: ", object.key())
    };
    let is_request = entry.action == Action::Override || is_of_the_brake(entry);
    let is_unlock_by_user = entry.action == Action::Unlock && entry.writer != Some(Writer::Driftgate);
    let by = if is_unlock_by_user || (is_request && entry.is_by_person()) {
        format!(" ({})", who(entry))
    } else {
        String::new()
    };
    let caveat = match entry {
        Entry { observed: true, .. } => "Observed only, nothing was changed. ",
        Entry {
            outcome: Outcome::Unknown,
            ..
        } => "Not known to have been stored. ",
        _ => "",
    };
    format!("{caveat}{about}{message}{by}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::entry::Entry;
    use crate::testing::{ALICE, Case, config_map, synced};

    fn notice_of(entry: Entry) -> Option<Notice> {
        of(&entry.into())
    }

    fn edit(key: &str, outcome: Outcome) -> Entry {
        let old = synced(config_map(&json!({"a": "1"})));
        let mut new = old.clone();
        new["data"][key] = "a value".into();
        Entry {
            outcome,
            ..Case::new().validate(ALICE, &old, &new).entries.remove(0)
        }
    }

    #[test]
    fn drift_names_who_and_where_but_no_value() {
        let said = |outcome| notice_of(edit("a", outcome)).unwrap().message;
        assert_eq!(
            said(Outcome::Stored),
            "alice@example.com changed data.a of ConfigMap shop/settings"
        );
        assert_eq!(
            said(Outcome::Denied),
            "alice@example.com tried to change data.a of ConfigMap shop/settings"
        );
    }

    #[test]
    fn ordinary_and_unconfirmed_writes_make_no_event() {
        for entry in [
            edit("b", Outcome::Stored),
            edit("a", Outcome::NotStored),
            edit("a", Outcome::Unknown),
        ] {
            assert_eq!(notice_of(entry), None);
        }
    }

    #[test]
    fn a_cure_that_only_observes_says_so() {
        let entry = edit("b", Outcome::Stored);
        let notice = notice_of(Entry {
            action: Action::Prune,
            message: "Pruned".into(),
            observed: true,
            ..entry
        })
        .unwrap();
        assert_eq!(notice.reason, "Prune");
        assert_eq!(
            notice.message,
            "Observed only, nothing was changed. ConfigMap shop/settings: Pruned"
        );
    }
}
