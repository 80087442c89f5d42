//! Databases that answer and yet do not keep what they are given.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, PlayedArgoCd, Postgres, User, check, objects, until};
use serde_json::Value;

use crate::registration::finding;
use crate::{assert_no_gap, driftgate_on, set_data, sets};

#[test]
fn a_ledger_that_cannot_be_written_is_noticed() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let map = objects::config_map("shop", "settings", &[("colour", "blue")]);
    argocd.create_app("shop", &[&map]);
    argocd.sync("shop", &map, Apply::ClientSide);

    let mut checks = Checks::default();
    check!(checks, a_read_only_postgres_is_an_outage(&cluster, &map));
    let mut driftgate = driftgate_on(&cluster).split().config("ledger: {export: true}").start();
    check!(
        checks,
        a_deleted_file_is_replaced(&cluster, &driftgate, &map),
        a_file_that_is_moved_away_is_whole(&cluster, &driftgate, &map),
        the_sidecar_alone_replaces_it_too(&cluster, &mut driftgate, &map),
        a_damaged_file_is_reported(&cluster, &driftgate, &map)
    );
}

fn paint(cluster: &Cluster, map: &Value, colour: &str) {
    let reply = cluster.client(User::Alice).merge(map, &set_data("colour", colour));
    assert!(!reply.warnings().is_empty(), "{reply:?}");
}

/// As while a name still leads to the old primary: sessions from this time stay read-only, and later ones do not.
fn a_read_only_postgres_is_an_outage(cluster: &Cluster, map: &Value) {
    let postgres = Postgres::start();
    let set_read_only = |value: &str| {
        postgres.query(&format!(
            "SET transaction_read_only = off; ALTER DATABASE postgres SET default_transaction_read_only = {value}"
        ));
    };
    set_read_only("on");
    let mut driftgate = driftgate_on(cluster).ledger(postgres.url()).start();
    paint(cluster, map, "at the start");
    set_read_only("off");
    until("the tables", || {
        driftgate.cli(User::Admin, &["history"]).status.success()
    });
    driftgate.stored_entry("the first edit", |entry| sets(entry, "data.colour", "at the start"));

    set_read_only("on");
    postgres.query(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND datname = 'postgres'",
    );
    paint(cluster, map, "meanwhile");
    finding(&driftgate, "ledger", "read-only");
    set_read_only("off");
    driftgate.stored_entry("the second edit", |entry| sets(entry, "data.colour", "meanwhile"));
    assert_no_gap(&driftgate.settled_history());
    driftgate.stop();
}

fn a_deleted_file_is_replaced(cluster: &Cluster, driftgate: &Driftgate, map: &Value) {
    for suffixes in [&[""][..], &["", "-wal", "-shm"]] {
        let before = format!("before {}", suffixes.len());
        paint(cluster, map, &before);
        let lost = driftgate.stored_entry("the edit before", |entry| sets(entry, "data.colour", &*before));
        for suffix in suffixes {
            fs::remove_file(driftgate.dir().join(format!("ledger.db{suffix}"))).unwrap();
        }
        paint(cluster, map, "after");
        until("the new file", || driftgate.dir().join("ledger.db").exists());
        let kept = driftgate.stored_entry("the edit after", |entry| sets(entry, "data.colour", "after"));
        assert!(kept.id > lost.id, "no id is used again");
        let gap = driftgate.entry("the gap", |entry| {
            entry.is_gap() && entry.rest["message"].to_string().contains("deleted")
        });
        let since: jiff::Timestamp = gap.rest["since"].as_str().unwrap().parse().unwrap();
        assert!((since..gap.time).contains(&lost.time));
    }
}

fn a_file_that_is_moved_away_is_whole(cluster: &Cluster, driftgate: &Driftgate, map: &Value) {
    paint(cluster, map, "to be moved");
    driftgate.stored_entry("the edit", |entry| sets(entry, "data.colour", "to be moved"));
    let path = driftgate.dir().join("ledger.db");
    let moved = driftgate.dir().join("moved.db");
    fs::rename(&path, &moved).unwrap();
    until("the new file", || path.exists());
    assert!(String::from_utf8_lossy(&fs::read(moved).unwrap()).contains("to be moved"));

    // The new file still knows the settings that a change starts from.
    fs::write(
        driftgate.dir().join("config.yaml"),
        "{ledger: {export: true}, rescue: off}",
    )
    .unwrap();
    driftgate.stored_entry("the change of settings", |entry| sets(entry, "rescue.mode", "off"));
}

fn the_sidecar_alone_replaces_it_too(cluster: &Cluster, driftgate: &mut Driftgate, map: &Value) {
    driftgate.process("webhook").terminate();
    let path = driftgate.dir().join("ledger.db");
    fs::remove_file(&path).unwrap();
    until("the new file", || path.exists());
    driftgate.start_again();
    paint(cluster, map, "exported");
    until("the export to go on", || {
        driftgate.log().contains(r#""after":"exported""#)
    });
}

fn a_damaged_file_is_reported(cluster: &Cluster, driftgate: &Driftgate, map: &Value) {
    let path = driftgate.dir().join("ledger.db");
    let file = File::options().write(true).open(&path).unwrap();
    let length = file.metadata().unwrap().len().try_into().unwrap();
    file.write_all_at(&vec![0xff; length], 0).unwrap();
    assert!(finding(driftgate, "ledger", "the SQLite file is damaged"));

    // The fix that it names.
    fs::remove_file(&path).unwrap();
    until("the new file", || path.exists());
    paint(cluster, map, "anew");
    driftgate.stored_entry("the edit", |entry| sets(entry, "data.colour", "anew"));
}
