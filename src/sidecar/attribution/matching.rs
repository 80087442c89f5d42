//! Which of `argocd-server`'s Events tells of an entry's write, and whom it names.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::argocd::{AppId, names};
use crate::cluster::events::ServerEvent;
use crate::config::Config;
use crate::entry::{Action, Outcome, RawEntry};

/// An Event can seem older than its write: its time is cut to whole seconds, and comes from another clock.
pub(super) const MIN_EVENT_DELAY: SignedDuration = SignedDuration::from_secs(-2);
const MAX_EVENT_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// The API server's default for keeping Events.
const EVENT_TTL: SignedDuration = SignedDuration::from_hours(1);
/// What Argo CD calls a person when authentication is off.
const ANONYMOUS_USER: &str = "Unknown user";

/// Whether `argocd-server` made this write for a person who has not been named, and its Event may still exist.
pub(super) fn needs_person(entry: &RawEntry, config: &Config, now: Timestamp) -> bool {
    let is_server = |user: &str| {
        config.writers.argocd_server.matches(user)
            || (entry.manager.as_deref() == Some(names::SERVER_MANAGER) && may_be_argocd(user, config))
    };
    entry.inferred_user.is_none()
        && matches!(entry.outcome, Outcome::Stored | Outcome::Unknown)
        && entry.user.as_deref().is_some_and(is_server)
        && now.duration_since(entry.time) < EVENT_TTL
}

/// On a spoke, and under impersonation, the UI writes as some ServiceAccount. A person's own name needs no inference.
fn may_be_argocd(user: &str, config: &Config) -> bool {
    config.writers.argocd.matches(user) || user.starts_with("system:serviceaccount:")
}

/// The written object, if it is an Application.
fn written_app(entry: &RawEntry) -> Option<AppId> {
    let object = &entry.object;
    if object.group == names::GROUP && object.kind == "Application" {
        Some(AppId::new(&object.namespace, &object.name))
    } else {
        None
    }
}

/// Where the Event may be: on the app that manages the object, or on the object if it is an app.
pub(super) fn apps_with_event(entry: &RawEntry) -> BTreeSet<AppId> {
    entry.app.clone().into_iter().chain(written_app(entry)).collect()
}

/// None unless exactly one person did such a thing at that time.
pub(super) fn person(entry: &RawEntry, by_app: &BTreeMap<AppId, Vec<ServerEvent>>) -> Option<String> {
    let mut people = BTreeSet::new();
    for app in apps_with_event(entry) {
        let is_near = |event: &&ServerEvent| {
            (MIN_EVENT_DELAY..=MAX_EVENT_DELAY).contains(&event.last_timestamp.duration_since(entry.time))
        };
        let near = by_app.get(&app)?.iter().filter(is_near);
        people.extend(near.filter_map(|event| user_of_event(event, entry, written_app(entry).as_ref() == Some(&app))));
    }
    let person = people.pop_first()?;
    if people.is_empty() && person != ANONYMOUS_USER {
        Some(person.to_owned())
    } else {
        None
    }
}

/// Who the Event says did what the entry records, if it says that.
fn user_of_event<'e>(event: &'e ServerEvent, entry: &RawEntry, is_write_to_app: bool) -> Option<&'e str> {
    let object = &entry.object;
    let quoted = format!(" resource {}/{} '{}'", object.group, object.kind, object.name);
    let slashed = format!(" on resource {}/{}/{}", object.group, object.kind, object.name);
    // The words that follow the person's name in a matching message, and the words that end it.
    let wordings: &[(&str, &str)] = match (entry.action, is_write_to_app) {
        (Action::Create, true) => &[(" created application", "")],
        (Action::Delete, true) => &[(" deleted application", "")],
        (_, true) if entry.changes.iter().any(|change| change.path.is_under(&["operation"])) => &[(" initiated ", "")],
        (_, true) => &[(" updated application spec", ""), (" ran action ", "")],
        (Action::Delete, false) => &[(" deleted resource ", &quoted)],
        (_, false) => &[(" patched resource ", &quoted), (" ran action ", &slashed)],
    };
    let is_about_a_resource = is_write_to_app && event.message.contains(" on resource ");
    let mut possible = wordings
        .iter()
        .filter(|(_, ending)| event.message.ends_with(ending) && !is_about_a_resource);
    let (name, _) = possible.find_map(|(verb, _)| event.message.split_once(verb))?;
    Some(event.user().unwrap_or(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::entry::Entry;
    use crate::entry::ObjectRef;

    fn inferred(action: Action, object: &ObjectRef, events: &[(i64, &str)]) -> Option<String> {
        let app = AppId::new("argocd", "shop");
        let time = Timestamp::from_second(100).unwrap();
        let event = |(second, message): &(i64, &str)| {
            let time = Timestamp::from_second(*second).unwrap();
            serde_json::from_value(json!({"message": message, "lastTimestamp": time})).unwrap()
        };
        let entry = Entry {
            action,
            time,
            app: Some(app.clone()),
            object: object.clone(),
            ..Entry::empty()
        };
        person(
            &RawEntry::from(entry),
            &[(app, events.iter().map(event).collect())].into(),
        )
    }

    fn web() -> ObjectRef {
        ObjectRef {
            group: "apps".into(),
            kind: "Deployment".into(),
            namespace: "shop".into(),
            name: "web".into(),
        }
    }

    #[test]
    fn each_action_of_the_ui_is_recognised() {
        let app = ObjectRef::application(&AppId::new("argocd", "shop"));
        for (action, object, message) in [
            (Action::Update, &web(), "Ann Lee patched resource apps/Deployment 'web'"),
            (
                Action::Update,
                &web(),
                "Ann Lee ran action restart on resource apps/Deployment/web",
            ),
            (Action::Delete, &web(), "Ann Lee deleted resource apps/Deployment 'web'"),
            (Action::Update, &app, "Ann Lee updated application spec"),
            (Action::Delete, &app, "Ann Lee deleted application"),
        ] {
            assert_eq!(
                inferred(action, object, &[(100, message)]).as_deref(),
                Some("Ann Lee"),
                "{message}"
            );
        }
    }

    #[test]
    fn an_unclear_match_names_nobody() {
        let patched = |who: &str| format!("{who} patched resource apps/Deployment 'web'");
        for events in [
            &[(100, &*patched("ann")), (101, &*patched("bob"))][..],
            &[(90, &patched("ann"))],
            &[(100, &patched(ANONYMOUS_USER))],
            &[(100, "ann patched resource apps/Deployment 'web-2'")],
            &[(100, "ann deleted resource apps/Deployment 'web'")],
        ] {
            assert_eq!(inferred(Action::Update, &web(), events), None, "{events:?}");
        }
    }
}
