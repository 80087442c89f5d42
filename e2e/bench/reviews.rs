//! The cost of one review, and how it grows with the object.

use std::time::Duration;

use driftgate_e2e::{Apply, objects};
use serde_json::json;

use crate::driftgate_on;
use crate::load::{self, DECLARED, Figures, Load, Template, UNDECLARED, web};
use crate::measure::{header, mebibytes};

pub fn direct() {
    let (cluster, argocd) = load::stage();
    let capture = |name, pointer| Template::capture(&cluster, &argocd, &web(name), Apply::ClientSide, pointer);
    let cases = [
        ("Admitted", capture("web", UNDECLARED), true),
        ("Denied", capture("api", DECLARED), false),
    ];
    let mut driftgate = driftgate_on(&cluster).flag("--guard=deny").start();
    let idle = mebibytes(&mut driftgate, "VmRSS");

    header(&["Review", "Connections", "Reviews/s", "p50, ms", "p99, ms", "CPU, µs"]);
    for (name, template, allowed) in &cases {
        for connections in [1, 16] {
            let load = Load {
                connections,
                allowed: *allowed,
                ..Load::USUAL
            };
            let Figures {
                per_second,
                p50,
                p99,
                cpu,
                ..
            } = load.run(&mut driftgate, template);
            println!("| {name} | {connections} | {per_second:.0} | {p50:.2} | {p99:.2} | {cpu:.0} |");
        }
    }
    let (bytes, peak, dropped) = (
        cases[0].1.bytes,
        mebibytes(&mut driftgate, "VmHWM"),
        load::dropped(&driftgate),
    );
    println!("\nA review is {bytes} bytes. Memory: {idle:.0} MiB idle, {peak:.0} MiB at most. Dropped: {dropped}.");
}

pub fn sizes() {
    let (cluster, argocd) = load::stage();
    let mut cases = Vec::new();
    for kilobytes in [10, 100, 1000] {
        let mut map = objects::config_map("shop", &format!("of-{kilobytes}"), &[]);
        map["data"] = (0..kilobytes)
            .map(|key| (format!("key{key}"), "x".repeat(960)))
            .collect();
        let template = Template::capture(&cluster, &argocd, &map, Apply::ServerSide, "/data/key0");
        cases.push((format!("ConfigMap of {kilobytes} KB"), template));
    }
    for items in [100, 1000, 10_000] {
        let mut web = web(&format!("of-{items}"));
        let env = (0..items).map(|item| json!({"name": format!("V{item}"), "value": "x"}));
        web["spec"]["template"]["spec"]["containers"][0]["env"] = env.collect();
        let last = format!("/spec/template/spec/containers/0/env/{}/value", items - 1);
        let template = Template::capture(&cluster, &argocd, &web, Apply::ServerSide, &last);
        cases.push((format!("Deployment with {items} variables"), template));
    }
    let mut driftgate = driftgate_on(&cluster).start();

    header(&["Object", "Review, KB", "CPU, µs", "CPU for each KB, µs"]);
    for (name, template) in &cases {
        let load = Load {
            connections: 4,
            time: Duration::from_secs(3),
            ..Load::USUAL
        };
        let (cpu, kilobytes) = (load.run(&mut driftgate, template).cpu, template.bytes as f64 / 1e3);
        println!("| {name} | {kilobytes:.0} | {cpu:.0} | {:.1} |", cpu / kilobytes);
    }
}
