//! What more Applications cost.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use driftgate_e2e::{Apply, Cluster, Driftgate, PlayedArgoCd};
use serde_json::json;

use crate::driftgate_on;
use crate::load::{self, Load, Template, UNDECLARED, web};
use crate::measure::{header, mebibytes, percentile, timed};

const RESOURCES: usize = 50;
const CREATORS: usize = 4;
const ROUNDS: usize = 9;

struct Installation {
    driftgate: Driftgate,
    template: Template,
    apps: usize,
    start: f64,
    at_rest: f64,
    cpu: Vec<f64>,
}

/// Both run at once and take turns, so that a change in the machine's speed meets both.
pub fn run() {
    let mut both = [1000, 50_000].map(install);
    for _ in 0..ROUNDS {
        for Installation {
            driftgate,
            template,
            cpu,
            ..
        } in &mut both
        {
            cpu.push(
                Load {
                    time: Duration::from_secs(2),
                    ..Load::USUAL
                }
                .run(driftgate, template)
                .cpu,
            );
        }
    }
    header(&[
        "Applications",
        "Start, s",
        "Memory at rest, MiB",
        "Memory at most, MiB",
        "CPU for a review, µs",
    ]);
    for Installation {
        driftgate,
        apps,
        start,
        at_rest,
        cpu,
        ..
    } in &mut both
    {
        let (peak, cpu) = (mebibytes(driftgate, "VmHWM"), percentile(cpu, 50));
        println!("| {apps} | {start:.1} | {at_rest:.0} | {peak:.0} | {cpu:.0} |");
    }
}

fn install(apps: usize) -> Installation {
    let (cluster, argocd) = load::stage();
    let template = Template::capture(&cluster, &argocd, &web("web"), Apply::ClientSide, UNDECLARED);
    create(&cluster, 1..apps);
    let mut driftgate = driftgate_on(&cluster).spawn();
    let start = timed(|| driftgate.wait_for_probes()) / 1e3;
    assert!((driftgate.metrics().sum("driftgate_applications", &[]) - apps as f64).abs() < 0.5);
    driftgate.wait_until_ready();
    let at_rest = mebibytes(&mut driftgate, "VmRSS");
    Installation {
        driftgate,
        template,
        apps,
        start,
        at_rest,
        cpu: Vec::new(),
    }
}

fn create(cluster: &Cluster, numbers: Range<usize>) {
    let create_one = |number| {
        let name = format!("app-{number}");
        let resource = |index| {
            json!({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": name,
                "name": format!("service-number-{index}"), "status": "Synced", "health": {"status": "Healthy"}})
        };
        let mut app = PlayedArgoCd::application(&name);
        let resources: Vec<_> = (0..RESOURCES).map(resource).collect();
        app["status"] = json!({"sync": {"status": "Synced", "revision": "0".repeat(40)}, "resources": resources});
        cluster.admin().create(&app).ok();
    };
    thread::scope(|scope| {
        for creator in 0..CREATORS {
            let share = numbers.clone().skip(creator).step_by(CREATORS);
            scope.spawn(|| share.for_each(create_one));
        }
    });
}
