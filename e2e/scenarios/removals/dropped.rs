//! Fields that git drops, for the cases in `causes`.

use driftgate_e2e::objects;
use serde_json::{Value, json};

use super::manifests::{container, deployment, object};

/// A manifest before and after git drops a field, and how to see that the live object has lost it.
pub struct Dropping {
    pub before: Value,
    pub after: Value,
    pub is_clean: fn(&Value) -> bool,
}

pub fn key() -> Dropping {
    let (before, after) = (&[("a", "1"), ("b", "2")], &[("a", "1")]);
    let is_clean = |live: &Value| super::keys(live) == ["a"];
    Dropping {
        before: objects::config_map("", "o", before),
        after: objects::config_map("", "o", after),
        is_clean,
    }
}

pub fn secret_key() -> Dropping {
    let (before, after) = (&[("a", "1"), ("b", "2")], &[("a", "1")]);
    Dropping {
        before: objects::secret("", "o", before),
        after: objects::secret("", "o", after),
        ..key()
    }
}

/// Another change in the same commit gives Argo CD a reason to sync.
pub fn key_and_more() -> Dropping {
    Dropping {
        after: objects::config_map("", "o", &[("a", "changed")]),
        ..key()
    }
}

/// Git gains the key only after a person has added it.
pub fn hand_added_key() -> Dropping {
    Dropping {
        before: key().after,
        ..key()
    }
}

fn pod(live: &Value) -> &Value {
    &live["spec"]["template"]["spec"]
}

fn in_pod(before: &Value, after: &Value, is_clean: fn(&Value) -> bool) -> Dropping {
    let manifest = |fields: &Value| {
        let mut pod = json!({"containers": [container("a")]});
        pod.as_object_mut()
            .unwrap()
            .extend(fields.as_object().cloned().unwrap());
        deployment("", "o", &pod)
    };
    Dropping {
        before: manifest(before),
        after: manifest(after),
        is_clean,
    }
}

pub fn a_container() -> Dropping {
    in_pod(
        &json!({"containers": [container("a"), container("b")]}),
        &json!({}),
        |it| pod(it)["containers"][1].is_null(),
    )
}

pub fn probe() -> Dropping {
    let probed = json!({"containers": [{"name": "a", "image": "a:1", "livenessProbe": {"httpGet": {"port": 80}}}]});
    in_pod(&probed, &json!({}), |live| {
        pod(live)["containers"][0]["livenessProbe"].is_null()
    })
}

pub fn account() -> Dropping {
    in_pod(&json!({"serviceAccountName": "b"}), &json!({}), |live| {
        pod(live)["serviceAccountName"].is_null()
    })
}

pub fn host_network() -> Dropping {
    let off = json!({"hostNetwork": false});
    in_pod(&off, &off, |live| pod(live)["hostNetwork"].is_null())
}

pub fn variable(before: &[&str]) -> Dropping {
    let with = |values: &[&str]| {
        let env: Vec<_> = values
            .iter()
            .map(|value| json!({"name": "MODE", "value": value}))
            .collect();
        json!({"containers": [{"name": "a", "image": "a:1", "env": env}]})
    };
    in_pod(&with(before), &with(&["new"]), |it| {
        pod(it)["containers"][0]["env"] == json!([{"name": "MODE", "value": "new"}])
    })
}

pub fn port() -> Dropping {
    let port = |name: &str| json!({"name": name, "port": 53, "protocol": name.to_uppercase()});
    let service = |ports| object("v1", "Service", "", "o", &json!({"ports": ports}));
    let is_clean = |live: &Value| live["spec"]["ports"][0]["name"] == "tcp" && live["spec"]["ports"][1].is_null();
    Dropping {
        before: service(json!([port("tcp"), port("udp")])),
        after: service(json!([port("tcp")])),
        is_clean,
    }
}

pub fn widget_field() -> Dropping {
    let widget = |spec| object("example.com/v1", "Widget", "", "o", &spec);
    let is_clean = |live: &Value| live["spec"]["steps"].is_null();
    Dropping {
        before: widget(json!({"size": 1, "steps": ["x"]})),
        after: widget(json!({"size": 1})),
        is_clean,
    }
}

pub fn role_label() -> Dropping {
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let role = |labels| {
        let metadata = json!({"name": "o", "labels": labels});
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata, "rules": rules})
    };
    let is_clean = |live: &Value| live["metadata"]["labels"]["b"].is_null();
    Dropping {
        before: role(json!({"a": "1", "b": "2"})),
        after: role(json!({"a": "1"})),
        is_clean,
    }
}
