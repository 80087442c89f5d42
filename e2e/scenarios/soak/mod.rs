//! Everything on at once, beside the real programs and under the chart's RBAC, while random things happen.

mod fleet;
mod witness;

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use driftgate_e2e::objects::{REFRESH, application_path};
use driftgate_e2e::{ApiPath, ArgoCd, Cluster, Driftgate, ImageUpdater, Peer, Scratch, User, with_peers};
use serde_json::{Value, json};

use crate::dice::{Dice, setting};
use crate::{driftgate_on, set_data};
use fleet::{APPS, Fleet, IMAGES};
use witness::Witness;

const ACTION_INTERVAL: Duration = Duration::from_secs(2);
/// Argo CD backs off self-heal for up to five minutes.
const CONVERGENCE_TIMEOUT: Duration = Duration::from_mins(8);
const QUIET_PERIOD: Duration = Duration::from_secs(45);
const ACCOUNT: &str = "system:serviceaccount:driftgate:driftgate";

struct Soak {
    driftgate: Driftgate,
    updater: ImageUpdater,
    _argocd: ArgoCd,
    witness: Witness,
    fleet: Fleet,
    cluster: Cluster,
    audit: Scratch,
    dice: Dice,
}

#[test]
#[ignore = "needs real Argo CD, Image Updater and half an hour"]
fn everything_holds_together() {
    with_peers(&[Peer::ArgoCd, Peer::ImageUpdater], || {
        let (mut soak, length) = (Soak::start(), Duration::from_mins(setting("E2E_SOAK_MINUTES", 30)));
        soak.converge();
        let (start, mut done, mut memory) = (Instant::now(), BTreeMap::<_, usize>::new(), Vec::new());
        while start.elapsed() < length {
            // The second half is one process's, so that its memory can be followed.
            let may_restart = start.elapsed() < length / 2;
            *done.entry(soak.act(may_restart)).or_default() += 1;
            memory.extend((!may_restart).then(|| soak.kibibytes()));
            sleep(ACTION_INTERVAL);
        }
        println!("Done: {done:?}");
        println!("Converged after {:.0?}", soak.converge());
        let written_at_rest = soak.written_at_rest();
        soak.witness
            .assert_agrees_with(&soak.driftgate.history(&["--all", "--limit=100000"]));

        // The first quarter fills the caches.
        let quarters: Vec<_> = memory
            .chunks(memory.len().div_ceil(4))
            .map(|it| it.iter().max().unwrap())
            .collect();
        println!("Memory in each quarter of the second half, KiB: {quarters:?}");
        assert!(*quarters[3] < quarters[1] * 5 / 4, "memory is growing");
        assert_eq!(written_at_rest, [""; 0]);
    });
}

impl Soak {
    fn start() -> Self {
        let audit = Scratch::new("audit");
        let writes = json!({"level": "Metadata", "users": [ACCOUNT], "verbs": ["create", "update", "patch", "delete"]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [writes]});
        let cluster = Cluster::start_with_flags(&[
            &format!(
                "--audit-policy-file={}",
                audit.write("policy.json", policy.to_string()).display()
            ),
            &format!("--audit-log-path={}", audit.join("log").display()),
            // The witness's watches must last.
            "--min-request-timeout=86400",
        ]);
        let cluster = cluster.with_controllers(&["deployment", "replicaset", "namespace", "garbagecollector"]);
        let argocd = ArgoCd::on(&cluster).with_application_sets().start();
        let mut updater = ImageUpdater::install(&cluster);

        cluster.ensure_namespace("driftgate");
        let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/driftgate");
        let rbac = cluster.helm(
            User::Admin,
            &["template", chart, "-n=driftgate", "--show-only=templates/rbac.yaml"],
        );
        let rbac = audit.write("rbac.yaml", rbac.ok());
        cluster
            .kubectl(User::Admin, &["apply", "--filename", rbac.to_str().unwrap()])
            .ok();
        let kubeconfig = cluster.service_account_kubeconfig("driftgate", "driftgate");
        let driftgate = driftgate_on(&cluster).kubeconfig(&kubeconfig).start();

        let (witness, mut fleet) = (Witness::new(&cluster), Fleet::new());
        (0..IMAGES).for_each(|image| fleet.push(&updater, image));
        for set in fleet.application_sets() {
            cluster.admin().apply(&set).ok();
        }
        updater.start();
        let dice = Dice(setting("E2E_SOAK_SEED", 1));
        Self {
            driftgate,
            updater,
            _argocd: argocd,
            witness,
            fleet,
            cluster,
            audit,
            dice,
        }
    }

    /// A hand's write may fail, since its Namespace may just have been deleted.
    fn act(&mut self, may_restart: bool) -> &'static str {
        let (app, roll, choice) = (self.dice.below(APPS), self.dice.below(100), self.dice.below(1000));
        let (alice, [namespace, web, settings, _]) = (self.cluster.client(User::Alice), self.fleet.manifests(app));
        let (name, reply) = match roll {
            0..30 => ("commit", self.commit(app, |fleet| fleet.add(app, choice))),
            30..55 => ("removal", self.commit(app, |fleet| fleet.remove(app, choice))),
            55..75 => (
                "hand edit",
                alice.merge(&settings, &set_data("colour", &format!("shade {choice}"))),
            ),
            75..83 => (
                "scale",
                alice.merge(&format!("{}/scale", web.api_path()), &json!({"spec": {"replicas": 2}})),
            ),
            83..91 => ("deletion", alice.delete(&settings)),
            91..95 => ("Namespace deletion", alice.delete(&namespace)),
            98.. if may_restart => return self.restart(choice % 2 == 0),
            _ => {
                self.fleet.push(&self.updater, choice % IMAGES);
                return "image push";
            }
        };
        assert!(reply.is_success() || matches!(reply.status, 404 | 409), "{reply:?}");
        name
    }

    /// The refresh stands in for the git host's webhook.
    fn commit(&mut self, app: usize, change: impl FnOnce(&mut Fleet)) -> driftgate_e2e::Reply {
        change(&mut self.fleet);
        let refresh = json!({"metadata": {"annotations": {REFRESH: "normal"}}});
        self.cluster
            .client(User::ArgoCdServer)
            .merge(&application_path(&fleet::name(app)), &refresh)
    }

    fn restart(&mut self, kill: bool) -> &'static str {
        self.witness.during_downtime(|| {
            if kill {
                self.driftgate.kill();
            } else {
                self.driftgate.stop();
            }
            self.driftgate.start_again();
        });
        if kill { "kill" } else { "restart" }
    }

    fn kibibytes(&mut self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.driftgate.process("serve").pid())).unwrap();
        status
            .split("VmRSS:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Waits until every app is Synced, and its objects are what git and the newest image say.
    fn converge(&self) -> Duration {
        let start = Instant::now();
        loop {
            let faults: Vec<_> = (0..APPS).filter_map(|app| self.fault(app)).collect();
            if faults.is_empty() {
                return start.elapsed();
            }
            assert!(start.elapsed() < CONVERGENCE_TIMEOUT, "{faults:#?}");
            sleep(Duration::from_secs(5));
        }
    }

    fn fault(&self, number: usize) -> Option<String> {
        let (admin, name) = (self.cluster.admin(), fleet::name(number));
        let app = admin.find(&application_path(&name)).unwrap_or_default();
        if app["status"]["sync"]["status"] != "Synced" || !app["operation"].is_null() {
            return Some(format!(
                "{name} is {}: {}",
                app["status"]["sync"]["status"], app["status"]["operationState"]
            ));
        }
        self.fleet.manifests(number).iter().find_map(|manifest| {
            let (wanted, live) = (
                fleet::essence(manifest),
                fleet::essence(&admin.find(manifest).unwrap_or_default()),
            );
            (wanted != live).then(|| format!("{name}: {} should be {wanted} and is {live}", manifest["kind"]))
        })
    }

    fn written_at_rest(&self) -> Vec<String> {
        let writes = || {
            let log = fs::read_to_string(self.audit.join("log")).unwrap();
            let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            events
                .filter(|it| it["objectRef"]["resource"] != "leases")
                .map(|it| it["requestURI"].to_string())
                .collect::<Vec<_>>()
        };
        let newest_entry = || self.driftgate.history(&["--all", "--limit=1"])[0].id;
        // Signals and Events for the last changes may still be due.
        sleep(QUIET_PERIOD);
        let (before, entry) = (writes().len(), newest_entry());
        sleep(QUIET_PERIOD * 2);
        assert!(before > 0, "the audit log shows none of driftgate's writes");
        writes()
            .drain(before..)
            .chain((newest_entry() != entry).then(|| "a ledger entry".into()))
            .collect()
    }
}
