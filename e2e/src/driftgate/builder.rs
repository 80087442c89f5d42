//! How driftgate is to be started.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Container, Driftgate, command_for};
use crate::{Cluster, Port, Process, Scratch, User};

#[must_use]
pub struct DriftgateBuilder {
    pub(super) cluster: Cluster,
    pub(super) binary: PathBuf,
    launcher: Vec<String>,
    url: Option<String>,
    roles: &'static [&'static str],
    kubeconfig: PathBuf,
    ledger: Option<String>,
    config: Option<String>,
    flags: Vec<String>,
    variables: Vec<(OsString, OsString)>,
}

impl DriftgateBuilder {
    pub(super) fn new(cluster: &Cluster, binary: &Path) -> Self {
        Self {
            cluster: cluster.clone(),
            binary: Driftgate::binary_or(binary),
            launcher: Vec::new(),
            url: None,
            roles: &["serve"],
            kubeconfig: cluster.kubeconfig(User::Driftgate),
            ledger: None,
            config: None,
            flags: Vec::new(),
            variables: Vec::new(),
        }
    }

    /// Runs `webhook` and `sidecar` as two processes, like the pod's two containers, instead of `serve`.
    pub fn split(mut self) -> Self {
        self.roles = &["webhook", "sidecar"];
        self
    }

    /// Adds a flag such as `--guard=deny`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Gives it a config file with this text.
    pub fn config(mut self, text: &str) -> Self {
        self.config = Some(text.to_owned());
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// Uses this ledger instead of a new SQLite file.
    pub fn ledger(mut self, url: &str) -> Self {
        self.ledger = Some(url.to_owned());
        self
    }

    /// Runs it with these credentials instead of those of [`User::Driftgate`], who may do anything.
    pub fn kubeconfig(mut self, path: &Path) -> Self {
        path.clone_into(&mut self.kubeconfig);
        self
    }

    /// Registers this address, such as a [`crate::Balancer`]'s, instead of its own.
    pub fn url(mut self, url: &str) -> Self {
        self.url = Some(url.to_owned());
        self
    }

    /// Starts it through another program, which is given its command line and must `exec` that.
    pub fn through(mut self, launcher: &[&str]) -> Self {
        self.launcher = launcher.iter().map(ToString::to_string).collect();
        self
    }

    /// Starts it, and waits until reviews reach it.
    #[track_caller]
    pub fn start(self) -> Driftgate {
        let mut driftgate = self.spawn();
        driftgate.wait_until_ready();
        driftgate
    }

    /// Starts it without waiting, for a test that expects trouble.
    #[track_caller]
    pub fn spawn(self) -> Driftgate {
        self.cluster.ensure_namespace("driftgate");
        let (dir, webhook_port) = (Scratch::new("driftgate"), Port::reserve());
        let containers = self
            .roles
            .iter()
            .map(|role| self.spawn_container(role, &dir, &webhook_port))
            .collect();
        Driftgate {
            containers,
            webhook_port,
            binary: self.binary,
            dir,
            cluster: self.cluster,
        }
    }

    fn spawn_container(&self, role: &'static str, dir: &Scratch, webhook_port: &Port) -> Container {
        let (http_port, metrics_port) = (Port::reserve(), Port::reserve());
        let sqlite = || format!("sqlite://{}", dir.join("ledger.db").display());
        let program = self.launcher.first().map_or(&*self.binary, Path::new);
        let mut command = command_for(program, &self.kubeconfig);
        if let [_, arguments @ ..] = &self.launcher[..] {
            command.args(arguments).arg(&self.binary);
        }
        command.arg(role).envs(self.variables.iter().cloned()).args([
            format!("--listen={webhook_port}"),
            format!(
                "--url={}",
                self.url.clone().unwrap_or_else(|| format!("https://{webhook_port}"))
            ),
            format!("--http-listen={http_port}"),
            format!("--metrics-listen={metrics_port}"),
            format!("--ledger={}", self.ledger.clone().unwrap_or_else(sqlite)),
        ]);
        if let Some(text) = &self.config {
            command.arg("--config").arg(dir.write("config.yaml", text));
        }
        command.args(&self.flags);
        Container {
            role,
            process: Process::spawn(&format!("driftgate-{role}"), dir, command),
            http_port,
            metrics_port,
        }
    }
}
