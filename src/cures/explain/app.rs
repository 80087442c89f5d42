//! What an explanation needs of an Application beyond what the snapshot keeps.

use serde::Deserialize;
use serde_json::Value;

use super::report::Placement;
use crate::argocd::{AppId, Application, ResourceKey};
use crate::entry::ObjectRef;
use crate::fields::Object;

/// How Argo CD predicts the result of a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// A three-way merge with the last-applied annotation.
    Legacy,
    /// Server-side apply, simulated without defaults or webhooks.
    StructuredMerge,
    /// A dry run on the API server.
    ServerSide,
}

pub struct App {
    pub view: Application,
    whole: Value,
}

fn text<'v>(value: &'v Value, pointer: &str) -> &'v str {
    value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items<'v>(value: &'v Value, pointer: &str) -> &'v [Value] {
    value
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

/// The list under `many`, or else the value under `one`, as an Application gives sources and revisions.
fn one_or_many<'v>(parent: Option<&'v Value>, one: &str, many: &str) -> Option<&'v Value> {
    parent?.get(many).or_else(|| parent?.get(one))
}

impl App {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        Ok(Self {
            view: serde_json::from_str(json)?,
            whole: serde_json::from_str(json)?,
        })
    }

    pub(super) fn applies_server_side(&self, live: &Object) -> bool {
        self.view.has_sync_option("ServerSideApply", live)
    }

    pub(super) fn replaces(&self, live: &Object) -> bool {
        self.view.has_sync_option("Replace", live)
    }

    /// The controller's own setting for server-side diff cannot be seen from here.
    pub(super) fn strategy(&self, live: &Object) -> Strategy {
        if self.view.has_compare_option("ServerSideDiff=true") {
            Strategy::ServerSide
        } else if self.applies_server_side(live) {
            Strategy::StructuredMerge
        } else {
            Strategy::Legacy
        }
    }

    /// Whether a record of a sync is of the very revisions and sources that were last compared.
    fn is_current(&self, record: Option<&Value>) -> bool {
        let revisions = |of| one_or_many(of, "revision", "revisions");
        let sources = |of| one_or_many(of, "source", "sources");
        revisions(record).is_some()
            && revisions(record) == revisions(self.whole.pointer("/status/sync"))
            && sources(record) == sources(self.whole.pointer("/status/sync/comparedTo"))
    }

    /// How the last operation went for this resource, if it was of what git says now.
    fn result_for(&self, key: ResourceKey) -> Option<&str> {
        let result = self
            .whole
            .pointer("/status/operationState/syncResult")
            .filter(|result| self.is_current(Some(result)))?;
        // A cluster-scoped resource is listed under the destination's namespace.
        let is_of_key = |row: &&Value| {
            ObjectRef::deserialize(*row).is_ok_and(|row| {
                ResourceKey {
                    namespace: if key.namespace.is_empty() { "" } else { &row.namespace },
                    ..row.key()
                } == key
            })
        };
        items(result, "/resources")
            .iter()
            .find(is_of_key)
            .map(|row| text(row, "/status"))
    }

    /// Whether the resource has been synced to what git says now, so that no difference is merely waiting for a sync.
    pub fn has_synced(&self, key: ResourceKey) -> bool {
        match self.result_for(key) {
            Some(status) => status == "Synced",
            None => self.is_current(items(&self.whole, "/status/history").last()),
        }
    }

    /// Whether what git has now was deployed, and a person then went back to something that was deployed before it.
    pub(super) fn is_rolled_back(&self) -> bool {
        let Some((last, earlier)) = items(&self.whole, "/status/history").split_last() else {
            return false;
        };
        let revisions = |record| one_or_many(Some(record), "revision", "revisions");
        let is_by_person = last.pointer("/initiatedBy/automated").is_none();
        let mut since_first_time = earlier.iter().skip_while(|record| revisions(record) != revisions(last));
        is_by_person && !self.is_current(Some(last)) && since_first_time.any(|record| self.is_current(Some(record)))
    }

    pub(super) fn failed_to_sync(&self, key: ResourceKey) -> bool {
        self.result_for(key) == Some("SyncFailed")
    }

    pub(super) fn has_new_namespace_metadata(&self) -> bool {
        let wanted = self.whole.pointer("/spec/syncPolicy/managedNamespaceMetadata");
        let synced = self.whole.pointer("/status/operationState/syncResult");
        wanted.is_some() && synced.is_some_and(|synced| synced.get("managedNamespaceMetadata") != wanted)
    }

    /// The fields that made a comparison or a sync fail. The rest of those messages can quote a manifest.
    pub(super) fn undeclared_fields(&self) -> Vec<String> {
        let conditions = items(&self.whole, "/status/conditions")
            .iter()
            .map(|condition| text(condition, "/message"));
        let before_each = conditions.flat_map(|message| message.rsplit(": field not declared in schema").skip(1));
        let mut paths: Vec<_> = before_each
            .filter_map(|before| before.rsplit([' ', '\n']).next()?.strip_prefix('.'))
            .collect();
        paths.sort_unstable();
        paths.dedup();
        paths.into_iter().map(str::to_owned).collect()
    }

    /// Where a change to the Application lasts. `parent` is the app that manages it.
    pub(super) fn placement(&self, parent: Option<&AppId>) -> Placement {
        let owners = items(&self.whole, "/metadata/ownerReferences");
        let set = owners
            .iter()
            .find(|owner| text(owner, "/kind") == "ApplicationSet")
            .map(|owner| text(owner, "/name"));
        let id = &self.view.id;
        match (set, parent) {
            (Some(set), _) => Placement {
                kind: "ApplicationSet".into(),
                name: format!("{}/{set}", id.namespace()),
                field: "spec.template.spec.ignoreDifferences".into(),
                parent: None,
            },
            (None, parent) => Placement {
                kind: "Application".into(),
                name: id.to_string(),
                field: "spec.ignoreDifferences".into(),
                parent: parent.cloned(),
            },
        }
    }
}
