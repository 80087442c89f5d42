//! What the demo shows. The test of the tutorial runs it too, since the tutorial goes on from its end.

pub mod screen;
mod shop;

use std::path::Path;

use driftgate_e2e::{Cluster, Driftgate, Output, PlayedArgoCd, User, tools, until};
use serde_json::json;

use self::shop::{APP, Shop};

pub struct Tour {
    pub driftgate: Driftgate,
    shop: Shop,
    cluster: Cluster,
}

impl Tour {
    pub fn give(binary: &Path) -> Self {
        screen::heading("Setting up");
        let cluster = Cluster::start();
        screen::done(&format!("etcd and kube-apiserver, on {}", cluster.url()));
        let shop = Shop::deploy(&cluster);
        screen::done(&shop.describe_argocd());
        let driftgate = Driftgate::on(&cluster, binary)
            .config("deletions: on\nledger: {seal: 10s}\n")
            .start();
        screen::done("driftgate, registered as an admission webhook");
        let tour = Self {
            driftgate,
            shop,
            cluster,
        };
        tour.show_drift();
        tour.show_revert();
        tour.show_override();
        tour.show_held_deletion();
        tour
    }

    /// The lines of shell that make a terminal Alice's.
    pub fn exports(&self) -> [String; 4] {
        let kubectl = tools::find("kubectl");
        let [driftgate, kubectl] = [self.driftgate.binary(), &kubectl].map(|it| it.parent().unwrap_or(it).display());
        [
            format!("export PATH=\"{driftgate}:{kubectl}:$PATH\""),
            format!(
                "export KUBECONFIG=\"{}\"",
                self.cluster.kubeconfig(User::Alice).display()
            ),
            format!("export DRIFTGATE_SERVER={}", self.driftgate.server_url()),
            format!(
                "export SETTINGS=\"{}\"",
                self.driftgate.dir().join("config.yaml").display()
            ),
        ]
    }

    fn kubectl(&self, user: User, words: &str) -> Output {
        let output = self.cluster.kubectl(user, &words.split(' ').collect::<Vec<_>>());
        screen::command(&format!("kubectl {words}"), &output);
        output
    }

    fn driftgate(&self, words: &str) {
        let output = self.driftgate.cli(User::Bob, &words.split(' ').collect::<Vec<_>>());
        screen::command(&format!("driftgate {words}"), &output);
        output.ok();
    }

    fn wait_until_listed(&self, command: &str, count: usize) {
        until(&format!("`{command}` to list {count}"), || {
            self.driftgate
                .json(&[command])
                .as_array()
                .is_some_and(|all| all.len() == count)
        });
    }

    fn show_drift(&self) {
        screen::heading("1. Alice edits a Deployment that git declares, and is told so");
        self.kubectl(User::Alice, "-n shop set env deployment/web LOG_LEVEL=debug")
            .ok();
        until("Argo CD to notice", || self.shop.has_noticed("OutOfSync"));
        screen::done("Argo CD shows OutOfSync. Where it misses a change, driftgate tells it to look");

        screen::heading("2. That is open drift, with her name on it");
        self.wait_until_listed("drift", 1);
        self.driftgate("drift");
    }

    fn show_revert(&self) {
        screen::heading("3. Bob undoes it");
        self.driftgate("revert shop --yes");
        self.wait_until_listed("drift", 0);
        until("Argo CD to notice", || self.shop.has_noticed("Synced"));
        screen::done("no drift is open, and Argo CD shows Synced");
    }

    fn show_override(&self) {
        const NEW_IMAGE: &str = "registry.test/web:1.1.0";
        screen::heading("4. An image is updated as Image Updater does it, and the ApplicationSet would undo that");
        PlayedArgoCd::update_image(&self.cluster, APP, |spec| {
            spec["source"]["kustomize"]["images"] = json!([NEW_IMAGE]);
        });
        let application = self.shop.label_through_the_template("team", "checkout");
        let images = &application["spec"]["source"]["kustomize"]["images"];
        assert_eq!(*images, json!([NEW_IMAGE]), "the override was lost");
        screen::done("the ApplicationSet rewrote the Application. Its new label landed, and the new image stayed");
        self.driftgate("overrides");
    }

    fn show_held_deletion(&self) {
        screen::heading("5. Bob deletes the wrong ApplicationSet, which would take four apps with it");
        let output = self.kubectl(User::Bob, "-n argocd delete applicationset regions");
        assert!(!output.status.success(), "the deletion was not held");
        self.wait_until_listed("deletions", 1);
        self.driftgate("deletions");
    }
}
