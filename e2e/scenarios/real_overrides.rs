//! Overrides against the real ApplicationSet controller and Image Updater. Skipped unless the environment names them.

use std::thread::sleep;
use std::time::Duration;

use driftgate_e2e::{ArgoCd, Cluster, Driftgate, ImageUpdater, Peer, Repo, User, objects, until, with_peers};
use serde_json::{Value, json};

use crate::driftgate_on;

const APPS: [&str; 3] = ["plain", "chart", "several"];
/// Several of Image Updater's polls. That nothing happens can only be watched for.
const QUIET_PERIOD: Duration = Duration::from_secs(8);
const TEN_POLLS: Duration = Duration::from_secs(24);

struct Stage {
    driftgate: Driftgate,
    updater: ImageUpdater,
    argocd: ArgoCd,
    repo: Repo,
    cluster: Cluster,
}

#[test]
#[ignore = "needs real Argo CD and Image Updater"]
fn image_updater_and_application_sets_settle() {
    with_peers(&[Peer::ArgoCd, Peer::ImageUpdater], || {
        let mut stage = Stage::new();
        for name in APPS {
            stage
                .cluster
                .admin()
                .apply(&objects::application_set(&stage.template(name)))
                .ok();
        }
        stage.roll_out(&APPS, "1.0.0");
        stage.updater.start();
        stage.roll_out(&APPS, "1.1.0");
        stage.assert_at_rest(&APPS, 2);

        stage.driftgate.kill();
        syncs_finish_and_no_image_rolls_back_while_driftgate_is_down(&stage);
        stage.driftgate.start_again();
        for name in APPS {
            stage.argocd.wait_for(name, "to get its label", |app| {
                app["metadata"]["labels"]["team"] == "shop"
            });
        }
        stage.assert_at_rest(&APPS, 2);
        stage.roll_out(&APPS, "1.2.0");
        stage.assert_at_rest(&APPS, 3);
    });
}

fn syncs_finish_and_no_image_rolls_back_while_driftgate_is_down(stage: &Stage) {
    for name in APPS {
        let mut template = stage.template(name);
        template["metadata"]["labels"] = json!({"team": "shop"});
        stage.cluster.admin().apply(&objects::application_set(&template)).ok();
    }
    let extra = objects::config_map("chart", "extra", &[]);
    stage
        .repo
        .write_manifest("chart/templates/extra.json", &extra)
        .commit("Add a ConfigMap");
    stage.argocd.refresh("chart");
    until("the ConfigMap to be synced", || {
        stage.cluster.admin().find(&extra).is_some()
    });
    let app = stage.argocd.wait_until_idle("chart", "Synced");
    assert_eq!(app["status"]["operationState"]["phase"], "Succeeded");
    assert!(
        app["metadata"]["labels"].is_null(),
        "the owner's write should have failed closed"
    );
}

#[test]
#[ignore = "needs real Argo CD and Image Updater"]
fn a_rolled_back_image_stays_and_a_newer_one_deploys() {
    with_peers(&[Peer::ArgoCd, Peer::ImageUpdater], || {
        let mut stage = Stage::new();
        for name in APPS {
            stage
                .cluster
                .admin()
                .apply(&objects::application_set(&stage.template(name)))
                .ok();
        }
        stage.roll_out(&APPS, "1.0.0");
        stage.updater.start();
        stage.roll_out(&APPS, "1.1.0");
        stage.roll_out(&APPS, "1.2.0");
        for name in APPS {
            stage
                .driftgate
                .cli(User::Alice, &["rollback", name, "--reason=INC-7"])
                .ok();
        }
        stage.roll_out(&APPS, "1.1.0");
        sleep(TEN_POLLS);
        stage.driftgate.kill();
        sleep(QUIET_PERIOD);
        stage.driftgate.start_again();
        stage.assert_at_rest(&APPS, 4);
        stage.roll_out(&APPS, "1.3.0");

        let pins = ["registry.test/web=1.0.0", "image.tag=1.0.0", "registry.test/web=1.0.0"];
        for (name, pin) in APPS.into_iter().zip(pins) {
            stage
                .driftgate
                .cli(User::Alice, &["pin", name, pin, "--reason=a freeze"])
                .ok();
        }
        stage.roll_out(&APPS, "1.0.0");
        stage.assert_at_rest(&APPS, 6);
        for name in APPS {
            stage.driftgate.cli(User::Alice, &["release", name]).ok();
        }
        stage.roll_out(&APPS, "1.3.0");
    });
}

#[test]
#[ignore = "needs real Argo CD and Image Updater"]
fn under_rolling_sync_an_override_is_kept_and_rolled_out() {
    with_peers(&[Peer::ArgoCd, Peer::ImageUpdater], || {
        let mut stage = Stage::new();
        let mut template = stage.template("plain");
        template["metadata"]["labels"] = json!({"stage": "first"});
        let mut set = objects::application_set(&template);
        let step = json!({"matchExpressions": [{"key": "stage", "operator": "In", "values": ["first"]}]});
        set["spec"]["strategy"] = json!({"type": "RollingSync", "rollingSync": {"steps": [step]}});
        stage.cluster.admin().apply(&set).ok();
        stage.roll_out(&["plain"], "1.0.0");
        stage.updater.start();
        stage.roll_out(&["plain"], "1.1.0");
        stage.assert_at_rest(&["plain"], 2);
        let operation = &stage.argocd.app("plain")["status"]["operationState"]["operation"];
        assert_eq!(operation["initiatedBy"]["username"], "applicationset-controller");
    });
}

impl Stage {
    fn new() -> Self {
        // Image Updater looks only at images that Pods use.
        let cluster = Cluster::start().with_controllers(&["deployment", "replicaset"]);
        // Without a kubelet no Deployment turns healthy, and RollingSync waits for that.
        let healthy = r#"return {status = "Healthy"}"#;
        let argocd = ArgoCd::on(&cluster).setting("resource.customizations.health.apps_Deployment", healthy);
        let argocd = argocd.with_application_sets().start();
        let (updater, driftgate) = (ImageUpdater::install(&cluster), driftgate_on(&cluster).start());

        let repo = Repo::init();
        for name in ["plain", "several"] {
            let web = objects::deployment(name, "web", "registry.test/web:1.0.0");
            repo.write_manifest(&format!("{name}/web.json"), &web);
            repo.write(&format!("{name}/kustomization.yaml"), "resources: [web.json]\n");
        }
        repo.write_manifest("settings/map.json", &objects::config_map("several", "settings", &[]));
        let web = objects::deployment("chart", "web", "{{ .Values.image.name }}:{{ .Values.image.tag }}");
        repo.write_manifest("chart/templates/web.json", &web)
            .write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}\n")
            .write("chart/values.yaml", "image: {name: registry.test/web, tag: unset}\n")
            .commit("Add the apps");
        for name in APPS {
            cluster.ensure_namespace(name);
        }
        Self {
            driftgate,
            updater,
            argocd,
            repo,
            cluster,
        }
    }

    fn template(&self, name: &str) -> Value {
        let mut app = objects::application(name, &self.repo.url());
        app["metadata"]["annotations"] =
            json!({"argocd-image-updater.argoproj.io/image-list": "web=registry.test/web:1.x"});
        let spec = app["spec"].as_object_mut().unwrap();
        if name == "chart" {
            spec["source"]["helm"] = json!({"parameters": [{"name": "image.tag", "value": "1.0.0"}]});
        } else if name == "several" {
            let (mut web, mut settings) = (spec["source"].clone(), spec.remove("source").unwrap());
            web["kustomize"] = json!({"images": ["registry.test/web:1.0.0"]});
            settings["path"] = "settings".into();
            // Without it, Argo CD 3.1.8 does not sync a new parameter of an app with several sources.
            spec["syncPolicy"]["automated"]["selfHeal"] = true.into();
            spec.insert("sources".into(), json!([settings, web]));
        }
        app
    }

    fn web(&self, app: &str) -> Value {
        self.cluster
            .admin()
            .find(&objects::deployment(app, "web", ""))
            .unwrap_or_default()
    }

    fn roll_out(&self, apps: &[&str], tag: &str) {
        self.updater.push("web", tag);
        for app in apps {
            let image = || self.web(app)["spec"]["template"]["spec"]["containers"][0]["image"].clone();
            until(&format!("{app} to run {tag}"), || {
                image() == format!("registry.test/web:{tag}")
            });
            self.argocd.wait_until_idle(app, "Synced");
        }
    }

    /// Each image is one generation, so a rollback would show as two more.
    #[track_caller]
    fn assert_at_rest(&self, apps: &[&str], generation: u64) {
        let versions = || {
            apps.iter()
                .map(|app| self.argocd.app(app)["metadata"]["resourceVersion"].take())
        };
        until("the Applications to rest", || {
            let before: Vec<_> = versions().collect();
            sleep(QUIET_PERIOD);
            versions().eq(before)
        });
        for app in apps {
            assert_eq!(self.web(app)["metadata"]["generation"], generation, "{app}");
        }
    }
}
