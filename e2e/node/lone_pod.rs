//! The default installation: one pod, with SQLite on a volume.

use driftgate_e2e::node::Node;
use driftgate_e2e::{Apply, Checks, Http, PlayedArgoCd, Port, Process, Scratch, User, check, until};
use serde_json::json;

use crate::install::{CHART, Install, paints};
use crate::shop::Shop;

pub fn test(shop: &Shop) {
    let install = Install::of(&shop.cluster, CHART, "image.tag=absent");
    let mut checks = Checks::default();
    check!(checks, doctor_names_what_keeps_the_pod_from_starting(shop, &install));
    delay_the_sidecars_first_probe(&install);
    install.upgrade("image.tag=").ok();
    check!(
        checks,
        doctor_waits_for_the_pod(&install),
        the_cli_and_the_page_work_by_port_forward(shop, &install),
        new_settings_restart_nothing(shop, &install),
        a_hook_and_a_rollout_pass_the_guard(shop, &install),
        the_liveness_probe_restarts_a_hung_webhook(shop, &install),
        a_crashing_sidecar_leaves_the_webhook_in_reach(shop, &install),
        the_uninstall_leaves_only_the_ledger(shop, &install)
    );
}

fn doctor_names_what_keeps_the_pod_from_starting(shop: &Shop, install: &Install) {
    let doctor = install.cli("doctor");
    assert!(!doctor.status.success());
    assert!(
        doctor.stdout.contains("the claim driftgate, which is unbound"),
        "{}",
        doctor.text()
    );
    assert_eq!(doctor.stdout.matches("fault ").count(), 2, "{}", doctor.stdout);
    shop.node.add_volume();
    let doctor = install.doctor_says("cannot pull the image images.test/driftgate:absent");
    assert!(!doctor.status.success());
}

/// A pod answers before the kubelet has seen that it is ready. This makes that moment too long to miss.
fn delay_the_sidecars_first_probe(install: &Install) {
    let container = json!({"name": "sidecar", "readinessProbe": {"initialDelaySeconds": 10}});
    let patch = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    install.kubectl(&format!("patch deployment/driftgate --patch={patch}"));
}

fn doctor_waits_for_the_pod(install: &Install) {
    until("the new pod", || {
        let pods = install.pods();
        !pods.is_empty() && !json!(pods).to_string().contains(":absent")
    });
    let report = install.cli("doctor").ok();
    let mut complaints = report
        .lines()
        .filter(|line| line.starts_with("warning") || line.starts_with("fault"));
    assert!(complaints.all(|line| line.contains("callers")), "{report}");
}

fn the_cli_and_the_page_work_by_port_forward(shop: &Shop, install: &Install) {
    assert!(!shop.paint("red").warnings().is_empty());
    install.stored_entry("the edit", |entry| paints(entry, "red"));
    assert!(
        install
            .cli("blame configmap/settings -n shop")
            .ok()
            .contains(User::Alice.name())
    );

    let dir = Scratch::new("ui");
    let port = Port::reserve();
    let mut command = install.command();
    command.args(["ui", "--no-open", &format!("--port={}", port.number())]);
    let mut ui = Process::spawn("ui", &dir, command);
    ui.wait_until_ready(|| port.is_listening());
    assert!(
        Http::new(&format!("http://{port}"))
            .get("/")
            .text
            .contains(User::Alice.name())
    );
}

fn new_settings_restart_nothing(shop: &Shop, install: &Install) {
    let containers = install.containers();
    let typo = install.upgrade("config.gaurd=deny");
    assert!(
        !typo.status.success() && typo.stderr.contains("gaurd"),
        "{}",
        typo.text()
    );

    install
        .upgrade("config.scopes[0].apps=shop,config.scopes[0].guard=deny")
        .ok();
    install.stored_entry("the change of settings", |entry| entry.change("scopes").is_some());
    assert_eq!(shop.paint("green").status, 403);
    assert_eq!(install.containers(), containers);
}

/// Kubernetes' own controllers write to both, and a Job's Pods carry its labels.
fn a_hook_and_a_rollout_pass_the_guard(shop: &Shop, install: &Install) {
    let before = install.history()[0].id;
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": Node::BUSYBOX, "args": ["true"]}]});
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"namespace": "shop", "name": "migrate", "annotations": {"argocd.argoproj.io/hook": "PreSync"}},
        "spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}},
    });
    shop.cluster
        .client(User::ArgoCd)
        .create(&PlayedArgoCd::tracked("shop", &job))
        .ok();
    until("the Job to finish and be cleaned up", || {
        shop.cluster.admin().find(&job).is_none()
    });

    let mut web = shop.web.clone();
    for version in ["1", "2"] {
        web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "VERSION", "value": version}]);
        shop.argocd.sync("shop", &web, Apply::ServerSide);
        shop.kubectl("--namespace=shop rollout status deployment/web --timeout=2m");
    }
    shop.kubectl("--namespace=shop rollout restart deployment/web");
    shop.kubectl("--namespace=shop rollout status deployment/web --timeout=2m");

    install.stored_entry("the restart", |entry| entry.is_about(&web) && entry.is_by(User::Admin));
    for entry in install.history().iter().filter(|entry| entry.id > before) {
        let is_copy = ["Pod", "ReplicaSet"].contains(&&*entry.object.kind);
        assert!(!entry.drift && !entry.is_gap() && !is_copy, "{entry}");
    }
}

fn the_liveness_probe_restarts_a_hung_webhook(shop: &Shop, install: &Install) {
    let containers = install.containers();
    let pod = &install.pods()[0];
    let webhook = pod["status"]["containerStatuses"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "webhook");
    shop.node.hang(webhook.unwrap()["containerID"].as_str().unwrap());
    until("the readiness probe to fail", || {
        install.kubectl("get pods --no-headers").contains(" 1/2 ")
    });
    until("a restart", || install.containers() != containers);
    install.cli("doctor").ok();
    until("a gap", || {
        let history = install.history();
        history
            .iter()
            .any(|entry| entry.is_gap() && entry.rest["message"].to_string().contains("without shutting down"))
    });
}

fn a_crashing_sidecar_leaves_the_webhook_in_reach(shop: &Shop, install: &Install) {
    install.crash_sidecar("driftgate");
    until("the new pod's sidecar to crash", || {
        install.kubectl("get pods --no-headers").contains("CrashLoopBackOff")
    });
    let doctor = install.doctor_says(r#"logLevel: "loud" is not one of"#);
    assert!(doctor.status.success(), "{}", doctor.text());
    for _ in 0..20 {
        assert_eq!(shop.paint("green").status, 403);
    }
}

fn the_uninstall_leaves_only_the_ledger(shop: &Shop, install: &Install) {
    install.uninstall();
    shop.paint("blue").ok();
    assert_eq!(
        install.kubectl("get all,pvc --output=name"),
        "persistentvolumeclaim/driftgate\n"
    );
}
