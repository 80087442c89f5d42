//! `verify` and a quarter's `report`, on a million entries.

use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use driftgate_e2e::{Cluster, Driftgate, PlayedArgoCd, Postgres, Scratch};

use crate::measure::{header, mebibytes};
use crate::{driftgate_on, million};

pub fn run() {
    let cluster = Cluster::start();
    PlayedArgoCd::install(&cluster);
    let folder = Scratch::new("ledger");
    let postgres = Postgres::start();
    let sqlite = format!("sqlite://{}", folder.join("ledger.db").display());
    header(&[
        "Database",
        "Command",
        "Time, s",
        "Its memory at most, MiB",
        "The server's, MiB",
    ]);
    for (database, url) in [("SQLite", &*sqlite), ("PostgreSQL", postgres.url())] {
        tokio::runtime::Runtime::new().unwrap().block_on(million::fill(url));
        let config = "ledger: {seal: 5s, maxSize: 10Gi}";
        let mut driftgate = driftgate_on(&cluster).ledger(url).config(config).start();
        let deadline = Instant::now() + Duration::from_mins(10);
        while driftgate.history(&["--operation=seal", "--limit=1"]).is_empty() {
            assert!(Instant::now() < deadline, "nothing was sealed");
            std::thread::sleep(Duration::from_secs(1));
        }
        assert!(driftgate.json(&["verify"])["entries"].as_u64().unwrap() >= 1_000_000);
        for command in ["verify", "report --since 90d -o html"] {
            let (time, memory) = time_and_memory(&driftgate, command);
            let server = mebibytes(&mut driftgate, "VmHWM");
            println!(
                "| {database} | `{command}` | {:.1} | {memory} | {server:.0} |",
                time.as_secs_f64()
            );
        }
        driftgate.stop();
    }
}

fn time_and_memory(driftgate: &Driftgate, command: &str) -> (Duration, u64) {
    let start = Instant::now();
    let mut child = Command::new(driftgate.binary())
        .args(command.split(' '))
        .env("DRIFTGATE_SERVER", driftgate.server_url())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut kibibytes = 0;
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        kibibytes = peak.unwrap_or(kibibytes);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success());
    (start.elapsed(), kibibytes / 1024)
}
