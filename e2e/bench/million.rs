//! A million entries on SQLite: searching them, and deleting half while reviews go on.

use std::time::Duration;

use driftgate::argocd::AppId;
use driftgate::decide::{Action, Change, Entry, ObjectRef, Outcome};
use driftgate::fields::Path;
use driftgate::ledger::{Ledger, Settled, Settlement};
use driftgate_e2e::{Apply, Driftgate, Scratch, until};
use jiff::{SignedDuration, Timestamp};

use crate::driftgate_on;
use crate::load::{self, Figures, Load, Template, UNDECLARED, web};
use crate::measure::{header, percentile, timed};

const ENTRIES: i64 = 1_000_000;
const DAYS: i64 = 80;

pub fn run() {
    let (cluster, argocd) = load::stage();
    let template = Template::capture(&cluster, &argocd, &web("web"), Apply::ClientSide, UNDECLARED);
    let folder = Scratch::new("ledger");
    let url = format!("sqlite://{}", folder.join("ledger.db").display());
    tokio::runtime::Runtime::new().unwrap().block_on(fill(&url));
    let mut driftgate = driftgate_on(&cluster).ledger(&url).start();

    header(&["`driftgate history`", "Entries", "Time, ms"]);
    let filters = [
        "",
        "--app app-7",
        "--user user-7",
        "--user nobody",
        "deploy/web-7 -n app-7",
        "-n app-7",
        "--drift",
        "--drift --app app-8",
        "--app app-7 --user user-8",
        "--since 1h",
        "--since 41d --until 40d",
        "--until 79d",
        "--operation create",
        "--cluster elsewhere",
    ];
    for filter in filters {
        let arguments: Vec<_> = filter.split_whitespace().chain(["--limit=100"]).collect();
        let mut found = 0;
        let times = [(); 5].map(|()| timed(|| found = driftgate.history(&arguments).len()));
        println!("| `{filter}` | {found} | {:.0} |", percentile(&times, 50));
    }

    println!();
    header(&["Retention", "Reviews", "p50, ms", "p99, ms", "Slowest, ms"]);
    let report = |name: &str, driftgate: &mut Driftgate| {
        let load = Load {
            pace: Some(1000),
            time: Duration::from_secs(10),
            ..Load::USUAL
        };
        let Figures {
            count,
            p50,
            p99,
            slowest,
            ..
        } = load.run(driftgate, &template);
        println!("| {name} | {count} | {p50:.2} | {p99:.2} | {slowest:.0} |");
    };
    report("Idle", &mut driftgate);
    driftgate.stop();
    let mut driftgate = driftgate_on(&cluster)
        .ledger(&url)
        .config("ledger: {retention: 40d}")
        .start();
    let trimmed = |driftgate: &Driftgate| driftgate.metrics().sum("driftgate_ledger_trimmed_total", &[]);
    report("Deleting half of the entries", &mut driftgate);
    assert!(
        trimmed(&driftgate) < 1.0,
        "retention ended before the reviews did, so they show nothing"
    );
    until("retention to end", || trimmed(&driftgate) > 0.0);
    println!(
        "\nDeleted: {}. Dropped: {}.",
        trimmed(&driftgate),
        load::dropped(&driftgate)
    );
}

/// 1,000 apps of 10 objects and 200 users, evenly over the days. One entry in a hundred is drift, and five are deletions.
pub async fn fill(url: &str) {
    let (ledger, now) = (Ledger::open(url).await.unwrap(), Timestamp::now());
    let entry = |id: i64| {
        let (namespace, name) = (format!("app-{}", id % 1000), format!("web-{}", id / 1000 % 10));
        let path = Path::of(["spec", "replicas"]);
        Entry {
            time: now - SignedDuration::from_millis((ENTRIES - id) * DAYS * 86_400_000 / ENTRIES),
            cluster: "in-cluster".into(),
            user: Some(format!("user-{}", id % 200)),
            app: Some(AppId::new("argocd", &namespace)),
            action: if id % 20 == 3 { Action::Delete } else { Action::Update },
            drift: id % 100 == 7,
            object: ObjectRef {
                group: "apps".into(),
                kind: "Deployment".into(),
                namespace,
                name,
            },
            changes: vec![Change {
                path,
                before: id.into(),
                after: (id + 1).into(),
                declared: true,
            }],
            ..Entry::default()
        }
    };
    for ids in (0..ENTRIES).step_by(10_000).map(|before| before + 1..=before + 10_000) {
        ledger.append(ids.clone().map(entry)).await.unwrap();
        let settled = ids
            .map(|id| Settled {
                id,
                outcome: Outcome::Stored,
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
    }
    ledger.close().await;
}
