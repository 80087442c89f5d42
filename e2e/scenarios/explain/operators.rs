//! The same on the CRDs of Gateway API, Prometheus Operator and NVIDIA's GPU Operator. Their controllers are played.

use driftgate_e2e::{Peer, User, with_peers};
use serde_json::{Value, json};

use super::trial::{Stage, Trial, omit};

#[test]
#[ignore = "needs real Argo CD and operators' CRDs"]
fn real_crds_are_explained_and_cured() {
    with_peers(&[Peer::ArgoCd, Peer::OperatorCrds], || {
        let stage = Stage::start();
        let files = format!("--filename={}", std::env::var("E2E_OPERATOR_CRDS").unwrap());
        stage
            .cluster
            .kubectl(User::Admin, &["apply", "--server-side", &files])
            .ok();
        stage
            .cluster
            .kubectl(
                User::Admin,
                &["wait", "--for=condition=Established", "--timeout=90s", &files],
            )
            .ok();
        stage.try_all(&[gateway_api(), prometheus(), nvidia()].concat());
    });
}

fn trial(name: &'static str, cause: &'static str, (version, kind): (&str, &str), spec: &Value) -> Trial {
    let namespace = Some(name).filter(|_| kind != "ClusterPolicy");
    let mut manifest = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
    if let Some(namespace) = namespace {
        manifest["metadata"]["namespace"] = namespace.into();
    }
    Trial::of(name, cause, manifest)
}

fn gateway_api() -> Vec<Trial> {
    const VERSION: &str = "gateway.networking.k8s.io/v1";
    let backend = json!([{"name": "web", "port": 80}]);
    let matching = |matches| json!({"matches": [matches], "backendRefs": backend});
    let rules = json!([
        {"backendRefs": backend},
        matching(json!({"path": {"value": "/"}, "method": "GET"})),
        matching(json!({"path": {"value": "/"}})),
        matching(json!({"path": {"value": "/api"}, "headers": [{"name": "canary", "value": "1"}]})),
    ]);
    let listener =
        json!({"name": "https", "port": 443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "tls"}]}});
    vec![
        Trial {
            mend: |it| {
                let backend = json!([{"group": "", "kind": "Service", "name": "web", "port": 80, "weight": 1}]);
                it["spec"]["parentRefs"] =
                    json!([{"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"}]);
                it["spec"]["rules"][0]["matches"] = json!([{"path": {"value": "/"}}]);
                it["spec"]["rules"][3]["matches"][0]["headers"][0]["type"] = "Exact".into();
                for rule in it["spec"]["rules"].as_array_mut().unwrap() {
                    rule["matches"][0]["path"]["type"] = "PathPrefix".into();
                    rule["backendRefs"] = backend.clone();
                }
            },
            change: |it| it["spec"]["rules"][0]["matches"] = json!([{"path": {"type": "Exact", "value": "/"}}]),
            ..trial(
                "http-route",
                "default",
                (VERSION, "HTTPRoute"),
                &json!({"parentRefs": [{"name": "edge"}], "rules": rules}),
            )
        },
        Trial {
            mend: |it| {
                it["spec"]["listeners"][0]["tls"]["certificateRefs"] =
                    json!([{"group": "", "kind": "Secret", "name": "tls"}]);
            },
            change: |it| it["spec"]["listeners"][0]["tls"]["certificateRefs"][0]["kind"] = "ConfigMap".into(),
            ..trial(
                "gateway",
                "default",
                (VERSION, "Gateway"),
                &json!({"gatewayClassName": "edge", "listeners": [listener]}),
            )
        },
    ]
}

fn prometheus() -> Vec<Trial> {
    let monitor = |name, cause, endpoint: Value| {
        let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "endpoints": [endpoint]});
        trial(name, cause, ("monitoring.coreos.com/v1", "ServiceMonitor"), &spec)
    };
    vec![
        Trial {
            mend: |it| it["spec"]["endpoints"][0]["relabelings"][0]["action"] = "replace".into(),
            change: |it| it["spec"]["endpoints"][0]["relabelings"][0]["action"] = "lowercase".into(),
            ..monitor(
                "service-monitor",
                "default",
                json!({"port": "http", "relabelings": [{"sourceLabels": ["a"], "targetLabel": "b"}]}),
            )
        },
        Trial {
            sync_options: &[],
            mend: |it| it["spec"]["endpoints"][0] = json!({"port": "http", "interval": "30s"}),
            change: |it| it["spec"]["endpoints"][0]["interval"] = "10s".into(),
            ..monitor(
                "service-monitor-typo",
                "unknown-field",
                json!({"port": "http", "intervall": "30s"}),
            )
        },
    ]
}

fn nvidia() -> Vec<Trial> {
    let policy = |name, cause, (part, value): (&str, Value)| {
        let parts = [
            "daemonsets",
            "dcgm",
            "dcgmExporter",
            "devicePlugin",
            "driver",
            "gfd",
            "nodeStatusExporter",
            "operator",
            "toolkit",
        ];
        let mut spec: Value = parts.into_iter().map(|part| (part, json!({}))).collect();
        spec[part] = value;
        trial(name, cause, ("nvidia.com/v1", "ClusterPolicy"), &spec)
    };
    let respell: fn(&mut Value) = |it| it["spec"]["driver"]["resources"]["limits"]["memory"] = "512Mi".into();
    vec![
        Trial {
            mend: |it| it["spec"]["dcgmExporter"]["serviceMonitor"]["relabelings"][0]["action"] = "replace".into(),
            change: |it| it["spec"]["dcgmExporter"]["serviceMonitor"]["relabelings"][0]["action"] = "drop".into(),
            ..policy(
                "gpu-default",
                "default",
                (
                    "dcgmExporter",
                    json!({"serviceMonitor": {"relabelings": [{"targetLabel": "node"}]}}),
                ),
            )
        },
        Trial {
            controller: Some(|it| omit(it, "/spec/driver/env/0/value")),
            mend: |it| omit(it, "/spec/driver/env/0/value"),
            change: |it| it["spec"]["driver"]["env"][0]["value"] = "proxy.test".into(),
            ..policy(
                "gpu-empty-env",
                "dropped-zero",
                ("driver", json!({"env": [{"name": "HTTP_PROXY", "value": ""}]})),
            )
        },
        Trial {
            controller: Some(respell),
            mend: respell,
            change: |it| it["spec"]["driver"]["resources"]["limits"]["memory"] = "1Gi".into(),
            ..policy(
                "gpu-quantity",
                "spelling",
                ("driver", json!({"resources": {"limits": {"memory": "0.5Gi"}}})),
            )
        },
    ]
}
