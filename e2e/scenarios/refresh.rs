//! Argo CD is told of the changes that it missed, and of no others.

use driftgate_e2e::objects::{self, REFRESH, application_path};
use driftgate_e2e::{
    Apply, ArgoCd, Checks, Cluster, Driftgate, Entry, Peer, PlayedArgoCd, Repo, User, check, until, with_peers,
};
use serde_json::{Value, json};

use crate::{driftgate_on, set_data};

fn settings(app: &str) -> Value {
    objects::config_map(app, "settings", &[("colour", "blue")])
}

#[test]
fn only_a_missed_change_is_signalled() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let [quiet, missed] = [
        ["synced", "extended", "rehearsed", "noticed"],
        ["edited", "deleted", "scaled", "crd"],
    ];
    let with_settings = || quiet.iter().chain(&missed[..2]);
    let web = objects::deployment("scaled", "web", "registry.test/web:1");
    let widgets = objects::crd("example.com", "v1", "Widget");
    with_settings().for_each(|app| argocd.create_app(app, &[&settings(app)]));
    argocd.create_app("scaled", &[&web]);
    argocd.create_app("crd", &[&widgets]);
    argocd.report("noticed", &[], &[&settings("noticed")]);

    let driftgate = driftgate_on(&cluster).start();
    for app in with_settings() {
        argocd.sync(app, &settings(app), Apply::ServerSide);
    }
    argocd.sync("scaled", &web, Apply::ServerSide);
    argocd.sync("crd", &widgets, Apply::ServerSide);

    let (alice, red) = (cluster.client(User::Alice), set_data("colour", "red"));
    argocd.sync(
        "synced",
        &objects::config_map("synced", "settings", &[("colour", "red")]),
        Apply::ServerSide,
    );
    alice
        .merge(&settings("extended"), &set_data("undeclared", "by hand"))
        .ok();
    alice.dry_run().merge(&settings("rehearsed"), &red).ok();
    alice.merge(&settings("noticed"), &red).ok();
    driftgate.stored_entry("the noticed edit", |entry| {
        entry.is_in_app("noticed") && entry.is_by(User::Alice)
    });

    alice.merge(&settings("edited"), &red).ok();
    alice.delete(&settings("deleted")).ok();
    cluster
        .kubectl(
            User::Alice,
            &["scale", "deployment/web", "--replicas=5", "--namespace=scaled"],
        )
        .ok();
    alice.delete(&widgets).ok();
    for app in missed {
        until(&format!("a refresh of {app}"), || argocd.is_refresh_requested(app));
        driftgate.entry(&format!("the refresh of {app}"), |it| {
            it.operation == "refresh" && it.is_in_app(app)
        });
    }

    // These writes came first, so a signal for any of them would have been sent by now.
    for app in quiet {
        assert!(!argocd.is_refresh_requested(app), "{app} was signalled without need");
    }
}

#[test]
fn signals_follow_the_modes_and_outlive_a_restart() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let apps = ["observed", "off", "hard", "unsynced", "barrier"];
    for app in apps {
        argocd.create_app(app, &[&settings(app)]);
    }
    let mut tenant = PlayedArgoCd::application("tenant");
    tenant["metadata"]["namespace"] = "tenant".into();
    tenant["status"] = json!({"sync": {"status": "Synced"}, "resources": [
        {"version": "v1", "kind": "ConfigMap", "namespace": "tenant", "name": "settings", "status": "Synced"},
    ]});
    cluster.ensure_namespace("tenant");
    cluster.admin().create(&tenant).ok();

    let scopes = "scopes: [{apps: observed, refresh: observe}, {apps: 'off', refresh: 'off'}]";
    let driftgate = driftgate_on(&cluster).config(scopes).start();
    for app in apps {
        argocd.sync(app, &settings(app), Apply::ServerSide);
    }
    argocd.sync("tenant_tenant", &settings("tenant"), Apply::ServerSide);

    let mut stage = Stage {
        driftgate,
        argocd,
        cluster,
    };
    let mut checks = Checks::default();
    check!(
        checks,
        stage.an_app_in_any_namespace_is_signalled(&tenant),
        stage.observe_and_off_write_nothing(),
        stage.a_pending_signal_and_a_spent_cap_outlive_a_crash()
    );
}

/// Argo CD 2.6.0 takes none of these steps by itself.
#[test]
#[ignore = "needs real Argo CD"]
fn a_real_multi_source_app_heals_and_follows_git() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).start();
        let mut driftgate = driftgate_on(&cluster).start();
        let (repo, values, settings) = (Repo::init(), Repo::init(), settings("shop"));
        repo.write_manifest("shop/settings.json", &settings)
            .commit("Add the settings");
        values.commit("Begin");
        let mut app = objects::application("shop", &repo.url());
        let values = json!({"repoURL": values.url(), "targetRevision": "main", "ref": "values"});
        app["spec"]["sources"] = json!([values, app["spec"]["source"].take()]);
        app["spec"]["syncPolicy"]["automated"]["selfHeal"] = true.into();
        cluster.ensure_namespace("shop");
        cluster.admin().create(&app).ok();

        let alice = cluster.client(User::Alice);
        let becomes = |colour: &str| until(colour, || alice.get(&settings)["data"]["colour"] == colour);
        for _ in 0..2 {
            argocd.wait_until_idle("shop", "Synced");
            alice.merge(&settings, &set_data("colour", "red")).ok();
            becomes("blue");
        }
        argocd.wait_until_idle("shop", "Synced");
        driftgate.stop();
        let _with_timer = driftgate_on(&cluster).config("refresh: {every: 10s}").start();
        let green = objects::config_map("shop", "settings", &[("colour", "green")]);
        repo.write_manifest("shop/settings.json", &green).commit("Go green");
        becomes("green");
    });
}

struct Stage {
    driftgate: Driftgate,
    argocd: PlayedArgoCd,
    cluster: Cluster,
}

impl Stage {
    fn edit(&self, app: &str) {
        self.cluster
            .client(User::Alice)
            .merge(&settings(app), &set_data("colour", "red"))
            .ok();
    }

    fn signals(&self, app: &str) -> Vec<Entry> {
        let history = self.driftgate.history(&["--app", app]);
        history
            .into_iter()
            .filter(|entry| entry.operation == "refresh")
            .collect()
    }

    fn await_signal(&self, app: &str) {
        until(&format!("a refresh of {app}"), || self.argocd.is_refresh_requested(app));
    }

    fn an_app_in_any_namespace_is_signalled(&self, tenant: &Value) {
        self.edit("tenant");
        until("the tenant's refresh", || {
            self.cluster.admin().get(tenant)["metadata"]["annotations"][REFRESH] == "normal"
        });
    }

    fn observe_and_off_write_nothing(&self) {
        self.edit("off");
        self.edit("observed");
        let entry = self.driftgate.entry("the observation", |it| {
            it.operation == "refresh" && it.is_in_app("observed")
        });
        assert_eq!(entry.rest["observed"], true);
        assert!(!self.argocd.is_refresh_requested("observed") && !self.argocd.is_refresh_requested("off"));
        assert!(self.signals("off").is_empty());
    }

    fn a_pending_signal_and_a_spent_cap_outlive_a_crash(&mut self) {
        // Somebody's hard refresh holds this signal back.
        let hard = json!({"metadata": {"annotations": {REFRESH: "hard"}}});
        self.cluster
            .client(User::ArgoCdServer)
            .merge(&application_path("hard"), &hard)
            .ok();
        self.edit("hard");

        let (unsynced, now) = (
            settings("unsynced"),
            jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
        );
        self.argocd.report("unsynced", &[], &[&unsynced]);
        let state = json!({"phase": "Succeeded", "startedAt": now, "finishedAt": now, "operation": {"sync": {}}});
        let finished = json!({"status": {"operationState": state}});
        self.cluster
            .client(User::ArgoCd)
            .merge(&application_path("unsynced"), &finished)
            .ok();
        for count in 1..=2 {
            until("a signal after the sync", || self.signals("unsynced").len() == count);
            self.argocd.report("unsynced", &[], &[&unsynced]);
        }
        assert_eq!(self.argocd.app("hard")["metadata"]["annotations"][REFRESH], "hard");

        self.driftgate.kill();
        self.argocd.report("hard", &[&settings("hard")], &[]);
        self.driftgate.start_again();
        self.await_signal("hard");

        // A change's second signal is due later than a third one for the sync would be.
        self.edit("barrier");
        self.await_signal("barrier");
        self.argocd.report("barrier", &[&settings("barrier")], &[]);
        self.await_signal("barrier");
        assert!(
            !self.argocd.is_refresh_requested("unsynced"),
            "the restart reset the cap"
        );
    }
}
