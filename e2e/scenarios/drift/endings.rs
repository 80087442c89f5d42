//! Each kind of drift and each ending, on real Argo CD, under both ways of applying.

use driftgate_e2e::{ArgoCd, Checks, Client, Cluster, Driftgate, Peer, Repo, User, check, objects, with_peers};
use serde_json::{Value, json};

use super::{drift_like, drifts};
use crate::{driftgate_on, set_data};

const OBJECTS: [&str; 9] = [
    "healed", "reverted", "adopted", "gone", "added", "deleted", "dropped", "local", "unknown",
];

struct App<'a> {
    name: &'a str,
    argocd: &'a ArgoCd,
    driftgate: &'a Driftgate,
    cluster: &'a Cluster,
    repo: &'a Repo,
}

fn manifest(app: &str, name: &str) -> Value {
    objects::config_map(app, name, &[("colour", "blue")])
}

#[test]
#[ignore = "needs real Argo CD"]
fn each_kind_opens_and_each_ending_closes() {
    with_peers(&[Peer::ArgoCd], || {
        let cluster = Cluster::start().with_controllers(&["garbagecollector"]);
        let argocd = ArgoCd::on(&cluster).start();
        let mut driftgate = driftgate_on(&cluster).start();
        let repo = Repo::init();
        let mut checks = Checks::default();
        for (name, options) in [("client", json!([])), ("server", json!(["ServerSideApply=true"]))] {
            for object in OBJECTS {
                repo.write_manifest(&format!("{name}/{object}.json"), &manifest(name, object));
            }
            repo.commit("Add an app");
            cluster.ensure_namespace(name);
            let mut application = objects::application(name, &repo.url());
            application["spec"]["syncPolicy"] = json!({"syncOptions": options});
            cluster.admin().create(&application).ok();
            argocd.refresh(name);
            argocd.sync(name, &[]);
            argocd.wait_until_idle(name, "Synced");
            let app = App {
                name,
                argocd: &argocd,
                driftgate: &driftgate,
                cluster: &cluster,
                repo: &repo,
            };
            eprintln!("---- {name}-side ----");
            check!(
                checks,
                app.a_sync_heals_a_change(),
                app.a_person_reverts_a_change(),
                app.git_adopts_a_change(),
                app.a_change_goes_with_its_object(),
                app.an_addition_outlasts_a_sync_until_git_has_it(),
                app.a_sync_heals_a_deletion(),
                app.git_follows_a_deletion(),
                app.a_parameter_is_reverted(),
                app.a_local_sync_is_healed()
            );

            app.change("unknown");
            driftgate.stop();
            cluster
                .client(User::Alice)
                .merge(&manifest(name, "unknown"), &set_data("colour", "blue"))
                .ok();
            driftgate.start_again();
            checks.run(&format!("a gap hides an ending, {name}-side"), || {
                drift_like(
                    &driftgate,
                    name,
                    &json!({"object": {"name": "unknown"}, "ending": "unknown"}),
                );
                let all = drifts(&driftgate, name);
                assert!(all.iter().all(|drift| drift["ended"].is_string()), "{all:#?}");
            });
        }
    });
}

impl App<'_> {
    fn alice(&self) -> Client {
        self.cluster.client(User::Alice)
    }

    #[track_caller]
    fn expect(&self, object: &str, mut wanted: Value) -> Value {
        wanted["object"] = json!({"name": object});
        drift_like(self.driftgate, self.name, &wanted)
    }

    /// Two edits, which are one drift.
    fn change(&self, object: &str) {
        for colour in ["green", "red"] {
            self.alice()
                .merge(&manifest(self.name, object), &set_data("colour", colour))
                .ok();
        }
        let open = json!({"kind": "changed", "path": "data.colour", "git": "blue", "live": "red", "ended": null});
        let drift = self.expect(object, open);
        assert_eq!(
            (&drift["user"], drift["entries"].as_array().unwrap().len()),
            (&json!(User::Alice.name()), 2)
        );
    }

    fn commit(&self, object: &str, manifest: Option<&Value>) {
        let file = format!("{}/{object}.json", self.name);
        match manifest {
            Some(manifest) => self.repo.write_manifest(&file, manifest),
            None => self.repo.remove(&file),
        };
        self.repo.commit("Follow the cluster");
        self.argocd.refresh(self.name);
    }

    /// Commits what `drift -o patch` prints.
    fn commit_patch(&self, object: &str) {
        let patch = self
            .driftgate
            .cli(User::Alice, &["drift", self.name, "-o", "patch"])
            .ok();
        let mut patched = manifest(self.name, object);
        json_patch::merge(&mut patched, &serde_saphyr::from_str(&patch).unwrap());
        self.commit(object, Some(&patched));
    }

    fn sync(&self) {
        self.argocd.refresh(self.name);
        assert_eq!(self.argocd.sync(self.name, &[])["phase"], "Succeeded");
    }

    fn a_sync_heals_a_change(&self) {
        self.change("healed");
        self.sync();
        self.expect("healed", json!({"ending": "healed", "live": "red"}));
    }

    fn a_person_reverts_a_change(&self) {
        self.change("reverted");
        self.driftgate
            .cli(User::Alice, &["revert", self.name, "cm/reverted", "--yes"])
            .ok();
        assert_eq!(
            self.alice().get(&manifest(self.name, "reverted"))["data"]["colour"],
            "blue"
        );
        self.expect("reverted", json!({"ending": "reverted"}));
    }

    fn git_adopts_a_change(&self) {
        self.change("adopted");
        self.commit_patch("adopted");
        self.expect("adopted", json!({"ending": "adopted"}));
    }

    fn a_change_goes_with_its_object(&self) {
        self.change("gone");
        self.commit("gone", None);
        self.expect("gone", json!({"ending": "gone"}));
    }

    fn an_addition_outlasts_a_sync_until_git_has_it(&self) {
        self.alice()
            .merge(&manifest(self.name, "added"), &set_data("size", "9"))
            .ok();
        let open = json!({"kind": "added", "path": "data.size", "git": null, "live": "9", "ended": null});
        self.expect("added", open.clone());
        self.sync();
        self.argocd.wait_until_idle(self.name, "Synced");
        self.expect("added", open);
        self.commit_patch("added");
        self.sync();
        self.expect("added", json!({"ending": "adopted"}));
    }

    fn a_sync_heals_a_deletion(&self) {
        self.alice().delete(&manifest(self.name, "deleted")).ok();
        self.expect("deleted", json!({"kind": "deleted", "ended": null}));
        self.sync();
        self.expect("deleted", json!({"ending": "healed"}));
    }

    fn git_follows_a_deletion(&self) {
        self.alice().delete(&manifest(self.name, "dropped")).ok();
        self.expect("dropped", json!({"kind": "deleted", "ended": null}));
        self.commit("dropped", None);
        self.expect("dropped", json!({"ending": "gone"}));
    }

    fn a_parameter_is_reverted(&self) {
        let path = objects::application_path(self.name);
        let helm = json!({"parameters": [{"name": "debug", "value": "true"}]});
        let ui = self.cluster.client(User::ArgoCdServer);
        ui.merge(&path, &json!({"spec": {"source": {"helm": helm}}})).ok();
        self.expect(self.name, json!({"kind": "parameters", "ended": null}));
        self.driftgate.cli(User::Alice, &["revert", self.name, "--yes"]).ok();
        self.expect(self.name, json!({"kind": "parameters", "ending": "reverted"}));
        assert_eq!(ui.get(&path)["spec"]["source"]["helm"], Value::Null);
    }

    fn a_local_sync_is_healed(&self) {
        self.argocd.refresh(self.name);
        let mut local = manifest(self.name, "local");
        local["data"]["colour"] = "local".into();
        let options = &self.argocd.app(self.name)["spec"]["syncPolicy"]["syncOptions"];
        let sync = json!({"manifests": [local.to_string()], "syncOptions": options});
        let request = json!({"operation": {"sync": sync}, "status": {"operationState": null}});
        let ui = self.cluster.client(User::ArgoCdServer);
        ui.merge(&objects::application_path(self.name), &request).ok();
        let entry = self.driftgate.stored_entry("the local sync", |entry| {
            entry.is_about(&local) && crate::sets(entry, "data.colour", "local")
        });
        assert_eq!(entry.rest["driftKinds"], json!(["local-sync"]), "{entry:#?}");
        self.argocd.wait_until_idle(self.name, "OutOfSync");
        self.expect(self.name, json!({"kind": "local-sync", "ended": null}));
        self.sync();
        self.expect(self.name, json!({"kind": "local-sync", "ending": "healed"}));
    }
}
