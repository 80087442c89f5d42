//! driftgate's main job, shown on a local control plane: `cargo run --example demo`.

mod binary;
mod tour;

use std::path::Path;
use std::process::ExitCode;
use std::{env, thread};

use anstream::println;
use driftgate_e2e::{Peer, isolation};

use self::tour::{Tour, screen};

const USAGE: &str = "\
Shows driftgate at work on a local Kubernetes control plane, then stays up until Ctrl-C.

Usage: cargo run --example demo [-- --exit]

  --exit  End after the tour";

fn main() -> ExitCode {
    let stay = match env::args().skip(1).collect::<Vec<_>>().join(" ").as_str() {
        "" => true,
        "--exit" => false,
        "--help" | "-h" => {
            println!("{USAGE}");
            return ExitCode::SUCCESS;
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    let binary = binary::build();
    if Peer::ArgoCd.is_available() {
        isolation::enter();
    }

    let tour = Tour::give(Path::new(&binary));
    screen::heading(&format!("The page is at {}", tour.driftgate.server_url()));
    if stay {
        invite(&tour);
        // Ctrl-C needs no handler: the harness cleans up after a process that dies.
        loop {
            thread::park();
        }
    }
    ExitCode::SUCCESS
}

fn invite(tour: &Tour) {
    if isolation::is_active() {
        screen::heading("It all runs in a network namespace. In another terminal, enter that first:");
        screen::to_paste(&isolation::nsenter_command());
    }
    screen::heading("Your turn. Paste this into another terminal, and follow docs/tutorial.md:");
    for line in tour.exports() {
        screen::to_paste(&line);
    }
    println!("\nCtrl-C stops everything and removes its files.");
}
