//! What the ledger says after driftgate was away.

use std::sync::Mutex;
use std::thread;

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, PlayedArgoCd, Postgres, User, check, objects, until};
use serde_json::Value;

use crate::{assert_no_gap, driftgate_on, set_data, sets};

/// An answer waits for its commit only this long. The default is less than a busy test machine can promise.
const LONG_LEDGER_WAIT: &str = "ledger:\n  wait: 1s\n";
const WRITES_BEFORE_THE_KILL: usize = 40;
const MAX_WRITES_EACH: usize = 200;

#[test]
fn an_outage_blocks_no_write_and_hides_none() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let maps = ["first", "second", "third"].map(|name| objects::config_map("shop", name, &[("colour", "blue")]));
    argocd.create_app("shop", &maps.each_ref());
    let mut driftgate = driftgate_on(&cluster).config(LONG_LEDGER_WAIT).start();
    for map in &maps {
        argocd.sync("shop", map, Apply::ServerSide);
    }

    let mut checks = Checks::default();
    check!(
        checks,
        downtime_is_a_gap(&cluster, &argocd, &mut driftgate, &maps[0]),
        answered_writes_survive_sigkill(&cluster, &mut driftgate, &maps)
    );
    driftgate.stop();
    check!(checks, it_starts_while_postgres_is_down(&cluster, &argocd, &maps[0]));
}

fn it_starts_while_postgres_is_down(cluster: &Cluster, argocd: &PlayedArgoCd, map: &Value) {
    argocd.sync("shop", map, Apply::ServerSide);
    let mut postgres = Postgres::start();
    postgres.stop();
    let driftgate = driftgate_on(cluster)
        .ledger(postgres.url())
        .flag("--guard=deny")
        .start();
    assert_eq!(
        cluster.client(User::Bob).merge(map, &set_data("colour", "grey")).status,
        403
    );

    postgres.restart();
    until("the tables", || {
        driftgate.cli(User::Admin, &["history"]).status.success()
    });
    driftgate.entry("the denial", |entry| {
        entry.is_by(User::Bob) && entry.outcome == "denied"
    });
}

fn downtime_is_a_gap(cluster: &Cluster, argocd: &PlayedArgoCd, driftgate: &mut Driftgate, map: &Value) {
    let alice = cluster.client(User::Alice);
    alice.merge(map, &set_data("colour", "red")).ok();
    let before = driftgate.stored_entry("the edit before", |entry| sets(entry, "data.colour", "red"));
    assert_no_gap(&driftgate.settled_history());

    driftgate.stop();
    argocd.sync("shop", map, Apply::ServerSide);
    cluster.client(User::Bob).merge(map, &set_data("colour", "unseen")).ok();
    driftgate.start_again();
    alice.merge(map, &set_data("colour", "green")).ok();

    let after = driftgate.stored_entry("the edit after", |entry| sets(entry, "data.colour", "green"));
    assert_eq!(after.change("data.colour").unwrap().before, "unseen");
    let gap = driftgate.entry("a gap", |entry| entry.is_gap() && entry.id > before.id);
    assert_eq!(gap.user.unwrap_or_default(), "", "nobody knows who wrote during a gap");
    let history = driftgate.settled_history();
    assert!(
        history.iter().any(|entry| entry.id == before.id && entry.is_stored()),
        "a restart keeps the ledger"
    );
    assert!(
        !history.iter().any(|entry| entry.is_by(User::Bob)),
        "Bob's write was never seen"
    );
}

fn answered_writes_survive_sigkill(cluster: &Cluster, driftgate: &mut Driftgate, maps: &[Value]) {
    // Taken just before the kill. So driftgate answered each write in it, and the API server did not fail open.
    let answered = Mutex::new(Some(Vec::new()));
    let write = |map| {
        for round in 0..MAX_WRITES_EACH {
            let key = format!("note{round}");
            cluster.client(User::Alice).merge(map, &set_data(&key, "written")).ok();
            let Some(answered) = &mut *answered.lock().unwrap() else {
                return;
            };
            answered.push((map, format!("data.{key}")));
        }
    };
    let answered = thread::scope(|scope| {
        for map in maps {
            scope.spawn(move || write(map));
        }
        until("steady writes", || {
            answered.lock().unwrap().as_ref().unwrap().len() >= WRITES_BEFORE_THE_KILL
        });
        let answered = answered.lock().unwrap().take().unwrap();
        driftgate.kill();
        answered
    });

    driftgate.start_again();
    let history = driftgate.settled_history();
    let is_recorded = |(map, path): &&(&Value, String)| {
        history
            .iter()
            .any(|entry| entry.is_about(map) && entry.is_stored() && sets(entry, path, "written"))
    };
    let lost: Vec<_> = answered.iter().filter(|write| !is_recorded(write)).collect();
    assert!(lost.is_empty(), "answered, but not in the ledger as stored: {lost:#?}");
}
