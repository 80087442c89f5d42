//! The ledger stays true when its database, a controller or an app misbehaves.

use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, PlayedArgoCd, Postgres, User, check, objects, until};
use serde_json::{Value, json};

use super::{paint, sealed, stage};
use crate::{driftgate_on, set_data, sets};

#[test]
fn a_failover_to_a_lagging_standby_skips_no_later_entry() {
    let cluster = Cluster::start();
    let (_argocd, map) = stage(&cluster);
    let mut postgres = Postgres::start();
    let driftgate = driftgate_on(&cluster)
        .ledger(postgres.url())
        .config("ledger: {export: true}")
        .start();
    paint(&cluster, &driftgate, &map, "kept");
    postgres.make_lagging_standby();
    let mut lost = 0;
    for number in 0..10 {
        lost = paint(&cluster, &driftgate, &map, &format!("lost {number}"));
    }
    let lost_time = driftgate.history(&["--id", &lost.to_string()])[0].time;
    let api = driftgate_e2e::Http::new(&driftgate.server_url());
    let cursor = api.get("/api/v1/feed").ok()["cursor"].take();
    until("the export to catch up", || {
        driftgate.log().contains(r#""after":"lost 9""#)
    });

    postgres.fail_over();
    until("the ledger to be back", || {
        driftgate.cli(User::Admin, &["history"]).status.success()
    });
    for colour in ["later 0", "later 1", "later 2"] {
        assert!(paint(&cluster, &driftgate, &map, colour) > lost, "no id is used again");
        until("the export of it", || {
            driftgate.log().contains(&format!(r#""after":"{colour}""#))
        });
        assert!(api.get(&format!("/api/v1/feed?cursor={cursor}")).text.contains(colour));
    }
    driftgate.entry("the gap over what was lost", |entry| {
        let since = entry
            .rest
            .get("since")
            .and_then(|since| since.as_str()?.parse::<jiff::Timestamp>().ok());
        entry.is_gap()
            && entry.object.kind.is_empty()
            && since.is_some_and(|since| (since..entry.time).contains(&lost_time))
    });
    driftgate.settled_history();
}

#[test]
fn odd_writes_are_recorded_or_marked() {
    let cluster = Cluster::start();
    let (argocd, map) = stage(&cluster);
    let driftgate = driftgate_on(&cluster).config("ledger: {seal: 5s}").start();
    let mut checks = Checks::default();
    check!(
        checks,
        a_controllers_loop_costs_few_entries(&cluster, &driftgate, &map),
        a_hook_with_a_generated_name_is_recorded(&cluster, &driftgate),
        a_float_keeps_its_digits(&cluster, &driftgate, &argocd),
        the_objects_of_a_malformed_app_leave_a_trace(&cluster, &driftgate),
        off_gives_its_reason_and_its_claimed_user(&driftgate)
    );
}

fn a_controllers_loop_costs_few_entries(cluster: &Cluster, driftgate: &Driftgate, map: &Value) {
    const WRITES: i64 = 200;
    let operator = cluster.client(User::Operator).manager("operator");
    for number in 0..WRITES {
        operator.merge(map, &set_data("colour", &number.to_string())).ok();
    }
    driftgate.stored_entry("the last write", |entry| sets(entry, "data.colour", "199"));
    sealed(driftgate);
    let entries = driftgate.history(&["--user", User::Operator.name()]);
    let counts = entries
        .iter()
        .map(|entry| entry.rest.get("count").and_then(Value::as_i64).unwrap_or(1));
    assert_eq!(counts.sum::<i64>(), WRITES);
    assert!(entries.len() < 50, "{} entries", entries.len());
}

fn a_hook_with_a_generated_name_is_recorded(cluster: &Cluster, driftgate: &Driftgate) {
    let mut hook = objects::config_map("shop", "", &[("step", "migrate")]);
    hook["metadata"]["annotations"] = json!({"argocd.argoproj.io/hook": "PreSync"});
    let mut hook = PlayedArgoCd::tracked("shop", &hook);
    hook["metadata"]["name"] = "migrate-abc1234-presync-1700000000".into();
    hook["metadata"]["generateName"] = "migrate-".into();
    cluster.client(User::ArgoCd).create(&hook).ok();
    driftgate.stored_entry("the hook", |entry| entry.is_about(&hook) && entry.is_in_app("shop"));
}

fn a_float_keeps_its_digits(cluster: &Cluster, driftgate: &Driftgate, argocd: &PlayedArgoCd) {
    cluster.install_crd(&objects::crd("example.com", "v1", "Gauge"));
    let gauge = json!({"apiVersion": "example.com/v1", "kind": "Gauge", "metadata": {"namespace": "shop", "name": "g"}, "spec": {"ratio": 1.5}});
    argocd.sync("shop", &gauge, Apply::ClientSide);
    for ratio in [
        "0.30000000000000004",
        "7.038531e-26",
        "960.4146182219995",
        "0.9999999999999999",
    ] {
        let patch: Value = serde_json::from_str(&format!(r#"{{"spec": {{"ratio": {ratio}}}}}"#)).unwrap();
        assert_eq!(patch["spec"]["ratio"].as_f64(), ratio.parse().ok());
        cluster.client(User::Alice).merge(&gauge, &patch).ok();
        driftgate.stored_entry(ratio, |entry| sets(entry, "spec.ratio", patch["spec"]["ratio"].clone()));
    }
}

fn the_objects_of_a_malformed_app_leave_a_trace(cluster: &Cluster, driftgate: &Driftgate) {
    let mut app = PlayedArgoCd::application("odd");
    app["spec"]["destination"] = "not a map".into();
    cluster.admin().create(&app).ok();
    let map = PlayedArgoCd::tracked("odd", &objects::config_map("shop", "odd", &[("a", "b")]));
    cluster.client(User::ArgoCd).create(&map).ok();
    driftgate.entry("the write, or its gap", |entry| {
        entry.is_about(&map) || (entry.is_gap() && entry.is_in_app("odd"))
    });
}

fn off_gives_its_reason_and_its_claimed_user(driftgate: &Driftgate) {
    driftgate.cli(User::Admin, &["off", "--reason", "INC-9"]).ok();
    let entry = driftgate.entry("the switch", |entry| entry.operation == "off");
    let message = entry.rest["message"].as_str().unwrap();
    assert!(
        ["INC-9", "claim", User::Admin.name()]
            .iter()
            .all(|part| message.contains(part)),
        "{message}"
    );
}
