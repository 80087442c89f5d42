//! The brake and `restore`, with real Argo CD, its ApplicationSet controller and the garbage collector.

use std::thread::sleep;
use std::time::{Duration, Instant};

use driftgate_e2e::objects::{self, application_path};
use driftgate_e2e::{
    ArgoCd, Balancer, Checks, Cluster, Driftgate, Peer, Postgres, Repo, User, check, until, with_peers,
};
use serde_json::{Value, json};

use super::cascades::{cascade, restore};
use super::{FINALIZER, approve, hold};
use crate::driftgate_on;

/// Longer than the brake takes to let a small deletion pass.
const A_WHILE: Duration = Duration::from_secs(6);

struct Stage {
    driftgate: Driftgate,
    argocd: ArgoCd,
    repo: Repo,
    cluster: Cluster,
}

#[test]
#[ignore = "needs real Argo CD"]
fn the_brake_loses_no_object_on_one_replica() {
    with_peers(&[Peer::ArgoCd], || {
        let mut stage = Stage::new(|cluster| driftgate_on(cluster).config("deletions: on").start());
        let mut checks = Checks::default();
        stage.check_the_brake(&mut checks);
        check!(
            checks,
            stage.a_deleted_app_is_restored(),
            stage.with_driftgate_off_or_dead_all_passes()
        );
    });
}

#[test]
#[ignore = "needs real Argo CD"]
fn the_brake_loses_no_object_on_two_replicas() {
    with_peers(&[Peer::ArgoCd], || {
        let service = Balancer::start();
        let postgres = Postgres::start();
        let replica = |cluster: &Cluster| {
            let builder = driftgate_on(cluster).config("deletions: on");
            let mut replica = builder.ledger(postgres.url()).url(&service.url()).spawn();
            service.add(replica.webhook_port());
            replica.wait_until_ready();
            replica
        };
        let stage = Stage::new(replica);
        let _second = replica(&stage.cluster);
        let mut checks = Checks::default();
        stage.check_the_brake(&mut checks);
        check!(checks, stage.argocds_namespace_can_finish_terminating());
    });
}

fn map(namespace: &str, number: usize) -> Value {
    objects::config_map(namespace, &format!("map-{number}"), &[("a", "1")])
}

fn generators(numbers: std::ops::Range<usize>) -> Value {
    let elements: Vec<_> = numbers.map(|number| json!({"number": number.to_string()})).collect();
    json!({"spec": {"generators": [{"list": {"elements": elements}}]}})
}

impl Stage {
    fn new(start: impl FnOnce(&Cluster) -> Driftgate) -> Self {
        let cluster = Cluster::start();
        let argocd = ArgoCd::on(&cluster).with_application_sets().start();
        // The garbage collector looks for new kinds only twice a minute, so it starts after Argo CD's CRDs.
        let cluster = cluster.with_controllers(&["namespace", "garbagecollector"]);
        Self {
            driftgate: start(&cluster),
            argocd,
            repo: Repo::init(),
            cluster,
        }
    }

    fn check_the_brake(&self, checks: &mut Checks) {
        check!(
            checks,
            self.a_generator_is_held_and_mended_and_then_approved(),
            self.a_sets_deletion_is_held_and_approved_and_restored(),
            self.a_bad_render_is_held_and_mended_and_then_approved(),
            self.a_parents_prune_is_held_and_approved()
        );
    }

    /// An app `NAME-NUMBER` with one ConfigMap in the namespace `NAME`.
    fn app(&self, name: &str, number: &str) -> Value {
        let mut app = objects::application(&format!("{name}-{number}"), &self.repo.url());
        app["spec"]["destination"]["namespace"] = name.into();
        app["metadata"]["finalizers"] = json!([FINALIZER]);
        app
    }

    fn commit_maps(&self, name: &str, count: usize) {
        self.cluster.ensure_namespace(name);
        for number in 0..count {
            self.repo
                .write_manifest(&format!("{name}-{number}/map.json"), &map(name, number));
        }
        self.repo.commit("Add the apps");
    }

    fn wait_for_apps(&self, name: &str, count: usize) {
        self.wait_for_maps(name, 0..count);
        for number in 0..count {
            self.argocd.wait_until_idle(&format!("{name}-{number}"), "Synced");
        }
    }

    fn create_set(&self, name: &str, count: usize) -> Value {
        self.commit_maps(name, count);
        let mut set = objects::application_set(&self.app(name, "{{number}}"));
        set["metadata"]["name"] = name.into();
        json_patch::merge(&mut set, &generators(0..count));
        self.cluster.admin().create(&set).ok();
        self.wait_for_apps(name, count);
        set
    }

    /// Their names, and uids that show whether one was deleted and made again.
    fn maps(&self, namespace: &str) -> Vec<(String, Value)> {
        let list = self
            .cluster
            .admin()
            .get(&format!("/api/v1/namespaces/{namespace}/configmaps"));
        let maps = list["items"].as_array().unwrap().iter().map(|map| &map["metadata"]);
        maps.map(|map| (map["name"].as_str().unwrap().to_owned(), map["uid"].clone()))
            .collect()
    }

    #[track_caller]
    fn wait_for_maps(&self, namespace: &str, numbers: std::ops::Range<usize>) {
        let mut wanted: Vec<_> = numbers.map(|number| format!("map-{number}")).collect();
        wanted.sort();
        until(&format!("{namespace} to have just {wanted:?}"), || {
            self.maps(namespace).iter().map(|(name, _)| name).eq(&wanted)
        });
    }

    fn wait_for_no_hold(&self) {
        until("the hold to end", || self.driftgate.json(&["deletions"]) == json!([]));
    }

    fn a_generator_is_held_and_mended_and_then_approved(&self) {
        let set = self.create_set("fleet", 7);
        let generate = |numbers| self.cluster.client(User::Alice).merge(&set, &generators(numbers)).ok();
        let before = self.maps("fleet");
        generate(0..0);
        hold(&self.driftgate, "fleet", 7);
        sleep(A_WHILE);
        let conditions = self.cluster.admin().get(&set)["status"]["conditions"].to_string();
        assert!(
            conditions.contains("drops 7 apps") && conditions.contains("driftgate approve argocd/fleet"),
            "{conditions}"
        );
        generate(0..7);
        self.wait_for_no_hold();
        assert_eq!(self.maps("fleet"), before);

        let start = Instant::now();
        generate(0..6);
        self.wait_for_maps("fleet", 0..6);
        println!("One dropped app went after {:.1?}", start.elapsed());

        generate(0..2);
        hold(&self.driftgate, "fleet", 4);
        approve(&self.driftgate, "fleet");
        self.wait_for_maps("fleet", 0..2);
        self.wait_for_no_hold();
    }

    fn a_sets_deletion_is_held_and_approved_and_restored(&self) {
        let set = self.create_set("region", 4);
        let before = self.maps("region");
        assert_eq!(self.cluster.client(User::Alice).delete(&set).status, 403);
        hold(&self.driftgate, "region", 4);
        assert_eq!(self.maps("region"), before);

        self.driftgate
            .cli(User::Alice, &["approve", "region", "--reason=it is retired", "--yes"])
            .ok();
        self.wait_for_maps("region", 0..0);
        let (id, _) = cascade(&self.driftgate, &set, 8);
        for number in 0..4 {
            until("the app to go", || {
                self.cluster
                    .admin()
                    .find(&application_path(&format!("region-{number}")))
                    .is_none()
            });
        }
        let steps = restore(&self.driftgate, &[&id, "--yes"]);
        assert_eq!(
            steps
                .iter()
                .filter(|step| step.starts_with("create"))
                .collect::<Vec<_>>(),
            ["create ApplicationSet"]
        );
        self.wait_for_apps("region", 4);
    }

    fn a_bad_render_is_held_and_mended_and_then_approved(&self) {
        let render = |count: usize| {
            let items: Vec<_> = (0..count).map(|number| map("render", number)).collect();
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            self.repo.write_manifest("render/all.json", &list).commit("Render");
        };
        render(15);
        self.cluster.ensure_namespace("render");
        let mut app = objects::application("render", &self.repo.url());
        app["spec"]["syncPolicy"]["retry"] = json!({"limit": 2, "backoff": {"duration": "5s", "factor": 1}});
        self.cluster.admin().create(&app).ok();
        self.argocd.wait_until_idle("render", "Synced");
        let before = self.maps("render");

        // The sync of the bad revision is still being retried when git is mended.
        render(1);
        self.argocd.refresh("render");
        hold(&self.driftgate, "render", 14);
        self.argocd.wait_for("render", "to show the refusal", |app| {
            app["status"]["operationState"]["message"]
                .to_string()
                .contains("driftgate approve argocd/render")
        });
        render(15);
        self.argocd.refresh("render");
        self.wait_for_no_hold();
        self.argocd.wait_until_idle("render", "Synced");
        assert_eq!(self.maps("render"), before);

        render(1);
        self.argocd.refresh("render");
        hold(&self.driftgate, "render", 14);
        self.argocd.wait_until_idle("render", "OutOfSync");
        assert_eq!(self.maps("render"), before);
        approve(&self.driftgate, "render");
        self.wait_for_maps("render", 0..1);
    }

    fn a_parents_prune_is_held_and_approved(&self) {
        let declare = |count: usize| {
            let items: Vec<_> = (0..count)
                .map(|number| self.app("child", &number.to_string()))
                .collect();
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            self.repo
                .write_manifest("parent/all.json", &list)
                .commit("Declare the children");
        };
        self.commit_maps("child", 5);
        declare(5);
        self.cluster.ensure_namespace("parent");
        let mut parent = objects::application("parent", &self.repo.url());
        parent["spec"]["syncPolicy"]["retry"] = json!({"limit": 5, "backoff": {"duration": "3m"}});
        self.cluster.admin().create(&parent).ok();
        self.wait_for_apps("child", 5);
        self.argocd.wait_until_idle("parent", "Synced");
        let before = self.maps("child");

        declare(1);
        self.argocd.refresh("parent");
        hold(&self.driftgate, "parent", 4);
        sleep(A_WHILE);
        assert_eq!(self.maps("child"), before);
        approve(&self.driftgate, "parent");
        self.wait_for_maps("child", 0..1);
    }

    fn a_deleted_app_is_restored(&self) {
        self.commit_maps("single", 1);
        let mut app = self.app("single", "0");
        app["spec"]["syncPolicy"] = json!({});
        self.cluster.admin().create(&app).ok();
        self.argocd.wait_until_idle("single-0", "OutOfSync");
        self.argocd.sync("single-0", &[]);
        self.cluster.client(User::Alice).delete(&app).ok();
        until("the app to go", || self.cluster.admin().find(&app).is_none());

        let (id, _) = cascade(&self.driftgate, &app, 1);
        assert_eq!(
            restore(&self.driftgate, &[&id, "--yes"]),
            ["create Application", "create ConfigMap"]
        );
        assert_eq!(
            restore(&self.driftgate, &[&id, "--yes"]),
            ["exists Application", "exists ConfigMap"]
        );
        self.argocd.refresh("single-0");
        self.argocd.wait_until_idle("single-0", "Synced");
    }

    fn with_driftgate_off_or_dead_all_passes(&mut self) {
        let set = self.create_set("unguarded", 8);
        self.driftgate.cli(User::Admin, &["off"]).ok();
        self.cluster.admin().merge(&set, &generators(0..4)).ok();
        self.wait_for_maps("unguarded", 0..4);
        self.driftgate.cli(User::Admin, &["on"]).ok();
        until("the brake", || {
            self.cluster.client(User::Alice).dry_run().delete(&set).status == 403
        });
        self.driftgate.kill();
        self.cluster.client(User::Alice).delete(&set).ok();
        self.wait_for_maps("unguarded", 0..0);
    }

    /// Argo CD's own settings go with the Namespace, so it may not finish its cascades. Nothing here may refuse them.
    fn argocds_namespace_can_finish_terminating(&self) {
        self.cluster
            .client(User::Alice)
            .delete(&objects::namespace("argocd"))
            .ok();
        until("every set to go, and every app to be terminating", || {
            let items = |resource| {
                let path = format!("/apis/argoproj.io/v1alpha1/namespaces/argocd/{resource}");
                self.cluster.admin().get(&path)["items"].as_array().cloned().unwrap()
            };
            items("applicationsets").is_empty()
                && items("applications")
                    .iter()
                    .all(|app| app["metadata"]["deletionTimestamp"].is_string())
        });
    }
}
