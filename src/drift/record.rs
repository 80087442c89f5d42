//! What one write does to an object's drift. The ledger keeps it beside the write's entry, and never shows it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ValueDigest;
use crate::argocd::{Application, ResourceKey, SyncStatus};
use crate::entry::{Action, DriftKind, FullEntry, is_default};
use crate::fields::{FieldSet, Path};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DriftRecord {
    pub effect: Effect,
    #[serde(skip_serializing_if = "is_default")]
    pub edits: Vec<Edit>,
    /// Paths that git declares, and that this write takes out of Argo CD's records.
    #[serde(skip_serializing_if = "is_default")]
    pub unrecorded: FieldSet,
    pub is_by_person: bool,
    /// The paths are those of this version of the API.
    pub api_version: String,
    /// Where to GET the object in that version.
    pub url: String,
    pub compared: Compared,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Effect {
    /// An update that does not come from git.
    #[default]
    Edit,
    /// The same, and it asks Argo CD to sync manifests that it brings.
    LocalSync,
    /// An update that comes from git: a sync, or an ApplicationSet's write to its Application.
    Sync(SyncEffect),
    CreateFromGit,
    CreateByHand,
    /// A deletion that is drift.
    DeleteDeclared,
    /// Any other deletion, such as a prune.
    Delete,
}

/// What a sync tells of the drifted paths whose values it leaves alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SyncEffect {
    /// Git has the live value now.
    pub adopted: Vec<Path>,
    /// Git no longer has the path, and the live value stays.
    pub dropped: Vec<Path>,
    /// The records are still of no use, as when somebody shares the ownership of the last-applied annotation.
    pub leaves_no_record: bool,
}

/// One changed path. A sync's has only its path.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Edit {
    pub path: Path,
    /// The drift that it opens, unless it joins or ends one.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Option<DriftKind>,
    /// A rule or an override covers it, or it is known to be git's value.
    #[serde(skip_serializing_if = "is_default")]
    pub is_accepted: bool,
    /// It changes only the order of a keyed list.
    #[serde(skip_serializing_if = "is_default")]
    pub is_order: bool,
    pub before: ValueDigest,
    pub after: ValueDigest,
    /// Git's value, redacted, if it is short or is not what the entry has as `before`.
    #[serde(skip_serializing_if = "is_default")]
    pub git: Option<Value>,
    /// Where a list had the item that it removes.
    #[serde(skip_serializing_if = "is_default")]
    pub index: Option<usize>,
}

/// What Argo CD last said of the object, before the write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Compared {
    /// One for each source.
    pub revisions: Vec<String>,
    pub was_listed: bool,
    pub was_out_of_sync: bool,
}

impl Compared {
    pub fn of(app: &Application, object: ResourceKey) -> Self {
        let listed = app.resources.get(object);
        Self {
            revisions: app.revisions.clone(),
            was_listed: listed.is_some(),
            was_out_of_sync: listed.is_some_and(|listed| listed.status == SyncStatus::OutOfSync),
        }
    }
}

impl DriftRecord {
    /// For a write whose webhook knew of no drift on the object, and so made no record. That happens when self-heal
    /// reaches another replica within moments of the drift. None for an edit, whose values only a GET can compare.
    pub fn implied_by<V>(entry: &FullEntry<V>) -> Option<Self> {
        let is_from_git = entry.comes_from_git() && !entry.has_drift();
        let effect = match entry.action {
            Action::Create if is_from_git => Effect::CreateFromGit,
            Action::Create => Effect::CreateByHand,
            Action::Update if is_from_git => Effect::Sync(SyncEffect::default()),
            Action::Delete if entry.drift => Effect::DeleteDeclared,
            Action::Delete => Effect::Delete,
            _ => return None,
        };
        let edits = entry.changes.iter().map(|change| Edit {
            path: change.path.clone(),
            ..Edit::default()
        });
        Some(Self {
            effect,
            edits: edits.collect(),
            ..Self::default()
        })
    }
}
