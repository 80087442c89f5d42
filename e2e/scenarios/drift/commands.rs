//! `strict`, `guard.allow` and the commands that read or undo open drift.

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, PlayedArgoCd, User, check, objects, until, until_some};
use serde_json::{Value, json};

use super::{assert_denied, drift_like, has_all_of};
use crate::{driftgate_on, set_data};

const CONFIG: &str = "
guard:
  link: https://wiki.example.com/hotfixes
scopes:
  - apps: bank
    guard: {mode: strict, allow: [{users: 'system:serviceaccount:*', kinds: configmaps, paths: data.token}]}";

struct Stage {
    driftgate: Driftgate,
    argocd: PlayedArgoCd,
    cluster: Cluster,
}

fn service(app: &str, name: &str) -> Value {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": app, "name": name}, "spec": spec})
}

/// Git leaves its replicas to the default.
fn deployment(app: &str, name: &str) -> Value {
    let mut web = objects::deployment(app, name, "web:1");
    web["spec"].as_object_mut().unwrap().remove("replicas");
    web
}

fn settings(app: &str) -> Value {
    objects::config_map(app, "settings", &[("colour", "blue"), ("token", "1")])
}

#[test]
fn drift_is_listed_refused_and_undone() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    for (app, how) in [
        ("client", Apply::ClientSide),
        ("server", Apply::ServerSide),
        ("bank", Apply::ServerSide),
        ("old", Apply::ClientSide),
    ] {
        let manifests = [service(app, "web"), deployment(app, "web"), settings(app)];
        argocd.create_app(app, &Vec::from_iter(&manifests));
        for manifest in &manifests {
            argocd.sync(app, manifest, how);
        }
    }
    // More objects than an explanation reads at once.
    let many: Vec<_> = (0..20)
        .map(|number| objects::config_map("many", &format!("cm-{number}"), &[]))
        .collect();
    argocd.create_app("many", &Vec::from_iter(&many));
    let before_install = cluster.client(User::Alice).manager("kubectl-edit");
    before_install
        .merge(
            &service("old", "web"),
            &json!({"spec": {"selector": {"track": "canary"}}}),
        )
        .ok();
    let of_helm = json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": {"meta.helm.sh/release-name": "old"}});
    before_install
        .merge(&settings("old"), &json!({"metadata": of_helm}))
        .ok();
    let stage = Stage {
        driftgate: driftgate_on(&cluster).config(CONFIG).start(),
        argocd,
        cluster,
    };

    for manifest in &many {
        stage.argocd.sync("many", manifest, Apply::ServerSide);
    }

    let mut checks = Checks::default();
    for app in ["client", "server"] {
        checks.run(&format!("what_argocd_never_heals_is_reverted, {app}-side"), || {
            stage.what_argocd_never_heals_is_reverted(app);
        });
    }
    check!(
        checks,
        stage.strict_refuses_what_git_lacks(),
        stage.a_rule_lets_an_operator_through(),
        stage.would_deny_names_the_operator_and_its_rule(),
        stage.status_surveys_what_came_before(),
        stage.a_mistyped_name_is_no_clean_bill()
    );
}

impl Stage {
    fn kubectl(&self, app: &str, words: &str) -> driftgate_e2e::Output {
        let words: Vec<_> = words.split(' ').chain(["-n", app]).collect();
        self.cluster.kubectl(User::Alice, &words)
    }

    fn open_gauge(&self) -> f64 {
        self.driftgate
            .metrics()
            .sum("driftgate_open_drift", &[("project", "default")])
    }

    fn what_argocd_never_heals_is_reverted(&self, app: &str) {
        let specs =
            || [service(app, "web"), deployment(app, "web")].map(|it| self.cluster.admin().get(&it)["spec"].take());
        let from_git = specs();
        let edits = [
            r#"patch svc web -p {"spec":{"type":"LoadBalancer"}}"#,
            r#"patch svc web -p {"spec":{"selector":{"track":"none"}}}"#,
            r#"patch deploy web -p {"spec":{"template":{"spec":{"containers":[{"name":"web","command":["sleep"]}]}}}}"#,
            "scale deploy/web --replicas=0",
        ];
        for edit in edits {
            self.kubectl(app, edit).ok();
        }
        let paths = [
            "spec.type",
            "spec.selector.track",
            "spec.template.spec.containers[name=web].command",
            "spec.replicas",
        ];
        // The very first answer has the last edit.
        assert_eq!(
            self.driftgate.json(&["drift", app]).as_array().unwrap().len(),
            paths.len()
        );
        for path in paths {
            drift_like(&self.driftgate, app, &json!({"path": path, "git": null, "ended": null}));
        }
        until("the gauge to count them", || (self.open_gauge() - 4.0).abs() < 0.5);
        let blamed = self.driftgate.cli(User::Alice, &["blame", "svc/web", "-n", app]).ok();
        assert!(
            blamed
                .lines()
                .any(|line| line.contains("added") && line.contains("type: LoadBalancer")),
            "{blamed}"
        );

        let edited = specs();
        let plan = self.driftgate.cli(User::Alice, &["revert", app]).ok();
        assert!(plan.contains("Nothing was written") && specs() == edited, "{plan}");
        self.driftgate.cli(User::Alice, &["revert", app, "--yes"]).ok();
        assert_eq!(specs(), from_git);
        until("the drift to end", || self.driftgate.json(&["drift", app]) == json!([]));
    }

    fn strict_refuses_what_git_lacks(&self) {
        let alice = self.cluster.client(User::Alice);
        let refusal = alice.merge(&settings("bank"), &set_data("extra", "1"));
        assert_denied(&refusal);
        assert!(
            refusal.text.contains("See https://wiki.example.com/hotfixes"),
            "{refusal:?}"
        );
        assert!(
            self.kubectl("bank", "scale deploy/web --replicas=0")
                .stderr
                .contains("strict")
        );
        assert!(
            self.kubectl("bank", "delete namespace bank")
                .stderr
                .contains("3 objects")
        );

        let ui = self.cluster.client(User::ArgoCdServer);
        let app = objects::application_path("bank");
        assert_denied(&ui.merge(&app, &json!({"spec": {"source": {"kustomize": {"images": ["web:2"]}}}})));
        assert_denied(&ui.merge(&app, &json!({"operation": {"sync": {"manifests": ["{}"]}}})));
        ui.merge(&app, &json!({"operation": {"sync": {}}})).ok();
        self.kubectl("bank", "rollout restart deploy/web").ok();
        self.argocd.sync("bank", &settings("bank"), Apply::ServerSide);
    }

    fn a_rule_lets_an_operator_through(&self) {
        let operator = self.cluster.client(User::Operator);
        assert_denied(&operator.merge(&settings("bank"), &set_data("colour", "red")));
        operator.merge(&settings("bank"), &set_data("token", "2")).ok();
        let entry = self
            .driftgate
            .stored_entry("the token", |entry| entry.is_by(User::Operator));
        assert!(
            !entry.drift && self.driftgate.json(&["drift", "bank"]) == json!([]),
            "{entry:#?}"
        );
    }

    fn would_deny_names_the_operator_and_its_rule(&self) {
        self.cluster
            .client(User::Operator)
            .merge(&settings("client"), &set_data("token", "2"))
            .ok();
        let summary = until_some("the operator's write", || {
            Some(self.driftgate.json(&["drift", "client", "--would-deny"]))
                .filter(|summary| summary["allow"] != json!([]))
        });
        let rule = json!({"users": [User::Operator.name()], "kinds": ["ConfigMap"], "paths": ["data.token"]});
        assert_eq!(summary["allow"], json!([rule]));
        let scale =
            json!({"user": User::Alice.name(), "path": "spec.replicas", "mode": "strict", "writes": 1, "person": true});
        assert!(
            summary["rows"]
                .as_array()
                .unwrap()
                .iter()
                .any(|row| has_all_of(row, &scale)),
            "{summary:#}"
        );
    }

    fn status_surveys_what_came_before(&self) {
        let status = self.driftgate.json(&["status"]);
        let of = |app: &str| status.as_array().unwrap().iter().find(|it| it["app"] == app).unwrap();
        assert_eq!(of("argocd/bank")["guard"], "strict");
        assert_eq!(of("argocd/many")["survey"], json!({"findings": [], "errors": []}));
        assert_eq!(self.driftgate.json(&["explain", "many"])["notes"], json!([]));
        let findings = of("argocd/old")["survey"]["findings"].as_array().unwrap();
        let paths: Vec<_> = findings.iter().map(|finding| &finding["path"]).collect();
        assert_eq!(paths, ["spec.selector.track"], "{status:#}");
        for command in ["explain", "repair"] {
            let said = self.driftgate.cli(User::Alice, &[command, "old"]).ok();
            assert!(said.contains("spec.selector.track"), "{command}: {said}");
        }
        let text = self.driftgate.cli(User::Alice, &["status"]).ok();
        assert!(
            text.contains("spec.selector.track") && text.contains("Argo CD token"),
            "{text}"
        );
    }

    fn a_mistyped_name_is_no_clean_bill(&self) {
        for words in [
            &["drift", "bnak"][..],
            &["drift", "--project=prdo"],
            &["revert", "bnak"],
        ] {
            let output = self.driftgate.cli(User::Alice, words);
            assert!(
                !output.status.success() && output.stderr.contains("there is no"),
                "{output:?}"
            );
        }
    }
}
