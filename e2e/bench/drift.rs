//! What open drift costs the webhook, up to its bound and past it.

use driftgate_e2e::{Apply, Driftgate, Postgres, User, until, until_some};
use serde_json::json;

use crate::driftgate_on;
use crate::load::{self, web};
use crate::measure::{header, mebibytes_of};

const TOTALS: [usize; 2] = [100_000, 300_000];

/// One real drift is copied for other objects, one drift each, which is the costliest way to have that many.
pub fn run() {
    let (cluster, argocd) = load::stage();
    let postgres = Postgres::start();
    let manifest = web("web");
    argocd.sync("shop", &manifest, Apply::ServerSide);
    let mut driftgate = driftgate_on(&cluster).split().ledger(postgres.url()).start();
    let alice = cluster.client(User::Alice);
    let set_image = |image: &str| {
        let path = "/spec/template/spec/containers/0/image";
        alice.json_patch(&manifest, &json!([{"op": "replace", "path": path, "value": image}]))
    };
    set_image("shop/web:1.4.3").ok();
    until("the drift to open", || driftgate.json(&["drift"]) != json!([]));
    let gauge = |driftgate: &Driftgate, name| driftgate.metrics().sum(name, &[]);
    until("the webhook to hold it", || {
        gauge(&driftgate, "driftgate_known_drift_bytes") > 0.0
    });
    let at_rest = mebibytes_of(&mut driftgate, "webhook", "VmRSS");

    header(&[
        "Open drifts",
        "Counted, MiB",
        "Growth of the webhook's peak, MiB",
        "Says that it is incomplete",
    ]);
    let mut present = 1;
    for total in TOTALS {
        let before = gauge(&driftgate, "driftgate_known_drift_bytes");
        copy(&postgres, present + 1, total);
        present = total;
        // The gauge moves only once all the new rows have been read.
        let counted = until_some("the webhook to read them", || {
            Some(gauge(&driftgate, "driftgate_known_drift_bytes")).filter(|now| *now > before + 1e6)
        });
        let growth = mebibytes_of(&mut driftgate, "webhook", "VmHWM") - at_rest;
        let is_incomplete = gauge(&driftgate, "driftgate_known_drift_incomplete") > 0.5;
        println!(
            "| {total} | {:.0} | {growth:.0} | {is_incomplete} |",
            counted / f64::from(1 << 20)
        );
    }

    // Past the bound, an object that it could not hold is still judged by its own records.
    let other = web("other");
    argocd.sync("shop", &other, Apply::ServerSide);
    let scaled = alice.merge(&other, &json!({"spec": {"replicas": 9}}));
    assert!(
        scaled
            .warnings()
            .iter()
            .any(|line| line.contains("declares spec.replicas")),
        "{scaled:?}"
    );
}

/// The copies have no open drift of their own for the sidecar, which would find that their objects do not exist.
fn copy(postgres: &Postgres, first: usize, last: usize) {
    postgres.query(&format!(
        "INSERT INTO drifted_objects (cluster, object, version, time, app, manager, project, open_count, summary, body)
         SELECT cluster, object || n, 1000 + n, time, 'argocd/copy', '', project, 0, summary, '{{}}'
         FROM drifted_objects, generate_series({first}, {last}) n WHERE id = 1;
         UPDATE cursors SET seq = 1000 + {last} WHERE name LIKE 'drift version of %'"
    ));
}
