//! Manifests with a field of every shape, each in two versions: before and after git drops those fields.

use driftgate_e2e::objects;
use serde_json::{Value, json};

pub fn widgets() -> Value {
    let text = || json!({"type": "string"});
    let fields = json!({
        "size": {"type": "integer"},
        "note": text(),
        "mode": {"type": "string", "default": "fast"},
        "settings": {"type": "object", "additionalProperties": text()},
        "tls": {"type": "object", "required": ["issuer"], "properties": {"issuer": text(), "usage": text()}},
        "zones": {"type": "array", "x-kubernetes-list-type": "set", "items": text()},
        "limits": {"type": "object", "properties": {"rate": text(), "burst": text()}},
        "steps": {"type": "array", "items": text()},
        "lanes": {
            "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
            "items": {"type": "object", "required": ["name"], "properties": {"name": text(), "speed": text()}},
        },
        "routes": {
            "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["host"],
            "items": {"type": "object", "required": ["host", "to"], "properties": {"host": text(), "to": text()}},
        },
    });
    let mut crd = objects::crd("example.com", "v1", "Widget");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": {"type": "object", "required": ["size"], "properties": fields}}});
    crd
}

pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

pub fn deployment(namespace: &str, name: &str, pod: &Value) -> Value {
    let mut deployment = objects::deployment(namespace, name, "");
    deployment["spec"]["template"]["spec"] = pod.clone();
    deployment
}

pub fn container(name: &str) -> Value {
    json!({"name": name, "image": format!("{name}:1")})
}

/// One object of each kind. `lean` is the version without the fields.
pub fn every_shape(namespace: &str, name: &str, lean: bool) -> Vec<Value> {
    let pick = |full: Value, less: Value| if lean { less } else { full };
    let keys: &[_] = if lean { &[("a", "1")] } else { &[("a", "1"), ("b", "2")] };
    let mut config_map = objects::config_map(namespace, name, keys);
    if !lean {
        config_map["metadata"]["labels"] = json!({"tier": "gold"});
        config_map["metadata"]["finalizers"] = json!(["example.com/keep"]);
    }
    let pod = pick(
        json!({
            "serviceAccountName": "web",
            "priorityClassName": "high",
            "terminationGracePeriodSeconds": 60,
            "nodeSelector": {"disk": "ssd"},
            "securityContext": {"runAsUser": 7, "fsGroup": 7},
            "initContainers": [container("migrate")],
            "containers": [container("proxy"), {
                "name": "web", "image": "web:1", "args": ["--debug"],
                "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
                "ports": [{"containerPort": 80}, {"containerPort": 443}],
                "livenessProbe": {"httpGet": {"port": 80}},
                "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
                "volumeMounts": [{"name": "files", "mountPath": "/files"}],
            }],
            "volumes": [{"name": "files", "configMap": {"name": "files"}}],
        }),
        json!({
            "securityContext": {"runAsUser": 7},
            "containers": [{
                "name": "web", "image": "web:1", "env": [{"name": "A", "value": "1"}], "ports": [{"containerPort": 80}],
                "resources": {"limits": {"memory": "1Gi"}},
            }],
        }),
    );
    let ports = pick(
        json!([{"name": "a", "port": 80}, {"name": "b", "port": 443}]),
        json!([{"name": "a", "port": 80}]),
    );
    let widget = pick(
        json!({
            "size": 1, "note": "old", "settings": {"a": "1", "b": "2"}, "tls": {"issuer": "ca", "usage": "server"},
            "zones": ["a", "b"], "steps": ["x"], "routes": [{"host": "a", "to": "x"}, {"host": "b", "to": "y"}],
        }),
        json!({"size": 1, "settings": {"a": "1"}, "zones": ["a"], "routes": [{"host": "a", "to": "x"}]}),
    );
    vec![
        config_map,
        objects::secret(namespace, name, keys),
        deployment(namespace, name, &pod),
        object(
            "v1",
            "Service",
            namespace,
            name,
            &json!({"clusterIP": "None", "ports": ports}),
        ),
        object("example.com/v1", "Widget", namespace, name, &widget),
    ]
}

/// All that a manifest decides about a live object, but for its annotations.
pub fn content(live: &Value) -> Value {
    let metadata = &live["metadata"];
    json!({"labels": metadata["labels"], "finalizers": metadata["finalizers"], "data": live["data"], "spec": live["spec"]})
}
