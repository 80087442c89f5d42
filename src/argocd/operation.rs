//! An Application's `operation` and `status.operationState`: a sync as it was asked for, and how it is going.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::or_default;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncRequest {
    revision: String,
    #[serde(deserialize_with = "or_default")]
    revisions: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub sync_options: Vec<String>,
    pub prune: bool,
    pub dry_run: bool,
    #[serde(deserialize_with = "or_default")]
    manifests: Vec<IgnoredAny>,
    #[serde(deserialize_with = "or_default")]
    resources: Vec<IgnoredAny>,
}

impl SyncRequest {
    /// Whether it brings its own manifests, as `argocd app sync --local` does.
    pub(crate) fn is_local(&self) -> bool {
        !self.manifests.is_empty()
    }

    /// How many resources it is limited to. None if it syncs all.
    pub(crate) fn selected(&self) -> Option<usize> {
        Some(self.resources.len()).filter(|count| *count > 0)
    }

    /// One for each source.
    pub fn revisions(&self) -> &[String] {
        one_or_many(&self.revision, &self.revisions)
    }
}

/// Argo CD fills `revision` for an app with one source, and `revisions` for one with several.
pub(super) fn one_or_many<'a>(one: &'a String, many: &'a [String]) -> &'a [String] {
    if many.is_empty() && !one.is_empty() {
        std::slice::from_ref(one)
    } else {
        many
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Initiator {
    username: String,
    automated: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Operation {
    initiated_by: Initiator,
    pub sync: SyncRequest,
}

impl Operation {
    /// Whether auto-sync started it. RollingSync says `automated` too, but gives a username.
    pub fn is_auto_sync(&self) -> bool {
        self.initiated_by.automated && self.initiated_by.username.is_empty()
    }

    /// Whether auto-sync or RollingSync started it.
    pub(crate) fn is_automated(&self) -> bool {
        self.initiated_by.automated
    }

    pub fn started_by(&self) -> &str {
        if self.is_auto_sync() {
            "auto-sync"
        } else {
            &self.initiated_by.username
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    Running,
    Terminating,
    Succeeded,
    Failed,
    Error,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OperationState {
    pub phase: Phase,
    pub operation: Operation,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub retry_count: u32,
    pub(super) sync_result: SyncRequest,
    /// Its message says that it waits for a resource's health, or for a hook.
    #[serde(rename = "message", deserialize_with = "says_waiting")]
    pub(crate) is_waiting: bool,
}

fn says_waiting<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let message: String = or_default(input)?;
    Ok(message.starts_with("waiting for healthy state of") || message.starts_with("waiting for completion of hook"))
}
