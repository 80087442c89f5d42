//! What no prune or stamp may cost an object. Each check also drops something that must go, so none passes idly.

use driftgate_e2e::{Apply, Driftgate, objects};
use serde_json::{Value, json};

use super::manifests::{container, deployment, object};
use super::{Stage, keys};
use crate::set_data;

/// One copy is adopted from Helm before the install, and so pruned. The other is adopted after it, and so stamped.
const COPIES: [&str; 2] = ["pruned", "stamped"];

fn labelled(mut manifest: Value) -> Value {
    manifest["metadata"]["labels"] = json!({"dropped": "yes"});
    manifest
}

fn adopt(stage: &Stage, manifest: &Value) {
    stage.helm().create(&labelled(manifest.clone())).ok();
    stage.sync(&labelled(manifest.clone()), Apply::ServerSide);
}

/// Syncs each copy with `change` made to its manifest. Returns each as it was, and as it then is.
#[track_caller]
fn dropping(stage: &Stage, manifest: fn(&str) -> Value, change: impl Fn(&mut Value)) -> [(Value, Value); 2] {
    adopt(stage, &manifest("stamped"));
    COPIES.map(|copy| {
        let (mut manifest, before) = (manifest(copy), stage.live(&manifest(copy)));
        change(&mut manifest);
        let after = stage.sync(&manifest, Apply::ServerSide);
        assert_eq!(
            after["metadata"]["labels"]["dropped"],
            Value::Null,
            "{} {copy}",
            manifest["kind"]
        );
        (before, after)
    })
}

fn take(value: &mut Value, fields: &[&str]) {
    value
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !fields.contains(&field.as_str()));
}

fn scaled(name: &str) -> Value {
    objects::deployment("shop", name, "web:1")
}

fn service(name: &str) -> Value {
    let number = u16::from(name == "pruned") + 1;
    let ports = json!([{"port": 80, "nodePort": 30070 + number}]);
    let spec = json!({
        "type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 30060 + number,
        "clusterIP": format!("10.96.0.{}", 10 + number), "ipFamilies": ["IPv4"], "ports": ports,
    });
    object("v1", "Service", "shop", name, &spec)
}

/// The API server never shows a webhook configuration to a webhook, but a CRD has a bundle too.
fn converted(name: &str) -> Value {
    let mut crd = super::manifests::widgets();
    crd["metadata"]["name"] = format!("widgets.{name}.example.com").into();
    crd["spec"]["group"] = format!("{name}.example.com").into();
    let client = json!({"service": {"namespace": "shop", "name": "none"}, "caBundle": "Y2E="});
    crd["spec"]["conversion"] =
        json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
    crd
}

fn frozen_config_map(name: &str) -> Value {
    let mut manifest = objects::config_map("shop", &format!("frozen-{name}"), &[("a", "1"), ("b", "2")]);
    manifest["immutable"] = true.into();
    manifest
}

fn frozen_secret(name: &str) -> Value {
    let mut manifest = objects::secret("shop", &format!("frozen-{name}"), &[("a", "1"), ("b", "2")]);
    manifest["immutable"] = true.into();
    manifest
}

fn meshed(name: &str) -> Value {
    let pod = json!({"initContainers": [container("migrate")], "containers": [container("web"), container("old")]});
    deployment("shop", &format!("meshed-{name}"), &pod)
}

fn shared(name: &str) -> Value {
    objects::config_map(
        "shop",
        &format!("shared-{name}"),
        &[("a", "1"), ("b", "2"), ("both", "3")],
    )
}

pub fn before_the_install(stage: &Stage) {
    stage
        .argocd
        .report("shop", &[&converted("pruned"), &converted("stamped")], &[]);
    for manifest in [
        scaled,
        service,
        converted,
        frozen_config_map,
        frozen_secret,
        meshed,
        shared,
    ] {
        adopt(stage, &manifest("pruned"));
    }
}

pub fn a_controllers_keys(stage: &Stage, driftgate: &Driftgate) {
    adopt(stage, &shared("stamped"));
    for copy in COPIES {
        let mut manifest = shared(copy);
        manifest["data"] = json!({"both": "3", "theirs": "4"});
        stage.operator().apply(&manifest).ok();
        take(&mut manifest, &["data"]);
        assert_eq!(keys(&stage.sync(&manifest, Apply::ServerSide)), ["both", "theirs"]);
        driftgate.stored_entry("the blocked removal", |entry| {
            let message = entry.rest.get("message").and_then(Value::as_str).unwrap_or_default();
            entry.is_about(&manifest) && message.contains("Kept data.both") && message.contains("widget-operator")
        });
    }

    for (name, how) in [
        ("filled-client", Apply::ClientSide),
        ("filled-server", Apply::ServerSide),
    ] {
        let secret = stage.sync(&objects::secret("shop", name, &[("a", "1"), ("b", "2")]), how);
        stage.operator().merge(&secret, &set_data("theirs", "NA==")).ok();
        assert_eq!(
            keys(&stage.sync(&objects::secret("shop", name, &[("a", "1")]), how)),
            ["a", "theirs"]
        );
    }
}

pub fn replicas_and_allocated_fields(stage: &Stage) {
    for (_, after) in dropping(stage, scaled, |manifest| take(&mut manifest["spec"], &["replicas"])) {
        assert_eq!(after["spec"]["replicas"], 2);
    }
    let leave_to_the_server = |manifest: &mut Value| {
        take(
            &mut manifest["spec"],
            &["clusterIP", "ipFamilies", "healthCheckNodePort"],
        );
        take(&mut manifest["spec"]["ports"][0], &["nodePort"]);
    };
    for (before, after) in dropping(stage, service, leave_to_the_server) {
        assert_eq!(after["spec"], before["spec"]);
    }
}

pub fn a_ca_bundle(stage: &Stage) {
    let leave_to_an_injector =
        |crd: &mut Value| take(&mut crd["spec"]["conversion"]["webhook"]["clientConfig"], &["caBundle"]);
    for (_, after) in dropping(stage, converted, leave_to_an_injector) {
        assert_eq!(
            after["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"],
            "Y2E="
        );
    }
}

pub fn an_injected_sidecar(stage: &Stage) {
    adopt(stage, &meshed("stamped"));
    for copy in COPIES {
        let mut manifest = meshed(copy);
        let add = |list: &str| json!({"op": "add", "path": format!("/spec/template/spec/{list}/-"), "value": container(&list.to_lowercase())});
        stage
            .operator()
            .json_patch(&manifest, &json!([add("containers"), add("initContainers")]))
            .ok();
        manifest["spec"]["template"]["spec"] = json!({"containers": [container("web")]});
        let pod = stage.sync(&manifest, Apply::ServerSide)["spec"]["template"]["spec"].take();
        let names = |list: &str| {
            pod[list]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["name"].clone())
                .collect::<Vec<_>>()
        };
        assert_eq!(names("containers"), ["web", "containers"]);
        assert_eq!(names("initContainers"), ["initcontainers"]);
    }
}

pub fn immutable_objects(stage: &Stage) {
    let config_maps = dropping(stage, frozen_config_map, |manifest| take(&mut manifest["data"], &["b"]));
    let secrets = dropping(stage, frozen_secret, |manifest| {
        take(&mut manifest["stringData"], &["b"]);
    });
    for (_, after) in config_maps.iter().chain(&secrets) {
        assert_eq!(keys(after), ["a", "b"]);
    }
}

/// Git patches one field into a container that Helm installed, and later stops.
pub fn the_rest_of_a_partly_applied_object(stage: &Stage) {
    let whole = deployment(
        "shop",
        "add-on",
        &json!({"containers": [container("dns"), container("metrics")]}),
    );
    let installed = stage.helm().create(&whole).ok();
    let mut part = object("apps/v1", "Deployment", "shop", "add-on", &json!({}));
    part["spec"] = json!({"template": {"spec": {"containers": [{"name": "dns", "tty": true}]}}});
    assert_eq!(
        stage.sync(&part, Apply::ServerSide)["spec"]["template"]["spec"]["containers"][0]["tty"],
        true
    );
    take(&mut part, &["spec"]);
    assert_eq!(stage.sync(&part, Apply::ServerSide)["spec"], installed["spec"]);
}

/// Whoever applies `stringData` owns no key of `data`.
pub fn a_secrets_unowned_keys(stage: &Stage) {
    stage
        .operator()
        .apply(&objects::secret("shop", "two-writers", &[("theirs", "1")]))
        .ok();
    stage.sync(
        &objects::secret("shop", "two-writers", &[("a", "1"), ("b", "2")]),
        Apply::ServerSide,
    );
    let after = stage.sync(
        &objects::secret("shop", "two-writers", &[("a", "1")]),
        Apply::ServerSide,
    );
    assert_eq!(keys(&after), ["a", "theirs"]);
}
