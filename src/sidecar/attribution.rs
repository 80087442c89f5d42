//! Finds the person behind a write by `argocd-server`, in the Event that it writes just afterwards.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::argocd::{AppId, names};
use crate::cluster::events::{self, ServerEvent};
use crate::config::Config;
use crate::entry::{Action, Outcome, RawEntry};
use crate::ledger::in_time;
use crate::runtime::Context;

/// How long after its write an Event gets to appear.
const GRACE: SignedDuration = SignedDuration::from_secs(2);
/// An Event's time is cut to whole seconds, and comes from another clock.
const EARLIEST: SignedDuration = SignedDuration::from_secs(-2);
const LATEST: SignedDuration = SignedDuration::from_secs(5);
/// The API server's default for keeping Events.
const KEPT: SignedDuration = SignedDuration::from_hours(1);
/// What Argo CD calls a person when authentication is off.
const NOBODY: &str = "Unknown user";

/// Names the person where it can, in the entries and in the ledger.
pub(super) async fn complete(context: &Context, entries: &mut [RawEntry]) {
    let mut open: Vec<_> = entries
        .iter_mut()
        .filter(|it| is_open(it, &context.config, Timestamp::now()))
        .collect();
    let times = open.iter().map(|entry| entry.time);
    let (Some(oldest), Some(newest)) = (times.clone().min(), times.max()) else {
        return;
    };
    let wait = (GRACE - Timestamp::now().duration_since(newest)).clamp(SignedDuration::ZERO, GRACE);
    tokio::time::sleep(wait.unsigned_abs()).await;

    let mut by_app = BTreeMap::new();
    for app in open.iter().flat_map(|entry| apps(entry)).collect::<BTreeSet<_>>() {
        match events::of_argocd_server(&context.hub, &app, oldest.checked_add(EARLIEST).unwrap_or(oldest)).await {
            Ok(events) => drop(by_app.insert(app, events)),
            Err(error) => tracing::warn!(%error, %app, "cannot read Argo CD's Events, to name a person"),
        }
    }
    for entry in &mut open {
        entry.inferred_user = person(entry, &by_app);
        if let Some(user) = &entry.inferred_user
            && let Err(error) = in_time(context.ledger.infer_user(entry.id, user)).await
        {
            tracing::warn!(%error, "cannot keep an inferred user");
        }
    }
}

fn is_open(entry: &RawEntry, config: &Config, now: Timestamp) -> bool {
    let is_server = |user: &str| {
        config.writers.argocd_server.matches(user)
            || (entry.manager.as_deref() == Some(names::SERVER_MANAGER) && is_argocds(user, config))
    };
    entry.inferred_user.is_none()
        && matches!(entry.outcome, Outcome::Stored | Outcome::Unknown)
        && entry.user.as_deref().is_some_and(is_server)
        && now.duration_since(entry.time) < KEPT
}

/// On a spoke, and under impersonation, the UI writes as some ServiceAccount. A person's own name needs no inference.
fn is_argocds(user: &str, config: &Config) -> bool {
    config.writers.argocd.matches(user) || user.starts_with("system:serviceaccount:")
}

fn itself(entry: &RawEntry) -> Option<AppId> {
    let object = &entry.object;
    (object.group == names::GROUP && object.kind == "Application").then(|| AppId::new(&object.namespace, &object.name))
}

/// Where the Event may be: on the app that manages the object, or on the object if it is an app.
fn apps(entry: &RawEntry) -> BTreeSet<AppId> {
    entry.app.clone().into_iter().chain(itself(entry)).collect()
}

/// None unless exactly one person did such a thing at that time.
fn person(entry: &RawEntry, by_app: &BTreeMap<AppId, Vec<ServerEvent>>) -> Option<String> {
    let mut people = BTreeSet::new();
    for app in apps(entry) {
        let is_near =
            |event: &&ServerEvent| (EARLIEST..=LATEST).contains(&event.last_timestamp.duration_since(entry.time));
        let near = by_app.get(&app)?.iter().filter(is_near);
        people.extend(near.filter_map(|event| doer(event, entry, itself(entry).as_ref() == Some(&app))));
    }
    let person = people
        .pop_first()
        .filter(|person| people.is_empty() && *person != NOBODY);
    person.map(str::to_owned)
}

/// Who the Event says did what the entry records, if it says that.
fn doer<'e>(event: &'e ServerEvent, entry: &RawEntry, on_itself: bool) -> Option<&'e str> {
    let object = &entry.object;
    let (quoted, slashed) = (
        format!(" resource {}/{} '{}'", object.group, object.kind, object.name),
        format!(" on resource {}/{}/{}", object.group, object.kind, object.name),
    );
    let deeds: &[(&str, &str)] = match (entry.action, on_itself) {
        (Action::Create, true) => &[(" created application", "")],
        (Action::Delete, true) => &[(" deleted application", "")],
        (_, true) if entry.changes.iter().any(|change| change.path.is_under(&["operation"])) => &[(" initiated ", "")],
        (_, true) => &[(" updated application spec", ""), (" ran action ", "")],
        (Action::Delete, false) => &[(" deleted resource ", &quoted)],
        (_, false) => &[(" patched resource ", &quoted), (" ran action ", &slashed)],
    };
    let is_elsewhere = on_itself && event.message.contains(" on resource ");
    let mut possible = deeds
        .iter()
        .filter(|(_, ending)| event.message.ends_with(ending) && !is_elsewhere);
    let (name, _) = possible.find_map(|(deed, _)| event.message.split_once(deed))?;
    Some(event.user().unwrap_or(name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::entry::ObjectRef;

    fn inferred(action: Action, object: &ObjectRef, events: &[(i64, &str)]) -> Option<String> {
        let (app, time) = (AppId::new("argocd", "shop"), Timestamp::from_second(100).unwrap());
        let event = |(second, message): &(i64, &str)| {
            let time = Timestamp::from_second(*second).unwrap();
            serde_json::from_value(json!({"message": message, "lastTimestamp": time})).unwrap()
        };
        let entry = RawEntry {
            action,
            time,
            app: Some(app.clone()),
            object: object.clone(),
            ..RawEntry::empty()
        };
        person(&entry, &[(app, events.iter().map(event).collect())].into())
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
    fn each_deed_of_the_ui_is_recognised() {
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
    fn a_doubt_names_nobody() {
        let patched = |who: &str| format!("{who} patched resource apps/Deployment 'web'");
        for events in [
            &[(100, &*patched("ann")), (101, &*patched("bob"))][..],
            &[(90, &patched("ann"))],
            &[(100, &patched(NOBODY))],
            &[(100, "ann patched resource apps/Deployment 'web-2'")],
            &[(100, "ann deleted resource apps/Deployment 'web'")],
        ] {
            assert_eq!(inferred(Action::Update, &web(), events), None, "{events:?}");
        }
    }
}
