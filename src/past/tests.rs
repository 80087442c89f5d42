use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::fields::arbitrary::{pod_spec, seeded};
use crate::testing::{ALICE, Case, config_map, synced};

fn second(number: i64) -> Timestamp {
    Timestamp::from_second(number).unwrap()
}

/// The entries that lead through these versions, one to a second from 1, newest first. Null is no object.
fn entries(versions: &[Value]) -> Vec<FullEntry> {
    let entry = |(number, pair): (i64, &[Value])| {
        let mut decision = Case::new().validate_in_full(ALICE, &pair[0], &pair[1]);
        let mut entry = FullEntry::from(decision.base.entries.pop()?);
        entry.audit.places = decision.records.places;
        entry.id = number;
        entry.time = second(number);
        entry.outcome = Outcome::Stored;
        // As the ledger gives it back.
        serde_json::from_str(&json!(entry).to_string()).ok()
    };
    let mut entries: Vec<_> = (1..).zip(versions.windows(2)).filter_map(entry).collect();
    entries.reverse();
    entries
}

fn shown(version: &Value) -> Option<Value> {
    let text = version.to_string();
    let object = crate::fields::Object::parse(&text).ok()?;
    let config = crate::config::Redact::default();
    let mut shown = crate::entry::Redactor::new(&config, crate::argocd::ResourceKey::of(&object)).object(&object);
    keep_what_is_recorded(&mut shown);
    Some(shown)
}

fn past(at: i64, live: &Value, entries: Vec<FullEntry>) -> PastObject {
    let mut past = Past::new(second(at), shown(live), None);
    for entry in entries {
        past.consider(entry);
    }
    past.finish()
}

fn assert_each_version_returns(versions: &[Value]) {
    for (at, version) in (0..).zip(versions) {
        let found = past(at, versions.last().unwrap(), entries(versions));
        assert_eq!(found.object, shown(version), "at {at}");
        assert!(
            found.doubts.iter().all(|doubt| doubt.contains("no write")),
            "at {at}: {:?}",
            found.doubts
        );
    }
}

fn settings(data: &Value) -> Value {
    let mut object = synced(config_map(&json!({"a": "one"})));
    object["data"] = data.clone();
    object
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn each_version_of_a_workload_returns(specs in prop::collection::vec(pod_spec(), 2..5)) {
        let version = |spec| {
            let mut object = config_map(&json!({}));
            object["apiVersion"] = "apps/v1".into();
            object["kind"] = "Deployment".into();
            object["spec"] = json!({"template": {"spec": spec}});
            synced(object)
        };
        assert_each_version_returns(&specs.into_iter().map(version).collect::<Vec<_>>());
    }
}

#[test]
fn it_goes_back_through_a_deletion_and_a_creation() {
    let [one, two, three] = [json!({"a": "1"}), json!({"a": "2", "b": "[x]"}), json!({})].map(|data| settings(&data));
    assert_each_version_returns(&[
        Value::Null,
        one.clone(),
        two.clone(),
        Value::Null,
        three,
        one,
        two,
        Value::Null,
    ]);
}

#[test]
fn an_object_that_was_terminating_is_shown_with_the_finalizers_that_it_had_left() {
    let with = |finalizers: Value| {
        let mut object = settings(&json!({"a": "1"}));
        object["metadata"]["finalizers"] = finalizers;
        object
    };
    let mut history = entries(&[
        Value::Null,
        with(json!(["a/b", "c/d"])),
        with(json!(["c/d"])),
        with(json!([])),
    ]);
    history[2] = entries(&[with(json!(["a/b", "c/d"])), Value::Null]).remove(0);
    let finalizers = |at| Some(past(at, &Value::Null, history.clone()).object?["metadata"]["finalizers"].take());
    let both = Some(json!(["a/b", "c/d"]));
    assert_eq!(
        [0, 1, 2, 3].map(finalizers),
        [both.clone(), both, Some(json!(["c/d"])), None]
    );
}

#[test]
fn what_makes_it_uncertain_is_said() {
    let versions = ["1", "2", "3", "4"].map(|value| settings(&json!({"a": value})));
    let doubts = |edit: fn(&mut Vec<FullEntry>)| {
        let mut history = entries(&versions);
        edit(&mut history);
        past(0, &versions[3], history).doubts.join("\n")
    };
    assert_eq!(doubts(|_| ()), "");
    assert!(doubts(|history| drop(history.remove(1))).contains("data.a was changed after entry 1"));
    assert!(doubts(|history| history[1].outcome = Outcome::Unknown).contains("whether entry 2"));
    assert!(doubts(|history| history[1].omitted = 3).contains("lacks 3"));
    assert!(doubts(Vec::clear).contains("no write"));
}

#[test]
fn a_write_that_came_after_the_live_object_was_read_is_not_undone() {
    let versions = ["1", "2", "3"].map(|value| settings(&json!({"a": value})));
    let found = past(0, &versions[1], entries(&versions));
    assert_eq!((found.object, found.doubts), (shown(&versions[0]), Vec::new()));
}
