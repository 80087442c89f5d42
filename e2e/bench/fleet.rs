//! A hundred spokes on one PostgreSQL, each a webhook and a sidecar with a role of their own.
//!
//! They share one API server, on which each reviews one namespace. In a real fleet, they and their control planes have
//! machines of their own. So here PostgreSQL, with every spoke's sessions, and the hub run at a real-time priority,
//! and all else gets what they leave. That takes root.

use std::collections::BTreeSet;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use driftgate::decide::{Action, Entry};
use driftgate::ledger::Ledger;
use driftgate_e2e::{Cluster, Driftgate, Link, PlayedArgoCd, Postgres, User, objects, until};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::driftgate_on;
use crate::measure::{header, percentile};

const SPOKES: usize = 100;
const FAR_SPOKES: usize = 10;
const FAR: Duration = Duration::from_millis(100);
const WRITES_EACH: usize = 3;
const TIME_BETWEEN_WRITES: Duration = Duration::from_millis(200);
const COMMITS: usize = 2000;
const IDLE_TIME: Duration = Duration::from_mins(1);

fn name(number: usize) -> String {
    format!("edge-{number}")
}

fn map(number: usize) -> Value {
    objects::config_map(&name(number), "settings", &[("colour", "blue")])
}

pub fn run() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    // What this process starts from now on inherits the priority.
    let own_pid = std::process::id().to_string();
    driftgate_e2e::run(Command::new("chrt").args(["--rr", "--pid", "1", &own_pid]), "").ok();
    let mut postgres = Postgres::start();
    postgres.query("ALTER SYSTEM SET max_connections = 400");
    postgres.restart();
    for number in 0..SPOKES {
        argocd.create_app(&name(number), &[&map(number)]);
        let destination = json!({"spec": {"destination": {"server": null, "name": name(number)}}});
        cluster
            .admin()
            .merge(&objects::application_path(&name(number)), &destination)
            .ok();
        cluster.ensure_namespace(&name(number));
        cluster
            .client(User::ArgoCdManager)
            .apply(&PlayedArgoCd::tracked(&name(number), &map(number)))
            .ok();
    }
    let only_own = json!({"registration": {"excludeNamespaces": (0..SPOKES).map(name).collect::<Vec<_>>()}});
    let mut hub = driftgate_on(&cluster)
        .ledger(postgres.url())
        .config(&only_own.to_string())
        .start();

    header(&["The hub's commit", "p50, ms", "p99, ms", "Slowest, ms"]);
    report_commits("No spoke", &postgres);
    let links: Vec<_> = (0..FAR_SPOKES).map(|_| Link::to(postgres.port(), FAR)).collect();
    let port = |number: usize| links.get(number).map_or(postgres.port(), Link::port);
    let spokes: Vec<_> = (0..SPOKES)
        .map(|number| start_spoke(&cluster, &postgres, number, port(number)))
        .collect();
    thread::sleep(Duration::from_secs(20));
    report_commits("100 spokes, idle", &postgres);

    links[0].freeze_after("driftgate entries");
    let written = thread::scope(|scope| {
        let writer = scope.spawn(|| write_to_each(&cluster));
        until("the link to freeze", || links[0].is_frozen());
        report_commits("100 spokes, written to, and one frozen", &postgres);
        links[0].thaw();
        writer.join().unwrap()
    });
    let stored = "SELECT cluster || ' ' || (CAST(body AS json) #>> '{changes,0,after}') FROM entries \
        WHERE operation = 'update' AND kind = 'ConfigMap' AND outcome = 'stored'";
    until("all to settle", || {
        postgres.query("SELECT count(*) FROM entries WHERE seq IS NULL") == "0"
    });
    let stored: BTreeSet<_> = postgres.query(stored).lines().map(str::to_owned).collect();
    println!(
        "\nWrites: {}. Stored entries of them: {}. Other stored entries: {}.",
        written.len(),
        written.intersection(&stored).count(),
        stored.difference(&written).count()
    );

    hub.stop();
    thread::sleep(Duration::from_secs(25));
    report_idle(&postgres);
    drop(spokes);
    driftgate_e2e::run(Command::new("chrt").args(["--other", "--pid", "0", &own_pid]), "").ok();
}

fn start_spoke(cluster: &Cluster, postgres: &Postgres, number: usize, port: u16) -> Driftgate {
    let role = format!("spoke{number}");
    postgres.query(&format!(
        "CREATE ROLE {role} LOGIN; SELECT driftgate_confine('{role}', '{}')",
        name(number)
    ));
    let others: Vec<_> = (0..SPOKES)
        .filter(|other| *other != number)
        .map(name)
        .chain(["argocd".into(), "driftgate".into()])
        .collect();
    // With every group, the API server would try 200 conditions on each renewal of a Lease.
    let config = json!({
        "cluster": name(number),
        "argocdKubeconfig": cluster.kubeconfig(User::Driftgate),
        "registration": {"name": name(number), "excludeNamespaces": others, "apiGroups": [""]},
    });
    let url = format!("postgres://{role}@127.0.0.1:{port}/postgres?sslmode=disable");
    let mut spoke = driftgate_on(cluster)
        .split()
        .through(&["/usr/bin/chrt", "--other", "0"])
        .ledger(&url)
        .config(&config.to_string())
        .spawn();
    spoke.wait_for_probes();
    spoke
}

/// Returns the cluster and the value of each write.
fn write_to_each(cluster: &Cluster) -> BTreeSet<String> {
    let alice = cluster.client(User::Alice);
    let write = |turn: usize| {
        let number = turn % SPOKES;
        alice
            .merge(&map(number), &json!({"data": {"colour": format!("colour-{turn}")}}))
            .ok();
        thread::sleep(TIME_BETWEEN_WRITES);
        format!("{} colour-{turn}", name(number))
    };
    (0..SPOKES * WRITES_EACH).map(write).collect()
}

/// This process stands in for the hub's webhook.
fn report_commits(case: &str, postgres: &Postgres) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let times = runtime.block_on(async {
        let ledger = Ledger::open(postgres.url()).await.unwrap();
        let mut times = Vec::new();
        for _ in 0..COMMITS {
            let start = Instant::now();
            ledger
                .append([Entry::own(Action::Refresh, "in-cluster", Timestamp::now(), "")])
                .await
                .unwrap();
            times.push(start.elapsed().as_secs_f64() * 1000.0);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        ledger.close().await;
        times
    });
    let [p50, p99, slowest] = [50, 99, 100].map(|percent| percentile(&times, percent));
    println!("| {case} | {p50:.1} | {p99:.1} | {slowest:.0} |");
}

/// An idle spoke sends each query as a transaction of its own, which PostgreSQL counts.
fn report_idle(postgres: &Postgres) {
    let number = |sql: &str| postgres.query(sql).parse::<f64>().unwrap();
    let queries = || number("SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = 'postgres'");
    let before = queries();
    let start = Instant::now();
    let mut connections = 0.0_f64;
    while start.elapsed() < IDLE_TIME {
        connections = connections.max(number(
            "SELECT count(*) FROM pg_stat_activity WHERE usename LIKE 'spoke%'",
        ));
        thread::sleep(Duration::from_secs(3));
    }
    let rate = (queries() - before) / start.elapsed().as_secs_f64();
    println!("Idle: at most {connections} connections, and {rate:.0} queries a second.");
}
