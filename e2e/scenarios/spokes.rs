//! Argo CD in one cluster and its objects in another, with one ledger.

use std::fs;

use driftgate_e2e::{Authority, Cluster, PlayedArgoCd, Postgres, User, objects, until};
use serde_json::json;

use crate::chart::{install, render};
use crate::{assert_no_gap, driftgate_on, set_data, sets};

#[test]
fn the_hub_acts_on_what_a_spoke_records() {
    let authority = Authority::new("database");
    let (hub, spoke, postgres) = (Cluster::start(), Cluster::start(), Postgres::start_with_tls(&authority));
    let argocd = PlayedArgoCd::install(&hub);
    let settings = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&settings]);
    let destination = json!({"spec": {"destination": {"server": null, "name": "edge"}}});
    hub.admin().merge(&objects::application_path("shop"), &destination).ok();
    let on_hub = driftgate_on(&hub).ledger(postgres.url()).start();

    // The spoke gets only what the chart grants it.
    for object in render(&["--set=hub.spokes={edge}", "--show-only=templates/spokes.yaml"]) {
        hub.admin().apply(&object).ok();
    }
    let reader = hub.service_account_kubeconfig("driftgate", "driftgate-spoke-edge");
    let (url, _) = postgres.url().split_once("&sslrootcert").unwrap();
    let data = [
        ("kubeconfig", &*fs::read_to_string(reader).unwrap()),
        ("url", url),
        ("ca.crt", &authority.certificate()),
    ];
    spoke.ensure_namespace("driftgate");
    spoke.admin().create(&objects::secret("driftgate", "hub", &data)).ok();
    let values = json!({
        "spoke": {"cluster": "edge", "kubeconfigSecret": "hub"},
        "ledger": {"postgres": {"urlSecret": "hub", "caSecret": "hub"}},
    });
    let on_spoke = install(&spoke, values);

    spoke.ensure_namespace("shop");
    let tracked = PlayedArgoCd::tracked("shop", &settings);
    assert!(
        spoke.client(User::ArgoCdManager).apply(&tracked).warnings().is_empty(),
        "that is Argo CD itself"
    );
    let edit = spoke.client(User::Alice).merge(&settings, &set_data("colour", "red"));
    assert!(edit.warnings().concat().contains("data.colour"), "{edit:?}");

    let entry = on_hub.stored_entry("the spoke's edit", |entry| sets(entry, "data.colour", "red"));
    assert!(
        entry.drift && entry.is_by(User::Alice) && entry.rest["cluster"] == "edge",
        "{entry:#?}"
    );
    until("the hub to signal", || argocd.is_refresh_requested("shop"));
    until("an Event on the hub", || {
        hub.admin().get("/api/v1/namespaces/argocd/events")["items"][0].is_object()
    });

    // The hub's own cluster has an object of that name, which the app does not manage.
    hub.client(User::Alice).create(&tracked).ok();
    spoke.client(User::Alice).delete(&settings).ok();
    on_spoke.stored_entry("the deletion", |entry| entry.operation == "delete");
    let history = on_hub.settled_history();
    assert!(
        history
            .iter()
            .filter(|entry| entry.is_about(&settings))
            .all(|entry| entry.rest["cluster"] == "edge")
    );
    assert_no_gap(&history);
    assert!(!on_spoke.log().contains("forbidden"), "{}", on_spoke.log());
}
