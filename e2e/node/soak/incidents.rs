//! What people do on a bad day, each from its start to its end, while the random changes go on in the other apps.

use std::ops::Range;

use driftgate_e2e::node::Node;
use driftgate_e2e::{ArgoCd, Http, Repo, User, objects, until, until_some};
use serde_json::{Value, json};

use crate::install::Install;

/// The guard denies edits in these two.
const HOTFIXED: &str = "guarded-hotfix";
const ROLLED_BACK: &str = "guarded-rollback";
const STALLED: &str = "stalled";
const RESTORED: &str = "restored";
const REGIONS: Range<usize> = 0..5;

pub struct Incidents<'a> {
    install: &'a Install,
    argocd: &'a ArgoCd,
    repo: Repo,
    /// Makes each value a new one.
    round: usize,
}

fn settings(app: &str, colour: &str) -> Value {
    objects::config_map(app, "settings", &[("colour", colour)])
}

fn region(number: usize) -> String {
    format!("region-{number}")
}

impl<'a> Incidents<'a> {
    pub fn prepare(install: &'a Install, argocd: &'a ArgoCd) -> Self {
        let incidents = Self {
            install,
            argocd,
            repo: Repo::init(),
            round: 0,
        };
        let admin = install.cluster.admin();
        let alone = [HOTFIXED, ROLLED_BACK, STALLED, RESTORED].map(String::from);
        for app in alone.iter().cloned().chain(REGIONS.map(region)) {
            install.cluster.ensure_namespace(&app);
            incidents.commit_colour(&app, "first");
        }
        for name in [HOTFIXED, ROLLED_BACK, STALLED] {
            let mut app = objects::application(name, &incidents.repo.url());
            app["spec"]["syncPolicy"]["automated"]["selfHeal"] = true.into();
            admin.apply(&objects::application_set(&app)).ok();
        }
        admin
            .create(&objects::application(RESTORED, &incidents.repo.url()))
            .ok();
        incidents.generate_regions(REGIONS);
        for app in alone.into_iter().chain(REGIONS.map(region)) {
            argocd.wait_until_idle(&app, "Synced");
        }
        incidents
    }

    /// Each incident once.
    pub fn go_through_all(&mut self) {
        self.round += 1;
        self.hotfix();
        self.rollback();
        self.stalled_wave();
        self.held_deletion();
        self.restore();
        self.reload();
        println!("Round {} of the incidents is over", self.round);
    }

    fn commit_colour(&self, app: &str, colour: &str) {
        self.repo
            .write_manifest(&format!("{app}/settings.json"), &settings(app, colour));
        self.repo.commit("Change the colour");
    }

    fn colour(&self, app: &str) -> Value {
        let found = self.install.cluster.admin().find(&settings(app, ""));
        found.unwrap_or_default()["data"]["colour"].take()
    }

    #[track_caller]
    fn wait_for_colour(&self, app: &str, colour: &str) {
        until(&format!("{app} to be {colour}"), || self.colour(app) == colour);
        self.argocd
            .wait_for(app, "to end its sync", |app| app["operation"].is_null());
    }

    fn deploy(&self, app: &str, colour: &str) {
        self.commit_colour(app, colour);
        self.argocd.refresh(app);
        self.wait_for_colour(app, colour);
    }

    fn hotfix(&self) {
        let fix = format!("fix-{}", self.round);
        let alice = self.install.cluster.client(User::Alice);
        let edit = || alice.merge(&settings(HOTFIXED, ""), &json!({"data": {"colour": fix}}));
        assert_eq!(edit().status, 403);
        self.install
            .cli(&format!("unlock {HOTFIXED} --for=1h --reason=INC-1 --pause-sync"))
            .ok();
        until("the unlock to reach the webhook", || edit().is_success());
        self.argocd.wait_until_idle(HOTFIXED, "OutOfSync");
        self.commit_colour(HOTFIXED, &fix);
        self.install.cli(&format!("unlock {HOTFIXED} --end")).ok();
        self.argocd.wait_until_idle(HOTFIXED, "Synced");
        assert_eq!(self.colour(HOTFIXED), fix);
    }

    fn rollback(&self) {
        let good = self.colour(ROLLED_BACK);
        let history = self.argocd.app(ROLLED_BACK)["status"]["history"].take();
        let last_good = json!({"id": history.as_array().unwrap().last().unwrap()["id"]});
        self.deploy(ROLLED_BACK, &format!("bad-{}", self.round));
        self.install
            .cli(&format!("pause {ROLLED_BACK} --for=1h --reason=INC-2"))
            .ok();
        let path = format!("/api/v1/applications/{ROLLED_BACK}/rollback");
        until("Argo CD to take the rollback", || {
            Http::new(self.argocd.api_url())
                .post_json(&path, &last_good.to_string())
                .is_success()
        });
        self.wait_for_colour(ROLLED_BACK, good.as_str().unwrap());
        // The next commit ends the pause by itself.
        let fix = format!("good-{}", self.round);
        self.commit_colour(ROLLED_BACK, &fix);
        self.argocd.refresh(ROLLED_BACK);
        self.argocd.wait_for(ROLLED_BACK, "to have auto-sync again", |app| {
            app["spec"]["syncPolicy"]["automated"]["selfHeal"] == true
        });
        self.make_argocd_read_again(ROLLED_BACK);
        self.wait_for_colour(ROLLED_BACK, &fix);
    }

    /// Argo CD puts the answer to its own patch into its cache, even over a newer version of the app. The write that
    /// ends a pause follows such a patch closely, so it can go unnoticed until the next write or periodic refresh.
    fn make_argocd_read_again(&self, app: &str) {
        let touch = json!({"metadata": {"annotations": {"example.com/round": self.round.to_string()}}});
        let admin = self.install.cluster.admin();
        admin.merge(&objects::application_path(app), &touch).ok();
    }

    /// The ConfigMap's wave waits for a Deployment whose Pod really runs, or cannot.
    fn stalled_wave(&self) {
        let colour = format!("after-the-wave-{}", self.round);
        let commit = |image: &str| {
            let mut web = objects::deployment(STALLED, "web", image);
            web["metadata"]["annotations"] = json!({"argocd.argoproj.io/sync-wave": "-1"});
            web["spec"]["replicas"] = 1.into();
            web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0.into();
            self.repo.write_manifest(&format!("{STALLED}/web.json"), &web);
            self.commit_colour(STALLED, &colour);
            self.argocd.refresh(STALLED);
        };
        commit("images.test/typo:1");
        self.argocd.wait_for(STALLED, "to wait", |app| {
            let message = app["status"]["operationState"]["message"].as_str();
            message.is_some_and(|message| message.starts_with("waiting for"))
        });
        commit(Node::BUSYBOX);
        self.wait_for_colour(STALLED, &colour);
    }

    fn generate_regions(&self, numbers: Range<usize>) {
        let mut set = objects::application_set(&objects::application("{{name}}", &self.repo.url()));
        set["metadata"]["name"] = "regions".into();
        set["spec"]["generators"][0]["list"]["elements"] = numbers.map(|it| json!({"name": region(it)})).collect();
        self.install.cluster.admin().apply(&set).ok();
    }

    /// Every other time it was a mistake, and the generator takes it back.
    fn held_deletion(&self) {
        let held = || serde_json::from_str::<Value>(&self.install.cli("deletions -o json").ok()).unwrap();
        self.generate_regions(0..1);
        until("four apps to be held", || {
            held()[0]["objects"].as_array().is_some_and(|all| all.len() == 4)
        });
        assert!(REGIONS.map(region).all(|app| self.colour(&app) == "first"));
        if self.round % 2 == 1 {
            self.install.cli("approve regions --reason=CHG-3 --yes").ok();
            let is_gone = |app: String| {
                self.install
                    .cluster
                    .admin()
                    .find(&objects::application_path(&app))
                    .is_none()
            };
            until("the four apps to go", || REGIONS.skip(1).map(region).all(is_gone));
        }
        self.generate_regions(REGIONS);
        until("the hold to end", || held() == json!([]));
        for app in REGIONS.map(region) {
            self.wait_for_colour(&app, "first");
        }
    }

    /// The app has no self-heal, so Argo CD would leave it deleted.
    fn restore(&self) {
        let search = format!(
            "history ns/{RESTORED} --operation=delete --user={} -o json",
            User::Bob.name()
        );
        let deletions = || serde_json::from_str::<Vec<Value>>(&self.install.cli(&search).ok()).unwrap();
        let namespace = objects::namespace(RESTORED);
        let bob = self.install.cluster.client(User::Bob);
        bob.delete(&namespace).ok();
        until("the Namespace to go", || bob.find(&namespace).is_none());
        let id = until_some("the deletion and what went with it", || {
            let all = deletions();
            all.first()
                .filter(|it| all.len() == self.round && it["caused"] == 1)
                .map(|it| it["id"].clone())
        });
        self.install.cli(&format!("restore {id} --yes")).ok();
        // If a commit has started a sync meanwhile, `restore` leaves the ConfigMap to that.
        self.wait_for_colour(RESTORED, "first");
        self.argocd.wait_until_idle(RESTORED, "Synced");
    }

    fn reload(&self) {
        let mode = ["warn", "audit"][self.round % 2];
        let changes = || self.install.cli("history settings.driftgate.io --limit=1").ok();
        self.install.upgrade(&format!("config.guard={mode}")).ok();
        // The kubelet brings a changed ConfigMap to a Pod at once only if the Pod changes too.
        self.install
            .kubectl(&format!("annotate pods --all --overwrite round={}", self.round));
        until("the settings to be reloaded", || {
            changes().contains(&format!("+ {mode}"))
        });
    }
}
