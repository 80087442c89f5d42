//! A rollback in Argo CD's UI holds under each kind of owner, until the next commit.

use driftgate_e2e::{ArgoCd, Checks, Cluster, Driftgate, Http, Peer, Repo, User, objects, until, with_peers};
use serde_json::{Value, json};

use super::{commit_colour, has_auto_sync, self_healing, settings, wait_quietly};
use crate::driftgate_on;

/// The last two are the steps of one RollingSync.
const APPS: [&str; 4] = ["generated", "child", "first", "second"];

struct Stage {
    driftgate: Driftgate,
    argocd: ArgoCd,
    repo: Repo,
    cluster: Cluster,
}

#[test]
#[ignore = "needs real Argo CD"]
fn a_rollback_holds_until_the_next_commit() {
    with_peers(&[Peer::ArgoCd], || {
        let mut stage = Stage::new();
        stage.deploy("bad");
        for app in APPS {
            stage.roll_back_as_the_ui_does(app);
        }
        stage.wait_for_colour("good");
        wait_quietly();
        stage.driftgate.kill();
        wait_quietly();
        stage.driftgate.start_again();
        for app in APPS.into_iter().chain(["root"]) {
            stage.argocd.refresh(app);
        }
        wait_quietly();

        let mut checks = Checks::default();
        for app in APPS {
            checks.run(app, || stage.assert_rolled_back(app));
        }
        checks.run("the parent is at rest", || {
            let root = stage.argocd.app("root");
            assert_eq!(root["status"]["sync"]["status"], "Synced");
            assert_eq!(stage.driftgate.json(&["explain", "root"])["resources"], json!([]));
        });
        assert_eq!(stage.driftgate.json(&["drift"]), json!([]));

        stage.deploy("fixed");
        assert!(
            ["generated", "child"]
                .iter()
                .all(|app| has_auto_sync(&stage.argocd.app(app)))
        );
        let status = stage.driftgate.json(&["status", "--no-survey"]);
        assert!(
            status.as_array().unwrap().iter().all(|app| app["paused"] == false),
            "{status:#}"
        );
    });
}

fn rolling_set(repo: &Repo) -> Value {
    let mut template = self_healing("{{name}}", repo);
    template["metadata"]["labels"] = json!({"step": "{{name}}"});
    let mut set = objects::application_set(&template);
    let step = |name| json!({"matchExpressions": [{"key": "step", "operator": "In", "values": [name]}]});
    set["metadata"]["name"] = "rolling".into();
    set["spec"]["generators"] = json!([{"list": {"elements": [{"name": "first"}, {"name": "second"}]}}]);
    set["spec"]["strategy"] = json!({"type": "RollingSync", "rollingSync": {"steps": [step("first"), step("second")]}});
    set
}

impl Stage {
    fn new() -> Self {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).with_application_sets().with_api_server().start();
        let driftgate = driftgate_on(&cluster).start();
        let repo = Repo::init();
        repo.write_manifest("root/child.json", &self_healing("child", &repo));
        commit_colour(&repo, &APPS, "good");
        for app in APPS {
            cluster.ensure_namespace(app);
        }
        let mut root = self_healing("root", &repo);
        root["spec"]["destination"]["namespace"] = "argocd".into();
        for owner in [
            root,
            objects::application_set(&self_healing("generated", &repo)),
            rolling_set(&repo),
        ] {
            cluster.admin().apply(&owner).ok();
        }
        let stage = Self {
            driftgate,
            argocd,
            repo,
            cluster,
        };
        stage.wait_for_colour("good");
        stage
    }

    fn colour(&self, app: &str) -> Value {
        self.cluster.admin().find(&settings(app, "")).unwrap_or_default()["data"]["colour"].take()
    }

    fn wait_for_colour(&self, colour: &str) {
        for app in APPS {
            until(&format!("{app} to be {colour}"), || self.colour(app) == colour);
            self.argocd
                .wait_for(app, "to finish its sync", |app| app["operation"].is_null());
        }
    }

    fn deploy(&self, colour: &str) {
        commit_colour(&self.repo, &APPS, colour);
        for app in APPS {
            self.argocd.refresh(app);
        }
        self.wait_for_colour(colour);
        for app in APPS {
            self.argocd.wait_until_idle(app, "Synced");
        }
        // RollingSync asks for more syncs until it has seen both steps healthy, and a rollback is refused during one.
        until("the rollout to end", || {
            self.argocd.refresh("second");
            let set = self.cluster.admin().get(&rolling_set(&self.repo));
            let steps = set["status"]["applicationStatus"].as_array().unwrap();
            steps.iter().all(|step| step["status"] == "Healthy") && self.argocd.app("second")["operation"].is_null()
        });
    }

    /// Argo CD 3.1's button removes the policy, and later ones switch it off.
    fn roll_back_as_the_ui_does(&self, name: &str) {
        let api = Http::new(self.argocd.api_url());
        let path = format!("/api/v1/applications/{name}");
        let mut app = api.get(&path).ok();
        let version = api.get("/api/version").ok();
        if version["Version"].as_str().unwrap().starts_with("v3.1.") {
            app["spec"]["syncPolicy"]["automated"] = Value::Null;
        } else {
            app["spec"]["syncPolicy"]["automated"]["enabled"] = false.into();
        }
        api.send("PUT", &path, Some(("application/json", &app.to_string())))
            .ok();
        let first = json!({"id": app["status"]["history"][0]["id"]});
        api.post_json(&format!("{path}/rollback"), &first.to_string()).ok();
    }

    fn assert_rolled_back(&self, app: &str) {
        assert_eq!(self.colour(app), "good");
        let explained = self.driftgate.cli(User::Alice, &["explain", app]).ok();
        assert!(
            explained.contains("was rolled back") && explained.contains("paused"),
            "{explained}"
        );
        assert!(!explained.contains("Sync the app"), "{explained}");
        let events = self.cluster.admin().get("/api/v1/namespaces/argocd/events");
        let tells_how_long = |event: &Value| {
            event["involvedObject"]["name"] == app
                && event["reason"] == "Pause"
                && event["message"].as_str().unwrap().contains("until git moves past")
        };
        assert!(events["items"].as_array().unwrap().iter().any(tells_how_long));
    }
}
