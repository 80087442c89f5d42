//! Faults under steady writes. No person's write may fail, and each must be in the ledger or inside a gap.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use driftgate_e2e::{
    Apply, Authority, Balancer, Checks, Cluster, Driftgate, Entry, Http, Metrics, PlayedArgoCd, Postgres, Scratch,
    User, objects, run, until,
};
use jiff::Timestamp;
use serde_json::Value;

use crate::registration::{CONFIGURATIONS, finding};
use crate::{driftgate_on, set_data};

const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const MAX_WRITES: usize = 6000;
/// Of an unoptimised build, and half of the chart's limit.
const MAX_MEMORY_KIB: u64 = 256 << 10;
const SECRET: &str = "/api/v1/namespaces/driftgate/secrets/driftgate-tls";

/// Alice, counting up in one ConfigMap.
struct Writes {
    cluster: Cluster,
    map: Value,
    /// When each write was under way. Its place in the list is the number that it wrote.
    log: Mutex<Vec<RangeInclusive<Timestamp>>>,
    /// Held during each write, and by whoever takes the API server away.
    turn: Mutex<()>,
    has_ended: AtomicBool,
}

/// Ends the writes, even when a check fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Writes {
    fn prepare(cluster: &Cluster) -> Self {
        let (argocd, map) = (
            PlayedArgoCd::install(cluster),
            objects::config_map("shop", "count", &[]),
        );
        argocd.create_app("shop", &[&map]);
        argocd.sync("shop", &map, Apply::ServerSide);
        Self {
            cluster: cluster.clone(),
            map,
            log: Mutex::default(),
            turn: Mutex::default(),
            has_ended: false.into(),
        }
    }

    fn during(&self, faults: impl FnOnce()) {
        let write = || {
            for number in (0..MAX_WRITES).take_while(|_| !self.has_ended.load(Ordering::Relaxed)) {
                let (turn, sent) = (self.turn.lock(), Timestamp::now());
                self.cluster
                    .client(User::Alice)
                    .merge(&self.map, &set_data("n", &number.to_string()))
                    .ok();
                self.log.lock().unwrap().push(sent..=Timestamp::now());
                drop(turn);
                thread::sleep(WRITE_INTERVAL);
            }
        };
        thread::scope(|scope| {
            let _ending = Ending(&self.has_ended);
            scope.spawn(write);
            self.wait_for(5);
            faults();
        });
    }

    fn count(&self) -> usize {
        self.log.lock().unwrap().len()
    }

    #[track_caller]
    fn wait_for(&self, more: usize) {
        let wanted = self.count() + more;
        until("more writes", || self.count() >= wanted);
    }

    /// Runs `fault`, and waits until the ledger accounts for each write meanwhile. Returns how many it lacks.
    #[track_caller]
    fn count_unseen(&self, name: &str, ledger: &str, fault: impl FnOnce()) -> usize {
        let first = self.count();
        fault();
        self.wait_for(5);
        let log = self.log.lock().unwrap().clone();
        let mut unseen = 0;
        until(
            &format!("each write during {name:?} to be in the ledger or inside a gap"),
            || {
                let history = history(ledger);
                let written = |entry: &Entry| entry.change("data.n")?.after.as_str()?.parse().ok();
                let is_settled = |entry: &&Entry| ["stored", "unknown"].contains(&&*entry.outcome);
                let seen: BTreeSet<usize> = history.iter().filter(is_settled).filter_map(written).collect();
                let span = |gap: &Entry| Some(gap.rest.get("since")?.as_str()?.parse::<Timestamp>().ok()?..=gap.time);
                let gaps: Vec<_> = history.iter().filter(|entry| entry.is_gap()).filter_map(span).collect();
                let missing: Vec<_> = (first..log.len())
                    .filter(|n| !seen.contains(n))
                    .map(|n| &log[n])
                    .collect();
                unseen = missing.len();
                missing.iter().all(|write| {
                    gaps.iter()
                        .any(|gap| gap.start() <= write.end() && write.start() <= gap.end())
                })
            },
        );
        println!(
            "{name}: {} writes, {unseen} of them only inside a gap",
            log.len() - first
        );
        unseen
    }

    /// Checks a fault that may cost entries, as long as a gap covers them. None if that check fails.
    fn unseen_in(&self, checks: &mut Checks, name: &str, ledger: &str, fault: impl FnOnce()) -> Option<usize> {
        checks.run(name, || self.count_unseen(name, ledger, fault))
    }

    /// Checks a fault that must cost no call and no entry.
    fn lossless(&self, checks: &mut Checks, name: &str, ledger: &str, fault: impl FnOnce()) {
        let failed_calls = || {
            let metrics = Metrics {
                text: self.cluster.admin().http().get("/metrics").text,
            };
            metrics.sum("apiserver_admission_webhook_fail_open_count", &[])
        };
        checks.run(name, || {
            let before = failed_calls();
            assert_eq!(self.count_unseen(name, ledger, fault), 0, "{name} lost entries");
            assert!(failed_calls() <= before, "{name} failed a call");
        });
    }
}

/// Empty while the ledger is away.
fn history(server: &str) -> Vec<Entry> {
    let reply = Http::new(server).get("/api/v1/history?all=true&limit=1000");
    assert!(matches!(reply.status, 200 | 503), "{reply:?}");
    serde_json::from_str(&reply.text).unwrap_or_default()
}

fn assert_memory_is_bounded(driftgate: &mut Driftgate) {
    let Ok(status) = fs::read_to_string(format!("/proc/{}/status", driftgate.process("serve").pid())) else {
        return;
    };
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    println!("peak memory: {} MiB", peak >> 10);
    assert!(peak < MAX_MEMORY_KIB, "{peak} KiB");
}

/// The `caBundle` that the API server goes by.
fn registered_bundle(cluster: &Cluster) -> String {
    let bundle = cluster.admin().get(CONFIGURATIONS[1])["webhooks"][0]["clientConfig"]["caBundle"].take();
    String::from_utf8(BASE64_STANDARD.decode(bundle.as_str().unwrap()).unwrap()).unwrap()
}

/// On a new connection. The API server keeps its own open, which would hide a fault.
fn is_trusted(driftgate: &Driftgate, authorities: &str) -> bool {
    let url = format!("https://{}", driftgate.webhook_port());
    Http::trusting(&url, authorities).try_send("GET", "/", None).is_ok()
}

/// Waits until each replica serves a certificate of `new_ca`. At no moment may the API server distrust one.
fn await_rotation(cluster: &Cluster, replicas: &[&Driftgate], new_ca: &str) {
    until("the new certificate to be served", || {
        assert!(
            replicas
                .iter()
                .all(|replica| is_trusted(replica, &registered_bundle(cluster)))
        );
        replicas.iter().all(|replica| is_trusted(replica, new_ca))
    });
}

fn leads(driftgate: &Driftgate) -> bool {
    let log = driftgate.log();
    let last = log
        .lines()
        .rfind(|line| line.contains(r#"leading""#) && line.contains(r#""sidecar""#));
    last.is_some_and(|line| !line.contains("no longer"))
}

#[test]
fn two_replicas_on_postgresql_outlast_each_fault() {
    let (cluster, service) = (Cluster::start(), Balancer::start());
    let mut postgres = Postgres::start_with_tls(&Authority::new("database"));
    let writes = Writes::prepare(&cluster);
    let [mut first, mut second] = [(); 2].map(|()| {
        let mut replica = driftgate_on(&cluster)
            .ledger(postgres.url())
            .url(&service.url())
            .spawn();
        service.add(replica.webhook_port());
        replica.wait_until_ready();
        replica
    });
    until("the first replica to lead", || leads(&first));
    let (at_first, at_second) = (first.server_url(), second.server_url());

    let mut checks = Checks::default();
    writes.during(|| {
        writes.lossless(&mut checks, "rotate the CA", &at_first, || {
            cluster.admin().delete(SECRET).ok();
            let secret = driftgate_e2e::until_some("a new Secret", || cluster.admin().find(SECRET));
            let new_ca = BASE64_STANDARD
                .decode(secret["data"]["ca.crt"].as_str().unwrap())
                .unwrap();
            await_rotation(&cluster, &[&first, &second], &String::from_utf8(new_ca).unwrap());
        });
        writes.lossless(&mut checks, "stop PostgreSQL for 30 s", &at_first, || {
            let stopped = Instant::now();
            postgres.stop();
            assert!(finding(&first, "ledger", ""), "the webhook goes on without its ledger");
            until("30 s to pass", || stopped.elapsed() > Duration::from_secs(30));
            postgres.restart();
        });
        assert!(!leads(&second));
        assert_memory_is_bounded(&mut first);
        assert_memory_is_bounded(&mut second);

        writes.unseen_in(&mut checks, "kill a replica", &at_first, || {
            second.kill();
            writes.wait_for(5);
            second.start_again();
        });
        writes.unseen_in(&mut checks, "kill the leader", &at_second, || {
            first.kill();
            until("the other replica to lead", || leads(&second));
        });
        writes.unseen_in(&mut checks, "restart the API server", &at_second, || {
            let _turn = writes.turn.lock();
            cluster.restart_api_server();
        });
    });
    second.wait_until_ready();
    assert_memory_is_bounded(&mut second);
}

/// Mounts a small disk that only the program sees, on the folder given first.
const ON_A_SMALL_DISK: &[&str] = &[
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    r#"mount -t tmpfs -o size=32m disk "$0" && exec "$@""#,
];

#[test]
fn one_replica_on_sqlite_outlasts_each_fault() {
    let (cluster, dir) = (Cluster::start(), Scratch::new("faults"));
    let writes = Writes::prepare(&cluster);
    let supply = |authority: &Authority| {
        let identity = authority.issue("driftgate");
        dir.write("ca.crt", authority.certificate());
        [
            dir.write("tls.crt", identity.certificate),
            dir.write("tls.key", identity.key),
        ]
    };
    let ([certificate, key], disk) = (
        supply(&Authority::new("first")),
        dir.folder("disk").display().to_string(),
    );
    let launcher = [ON_A_SMALL_DISK, &[&disk]].concat();
    let can_mount = cfg!(target_os = "linux")
        && run(Command::new(launcher[0]).args(&launcher[1..]).arg("true"), "")
            .status
            .success();
    let mut driftgate = driftgate_on(&cluster)
        .through(if can_mount { &launcher } else { &[] })
        .ledger(&format!("sqlite://{disk}/ledger.db"))
        .config("ledger: {queue: 64Ki}")
        .flag(format!("--tls-cert={}", certificate.display()))
        .flag(format!("--tls-key={}", key.display()))
        .start();
    let ledger = driftgate.server_url();

    let mut checks = Checks::default();
    writes.during(|| {
        writes.lossless(
            &mut checks,
            "break the certificate, then change the CA",
            &ledger,
            || {
                dir.write("tls.crt", "not a certificate");
                until("it to notice", || {
                    driftgate.metrics().sum("driftgate_certificate_reload_failing", &[]) > 0.0
                });
                assert!(
                    finding(&driftgate, "certificate", "holds no certificate"),
                    "the last good one is still served"
                );
                let authority = Authority::new("second");
                supply(&authority);
                await_rotation(&cluster, &[&driftgate], &authority.certificate());
            },
        );
        writes.unseen_in(&mut checks, "hang the process", &ledger, || {
            driftgate.process("serve").pause();
            writes.wait_for(2);
            driftgate.process("serve").resume();
        });
        if !can_mount {
            return eprintln!("SKIPPED a full disk: it needs Linux, and root or unprivileged user namespaces");
        }
        let unseen = writes.unseen_in(&mut checks, "fill the disk", &ledger, || {
            let ballast = format!("/proc/{}/root{disk}/ballast", driftgate.process("serve").pid());
            assert_eq!(
                fs::write(&ballast, vec![0; 32 << 20]).unwrap_err().kind(),
                std::io::ErrorKind::StorageFull
            );
            until("the queue to overflow", || {
                driftgate.metrics().sum("driftgate_ledger_dropped_total", &[]) > 0.0
            });
            fs::remove_file(ballast).unwrap();
        });
        assert_ne!(unseen, Some(0), "what was dropped cannot be in the ledger");
    });
    driftgate.wait_until_ready();
    assert_memory_is_bounded(&mut driftgate);
}
