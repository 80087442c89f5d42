//! The flags that several commands share, and how they become a [`Config`].

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context as _;
use serde_json::{Value, json};

use super::output::Format;
use crate::cluster::{Api, Kubeconfig};
use crate::config::{self, Config, FullConfig};
use crate::runtime::reload::ConfigFile;

#[derive(clap::Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// Settings, in YAML or JSON. Flags and variables win over it
    #[arg(long, global = true, env = "DRIFTGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The namespace that driftgate itself runs in, and not an app's or an object's [default: driftgate]
    #[arg(
        long = "namespace",
        alias = "driftgate-namespace",
        global = true,
        env = "DRIFTGATE_NAMESPACE",
        value_name = "NS"
    )]
    own_namespace: Option<String>,
    /// The namespace that Argo CD runs in [default: argocd]
    #[arg(long, global = true, env = "DRIFTGATE_ARGOCD_NAMESPACE", value_name = "NS")]
    argocd_namespace: Option<String>,
    /// driftgate's page and API [default: a port-forward through the kubeconfig]
    #[arg(long, global = true, env = "DRIFTGATE_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// The cluster's credentials [default: KUBECONFIG, ~/.kube/config, or the pod's]
    #[arg(long, global = true, env = "DRIFTGATE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, env = "DRIFTGATE_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// How to print the result. Only `history` and `report` have csv
    #[arg(
        short,
        long,
        global = true,
        env = "DRIFTGATE_OUTPUT",
        value_name = "FORMAT",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    pub output: Format,
    /// The file may be a pipe, which gives its text only once.
    #[arg(skip)]
    config_text: OnceLock<String>,
    /// Connecting may run an exec plugin, which can take seconds or ask for a login.
    /// `Global` was released as unwind safe, and still is: a panic while connecting leaves the cell empty.
    #[arg(skip)]
    api: AssertUnwindSafe<tokio::sync::OnceCell<Api>>,
}

impl Global {
    /// The settings of a command that is not a server.
    pub fn config(&self) -> anyhow::Result<Config> {
        self.config_with([])
    }

    pub fn has_config_file(&self) -> bool {
        self.config.is_some()
    }

    /// `flags` are named as the file's keys are. One that is null was not given.
    pub fn config_with(&self, flags: impl IntoIterator<Item = (&'static str, Value)>) -> anyhow::Result<Config> {
        Ok(Arc::unwrap_or_clone(self.full_config_with(flags)?.base))
    }

    pub(super) fn full_config_with(
        &self,
        flags: impl IntoIterator<Item = (&'static str, Value)>,
    ) -> anyhow::Result<FullConfig> {
        if let (Some(path), None) = (&self.config, self.config_text.get()) {
            let _ = self.config_text.set(read_text(path)?);
        }
        FullConfig::load(self.config_text.get().map(String::as_str), self.with_own(flags)).with_context(|| match &self
            .config
        {
            Some(path) => format!("bad setting in {} or the flags", path.display()),
            None => "bad setting".into(),
        })
    }

    fn with_own(&self, flags: impl IntoIterator<Item = (&'static str, Value)>) -> Vec<(&'static str, Value)> {
        let own = [
            ("namespace", &self.own_namespace),
            ("argocdNamespace", &self.argocd_namespace),
        ];
        own.map(given).into_iter().chain(flags).collect()
    }

    pub fn kubeconfig(&self) -> Kubeconfig {
        Kubeconfig {
            path: self.kubeconfig.clone(),
            context: self.context.clone(),
        }
    }

    /// The Kubernetes API, with the caller's credentials.
    pub async fn api(&self) -> anyhow::Result<Api> {
        let kubeconfig = self.kubeconfig();
        self.api.get_or_try_init(|| Api::connect(&kubeconfig)).await.cloned()
    }
}

/// For a command about objects, where `--namespace` must mean what it does to kubectl.
#[derive(clap::Args)]
pub struct ObjectNamespace {
    /// The object's namespace, as in kubectl. In this command, driftgate's own is --driftgate-namespace
    #[arg(short = 'n', long = "namespace", value_name = "NS")]
    pub object_namespace: Option<String>,
    /// The namespace that driftgate runs in [default: driftgate]
    #[arg(
        long = "driftgate-namespace",
        global = true,
        env = "DRIFTGATE_NAMESPACE",
        value_name = "NS"
    )]
    own_namespace: Option<String>,
}

/// A file as an editor saved it, or standard input for `-`.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        if path == Path::new("-") {
            std::io::Read::read_to_end(&mut std::io::stdin(), &mut bytes)?;
        } else {
            bytes = std::fs::read(path)?;
        }
        anyhow::Ok(config::decode_text(&bytes)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Values stay text here, so that a flag and a file's key are checked in one place.
#[derive(clap::Args)]
pub struct ServerFlags {
    /// Where to answer POST /mutate and /validate [default: 127.0.0.1:8443]
    #[arg(long, env = "DRIFTGATE_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// Register this address instead of the Service, for a process outside the cluster
    #[arg(long, env = "DRIFTGATE_URL", value_name = "URL")]
    url: Option<String>,
    /// With --register=false, registration is left to the admin [default: true]
    #[arg(long, env = "DRIFTGATE_REGISTER", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    register: Option<String>,
    /// The serving certificate [default: issued by driftgate's own CA]
    #[arg(long, env = "DRIFTGATE_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<String>,
    /// The serving certificate's key
    #[arg(long, env = "DRIFTGATE_TLS_KEY", value_name = "FILE")]
    tls_key: Option<String>,
    /// The CA to register for --tls-cert
    #[arg(long, env = "DRIFTGATE_TLS_CA", value_name = "FILE")]
    tls_ca: Option<String>,
    /// Accept only callers with a certificate from this CA
    #[arg(long, env = "DRIFTGATE_CLIENT_CA", value_name = "FILE")]
    client_ca: Option<String>,
    /// Where to serve the page and /api/v1 [default: 127.0.0.1:8080]
    #[arg(long, env = "DRIFTGATE_HTTP_LISTEN", value_name = "ADDR")]
    http_listen: Option<String>,
    /// The token that the page and the API ask for
    #[arg(long, env = "DRIFTGATE_HTTP_TOKEN_FILE", value_name = "FILE")]
    http_token_file: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9090]
    #[arg(long, env = "DRIFTGATE_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,
    /// `sqlite://PATH` or `postgres://...` [default: `sqlite://driftgate.db`]
    #[arg(long, env = "DRIFTGATE_LEDGER", value_name = "URL", hide_env_values = true)]
    ledger: Option<String>,
    /// What to do about drift: audit, warn, deny or strict [default: warn]
    #[arg(long, env = "DRIFTGATE_GUARD", value_name = "MODE")]
    guard: Option<String>,
    #[command(flatten)]
    argocd: ArgoCdFlags,
    /// error, warn, info or debug [default: info]
    #[arg(long, env = "DRIFTGATE_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<String>,
    /// json or text [default: json]
    #[arg(long, env = "DRIFTGATE_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<String>,
}

impl ServerFlags {
    pub fn config(&self, global: &Global) -> anyhow::Result<Config> {
        global.config_with(self.settings())
    }

    pub(super) fn full_config(&self, global: &Global) -> anyhow::Result<FullConfig> {
        global.full_config_with(self.settings())
    }

    /// The file that [`Self::config`] has read, if there is one.
    pub(super) fn config_file(&self, global: &Global) -> Option<ConfigFile> {
        Some(ConfigFile {
            path: global.config.clone()?,
            text: global.config_text.get()?.clone(),
            flags: global.with_own(self.settings()),
        })
    }

    fn settings(&self) -> Vec<(&'static str, Value)> {
        let flags = [
            ("listen", &self.listen),
            ("url", &self.url),
            ("register", &self.register),
            ("tlsCert", &self.tls_cert),
            ("tlsKey", &self.tls_key),
            ("tlsCa", &self.tls_ca),
            ("clientCa", &self.client_ca),
            ("httpListen", &self.http_listen),
            ("httpTokenFile", &self.http_token_file),
            ("metricsListen", &self.metrics_listen),
            ("ledger", &self.ledger),
            ("guard", &self.guard),
            ("logLevel", &self.log_level),
            ("logFormat", &self.log_format),
        ];
        flags.map(given).into_iter().chain(self.argocd.settings()).collect()
    }
}

// Where Argo CD is, for the server and for `repair`.
#[derive(clap::Args)]
pub(super) struct ArgoCdFlags {
    /// Argo CD's API, with the token in ARGOCD_AUTH_TOKEN
    #[arg(long, env = "DRIFTGATE_ARGOCD_URL", value_name = "URL")]
    argocd_url: Option<String>,
    /// The CA of Argo CD's API, if it is private
    #[arg(long, env = "DRIFTGATE_ARGOCD_CA", value_name = "FILE")]
    argocd_ca: Option<String>,
    /// On a spoke: the name or server URL that Argo CD knows this cluster by
    #[arg(long, env = "DRIFTGATE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// On a spoke: read-only credentials for the hub
    #[arg(long, env = "DRIFTGATE_ARGOCD_KUBECONFIG", value_name = "FILE")]
    argocd_kubeconfig: Option<String>,
}

impl ArgoCdFlags {
    pub fn settings(&self) -> [(&'static str, Value); 4] {
        let flags = [
            ("argocdUrl", &self.argocd_url),
            ("argocdCa", &self.argocd_ca),
            ("cluster", &self.cluster),
            ("argocdKubeconfig", &self.argocd_kubeconfig),
        ];
        flags.map(given)
    }
}

/// A variable that a template left empty counts as not given.
fn given((key, value): (&'static str, &Option<String>)) -> (&'static str, Value) {
    (key, json!(value.as_ref().filter(|value| !value.is_empty())))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::Cli;

    #[test]
    fn the_config_is_read_once_and_an_empty_flag_does_not_override_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "namespace: ours").unwrap();
        let words = [
            "driftgate",
            "doctor",
            "--namespace=",
            "--config",
            file.path().to_str().unwrap(),
        ];
        let global = Cli::parse_from(words).global;
        assert_eq!(global.config().unwrap().namespace, "ours");
        std::fs::write(&file, "").unwrap();
        assert_eq!(global.config().unwrap().namespace, "ours");
    }
}
