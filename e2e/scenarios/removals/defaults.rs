//! Defaults that git's new value forbids, and what a parent drops from a child Application.

use driftgate_e2e::{Apply, Driftgate, PlayedArgoCd, User};
use serde_json::{Value, json};

use super::manifests::{container, deployment, object};
use super::{Stage, tracked};

fn workload(kind: &str, name: &str, spec: &Value) -> Value {
    let mut manifest = deployment("applied", name, &json!({"containers": [container("web")]}));
    json_patch::merge(&mut manifest, &json!({"kind": kind, "spec": spec}));
    manifest
}

pub fn a_default_that_git_now_forbids_goes(stage: &Stage, driftgate: &Driftgate) {
    let volume = |volume: Value| json!({"template": {"spec": {"volumes": [volume]}}});
    let changes = [
        ("Deployment", json!({}), json!({"strategy": {"type": "Recreate"}})),
        (
            "StatefulSet",
            json!({}),
            json!({"updateStrategy": {"type": "OnDelete"}}),
        ),
        (
            "Deployment",
            volume(json!({"name": "v"})),
            volume(json!({"name": "v", "configMap": {"name": "c"}})),
        ),
    ];
    for (index, (kind, before, after)) in changes.iter().enumerate() {
        for first_sync in [Apply::ClientSide, Apply::ServerSide] {
            let name = format!("forbids-{index}-{first_sync:?}").to_lowercase();
            stage.sync(&workload(kind, &name, before), first_sync);
            let changed = workload(kind, &name, after);
            stage.diff(&changed);
            stage.sync(&changed, Apply::ServerSide);
            driftgate.stored_entry(&format!("the prune in {name}"), |entry| {
                entry.operation == "prune" && entry.is_about(&changed)
            });
        }
    }
}

pub fn a_value_that_somebody_chose_stays_though_git_forbids_it(stage: &Stage) {
    let manifest = workload("Deployment", "tuned", &json!({}));
    stage.sync(&manifest, Apply::ServerSide);
    let tuning = json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 3}}}});
    stage.cluster.client(User::Operator).merge(&manifest, &tuning).ok();
    let recreate = workload("Deployment", "tuned", &json!({"strategy": {"type": "Recreate"}}));
    assert_eq!(
        stage.cluster.client(User::ArgoCd).apply(&tracked(&recreate)).status,
        422
    );
}

pub fn a_service_can_go_from_any_type_to_any_other(stage: &Stage) {
    let ports = json!([{"port": 80}]);
    let specs = [
        json!({"ports": ports}),
        json!({"ports": ports, "type": "NodePort", "sessionAffinity": "ClientIP"}),
        json!({"ports": ports, "type": "LoadBalancer"}),
        json!({"ports": ports, "type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
        json!({"ports": ports, "type": "ExternalName", "externalName": "example.com"}),
    ];
    for (from, before) in specs.iter().enumerate() {
        for (to, after) in specs.iter().enumerate() {
            let service = |spec| object("v1", "Service", "applied", &format!("from-{from}-to-{to}"), spec);
            stage.sync(&service(before), Apply::ServerSide);
            let live = stage.sync(&service(after), Apply::ServerSide);
            assert_eq!(live["spec"]["type"], after["type"].as_str().unwrap_or("ClusterIP"));
            stage.cluster.client(User::ArgoCd).delete(&live).ok();
        }
    }
}

/// Without driftgate, the diff's dry run changes nothing but `managedFields`.
pub fn a_diff_shows_what_a_parent_drops_from_its_child(stage: &Stage) {
    let lean = PlayedArgoCd::application("child");
    let mut full = lean.clone();
    full["spec"]["revisionHistoryLimit"] = 3.into();
    stage.argocd.sync("shop", &full, Apply::ClientSide);
    let diff = stage.cluster.client(User::ArgoCd).dry_run();
    assert_eq!(
        diff.apply(&PlayedArgoCd::tracked("shop", &lean)).ok()["spec"],
        lean["spec"]
    );
}
