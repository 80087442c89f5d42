//! Every combination of filters, on both databases, against a plain scan.

use driftgate_e2e::Postgres;
use jiff::{SignedDuration, Timestamp};

use super::{Filter, Stretch};
use crate::argocd::AppId;
use crate::entry::{Action, Entry, ObjectRef, Outcome};
use crate::ledger::Ledger;
use crate::settle::{Settled, Settlement};

#[tokio::test]
async fn sqlite_finds_what_a_scan_does() {
    let folder = tempfile::tempdir().unwrap();
    check(&format!("sqlite://{}/ledger.db", folder.path().display())).await;
}

#[tokio::test]
async fn postgres_finds_what_a_scan_does() {
    check(Postgres::start().url()).await;
}

fn child() -> AppId {
    AppId::new("argocd", "child")
}

fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// Times repeat, and are not in the order of the ids.
fn entry(n: u8) -> Entry {
    let pick = |options: u8, stride: u8| usize::from(n / stride % options);
    let settings = ObjectRef {
        kind: "ConfigMap".into(),
        namespace: "shop".into(),
        name: "child".into(),
        group: String::new(),
    };
    Entry {
        time: second(i64::from(n) * 37 % 50),
        cluster: ["in-cluster", "edge"][pick(2, 7)].into(),
        user: Some(["ann", "server", "o'?$1"][pick(3, 1)].into()),
        app: Some([child(), AppId::new("argocd", "root")][pick(2, 3)].clone()),
        object: [settings, ObjectRef::application(&child())][pick(2, 6)].clone(),
        action: [Action::Update, Action::Prune][pick(2, 12)],
        drift: pick(2, 24) == 0,
        ..Entry::default()
    }
}

fn matches(filter: &Filter, entry: &Entry) -> bool {
    let is_app = |app: &AppId| entry.app.as_ref() == Some(app) || entry.object == ObjectRef::application(app);
    filter.app.as_ref().is_none_or(is_app)
        && (filter.user.is_none() || filter.user == entry.user || filter.user == entry.inferred_user)
        && filter
            .kind
            .as_ref()
            .is_none_or(|kind| kind.eq_ignore_ascii_case(&entry.object.kind))
        && filter
            .namespace
            .as_ref()
            .is_none_or(|namespace| *namespace == entry.object.namespace)
        && filter.cluster.as_ref().is_none_or(|cluster| *cluster == entry.cluster)
        && filter.action.is_none_or(|action| action == entry.action)
        && filter
            .since
            .is_none_or(|since| (since..=filter.until.unwrap()).contains(&entry.time))
        && (entry.drift || !filter.drift)
        && (entry.outcome != Outcome::NotStored || filter.all)
}

fn filter(bits: u8) -> Filter {
    let on = |bit: u8| bits >> bit & 1 == 1;
    Filter {
        app: on(0).then(child),
        user: on(1).then(|| if on(2) { "o'?$1" } else { "ann" }.into()),
        kind: on(2).then(|| "configMAP".into()),
        namespace: on(3).then(|| "shop".into()),
        action: on(4).then_some(if on(0) { Action::Prune } else { Action::Update }),
        since: on(5).then(|| second(10)),
        until: on(5).then(|| second(40)),
        cluster: (on(4) != on(5)).then(|| if on(4) { "edge" } else { "in-cluster" }.into()),
        drift: on(6),
        all: on(3),
        limit: Some(17),
        ..Filter::default()
    }
}

async fn check(url: &str) {
    let ledger = Ledger::open(url).await.unwrap();
    ledger.append((0..96).map(entry)).await.unwrap();
    let outcome = |id| {
        if id % 5 == 0 {
            Outcome::NotStored
        } else {
            Outcome::Stored
        }
    };
    let settled = (1..=96)
        .map(|id| Settled {
            id,
            outcome: outcome(id),
            ..Settled::default()
        })
        .collect();
    ledger
        .settle(&Settlement {
            settled,
            ..Settlement::default()
        })
        .await
        .unwrap();
    for id in [1, 2, 8, 11] {
        ledger.infer_user(id, "ann").await.unwrap();
    }
    let in_order = ledger.settled_after(0, 100, true).await.unwrap();

    for mut filter in (0..128).map(filter) {
        let mut expected: Vec<_> = in_order
            .iter()
            .filter(|entry| matches(&filter, entry))
            .cloned()
            .collect();
        let mut fed = Vec::new();
        let mut stretch = Stretch {
            more: true,
            ..Stretch::default()
        };
        while stretch.more {
            stretch = ledger
                .stretch(
                    &Filter {
                        limit: Some(48),
                        ..filter.clone()
                    },
                    stretch.cursor,
                )
                .await
                .unwrap();
            fed.append(&mut stretch.entries);
        }
        assert_eq!(fed, expected, "{filter:?}");

        let tallies = ledger
            .tally_drift(&filter, SignedDuration::from_secs(10))
            .await
            .unwrap();
        let drift = expected
            .iter()
            .filter(|entry| entry.drift && entry.outcome == Outcome::Stored);
        let in_twenties = drift
            .filter(|entry| entry.time.as_second() / 10 == 2)
            .map(|_| 1)
            .sum::<i64>();
        assert_eq!(
            tallies.iter().filter(|it| it.step == 2).map(|it| it.count).sum::<i64>(),
            in_twenties,
            "{filter:?}"
        );

        let mut paged = Vec::new();
        while paged.len() % 17 == 0
            && let page @ [.., last] = &ledger.query(&filter).await.unwrap()[..]
        {
            filter.before = Some(last.id);
            paged.extend_from_slice(page);
        }
        expected.sort_by_key(|entry| std::cmp::Reverse((entry.time, entry.id)));
        assert_eq!(paged, expected, "{filter:?}");
    }
}
