//! driftgate's behaviour, seen from outside, on a real API server.
//!
//! A control plane costs several seconds of CPU, so related checks share one: a test sets the stage, then calls one
//! function for each check, through `Checks`, so that every failing one is reported.
//!
//! A test of the real Argo CD is `#[ignore]`d, and `e2e/README.md` says how to run those.

mod audit;
mod chart;
mod databases;
mod deletions;
mod drift;
mod evidence;
mod explain;
mod extension;
mod faults;
mod fleet;
mod guard;
mod jq;
mod kubeconfigs;
mod ledger;
mod notify;
mod outages;
mod overrides;
mod page;
mod pause;
mod real_argocd;
mod real_overrides;
mod refresh;
mod registration;
mod removals;
mod rescue;
mod secrets;
mod settings;
mod size;
mod split;
mod spokes;
mod tutorial;
mod webhook;

use driftgate_e2e::{Cluster, Driftgate, DriftgateBuilder, Entry};
use serde_json::{Value, json};

/// The binary that cargo has just built.
fn driftgate_on(cluster: &Cluster) -> DriftgateBuilder {
    Driftgate::on(cluster, env!("CARGO_BIN_EXE_driftgate"))
}

/// A merge patch that sets one key of a ConfigMap or Secret.
fn set_data(key: &str, value: &str) -> Value {
    json!({"data": {key: value}})
}

/// Whether the entry gave this value to the path.
fn sets(entry: &Entry, path: &str, value: impl Into<Value>) -> bool {
    entry.change(path).is_some_and(|change| change.after == value.into())
}

#[track_caller]
fn assert_no_gap(history: &[Entry]) {
    let gaps: Vec<_> = history.iter().filter(|entry| entry.is_gap()).collect();
    assert!(
        gaps.is_empty(),
        "nothing was missed, yet the ledger has gaps: {gaps:#?}"
    );
}

/// The review of Alice creating `object`.
fn review_of_create(object: &Value) -> Value {
    let kind = json!({"group": "", "version": "v1", "kind": object["kind"]});
    let resource = format!("{}s", object["kind"].as_str().unwrap().to_lowercase());
    let resource = json!({"group": "", "version": "v1", "resource": resource});
    json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "0df28fbd-5f5f-11e8-bc74-36e6bb280816",
            "kind": kind,
            "resource": resource,
            "requestKind": kind,
            "requestResource": resource,
            "namespace": object["metadata"]["namespace"],
            "name": object["metadata"]["name"],
            "operation": "CREATE",
            "userInfo": {"username": driftgate_e2e::User::Alice.name(), "groups": ["system:authenticated"]},
            "object": object,
            "oldObject": null,
            "dryRun": false,
            "options": {"apiVersion": "meta.k8s.io/v1", "kind": "CreateOptions"},
        },
    })
}
