//! A driftgate binary, driven only through its flags, commands and ports.

mod builder;
mod history;
mod metrics;
mod pod;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub use self::builder::DriftgateBuilder;
pub use self::history::{Change, Entry, ObjectRef};
pub use self::metrics::Metrics;
pub use self::pod::PodPorts;
use crate::cluster::required;
use crate::wait::until_ok;
use crate::{Cluster, Http, Output, Port, Process, Scratch, User, run};

/// How many of the newest entries a failed wait prints.
const ENTRIES_SHOWN: usize = 30;

/// A running driftgate.
pub struct Driftgate {
    containers: Vec<Container>,
    webhook_port: Port,
    binary: PathBuf,
    dir: Scratch,
    cluster: Cluster,
}

struct Container {
    role: &'static str,
    process: Process,
    http_port: Port,
    metrics_port: Port,
}

impl Driftgate {
    /// The environment variable that names a binary to run instead of the one given to [`Driftgate::on`].
    pub const BINARY_VARIABLE: &str = "E2E_DRIFTGATE";

    /// The binary that [`Self::BINARY_VARIABLE`] names, or else `built`.
    pub fn binary_or(built: impl AsRef<Path>) -> PathBuf {
        let binary = crate::tools::path_from_env(Self::BINARY_VARIABLE).or_else(|| std::path::absolute(built).ok());
        binary.expect("the path of the driftgate binary is empty")
    }

    /// Prepares to run `binary` on a cluster that has Argo CD, played or real.
    pub fn on(cluster: &Cluster, binary: impl AsRef<Path>) -> DriftgateBuilder {
        DriftgateBuilder::new(cluster, binary.as_ref())
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    /// Holds all that it writes: its logs, and the ledger if that is SQLite.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The address of the page and the API: the sidecar's, when it runs split.
    pub fn server_url(&self) -> String {
        format!(
            "http://{}",
            self.containers.last().expect("at least one process").http_port
        )
    }

    /// The webhook's host and port.
    pub fn webhook_address(&self) -> String {
        self.webhook_port.to_string()
    }

    pub fn webhook_port(&self) -> &Port {
        &self.webhook_port
    }

    /// A client that calls the webhook directly, and trusts the CA that driftgate issued for itself.
    #[track_caller]
    pub fn webhook(&self) -> Http {
        let secret = self
            .cluster
            .admin()
            .get("/api/v1/namespaces/driftgate/secrets/driftgate-tls");
        let pem = BASE64_STANDARD
            .decode(required(&secret, "/data/ca.crt"))
            .expect("a Secret holds base64");
        Http::trusting(
            &format!("https://{}", self.webhook_port),
            &String::from_utf8_lossy(&pem),
        )
    }

    /// The metrics of all its processes.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let scrape = |container: &Container| {
            let reply = Http::new(&format!("http://{}", container.metrics_port)).get("/metrics");
            assert!(reply.is_success(), "{reply:?}");
            reply.text
        };
        Metrics {
            text: self.containers.iter().map(scrape).collect(),
        }
    }

    /// Runs a command of the CLI with this user's credentials.
    #[track_caller]
    pub fn cli(&self, user: User, args: &[&str]) -> Output {
        let mut command = command_for(&self.binary, &self.cluster.kubeconfig(user));
        run(command.env("DRIFTGATE_SERVER", self.server_url()).args(args), "")
    }

    /// Runs a command that must succeed with `-o json`, as the admin.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let text = self.cli(User::Admin, &[args, &["-o", "json"]].concat()).ok();
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{args:?} printed no JSON ({error}): {text}"))
    }

    /// `driftgate history` with these arguments, newest first. Unless they set a limit, it is a high one.
    #[track_caller]
    pub fn history(&self, args: &[&str]) -> Vec<Entry> {
        let limit: &[_] = if args.iter().any(|arg| arg.starts_with("--limit")) {
            &[]
        } else {
            &["--limit=1000"]
        };
        let json = self.json(&[&["history"], limit, args].concat());
        serde::Deserialize::deserialize(&json).unwrap_or_else(|error| panic!("unexpected history ({error}): {json}"))
    }

    /// The whole history, attempts included, once no entry is pending.
    #[track_caller]
    pub fn settled_history(&self) -> Vec<Entry> {
        let settled = |entries: &[Entry]| entries.iter().all(|entry| entry.outcome != "pending");
        self.wait_for_history("every entry to settle", |entries| {
            settled(entries).then(|| entries.to_vec())
        })
    }

    /// Waits for an entry that passes `check`, whatever its outcome, and returns the newest such.
    #[track_caller]
    pub fn entry(&self, what: &str, check: impl Fn(&Entry) -> bool) -> Entry {
        self.wait_for_history(what, |entries| entries.iter().find(|entry| check(entry)).cloned())
    }

    /// Like [`Driftgate::entry`], for an entry that has settled as stored.
    #[track_caller]
    pub fn stored_entry(&self, what: &str, check: impl Fn(&Entry) -> bool) -> Entry {
        self.entry(what, |entry| entry.is_stored() && check(entry))
    }

    /// Polls the whole history until `probe` finds something in it.
    #[track_caller]
    pub fn wait_for_history<T>(&self, what: &str, probe: impl Fn(&[Entry]) -> Option<T>) -> T {
        until_ok(&format!("{what} in the history"), || {
            let entries = self.history(&["--all"]);
            let newest = entries.iter().take(ENTRIES_SHOWN);
            probe(&entries).ok_or_else(|| newest.map(Entry::to_string).collect::<Vec<_>>().join("\n"))
        })
    }

    /// The process that runs `serve`, `webhook` or `sidecar`.
    #[track_caller]
    pub fn process(&mut self, role: &str) -> &mut Process {
        let container = self.containers.iter_mut().find(|container| container.role == role);
        &mut container
            .unwrap_or_else(|| panic!("no process runs `driftgate {role}`"))
            .process
    }

    /// The output of all its processes.
    pub fn log(&self) -> String {
        self.containers
            .iter()
            .map(|container| container.process.log())
            .collect()
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        for Container { role, process, .. } in &mut self.containers {
            let status = process.terminate();
            assert!(
                status.success(),
                "`driftgate {role}` did not shut down cleanly ({status})"
            );
        }
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.containers
            .iter_mut()
            .for_each(|container| container.process.kill());
    }

    /// Starts whichever of its processes have ended, on the same ports and ledger, and waits until it is ready.
    #[track_caller]
    pub fn start_again(&mut self) {
        for Container { process, .. } in &mut self.containers {
            if !process.is_running() {
                process.restart();
            }
        }
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start_again();
    }

    /// Waits until each process says that it is ready.
    #[track_caller]
    pub fn wait_for_probes(&mut self) {
        for Container {
            process, metrics_port, ..
        } in &mut self.containers
        {
            let probes = Http::new(&format!("http://{metrics_port}"));
            process.wait_until_ready(|| probes.answers("/readyz"));
        }
    }

    /// Waits until each process says that it is ready, and `driftgate doctor` agrees.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        self.wait_for_probes();
        until_ok("`driftgate doctor` to pass", || {
            self.containers
                .iter_mut()
                .for_each(|container| container.process.assert_running());
            let doctor = self.cli(User::Admin, &["doctor"]);
            if doctor.status.success() {
                Ok(())
            } else {
                Err(doctor.text())
            }
        });
    }
}

/// A command that neither the caller's own driftgate settings nor a proxy can lead elsewhere.
fn command_for(binary: &Path, kubeconfig: &Path) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("DRIFTGATE_") || upper.ends_with("_PROXY") || upper == "ARGOCD_AUTH_TOKEN" {
            command.env_remove(name);
        }
    }
    command.env("KUBECONFIG", kubeconfig);
    command
}
