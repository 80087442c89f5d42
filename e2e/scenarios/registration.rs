//! What is registered, the off switch, and what `doctor` makes of each fault.

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::{
    Apply, Authority, Checks, Cluster, Driftgate, Http, PlayedArgoCd, Scratch, User, check, objects, until, until_some,
};
use serde_json::{Value, json};

use crate::chart::{is_set_blocked, with_override};
use crate::{driftgate_on, set_data, sets};

pub const CONFIGURATIONS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/driftgate",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/driftgate",
];

pub fn entry_names(cluster: &Cluster) -> Vec<String> {
    let entries = |path| {
        cluster.admin().get(path)["webhooks"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    };
    CONFIGURATIONS
        .into_iter()
        .flat_map(entries)
        .map(|entry| entry["name"].as_str().unwrap().to_owned())
        .collect()
}

/// Waits until a check of `doctor` complains in these words, and returns whether it passes all the same.
#[track_caller]
pub fn finding(driftgate: &Driftgate, check: &str, words: &str) -> bool {
    until_some(&format!("doctor to say {words:?}"), || {
        let doctor = driftgate.cli(User::Admin, &["doctor", "--wait=0", "-o", "json"]);
        let report: Value = serde_json::from_str(&doctor.stdout).unwrap_or_else(|_| panic!("{}", doctor.text()));
        let says = |it: &&Value| it["check"] == check && it["message"].as_str().unwrap().contains(words);
        let found = report["findings"].as_array().unwrap().iter().find(says)?;
        assert!(found["level"] != "ok" && found["fix"].is_string(), "{found}");
        Some(doctor.status.success())
    })
}

/// How many calls each entry has had, by the API server's own count.
fn calls(cluster: &Cluster, entry: &str) -> f64 {
    let metrics = driftgate_e2e::Metrics {
        text: cluster.admin().http().get("/metrics").text,
    };
    metrics.sum(
        "apiserver_admission_webhook_request_total",
        &[("name", &format!("{entry}.driftgate.io"))],
    )
}

fn reaches(cluster: &Cluster, entry: &str, user: User, object: &Value) -> bool {
    let before = calls(cluster, entry);
    cluster.client(user).dry_run().create(object).ok();
    calls(cluster, entry) > before
}

#[test]
fn registration_follows_argocd_and_obeys_the_switch() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let settings = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&settings]);
    let mut driftgate = driftgate_on(&cluster).start();
    argocd.sync("shop", &settings, Apply::ServerSide);

    let mut checks = Checks::default();
    check!(
        checks,
        only_originals_outside_system_namespaces_arrive(&cluster),
        doctor_names_an_unknown_syncer(&cluster, &driftgate, &settings),
        a_changed_configuration_is_put_back_and_leaves_a_gap(&cluster, &driftgate),
        off_lasts_through_a_restart(&cluster, &argocd, &mut driftgate, &settings),
        the_conditions_follow_argocds_settings(&cluster, &driftgate),
        only_overrides_fail_closed(&cluster, &argocd, &mut driftgate)
    );
}

fn only_originals_outside_system_namespaces_arrive(cluster: &Cluster) {
    let tracked = |namespace| PlayedArgoCd::tracked("shop", &objects::deployment(namespace, "web", "web:1"));
    let arrives = |object: &Value| reaches(cluster, "objects", User::Alice, object);
    let mut copy = tracked("shop");
    copy["kind"] = "ReplicaSet".into();
    assert!(arrives(&tracked("shop")) && arrives(&objects::crd("example.com", "v1", "Widget")));
    assert!(!arrives(&copy) && !arrives(&tracked("kube-system")));
    assert!(reaches(cluster, "syncs", User::ArgoCd, &tracked("shop")));
    assert!(!reaches(cluster, "syncs", User::Alice, &tracked("shop")));

    let metrics = driftgate_e2e::Metrics {
        text: cluster.admin().http().get("/metrics").text,
    };
    assert!(metrics.sum("apiserver_admission_match_condition_evaluation_errors_total", &[]) < 1.0);
}

fn doctor_names_an_unknown_syncer(cluster: &Cluster, driftgate: &Driftgate, settings: &Value) {
    let mut controller = objects::deployment("argocd", "cd-application-controller", "argocd:1");
    controller["spec"]["template"]["spec"]["serviceAccountName"] = "renamed".into();
    cluster.admin().create(&controller).ok();
    assert!(finding(
        driftgate,
        "identity",
        "runs as system:serviceaccount:argocd:renamed"
    ));
    cluster
        .client(User::ArgoCdManager)
        .merge(settings, &set_data("size", "large"))
        .ok();
    assert!(finding(driftgate, "identity", User::ArgoCdManager.name()));
}

fn a_changed_configuration_is_put_back_and_leaves_a_gap(cluster: &Cluster, driftgate: &Driftgate) {
    let [mutating, validating] = CONFIGURATIONS;
    let (admin, entries) = (cluster.admin(), |path| {
        cluster.admin().find(path).map(|it| it["webhooks"].clone())
    });
    let before = CONFIGURATIONS.map(entries);
    admin
        .json_patch(
            mutating,
            &json!([{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]),
        )
        .ok();
    admin.delete(validating).ok();
    until("both to be put back", || CONFIGURATIONS.map(entries) == before);
    driftgate.entry("the gap", |entry| {
        entry.is_gap() && entry.rest["message"].to_string().contains("deleted")
    });
}

fn off_lasts_through_a_restart(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &mut Driftgate, settings: &Value) {
    let template = with_override(cluster, argocd, "blog");
    driftgate.cli(User::Admin, &["off"]).ok();
    driftgate.entry("the switch", |entry| entry.operation == "off");
    assert!(!finding(driftgate, "registration", "switched off"));
    assert_eq!(
        argocd.generate(&template)["spec"]["source"]["kustomize"]["images"][0],
        "registry.test/web:1.1"
    );
    let unseen_at = jiff::Timestamp::now();
    assert!(
        cluster
            .client(User::Alice)
            .merge(settings, &set_data("colour", "unseen"))
            .warnings()
            .is_empty()
    );

    let answer = driftgate.cli(User::Admin, &["drift"]);
    assert!(answer.stderr.contains("still switched off"), "{answer:?}");

    // The restarted process shows that it has registered by mending this.
    driftgate.stop();
    cluster
        .admin()
        .merge(CONFIGURATIONS[1], &json!({"metadata": {"labels": null}}))
        .ok();
    driftgate.process("serve").restart();
    until("it to register", || {
        cluster.admin().get(CONFIGURATIONS[1])["metadata"]["labels"].is_object()
    });
    assert_eq!(
        entry_names(cluster),
        ["applications.driftgate.io", "overrides.driftgate.io"]
    );

    driftgate.cli(User::Admin, &["on"]).ok();
    let gap = driftgate.entry("the gap", |entry| {
        entry.is_gap() && entry.rest["message"].to_string().contains("off")
    });
    assert!(!driftgate.cli(User::Admin, &["drift"]).stderr.contains("still"));
    let since: jiff::Timestamp = gap.rest["since"].as_str().unwrap().parse().unwrap();
    assert!((since..gap.time).contains(&unseen_at), "{gap:#?}");
    cluster
        .client(User::Alice)
        .merge(settings, &set_data("colour", "seen"))
        .ok();
    driftgate.stored_entry("the edit after", |entry| sets(entry, "data.colour", "seen"));
}

fn the_conditions_follow_argocds_settings(cluster: &Cluster, driftgate: &Driftgate) {
    let mut labelled = objects::config_map("shop", "labelled", &[]);
    labelled["metadata"]["labels"] = json!({"example.com/app": "shop"});
    assert!(!reaches(cluster, "objects", User::Alice, &labelled));
    let accounts = json!([{"server": "*", "namespace": "*", "defaultServiceAccount": "widget-operator"}]);
    cluster
        .admin()
        .merge(
            &objects::project("default"),
            &json!({"spec": {"destinationServiceAccounts": accounts}}),
        )
        .ok();
    let data = [
        ("application.resourceTrackingMethod", "label"),
        ("application.instanceLabelKey", "example.com/app"),
        ("application.sync.impersonation.enabled", "true"),
    ];
    cluster
        .admin()
        .create(&objects::config_map("argocd", "argocd-cm", &data))
        .ok();
    until("the label to count", || {
        reaches(cluster, "objects", User::Alice, &labelled)
    });
    until("the impersonated account to count", || {
        reaches(cluster, "syncs", User::Operator, &labelled)
    });
    // What was synced earlier carries only the annotation.
    assert!(finding(driftgate, "argocd", "lacks the label example.com/app"));
}

fn only_overrides_fail_closed(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &mut Driftgate) {
    driftgate.kill();
    assert!(!finding(driftgate, "network", "gets no answer from https://127.0.0.1"));
    assert!(is_set_blocked(cluster, "blog") && !is_set_blocked(cluster, "shop"));
    argocd.report("blog", &[], &[]);
    for user in [User::Alice, User::ArgoCd, User::ImageUpdater] {
        let change = json!({"spec": {"source": {"targetRevision": user.name()}}});
        cluster
            .client(user)
            .merge(&objects::application_path("blog"), &change)
            .ok();
    }

    let off = driftgate.cli(User::Admin, &["off", "--all"]);
    assert!(
        off.status.success() && off.stderr.contains("registry.test/web"),
        "{}",
        off.text()
    );
    assert_eq!(entry_names(cluster), [""; 0]);
    until("the ApplicationSet to be let through", || {
        !is_set_blocked(cluster, "blog")
    });
}

#[test]
fn an_admin_can_supply_the_certificates_and_register_by_hand() {
    let (dir, own_ca, callers_ca) = (Scratch::new("pki"), Authority::new("own"), Authority::new("callers"));
    let (serving, caller) = (own_ca.issue("driftgate"), callers_ca.issue("kube-apiserver"));
    let [certificate, key] = [caller.certificate, caller.key].map(|pem| BASE64_STANDARD.encode(pem));
    let user = json!({"name": "*", "user": {"client-certificate-data": certificate, "client-key-data": key}});
    let kubeconfig = dir.write(
        "caller",
        json!({"apiVersion": "v1", "kind": "Config", "users": [user]}).to_string(),
    );
    let version = "apiserver.config.k8s.io/v1";
    let settings =
        json!({"apiVersion": version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": kubeconfig});
    let plugins = ["Mutating", "Validating"]
        .map(|it| json!({"name": format!("{it}AdmissionWebhook"), "configuration": settings}));
    let admission = json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins});
    let flag = |name: &str, content: String| format!("--{name}={}", dir.write(name, content).display());
    let cluster = Cluster::start_with_flags(&[&flag("admission-control-config-file", admission.to_string())]);
    PlayedArgoCd::install(&cluster);

    let tls_ca = flag("tls-ca", own_ca.certificate());
    let flags = [
        flag("tls-cert", serving.certificate),
        flag("tls-key", serving.key),
        flag("client-ca", callers_ca.certificate()),
    ];
    let by_hand = driftgate_on(&cluster).flag("--register=false");
    let mut driftgate = flags
        .into_iter()
        .fold(by_hand, driftgate_e2e::DriftgateBuilder::flag)
        .spawn();
    until("it to listen", || driftgate.webhook_port().is_listening());
    assert!(!finding(&driftgate, "registration", "does not exist"));

    let url = format!("https://{}", driftgate.webhook_port());
    let manifests = dir.write(
        "webhooks.yaml",
        driftgate.cli(User::Admin, &["manifests", "--url", &url, &tls_ca]).ok(),
    );
    cluster
        .kubectl(User::Admin, &["apply", "--filename", manifests.to_str().unwrap()])
        .ok();
    driftgate.wait_until_ready();
    assert!(
        cluster
            .admin()
            .find("/api/v1/namespaces/driftgate/secrets/driftgate-tls")
            .is_none()
    );

    let anonymous = Http::trusting(&url, &own_ca.certificate()).try_send("GET", "/validate", None);
    assert!(
        anonymous.is_err(),
        "a caller without a certificate was answered: {anonymous:?}"
    );

    let wrong = BASE64_STANDARD.encode(callers_ca.certificate());
    let patch = json!([{"op": "replace", "path": "/webhooks/2/clientConfig/caBundle", "value": wrong}]);
    cluster.admin().json_patch(CONFIGURATIONS[1], &patch).ok();
    until("doctor to fail", || {
        !finding(&driftgate, "certificate", "does not trust it")
    });
}
