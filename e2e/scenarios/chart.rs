//! The Helm chart: what it renders, and what that does on a real API server.

use std::fs;
use std::process::Command;

use driftgate_e2e::{
    Apply, ArgoCd, Checks, Cluster, Driftgate, Output, Peer, PlayedArgoCd, PodPorts, Repo, Scratch, User, check,
    objects, run, tools, until, with_peers,
};
use serde_json::{Value, json};

use crate::registration::{CONFIGURATIONS, entry_names, finding};
use crate::{assert_no_gap, driftgate_on, set_data, sets};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/driftgate");
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/driftgate/deployments/driftgate";
const SERVICE: &str = "/api/v1/namespaces/driftgate/services/driftgate";

fn template(args: &[&str]) -> Output {
    let mut helm = Command::new(tools::find("helm"));
    run(
        helm.args([
            "template",
            "driftgate",
            CHART,
            "--namespace=driftgate",
            "--kube-version=1.30.0",
        ])
        .args(args),
        "",
    )
}

pub fn render(args: &[&str]) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&template(args).ok()).unwrap();
    documents.into_iter().filter(Value::is_object).collect()
}

/// Every option that adds an object or a volume.
const EVERYTHING: &[&str] = &[
    "--set=replicas=2,ledger.postgres.urlSecret=db,ledger.postgres.caSecret=db-ca,api.tokenSecret=api",
    "--set=tls.certManager.enabled=true,tls.clientCaConfigMap=callers,hub.spokes={edge}",
    "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.team=a",
    "--set=argocd.url=https://cd,argocd.tokenSecret=cd,argocd.caSecret=cd-ca,argocd.applicationNamespaces={shop}",
    "--set=rbac.settle.apiGroups={,apps},image.pullSecrets={pull},nodeSelector.pool=system,config.guard=deny",
    "--set=extension.tokenSecret=tab,notify.secret=sinks,config.notify[0].urlFile=/etc/driftgate/notify/url",
];

#[test]
fn it_renders_the_same_each_time_and_explains_what_it_refuses() {
    for args in [&[], EVERYTHING] {
        let text = template(args).ok();
        assert_eq!(text, template(args).ok());
        assert!(!text.contains("WebhookConfiguration") && !text.contains("kind: Secret"));
    }
    for (values, fix) in [
        ("replicas=2", "Set ledger.postgres.urlSecret"),
        ("hostNetwork=true", "Set api.tokenSecret"),
        ("hostNetwork=true,api.tokenSecret=a", "the kubelet's"),
        ("tls.secret=a,tls.certManager.enabled=true", "not both"),
        ("spoke.cluster=edge", "spoke.kubeconfigSecret"),
        ("config.argocdNamespace=cd", "Use argocd.namespace"),
        ("config.ledger.url=postgres://db", "use ledger.postgres.urlSecret"),
        ("replica=2", "replica"),
        ("config.gaurd=deny", "gaurd"),
        ("config.guard=block", "audit|warn|deny"),
        ("config.scopes[0].project=shop", "project"),
        ("config.ledger.retention=30", "retention"),
        ("config.ledger.retention=3mo", "retention"),
        ("config.shutdownDelay=5sx", "shutdownDelay"),
    ] {
        let output = template(&["--set", values]);
        assert!(
            !output.status.success() && output.stderr.contains(fix),
            "{values}: {}",
            output.stderr
        );
    }
    let chart = fs::read_to_string(format!("{CHART}/Chart.yaml")).unwrap();
    assert!(chart.contains(concat!("appVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

/// The rendered config file, and the checksum whose change restarts the pod.
fn config_and_checksum(config: &str) -> (String, Value) {
    let dir = Scratch::new("values");
    let values = dir.write("values.yaml", format!("config: {config}"));
    let objects = render(&[&format!("--values={}", values.display())]);
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let annotations = &of_kind("Deployment")["spec"]["template"]["metadata"]["annotations"];
    let file = of_kind("ConfigMap")["data"]["config.yaml"].as_str().unwrap();
    (file.to_owned(), annotations["checksum/config"].clone())
}

#[test]
fn only_settings_that_are_not_reloaded_restart_the_pod() {
    let (_, unchanged) = config_and_checksum("{}");
    for (config, restarts) in [
        (
            "{guard: DENY, refresh: off, rescue: observe, overrides: no, removals: 'On', explain: null}",
            false,
        ),
        (
            "{guard: {breakGlassGroups: sre}, refresh: {mode: off}, overrides: {failClosed: 'no'}}",
            false,
        ),
        (
            "{scopes: [{apps: a, labels: {tier: [b]}, removals: on}], writers: {system: a}, redact: {kinds: a}}",
            false,
        ),
        ("{ledger: {retention: 2 days, maxSize: 1 GiB}}", false),
        ("{refresh: {mode: off, grace: 0}}", true),
        ("{ledger: {export: yes}}", true),
        ("{logLevel: Warning}", true),
        (
            "{shutdownDelay: 1m 1.5s, refresh: {grace: 300ms, every: PT1H}, ledger: {retention: 1w}}",
            true,
        ),
    ] {
        let (file, checksum) = config_and_checksum(config);
        assert_eq!(checksum != unchanged, restarts, "{config}");
        driftgate::config::Config::load(Some(&file), []).unwrap();
    }
}

#[test]
fn only_a_glob_gives_the_right_to_deploy_in_every_namespace() {
    let patchers = |namespaces: &str| {
        let objects = render(&[&format!("--set=argocd.applicationNamespaces={{{namespaces}}}")]);
        let rule = json!({"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["patch"]});
        let has_rule = |object: &&Value| object["rules"].as_array().is_some_and(|rules| rules.contains(&rule));
        let roles = objects.iter().filter(has_rule);
        roles
            .map(|role| role["metadata"]["namespace"].clone())
            .collect::<Value>()
    };
    assert_eq!(patchers("shop"), json!(["argocd", "shop"]));
    assert_eq!(patchers("shop,team-*"), json!([null, "argocd"]));
}

#[test]
fn the_brakes_rights_come_only_with_the_brake() {
    let has_rights = |config: &str| {
        template(&["--set-json", &format!("config={config}")])
            .ok()
            .contains("[applicationsets]")
    };
    for on in [
        r#"{"deletions":"on"}"#,
        r#"{"deletions":{"mode":true}}"#,
        r#"{"scopes":[{"apps":"a","deletions":"On"}]}"#,
    ] {
        assert!(has_rights(on), "{on}");
    }
    for off in [
        "{}",
        r#"{"deletions":{"apps":5}}"#,
        r#"{"scopes":[{"apps":"a","deletions":"observe"}]}"#,
    ] {
        assert!(!has_rights(off), "{off}");
    }
}

#[test]
fn helm_installs_it_and_takes_it_away() {
    let cluster = Cluster::start().with_controllers(&["garbagecollector", "namespace"]);
    let argocd = PlayedArgoCd::install(&cluster);
    let settings = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&settings]);
    cluster
        .admin()
        .create(&objects::config_map("argocd", "argocd-cm", &[]))
        .ok();
    let mut namespace = objects::namespace("driftgate");
    namespace["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    cluster.admin().create(&namespace).ok();

    let mut checks = Checks::default();
    check!(checks, the_api_server_accepts_each_variant(&cluster));
    let driftgate = install(&cluster, json!({}));
    let pod = checks.run("the pod and its Service", || {
        the_pod_is_admitted_and_the_service_finds_its_ports(&cluster)
    });
    check!(
        checks,
        the_main_job_runs_under_the_charts_account(&cluster, &argocd, &driftgate, &settings),
        the_alerts_and_the_dashboard_name_real_metrics(&driftgate),
        the_account_cannot_list_or_change_workloads(&cluster)
    );
    if let Some(pod) = pod {
        check!(checks, the_cli_looks_for_the_pod(&cluster, &driftgate, &pod));
    }
    check!(
        checks,
        doctor_names_a_missing_permission(&cluster, &driftgate),
        nothing_fails_closed_without_the_namespaces_role(&cluster, &argocd, driftgate)
    );

    cluster
        .helm(User::Admin, &["uninstall", "driftgate", "--namespace=driftgate"])
        .ok();
    until("the webhook configurations to go", || {
        CONFIGURATIONS.iter().all(|it| cluster.admin().find(*it).is_none())
    });
    assert!(
        cluster
            .admin()
            .find("/api/v1/namespaces/driftgate/persistentvolumeclaims/driftgate")
            .is_some()
    );
}

fn the_api_server_accepts_each_variant(cluster: &Cluster) {
    cluster.ensure_namespace("openshift-gitops");
    let platforms = fs::read_dir(format!("{CHART}/platforms")).unwrap();
    let platforms = platforms.map(|file| render(&[&format!("--values={}", file.unwrap().path().display())]));
    let spoke = render(&["--set=spoke.cluster=edge,spoke.kubeconfigSecret=hub,ledger.volume.persistent=false"]);
    let is_built_in = |object: &Value| {
        !["cert-manager.io/v1", "monitoring.coreos.com/v1"].contains(&object["apiVersion"].as_str().unwrap())
    };
    for object in platforms
        .chain([render(EVERYTHING), spoke])
        .flatten()
        .filter(is_built_in)
    {
        // Unlike the other verbs, an apply refuses unknown fields.
        cluster.admin().dry_run().apply(&object).ok();
    }
}

/// Installs the chart with these values, and runs its pod.
pub fn install(cluster: &Cluster, mut values: Value) -> Driftgate {
    let (ports, dir) = (PodPorts::reserve(), Scratch::new("values"));
    json_patch::merge(&mut values, &ports.values());
    values["config"]["registration"]["port"] = ports.webhook.number().into();
    let values = format!("--values={}", dir.write("values.json", values.to_string()).display());
    cluster
        .helm(
            User::Admin,
            &["install", "driftgate", CHART, "--namespace=driftgate", &values],
        )
        .ok();
    // No proxy serves the Service's address here. The API server still checks the certificate for the Service's name.
    let local = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.admin().merge(SERVICE, &local).ok();
    driftgate_on(cluster).start_pod(ports)
}

fn the_pod_is_admitted_and_the_service_finds_its_ports(cluster: &Cluster) -> Value {
    let mut pod = cluster.admin().get(DEPLOYMENT)["spec"]["template"].take();
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod"}));
    json_patch::merge(
        &mut pod["metadata"],
        &json!({"name": "driftgate-0", "namespace": "driftgate"}),
    );
    cluster.admin().create(&pod).ok();

    let service = cluster.admin().get(SERVICE)["spec"].take();
    for (label, value) in service["selector"].as_object().unwrap() {
        assert_eq!(&pod["metadata"]["labels"][label], value);
    }
    for port in service["ports"].as_array().unwrap() {
        let listens = |container: &Value| {
            let named = container["ports"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == port["targetPort"]);
            named.is_some_and(|it| {
                container["args"]
                    .to_string()
                    .contains(&format!(":{}\"", it["containerPort"]))
            })
        };
        assert!(
            pod["spec"]["containers"].as_array().unwrap().iter().any(listens),
            "nothing listens for {port}"
        );
    }
    pod
}

fn the_main_job_runs_under_the_charts_account(
    cluster: &Cluster,
    argocd: &PlayedArgoCd,
    driftgate: &Driftgate,
    settings: &Value,
) {
    argocd.sync("shop", settings, Apply::ServerSide);
    let edit = cluster.client(User::Alice).merge(settings, &set_data("colour", "red"));
    assert!(edit.warnings().concat().contains("data.colour"), "{edit:?}");
    assert!(
        driftgate
            .stored_entry("the edit", |entry| sets(entry, "data.colour", "red"))
            .drift
    );
    until("a refresh of shop", || argocd.is_refresh_requested("shop"));
    until("an Event", || {
        cluster.admin().get("/api/v1/namespaces/argocd/events")["items"][0].is_object()
    });

    let template = with_override(cluster, argocd, "blog");
    assert_eq!(
        argocd.generate(&template)["spec"]["source"]["kustomize"]["images"][0],
        "registry.test/web:1.1"
    );
    assert_no_gap(&driftgate.settled_history());

    let report = driftgate.json(&["doctor"]);
    let complaints = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["level"] != "ok");
    // The Pod that was admitted has no node to run on.
    assert_eq!(
        complaints.map(|it| &it["check"]).collect::<Vec<_>>(),
        ["pods", "callers"],
        "{report:#}"
    );
    assert!(!driftgate.log().contains("forbidden"), "{}", driftgate.log());
}

/// Generates an Application, has the updater change its image, and returns its template.
pub fn with_override(cluster: &Cluster, argocd: &PlayedArgoCd, name: &str) -> Value {
    let mut template = PlayedArgoCd::application(name);
    template["metadata"]["annotations"] =
        json!({"argocd-image-updater.argoproj.io/image-list": "web=registry.test/web"});
    argocd.generate(&template);
    PlayedArgoCd::update_image(cluster, name, |spec| {
        spec["source"]["kustomize"] = json!({"images": ["registry.test/web:1.1"]});
    });
    template
}

/// What the ApplicationSet controller would send to an Application, as a dry run.
pub fn is_set_blocked(cluster: &Cluster, app: &str) -> bool {
    let change = json!({"metadata": {"labels": {"team": "new"}}});
    let reply = cluster
        .client(User::ApplicationSetController)
        .dry_run()
        .merge(&objects::application_path(app), &change);
    assert!(
        reply.is_success() || reply.text.contains("overrides.driftgate.io"),
        "{reply:?}"
    );
    !reply.is_success()
}

fn the_alerts_and_the_dashboard_name_real_metrics(driftgate: &Driftgate) {
    let files =
        ["alerts.yaml", "dashboard.json"].map(|file| fs::read_to_string(format!("{CHART}/files/{file}")).unwrap());
    let (text, scrape) = (files.concat(), driftgate.metrics().text);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // A family is left out of a scrape until it has a series.
    let only_on_occasion = [
        "driftgate_review_failures",
        "driftgate_watch_errors",
        "driftgate_rescues",
        "driftgate_notify_failing",
    ];
    for name in words.filter(|word| word.starts_with("driftgate_")) {
        let family = name.trim_end_matches("_total").trim_end_matches("_bucket");
        assert!(
            scrape.contains(&format!("# TYPE {family} ")) || only_on_occasion.contains(&family),
            "no metric {name}"
        );
    }
}

fn the_account_cannot_list_or_change_workloads(cluster: &Cluster) {
    for (verb, resource, namespace) in [
        ("list", "secrets", "driftgate"),
        ("watch", "deployments", "shop"),
        ("patch", "configmaps", "shop"),
        ("patch", "applications.argoproj.io", "shop"),
        ("patch", "mutatingwebhookconfigurations/another", "shop"),
    ] {
        let ask = [
            "auth",
            "can-i",
            verb,
            resource,
            "-n",
            namespace,
            "--as",
            User::Driftgate.name(),
        ];
        assert_eq!(
            cluster.kubectl(User::Admin, &ask).stdout.trim(),
            "no",
            "{verb} {resource} in {namespace}"
        );
    }
}

/// No kubelet is there to forward a port, so this ends where the API server would call one.
fn the_cli_looks_for_the_pod(cluster: &Cluster, driftgate: &Driftgate, pod: &Value) {
    let history = |kubeconfig| {
        let mut command = Command::new(driftgate.binary());
        run(command.env_clear().env("KUBECONFIG", kubeconfig).arg("history"), "").stderr
    };
    assert!(history(cluster.kubeconfig(User::Admin)).contains("no driftgate pod runs in the namespace driftgate"));
    let status = format!("{}/status", driftgate_e2e::ApiPath::api_path(pod));
    cluster
        .admin()
        .merge(&status, &json!({"status": {"phase": "Running"}}))
        .ok();
    assert!(history(cluster.kubeconfig(User::Admin)).contains("cannot forward a port to driftgate-0"));
    assert!(history(cluster.service_account_kubeconfig("driftgate", "driftgate")).contains("Role driftgate-reader"));
}

fn doctor_names_a_missing_permission(cluster: &Cluster, driftgate: &Driftgate) {
    let binding = "/apis/rbac.authorization.k8s.io/v1/namespaces/argocd/rolebindings/driftgate-applications";
    cluster.admin().delete(binding).ok();
    finding(
        driftgate,
        "permissions",
        "may not patch applications.argoproj.io in argocd",
    );
}

/// As when the Namespace is deleted with the release still in it.
fn nothing_fails_closed_without_the_namespaces_role(
    cluster: &Cluster,
    argocd: &PlayedArgoCd,
    mut driftgate: Driftgate,
) {
    with_override(cluster, argocd, "docs");
    driftgate.kill();
    assert!(is_set_blocked(cluster, "docs"));
    finding(&driftgate, "network", "no pod of driftgate is ready");
    cluster
        .admin()
        .delete("/apis/rbac.authorization.k8s.io/v1/namespaces/driftgate/roles/driftgate")
        .ok();
    until("the ApplicationSet to be let through", || {
        !is_set_blocked(cluster, "docs")
    });
}

#[test]
#[ignore = "needs real Argo CD"]
fn argocd_installs_it_and_self_heal_leaves_it_off() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start().with_controllers(&["garbagecollector"]);
        let (argocd, repo, ports) = (ArgoCd::on(&cluster).start(), Repo::init(), PodPorts::reserve());
        let folder = format!("{}/driftgate", repo.url().trim_start_matches("file://"));
        run(Command::new("cp").args(["-R", CHART, &folder]), "").ok();
        let mut values = ports.values();
        // Self-heal would undo a change to the Service.
        values["config"] = json!({"url": format!("https://{}", ports.webhook), "guard": "deny"});
        repo.write("driftgate/here.yaml", &values.to_string())
            .commit("Add driftgate");
        let mut app = objects::application("driftgate", &repo.url());
        app["spec"]["source"]["helm"] = json!({"valueFiles": ["here.yaml"]});
        app["spec"]["syncPolicy"] = json!({"automated": {"selfHeal": true, "prune": true}});
        app["metadata"]["finalizers"] = json!(["resources-finalizer.argocd.argoproj.io/background"]);
        cluster.ensure_namespace("driftgate");
        cluster.admin().create(&app).ok();
        let first_sync = argocd.wait_until_idle("driftgate", "Synced")["status"]["operationState"].take();

        let driftgate = driftgate_on(&cluster).start_pod(ports);
        // A new commit has the chart rendered again.
        repo.commit("Change nothing");
        let status = argocd.refresh("driftgate")["status"].take();
        assert_eq!(
            (&status["sync"]["status"], &status["operationState"]),
            (&json!("Synced"), &first_sync)
        );

        driftgate.cli(User::Admin, &["off", "--all"]).ok();
        cluster
            .client(User::Alice)
            .merge(DEPLOYMENT, &json!({"spec": {"replicas": 0}}))
            .ok();
        until("self-heal", || cluster.admin().get(DEPLOYMENT)["spec"]["replicas"] == 1);
        argocd.wait_until_idle("driftgate", "Synced");
        assert_eq!(entry_names(&cluster), [""; 0]);
        driftgate.cli(User::Admin, &["on"]).ok();
        assert_eq!(argocd.refresh("driftgate")["status"]["sync"]["status"], "Synced");

        cluster.admin().delete(&app).ok();
        until("the webhook configurations to go", || {
            CONFIGURATIONS.iter().all(|it| cluster.admin().find(*it).is_none())
        });
    });
}
