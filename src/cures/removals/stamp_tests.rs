//! What a stamp covers, and what becomes of it at later syncs. The random histories of `e2e/scenarios/removals` hold
//! the same against a real API server.

use serde::Deserialize;
use serde_json::{Value, json};

use super::note::StampNote;
use super::tests::{
    INSTALLED, LATER, SYNCED, deployment, entry, messages, owned, replaced, replacing, secret, syncing,
};
use crate::admission::Request;
use crate::argocd::names;
use crate::fields::{Object, Path, SchemaNode};
use crate::testing::{ARGOCD, Case, config_map};

pub(super) fn note(object: &Value) -> StampNote {
    StampNote::of(&Object::parse(&object.to_string()).unwrap())
}

fn taken(object: &Value) -> Vec<String> {
    note(object)
        .managers
        .iter()
        .flat_map(|manager| manager.taken.outline())
        .map(|path| path.to_string())
        .collect()
}

fn entries(object: &mut Value) -> &mut Vec<Value> {
    object["metadata"]["managedFields"].as_array_mut().unwrap()
}

fn entry_of<'o>(object: &'o mut Value, manager: &str) -> &'o mut Value {
    entries(object)
        .iter_mut()
        .find(|entry| entry["manager"] == manager)
        .unwrap()
}

pub(super) fn applier(manager: &str, time: &str, manifest: &Value) -> Value {
    let mut entry = entry(manager, time, manifest);
    entry["operation"] = "Apply".into();
    entry
}

/// The two objects of the server-side sync that adopts what `installer` created.
fn adoption(installed: &Value, installer: &Value, git: &Value) -> (Value, Value) {
    let record = entry(names::SYNC_MANAGER, SYNCED, git);
    (
        owned(installed, std::slice::from_ref(installer)),
        owned(installed, &[record, installer.clone()]),
    )
}

fn adopted(installed: &Value, installer: &Value, git: &Value) -> Value {
    let (old, new) = adoption(installed, installer, git);
    syncing("").mutate(ARGOCD, &old, &new).0
}

pub(super) fn both_keys() -> Value {
    config_map(&json!({"a": "1", "b": "2"}))
}

/// What the API server makes of a sync that drops `b`, once Argo CD alone owns it.
pub(super) fn without_b(stamped: &Value) -> Value {
    let mut new = stamped.clone();
    Path::of(["data", "b"]).remove(&mut new);
    *entry_of(&mut new, names::SYNC_MANAGER) = entry(names::SYNC_MANAGER, SYNCED, &config_map(&json!({"a": "1"})));
    new
}

pub(super) fn ignoring(kind: &str, pointer: &str) -> Case {
    let mut case = syncing("");
    case.app["spec"]["ignoreDifferences"] = json!([{"group": "*", "kind": kind, "jsonPointers": [pointer]}]);
    case
}

#[test]
fn a_stamped_field_that_fails_the_test_is_put_back_and_returns_to_its_owner() {
    let stamped = adopted(&both_keys(), &entry("helm", INSTALLED, &both_keys()), &both_keys());
    assert_eq!(taken(&stamped), ["data.a", "data.b"]);
    assert_eq!(
        syncing("").mutate(ARGOCD, &stamped, &without_b(&stamped)).0["data"],
        json!({"a": "1"})
    );

    let mut upgraded = stamped.clone();
    entry_of(&mut upgraded, "helm")["time"] = LATER.into();
    let annotated = |key: &str, value: &str| {
        let mut object = stamped.clone();
        object["metadata"]["annotations"][key] = value.into();
        object
    };
    for (case, old, why) in [
        (
            ignoring("ConfigMap", "/data/b"),
            stamped.clone(),
            "an ignore rule covers it",
        ),
        (ignoring("{ConfigMap,", "/data/x"), stamped.clone(), "cannot be read"),
        (syncing("removals: off"), stamped.clone(), "removals are off"),
        (syncing("removals: observe"), stamped.clone(), "removals are off"),
        (syncing(""), annotated(super::SWITCH, "false"), "removals are off"),
        (
            syncing(""),
            annotated(names::HELM_HOOK, "pre-install"),
            "removals are off",
        ),
        (
            syncing("removals: {staleManagers: []}"),
            stamped.clone(),
            "\"helm\" also owns it",
        ),
        (syncing(""), upgraded, "\"helm\" also owns it"),
    ] {
        let (mut object, decision) = case.mutate(ARGOCD, &old, &without_b(&old));
        assert_eq!(object["data"], both_keys()["data"], "{why}");
        assert!(messages(&decision).contains(why), "{decision:?}");
        assert!(
            entry_of(&mut object, "helm")["fieldsV1"]["f:data"]["f:b"].is_object(),
            "{why}"
        );
    }
}

#[test]
fn what_argo_cd_would_delete_by_itself_is_not_put_back() {
    let only_a = config_map(&json!({"a": "1"}));
    let stamped = adopted(&both_keys(), &entry("helm", INSTALLED, &only_a), &both_keys());
    let (object, _) = ignoring("ConfigMap", "/data/b").mutate(ARGOCD, &stamped, &without_b(&stamped));
    assert_eq!(object["data"], only_a["data"]);
}

#[test]
fn a_manager_that_applies_again_is_active_although_its_time_has_not_moved() {
    let flux = applier("kustomize-controller", INSTALLED, &both_keys());
    let mut old = adopted(&both_keys(), &flux, &both_keys());
    assert_eq!(taken(&old), ["data.a", "data.b"]);
    *entry_of(&mut old, "kustomize-controller") = flux;
    let mut new = without_b(&old);
    new["data"] = old["data"].clone();
    let (object, _) = syncing("").mutate(ARGOCD, &old, &new);
    assert_eq!((&object["data"], taken(&object)), (&old["data"], vec![]));
}

#[test]
fn an_object_that_another_app_lists_is_not_stamped() {
    let (old, new) = adoption(&both_keys(), &entry("helm", INSTALLED, &both_keys()), &both_keys());
    let case = syncing("");
    let mut other = crate::testing::application("other");
    other["status"] = json!({"resources": [{"kind": "ConfigMap", "namespace": "shop", "name": "settings"}]});
    let mut snapshot = case.snapshot();
    snapshot
        .apps
        .insert(crate::argocd::Application::deserialize(other).unwrap().into());
    let review = case.review(ARGOCD, &old, &new);
    let decision = crate::decide::mutate(&Request::parse(review.as_bytes()).unwrap(), &snapshot, case.now);
    let mut object = new.clone();
    json_patch::patch(&mut object, decision.patch.as_deref().unwrap_or_default()).unwrap();
    assert_eq!(taken(&object), [""; 0]);
}

#[test]
fn no_stamp_leaves_a_required_field_to_argo_cd_alone() {
    let web = json!({
        "name": "web", "image": "web:1", "tty": true, "livenessProbe": {"httpGet": {"port": 80}},
        "volumeMounts": [{"name": "v", "mountPath": "/v"}],
    });
    let mut whole = deployment(&json!({
        "containers": [{"name": "proxy", "image": "proxy:1"}, web], "volumes": [{"name": "v", "emptyDir": {}}],
    }));
    whole["spec"]["selector"] = json!({"matchLabels": {"app": "web"}});
    whole["spec"]["template"]["metadata"] = json!({"labels": {"app": "web", "tier": "gold"}});
    let helm = entry("helm", INSTALLED, &whole);
    let containers = "spec.template.spec.containers";
    assert_eq!(
        taken(&adopted(&whole, &helm, &whole)),
        [
            "spec.template.metadata.labels.tier".to_owned(),
            format!("{containers}[name=proxy]"),
            format!("{containers}[name=web].tty"),
            format!("{containers}[name=web].volumeMounts[mountPath=/v]"),
        ]
    );

    let partial = deployment(&json!({"containers": [{"name": "web", "tty": true}]}));
    assert_eq!(taken(&adopted(&whole, &helm, &partial)), [""; 0]);
}

#[test]
fn a_custom_resource_is_stamped_as_far_as_its_crd_allows() {
    let mut widget = deployment(&json!({}));
    widget["apiVersion"] = "example.com/v1".into();
    widget["spec"] = json!({"size": 1, "note": "n", "tls": {"issuer": "ca"}, "settings": {"a": "1", "b": "2"}});
    let (old, new) = adoption(&widget, &entry("helm", INSTALLED, &widget), &widget);
    let stamped = |spec: Option<Value>| {
        let schema = spec.map(|spec| SchemaNode::deserialize(json!({"properties": {"spec": spec}})).unwrap());
        let case = syncing("");
        let review = case.review(ARGOCD, &old, &new);
        let request = Request::parse(review.as_bytes()).unwrap();
        let decision =
            crate::decide::mutate_with(&request, schema.as_ref(), &case.full_config, &case.snapshot(), case.now);
        let mut object = new.clone();
        json_patch::patch(&mut object, decision.patch.as_deref().unwrap_or_default()).unwrap();
        taken(&object)
    };
    let mut spec = json!({
        "required": ["size"],
        "properties": {"tls": {"required": ["issuer"]}, "settings": {"additionalProperties": {}}},
    });
    assert_eq!(
        stamped(Some(spec.clone())),
        ["spec.note", "spec.settings.a", "spec.settings.b"]
    );
    spec["x-kubernetes-validations"] = json!([{"rule": "has(self.note) || self.size > 1"}]);
    assert_eq!(stamped(Some(spec)), [""; 0]);
    assert_eq!(stamped(None), [""; 0]);
}

fn always_replacing() -> Case {
    let mut case = Case::new();
    case.app["spec"]["syncPolicy"] = json!({"syncOptions": ["Replace=true"]});
    case
}

fn annotation(object: &Value) -> Value {
    serde_json::from_str(
        object["metadata"]["annotations"][names::LAST_APPLIED]
            .as_str()
            .unwrap_or("null"),
    )
    .unwrap()
}

#[test]
fn a_single_replace_gets_an_annotation_by_which_kubectl_deletes_nothing() {
    let mut object = replaced(&both_keys());
    object["metadata"]["labels"] = json!({"tier": "gold"});
    entry_of(&mut object, names::CONTROLLER_MANAGER)["fieldsV1"]["f:metadata"] = json!({"f:labels": {"f:tier": {}}});
    let stamped = replacing().mutate(ARGOCD, &Value::Null, &object).0;
    assert_eq!(
        annotation(&stamped),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "settings"}, "stringData": {"a": "", "b": ""}})
    );
    assert!(
        note(&stamped)
            .declared_beyond_annotation
            .contains(&Path::of(["metadata", "labels", "tier"]))
    );
}

#[test]
fn an_object_that_cannot_be_replaced_is_not_stamped() {
    let mut claim = replaced(&both_keys());
    claim["metadata"]["labels"] = json!({"tier": "gold"});
    entry_of(&mut claim, names::CONTROLLER_MANAGER)["fieldsV1"] = json!({"f:metadata": {"f:labels": {"f:tier": {}}}});
    assert!(
        always_replacing()
            .mutate(ARGOCD, &Value::Null, &claim)
            .1
            .patch
            .is_some()
    );
    let mut forced = claim.clone();
    forced["metadata"]["annotations"][names::SYNC_OPTIONS] = "Force=true".into();
    claim["kind"] = "PersistentVolumeClaim".into();
    claim["metadata"]["annotations"][names::TRACKING_ID] = "shop:/PersistentVolumeClaim:shop/settings".into();
    for object in [claim, forced] {
        assert!(
            always_replacing()
                .mutate(ARGOCD, &Value::Null, &object)
                .1
                .patch
                .is_none()
        );
    }
}

#[test]
fn a_replace_that_only_the_stamp_caused_wipes_nobody_elses_field() {
    let mut old = always_replacing()
        .mutate(ARGOCD, &Value::Null, &replaced(&both_keys()))
        .0;
    old["data"]["theirs"] = "3".into();
    entries(&mut old).push(entry("widget-operator", LATER, &json!({"data": {"theirs": ""}})));
    let replace = |data: Value| always_replacing().mutate(ARGOCD, &old, &replaced(&config_map(&data))).0["data"].take();
    assert_eq!(replace(json!({"a": "1"})), json!({"a": "1", "theirs": "3"}));
    assert_eq!(
        replace(json!({"a": "changed"})),
        json!({"a": "changed"}),
        "this one would have come anyway"
    );
}

#[test]
fn a_persons_key_outlives_every_replace_that_only_a_stamp_caused() {
    let replace = |old: &Value, data: Value| always_replacing().mutate(ARGOCD, old, &replaced(&config_map(&data))).0;
    let mut object = replace(&Value::Null, json!({"a": "1", "b": "2", "c": "3"}));
    object["data"]["mine"] = "4".into();
    entries(&mut object).push(entry("kubectl-edit", SYNCED, &json!({"data": {"mine": ""}})));
    object = replace(&object, json!({"a": "1", "b": "2"}));
    assert_eq!(
        replace(&object, json!({"a": "1"}))["data"],
        json!({"a": "1", "mine": "4"})
    );
}

#[test]
fn a_secrets_key_is_ignored_under_either_name() {
    let with_keys = |keys: Value| {
        let live = secret("data", &json!({"user": "dQ==", "password": "cA=="}));
        owned(
            &live,
            &[entry(names::SYNC_MANAGER, SYNCED, &secret("stringData", &keys))],
        )
    };
    let old = with_keys(json!({"user": "u", "password": "p"}));
    let new = with_keys(json!({"user": "u"}));
    assert_eq!(
        syncing("").mutate(ARGOCD, &old, &new).0["data"],
        json!({"user": "dQ=="})
    );
    for pointer in ["/data/password", "/stringData/password", "/stringData"] {
        assert_eq!(
            ignoring("Secret", pointer).mutate(ARGOCD, &old, &new).0["data"],
            old["data"],
            "{pointer}"
        );
    }
}

#[test]
fn a_member_that_is_a_credential_is_hidden_in_messages() {
    let member = "https://bot:hunter2@example.com/cleanup";
    let with = |finalizers: Value| {
        let mut object = both_keys();
        object["metadata"]["finalizers"] = finalizers;
        object
    };
    let owning = |manager: &str, time: &str, members: Value| {
        let mut entry = entry(manager, time, &both_keys());
        entry["fieldsV1"]["f:metadata"] = json!({"f:finalizers": members});
        entry
    };
    let both = json!({format!("v:{}", json!(member)): {}, r#"v:"other""#: {}});
    for other in ["helm", "widget-operator"] {
        let synced = |members| {
            let entries = [
                owning(names::SYNC_MANAGER, SYNCED, members),
                owning(other, INSTALLED, both.clone()),
            ];
            owned(&with(json!([member, "other"])), &entries)
        };
        let decision = syncing("")
            .mutate(ARGOCD, &synced(both.clone()), &synced(json!({r#"v:"other""#: {}})))
            .1;
        assert!(messages(&decision).contains("finalizers") && !json!(decision.entries).to_string().contains("hunter2"));
    }
}

#[test]
fn what_a_sync_only_copied_stays_its_owners_after_the_rule_has_gone() {
    let only_a = config_map(&json!({"a": "1"}));
    let person = entry("kubectl-patch", INSTALLED, &json!({"data": {"b": ""}}));
    let old = owned(
        &both_keys(),
        &[entry(names::SYNC_MANAGER, SYNCED, &only_a), person.clone()],
    );
    let copied = owned(
        &both_keys(),
        &[entry(names::SYNC_MANAGER, SYNCED, &both_keys()), person],
    );
    for (field, value) in [("jsonPointers", "/data"), ("managedFieldsManagers", "kubectl-patch")] {
        let mut case = syncing("");
        case.app["spec"]["ignoreDifferences"] = json!([{"kind": "ConfigMap", field: [value]}]);
        case.app["spec"]["syncPolicy"] = json!({"syncOptions": ["RespectIgnoreDifferences=true"]});
        let stamped = case.mutate(ARGOCD, &old, &copied).0;
        let mut new = without_b(&stamped);
        new["data"] = old["data"].clone();
        assert_eq!(
            syncing("").mutate(ARGOCD, &stamped, &new).0["data"],
            old["data"],
            "{field}"
        );
    }
}

#[test]
fn a_field_stays_while_a_sibling_is_valid_only_with_it() {
    let with = |fields: Value| {
        let mut container = json!({"name": "proxy", "image": "proxy:1"});
        json_patch::merge(&mut container, &fields);
        deployment(&json!({"initContainers": [container]}))
    };
    let sidecar = with(json!({"restartPolicy": "Always"}));
    let probed = with(json!({"restartPolicy": "Always", "startupProbe": {"tcpSocket": {"port": 80}}}));
    let helm = entry("helm", INSTALLED, &sidecar);
    assert!(
        !json!(note(&adopted(&probed, &helm, &probed)).managers[0].taken)
            .to_string()
            .contains("restartPolicy")
    );

    let after_dropping_the_policy = |live: &Value, others: &[Value]| {
        let synced = |git| owned(live, &[&[entry(names::SYNC_MANAGER, SYNCED, git)], others].concat());
        let stored = syncing("")
            .mutate(ARGOCD, &synced(&sidecar), &synced(&with(json!({}))))
            .0;
        stored["spec"]["template"]["spec"]["initContainers"][0]["restartPolicy"].clone()
    };
    let person = entry(
        "kubectl-edit",
        LATER,
        &with(json!({"startupProbe": {"tcpSocket": {"port": 80}}})),
    );
    assert_eq!(
        after_dropping_the_policy(&sidecar, std::slice::from_ref(&helm)),
        Value::Null
    );
    assert_eq!(after_dropping_the_policy(&probed, &[helm, person]), "Always");
}

#[test]
fn a_replace_that_the_stamp_caused_keeps_an_autoscalers_replicas_and_a_volume_in_use() {
    let mount = json!([{"name": "cache", "mountPath": "/c"}]);
    let web = json!({"name": "web", "image": "web:1"});
    let mut first = deployment(&json!({"containers": [web], "volumes": [{"name": "cache", "emptyDir": {}}]}));
    first["spec"]["revisionHistoryLimit"] = 3.into();
    let mut old = always_replacing().mutate(ARGOCD, &Value::Null, &replaced(&first)).0;
    let debug = json!({"name": "debug", "image": "debug:1", "volumeMounts": mount});
    old["spec"]["template"]["spec"]["containers"] = json!([web, debug]);
    old["spec"]["replicas"] = 5.into();
    entries(&mut old).push(entry("injector", LATER, &deployment(&json!({"containers": [debug]}))));

    let mut second = deployment(&json!({"containers": [web]}));
    json_patch::merge(&mut second["spec"], &json!({"replicas": 1, "revisionHistoryLimit": 10}));
    let stored = always_replacing().mutate(ARGOCD, &old, &replaced(&second)).0;
    assert_eq!(stored["spec"]["template"], old["spec"]["template"]);
    assert_eq!(
        (&stored["spec"]["replicas"], &stored["spec"]["revisionHistoryLimit"]),
        (&json!(5), &json!(10))
    );

    let mut retrying = always_replacing();
    let operation = json!({"sync": {"syncOptions": ["Replace=true"]}});
    retrying.app["status"] = json!({"operationState": {"phase": "Running", "retryCount": 3, "operation": operation}});
    assert_eq!(
        retrying.mutate(ARGOCD, &old, &replaced(&second)).0["spec"],
        second["spec"]
    );
}

#[test]
fn the_controllers_update_of_a_child_app_is_no_replace() {
    let mut child = crate::testing::application("child");
    child["metadata"]["labels"] = json!({"mine": "x"});
    let owner = json!({"manager": "kubectl-label", "fieldsV1": {"f:metadata": {"f:labels": {"f:mine": {}}}}});
    let mut old = owned(&child, &[owner]);
    old["status"] = json!({"reconciledAt": INSTALLED});
    let mut new = old.clone();
    new["status"] = json!({"reconciledAt": LATER});
    let mut parent = Case::new();
    parent.app["spec"]["syncPolicy"] = json!({"syncOptions": ["Replace=true", "ServerSideApply=true"]});
    assert!(parent.mutate(ARGOCD, &old, &new).1.patch.is_none());
}

#[test]
fn without_managed_fields_only_an_annotation_with_the_mark_is_evidence() {
    let applied = |keys: Value| crate::testing::synced(secret("stringData", &keys));
    let live = |applied: &Value| {
        let mut object = secret("data", &json!({"user": "dQ==", "extra": "eA=="}));
        object["metadata"] = applied["metadata"].clone();
        object
    };
    let argocds = live(&applied(json!({"user": "u", "extra": "x"})));
    let mut persons = argocds.clone();
    let manifest = secret("stringData", &json!({"user": "u", "extra": "x"}));
    persons["metadata"]["annotations"][names::LAST_APPLIED] = manifest.to_string().into();
    let keys = |old: &Value| syncing("").mutate(ARGOCD, old, &live(&applied(json!({"user": "u"})))).0["data"].take();
    assert_eq!(
        (keys(&argocds), keys(&persons)),
        (json!({"user": "dQ=="}), persons["data"].clone())
    );
}
