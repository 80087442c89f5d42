//! How soon real Argo CD shows a live change, and how few signals that takes. `docs/compatibility.md` has the figures.
//!
//! `cargo bench --bench refresh [latency] [noticed] [storm] [rest]`, with the variables of `e2e/README.md`.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use driftgate_e2e::{ArgoCd, Cluster, Driftgate, Peer, Repo, User, isolation, objects};
use serde_json::{Value, json};

/// A change that takes longer than this to show counts as missed.
const DETECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than a change's three signals take.
const SIGNALS_WAIT: Duration = Duration::from_secs(6);
const OBJECTS_PER_APP: usize = 10;

struct Bench {
    driftgate: Driftgate,
    argocd: ArgoCd,
    repo: Repo,
    cluster: Cluster,
}

fn main() {
    if !Peer::ArgoCd.is_available() {
        return println!("SKIPPED: set {} to run it", Peer::ArgoCd.variables().join(" and "));
    }
    isolation::enter();
    let cluster = Cluster::start();
    let argocd = ArgoCd::on(&cluster).start();
    let driftgate = Driftgate::on(&cluster, env!("CARGO_BIN_EXE_driftgate")).start();
    let bench = Bench {
        driftgate,
        argocd,
        repo: Repo::init(),
        cluster,
    };

    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let parts = [
        ("latency", latency as fn(&Bench)),
        ("noticed", noticed),
        ("storm", storm),
        ("rest", rest),
    ];
    for (_, part) in parts
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name))
    {
        part(&bench);
    }
}

fn settings(app: &str, index: usize) -> Value {
    objects::config_map(app, &format!("settings-{index}"), &[("value", "from git")])
}

impl Bench {
    /// Deploys apps of ConfigMaps, with `edit` made to each one's spec.
    fn deploy(&self, apps: &[String], edit: impl Fn(&mut Value)) {
        for (app, index) in apps
            .iter()
            .flat_map(|app| (0..OBJECTS_PER_APP).map(move |index| (app, index)))
        {
            self.repo
                .write_manifest(&format!("{app}/{index}.json"), &settings(app, index));
        }
        self.repo.commit("Add apps");
        for app in apps {
            let mut application = objects::application(app, &self.repo.url());
            edit(&mut application["spec"]);
            self.cluster.ensure_namespace(app);
            self.cluster.admin().create(&application).ok();
            self.argocd.wait_until_idle(app, "Synced");
        }
        sleep(SIGNALS_WAIT);
    }

    fn edit(&self, object: &Value, value: usize) {
        self.cluster
            .client(User::Alice)
            .merge(object, &json!({"data": {"value": value.to_string()}}))
            .ok();
    }

    fn signals_during(&self, work: impl FnOnce()) -> f64 {
        let sent = || {
            self.driftgate
                .metrics()
                .sum("driftgate_refresh_signals_total", &[("result", "sent")])
        };
        let before = sent();
        work();
        sleep(SIGNALS_WAIT);
        sent() - before
    }

    /// From the start of the write to the first poll that shows the app OutOfSync.
    fn time_to_notice(&self, app: &str, write: impl FnOnce()) -> Option<Duration> {
        let start = Instant::now();
        write();
        while self.argocd.app(app)["status"]["sync"]["status"] != "OutOfSync" {
            sleep(Duration::from_millis(10));
            if start.elapsed() > DETECTION_TIMEOUT {
                return None;
            }
        }
        Some(start.elapsed())
    }
}

/// Edits and deletions in turn in one multi-source app, each as soon as a sync has undone the last.
fn latency(bench: &Bench) {
    const CHANGES: usize = 50;
    let (app, values) = ("multi-source", Repo::init());
    values.write("values.yaml", "{}").commit("Add values");
    bench.deploy(&[app.into()], |spec| {
        let values = json!({"repoURL": values.url(), "targetRevision": "main", "ref": "values"});
        spec["sources"] = json!([values, spec["source"].take()]);
    });
    let mut times = Vec::new();
    for change in 0..CHANGES {
        let object = settings(app, change % OBJECTS_PER_APP);
        times.extend(bench.time_to_notice(app, || match change % 2 {
            0 => bench.edit(&object, change),
            _ => drop(bench.cluster.client(User::Alice).delete(&object).ok()),
        }));
        bench.argocd.sync(app, &[]);
        bench.argocd.wait_until_idle(app, "Synced");
    }
    times.sort();
    let rank = |percent: usize| times.get((CHANGES * percent).div_ceil(100) - 1);
    let [p50, p95, max] =
        [50, 95, 100].map(|percent| rank(percent).map_or("never".into(), |it| format!("{} ms", it.as_millis())));
    println!(
        "latency  {CHANGES} changes: p50 {p50}, p95 {p95}, max {max}, {} missed",
        CHANGES - times.len()
    );
}

/// Five edits a second, each to another object of a single-source app. Half of the apps heal themselves.
fn noticed(bench: &Bench) {
    let apps: Vec<_> = (0..10).map(|index| format!("noticed-{index}")).collect();
    bench.deploy(&apps[..5], |_| {});
    bench.deploy(&apps[5..], |spec| {
        spec["syncPolicy"]["automated"]["selfHeal"] = true.into();
    });
    let signals = bench.signals_during(|| {
        for (index, app) in (0..OBJECTS_PER_APP).flat_map(|index| apps.iter().map(move |app| (index, app))) {
            bench.edit(&settings(app, index), index);
            sleep(Duration::from_millis(200));
        }
    });
    println!("noticed  {} edits: {signals} signals", apps.len() * OBJECTS_PER_APP);
}

/// A hundred writes a second to one self-healing app.
fn storm(bench: &Bench) {
    const ROUNDS: u32 = 100;
    let app = "storm";
    bench.deploy(&[app.into()], |spec| {
        spec["syncPolicy"]["automated"]["selfHeal"] = true.into();
    });
    let mut took = Duration::ZERO;
    let signals = bench.signals_during(|| {
        let start = Instant::now();
        let write = |index| {
            for round in 0..ROUNDS {
                sleep((Duration::from_millis(100) * round).saturating_sub(start.elapsed()));
                bench.edit(&settings(app, index), round as usize);
            }
        };
        scope(|threads| (0..OBJECTS_PER_APP).for_each(|index| drop(threads.spawn(move || write(index)))));
        took = start.elapsed();
    });
    println!(
        "storm    {} writes in {took:.1?}: {signals} signals",
        ROUNDS as usize * OBJECTS_PER_APP
    );
}

/// Whatever the other parts have deployed, and one app that is left OutOfSync.
fn rest(bench: &Bench) {
    const IDLE_DURATION: Duration = Duration::from_mins(1);
    bench.deploy(&["rest".into()], |_| {});
    bench.edit(&settings("rest", 0), 0);
    sleep(SIGNALS_WAIT);
    println!(
        "rest     {IDLE_DURATION:?}: {} signals",
        bench.signals_during(|| sleep(IDLE_DURATION.saturating_sub(SIGNALS_WAIT)))
    );
}
