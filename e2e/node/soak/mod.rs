//! Everything on at once: the chart with two replicas on PostgreSQL, beside the real Argo CD and Image Updater.
//!
//! People and commits change the `fleet` at random, while other apps go through `incidents`. In the first half the
//! leader is killed, the pods are restarted, and the database fails over. A `witness` watches what was stored.

mod fleet;
mod incidents;
mod witness;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use driftgate_e2e::dice::{Dice, setting};
use driftgate_e2e::node::Node;
use driftgate_e2e::objects::{REFRESH, application_path};
use driftgate_e2e::{ApiPath, ArgoCd, Checks, ImageUpdater, Postgres, Reply, Scratch, User, check, run, until};
use serde_json::{Value, json};

use self::fleet::{APPS, Fleet, IMAGES};
use self::incidents::Incidents;
use self::witness::Witness;
use crate::install::Install;
use crate::shop::import_driftgate;

const ACTION_INTERVAL: Duration = Duration::from_secs(2);
/// Argo CD backs off self-heal for up to five minutes.
const CONVERGENCE_TIMEOUT: Duration = Duration::from_mins(8);
const QUIET_PERIOD: Duration = Duration::from_secs(45);
/// For every replica to have told of a failover.
const RECOVERY_TIME: Duration = Duration::from_secs(15);
const VALUES: &str = "replicas=2,config.deletions=on,config.rescue.stall=5s,\
    config.ledger.seal=1m,config.scopes[0].apps=guarded-*,config.scopes[0].guard=deny";

pub fn test() {
    let audit = Scratch::new("audit");
    let node = start_node(&audit);
    let cluster = &node.cluster;
    let argocd = ArgoCd::on(cluster).with_application_sets().with_api_server().start();
    let mut updater = ImageUpdater::install(cluster);
    let mut postgres = Postgres::start_on(Node::ADDRESS);
    let install = Install::on_postgres(cluster, &postgres, VALUES);
    let mut witness = Witness::new(cluster);
    let mut fleet = Fleet::new();
    (0..IMAGES).for_each(|image| fleet.push(&updater, image));
    for set in fleet.application_sets() {
        cluster.admin().apply(&set).ok();
    }
    updater.start();
    converge(&install, &fleet);
    let mut incidents = Incidents::prepare(&install, &argocd);

    let length = Duration::from_mins(setting("E2E_SOAK_MINUTES", 30));
    let start = Instant::now();
    let mut memory = Vec::new();
    thread::scope(|scope| {
        let changes = scope.spawn(|| change_at_random(&install, &mut fleet, &updater, start + length));
        while !changes.is_finished() {
            incidents.go_through_all();
            // The second half is the same processes', so that their memory can be followed.
            if start.elapsed() < length / 2 {
                disrupt(&install, &mut postgres, &mut witness);
            } else {
                memory.push(kibibytes());
            }
        }
    });
    println!("Converged after {:.0?}", converge(&install, &fleet));
    let mut checks = Checks::default();
    check!(
        checks,
        nothing_is_written_at_rest(&install, &audit),
        every_app_is_synced_and_free_of_drift(&install),
        witness.assert_agrees_with(&install.history()),
        println!("{}", install.cli("verify").ok()),
        memory_is_flat(&memory)
    );
}

fn start_node(audit: &Scratch) -> Node {
    let verbs = ["create", "update", "patch", "delete"];
    let writes = json!({"level": "Metadata", "users": [User::Driftgate.name()], "verbs": verbs});
    let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [writes]});
    let node = Node::start_with_flags(&[
        &format!(
            "--audit-policy-file={}",
            audit.write("policy.json", policy.to_string()).display()
        ),
        &format!("--audit-log-path={}", audit.join("log").display()),
        // The witness's watches must last.
        "--min-request-timeout=86400",
    ]);
    import_driftgate(&node);
    node
}

fn change_at_random(install: &Install, fleet: &mut Fleet, updater: &ImageUpdater, end: Instant) {
    let mut dice = Dice(setting("E2E_SOAK_SEED", 1));
    let mut done = BTreeMap::<_, usize>::new();
    let alice = install.cluster.client(User::Alice);
    while Instant::now() < end {
        let app = dice.below(APPS);
        let choice = dice.below(1000);
        let [namespace, web, settings, _] = fleet.manifests(app);
        let shade = json!({"data": {"colour": format!("shade {choice}")}});
        let scale = format!("{}/scale", web.api_path());
        let (name, reply) = match dice.below(100) {
            0..30 => ("commit", commit(install, app, || fleet.add(app, choice))),
            30..55 => ("removal", commit(install, app, || fleet.remove(app, choice))),
            55..75 => ("hand edit", alice.merge(&settings, &shade)),
            75..83 => ("scale", alice.merge(&scale, &json!({"spec": {"replicas": 2}}))),
            83..91 => ("deletion", alice.delete(&settings)),
            91..95 => ("Namespace deletion", alice.delete(&namespace)),
            _ => (
                "image push",
                commit(install, app, || fleet.push(updater, choice % IMAGES)),
            ),
        };
        // Its Namespace may just have been deleted.
        assert!(reply.is_success() || matches!(reply.status, 404 | 409), "{reply:?}");
        *done.entry(name).or_default() += 1;
        sleep(ACTION_INTERVAL);
    }
    println!("Done: {done:?}");
}

/// The refresh stands in for the git host's webhook.
fn commit(install: &Install, app: usize, change: impl FnOnce()) -> Reply {
    change();
    let refresh = json!({"metadata": {"annotations": {REFRESH: "normal"}}});
    let server = install.cluster.client(User::ArgoCdServer);
    server.merge(&application_path(&fleet::name(app)), &refresh)
}

fn disrupt(install: &Install, postgres: &mut Postgres, witness: &mut Witness) {
    install.kubectl("delete pods --selector=app.kubernetes.io/component=sidecar --force --grace-period=0");
    install.kubectl("rollout restart deployment/driftgate");
    install.await_rollout("driftgate");
    install.await_rollout("driftgate-sidecar");
    witness.during_downtime(|| {
        postgres.make_lagging_standby();
        sleep(ACTION_INTERVAL * 2);
        postgres.fail_over();
        sleep(RECOVERY_TIME);
        until("the ledger to answer", || install.cli("deletions").status.success());
    });
}

/// Of the four containers together.
fn kibibytes() -> u64 {
    let processes = run(Command::new("ps").args(["-e", "-o", "rss=,args="]), "").ok();
    let containers = processes.lines().filter(|line| line.contains("--metrics-listen"));
    let sizes: Vec<u64> = containers
        .map(|line| line.split_whitespace().next().unwrap().parse().unwrap())
        .collect();
    assert_eq!(sizes.len(), 4, "{processes}");
    sizes.iter().sum()
}

/// The first rounds fill the caches.
fn memory_is_flat(memory: &[u64]) {
    println!("Memory after each round of the second half, KiB: {memory:?}");
    assert!(memory.len() >= 2, "the soak was too short to tell");
    assert!(
        memory[memory.len() - 1] < memory[memory.len() / 3] * 5 / 4,
        "memory is growing"
    );
}

/// Waits until every app is Synced, and its objects are what git and the newest image say.
fn converge(install: &Install, fleet: &Fleet) -> Duration {
    let start = Instant::now();
    loop {
        let faults: Vec<_> = (0..APPS).filter_map(|app| fault(install, fleet, app)).collect();
        if faults.is_empty() {
            return start.elapsed();
        }
        assert!(start.elapsed() < CONVERGENCE_TIMEOUT, "{faults:#?}");
        sleep(Duration::from_secs(5));
    }
}

fn fault(install: &Install, fleet: &Fleet, number: usize) -> Option<String> {
    let admin = install.cluster.admin();
    let name = fleet::name(number);
    let app = admin.find(&application_path(&name)).unwrap_or_default();
    let status = &app["status"];
    if status["sync"]["status"] != "Synced" || !app["operation"].is_null() {
        return Some(format!(
            "{name} is {}: {}",
            status["sync"]["status"], status["operationState"]
        ));
    }
    fleet.manifests(number).iter().find_map(|manifest| {
        let wanted = fleet::essence(manifest);
        let live = fleet::essence(&admin.find(manifest).unwrap_or_default());
        (wanted != live).then(|| format!("{name}: {} should be {wanted} and is {live}", manifest["kind"]))
    })
}

fn every_app_is_synced_and_free_of_drift(install: &Install) {
    let apps: Vec<Value> = serde_json::from_str(&install.cli("status --no-survey -o json").ok()).unwrap();
    for app in &apps {
        assert!(
            app["sync"] == "Synced" && app["paused"] == false && app["holds"] == json!([]),
            "{app}"
        );
    }
    assert!(apps.len() > APPS);
    assert_eq!(install.cli("drift").ok().trim(), "No drift is open.");
}

fn nothing_is_written_at_rest(install: &Install, audit: &Scratch) {
    let writes = || {
        let log = fs::read_to_string(audit.join("log")).unwrap();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let beyond_leases = events.filter(|it| it["objectRef"]["resource"] != "leases");
        beyond_leases.map(|it| it["requestURI"].to_string()).collect::<Vec<_>>()
    };
    // The last seal may still be due.
    let newest_entry = || {
        install
            .history()
            .into_iter()
            .find(|entry| entry.operation != "seal")
            .unwrap()
            .id
    };
    // So may signals and Events for the last changes.
    sleep(QUIET_PERIOD);
    let before = writes().len();
    let entry = newest_entry();
    sleep(QUIET_PERIOD * 2);
    assert!(before > 0, "the audit log shows none of driftgate's writes");
    assert_eq!(writes()[before..], [""; 0]);
    assert_eq!(newest_entry(), entry);
}
