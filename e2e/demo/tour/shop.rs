//! The demo's apps, under the real Argo CD or a stand-in: the shop, and four regions. ApplicationSets generate them.

use driftgate_e2e::{Apply, ArgoCd, Cluster, Peer, PlayedArgoCd, Repo, objects};
use serde_json::{Value, json};

pub const APP: &str = "shop";
const REGIONS: [&str; 4] = ["eu-north", "eu-west", "us-east", "us-west"];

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
                "a stand-in for Argo CD, which writes as that does (for the real one, set {})",
                Peer::ArgoCd.variables().join(" and ")
            ),
        }
    }

    /// Whether the shop has this sync status. The stand-in looks only when it is told to, and then finds that status.
    pub fn has_noticed(&self, status: &str) -> bool {
        if let Argo::Played(argocd) = &self.argocd
            && argocd.is_refresh_requested(APP)
        {
            if status == "Synced" {
                argocd.report(APP, &[&web()], &[]);
            } else {
                argocd.report(APP, &[], &[&web()]);
            }
        }
        self.cluster.admin().get(&self.template)["status"]["sync"]["status"] == status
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
    for region in REGIONS {
        cluster.ensure_namespace(region);
        repo.write_manifest(
            &format!("{region}/settings.json"),
            &objects::config_map(region, "settings", &[]),
        );
    }
    repo.write_manifest("shop/web.json", &web())
        .write("shop/kustomization.yaml", "resources: [web.json]\n")
        .commit("Open the shop");
    let mut regions = objects::application_set(&objects::application("{{region}}", &repo.url()));
    regions["metadata"]["name"] = "regions".into();
    regions["spec"]["generators"][0]["list"]["elements"] = json!(REGIONS.map(|region| json!({"region": region})));
    let template = with_image_updates(objects::application(APP, &repo.url()));

    let argocd = ArgoCd::on(cluster).with_application_sets().start();
    cluster.admin().apply(&objects::application_set(&template)).ok();
    cluster.admin().apply(&regions).ok();
    for app in REGIONS.into_iter().chain([APP]) {
        argocd.wait_until_idle(app, "Synced");
    }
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
    argocd.report(APP, &[&web()], &[]);
    argocd.generate_set("regions", &REGIONS);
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
