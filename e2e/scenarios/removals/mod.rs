//! What git removes, the cluster loses, and nothing else.

mod causes;
mod defaults;
mod differential;
mod dropped;
mod histories;
mod manifests;
mod plain_syncs;
mod records;
mod settings;
mod survivors;

use driftgate_e2e::{ApiPath, Apply, Checks, Client, Cluster, PlayedArgoCd, Reply, User, check};
use serde_json::{Value, json};

use crate::{assert_no_gap, driftgate_on};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Each is in the namespace of its name.
const APPS: [(&str, &[&str]); 3] = [
    ("shop", &[]),
    ("applied", &["ServerSideApply=true"]),
    ("replaced", &["Replace=true"]),
];

struct Stage {
    cluster: Cluster,
    argocd: PlayedArgoCd,
}

impl Stage {
    fn helm(&self) -> Client {
        self.cluster.client(User::Alice).manager("helm")
    }

    fn operator(&self) -> Client {
        self.cluster.client(User::Operator)
    }

    fn live(&self, manifest: &Value) -> Value {
        self.cluster.admin().get(manifest)
    }

    #[track_caller]
    fn sync(&self, manifest: &Value, how: Apply) -> Value {
        self.argocd.sync(app_of(manifest), manifest, how)
    }

    /// What a server-side diff predicts.
    #[track_caller]
    fn diff(&self, manifest: &Value) -> Value {
        self.cluster
            .client(User::ArgoCd)
            .dry_run()
            .apply(&tracked(manifest))
            .ok()
    }

    #[track_caller]
    fn replace(&self, manifest: &Value) -> Value {
        replace(&self.cluster.client(User::ArgoCd), &tracked(manifest)).ok()
    }
}

/// A Replace names no field manager, so the API server takes one from the user agent.
fn replace(argocd: &Client, manifest: &Value) -> Reply {
    let http = argocd.http().header("User-Agent", "argocd-application-controller/v3");
    let send =
        |method, path: &str, body: &Value| http.send(method, path, Some(("application/json", &body.to_string())));
    let path = manifest.api_path();
    let Some(live) = argocd.find(manifest) else {
        return send("POST", path.rsplit_once('/').unwrap().0, manifest);
    };
    let mut manifest = manifest.clone();
    manifest["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
    send("PUT", &path, &manifest)
}

fn app_of(manifest: &Value) -> &str {
    manifest["metadata"]["namespace"].as_str().unwrap_or("shop")
}

fn tracked(manifest: &Value) -> Value {
    PlayedArgoCd::tracked(app_of(manifest), manifest)
}

fn keys(object: &Value) -> Vec<&str> {
    object["data"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.as_str())
        .collect()
}

#[test]
fn what_git_drops_goes_and_nothing_else() {
    let cluster = Cluster::start();
    let stage = Stage {
        argocd: PlayedArgoCd::install(&cluster),
        cluster,
    };
    stage.cluster.install_crd(&manifests::widgets());
    for (app, options) in APPS {
        stage.argocd.create_app(app, &[]);
        let policy = json!({"spec": {"syncPolicy": {"syncOptions": options}}});
        stage
            .cluster
            .admin()
            .merge(&PlayedArgoCd::application(app), &policy)
            .ok();
    }
    histories::before_the_install(&stage);
    survivors::before_the_install(&stage);
    records::before_the_install(&stage);
    let mut driftgate = driftgate_on(&stage.cluster).flag("--guard=deny").start();

    let mut checks = Checks::default();
    check!(
        checks,
        histories::a_diff_shows_every_shape(&stage),
        histories::a_sync_prunes_every_shape(&stage, &driftgate),
        histories::switching_between_sync_modes_loses_no_removal(&stage),
        histories::a_repeated_merge_key_loses_only_the_dropped_item(&stage),
        histories::adopt(&stage)
    );

    check!(
        checks,
        defaults::a_default_that_git_now_forbids_goes(&stage, &driftgate),
        defaults::a_value_that_somebody_chose_stays_though_git_forbids_it(&stage),
        defaults::a_service_can_go_from_any_type_to_any_other(&stage),
        defaults::a_diff_shows_what_a_parent_drops_from_its_child(&stage)
    );

    check!(
        checks,
        survivors::a_controllers_keys(&stage, &driftgate),
        survivors::replicas_and_allocated_fields(&stage),
        survivors::a_ca_bundle(&stage),
        survivors::an_injected_sidecar(&stage),
        survivors::immutable_objects(&stage),
        survivors::the_rest_of_a_partly_applied_object(&stage),
        survivors::a_secrets_unowned_keys(&stage)
    );

    check!(
        checks,
        records::a_replace_leaves_keys_and_no_values(&stage),
        records::the_breaker_stops_a_loop(&stage, &driftgate),
        records::repair_plans_first_and_is_safe_to_repeat(&stage, &driftgate),
        assert_no_gap(&driftgate.settled_history())
    );

    driftgate.stop();
    check!(
        checks,
        histories::stamped_objects_need_no_driftgate(&stage),
        records::repaired_objects_need_no_driftgate(&stage)
    );
}
