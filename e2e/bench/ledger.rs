//! The ledger on SQLite, offered 5,000 distinct changes a second for a minute.

use std::sync::Arc;
use std::time::{Duration, Instant};

use driftgate::config::Config;
use driftgate::decide::{self, Entry, Snapshot};
use driftgate::fields::{Digest, DigestKey};
use driftgate::ledger::{Ledger, Recorder};
use driftgate::metrics::{Counter, Metrics};
use driftgate::review::Request;
use driftgate_e2e::{Apply, Driftgate, PlayedArgoCd, Scratch};
use jiff::Timestamp;

use crate::driftgate_on;
use crate::load::{self, Load, Template, UNDECLARED, web};
use crate::measure::{header, mebibytes};

const ENTRIES_PER_SECOND: u64 = 5000;
const RUN_DURATION: Duration = Duration::from_mins(1);
const OBJECTS: u64 = 1024;

pub fn run() {
    header(&[
        "Offered",
        "Recorded",
        "A second",
        "Dropped",
        "Settled as stored",
        "Memory at most, MiB",
    ]);
    as_entries();
    as_reviews();
}

/// This process stands in for the webhook's container, less the reviews: it records, and driftgate settles.
fn as_entries() {
    let (cluster, argocd) = load::stage();
    let model = entry_for(&Template::capture(
        &cluster,
        &argocd,
        &web("web"),
        Apply::ClientSide,
        UNDECLARED,
    ));
    let folder = Scratch::new("ledger");
    let url = format!("sqlite://{}", folder.join("ledger.db").display());
    let mut driftgate = driftgate_on(&cluster).ledger(&url).start();

    let metrics = Metrics::default();
    let took = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let recorder = Recorder::start(Ledger::open(&url).await.unwrap(), Arc::default(), &metrics);
            let (start, mut sent) = (Instant::now(), 0);
            while sent < ENTRIES_PER_SECOND * RUN_DURATION.as_secs() {
                let due =
                    u64::try_from(start.elapsed().min(RUN_DURATION).as_millis()).unwrap() * ENTRIES_PER_SECOND / 1000;
                recorder.record((sent..due).map(|number| edit(&model, number))).await;
                sent = due;
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            assert!(recorder.flush(RUN_DURATION).await);
            start.elapsed()
        });
    let [recorded, dropped] = ["ledger_recorded", "ledger_dropped"].map(|it| metrics.metric::<Counter>(it, "").get());
    std::thread::sleep(Duration::from_millis(500));
    report(
        "As entries",
        recorded as f64,
        recorded as f64 / took.as_secs_f64(),
        dropped as f64,
        &mut driftgate,
    );
}

fn as_reviews() {
    let (cluster, argocd) = load::stage();
    let template = Template::capture(&cluster, &argocd, &web("web"), Apply::ClientSide, UNDECLARED);
    let mut driftgate = driftgate_on(&cluster).start();
    let load = Load {
        connections: 32,
        objects_each: OBJECTS / 32,
        time: RUN_DURATION,
        pace: Some(ENTRIES_PER_SECOND),
        allowed: true,
    };
    let figures = load.run(&mut driftgate, &template);
    report(
        "As reviews",
        figures.count as f64,
        figures.per_second,
        load::dropped(&driftgate),
        &mut driftgate,
    );
}

fn report(name: &str, recorded: f64, per_second: f64, dropped: f64, driftgate: &mut Driftgate) {
    let stored = driftgate
        .metrics()
        .sum("driftgate_settled_total", &[("outcome", "stored")]);
    println!(
        "| {name} | {recorded} | {per_second:.0} | {dropped} | {stored} | {:.0} |",
        mebibytes(driftgate, "VmHWM")
    );
}

/// What the webhook records for this review.
fn entry_for(template: &Template) -> Entry {
    let mut snapshot = Snapshot::new(Arc::new(Config::default()), DigestKey::default());
    snapshot.apps.insert(Arc::new(
        serde_json::from_value(PlayedArgoCd::application("shop")).unwrap(),
    ));
    let review = template.fill(0, 0);
    decide::validate(
        &Request::parse(review.as_bytes()).unwrap(),
        None,
        &snapshot,
        Timestamp::now(),
    )
    .entries
    .remove(0)
}

/// The objects take turns, and each edit starts from what its object's last one left.
fn edit(model: &Entry, number: u64) -> Entry {
    let (mut entry, object, step) = (model.clone(), number % OBJECTS, number / OBJECTS + 1);
    (entry.time, entry.object.name) = (Timestamp::now(), format!("web-{object}"));
    (entry.changes[0].before, entry.changes[0].after) = (step.to_string().into(), (step + 1).to_string().into());
    let evidence = entry.evidence.as_mut().unwrap();
    (evidence.uid, evidence.version) = (object.to_string(), step);
    evidence.before.as_mut().unwrap().content = Digest(u64::MAX - step);
    evidence.after.as_mut().unwrap().content = Digest(u64::MAX - step - 1);
    entry
}
