//! What is recorded of each kind of write.

use serde_json::{Value, json};

use crate::admission::Request;
use crate::argocd::names;
use crate::decide::validate;
use crate::testing::{ALICE, ARGOCD, Case, OPERATOR, config_map, synced};

#[test]
fn an_edit_names_who_and_what_and_whether_git_declares_it() {
    let old = synced(config_map(&json!({"a": "1"})));
    let mut new = old.clone();
    new["data"] = json!({"a": "2", "b": "3"});
    let entry = json!(Case::new().validate(ALICE, &old, &new).entries[0]);
    assert_eq!(
        (&entry["user"], &entry["app"], &entry["drift"]),
        (&json!(ALICE), &json!("argocd/shop"), &json!(true))
    );
    assert_eq!(
        entry["changes"],
        json!([
            {"path": "data.a", "before": "1", "after": "2", "declared": true},
            {"path": "data.b", "before": null, "after": "3", "declared": false},
        ])
    );
}

#[test]
fn a_secret_inside_another_object_is_redacted() {
    let holding = |value| {
        let mut object = config_map(&json!({}));
        object["spec"] = json!({"manifest": {"kind": "Secret", "data": {"config": value}}});
        synced(object)
    };
    for old in [json!(null), holding("hunter2")] {
        let entry = json!(Case::new().validate(ALICE, &old, &holding("hunter3")).entries[0]).to_string();
        assert!(
            entry.contains("spec.manifest.data.config") && !entry.contains("hunter"),
            "{entry}"
        );
    }
}

#[test]
fn a_secret_beside_a_value_too_deep_to_parse_is_redacted() {
    let holding = |value| {
        let mut object = config_map(&json!({}));
        object["spec"] = json!({"manifest": {"kind": "Secret", "data": {"config": value}}, "deep": "HOLE"});
        synced(object)
    };
    let case = Case::new();
    let deep = format!(r#""deep":{}{}"#, "[".repeat(200), "]".repeat(200));
    let review = case
        .review(ALICE, &holding("hunter2"), &holding("hunter3"))
        .replace(r#""deep":"HOLE""#, &deep);
    let decision = validate(
        &Request::parse(review.as_bytes()).unwrap(),
        None,
        &case.snapshot(),
        case.now,
    );
    let entry = json!(decision.entries[0]).to_string();
    assert!(
        entry.contains("spec.manifest.data.config") && !entry.contains("hunter"),
        "{entry}"
    );
}

#[test]
fn no_ops_dry_runs_and_unmanaged_objects_leave_no_entry() {
    let old = synced(config_map(&json!({"a": "1"})));
    let new = synced(config_map(&json!({"a": "2"})));
    assert_eq!(Case::new().validate(ALICE, &old, &old).entries, []);
    assert_eq!(Case::new().dry_run().validate(ALICE, &old, &new).entries, []);
    assert_eq!(Case::new().validate(ALICE, &config_map(&json!({})), &new).entries, []);
}

#[test]
fn the_sync_that_adopts_an_object_is_recorded_with_its_origin() {
    let mut case = Case::new();
    case.app["operation"] = json!({"initiatedBy": {"username": "bob"}, "sync": {"revision": "abc"}});
    let entries = case
        .validate(ARGOCD, &config_map(&json!({})), &synced(config_map(&json!({"a": "1"}))))
        .entries;
    assert_eq!(json!(entries[0].sync), json!({"revision": "abc", "startedBy": "bob"}));
    assert!(!entries[0].drift);
}

#[test]
fn a_change_of_owners_is_recorded() {
    let mut old = synced(config_map(&json!({"a": "1"})));
    let mut new = old.clone();
    let entry = |manager| json!([{"manager": manager, "operation": "Update", "fieldsV1": {"f:data": {"f:a": {}}}}]);
    (old["metadata"]["managedFields"], new["metadata"]["managedFields"]) = (entry("helm"), entry("flux"));
    let entry = &Case::new().validate(ALICE, &old, &new).entries[0];
    assert_eq!(entry.manager.as_deref(), Some("flux"));
    assert_eq!(
        json!(entry.owners),
        json!([
            {"manager": "flux", "operation": "Update", "gained": ["data.a"], "lost": []},
            {"manager": "helm", "operation": "Update", "gained": [], "lost": ["data.a"]},
        ])
    );
}

#[test]
fn taking_a_bookkeeping_annotation_from_the_apply_entry_is_no_drift() {
    let owning = |data: Value, annotations: Value| {
        let mut object = synced(config_map(&data));
        let fields = json!({"f:data": {"f:a": {}}, "f:metadata": {"f:annotations": annotations}});
        object["metadata"]["managedFields"] =
            json!([{"manager": names::SYNC_MANAGER, "operation": "Apply", "fieldsV1": fields}]);
        object["metadata"]["annotations"]
            .as_object_mut()
            .unwrap()
            .remove(names::LAST_APPLIED);
        object
    };
    let old = owning(
        json!({"a": "1"}),
        json!({"f:note": {}, format!("f:{}", names::REFRESH): {}}),
    );
    let new = owning(json!({"a": "1", "b": "2"}), json!({"f:note": {}}));
    let decision = Case::with("guard: deny").validate(ALICE, &old, &new);
    assert_eq!((decision.denial, decision.entries[0].drift), (None, false));
}

#[test]
fn a_list_that_a_sync_restores_is_declared() {
    let mut new = config_map(&json!({}));
    new["spec"] = json!({"size": 1, "routes": [{"host": "a"}]});
    let mut new = synced(new);
    let mut old = new.clone();
    old["spec"] = json!({"size": 1});
    let entry = |spec| json!([{"manager": names::SYNC_MANAGER, "fieldsV1": {"f:spec": spec}}]);
    old["metadata"]["managedFields"] = entry(json!({"f:size": {}}));
    new["metadata"]["managedFields"] = entry(json!({"f:size": {}, "f:routes": {r#"k:{"host":"a"}"#: {}}}));
    let [change] = &Case::new().validate(ARGOCD, &old, &new).entries[0].changes.clone()[..] else {
        panic!()
    };
    assert_eq!(
        (change.path.to_string().as_str(), change.declared),
        ("spec.routes[host=a]", true)
    );
}

#[test]
fn a_deep_manifest_declares_the_same_in_every_mode() {
    let mut old = synced(config_map(&json!({"a": "1"})));
    let manifest = format!(
        r#"{{"data":{{"a":"1"}},"spec":{}1{}}}"#,
        r#"{"a":"#.repeat(200),
        "}".repeat(200)
    );
    old["metadata"]["annotations"][names::LAST_APPLIED] = manifest.into();
    let mut new = old.clone();
    new["data"]["a"] = json!("2");
    for mode in ["guard: warn", "guard: deny"] {
        assert!(Case::with(mode).validate(ALICE, &old, &new).entries[0].drift, "{mode}");
    }
}

#[test]
fn a_long_name_is_not_repeated_for_each_field_nor_marked() {
    let name = "n".repeat(100_000);
    for fields in [1, 1000] {
        let version = |value: u8, manager: &str| {
            let mut object = synced(config_map(&json!({})));
            object["spec"] = json!({&name: (0..fields).map(|n| (n.to_string(), value)).collect::<Value>()});
            let owned: Value = (0..fields).map(|n| (format!("f:{n}"), json!({}))).collect();
            let owned = json!({"f:spec": {format!("f:{name}"): owned}});
            object["metadata"]["managedFields"] = json!([{"manager": manager, "fieldsV1": owned}]);
            object
        };
        let entry = &Case::new()
            .validate(ALICE, &version(1, "helm"), &version(2, "kubectl"))
            .entries[0];
        assert!((1..=2).contains(&json!(entry).to_string().matches(&name).count()));
        assert_eq!(entry.evidence.as_ref().unwrap().marks[0].path.to_string(), "spec");
    }
}

#[test]
fn only_a_controllers_undeclared_write_is_routine() {
    let is_routine = |user, key: &str| {
        let old = synced(config_map(&json!({"a": "1"})));
        let mut new = old.clone();
        new["data"][key] = json!("2");
        Case::new().validate(user, &old, &new).entries[0]
            .evidence
            .as_ref()
            .unwrap()
            .routine
            .is_some()
    };
    assert_eq!(
        [
            is_routine(OPERATOR, "b"),
            is_routine(OPERATOR, "a"),
            is_routine(ALICE, "b")
        ],
        [true, false, false]
    );
}
