//! Changing the config file of a driftgate that runs.

use std::fs;

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, PlayedArgoCd, Postgres, User, check, objects, until};
use serde_json::{Value, json};

use crate::registration::finding;
use crate::{assert_no_gap, driftgate_on, set_data, sets};

struct Stage {
    cluster: Cluster,
    driftgate: Driftgate,
    map: Value,
}

impl Stage {
    fn write(&self, text: &str) {
        fs::write(self.driftgate.dir().join("config.yaml"), text).unwrap();
    }

    /// Returns once the webhook and the sidecar both have it.
    fn reload(&self, text: &str) {
        let reloads = || self.driftgate.log().matches("reloaded the settings").count();
        let before = reloads();
        self.write(text);
        until("both processes to reload", || reloads() == before + 2);
    }

    fn is_denied(&self, user: User) -> bool {
        self.cluster
            .client(user)
            .dry_run()
            .merge(&self.map, &set_data("colour", "pink"))
            .status
            == 403
    }

    fn failing(&self) -> f64 {
        self.driftgate.metrics().sum("driftgate_config_reload_failing", &[])
    }
}

#[test]
fn settings_change_without_a_restart() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let map = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&map]);
    let driftgate = driftgate_on(&cluster).split().config("# Nothing yet\n").start();
    argocd.sync("shop", &map, Apply::ClientSide);
    let mut stage = Stage {
        cluster,
        driftgate,
        map,
    };

    let mut checks = Checks::default();
    check!(
        checks,
        assert!(finding(&stage.driftgate, "settings", "the config file is empty")),
        a_scope_comes_into_force_and_is_recorded(&stage),
        a_bad_file_keeps_the_last_good_settings(&stage),
        new_writers_reach_the_registration(&stage),
        redaction_and_the_cures_follow(&stage, &argocd),
        assert_no_gap(&stage.driftgate.settled_history()),
        what_needs_a_restart_is_named_and_then_recorded(&mut stage),
        from_sigterm_on_each_connection_is_closed(&mut stage),
        retention_follows(&stage)
    );
}

#[test]
fn doctor_names_a_replica_with_other_settings() {
    let cluster = Cluster::start();
    PlayedArgoCd::install(&cluster);
    let postgres = Postgres::start();
    let replica = |config| driftgate_on(&cluster).ledger(postgres.url()).config(config);
    let first = replica("guard: deny").start();
    let second = replica("guard: warn").spawn();
    finding(&first, "settings", "webhooks with other settings than the sidecar: 1");
    fs::write(second.dir().join("config.yaml"), "guard: deny").unwrap();
    until("the two to agree", || {
        first
            .cli(User::Admin, &["doctor"])
            .stdout
            .contains("guard: deny; scopes: 0")
    });
}

fn a_scope_comes_into_force_and_is_recorded(stage: &Stage) {
    assert!(!stage.is_denied(User::Alice));
    stage.reload("scopes: [{apps: shpo, guard: audit}, {namespaces: shop, guard: deny}]");
    assert!(stage.is_denied(User::Alice));
    let entry = stage
        .driftgate
        .stored_entry("the change", |entry| entry.object.kind == "Settings");
    assert_eq!((entry.changes.len(), &entry.changes[0].before), (1, &json!([])));
    assert_eq!(stage.driftgate.history(&["settings.driftgate.io"]).len(), 1);
    assert_eq!(entry.changes[0].after[0], json!({"apps": ["shpo"], "guard": "audit"}));
    finding(&stage.driftgate, "settings", "scopes[0] matches no Application");
    assert!(!stage.driftgate.cli(User::Admin, &["doctor"]).ok().contains("scopes[1]"));
}

fn a_bad_file_keeps_the_last_good_settings(stage: &Stage) {
    for (text, words) in [
        (Some("gaurd: audit"), "did you mean `guard`"),
        (Some("guard: [audit"), "not YAML"),
        (Some(""), "it is empty"),
        (None, "No such file"),
    ] {
        match text {
            Some(text) => stage.write(text),
            None => fs::remove_file(stage.driftgate.dir().join("config.yaml")).unwrap(),
        }
        finding(&stage.driftgate, "settings", words);
        stage.driftgate.entry("the refusal", |entry| {
            entry.outcome == "denied" && entry.rest["message"].as_str().unwrap().contains(words)
        });
        assert!(stage.is_denied(User::Alice) && stage.failing() > 1.0);
    }
    stage.reload("guard: deny");
    until("the metric to clear", || stage.failing() < 1.0);
}

fn new_writers_reach_the_registration(stage: &Stage) {
    assert!(stage.is_denied(User::Operator));
    let trusted = [User::ArgoCd.name(), User::Operator.name()];
    stage.reload(&json!({"guard": "deny", "writers": {"argocd": trusted}}).to_string());
    assert!(!stage.is_denied(User::Operator));
    until("its writes to be sent for mutation", || {
        let path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/driftgate";
        stage.cluster.admin().get(path).to_string().contains("widget-operator")
    });
}

fn redaction_and_the_cures_follow(stage: &Stage, argocd: &PlayedArgoCd) {
    stage.reload("{redact: {names: colour}, refresh: observe}");
    let alice = stage.cluster.client(User::Alice);
    alice.merge(&stage.map, &set_data("colour", "red")).ok();
    stage
        .driftgate
        .stored_entry("the hidden edit", |entry| sets(entry, "data.colour", "(redacted)"));
    let refresh = stage
        .driftgate
        .stored_entry("a refresh", |entry| entry.operation == "refresh");
    assert!(refresh.rest["observed"] == true && !argocd.is_refresh_requested("shop"));
}

fn what_needs_a_restart_is_named_and_then_recorded(stage: &mut Stage) {
    stage.reload("{guard: deny, shutdownDelay: 4s}");
    assert!(stage.is_denied(User::Alice));
    finding(&stage.driftgate, "settings", "not in force: shutdownDelay");
    stage.driftgate.restart();
    let entry = stage
        .driftgate
        .stored_entry("the change", |entry| sets(entry, "shutdownDelay", "4s"));
    assert_eq!(entry.changes.len(), 1, "{entry}");
}

fn from_sigterm_on_each_connection_is_closed(stage: &mut Stage) {
    let webhook = stage.driftgate.webhook();
    let review = crate::review_of_create(&objects::config_map("shop", "other", &[])).to_string();
    let is_closed = || webhook.post_json("/validate", &review).header("connection") == Some("close");
    assert!(!is_closed());
    std::thread::scope(|scope| {
        scope.spawn(|| stage.driftgate.process("webhook").terminate());
        until("an answer that closes its connection", is_closed);
    });
    stage.driftgate.start_again();
}

fn retention_follows(stage: &Stage) {
    stage.reload("{ledger: {retention: 1s}, shutdownDelay: 4s}");
    until("Alice's edit to be forgotten", || {
        !stage
            .driftgate
            .history(&[])
            .iter()
            .any(|entry| entry.is_by(User::Alice))
    });
}
