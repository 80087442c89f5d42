//! Nothing is deleted while the settings that could forbid it are unknown.

use std::process::Command;

use driftgate_e2e::{Apply, Cluster, Driftgate, PlayedArgoCd, Port, User, objects, run, until};
use serde_json::{Value, json};

use super::{Stage, keys};
use crate::driftgate_on;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Everything, except that `argocd-cm` is up to the caller.
fn role(reads_config_maps: bool) -> Value {
    let mut core = vec!["secrets", "namespaces", "events"];
    core.extend(reads_config_maps.then_some("configmaps"));
    let groups = [
        "argoproj.io",
        "admissionregistration.k8s.io",
        "coordination.k8s.io",
        "events.k8s.io",
    ];
    json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": "limited"}, "rules": [
        {"apiGroups": [""], "resources": core, "verbs": ["*"]},
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
    ]})
}

fn start_with_role(cluster: &Cluster) -> Driftgate {
    let admin = cluster.admin();
    cluster.ensure_namespace("driftgate");
    let account = json!({"kind": "ServiceAccount", "name": "limited", "namespace": "driftgate"});
    let metadata = json!({"name": "limited", "namespace": "driftgate"});
    admin
        .create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}))
        .ok();
    admin.create(&role(false)).ok();
    admin
        .create(&json!({
            "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": {"name": "limited"},
            "roleRef": {"kind": "ClusterRole", "name": "limited"}, "subjects": [account],
        }))
        .ok();
    let mut driftgate = driftgate_on(cluster)
        .kubeconfig(&cluster.service_account_kubeconfig("driftgate", "limited"))
        .spawn();
    driftgate.wait_for_probes();
    driftgate
}

fn settings(name: &str, keys: &[&str]) -> Value {
    objects::config_map("shop", name, &keys.iter().map(|key| (*key, "1")).collect::<Vec<_>>())
}

#[test]
fn nothing_goes_while_the_settings_are_unknown() {
    let cluster = Cluster::start();
    let stage = Stage {
        argocd: PlayedArgoCd::install(&cluster),
        cluster,
    };
    let [synced, repaired] = ["synced", "repaired"].map(|name| settings(name, &["a", "b"]));
    stage.argocd.create_app("shop", &[&repaired]);
    let policy = json!({"spec": {"syncPolicy": {"syncOptions": ["ServerSideApply=true"]}}});
    stage
        .cluster
        .admin()
        .merge(&PlayedArgoCd::application("shop"), &policy)
        .ok();
    for manifest in [&synced, &repaired] {
        stage.helm().create(manifest).ok();
        stage.sync(manifest, Apply::ServerSide);
    }

    let driftgate = start_with_role(&stage.cluster);
    let lean = settings("synced", &["a"]);
    until("a diff to reach driftgate", || {
        assert_eq!(keys(&stage.diff(&lean)), ["a", "b"]);
        driftgate
            .metrics()
            .sum("driftgate_reviews_total", &[("phase", "mutate")])
            > 0.0
    });
    stage.cluster.admin().put(&role(true)).ok();
    until("driftgate to prune once it may read argocd-cm", || {
        keys(&stage.diff(&lean)) == ["a"]
    });

    let nobody = Port::reserve();
    let before = stage.live(&repaired);
    let mut repair = Command::new(driftgate.binary());
    repair.env("KUBECONFIG", stage.cluster.kubeconfig(User::Alice));
    repair.args(["repair", "shop", "--yes", &format!("--server=http://{nobody}")]);
    let output = run(&mut repair, "");
    assert!(
        !output.status.success() && output.text().contains("not written"),
        "{}",
        output.text()
    );
    assert_eq!(stage.live(&repaired), before);
    let config = driftgate.dir().join("empty.yaml");
    std::fs::write(&config, "removals: 'on'").unwrap();
    assert!(
        run(repair.arg("--config").arg(config), "")
            .ok()
            .contains("Repaired 1 of 1")
    );
}
