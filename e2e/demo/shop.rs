//! The demo's one app, which an ApplicationSet generates, under a real or a played Argo CD.

use driftgate_e2e::{Apply, ArgoCd, Cluster, Peer, PlayedArgoCd, Repo, objects, until};
use serde_json::{Value, json};

pub const APP: &str = "shop";

pub struct Shop {
    cluster: Cluster,
    argocd: Argo,
    template: Value,
}

enum Argo {
    Real { argocd: Box<ArgoCd>, _repo: Repo },
    Played(PlayedArgoCd),
}

impl Shop {
    /// Starts Argo CD, and returns once the app is Synced.
    pub fn deploy(cluster: &Cluster) -> Self {
        cluster.ensure_namespace(APP);
        let (argocd, template) = if Peer::ArgoCd.is_available() {
            for_real(cluster)
        } else {
            played(cluster)
        };
        Self {
            cluster: cluster.clone(),
            argocd,
            template,
        }
    }

    pub fn describe_argocd(&self) -> String {
        match self.argocd {
            Argo::Real { .. } => format!("real Argo CD, which has synced the app {APP} from git"),
            Argo::Played(_) => format!(
                "a played Argo CD: the demo makes its writes (for the real one, set {})",
                Peer::ArgoCd.variables().join(" and ")
            ),
        }
    }

    /// Whether Argo CD has seen that the CRD is gone. The played one looks only when it is told to.
    pub fn has_noticed_the_deletion(&self) -> bool {
        if let Argo::Played(argocd) = &self.argocd
            && argocd.is_refresh_requested(APP)
        {
            argocd.report(APP, &[&web()], &[&coupons()]);
        }
        self.cluster.admin().get(&self.template)["status"]["sync"]["status"] == "OutOfSync"
    }

    /// Adds a label to the ApplicationSet's template, and returns the Application once that has it.
    pub fn label_through_the_template(&self, key: &str, value: &str) -> Value {
        let mut template = self.template.clone();
        template["metadata"]["labels"][key] = value.into();
        match &self.argocd {
            Argo::Played(argocd) => argocd.generate(&template),
            Argo::Real { argocd, .. } => {
                self.cluster.admin().apply(&objects::application_set(&template)).ok();
                argocd.wait_for(APP, "to get its label", |app| app["metadata"]["labels"][key] == value)
            }
        }
    }
}

fn for_real(cluster: &Cluster) -> (Argo, Value) {
    let repo = Repo::init();
    repo.write_manifest("shop/web.json", &web())
        .write_manifest("shop/coupons.json", &coupons())
        .write("shop/kustomization.yaml", "resources: [web.json, coupons.json]\n")
        .commit("Open the shop");
    let template = with_image_updates(objects::application(APP, &repo.url()));

    let argocd = ArgoCd::on(cluster).with_application_sets().start();
    cluster.admin().apply(&objects::application_set(&template)).ok();
    argocd.wait_for(APP, "to sync", |app| {
        app["status"]["operationState"]["phase"] == "Succeeded"
    });
    // driftgate is not up yet, and by itself Argo CD can overlook the CRD that it has just created.
    until("the app to be Synced", || {
        argocd.refresh(APP)["status"]["sync"]["status"] == "Synced"
    });
    (
        Argo::Real {
            argocd: Box::new(argocd),
            _repo: repo,
        },
        template,
    )
}

fn played(cluster: &Cluster) -> (Argo, Value) {
    let argocd = PlayedArgoCd::install(cluster);
    let template = with_image_updates(PlayedArgoCd::application(APP));
    argocd.generate(&template);
    argocd.sync(APP, &web(), Apply::ServerSide);
    argocd.sync(APP, &coupons(), Apply::ServerSide);
    argocd.report(APP, &[&web(), &coupons()], &[]);
    (Argo::Played(argocd), template)
}

fn with_image_updates(mut application: Value) -> Value {
    application["metadata"]["annotations"] =
        json!({"argocd-image-updater.argoproj.io/image-list": "web=registry.test/web"});
    application
}

fn web() -> Value {
    let mut web = objects::deployment(APP, "web", "registry.test/web:1.0.0");
    web["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "LOG_LEVEL", "value": "info"}]);
    web
}

fn coupons() -> Value {
    objects::crd("example.com", "v1", "Coupon")
}
