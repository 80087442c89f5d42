//! What an attempt leaves in the ledger so that the sidecar can tell whether it was stored.
//!
//! Values appear only as keyed digests, so a Secret settles like any other object.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::argocd::names;
use crate::fields::{Digest, DigestKey, Object, Path};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Create,
    Update,
    Scale,
    Delete,
    /// An update that removes a terminating object's last finalizer, and so the object.
    Finalize,
    /// An entry about what a cure changed in a write, such as a prune. It is made in the mutating phase, and settles as
    /// stored only if that write does.
    Rider,
}

/// One version of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct State {
    pub content: Digest,
    /// Of the field managers. It tells apart two writers who set the same values.
    pub owners: Digest,
    /// Of the declared fields alone.
    pub declared: Digest,
    /// Zero for a kind that has none.
    #[serde(default)]
    pub generation: u64,
}

impl State {
    pub fn of(object: &Object, declared: Digest, key: &DigestKey) -> Self {
        let entries = object
            .meta
            .managed_fields
            .iter()
            .filter(|entry| entry.subresource.is_empty());
        let owners: Vec<_> = entries
            .map(|entry| (&entry.manager, entry.time, entry.fields_text().len()))
            .collect();
        let generation = object
            .metadata("generation")
            .and_then(Value::as_u64)
            .unwrap_or_default();
        Self {
            content: key.of_content(object, names::is_bookkeeping),
            owners: key.of(owners),
            declared,
            generation,
        }
    }

    /// Whether a write has changed a declared field. A CRD's new defaults can change one without any write.
    pub fn was_edited_since(&self, earlier: &Self) -> bool {
        let is_unwritten =
            self.generation > 0 && (self.generation, self.owners) == (earlier.generation, earlier.owners);
        self.declared != earlier.declared && !is_unwritten
    }
}

/// An attempt that changes more paths than this marks only the first.
pub const MAX_MARKS: usize = 16;

/// One path that the attempt changes, with the digests of its values. It has nothing to do with a tracking mark.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Mark {
    pub path: Path,
    pub before: Digest,
    pub after: Digest,
}

impl Mark {
    pub fn digest(value: Option<&Value>, key: &DigestKey) -> Digest {
        key.of(value.filter(|value| !value.is_null()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Evidence {
    pub role: Role,
    pub uid: String,
    /// The resourceVersion that the attempt started from, and zero for a creation.
    pub version: u64,
    /// Where to GET the object, in the API version of the attempt.
    pub url: String,
    /// The digests' scope. Two compare only if they were made with the same key, of the same API version.
    pub basis: Digest,
    pub user: Digest,
    /// The same for each time that the API server tries one request.
    pub intent: Digest,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_terminating: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<State>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<State>,
    /// The first [`MAX_MARKS`] changed paths. Settling compares them one by one when the digests of the whole object
    /// match no attempt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
    /// The key for folding, if a controller changed only undeclared paths. Release 0.1.0 folds by it as it settles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routine: Option<Digest>,
}
