//! Who caused a cascade, and `restore`, with Kubernetes' own controllers.

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, Entry, PlayedArgoCd, Postgres, User, check, objects, until};
use serde_json::{Value, json};

use super::FINALIZER;
use crate::driftgate_on;

fn widget() -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "custom", "name": "w"}})
}

fn shop() -> [Value; 3] {
    [
        objects::config_map("shop", "settings", &[("colour", "blue")]),
        objects::deployment("shop", "web", "web:1"),
        objects::secret("shop", "login", &[("password", "hunter2")]),
    ]
}

#[test]
fn each_part_of_a_cascade_names_its_person_and_can_be_restored() {
    let cluster = Cluster::start().with_controllers(&["namespace"]);
    let argocd = PlayedArgoCd::install(&cluster);
    let postgres = Postgres::start();
    argocd.create_app("shop", &shop().each_ref());
    argocd.create_app("custom", &[&widget()]);
    argocd.create_app("locked", &[&objects::config_map("locked", "a", &[])]);

    for app in ["shop", "custom"] {
        cluster
            .admin()
            .merge(&argocd.app(app), &json!({"spec": {"syncPolicy": null}}))
            .ok();
    }

    let mut checks = Checks::default();
    for url in [None, Some(postgres.url())] {
        cluster.install_crd(&objects::crd("example.com", "v1", "Widget"));
        argocd.sync("custom", &widget(), Apply::ServerSide);
        for manifest in shop() {
            argocd.sync("shop", &manifest, Apply::ClientSide);
        }
        let builder = driftgate_on(&cluster).config("scopes: [{apps: locked, guard: strict}]");
        let mut driftgate = url
            .into_iter()
            .fold(builder, driftgate_e2e::DriftgateBuilder::ledger)
            .start();
        check!(
            checks,
            a_namespace(&cluster, &driftgate),
            a_crd(&cluster, &driftgate),
            a_refused_deletion_leaves_no_finalizer(&cluster, &argocd)
        );
        driftgate.stop();
    }
}

/// The deletion of this kind of holder, once it has caused `count` others, and those.
#[track_caller]
pub(super) fn cascade(driftgate: &Driftgate, holder: &Value, count: u64) -> (String, Vec<Entry>) {
    let cause = driftgate.stored_entry("the holder's deletion, with its count", |entry| {
        entry.operation == "delete" && entry.is_about(holder) && entry.rest.get("caused") == Some(&count.into())
    });
    let id = cause.id.to_string();
    let parts = driftgate.history(&["--cause", &id]);
    assert!(!parts.is_empty());
    for part in &parts {
        assert_eq!(part.rest["cause"], json!({"id": cause.id, "user": User::Alice.name()}));
    }
    (id, parts)
}

/// Each object's kind, and what is done about it.
pub(super) fn restore(driftgate: &Driftgate, args: &[&str]) -> Vec<String> {
    let report = driftgate.json(&[&["restore"], args].concat());
    let step = |it: &Value| {
        format!(
            "{} {}",
            it["action"].as_str().unwrap(),
            it["object"]["kind"].as_str().unwrap()
        )
    };
    report["objects"].as_array().unwrap().iter().map(step).collect()
}

fn a_namespace(cluster: &Cluster, driftgate: &Driftgate) {
    let namespace = objects::namespace("shop");
    let [settings, web, login] = shop();
    let before = cluster.admin().get(&web);
    let reply = cluster.client(User::Alice).delete(&namespace);
    assert_eq!(
        reply.warnings(),
        ["This also deletes 3 objects of Argo CD app argocd/shop"]
    );
    until("the Namespace to go", || cluster.admin().find(&namespace).is_none());
    let (id, _) = cascade(driftgate, &namespace, 3);

    let shown = driftgate
        .cli(User::Bob, &["history", "--app=shop", "--operation=delete"])
        .ok();
    assert!(
        shown.contains("3 objects went with it") && !shown.contains("Deployment"),
        "{shown}"
    );
    assert_eq!(
        driftgate.json(&["drift", "shop"])[0]["inferredUser"],
        User::Alice.name()
    );

    let plan = [
        "create Namespace",
        "cannot Secret",
        "create ConfigMap",
        "create Deployment",
    ];
    assert_eq!(restore(driftgate, &[&id]), plan);
    assert!(cluster.admin().find(&namespace).is_none());
    assert_eq!(restore(driftgate, &[&id, "--yes"]), plan);
    assert_eq!(cluster.admin().get(&web)["spec"], before["spec"]);
    assert!(cluster.admin().find(&login).is_none());
    let restored = cluster.admin().get(&settings);
    let again = [
        "exists Namespace",
        "cannot Secret",
        "exists ConfigMap",
        "exists Deployment",
    ];
    assert_eq!(restore(driftgate, &[&id, "--yes"]), again);
    assert_eq!(cluster.admin().get(&settings), restored);

    // The new Namespace has not been deleted, whatever became of the old one.
    cluster.client(User::ControllerManager).delete(&settings).ok();
    let uid = &restored["metadata"]["uid"];
    let later = driftgate.stored_entry("the later deletion", |entry| {
        entry.last_state["metadata"]["uid"] == *uid
    });
    assert_eq!(later.rest.get("cause"), None);
}

fn a_crd(cluster: &Cluster, driftgate: &Driftgate) {
    let crd = objects::crd("example.com", "v1", "Widget");
    cluster.client(User::Alice).delete(&crd).ok();
    until("the CRD to go", || cluster.admin().find(&crd).is_none());
    let (id, parts) = cascade(driftgate, &crd, 1);
    assert!(
        parts
            .iter()
            .any(|part| part.is_about(&widget()) && part.is_stored() && part.drift)
    );
    assert_eq!(
        restore(driftgate, &[&id, "--yes"]),
        ["create CustomResourceDefinition", "cannot Widget"]
    );
    assert_eq!(
        restore(driftgate, &[&id, "--yes"]),
        ["exists CustomResourceDefinition", "cannot Widget"]
    );
    cluster.admin().delete(&crd).ok();
    until("the CRD to go again", || cluster.admin().find(&crd).is_none());
}

fn a_refused_deletion_leaves_no_finalizer(cluster: &Cluster, argocd: &PlayedArgoCd) {
    let first_half = json!({"metadata": {"finalizers": [FINALIZER]}});
    let server = cluster.client(User::ArgoCdServer);
    let reply = server.merge(&argocd.app("locked"), &first_half);
    assert!(
        reply.status == 403 && reply.text.contains("1 object that would go"),
        "{}",
        reply.text
    );
    server.dry_run().merge(&argocd.app("shop"), &first_half).ok();
}
