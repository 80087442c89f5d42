//! Whatever an object's history, dropping fields leaves it as if it had been created without them.

use driftgate_e2e::{Apply, Driftgate, User, until};
use serde_json::{Value, json};

use super::manifests::{container, content, deployment, every_shape, object};
use super::{Stage, tracked};

fn full(name: &str) -> Vec<Value> {
    every_shape("shop", name, false)
}

fn lean(name: &str) -> Vec<Value> {
    every_shape("shop", name, true)
}

/// The oracle: what the API server makes of this manifest when there is no such object yet.
fn fresh(stage: &Stage, manifest: &Value) -> Value {
    let mut manifest = manifest.clone();
    manifest["metadata"]["name"] = "fresh".into();
    content(&stage.cluster.admin().dry_run().create(&manifest).ok())
}

#[track_caller]
fn assert_lean(stage: &Stage, name: &str, result: impl Fn(&Value) -> Value) {
    for manifest in lean(name) {
        let surplus = json_patch::diff(&fresh(stage, &manifest), &content(&result(&manifest)));
        assert!(surplus.is_empty(), "{} {name} differs by {surplus}", manifest["kind"]);
    }
}

pub fn before_the_install(stage: &Stage) {
    for manifest in full("helm-before") {
        stage.helm().create(&manifest).ok();
        stage.sync(&manifest, Apply::ServerSide);
    }
    for manifest in full("flux-before") {
        stage
            .cluster
            .client(User::Alice)
            .manager("kustomize-controller")
            .apply(&manifest)
            .ok();
        stage.sync(&manifest, Apply::ServerSide);
    }
    for manifest in full("diffed").iter().chain(&full("to-server")) {
        stage.sync(manifest, Apply::ClientSide);
    }
    // The checks below would prove nothing if the API server removed these by itself.
    for name in ["helm-before", "flux-before", "diffed"] {
        for manifest in lean(name) {
            assert_ne!(content(&stage.diff(&manifest)), fresh(stage, &manifest), "{name}");
        }
    }
}

pub fn a_diff_shows_every_shape(stage: &Stage) {
    for name in ["diffed", "helm-before"] {
        for manifest in full(name) {
            assert_eq!(
                content(&stage.diff(&manifest)),
                content(&stage.live(&manifest)),
                "nothing was dropped"
            );
        }
        assert_lean(stage, name, |manifest| stage.diff(manifest));
    }
    assert_lean(stage, "diffed", |manifest| stage.sync(manifest, Apply::ClientSide));
}

pub fn a_sync_prunes_every_shape(stage: &Stage, driftgate: &Driftgate) {
    for name in ["helm-before", "flux-before"] {
        assert_lean(stage, name, |manifest| stage.sync(manifest, Apply::ServerSide));
        for manifest in lean(name) {
            let before = stage.live(&manifest);
            assert_eq!(
                stage.sync(&manifest, Apply::ServerSide),
                before,
                "a second sync stores nothing"
            );
        }
    }

    let settings = &lean("helm-before")[0];
    let entry = driftgate.stored_entry("the prune", |it| it.operation == "prune" && it.is_about(settings));
    assert_eq!(
        entry.change("data.b").map(|change| &change.before),
        Some(&json!("2")),
        "{entry}"
    );
    let message = entry.rest["message"].as_str().unwrap();
    assert!(
        message.contains("data.b") && message.contains("Apply entry"),
        "{message}"
    );
    until("the prune's Event", || {
        stage
            .cluster
            .admin()
            .get("/api/v1/namespaces/argocd/events")
            .to_string()
            .contains("Pruned data.b")
    });
}

pub fn switching_between_sync_modes_loses_no_removal(stage: &Stage) {
    for manifest in full("to-client") {
        stage.sync(&manifest, Apply::ServerSide);
    }
    assert_lean(stage, "to-client", |manifest| stage.sync(manifest, Apply::ClientSide));
    // As in Argo CD, kubectl follows the apply with its migration and a second apply.
    let args = [
        "apply",
        "--server-side",
        "--force-conflicts",
        "--field-manager=argocd-controller",
        "--validate=false",
    ];
    assert_lean(stage, "to-server", |manifest| {
        stage.cluster.kubectl_with(User::ArgoCd, &args, &tracked(manifest)).ok();
        stage.live(manifest)
    });
}

pub fn a_repeated_merge_key_loses_only_the_dropped_item(stage: &Stage) {
    let port = |name: &str| json!({"name": name, "port": 53, "protocol": name.to_uppercase()});
    let service = |name, ports| {
        object(
            "v1",
            "Service",
            "shop",
            name,
            &json!({"type": "NodePort", "ports": ports}),
        )
    };
    for (index, kept) in ["tcp", "udp"].into_iter().enumerate() {
        let both = stage.sync(&service(kept, json!([port("tcp"), port("udp")])), Apply::ClientSide);
        let one = stage.sync(&service(kept, json!([port(kept)])), Apply::ClientSide);
        assert_eq!(one["spec"]["ports"], json!([both["spec"]["ports"][index]]));
    }

    let with_env = |values: &[&str]| {
        let mut web = container("web");
        web["env"] = values
            .iter()
            .map(|value| json!({"name": "MODE", "value": value}))
            .collect();
        deployment("shop", "repeated", &json!({"containers": [web]}))
    };
    stage.sync(&with_env(&["old", "new"]), Apply::ClientSide);
    let live = stage.sync(&with_env(&["new"]), Apply::ClientSide);
    assert_eq!(
        live["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([{"name": "MODE", "value": "new"}])
    );
}

const ADOPTED: [&str; 3] = ["helm", "kubectl-create", "cleared"];

pub fn adopt(stage: &Stage) {
    for name in ADOPTED {
        for manifest in full(name) {
            let creator = stage.cluster.client(User::Alice).manager(name);
            let created = creator.create(&manifest).ok();
            if name == "cleared" {
                creator
                    .merge(&manifest, &json!({"metadata": {"managedFields": [{}]}}))
                    .ok();
            }
            assert_eq!(
                content(&stage.sync(&manifest, Apply::ServerSide)),
                content(&created),
                "a stamp changes no value"
            );
        }
    }
}

pub fn stamped_objects_need_no_driftgate(stage: &Stage) {
    for name in ADOPTED {
        assert_lean(stage, name, |manifest| {
            let mut live = stage.sync(manifest, Apply::ServerSide);
            // No stamp covers a field that has an alias, that others refer to, or that holds a required one.
            for (parent, fields) in [
                (
                    "/spec/template/spec",
                    &["serviceAccountName", "serviceAccount", "volumes"][..],
                ),
                ("/spec/template/spec/containers/0", &["livenessProbe"]),
                ("/spec", &["tls"]),
            ] {
                if let Some(parent) = live.pointer_mut(parent).and_then(Value::as_object_mut) {
                    parent.retain(|field, _| !fields.contains(&field.as_str()));
                }
            }
            if let Some(routes) = live.pointer_mut("/spec/routes").and_then(Value::as_array_mut) {
                routes.retain(|route| route["host"] == "a");
            }
            live
        });
    }
}
