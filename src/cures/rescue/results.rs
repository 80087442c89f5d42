//! What an operation has done to each resource so far: its `syncResult.resources`.

use serde::Deserialize;

use crate::entry::ObjectRef;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceResult {
    /// A cluster-scoped resource has the destination's namespace here.
    #[serde(flatten)]
    pub object: ObjectRef,
    pub version: String,
    /// It can quote the manifest, and so a Secret's value. It is searched, and never shown.
    pub message: String,
    status: String,
    hook_type: String,
    /// Despite its name, every resource has one.
    hook_phase: String,
}

/// Why a resource was refused although its manifest may be right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Brake,
    Project,
    MissingCrd,
    Admission,
    Permission,
}

/// Argo CD's and the API server's words for each. The first that fits counts, since an admission rule says
/// "is forbidden" too.
const PHRASES: [(&str, Refusal); 12] = [
    ("driftgate holds this deletion", Refusal::Brake),
    ("is not permitted in project", Refusal::Project),
    ("is forbidden: User ", Refusal::Permission),
    ("is attempting to grant RBAC permissions", Refusal::Permission),
    ("denied the request", Refusal::Admission),
    ("denied request", Refusal::Admission),
    ("failed calling webhook", Refusal::Admission),
    ("is forbidden: ", Refusal::Admission),
    ("The Kubernetes API could not find", Refusal::MissingCrd),
    ("failed to discover server resources", Refusal::MissingCrd),
    ("no matches for kind", Refusal::MissingCrd),
    ("the server could not find the requested resource", Refusal::MissingCrd),
];

impl ResourceResult {
    pub fn is_hook(&self) -> bool {
        !self.hook_type.is_empty()
    }

    /// Whether it has been applied, and the operation waits for its health or, if it is a hook, for its end.
    pub fn is_awaited(&self) -> bool {
        self.hook_phase == "Running" && self.status != "Pruned"
    }

    pub fn was_applied(&self) -> bool {
        self.status != "SyncFailed"
    }

    pub fn has_failed(&self) -> bool {
        !self.was_applied() || matches!(self.hook_phase.as_str(), "Failed" | "Error")
    }

    pub fn refusal(&self) -> Option<Refusal> {
        if self.was_applied() || self.message.contains("because it is being terminated") {
            return None;
        }
        let (_, refusal) = PHRASES.iter().find(|(phrase, _)| self.message.contains(phrase))?;
        Some(*refusal)
    }
}

impl Refusal {
    /// It completes "refused by".
    pub fn cause(self) -> &'static str {
        match self {
            Self::Brake => "the brake on deletions",
            Self::Project => "the lists of the app's project",
            Self::MissingCrd => "the lack of a CRD",
            Self::Admission => "an admission rule",
            Self::Permission => "the lack of a permission",
        }
    }
}
