//! The parts of an Application that decisions need. The rest is never kept in memory.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::operation::one_or_many;
use super::{AppId, IgnoreRule, Operation, OperationState, Phase, Resources, SyncStatus, names, or_default};
use crate::config::{Config, Subject};
use crate::fields::Object;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Destination {
    pub server: String,
    pub name: String,
    pub namespace: String,
}

impl Destination {
    /// Its name or its server URL, whichever it has.
    pub(crate) fn cluster(&self) -> &str {
        if self.name.is_empty() {
            self.server.trim_end_matches('/')
        } else {
            &self.name
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    #[serde(rename = "repoURL")]
    pub repo_url: String,
    pub path: String,
    pub chart: String,
    pub target_revision: String,
}

/// `spec.syncPolicy.automated`.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Automated {
    enabled: Option<bool>,
    #[serde(deserialize_with = "or_default")]
    pub prune: bool,
    #[serde(deserialize_with = "or_default")]
    pub self_heal: bool,
    #[serde(deserialize_with = "or_default")]
    pub allow_empty: bool,
}

/// Whether the object's annotation sets this sync option to true, or else `fallback` does.
pub fn is_option_on(option: &str, object: &Object, fallback: &[String]) -> bool {
    let own = object.annotation(names::SYNC_OPTIONS).unwrap_or_default().split(',');
    let mut options = own.chain(fallback.iter().map(String::as_str));
    options.find_map(|given| given.trim().strip_prefix(option)?.strip_prefix('=')) == Some("true")
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
#[allow(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Application {
    pub id: AppId,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    /// Only driftgate's own, and the few of Argo CD's that driftgate reads.
    annotations: Vec<(String, String)>,
    pub deleting: bool,
    pub project: String,
    pub destination: Destination,
    pub sources: Vec<Source>,
    pub multi_source: bool,
    /// None unless auto-sync is on.
    pub automated: Option<Automated>,
    pub sync_options: Vec<String>,
    pub ignore_differences: Vec<IgnoreRule>,
    /// The operation that is waiting or running.
    pub operation: Option<Box<Operation>>,
    /// The running or the last operation.
    pub state: Option<Box<OperationState>>,
    pub sync: SyncStatus,
    /// What the last comparison was made against, one for each source.
    pub revisions: Vec<String>,
    pub reconciled_at: Option<Timestamp>,
    pub comparison_error: bool,
    pub resources: Resources,
    controller_namespace: String,
    /// The name of the ApplicationSet that generates it.
    owning_set: Option<String>,
    has_resources_finalizer: bool,
}

impl Application {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
    }

    pub fn has_compare_option(&self, option: &str) -> bool {
        self.annotation(names::COMPARE_OPTIONS)
            .is_some_and(|options| options.split(',').any(|given| given.trim() == option))
    }

    /// Whether the object's own annotation turns this option on, or else the app's policy.
    pub fn has_sync_option(&self, option: &str, object: &Object) -> bool {
        is_option_on(option, object, &self.sync_options)
    }

    pub fn refresh_requested(&self) -> bool {
        self.annotation(names::REFRESH).is_some()
    }

    pub fn self_heals(&self) -> bool {
        self.automated.is_some_and(|automated| automated.self_heal)
    }

    /// Whether the Argo CD that driftgate serves reconciles it. A cluster can hold several.
    pub fn is_ours(&self, config: &Config) -> bool {
        let namespace = self.id.namespace();
        (namespace == config.argocd_namespace || config.application_namespaces.matches(namespace))
            && (self.controller_namespace.is_empty() || self.controller_namespace == config.argocd_namespace)
    }

    /// Whether its Argo CD may be 2.6.0 to 2.6.2, which compare a multi-source app only on request.
    pub fn may_lack_timers(&self) -> bool {
        // From 2.8, the controller names its namespace.
        self.multi_source && self.controller_namespace.is_empty()
    }

    pub(crate) fn owning_set(&self) -> Option<&str> {
        self.owning_set.as_deref()
    }

    /// Whether the deletion of this ApplicationSet would delete the app's objects.
    pub(crate) fn goes_with_set(&self, namespace: &str, name: &str) -> bool {
        self.has_resources_finalizer && self.id.namespace() == namespace && self.owning_set() == Some(name)
    }

    /// Whether its deletion has yet to begin, and would delete objects.
    pub(crate) fn takes_objects_along(&self) -> bool {
        self.has_resources_finalizer && !self.deleting && self.resources.iter().next().is_some()
    }

    /// Whether Argo CD is still acting on it.
    pub fn is_reconciled(&self) -> bool {
        !self.deleting
            && self
                .annotation(names::SKIP_RECONCILE)
                .is_none_or(|skip| skip == "false")
    }

    pub fn deploys_here(&self, config: &Config) -> bool {
        config.is_this_cluster(&self.destination.server) || config.is_this_cluster(&self.destination.name)
    }

    /// The operation in progress, as Argo CD executes it.
    pub fn running(&self) -> Option<&Operation> {
        let started = self
            .state
            .as_ref()
            .filter(|state| matches!(state.phase, Phase::Running | Phase::Terminating));
        started.map(|state| &state.operation).or(self.operation.as_deref())
    }

    /// The revisions that the operation in progress deploys. A person's sync may name only a branch, or nothing.
    pub fn running_revisions(&self) -> &[String] {
        let started = self.state.as_ref().filter(|state| state.phase == Phase::Running);
        let resolved = started.map(|state| state.sync_result.revisions());
        let asked = self.running().map(|operation| operation.sync.revisions());
        [resolved, asked]
            .into_iter()
            .flatten()
            .find(|revisions| !revisions.is_empty())
            .unwrap_or(&self.revisions)
    }

    /// Whether git has moved since the last sync. The commits need not change any of the app's objects.
    pub(crate) fn has_unsynced_commits(&self) -> bool {
        let synced = self
            .state
            .as_ref()
            .map_or(&[][..], |state| state.sync_result.revisions());
        !synced.is_empty() && synced != self.revisions
    }

    /// What scopes are matched against, for an object in `namespace`, or for the app itself if that is empty.
    pub fn subject<'a>(&'a self, namespace: &'a str) -> Subject<'a> {
        Subject {
            project: &self.project,
            app_namespace: self.id.namespace(),
            app_name: self.id.name(),
            app_labels: &self.labels,
            namespace: if namespace.is_empty() {
                &self.destination.namespace
            } else {
                namespace
            },
        }
    }
}

/// An Application as the API server sends it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: WireMetadata,
    #[serde(deserialize_with = "or_default")]
    spec: WireSpec,
    operation: Option<Box<Operation>>,
    #[serde(deserialize_with = "or_default")]
    status: WireStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMetadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    owner_references: Vec<WireOwner>,
    finalizers: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireOwner {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    project: String,
    destination: Destination,
    source: Option<Source>,
    #[serde(deserialize_with = "or_default")]
    sources: Vec<Source>,
    #[serde(deserialize_with = "or_default")]
    sync_policy: WirePolicy,
    #[serde(deserialize_with = "or_default")]
    ignore_differences: Vec<IgnoreRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePolicy {
    automated: Option<Automated>,
    #[serde(deserialize_with = "or_default")]
    sync_options: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireStatus {
    sync: WireSync,
    operation_state: Option<Box<OperationState>>,
    reconciled_at: Option<Timestamp>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<WireCondition>,
    resources: Resources,
    controller_namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireSync {
    status: SyncStatus,
    revision: String,
    #[serde(deserialize_with = "or_default")]
    revisions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireCondition {
    r#type: String,
}

impl From<Wire> for Application {
    fn from(wire: Wire) -> Self {
        let Wire {
            metadata,
            spec,
            operation,
            status,
        } = wire;
        let is_needed = |key: &str| {
            key.starts_with(names::DRIFTGATE_PREFIX)
                || [names::REFRESH, names::COMPARE_OPTIONS, names::SKIP_RECONCILE].contains(&key)
        };
        let owning_set = metadata
            .owner_references
            .into_iter()
            .find(|owner| owner.kind == "ApplicationSet");
        let multi_source = !spec.sources.is_empty();
        Self {
            id: AppId::new(&metadata.namespace, &metadata.name),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            labels: metadata.labels,
            annotations: metadata
                .annotations
                .into_iter()
                .filter(|(key, _)| is_needed(key))
                .collect(),
            deleting: metadata.deletion_timestamp.is_some(),
            project: if spec.project.is_empty() {
                "default".into()
            } else {
                spec.project
            },
            destination: spec.destination,
            sources: if multi_source {
                spec.sources
            } else {
                spec.source.into_iter().collect()
            },
            multi_source,
            automated: spec
                .sync_policy
                .automated
                .filter(|automated| automated.enabled != Some(false)),
            sync_options: spec.sync_policy.sync_options,
            ignore_differences: spec.ignore_differences,
            operation,
            state: status.operation_state,
            sync: status.sync.status,
            revisions: one_or_many(&status.sync.revision, &status.sync.revisions).to_vec(),
            reconciled_at: status.reconciled_at,
            comparison_error: status
                .conditions
                .iter()
                .any(|condition| condition.r#type == "ComparisonError"),
            resources: status.resources,
            controller_namespace: status.controller_namespace,
            owning_set: owning_set.map(|owner| owner.name),
            has_resources_finalizer: names::has_resources_finalizer(metadata.finalizers.as_ref()),
        }
    }
}
