use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Manifest, Plan, Refusal, Subject, plan};
use crate::argocd::{Application, ResourceKey, Settings, names};
use crate::config::Config;
use crate::cures::removals::tests::{SYNCED, deployment, entry, owned, secret};
use crate::fields::{FieldSet, Object, Path, arbitrary};
use crate::testing::{ALICE, Case, application, config_map, synced};

const SERVER_SIDE: &[&str] = &["ServerSideApply=true"];

/// The plan and the repaired object. Git's manifest takes the way that it does from the server.
fn repair(options: &[&str], live: &Value, git: Option<&Value>, remove: &[&str]) -> Result<(Plan, Value), Refusal> {
    let text = live.to_string();
    let config = Config::default();
    let object = Object::parse(&text).unwrap();
    let ResourceKey {
        group,
        kind,
        namespace,
        name,
    } = ResourceKey::of(&object);
    let mut app = application("shop");
    app["spec"]["syncPolicy"] = json!({"syncOptions": options});
    app["status"]["resources"] =
        json!([{"group": group, "kind": kind, "namespace": namespace, "name": name, "status": "Synced"}]);
    let git = git.and_then(|git| {
        let mut git = owned(git, &[]);
        git["metadata"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| matches!(&**key, "name" | "annotations"));
        Manifest::new(ResourceKey::of(&object).into(), &git.to_string(), &config.redact)?.for_object(&object)
    });
    let subject = Subject {
        object: &object,
        git: git.as_ref(),
        app: &Application::deserialize(app).unwrap(),
        settings: &Settings::default(),
        stale_managers: &config.removals.stale_managers,
    };
    let plan = plan(
        &subject,
        &remove.iter().map(|path| path.parse().unwrap()).collect::<Vec<_>>(),
    )?;
    let mut repaired = live.clone();
    json_patch::patch(&mut repaired, plan.patch.as_deref().unwrap_or_default()).unwrap();
    // The API server gives the annotation to whoever changes it.
    let annotation = Path::annotation(names::LAST_APPLIED);
    if annotation
        .get(&repaired)
        .is_some_and(|text| Some(text) != annotation.get(live))
    {
        let fields = FieldSet::from_iter([annotation]);
        let writer = json!({"manager": names::DRIFTGATE_MANAGER, "operation": "Update", "fieldsV1": fields});
        let mut entries = repaired["metadata"]["managedFields"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        entries.push(writer);
        repaired["metadata"]["managedFields"] = entries.into();
    }
    Ok((plan, repaired))
}

fn last_applied(object: &Value) -> Value {
    serde_json::from_str(object["metadata"]["annotations"][names::LAST_APPLIED].as_str().unwrap()).unwrap()
}

fn hand_edited() -> Value {
    let mut live = synced(config_map(&json!({"a": "1"})));
    live["data"]["password"] = "hunter2".into();
    live["metadata"]["managedFields"] = json!([entry("kubectl-edit", SYNCED, &json!({"data": {"password": ""}}))]);
    live
}

#[test]
fn a_hand_edit_that_git_adopted_goes_on_record_and_is_no_drift() {
    let git = config_map(&json!({"a": "1", "password": "hunter2"}));
    let (plan, repaired) = repair(&[], &hand_edited(), Some(&git), &[]).unwrap();
    assert_eq!(
        (json!(plan.records), &last_applied(&repaired)["data"]),
        (json!(["data.password"]), &git["data"])
    );
    assert_eq!(
        json!(plan.patch)[0],
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": "1"})
    );

    let mut guard = Case::with("guard: deny");
    guard.request["options"] = json!({"fieldManager": names::DRIFTGATE_MANAGER});
    assert_eq!(guard.validate(ALICE, &hand_edited(), &repaired).denial, None);
}

#[test]
fn an_annotation_that_the_first_release_wrote_loses_what_is_not_safe_alone() {
    let mut git = deployment(&json!({"containers": [{"name": "web", "image": "web:1"}]}));
    git["spec"]["replicas"] = 2.into();
    let annotation = FieldSet::from_iter([Path::annotation(names::LAST_APPLIED)]);
    let writer = json!({"manager": names::DRIFTGATE_MANAGER, "operation": "Update", "fieldsV1": annotation});
    let mut live = synced(git.clone());
    live["metadata"]["managedFields"] = json!([entry(names::CONTROLLER_MANAGER, SYNCED, &git), writer]);
    for git in [Some(&git), None] {
        let (_, repaired) = repair(&[], &live, git, &[]).unwrap();
        let annotation = repaired["metadata"]["annotations"][names::LAST_APPLIED]
            .as_str()
            .unwrap_or_default();
        assert!(!annotation.contains("spec"), "{annotation}");
        assert_eq!(repair(&[], &repaired, git, &[]).unwrap().0.patch, None);
    }
}

#[test]
fn a_field_that_git_lacks_is_listed_and_removed_only_by_name() {
    let live = hand_edited();
    let git = config_map(&json!({"a": "1"}));
    let (plan, _) = repair(&[], &live, Some(&git), &[]).unwrap();
    assert_eq!(
        json!(plan.leftovers),
        json!([{"path": "data.password", "managers": ["kubectl-edit"], "inUse": false}])
    );
    assert_eq!(plan.patch, None);

    let (_, repaired) = repair(&[], &live, Some(&git), &["data.password"]).unwrap();
    assert_eq!(repaired["data"], git["data"]);
    let (again, _) = repair(&[], &repaired, Some(&git), &["data.password"]).unwrap();
    assert_eq!(
        again,
        Plan {
            absent: vec![Path::of(["data", "password"])],
            ..Plan::default()
        }
    );
}

#[test]
fn defaults_are_not_listed_but_a_struct_with_anything_else_is() {
    let with = |container: Value| deployment(&json!({"containers": [container]}));
    let probe = json!({"httpGet": {"path": "/", "port": 80}, "periodSeconds": 10});
    let mut web =
        json!({"name": "web", "image": "web", "imagePullPolicy": "Always", "resources": {}, "livenessProbe": probe});
    web["startupProbe"] = json!({"grpc": {"port": 81, "service": ""}});
    let live = with(web);
    let git = with(json!({"name": "web", "image": "web", "startupProbe": {"grpc": {"port": 81}}}));
    let live = owned(&live, &[entry("helm", SYNCED, &live)]);
    let (plan, _) = repair(&[], &live, Some(&git), &[]).unwrap();
    let listed: Vec<_> = plan
        .leftovers
        .iter()
        .map(|leftover| leftover.path.to_string())
        .collect();
    assert_eq!(listed, ["spec.template.spec.containers[name=web].livenessProbe"]);
}

#[test]
fn not_even_a_name_removes_what_git_declares_or_what_is_protected() {
    let live = hand_edited();
    let git = config_map(&json!({"a": "1"}));
    let refusal = |git, path| repair(&[], &live, git, &[path]).unwrap_err();
    assert!(matches!(refusal(None, "data.password"), Refusal::NoManifest(_)));
    for path in ["data.a", "data", "metadata.annotations"] {
        assert!(matches!(refusal(Some(&git), path), Refusal::Declared(_)), "{path}");
    }
    for path in [
        "kind",
        "metadata.uid",
        &Path::annotation(names::TRACKING_ID).to_string(),
    ] {
        assert!(
            matches!(repair(&[], &live, Some(&git), &[path]), Err(Refusal::Spared(_))),
            "{path}"
        );
    }
}

#[test]
fn a_secrets_record_gets_keys_under_string_data_and_no_values() {
    let mut live = synced(secret("stringData", &json!({"a": "hunter2"})));
    live.as_object_mut().unwrap().remove("stringData");
    live["data"] = json!({"a": "aHVudGVyMg==", "b": "aHVudGVyMg=="});
    let (plan, repaired) = repair(&[], &live, Some(&secret("data", &json!({"a": "++", "b": "++"}))), &[]).unwrap();
    let record = last_applied(&repaired);
    let patch = json!(plan.patch).to_string();
    assert_eq!(
        (&record["stringData"], &record["data"]),
        (&json!({"a": "", "b": ""}), &Value::Null)
    );
    assert!(!patch.contains("hunter2") && !patch.contains("aHVudGVyMg"), "{patch}");
}

#[test]
fn a_manifest_whose_hidden_item_is_not_live_counts_as_unknown() {
    let with = |name| deployment(&json!({"containers": [{"name": "web", "env": [{"name": name, "value": "1"}]}]}));
    assert_eq!(
        repair(&[], &synced(with("A")), Some(&with("TOKEN")), &[]).unwrap().0,
        Plan::default()
    );
    assert_eq!(
        repair(&[], &synced(with("A")), Some(&with("B")), &[])
            .unwrap()
            .0
            .leftovers
            .len(),
        1
    );
}

#[test]
fn a_removal_that_argo_cd_cannot_see_is_exposed_unless_a_controller_shares_the_field() {
    let was = config_map(&json!({"a": "1", "b": "2", "c": "3"}));
    let operator = entry("widget-operator", SYNCED, &json!({"data": {"c": ""}}));
    let live = owned(
        &was,
        &[
            entry(names::SYNC_MANAGER, SYNCED, &was),
            entry("helm", SYNCED, &was),
            operator,
        ],
    );
    for options in [SERVER_SIDE, &[]] {
        let (plan, repaired) = repair(options, &live, Some(&config_map(&json!({"a": "1"}))), &[]).unwrap();
        assert_eq!(json!(plan.exposes), json!(["data.b"]));
        assert_eq!(
            json!(plan.blocked),
            json!([{"path": "data.c", "manager": "widget-operator"}])
        );
        assert_eq!(repaired["data"], live["data"], "the removal itself is Argo CD's");
    }
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn a_repair_changes_no_value_and_a_second_one_nothing(
        was in arbitrary::pod_spec(),
        git in prop::option::of(arbitrary::pod_spec()),
        modes in any::<[bool; 2]>(),
    ) {
        let was = deployment(&was);
        let git = git.map(|pod| deployment(&pod));
        let mut live = owned(&was, &[entry(names::SYNC_MANAGER, SYNCED, &was), entry("helm", SYNCED, &was)]);
        if modes[0] {
            live = synced(was.clone());
            live["metadata"]["managedFields"] = json!([entry("helm", SYNCED, &was)]);
        }
        let options = if modes[1] { SERVER_SIDE } else { &[] };
        let (_, once) = repair(options, &live, git.as_ref(), &[]).unwrap();
        prop_assert_eq!(&once["spec"], &live["spec"]);
        prop_assert_eq!(repair(options, &once, git.as_ref(), &[]).unwrap().0.patch, None);
    }
}
