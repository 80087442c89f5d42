//! Two replicas on PostgreSQL, under steady writes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, thread};

use driftgate_e2e::node::Node;
use driftgate_e2e::{Apply, Checks, Metrics, Postgres, check, until};

use crate::install::Install;
use crate::shop::Shop;

const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_WRITES: usize = 20_000;

pub fn test(shop: &Shop) {
    let postgres = Postgres::start_on(Node::ADDRESS);
    shop.argocd.sync("shop", &shop.settings, Apply::ClientSide);
    let install = Install::on_postgres(&shop.cluster, &postgres, "replicas=2");

    let mut checks = Checks::default();
    check!(
        checks,
        no_review_is_lost(shop, &install, "the upgrade to deny", || from_warn_to_deny(&install)),
        no_review_is_lost(shop, &install, "the rolling restarts", || restart_in_turn(&install)),
        crashing_sidecars_leave_the_webhook_in_reach(shop, &install),
        install.uninstall()
    );
}

/// Each of Alice's edits during `work` must be warned of or denied, and be in the ledger.
fn no_review_is_lost(shop: &Shop, install: &Install, what: &str, work: impl FnOnce() + Send) {
    static LAST_NUMBER: AtomicUsize = AtomicUsize::new(0);
    let failed_open_before = failed_open(install);
    let first_entry = install.history()[0].id;
    let mut colours = Vec::new();
    let mut unseen = Vec::new();
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() && colours.len() < MAX_WRITES {
            let colour = format!("shade {}", LAST_NUMBER.fetch_add(1, Ordering::Relaxed));
            let reply = shop.paint(&colour);
            if reply.status != 403 && reply.warnings().is_empty() {
                unseen.push(colour.clone());
            }
            colours.push(colour);
            thread::sleep(WRITE_INTERVAL);
        }
    });
    println!("{what}: {} writes, {} unseen", colours.len(), unseen.len());
    assert_eq!(unseen, [""; 0]);
    assert!(failed_open(install) <= failed_open_before);
    until("each write to be in the ledger", || {
        let history = install.history();
        let is_edit = |entry: &&driftgate_e2e::Entry| entry.id > first_entry && entry.change("data.colour").is_some();
        history.iter().filter(is_edit).count() == colours.len()
    });
    let history = install.history();
    let gaps: Vec<_> = history
        .iter()
        .filter(|entry| entry.id > first_entry && entry.is_gap())
        .collect();
    assert!(gaps.is_empty(), "{gaps:#?}");
}

/// By the API server's own count.
fn failed_open(install: &Install) -> f64 {
    let text = install.cluster.admin().http().get("/metrics").text;
    Metrics { text }.sum("apiserver_admission_webhook_fail_open_count", &[])
}

fn from_warn_to_deny(install: &Install) {
    let containers = install.containers();
    install.upgrade("config.guard=deny").ok();
    until("each pod to reload", || {
        let logs = install.kubectl("logs --selector=app.kubernetes.io/name=driftgate --tail=-1");
        logs.matches("reloaded the settings").count() == containers.len()
    });
    install.stored_entry("the change of settings", |entry| entry.change("guard.mode").is_some());
    assert_eq!(install.containers(), containers);
}

fn restart_in_turn(install: &Install) {
    let restarts = env::var("E2E_ROLLOUTS").map_or(2, |count| count.parse().expect("E2E_ROLLOUTS is a number"));
    for _ in 0..restarts {
        install.kubectl("rollout restart deployment");
        install.await_rollout("driftgate");
        install.await_rollout("driftgate-sidecar");
    }
    let changes = install
        .history()
        .into_iter()
        .filter(|entry| entry.object.kind == "Settings");
    assert_eq!(
        changes.count(),
        1,
        "the replicas and their restarts record a change once"
    );
}

fn crashing_sidecars_leave_the_webhook_in_reach(shop: &Shop, install: &Install) {
    install.kubectl("scale deployment/driftgate-sidecar --replicas=0");
    assert!(install.doctor_says("driftgate-sidecar lacks a pod").status.success());
    install.crash_sidecar("driftgate-sidecar");
    install.kubectl("scale deployment/driftgate-sidecar --replicas=2");
    let doctor = install.doctor_says(r#"logLevel: "loud" is not one of"#);
    assert!(doctor.status.success(), "{}", doctor.text());
    for _ in 0..20 {
        assert_eq!(shop.paint("green").status, 403);
    }
}
