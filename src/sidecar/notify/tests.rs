use jiff::Timestamp;
use serde_json::{Value, json};

use super::message::Message;
use super::notification::{Notification, kind_for};
use super::{FEED_PREFIX, feed_names};
use crate::argocd::{Application, Apps};
use crate::config::{FullConfig, Sink};
use crate::entry::RawEntry;
use crate::ledger::{Feed, Ledger};
use crate::testing::{Case, application};

fn sinks(list: &str) -> Vec<Sink> {
    let config = FullConfig::load(Some(&format!("notify: {list}")), []);
    config.unwrap().reach.notify
}

fn sink(keys: &str) -> Sink {
    sinks(&format!("[{{urlFile: url, {keys}}}]")).remove(0)
}

/// Alice's drift in the app `shop`, but for `changes`.
fn notification(sink: &Sink, changes: &Value) -> Option<Notification> {
    let mut entry = json!({
        "id": 7, "seq": 7, "cluster": "in-cluster", "user": "alice", "app": "argocd/shop", "project": "prod",
        "operation": "update", "outcome": "stored", "drift": true,
        "object": {"kind": "ConfigMap", "namespace": "shop", "name": "settings"},
        "changes": [{"path": "data.a", "before": "old value", "after": "new value"}],
    });
    json_patch::merge(&mut entry, changes);
    let entry = RawEntry::from_json(&entry.to_string()).unwrap();
    Notification::of(
        &entry,
        sink,
        &Case::new().snapshot().apps,
        "127.0.0.1:8080".parse().unwrap(),
    )
}

fn body(sink: &Sink, group: &[Notification]) -> String {
    Message::of(sink.format, group, "in-cluster").remove(0).body
}

#[test]
fn each_entry_is_the_event_that_people_would_call_it() {
    let pause = json!([{"path": "spec.syncPolicy.automated"}]);
    let hold = json!([{"path": "metadata.deletionTimestamp"}]);
    for (changes, event) in [
        (json!({}), Some("drift")),
        (json!({"outcome": "unknown"}), Some("drift")),
        (json!({"drift": false}), None),
        (json!({"sync": {"revision": "local"}}), None),
        (json!({"outcome": "denied"}), Some("denied")),
        (json!({"operation": "delete"}), Some("deletion")),
        (json!({"operation": "delete", "drift": false}), None),
        (
            json!({"operation": "delete", "drift": false, "object": {"kind": "Namespace"}}),
            Some("deletion"),
        ),
        (json!({"operation": "prune", "drift": false}), None),
        (
            json!({"operation": "prune", "drift": false, "changes": hold}),
            Some("deletion"),
        ),
        (json!({"operation": "unlock", "drift": false}), Some("unlock")),
        (
            json!({"operation": "override", "drift": false, "changes": pause, "review": "r"}),
            Some("unlock"),
        ),
        (
            json!({"operation": "override", "drift": false, "changes": pause}),
            Some("expiry"),
        ),
        (
            json!({"operation": "gap", "outcome": "gap", "drift": false}),
            Some("gap"),
        ),
        (json!({"operation": "off", "drift": false}), Some("gap")),
    ] {
        let found = notification(&sink(""), &changes).map(|it| it.event.to_string());
        assert_eq!(found.as_deref(), event, "{changes}");
    }
    let deletion = json!({"operation": "delete"});
    assert!(notification(&sink("events: drift"), &deletion).is_some());
}

#[test]
fn a_team_gets_its_own_apps_and_the_gaps_of_all() {
    let outage = json!({"operation": "gap", "outcome": "gap", "drift": false, "app": null, "object": null});
    let child =
        json!({"object": {"group": "argoproj.io", "kind": "Application", "namespace": "argocd", "name": "blog"}});
    for (filter, changes, is_sent) in [
        ("projects: prod", &json!({}), true),
        ("projects: dev", &json!({}), false),
        ("apps: 'sh*'", &json!({}), true),
        ("apps: argocd/shop, projects: dev", &json!({}), false),
        ("apps: blog", &json!({}), false),
        ("apps: blog", &json!({"app": null}), false),
        ("apps: blog", &outage, true),
        ("apps: blog", &child, true),
    ] {
        assert_eq!(
            notification(&sink(filter), changes).is_some(),
            is_sent,
            "{filter}: {changes}"
        );
    }
}

#[test]
fn no_format_has_a_value_and_each_has_the_link() {
    for format in ["slack", "teams", "json"] {
        let sink = sink(&format!(
            "format: {format}, link: 'https://cd/applications/{{app}}?e={{id}}'"
        ));
        let body = body(&sink, &[notification(&sink, &json!({})).unwrap()]);
        assert!(
            body.contains("alice changed data.a of ConfigMap shop/settings"),
            "{body}"
        );
        assert!(body.contains("https://cd/applications/argocd/shop?e=7"), "{body}");
        assert!(!body.contains(" value"), "{body}");
    }
}

/// The `type` of each JSON object whose `text` has `needle`.
fn types_with(value: &Value, needle: &str) -> Vec<Value> {
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(map) => map.values().collect(),
        _ => Vec::new(),
    };
    let has_it = value["text"].as_str().is_some_and(|text| text.contains(needle));
    let own = Some(value["type"].clone()).filter(|_| has_it);
    own.into_iter()
        .chain(inner.into_iter().flat_map(|it| types_with(it, needle)))
        .collect()
}

#[test]
fn what_users_wrote_stays_text() {
    let text = "planted <!channel> <at>all</at> [x](https://a) {{DATE(2027-01-05T00:00:00Z)}}\n*b*";
    let changes = json!({"user": text, "app": "argocd/planted>|<!here>", "object": {"name": text}, "message": text});
    for (format, inert) in [("slack", "plain_text"), ("teams", "TextRun")] {
        let sink = sink(&format!("format: {format}, link: 'https://cd/{{app}}'"));
        let body = body(&sink, &[notification(&sink, &changes).unwrap()]);
        assert_eq!(types_with(&serde_json::from_str(&body).unwrap(), "[x]"), [inert]);
        assert!(!body.contains("<!") && !body.contains("<at>"), "{body}");
        assert!(format == "slack" || !body.contains("{{D"), "{body}");
    }
}

#[test]
fn a_chat_message_counts_everything_and_stays_small() {
    let sink = sink("format: teams");
    let of_user = |id: i64| json!({"id": id, "user": format!("{}{}", id % 25, "界".repeat(3000))});
    let group: Vec<_> = (0..500).filter_map(|id| notification(&sink, &of_user(id))).collect();
    let body = body(&sink, &group);
    assert!(body.contains("driftgate: 500 changes outside git"));
    assert_eq!(body.matches("(and 19 more)").count(), 10);
    assert!(body.contains("And 300 changes outside git: driftgate history --since 1970-01-01T00:00:00Z"));
    assert!(body.len() < 28_000, "{}", body.len());
}

#[tokio::test]
async fn a_sink_keeps_its_cursor_when_the_list_changes() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/ledger.db", folder.path().display());
    let ledger = Ledger::open(&url).await.unwrap();
    let start_with = async |list| {
        let names = feed_names(&sinks(list));
        ledger.set_feeds(FEED_PREFIX, &names, Timestamp::now()).await.unwrap();
        names
    };
    let before = start_with("[{url: 'https://a'}, {urlFile: b}, {urlFile: b, apps: shop}]").await;
    for (name, seq) in before.iter().zip([10, 20, 30]) {
        Feed::new(&ledger, name).commit(seq).await;
    }
    let after = "[{urlFile: b, apps: shop}, {urlFile: b, name: new, events: gap}, {url: 'https://a'}, {urlFile: c}]";
    let mut positions = Vec::new();
    for name in start_with(after).await {
        positions.push(ledger.feed_position(&name).await.unwrap());
    }
    assert_eq!(positions, [30, 20, 10, 0]);
}

#[test]
fn a_team_hears_of_a_hold_on_the_set_of_its_app() {
    let mut app = application("shop");
    app["metadata"]["ownerReferences"] = json!([
        {"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "fleet", "controller": true}
    ]);
    let mut apps = Apps::default();
    apps.insert(serde_json::from_value::<Application>(app).unwrap().into());
    for (filter, set, is_sent) in [
        ("shop", "fleet", true),
        ("blog", "fleet", false),
        ("shop", "other", false),
    ] {
        let hold = json!({
            "operation": "prune", "outcome": "stored", "changes": [{"path": "metadata.deletionTimestamp"}],
            "object": {"group": "argoproj.io", "kind": "ApplicationSet", "namespace": "argocd", "name": set},
        });
        let hold = RawEntry::from_json(&hold.to_string()).unwrap();
        let kind = kind_for(&sink(&format!("apps: {filter}")), &hold, &apps);
        assert_eq!(kind.is_some(), is_sent, "{filter}, {set}");
    }
}
