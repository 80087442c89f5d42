//! The cluster's other mutations. An admission policy does what a webhook does, before driftgate, and needs no server.

use driftgate_e2e::{Cluster, objects, until};
use serde_json::{Value, json};

use super::ALONE;

pub const API_SERVER_FLAGS: [&str; 2] = [
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
];

struct Policy {
    name: &'static str,
    resources: &'static [&'static str],
    operations: &'static [&'static str],
    condition: &'static str,
    /// JSON patch operations, in CEL.
    patch: &'static str,
}

const POLICIES: [Policy; 4] = [
    Policy {
        name: "generate",
        resources: &["secrets", "configmaps"],
        operations: &["CREATE"],
        condition: "object.metadata.name.endsWith('-generated') && has(object.data)",
        patch: "JSONPatch{op: 'add', path: '/data/generated', value: 'Z2VuZXJhdGVk'}",
    },
    Policy {
        name: "label",
        resources: &["secrets", "configmaps", "deployments", "services", "widgets"],
        operations: &["CREATE"],
        condition: "object.metadata.name.endsWith('-injected') && has(object.metadata.labels)",
        patch: "JSONPatch{op: 'add', path: '/metadata/labels/mesh', value: 'on'}",
    },
    Policy {
        name: "account",
        resources: &["deployments"],
        operations: &["CREATE", "UPDATE"],
        condition: "object.metadata.?labels.?account.hasValue()",
        patch: "JSONPatch{op: 'add', path: '/spec/template/spec/serviceAccountName', value: 'restricted'}",
    },
    Policy {
        name: "user",
        resources: &["deployments"],
        operations: &["CREATE", "UPDATE"],
        condition: "object.metadata.name.endsWith('-injected')",
        patch: "JSONPatch{op: 'add', path: '/spec/template/spec/securityContext/runAsNonRoot', value: true}",
    },
];

pub fn install(cluster: &Cluster) {
    let admin = cluster.admin();
    for Policy {
        name,
        resources,
        operations,
        condition,
        patch,
    } in POLICIES
    {
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": operations, "resources": resources});
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule]},
            "matchConditions": [{"name": "chosen", "expression": condition}],
            "reinvocationPolicy": "Never",
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[{patch}]")}}],
        });
        admin.create(&object("MutatingAdmissionPolicy", policy)).ok();
        admin
            .create(&object("MutatingAdmissionPolicyBinding", json!({"policyName": name})))
            .ok();
    }
    let probe = objects::deployment(ALONE, "probe-injected", "web:1");
    until("the last policy to act", || {
        admin.dry_run().create(&probe).text.contains("runAsNonRoot")
    });
    let mut probe = super::kinds::WIDGET.bare(ALONE, "probe-injected");
    probe["metadata"]["labels"] = json!({"tier": "t"});
    until("the policies to know Widgets", || {
        admin.dry_run().create(&probe).text.contains("mesh")
    });
}
