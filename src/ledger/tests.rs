//! The same checks on SQLite and on a real PostgreSQL.

use std::sync::Arc;
use std::time::Duration;

use driftgate_e2e::{Authority, Postgres};
use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::config::{ByteSize, Config};
use crate::entry::{Action, Entry, ObjectRef, Outcome};
use crate::metrics::Metrics;
use crate::settle::{LastKnownState, Settled, Settlement};

#[tokio::test]
async fn sqlite_keeps_a_ledger() {
    let folder = tempfile::tempdir().unwrap();
    check(&format!("sqlite://{}/new folder/100% #1?.db", folder.path().display())).await;
    assert!(folder.path().join("new folder/100% #1?.db").exists());
}

#[tokio::test]
async fn postgres_keeps_a_ledger_over_tls() {
    check(Postgres::start_with_tls(&Authority::new("ledger")).url()).await;
}

#[tokio::test]
async fn a_ca_that_is_given_is_checked_in_every_mode_that_uses_tls() {
    let postgres = Postgres::start_with_tls(&Authority::new("ledger"));
    let folder = tempfile::tempdir().unwrap();
    let stranger = folder.path().join("ca.crt");
    std::fs::write(&stranger, Authority::new("stranger").certificate()).unwrap();
    for mode in ["sslmode=require", "sslmode=prefer", ""] {
        let url = postgres.url().replace("sslmode=verify-full", mode);
        Ledger::open(&url).await.unwrap();
        let refusal = Ledger::open(&format!("{url}&sslrootcert={}", stranger.display())).await;
        let refusal = refusal.err().unwrap().to_string();
        assert!(refusal.contains("invalid peer certificate"), "{mode}: {refusal}");
    }
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn pgbouncer_works_by_session_and_is_otherwise_refused_by_name() {
    const IGNORE: &str = "ignore_startup_parameters = extra_float_digits";
    let postgres = Postgres::start();
    for (settings, fix) in [
        (String::new(), IGNORE),
        (format!("{IGNORE}\npool_mode = transaction"), "as by PgBouncer"),
    ] {
        let pooler = postgres.behind_pgbouncer(&settings);
        let refusal = Ledger::open(&pooler.url).await.err().unwrap();
        assert!(refusal.to_string().contains(fix) && !refusal.is_outage(), "{refusal}");
    }
    check(&postgres.behind_pgbouncer(IGNORE).url).await;
}

#[tokio::test]
async fn a_transaction_that_sqlite_ended_by_itself_spoils_no_later_commit() {
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&format!("sqlite://{}/ledger.db", folder.path().display()))
        .await
        .unwrap();
    // The first is rolled back as on a full disk. The second ends early, as after any error.
    for sql in ["ROLLBACK", "DELETE FROM counters"] {
        let mut transaction = ledger.writer.begin().await.unwrap();
        sqlx::raw_sql(sql).execute(&mut *transaction).await.unwrap();
    }
    ledger.append([entry("later")]).await.unwrap();
    assert_eq!(named(&ledger, "later").await.len(), 1);
}

async fn check(url: &str) {
    let (ledger, other) = tokio::try_join!(Ledger::open(url), Ledger::open(url)).unwrap();
    any_text_comes_back_whole(&ledger).await;
    settling_feeds_a_reader_who_keeps_its_place(&ledger, &other).await;
    a_feed_hands_out_what_is_of_interest(&ledger).await;
    large_entries_come_whole_and_in_batches(&ledger).await;
    a_cap_is_shared(&ledger, &other).await;
    a_replica_is_retired_once(&ledger, &other).await;
    an_overflow_becomes_a_gap(&ledger).await;
    retention_takes_the_oldest(&ledger).await;
    a_later_releases_ledger_is_refused(&ledger, url).await;
}

fn entry(name: &str) -> Entry {
    let object = ObjectRef {
        name: name.into(),
        ..ObjectRef::default()
    };
    Entry {
        time: Timestamp::now(),
        cluster: "here".into(),
        action: Action::Update,
        object,
        ..Entry::default()
    }
}

async fn named(ledger: &Ledger, name: &str) -> Vec<Entry> {
    let filter = Filter {
        name: Some(name.into()),
        all: true,
        limit: Some(1000),
        ..Filter::default()
    };
    ledger.query(&filter).await.unwrap()
}

async fn any_text_comes_back_whole(ledger: &Ledger) {
    for name in ["'; DROP TABLE entries; --", "nul \0 and é", &"é".repeat(9000)] {
        let sent = Entry {
            user: Some(name.into()),
            ..entry(name)
        };
        ledger.append([sent.clone()]).await.unwrap();
        let [found] = <[Entry; 1]>::try_from(named(ledger, name).await).unwrap();
        assert_eq!(Entry { id: 0, ..found }, sent);
    }
}

async fn settling_feeds_a_reader_who_keeps_its_place(ledger: &Ledger, other: &Ledger) {
    let before = ledger.unsettled("here", 0, 100).await.unwrap().last().unwrap().id;
    ledger
        .append((0..70).map(|_| entry("many")).chain([Entry {
            cluster: "there".into(),
            ..entry("x")
        }]))
        .await
        .unwrap();
    let ids: Vec<_> = ledger
        .unsettled("here", before, 100)
        .await
        .unwrap()
        .iter()
        .map(|it| it.id)
        .collect();
    assert_eq!(ids.len(), 70);

    let outcome = |id: i64| {
        if id == ids[1] {
            Outcome::NotStored
        } else {
            Outcome::Stored
        }
    };
    let settled = ids[1..]
        .iter()
        .map(|id| Settled {
            id: *id,
            outcome: outcome(*id),
            retries: 2,
            run: None,
        })
        .collect();
    let heads = vec![(
        "uid".to_owned(),
        LastKnownState {
            version: 7,
            time: Timestamp::now(),
            ..LastKnownState::default()
        },
    )];
    let gaps = vec![(ids[2], Timestamp::UNIX_EPOCH)];
    ledger
        .settle(&Settlement {
            settled,
            folded: vec![ids[0]],
            gaps,
            heads: heads.clone(),
        })
        .await
        .unwrap();
    assert_eq!(other.heads(&["uid".into(), "other".into()]).await.unwrap(), heads);
    let many = named(other, "many").await;
    let gap = many.iter().find(|it| it.outcome == Outcome::Gap).unwrap();
    assert_eq!((many.len(), gap.since), (70, Some(Timestamp::UNIX_EPOCH)));

    let mut feed = Feed::new(other, "reader");
    let fed = feed.next().await;
    assert_eq!(fed.iter().map(|it| it.id).collect::<Vec<_>>(), ids[2..]);
    assert_eq!((fed[0].attempts, fed[0].outcome), (Some(3), Outcome::Stored));
    feed.commit(fed[9].seq.unwrap()).await;
    assert_eq!(Feed::new(ledger, "reader").next().await, fed[10..]);
}

async fn a_feed_hands_out_what_is_of_interest(ledger: &Ledger) {
    let start = ledger.last_seq().await.unwrap();
    let made = |name, outcome| Entry {
        cluster: "feeds".into(),
        outcome,
        ..entry(name)
    };
    let storm = vec![made("a", Outcome::Denied); 600];
    let rest = [
        made("b", Outcome::Denied),
        made("a", Outcome::NotStored),
        made("a", Outcome::Stored),
    ];
    ledger.append(storm.into_iter().chain(rest)).await.unwrap();
    let unsettled = ledger.unsettled("feeds", 0, 1000).await.unwrap();
    let settled = unsettled.iter().map(|it| Settled {
        id: it.id,
        outcome: it.outcome,
        ..Settled::default()
    });
    ledger
        .settle(&Settlement {
            settled: settled.collect(),
            ..Settlement::default()
        })
        .await
        .unwrap();

    let read = async |interest: Interest| {
        let name = format!("{interest:?}");
        Feed::new(ledger, &name).commit(start).await;
        let mut feed = Feed::new(ledger, &name).of(interest);
        let mut all = Vec::new();
        while feed.position() < ledger.last_seq().await.unwrap() {
            all.extend(
                feed.next()
                    .await
                    .iter()
                    .map(|it| format!("{} {} {:?}", it.object.name, it.outcome, it.count)),
            );
        }
        all
    };
    assert_eq!(read(Interest::All).await.len(), 602);
    assert_eq!(read(Interest::Stored).await, ["a stored None"]);
    let folded = [
        "a denied Some(500)",
        "a denied Some(100)",
        "b denied None",
        "a stored None",
    ];
    assert_eq!(read(Interest::NoRepeats).await, folded);
}

async fn large_entries_come_whole_and_in_batches(ledger: &Ledger) {
    let start = ledger.last_seq().await.unwrap();
    let room = ledger.size().await.unwrap();
    let large = Entry {
        cluster: "batches".into(),
        message: "é".repeat(300_000),
        ..entry("batch")
    };
    ledger.append(vec![large.clone(); 6]).await.unwrap();
    assert!(ledger.size().await.unwrap() - room < 600_000, "they are not compressed");
    let ids: Vec<_> = ledger
        .unsettled("batches", 0, 10)
        .await
        .unwrap()
        .iter()
        .map(|it| it.id)
        .collect();
    let settled = ids.iter().map(|id| Settled {
        id: *id,
        outcome: Outcome::Stored,
        ..Settled::default()
    });
    ledger
        .settle(&Settlement {
            settled: settled.collect(),
            ..Settlement::default()
        })
        .await
        .unwrap();

    Feed::new(ledger, "batches").commit(start).await;
    let fed = Feed::new(ledger, "batches").next().await;
    assert!(fed.len() == 2 && fed[1].message == large.message);

    // An entry goes between the query and its batch, and the page is still full.
    let filter = Filter {
        name: Some("batch".into()),
        limit: Some(4),
        ..Filter::default()
    };
    let mut matches = ledger.find(&filter.into()).await.unwrap();
    ledger
        .settle(&Settlement {
            folded: vec![ids[3]],
            ..Settlement::default()
        })
        .await
        .unwrap();
    let mut batches = Vec::new();
    while let Some(batch) = matches.next_batch::<serde_json::Value>().await.unwrap() {
        batches.push(batch.iter().map(|entry| entry.id).collect::<Vec<_>>());
    }
    assert_eq!(batches, [vec![ids[5], ids[4]], vec![ids[2]], vec![ids[1]]]);
}

async fn a_cap_is_shared(ledger: &Ledger, other: &Ledger) {
    let mut counted = Vec::new();
    for ledger in [ledger, other, ledger] {
        counted.push(ledger.count_up("cap", 2, Timestamp::now()).await.unwrap());
    }
    assert_eq!(
        (counted, other.counter("cap").await.unwrap()),
        (vec![true, true, false], 2)
    );
}

async fn a_replica_is_retired_once(ledger: &Ledger, other: &Ledger) {
    let replica = Replica {
        name: "one".into(),
        seen: Timestamp::from_second(5).unwrap(),
        stopped: true,
    };
    ledger.announce("here", &replica).await.unwrap();
    assert_eq!(other.replicas("here").await.unwrap(), std::slice::from_ref(&replica));
    for ledger in [ledger, other] {
        ledger.retire(&replica, Some(entry("retired"))).await.unwrap();
    }
    assert_eq!(named(ledger, "retired").await.len(), 1);
}

async fn an_overflow_becomes_a_gap(ledger: &Ledger) {
    let config = Arc::new(Config::load(Some("ledger: {queue: 64Ki}"), []).unwrap());
    let recorder = Recorder::start(ledger.clone(), config, &Metrics::default());
    recorder.record((0..500).map(|_| entry("flood"))).await;
    assert!(recorder.flush(Duration::from_mins(1)).await);
    let kept = named(ledger, "flood").await.len();
    let gaps = named(ledger, "").await;
    assert_eq!((gaps.len(), gaps[0].outcome), (1, Outcome::Gap));
    assert_eq!(kept + usize::try_from(gaps[0].count.unwrap()).unwrap(), 500);
}

async fn retention_takes_the_oldest(ledger: &Ledger) {
    let mut limits = Config::default().ledger;
    let now = Timestamp::now();
    let old = Entry {
        time: now - SignedDuration::from_hours(401 * 24),
        ..entry("old")
    };
    ledger.append(vec![old; 300]).await.unwrap();
    assert_eq!(
        ledger.trim(&limits, now).await.unwrap(),
        Trimmed {
            by_age: 300,
            by_size: 0
        }
    );

    // Text that is too short for SQLite to compress, and too random for PostgreSQL.
    let noise = |n| {
        (0..600)
            .map(|i| crate::fields::DigestKey::default().of((n, i)).to_string())
            .collect::<Vec<_>>()
    };
    ledger
        .append((0..300).map(|n| Entry {
            message: noise(n).concat(),
            ..entry("large")
        }))
        .await
        .unwrap();
    let newest = named(ledger, "large").await[0].id;
    limits.max_size = ByteSize(1 << 20);
    ledger.trim(&limits, now).await.unwrap();
    let left = named(ledger, "large").await;
    assert!(
        (40..120).contains(&left.len()) && left[0].id == newest,
        "{} are left",
        left.len()
    );
    assert_eq!(named(ledger, "many").await, []);
}

async fn a_later_releases_ledger_is_refused(ledger: &Ledger, url: &str) {
    let sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
        SELECT 9999, description, success, checksum, execution_time FROM _sqlx_migrations WHERE version = 1";
    sqlx::query(sql).execute(&ledger.writer).await.unwrap();
    let refusal = Ledger::open(url).await.err().unwrap().to_string();
    assert!(refusal.contains("a later release"), "{refusal}");
}

#[test]
fn an_error_never_shows_the_password() {
    for url in [
        "postgres://me:hunter2@db:5432/x?sslmode=require",
        "postgres://db:5432/x?password=hun@ter2",
    ] {
        assert_eq!(open::place(url), "postgres://db:5432/x");
    }
}
