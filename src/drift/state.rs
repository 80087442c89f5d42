//! One object's open drift, as the ledger keeps it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Compared, Ending, ValueDigest};
use crate::argocd::{AppId, ResourceKey};
use crate::entry::{DriftKind, JsonValue, is_default};
use crate::fields::{FieldSet, Path, Shape};

/// The longest value that a webhook holds, for its messages.
const MAX_SHORT_BYTES: usize = 64;

/// Names an object in the ledger's table and in a webhook's memory.
pub(crate) fn object_key(object: ResourceKey) -> String {
    [object.group, object.kind, object.namespace, object.name].join("/")
}

/// Whether the value fits in a message.
pub(crate) fn is_short(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() <= MAX_SHORT_BYTES,
        Value::Bool(_) | Value::Number(_) => true,
        Value::Null | Value::Array(_) | Value::Object(_) => false,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ObjectDrift {
    /// Of the last write that it has taken in.
    pub time: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) open: Vec<OpenDrift>,
    /// Paths that git declares, though Argo CD's records may not say so. Those with `changed` drift are left out.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unrecorded: FieldSet,
    /// Paths that git has dropped, though Argo CD's records may still have them.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) dropped: FieldSet,
    /// The app that manages the object. An Application has none unless it is a child.
    #[serde(skip_serializing_if = "is_default")]
    pub app: Option<AppId>,
    /// The app has listed the object. Until it has, an object that is missing from the list is only new.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) was_listed: bool,
}

/// One path of the object. For `deleted` and `local-sync` the path is empty.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OpenDrift {
    pub kind: DriftKind,
    pub path: Path,
    /// It is about the order of a keyed list, and not about what is in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_order: bool,
    /// The value that ends it. For `added`, that is whatever was there before.
    pub original: ValueDigest,
    pub live: ValueDigest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub story: Story,
}

/// What people are shown and the sidecar needs. A webhook holds only a short `original` of it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Story {
    /// Both values are redacted, and null where the path is absent.
    #[serde(skip_serializing_if = "is_default")]
    pub original: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub live: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub later_users: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_by_person: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub allowed_by: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub since: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub last_write: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub entries: Vec<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub api_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub url: String,
    #[serde(skip_serializing_if = "is_default")]
    pub compared: Compared,
    /// Where a list had the item that was removed.
    #[serde(skip_serializing_if = "is_default")]
    pub index: Option<usize>,
    /// Somebody has made a deleted object again, by hand. Whether it is as git has it, only Argo CD can say.
    #[serde(skip_serializing_if = "is_default")]
    pub is_recreated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EndedDrift {
    pub(super) drift: OpenDrift,
    pub ending: Ending,
    pub time: Timestamp,
}

impl EndedDrift {
    pub fn path(&self) -> &Path {
        &self.drift.path
    }
}

impl OpenDrift {
    pub fn is_about_a_path(&self) -> bool {
        !self.kind.is_of_whole_object()
    }

    /// Whether an edit here changes this drift's value.
    pub fn holds(&self, path: &Path, is_order: bool) -> bool {
        if self.is_order {
            is_order && *path == self.path
        } else {
            self.is_about_a_path() && path.starts_with(&self.path)
        }
    }
}

impl ObjectDrift {
    /// Whether there is nothing left to remember.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.unrecorded.is_empty() && self.dropped.is_empty()
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    /// About how much memory its values take.
    pub fn value_bytes(&self) -> usize {
        let stories = self.open.iter().map(|drift| &drift.story);
        stories
            .map(|story| story.original.parsed_bytes() + story.live.parsed_bytes())
            .sum()
    }

    /// Whether git is known to declare this path, whatever the object's records say.
    pub fn declares(&self, path: &Path, shape: &Shape) -> bool {
        let mut changed = self.open.iter().filter(|drift| drift.kind == DriftKind::Changed);
        changed.any(|drift| !drift.is_order && drift.path.overlaps(path))
            || (!self.unrecorded.is_empty() && self.unrecorded.covers(path, shape))
    }

    /// Whether git is known to lack this path, whatever the object's records say.
    pub fn has_dropped(&self, path: &Path) -> bool {
        self.dropped.at(path).is_some_and(FieldSet::is_leaf) && !self.dropped.is_empty()
    }

    /// For when the object's records are right again, or no longer matter.
    pub(super) fn forget_corrections(&mut self) {
        self.unrecorded = FieldSet::EMPTY;
        self.dropped = FieldSet::EMPTY;
    }

    /// Whether some drift lies at, above or beneath this path.
    pub fn has_drift_along(&self, path: &Path) -> bool {
        self.paths().any(|(_, drifted)| drifted.overlaps(path))
    }

    /// The kind and the path of each drift that is about one.
    pub fn paths(&self) -> impl Iterator<Item = (DriftKind, &Path)> {
        let about_paths = self.open.iter().filter(|drift| drift.is_about_a_path());
        about_paths.map(|drift| (drift.kind, &drift.path))
    }

    /// Whether the object was deleted and has not been synced since. If it exists, its values are not git's.
    pub fn was_deleted(&self) -> bool {
        self.open.iter().any(|drift| drift.kind == DriftKind::Deleted)
    }

    /// Git's value of a path that has `changed` drift, if it is short.
    pub fn short_git_value(&self, path: &Path) -> Option<&Value> {
        let drift = self.open.iter().find(|drift| drift.path == *path)?;
        Some(&drift.story.original).filter(|value| drift.kind == DriftKind::Changed && is_short(value))
    }

    /// All that a decision needs of it, as JSON. Empty if there is nothing to remember.
    pub fn summary(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let summarised = |drift: &OpenDrift| OpenDrift {
            path: drift.path.clone(),
            story: Story {
                original: Some(&drift.story.original)
                    .filter(|value| is_short(value))
                    .cloned()
                    .unwrap_or_default(),
                ..Story::default()
            },
            ..*drift
        };
        let summary = Self {
            time: self.time,
            open: self.open.iter().map(summarised).collect(),
            unrecorded: self.unrecorded.clone(),
            dropped: self.dropped.clone(),
            ..Self::default()
        };
        // Only a map with keys that are not strings could fail, and it has none.
        serde_json::to_string(&summary).unwrap_or_default()
    }

    /// Ends each drift for which `ending` gives an ending.
    pub(super) fn end(&mut self, time: Timestamp, ending: impl Fn(&OpenDrift) -> Option<Ending>) -> Vec<EndedDrift> {
        let mut ended = Vec::new();
        for drift in std::mem::take(&mut self.open) {
            let Some(ending) = ending(&drift) else {
                self.open.push(drift);
                continue;
            };
            // No sync need follow a revert or an adoption, and only a sync would put the records right.
            match (drift.kind, ending) {
                _ if drift.is_order || !drift.is_about_a_path() => {}
                (_, Ending::Adopted) if drift.story.live.is_null() => {
                    self.unrecorded.remove(&drift.path);
                    self.dropped.insert(&drift.path);
                }
                (DriftKind::Changed, _) | (_, Ending::Adopted) => self.unrecorded.insert(&drift.path),
                _ => {}
            }
            ended.push(EndedDrift { drift, ending, time });
        }
        ended
    }
}
