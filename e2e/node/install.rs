//! One installation of the chart, driven as an admin would: with Helm, kubectl and the CLI's own port-forward.

use std::process::Command;

use driftgate_e2e::{Cluster, Entry, Output, Postgres, User, objects, run, until, until_some};
use serde_json::Value;

use crate::shop::{REPOSITORY, binary};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/driftgate");
const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/driftgate";

/// Dropping it removes whatever is left, so that the next test starts afresh.
pub struct Install {
    pub cluster: Cluster,
}

impl Install {
    /// The README's command, with more `--set` values.
    pub fn of(cluster: &Cluster, chart: &str, values: &str) -> Self {
        let install = Self {
            cluster: cluster.clone(),
        };
        let values = format!("--set=image.repository={REPOSITORY},{values}");
        install
            .helm(&["install", "driftgate", chart, "--create-namespace", &values])
            .ok();
        install
    }

    /// Returns once it runs.
    pub fn on_postgres(cluster: &Cluster, postgres: &Postgres, values: &str) -> Self {
        cluster.ensure_namespace("driftgate");
        let secret = objects::secret("driftgate", "ledger", &[("url", postgres.url())]);
        cluster.admin().create(&secret).ok();
        let install = Self::of(cluster, CHART, &format!("ledger.postgres.urlSecret=ledger,{values}"));
        install.await_rollout("driftgate");
        install.await_rollout("driftgate-sidecar");
        install.cli("doctor").ok();
        install
    }

    pub fn helm(&self, arguments: &[&str]) -> Output {
        self.cluster
            .helm(User::Admin, &[arguments, &["--namespace=driftgate"]].concat())
    }

    pub fn upgrade(&self, values: &str) -> Output {
        self.helm(&[
            "upgrade",
            "driftgate",
            CHART,
            "--reset-then-reuse-values",
            "--set",
            values,
        ])
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        let arguments: Vec<_> = ["--namespace=driftgate"].into_iter().chain(words.split(' ')).collect();
        self.cluster.kubectl(User::Admin, &arguments).ok()
    }

    #[track_caller]
    pub fn await_rollout(&self, deployment: &str) {
        self.kubectl(&format!("rollout status deployment/{deployment} --timeout=3m"));
        until("the old pods to go", || {
            self.pods()
                .iter()
                .all(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        });
    }

    pub fn pods(&self) -> Vec<Value> {
        let list = self.cluster.admin().get("/api/v1/namespaces/driftgate/pods");
        list["items"].as_array().unwrap().clone()
    }

    /// Each container, by its id: a restart gives it another.
    pub fn containers(&self) -> Vec<Value> {
        let statuses = |pod: Value| {
            pod["status"]["containerStatuses"]
                .as_array()
                .cloned()
                .unwrap_or_default()
        };
        let statuses = self.pods().into_iter().flat_map(statuses);
        statuses.map(|mut status| status["containerID"].take()).collect()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(binary());
        command
            .env_clear()
            .env("KUBECONFIG", self.cluster.kubeconfig(User::Admin));
        command
    }

    pub fn cli(&self, words: &str) -> Output {
        run(self.command().args(words.split(' ')), "")
    }

    #[track_caller]
    pub fn history(&self) -> Vec<Entry> {
        serde_json::from_str(&self.cli("history --limit=0 -o json").ok()).unwrap()
    }

    #[track_caller]
    pub fn stored_entry(&self, what: &str, check: impl Fn(&Entry) -> bool) -> Entry {
        until_some(what, || {
            self.history()
                .into_iter()
                .find(|entry| entry.is_stored() && check(entry))
        })
    }

    /// Waits until `doctor` has a line with these words, and returns all that it printed.
    #[track_caller]
    pub fn doctor_says(&self, words: &str) -> Output {
        until_some(&format!("doctor to say {words:?}"), || {
            Some(self.cli("doctor")).filter(|doctor| doctor.stdout.contains(words))
        })
    }

    /// Has the sidecar's container fail at each start, as with a broken mount.
    pub fn crash_sidecar(&self, deployment: &str) {
        let container = r#"{"name":"sidecar","env":[{"name":"DRIFTGATE_LOG_LEVEL","value":"loud"}]}"#;
        let patch = format!(r#"{{"spec":{{"template":{{"spec":{{"containers":[{container}]}}}}}}}}"#);
        self.kubectl(&format!("patch deployment/{deployment} --patch={patch}"));
    }

    pub fn uninstall(&self) {
        self.cli("off --all").ok();
        self.helm(&["uninstall", "driftgate"]).ok();
        until("the pods and the webhook configurations to go", || {
            self.pods().is_empty() && self.cluster.admin().find(WEBHOOKS).is_none()
        });
    }
}

impl Drop for Install {
    fn drop(&mut self) {
        let cluster = &self.cluster;
        let kubectl = |words: &str| cluster.kubectl(User::Admin, &words.split(' ').collect::<Vec<_>>());
        drop(self.helm(&["uninstall", "driftgate", "--ignore-not-found"]));
        drop(kubectl("delete namespace driftgate --timeout=2m"));
    }
}

pub fn paints(entry: &Entry, colour: &str) -> bool {
    entry.change("data.colour").is_some_and(|change| change.after == colour)
}
