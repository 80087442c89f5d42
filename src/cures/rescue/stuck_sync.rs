//! All that a rescue reads of an Application. It is fetched when needed, as the snapshot keeps only a small view.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::results::ResourceResult;
use crate::argocd::{Application, Listed, ResourceKey, names, or_default};
use crate::config::{Period, is_dns_label};

/// The `source` and `sources` of a spec, of a comparison, of an operation or of its result.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Sources {
    pub source: Value,
    pub sources: Value,
}

impl Sources {
    /// In a form that can be compared: Go leaves out empty fields, or writes them, where the author did otherwise.
    pub fn normalized(&self) -> Option<Value> {
        without_empties(&self.sources).or_else(|| without_empties(&self.source))
    }
}

fn without_empties(value: &Value) -> Option<Value> {
    match value {
        Value::Null | Value::Bool(false) => None,
        Value::String(text) if text.is_empty() => None,
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => Some(items.iter().map(without_empties).collect()),
        Value::Object(fields) => {
            // In Helm's values, `false` and `null` mean something.
            let kept = |key: &str, value: &Value| {
                if key == "valuesObject" {
                    Some(value.clone())
                } else {
                    without_empties(value)
                }
            };
            let fields: Map<_, _> = fields
                .iter()
                .filter_map(|(key, value)| Some((key.clone(), kept(key, value)?)))
                .collect();
            if fields.is_empty() { None } else { Some(fields.into()) }
        }
        other => Some(other.clone()),
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Backoff {
    duration: String,
    factor: Option<i64>,
    max_duration: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Retry {
    limit: i64,
    #[serde(deserialize_with = "or_default")]
    backoff: Backoff,
}

/// A duration of `retry.backoff`, or the default if it is not set. Argo CD reads a bare number as seconds.
fn duration_or(text: &str, default_seconds: u64) -> Option<Duration> {
    if text.is_empty() {
        return Some(Duration::from_secs(default_seconds));
    }
    text.parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| text.parse().map(|Period(duration)| duration).ok())
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Operation {
    retry: Retry,
    sync: Map<String, Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct SyncResult {
    #[serde(flatten)]
    sources: Sources,
    #[serde(deserialize_with = "or_default")]
    resources: Vec<ResourceResult>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OperationState {
    message: String,
    retry_count: u32,
    operation: Operation,
    sync_result: Option<SyncResult>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SyncStatus {
    compared_to: Sources,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct HistoryItem {
    id: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    sync: SyncStatus,
    #[serde(deserialize_with = "or_default")]
    history: Vec<HistoryItem>,
    operation_state: OperationState,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    #[serde(deserialize_with = "or_default")]
    annotations: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ApplicationDetail {
    metadata: Metadata,
    spec: Sources,
    status: Status,
}

/// Why a namespace refused the last attempt's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceRefusal {
    Missing,
    Terminating,
}

/// An Application whose sync waits, has failed, or is behind git.
#[derive(Debug)]
pub struct StuckSync {
    pub app: Application,
    detail: ApplicationDetail,
}

impl StuckSync {
    pub fn read(text: &str) -> Option<Self> {
        Some(Self {
            app: serde_json::from_str(text).ok()?,
            detail: serde_json::from_str(text).ok()?,
        })
    }

    fn state(&self) -> &OperationState {
        &self.detail.status.operation_state
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.detail.metadata.annotations.get(key).map(String::as_str)
    }

    pub fn has_annotations(&self) -> bool {
        !self.detail.metadata.annotations.is_empty()
    }

    /// What the next attempt would run.
    pub fn sync(&self) -> &Map<String, Value> {
        &self.state().operation.sync
    }

    /// The resources that the operation is limited to. If there are none, it syncs all.
    pub fn filter(&self) -> &[Value] {
        self.sync()
            .get("resources")
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    /// Whether the operation syncs this resource.
    pub fn covers(&self, key: ResourceKey) -> bool {
        let is_named_by = |item: &Value| {
            let field = |name| item.get(name).and_then(Value::as_str).unwrap_or_default();
            [field("group"), field("kind"), field("name")] == [key.group, key.kind, key.name]
                && ["", key.namespace].contains(&field("namespace"))
        };
        self.filter().is_empty() || self.filter().iter().any(is_named_by)
    }

    /// What a self-heal that began now would sync, and this operation does not.
    pub fn missed(&self) -> impl Iterator<Item = Listed<'_>> {
        let prunes = self.app.automated.is_some_and(|automated| automated.prune);
        self.app
            .resources
            .out_of_sync()
            .filter(move |listed| (prunes || !listed.requires_pruning) && !self.covers(listed.key))
    }

    /// The sources of the last comparison, if they are still those of the spec.
    pub fn compared_sources(&self) -> Option<&Sources> {
        let compared = &self.detail.status.sync.compared_to;
        if compared.normalized() == self.detail.spec.normalized() {
            Some(compared)
        } else {
            None
        }
    }

    /// From Argo CD 3.2, an automated operation holds a copy of the sources.
    pub fn copied_sources(&self) -> Option<Value> {
        let field = |name| self.sync().get(name).cloned().unwrap_or_default();
        Sources {
            source: field("source"),
            sources: field("sources"),
        }
        .normalized()
    }

    pub fn attempted_sources(&self) -> Option<Value> {
        self.copied_sources()
            .or_else(|| self.state().sync_result.as_ref()?.sources.normalized())
    }

    /// Whether the last comparison was of other sources than the operation syncs.
    pub fn has_new_sources(&self) -> bool {
        let compared = self.detail.status.sync.compared_to.normalized();
        self.attempted_sources()
            .is_some_and(|sources| Some(sources) != compared)
    }

    /// For a multi-source app without `selfHeal`, or one with `manifest-generate-paths`, some releases never auto-sync
    /// a commit that they first saw during an operation.
    pub fn may_skip_a_seen_commit(&self) -> bool {
        (self.app.multi_source && !self.app.self_heals()) || self.annotation(names::GENERATE_PATHS).is_some()
    }

    /// How many full syncs of the app have succeeded.
    pub fn successes(&self) -> i64 {
        let last = self.detail.status.history.last();
        last.map_or(0, |item| item.id.saturating_add(1))
    }

    /// Of the running attempt, or else of the last one.
    pub fn results(&self) -> impl Iterator<Item = &ResourceResult> {
        self.state().sync_result.iter().flat_map(|result| &result.resources)
    }

    /// The item of `status.resources` that a result is about.
    pub fn listed(&self, result: &ResourceResult) -> Option<Listed<'_>> {
        let key = result.object.key();
        let resources = &self.app.resources;
        resources
            .get(key)
            .or_else(|| resources.get(ResourceKey { namespace: "", ..key }))
    }

    pub fn has_result(&self) -> bool {
        self.state().sync_result.is_some()
    }

    /// Whether Argo CD has counted the last retry. While it waits, that retry is still to come.
    pub fn is_at_retry_limit(&self) -> bool {
        (0..=self.state().retry_count.into()).contains(&self.state().operation.retry.limit)
    }

    /// By a person, or by the controller's sync timeout.
    pub fn was_terminated(&self) -> bool {
        self.state().message.starts_with("Operation terminat")
    }

    /// When Argo CD will retry an attempt that failed at `failed`. The time in its message is one step too early.
    pub fn retry_at(&self, failed: Timestamp) -> Option<Timestamp> {
        let Backoff {
            duration,
            factor,
            max_duration,
        } = &self.state().operation.retry.backoff;
        let growth = u32::try_from(factor.unwrap_or(2))
            .ok()?
            .saturating_pow(self.state().retry_count);
        let max = match duration_or(max_duration, 180)? {
            Duration::ZERO => Duration::MAX,
            max => max,
        };
        failed
            .checked_add(duration_or(duration, 5)?.saturating_mul(growth).min(max))
            .ok()
    }

    /// The namespaces that the last attempt failed on, from the API server's messages, which Argo CD keeps for
    /// a spoke's apps too.
    pub fn failed_namespaces(&self) -> BTreeMap<&str, NamespaceRefusal> {
        const PHRASES: [(&str, &str, NamespaceRefusal); 2] = [
            ("namespaces \"", "\" not found", NamespaceRefusal::Missing),
            (
                "new content in namespace ",
                " because it is being terminated",
                NamespaceRefusal::Terminating,
            ),
        ];
        let mut namespaces = BTreeMap::new();
        for message in self
            .results()
            .map(|result| &result.message)
            .chain([&self.state().message])
        {
            for (start, end, refusal) in PHRASES {
                let names = message
                    .split(start)
                    .skip(1)
                    .filter_map(|rest| Some(rest.split_once(end)?.0));
                namespaces.extend(names.filter(|name| is_dns_label(name)).map(|name| (name, refusal)));
            }
        }
        namespaces
    }
}
