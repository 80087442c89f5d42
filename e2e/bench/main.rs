//! What driftgate costs, measured on a real control plane. `docs/performance.md` has the method and the figures.
//!
//! `cargo bench` runs every part, and `cargo bench -- direct sizes` only those. It needs Linux, for `/proc`.

#![allow(clippy::cast_precision_loss, reason = "no count here comes near 2^52")]

mod apps;
mod audit;
mod drift;
mod fleet;
mod ledger;
mod load;
mod measure;
mod million;
mod namespace;
mod reviews;
mod tax;
mod through;

use std::process::ExitCode;

use driftgate_e2e::{Cluster, Driftgate, DriftgateBuilder};

const PARTS: [(&str, fn()); 11] = [
    ("direct", reviews::direct),
    ("sizes", reviews::sizes),
    ("through", through::run),
    ("tax", tax::run),
    ("apps", apps::run),
    ("drift", drift::run),
    ("ledger", ledger::run),
    ("million", million::run),
    ("audit", audit::run),
    ("fleet", fleet::run),
    ("namespace", namespace::run),
];

fn main() -> ExitCode {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|it| !names.contains(&it.as_str())) {
        eprintln!("There is no part {unknown}. Choose from: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    for (name, part) in PARTS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        println!("\n## {name}\n");
        part();
    }
    ExitCode::SUCCESS
}

fn driftgate_on(cluster: &Cluster) -> DriftgateBuilder {
    Driftgate::on(cluster, env!("CARGO_BIN_EXE_driftgate"))
}
