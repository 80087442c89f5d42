//! `verify` names what was tampered with, and nothing else.

use std::fs;

use driftgate_e2e::{Balancer, Checks, Cluster, Driftgate, Postgres, Scratch, User, check, until};
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection as _};

use super::{paint, sealed, stage, verify};
use crate::driftgate_on;

const QUICK_SEALS: &str = "ledger: {seal: 1s}";

#[test]
fn tampering_is_named_on_both_databases() {
    let cluster = Cluster::start();
    let (_argocd, map) = stage(&cluster);
    let folder = Scratch::new("ledgers");
    let sqlite = |name: &str| format!("sqlite://{}", folder.join(name).display());
    let postgres = Postgres::start();
    fs::copy("tests/released/0.1.0/ledger.sqlite", folder.join("released.db")).unwrap();
    let mut checks = Checks::default();
    check!(
        checks,
        each_kind_is_named(&cluster, &map, &sqlite("new.db")),
        each_kind_is_named(&cluster, &map, postgres.url()),
        a_released_ledger_is_sealed_as_found(&cluster, &map, &sqlite("released.db")),
        retention_and_a_new_leader_break_nothing(&cluster, &map)
    );
}

fn execute(url: &str, sql: &str) {
    sqlx::any::install_default_drivers();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let mut connection = AnyConnection::connect(url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&mut connection)
            .await
            .unwrap();
    });
}

fn each_kind_is_named(cluster: &Cluster, map: &Value, url: &str) {
    let mut driftgate = driftgate_on(cluster).ledger(url).config(QUICK_SEALS).start();
    let [altered, deleted, one, other, spare] =
        ["a", "b", "c", "d", "e"].map(|colour| paint(cluster, &driftgate, map, colour));
    let kept = sealed(&driftgate)["lastSeal"].take();
    paint(cluster, &driftgate, map, "in the tail");
    sealed(&driftgate);
    let exported = driftgate.dir().join("seal.json");
    fs::write(
        &exported,
        driftgate
            .json(&["history", "--operation=seal", "--limit=1"])
            .to_string(),
    )
    .unwrap();
    let with_export = ["--seal", exported.to_str().unwrap()];
    assert_eq!(verify(&driftgate, &with_export)["intact"], true);
    an_own_key_is_trusted_and_no_other(cluster, &driftgate);

    let [number, through] = ["number", "through"].map(|field| &kept[field]);
    execute(
        url,
        &format!("DELETE FROM seals WHERE number > {number}; DELETE FROM entries WHERE seq > {through}"),
    );
    let result = verify(&driftgate, &with_export);
    assert!(
        result["problems"][0].as_str().unwrap().contains("end was cut off"),
        "{result}"
    );

    let seq_of = |id: i64| driftgate.history(&["--id", &id.to_string()]).remove(0).rest["seq"].take();
    let [one_seq, other_seq, spare_seq] = [one, other, spare].map(seq_of);
    execute(
        url,
        &format!(
            "UPDATE entries SET username = 'mallory' WHERE id = {altered};
            DELETE FROM entries WHERE id = {deleted};
            UPDATE entries SET seq = NULL WHERE id = {one};
            UPDATE entries SET seq = {one_seq} WHERE id = {other};
            UPDATE entries SET seq = {other_seq} WHERE id = {one};
            CREATE TABLE forged AS SELECT * FROM entries WHERE id = {spare};
            DELETE FROM entries WHERE id = {spare};
            UPDATE forged SET id = 0, seq = {spare_seq};
            INSERT INTO entries {} SELECT * FROM forged",
            if url.starts_with("postgres") {
                "OVERRIDING SYSTEM VALUE"
            } else {
                ""
            }
        ),
    );
    let expected = [
        (0, "inserted"),
        (altered, "altered"),
        (deleted, "deleted"),
        (one, "reordered"),
        (other, "reordered"),
        (spare, "deleted"),
    ];
    assert_eq!(
        verify(&driftgate, &[])["faults"],
        json!(expected.map(|(id, kind)| json!({"id": id, "kind": kind})))
    );
    assert!(
        driftgate
            .cli(User::Admin, &["verify"])
            .stdout
            .contains(&format!("Entry {altered} was altered."))
    );

    // Sealing them anew does not make them right.
    execute(url, "DELETE FROM seals");
    assert_eq!(verify(&driftgate, &[])["intact"], false);
    paint(cluster, &driftgate, map, "after the seals went");
    driftgate.entry("the gap", |entry| {
        entry.is_gap() && entry.rest["message"].to_string().contains("lost seal")
    });
    until("the new seals", || {
        verify(&driftgate, &[])["problems"]
            .to_string()
            .contains("entries were sealed again")
    });
    driftgate.stop();
}

fn an_own_key_is_trusted_and_no_other(cluster: &Cluster, driftgate: &Driftgate) {
    let secret = cluster
        .admin()
        .get("/api/v1/namespaces/driftgate/secrets/driftgate-seal-key");
    let file = driftgate.dir().join("key");
    let is_intact_under = |key: &str| {
        fs::write(&file, key).unwrap();
        verify(driftgate, &["--key", file.to_str().unwrap()])["intact"] == true
    };
    let pem = base64::Engine::decode(
        &base64::prelude::BASE64_STANDARD,
        secret["data"]["public-key"].as_str().unwrap(),
    );
    assert!(is_intact_under(&String::from_utf8(pem.unwrap()).unwrap()));
    assert!(!is_intact_under(
        &rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519)
            .unwrap()
            .public_key_pem()
    ));
}

fn a_released_ledger_is_sealed_as_found(cluster: &Cluster, map: &Value, url: &str) {
    let config = "ledger: {seal: 1s, retention: 36500d}";
    let mut driftgate = driftgate_on(cluster).ledger(url).config(config).start();
    paint(cluster, &driftgate, map, "after the upgrade");
    let released: Value = serde_json::from_slice(&fs::read("tests/released/0.1.0/entries.json").unwrap()).unwrap();
    let result = sealed(&driftgate);
    assert!(
        result["found"].as_u64().unwrap() >= released.as_array().unwrap().len() as u64,
        "{result}"
    );
    let id = &released[0]["id"];
    execute(url, &format!("UPDATE entries SET time = time + 1 WHERE id = {id}"));
    assert_eq!(
        verify(&driftgate, &[])["faults"],
        json!([{"id": id, "kind": "altered"}])
    );
    driftgate.stop();
}

fn retention_and_a_new_leader_break_nothing(cluster: &Cluster, map: &Value) {
    let postgres = Postgres::start();
    let service = Balancer::start();
    let start = |config: &str| {
        let mut replica = driftgate_on(cluster)
            .ledger(postgres.url())
            .url(&service.url())
            .config(config)
            .spawn();
        service.add(replica.webhook_port());
        replica.wait_until_ready();
        replica
    };
    let mut leader = start(QUICK_SEALS);
    let mut follower = start(QUICK_SEALS);
    let old = paint(cluster, &leader, map, "under the first leader");
    sealed(&leader);
    leader.stop();
    paint(cluster, &follower, map, "under the second");
    sealed(&follower);
    follower.stop();

    let mut driftgate = start("ledger: {seal: 1s, retention: 2s}");
    until("retention to cut", || {
        driftgate.history(&["--id", &old.to_string()]).is_empty()
    });
    assert_ne!(sealed(&driftgate)["lastSeal"]["cut"], "1970-01-01T00:00:00Z");
    driftgate.stop();
}
