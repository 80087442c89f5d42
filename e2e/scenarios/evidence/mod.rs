//! What an auditor relies on: a ledger that is true, sealed, and able to answer.

mod answers;
mod seals;
mod truth;

use driftgate_e2e::{Apply, Cluster, Driftgate, PlayedArgoCd, User, objects, until_some};
use serde_json::Value;

use crate::{set_data, sets};

/// The app `shop`, with one ConfigMap.
fn stage(cluster: &Cluster) -> (PlayedArgoCd, Value) {
    let argocd = PlayedArgoCd::install(cluster);
    let map = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&map]);
    argocd.sync("shop", &map, Apply::ClientSide);
    (argocd, map)
}

/// Alice sets the colour. Returns the id of the settled entry.
fn paint(cluster: &Cluster, driftgate: &Driftgate, map: &Value, colour: &str) -> i64 {
    cluster.client(User::Alice).merge(map, &set_data("colour", colour)).ok();
    driftgate
        .stored_entry(colour, |entry| sets(entry, "data.colour", colour))
        .id
}

fn verify(driftgate: &Driftgate, args: &[&str]) -> Value {
    let output = driftgate.cli(User::Admin, &[&["verify", "-o", "json"], args].concat());
    let result: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.text()));
    assert_eq!(result["intact"], output.status.success());
    result
}

/// Waits until every entry is sealed, and holds that all is intact meanwhile.
fn sealed(driftgate: &Driftgate) -> Value {
    until_some("every entry to be sealed", || {
        let result = verify(driftgate, &[]);
        assert_eq!(result["intact"], true, "{result}");
        Some(result).filter(|result| result["unsealed"] == 0 && result["seals"] != 0)
    })
}
