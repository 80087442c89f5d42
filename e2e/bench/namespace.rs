//! Deleting a Namespace that is full of managed objects.

use std::thread::sleep;
use std::time::{Duration, Instant};

use driftgate_e2e::{Apply, Cluster, Metrics, PlayedArgoCd, objects};

use crate::driftgate_on;
use crate::load::dropped;
use crate::measure::header;

const OBJECTS: usize = 5000;
const SAMPLE_WINDOW: Duration = Duration::from_secs(5);
const MAX_WINDOWS: usize = 120;

pub fn run() {
    let cluster = Cluster::start().with_controllers(&["namespace"]);
    let argocd = PlayedArgoCd::install(&cluster);
    let maps: Vec<_> = (0..OBJECTS)
        .map(|n| objects::config_map("shop", &format!("map-{n}"), &[("a", "1")]))
        .collect();
    argocd.create_app("shop", &maps.iter().collect::<Vec<_>>());
    for map in &maps {
        argocd.sync("shop", map, Apply::ServerSide);
    }
    let driftgate = driftgate_on(&cluster).start();

    let (start, mut fastest) = (Instant::now(), 0.0_f64);
    cluster.admin().delete(&objects::namespace("shop")).ok();
    for _ in 0..MAX_WINDOWS {
        let (opened, before) = (Instant::now(), gets_of_config_maps(&cluster));
        sleep(SAMPLE_WINDOW);
        fastest = fastest.max((gets_of_config_maps(&cluster) - before) / opened.elapsed().as_secs_f64());
        if driftgate
            .metrics()
            .sum("driftgate_settled_total", &[("outcome", "stored")])
            >= OBJECTS as f64
        {
            break;
        }
    }
    sleep(Duration::from_secs(1));
    let history = driftgate.history(&["--limit=10000"]);
    let stored = history
        .iter()
        .filter(|entry| entry.operation == "delete" && entry.is_stored() && entry.rest.contains_key("cause"))
        .count();
    header(&[
        "Objects",
        "Stored deletions with their cause",
        "Dropped",
        "GETs a second, at most",
        "All settled within, s",
    ]);
    let (dropped, seconds) = (dropped(&driftgate), start.elapsed().as_secs());
    println!("| {OBJECTS} | {stored} | {dropped} | {fastest:.0} | {seconds} |");
}

/// By the API server's own count. Only driftgate sends these.
fn gets_of_config_maps(cluster: &Cluster) -> f64 {
    let metrics = Metrics {
        text: cluster.admin().http().get("/metrics").text,
    };
    metrics.sum(
        "apiserver_request_total",
        &[("resource", "configmaps"), ("verb", "GET")],
    )
}
