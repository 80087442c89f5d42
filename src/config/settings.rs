//! Every setting, and its default.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::values::switch;
use super::{ByteSize, Cure, CureMode, Globs, Guard, GuardMode, LogFormat, LogLevel, Period, Scope, Subject};

/// How Argo CD names the cluster that it runs in.
pub(super) const IN_CLUSTER: [&str; 2] = ["in-cluster", "https://kubernetes.default.svc"];

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Config {
    pub namespace: String,
    pub argocd_namespace: String,
    pub application_namespaces: Globs,
    pub argocd_url: Option<String>,
    pub argocd_ca: Option<PathBuf>,
    pub cluster: String,
    pub cluster_aliases: Vec<String>,
    pub argocd_kubeconfig: Option<PathBuf>,
    pub listen: SocketAddr,
    pub url: Option<String>,
    #[serde(deserialize_with = "switch")]
    pub register: bool,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub tls_ca: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    pub http_listen: SocketAddr,
    pub http_token_file: Option<PathBuf>,
    pub metrics_listen: SocketAddr,
    pub log_level: LogLevel,
    pub log_format: LogFormat,
    /// How long to keep answering after SIGTERM, while the API server learns that the pod is going.
    pub shutdown_delay: Period,
    pub registration: Registration,
    pub writers: Writers,
    pub ledger: Ledger,
    pub redact: Redact,
    pub settle: Settle,
    #[cfg_attr(test, schemars(with = "super::FullGuard"))]
    pub guard: Guard,
    pub refresh: Refresh,
    pub rescue: Switchable,
    pub overrides: Overrides,
    pub removals: Removals,
    pub explain: Switchable,
    #[cfg_attr(test, schemars(with = "Vec<super::scope::FullScope>"))]
    pub scopes: Vec<Scope>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            namespace: "driftgate".into(),
            argocd_namespace: "argocd".into(),
            application_namespaces: Globs::of(["*"]),
            argocd_url: None,
            argocd_ca: None,
            cluster: IN_CLUSTER[0].into(),
            cluster_aliases: Vec::new(),
            argocd_kubeconfig: None,
            listen: (Ipv4Addr::LOCALHOST, 8443).into(),
            url: None,
            register: true,
            tls_cert: None,
            tls_key: None,
            tls_ca: None,
            client_ca: None,
            http_listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            http_token_file: None,
            metrics_listen: (Ipv4Addr::LOCALHOST, 9090).into(),
            log_level: LogLevel::Info,
            log_format: LogFormat::Json,
            shutdown_delay: Period::seconds(0),
            registration: Registration::default(),
            writers: Writers::default(),
            ledger: Ledger::default(),
            redact: Redact::default(),
            settle: Settle::default(),
            guard: Guard::default(),
            refresh: Refresh::default(),
            rescue: Switchable::default(),
            overrides: Overrides::default(),
            removals: Removals::default(),
            explain: Switchable::default(),
            scopes: Vec::new(),
        }
    }
}

impl Config {
    /// Whether Argo CD runs in another cluster, the hub.
    pub fn is_spoke(&self) -> bool {
        self.argocd_kubeconfig.is_some()
    }

    /// Whether an Application's `destination.server` or `destination.name` means this cluster.
    pub fn is_this_cluster(&self, destination: &str) -> bool {
        let destination = destination.trim_end_matches('/');
        let mut names = self.cluster_aliases.iter().chain([&self.cluster]);
        names.any(|name| name.trim_end_matches('/') == destination)
            || (!self.is_spoke() && IN_CLUSTER.contains(&destination))
    }

    /// The mode from the first scope that sets it and matches the subject.
    fn scoped<T>(&self, subject: &Subject, mode_of: impl Fn(&Scope) -> Option<T>) -> Option<T> {
        for scope in &self.scopes {
            if let Some(mode) = mode_of(scope)
                && scope.matches(subject)
            {
                return Some(mode);
            }
        }
        None
    }

    pub fn mode(&self, cure: Cure, subject: &Subject) -> CureMode {
        self.scoped(subject, |scope| scope.mode(cure)).unwrap_or(match cure {
            Cure::Refresh => self.refresh.mode,
            Cure::Rescue => self.rescue.mode,
            Cure::Overrides => self.overrides.mode,
            Cure::Removals => self.removals.mode,
            Cure::Explain => self.explain.mode,
        })
    }

    pub fn guard_mode(&self, subject: &Subject) -> GuardMode {
        self.scoped(subject, |scope| scope.guard).unwrap_or(self.guard.mode)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Registration {
    /// The name of the Service, the Lease and the webhook configurations, and the start of each Secret's name.
    pub name: String,
    pub port: u16,
    pub timeout: Period,
    pub exclude_namespaces: Vec<String>,
    pub api_groups: Vec<String>,
    /// A cluster role whose deletion takes the webhook configurations with it.
    pub owner: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

impl Default for Registration {
    fn default() -> Self {
        Self {
            name: "driftgate".into(),
            port: 443,
            timeout: Period::seconds(3),
            exclude_namespaces: ["kube-system", "kube-public", "kube-node-lease"]
                .map(String::from)
                .into(),
            api_groups: vec!["*".into()],
            owner: None,
            annotations: BTreeMap::new(),
        }
    }
}

/// Usernames. An empty list stands for the default, which depends on the namespaces.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Writers {
    pub argocd: Globs,
    pub argocd_server: Globs,
    pub application_set: Globs,
    pub updaters: Globs,
    pub system: Globs,
    pub driftgate: Globs,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Ledger {
    pub url: String,
    pub wait: Period,
    pub queue: ByteSize,
    pub retention: Period,
    pub max_size: ByteSize,
    #[serde(deserialize_with = "switch")]
    pub export: bool,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            url: "sqlite://driftgate.db".into(),
            wait: Period::millis(20),
            queue: ByteSize(32 << 20),
            retention: Period::seconds(400 * 24 * 3600),
            max_size: ByteSize(4 << 30),
            export: false,
        }
    }
}

/// What to hide besides Secrets and credential-like names, which are always hidden.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Redact {
    pub kinds: Globs,
    pub names: Globs,
    pub paths: Globs,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settle {
    #[serde(deserialize_with = "switch")]
    pub get: bool,
    /// GETs a second.
    pub rate: NonZeroU16,
}

impl Default for Settle {
    fn default() -> Self {
        Self {
            get: true,
            rate: const { NonZeroU16::new(100).unwrap() },
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Refresh {
    pub mode: CureMode,
    pub grace: Period,
    pub every: Option<Period>,
    /// Signals a second, over all Applications.
    pub rate: NonZeroU16,
}

impl Default for Refresh {
    fn default() -> Self {
        Self {
            mode: CureMode::On,
            grace: Period::millis(300),
            every: None,
            rate: const { NonZeroU16::new(10).unwrap() },
        }
    }
}

/// A cure that has no setting but its mode.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Switchable {
    pub mode: CureMode,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Overrides {
    pub mode: CureMode,
    #[serde(deserialize_with = "switch")]
    pub fail_closed: bool,
    #[serde(deserialize_with = "switch")]
    pub trust_argocd_server: bool,
}

impl Default for Overrides {
    fn default() -> Self {
        Self {
            mode: CureMode::On,
            fail_closed: true,
            trust_argocd_server: false,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Removals {
    pub mode: CureMode,
    pub stale_managers: Globs,
}

impl Default for Removals {
    fn default() -> Self {
        let stale = [
            "helm",
            "helm-controller",
            "kustomize-controller",
            "kubectl",
            "kubectl-*",
            "before-first-apply",
        ];
        Self {
            mode: CureMode::On,
            stale_managers: Globs::of(stale),
        }
    }
}
