//! Large entries and large Applications cost the two containers little memory. It needs Linux, for `/proc`.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread;

use driftgate::argocd::AppId;
use driftgate::decide::{Action, Change, Entry, ObjectRef, Outcome};
use driftgate::fields::Path;
use driftgate::ledger::Ledger;
use driftgate_e2e::{Apply, Checks, Cluster, Driftgate, Http, PlayedArgoCd, Postgres, Scratch, User, objects, until};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::driftgate_on;

/// Each side of a change.
const VALUE_BYTES: usize = 1_000_000;
const MAX_MEBIBYTES: u64 = 128;

#[test]
fn large_entries_are_read_in_little_memory() {
    let count = std::env::var("E2E_LARGE_ENTRIES").map_or(20, |count| count.parse().unwrap());
    let postgres = std::env::var_os("E2E_LARGE_ON_POSTGRES").map(|_| Postgres::start());
    let folder = Scratch::new("ledger");
    let sqlite = format!("sqlite://{}", folder.join("ledger.db").display());
    let url = postgres.as_ref().map_or(sqlite.as_str(), Postgres::url);
    tokio::runtime::Runtime::new().unwrap().block_on(fill(url, count));

    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let dashboards = objects::config_map("shop", "dashboards", &[("file", "from git")]);
    argocd.create_app("shop", &[&dashboards]);
    argocd.sync("shop", &dashboards, Apply::ServerSide);
    argocd.report("shop", &[], &[&dashboards]);
    let driftgate = driftgate_on(&cluster)
        .split()
        .ledger(url)
        .config("ledger: {export: true}");
    let mut driftgate = driftgate.through(&["sh", "-c", r#"exec "$0" "$@" >/dev/null"#]).start();

    let mut checks = Checks::default();
    let mut measure = |reader: &str, read: fn(&Driftgate, usize)| {
        checks.run(reader, || {
            read(&driftgate, count);
            let peak = peak_mebibytes(driftgate.process("sidecar").pid());
            println!("After {reader}, the sidecar has peaked at {peak} MiB");
            assert!(peak < MAX_MEBIBYTES);
        });
    };
    measure("the loops", the_loops_catch_up);
    measure("the API", the_api_keeps_its_page_size);
    measure("the pages", the_pages_show_them);
    measure("history", history_prints_each_once_and_whole);
    measure("blame and explain", blame_and_explain_answer);
    measure("32 clients at once", many_clients_take_turns);
}

/// Mostly a file with one changed line. Of each twenty, four have a shape that is dear for one reader or another.
fn value(index: usize, version: usize) -> Value {
    let repeated = |unit: &str| {
        format!(
            "{version}\n{}",
            unit.repeat(VALUE_BYTES / (json!(unit).to_string().len() - 2))
        )
    };
    let noise = |n| {
        format!(
            "{:016x}",
            BuildHasherDefault::<DefaultHasher>::default().hash_one((version, n))
        )
    };
    match index % 20 {
        1 => json!(vec![json!({"a": version % 10}); VALUE_BYTES / 8]),
        2 => repeated(&format!("{}\n", version % 10)).into(),
        3 => repeated("<;").into(),
        4 => (0..VALUE_BYTES / 16).map(noise).collect::<String>().into(),
        _ => repeated("- {title: requests, expr: 'sum(rate(http_requests_total[5m])) by (namespace, pod)'}\n").into(),
    }
}

fn change(index: usize) -> Change {
    let path = Path::of(["data", "file"]);
    Change {
        path,
        before: value(index, index),
        after: value(index, index + 1),
        declared: true,
    }
}

/// Their ids are 1 to `count`. They are left for the sidecar to settle.
async fn fill(url: &str, count: usize) {
    let ledger = Ledger::open(url).await.unwrap();
    let object = ObjectRef {
        group: String::new(),
        kind: "ConfigMap".into(),
        namespace: "shop".into(),
        name: "dashboards".into(),
    };
    for index in 0..count {
        let entry = Entry {
            time: Timestamp::now(),
            cluster: "in-cluster".into(),
            user: Some("alice".into()),
            app: Some(AppId::new("argocd", "shop")),
            action: Action::Update,
            outcome: Outcome::Unknown,
            drift: true,
            object: object.clone(),
            changes: vec![change(index)],
            ..Entry::default()
        };
        ledger.append([entry]).await.unwrap();
    }
    println!(
        "{count} entries take {} MiB in the ledger",
        ledger.size().await.unwrap() >> 20
    );
    ledger.close().await;
}

fn peak_mebibytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

fn length(mut answer: impl Read) -> usize {
    usize::try_from(io::copy(&mut answer, &mut io::sink()).unwrap()).unwrap()
}

/// Refresh and Events read the same entries beside the export.
fn the_loops_catch_up(driftgate: &Driftgate, count: usize) {
    for step in (0..=u32::try_from(count).unwrap()).step_by(10) {
        until("the export to go on", || {
            driftgate.metrics().sum("driftgate_exported_entries_total", &[]) >= step.into()
        });
    }
}

fn the_api_keeps_its_page_size(driftgate: &Driftgate, count: usize) {
    let server = Http::new(&driftgate.server_url());
    for route in ["history?", "history.csv?", "feed?cursor=0&"] {
        let bytes = length(server.stream(&format!("/api/v1/{route}user=alice&limit=1000")));
        assert!(
            bytes > count.min(1000) * 2 * VALUE_BYTES * 99 / 100,
            "{route} gave {bytes} bytes"
        );
    }
    let short = server
        .header("driftgate-max-bytes", "1")
        .get("/api/v1/feed?cursor=0")
        .ok();
    assert_eq!(
        (&short["cursor"], &short["more"], short["entries"].get(1)),
        (&json!(1), &json!(true), None)
    );
    assert!(short["entries"][0]["changes"] == json!([change(0)]));
}

fn the_pages_show_them(driftgate: &Driftgate, count: usize) {
    let server = Http::new(&driftgate.server_url());
    let list = io::read_to_string(server.stream("/?user=alice&limit=1000")).unwrap();
    assert_eq!(list.matches("<li><details").count(), count.min(1000));
    assert!(server.get("/apps/argocd/shop").text.ends_with("</html>\n"));
    for id in 2..=5 {
        assert!(length(server.stream(&format!("/entries/{id}"))) > 2 * VALUE_BYTES);
    }
}

fn history(driftgate: &Driftgate, args: &[&str]) -> Child {
    let mut command = Command::new(driftgate.binary());
    command
        .env_clear()
        .args(["history", "--user=alice", "--server", &driftgate.server_url()])
        .args(args);
    command.stdout(Stdio::piped()).spawn().unwrap()
}

fn history_prints_each_once_and_whole(driftgate: &Driftgate, count: usize) {
    // It reads the history backwards and then forwards, so this covers both.
    let mut following = history(driftgate, &["--limit=0", "--follow", "--output=json"]);
    let lines = BufReader::new(following.stdout.take().unwrap())
        .lines()
        .take(count)
        .map(Result::unwrap);
    let starts: Vec<_> = lines
        .map(|line| (line.split(',').next().unwrap().to_owned(), line.len() / VALUE_BYTES))
        .collect();
    let peak = peak_mebibytes(following.id());
    following.kill().unwrap();
    following.wait().unwrap();
    println!("The command itself peaked at {peak} MiB");
    assert!(peak < MAX_MEBIBYTES);
    assert_eq!(
        starts,
        (1..=count).map(|id| (format!(r#"{{"id":{id}"#), 2)).collect::<Vec<_>>()
    );

    let text = driftgate.cli(User::Admin, &["history", "--user=alice", "--limit=5"]);
    assert!(
        text.stderr.contains(&format!("--before {}", count - 4)),
        "{}",
        text.stderr
    );
    assert_eq!(text.ok().matches("by alice").count(), 5);
}

/// No entry has the live value, so `blame` reads them all.
fn blame_and_explain_answer(driftgate: &Driftgate, _: usize) {
    let blame = driftgate.cli(User::Admin, &["blame", "cm/dashboards", "-n", "shop"]);
    assert_eq!(blame.stderr, "");
    assert!(blame.ok().contains("from git"));
    let explanation = Http::new(&driftgate.server_url()).get("/api/v1/explain?app=shop").ok();
    assert!(
        explanation["notes"].to_string().contains("only the newest"),
        "{}",
        explanation["notes"]
    );
}

fn many_clients_take_turns(driftgate: &Driftgate, _: usize) {
    let server = Http::new(&driftgate.server_url());
    thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| assert!(length(server.stream("/api/v1/history?before=2")) > VALUE_BYTES));
        }
    });
}

#[test]
fn refreshing_large_apps_together_takes_little_memory() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    let resources: Vec<_> = (0..10_000)
        .map(|n| objects::config_map("shop", &format!("settings-{n}"), &[]))
        .collect();
    let names = ["a", "b", "c", "d"];
    for name in names {
        argocd.create_app(name, &resources.iter().collect::<Vec<_>>());
    }
    let mut driftgate = driftgate_on(&cluster).split().start();
    let pid = driftgate.process("webhook").pid();
    let at_rest = peak_mebibytes(pid);

    let refresh = json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}});
    thread::scope(|scope| {
        for name in names {
            let (client, refresh) = (cluster.client(User::Alice), &refresh);
            scope.spawn(move || client.merge(&objects::application_path(name), refresh).ok());
        }
    });
    let mutations = || {
        driftgate
            .metrics()
            .sum("driftgate_reviews_total", &[("phase", "mutate")])
    };
    until("the reviews to be answered", || mutations() >= 4.0);
    let peak = peak_mebibytes(pid);
    assert!(peak < at_rest + 50, "the webhook went from {at_rest} to {peak} MiB");
}

/// They are more than the sidecar fetches at a time, so each must give its room back.
#[test]
fn a_backlog_of_large_objects_settles() {
    let cluster = Cluster::start();
    let argocd = PlayedArgoCd::install(&cluster);
    argocd.create_app("shop", &[]);
    let mut driftgate = driftgate_on(&cluster).split().start();
    let file = "x".repeat(VALUE_BYTES);
    driftgate.process("sidecar").pause();
    for n in 0..20 {
        argocd.sync(
            "shop",
            &objects::config_map("shop", &format!("large-{n}"), &[("file", &file)]),
            Apply::ServerSide,
        );
    }
    driftgate.process("sidecar").resume();

    let stored = |entry: &&driftgate_e2e::Entry| entry.object.kind == "ConfigMap" && entry.is_stored();
    until("each to settle as stored", || {
        driftgate.history(&[]).iter().filter(stored).count() == 20
    });
    assert!(peak_mebibytes(driftgate.process("sidecar").pid()) < MAX_MEBIBYTES);
}
