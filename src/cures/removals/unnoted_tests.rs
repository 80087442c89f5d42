//! Stamps that have no note. Each old object is as driftgate 0.1.0 left it.

use serde_json::{Value, json};

use super::stamp_tests::{applier, both_keys, ignoring, note, without_b};
use super::tests::{INSTALLED, LATER, SYNCED, deployment, entry, owned, secret, syncing};
use crate::argocd::names;
use crate::fields::{FieldSet, Path};
use crate::testing::ARGOCD;

#[test]
fn a_secret_keeps_the_keys_that_its_next_apply_wipes() {
    let mine = secret("data", &json!({"user": "dQ=="}));
    let pipeline = applier("pipeline", LATER, &secret("stringData", &json!({"token": ""})));
    let both = secret("data", &json!({"user": "dQ==", "token": "dA=="}));
    let old = owned(&both, &[entry(names::SYNC_MANAGER, SYNCED, &mine), pipeline.clone()]);
    let record = entry(
        names::SYNC_MANAGER,
        SYNCED,
        &secret("stringData", &json!({"user": "u"})),
    );
    let (object, _) = syncing("").mutate(ARGOCD, &old, &owned(&mine, &[record, pipeline]));
    assert_eq!(object["data"], both["data"]);
    assert_eq!(note(&object).held_parents, FieldSet::from_iter([Path::of(["data"])]));
}

#[test]
fn the_replicas_that_repair_recorded_are_put_back() {
    let with_replicas = |replicas: u32, declared: Value, writer: &str| {
        let mut object = deployment(&json!({"containers": [{"name": "web"}]}));
        let mut manifest = object.clone();
        manifest["spec"]["replicas"] = declared;
        object["spec"]["replicas"] = replicas.into();
        let annotation = json!({"f:metadata": {"f:annotations": {format!("f:{}", names::LAST_APPLIED): {}}}});
        let mut object = owned(
            &object,
            &[json!({"manager": writer, "operation": "Update", "fieldsV1": annotation})],
        );
        manifest["spec"]
            .as_object_mut()
            .unwrap()
            .retain(|_, value| !value.is_null());
        object["metadata"]["annotations"][names::LAST_APPLIED] = manifest.to_string().into();
        object
    };
    let old = with_replicas(5, 2.into(), names::DRIFTGATE_MANAGER);
    let new = with_replicas(1, Value::Null, names::SYNC_MANAGER);
    assert_eq!(syncing("").mutate(ARGOCD, &old, &new).0["spec"]["replicas"], 5);
}

#[test]
fn what_was_taken_from_helm_counts_as_stamped() {
    let mut helm = entry("helm", INSTALLED, &json!({}));
    helm["fieldsV1"] = json!({"f:metadata": {"f:annotations": {"f:meta.helm.sh/release-name": {}}}});
    let mut old = owned(&both_keys(), &[entry(names::SYNC_MANAGER, SYNCED, &both_keys()), helm]);
    old["metadata"]["annotations"]["meta.helm.sh/release-name"] = "shop".into();
    let (object, _) = ignoring("ConfigMap", "/data/b").mutate(ARGOCD, &old, &without_b(&old));
    assert_eq!(object["data"], old["data"]);
}
