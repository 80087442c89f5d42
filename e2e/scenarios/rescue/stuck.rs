//! Syncs that wait, and syncs that were refused, on real Argo CD. The test plays the Deployment controller.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use driftgate_e2e::{ArgoCd, Checks, Cluster, Peer, Repo, User, check, objects, until, with_peers};
use serde_json::{Value, json};

use super::{Stage, account, rescues, settings, state};
use crate::driftgate_on;

const STALL: Duration = Duration::from_secs(3);

#[test]
#[ignore = "needs real Argo CD"]
fn a_stuck_sync_gets_its_fix_and_no_other_is_terminated() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).with_api_server().start();
        let driftgate = driftgate_on(&cluster)
            .flag(format!("--argocd-url={}", argocd.api_url()))
            .config("rescue: {stall: 3s}")
            .start();
        let stage = Stage {
            driftgate,
            argocd,
            cluster,
        };
        let mut checks = Checks::default();
        check!(
            checks,
            stage.a_fix_overtakes_a_wave_but_an_unrelated_commit_does_not(),
            stage.a_persons_sync_keeps_waiting(),
            stage.frequent_commits_let_a_sync_finish(),
            stage.a_commit_during_a_sync_is_deployed(),
            stage.a_sync_starts_again_when_the_project_permits_it_or_the_crd_comes(),
            stage.a_hook_is_terminated_only_if_asked()
        );
    });
}

fn web(app: &str, image: &str) -> Value {
    objects::deployment(app, "web", image)
}

/// Commits a Deployment, and a ConfigMap in a later wave.
fn commit(repo: &Repo, app: &str, image: &str, colour: &str) -> String {
    let mut later = objects::config_map(app, "settings", &[("colour", colour)]);
    later["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-wave": "1"});
    repo.write_manifest(&format!("{app}/web.json"), &web(app, image))
        .write_manifest(&format!("{app}/settings.json"), &later)
        .commit("Change the app")
}

impl Stage {
    fn wait_until_waiting(&self, app: &str) -> Value {
        self.argocd.wait_for(app, "to wait", |app| {
            state(app)["message"]
                .as_str()
                .is_some_and(|message| message.starts_with("waiting for"))
        })
    }

    fn finish_rollout(&self, app: &str) {
        let generation = &self.cluster.admin().get(&web(app, ""))["metadata"]["generation"];
        let status = json!({
            "observedGeneration": generation,
            "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
        });
        let path = format!("/apis/apps/v1/namespaces/{app}/deployments/web/status");
        self.cluster.admin().merge(&path, &json!({"status": status})).ok();
    }

    fn wait_for_image(&self, app: &str, image: &str) {
        until(&format!("{app} to run {image}"), || {
            self.cluster.admin().get(&web(app, ""))["spec"]["template"]["spec"]["containers"][0]["image"] == image
        });
    }

    #[track_caller]
    fn assert_keeps_waiting(&self, app: &str, waiting: &Value) {
        self.argocd.refresh(app);
        sleep(STALL * 3);
        let now = self.argocd.app(app);
        assert_eq!(state(&now)["phase"], "Running");
        assert_eq!(state(&now)["startedAt"], state(waiting)["startedAt"]);
        assert!(rescues(&self.driftgate, app).is_empty());
    }

    #[track_caller]
    fn assert_explains(&self, app: &str, words: &str) {
        let explained = self.driftgate.json(&["explain", app])["notes"].to_string();
        assert!(explained.contains(words), "{explained}");
    }

    fn a_fix_overtakes_a_wave_but_an_unrelated_commit_does_not(&self) {
        let repo = Repo::init();
        commit(&repo, "wave", "web:typo", "blue");
        self.create("wave", &repo, 5, |_| {});
        let waiting = self.wait_until_waiting("wave");
        commit(&repo, "wave", "web:typo", "red");
        self.assert_keeps_waiting("wave", &waiting);
        self.assert_explains("wave", "does not change what it waits for");

        commit(&repo, "wave", "web:1", "red");
        self.argocd.refresh("wave");
        self.wait_for_image("wave", "web:1");
        assert!(account(&self.driftgate, "wave").contains("Deployment wave/web"));
        self.finish_rollout("wave");
        self.argocd.wait_until_idle("wave", "Synced");
        assert_eq!(rescues(&self.driftgate, "wave").len(), 1);
    }

    fn a_persons_sync_keeps_waiting(&self) {
        let repo = Repo::init();
        commit(&repo, "manual", "web:typo", "blue");
        self.create("manual", &repo, 5, |spec| spec["syncPolicy"] = json!({}));
        self.argocd.wait_until_idle("manual", "OutOfSync");
        let operation = json!({"initiatedBy": {"username": User::Alice.name()}, "sync": {}});
        self.patch(
            "manual",
            &json!({"operation": operation, "spec": {"syncPolicy": {"automated": {}}}}),
        );
        let waiting = self.wait_until_waiting("manual");
        commit(&repo, "manual", "web:1", "blue");
        self.assert_keeps_waiting("manual", &waiting);
        self.assert_explains("manual", "auto-sync did not start this one");
    }

    /// In proportion to the default stall, this is a commit every 20 s and a rollout of 100 s.
    fn frequent_commits_let_a_sync_finish(&self) {
        const ROLLOUT: Duration = Duration::from_secs(10);
        let repo = Repo::init();
        commit(&repo, "busy", "web:0", "blue");
        self.create("busy", &repo, 5, |_| {});
        self.wait_until_waiting("busy");
        let mut rollout = (Value::Null, Instant::now());
        let has_finished = (1..60).any(|tag| {
            commit(&repo, "busy", &format!("web:{tag}"), "blue");
            let app = self.argocd.refresh("busy");
            let generation = self.cluster.admin().get(&web("busy", ""))["metadata"]["generation"].take();
            if generation != rollout.0 {
                rollout = (generation, Instant::now());
            } else if rollout.1.elapsed() >= ROLLOUT {
                self.finish_rollout("busy");
            }
            sleep(STALL * 2 / 3);
            app["status"]["history"].is_array()
        });
        assert!(has_finished);
        assert!(!rescues(&self.driftgate, "busy").is_empty());
    }

    /// Argo CD 3.1.8 alone never deploys it.
    fn a_commit_during_a_sync_is_deployed(&self) {
        let repo = Repo::init();
        commit(&repo, "paths", "web:1", "blue");
        self.cluster.ensure_namespace("paths");
        let mut app = objects::application("paths", &repo.url());
        app["metadata"]["annotations"] = json!({"argocd.argoproj.io/manifest-generate-paths": "."});
        self.cluster.admin().create(&app).ok();
        self.wait_until_waiting("paths");
        commit(&repo, "paths", "web:1", "red");
        self.argocd.refresh("paths");
        self.finish_rollout("paths");
        until("the commit to be deployed", || {
            let live = self.cluster.admin().find(&settings("paths", "settings"));
            live.is_some_and(|live| live["data"]["colour"] == "red")
        });
    }

    fn a_sync_starts_again_when_the_project_permits_it_or_the_crd_comes(&self) {
        let admin = self.cluster.admin();
        let mut project = objects::project("narrow");
        project["spec"]["namespaceResourceBlacklist"] = json!([{"group": "", "kind": "ConfigMap"}]);
        admin.create(&project).ok();
        let repo = Repo::init();
        repo.write_manifest("listed/settings.json", &settings("listed", "settings"))
            .write_manifest(
                "custom/w.json",
                &json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}),
            )
            .commit("Add two apps");
        self.create("listed", &repo, 0, |spec| spec["project"] = "narrow".into());
        self.create("custom", &repo, 0, |_| {});
        for (app, words) in [
            ("listed", "when the project's lists change"),
            ("custom", "when the CRD is there"),
        ] {
            self.wait_for_phase(app, "Failed");
            self.assert_explains(app, words);
        }

        admin
            .merge(&project, &json!({"spec": {"namespaceResourceBlacklist": null}}))
            .ok();
        self.cluster.install_crd(&objects::crd("example.com", "v1", "Widget"));
        for (app, words) in [
            ("listed", "the project narrow has changed"),
            ("custom", "the missing CRD has come"),
        ] {
            self.wait_for_phase(app, "Succeeded");
            assert!(account(&self.driftgate, app).contains(words));
        }
    }

    fn a_hook_is_terminated_only_if_asked(&self) {
        let repo = Repo::init();
        let commit_hook = |image: &str| {
            let pod = json!({"restartPolicy": "Never", "containers": [{"name": "migrate", "image": image}]});
            let metadata = json!({"name": "migrate", "annotations": {"argocd.argoproj.io/hook": "PreSync"}});
            let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}});
            repo.write_manifest("hook/migrate.json", &job)
                .write_manifest("hook/settings.json", &settings("hook", "settings"))
                .commit("Change the hook")
        };
        commit_hook("migrate:typo");
        self.create("hook", &repo, 5, |_| {});
        let waiting = self.wait_until_waiting("hook");
        let fix = commit_hook("migrate:1");
        self.assert_keeps_waiting("hook", &waiting);
        self.assert_explains("hook", "rescue.hooks");

        fs::write(
            self.driftgate.dir().join("config.yaml"),
            "rescue: {stall: 3s, hooks: true}",
        )
        .unwrap();
        assert!(account(&self.driftgate, "hook").contains("the hook Job hook/migrate"));
        self.argocd.wait_for("hook", "to sync the fix", |app| {
            state(app)["operation"]["sync"]["revision"] == *fix
        });
    }
}
