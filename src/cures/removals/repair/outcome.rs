//! What `repair` is going to do to one object, or why it refuses.

use json_patch::Patch;
use serde::Serialize;

use super::leftovers::Leftover;
use crate::fields::Path;

/// A path that git has dropped, and the manager that keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Blocked {
    pub path: Path,
    pub manager: String,
}

/// It names paths and managers, and never a value.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Declared paths that Argo CD's record lacks, and will get.
    pub records: Vec<Path>,
    /// The managers that will give up declared paths.
    pub takes_from: Vec<String>,
    /// Paths that git has dropped, and that Argo CD will then show and remove.
    pub exposes: Vec<Path>,
    /// Paths that were asked for by name.
    pub removes: Vec<Path>,
    /// Paths that were asked for by name, and that the object does not have.
    pub absent: Vec<Path>,
    pub blocked: Vec<Blocked>,
    pub leftovers: Vec<Leftover>,
    /// The circuit breaker is open for this object.
    pub paused: bool,
    /// It conflicts if the object has changed since it was read.
    #[serde(skip)]
    pub patch: Option<Patch>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its managedFields cannot be read, or it is too large or nested too deeply, so it was left alone")]
    Unreadable,
    #[error("cannot tell whether git declares {0}: give --argocd-url, and a token in ARGOCD_AUTH_TOKEN")]
    NoManifest(Path),
    #[error("git declares {0}: remove it there")]
    Declared(Path),
    #[error("{0} is allocated, immutable, ignored or kept by a controller, and driftgate never removes it")]
    Spared(Path),
    #[error("{0} is not removed, because the object is a hook, is being deleted or has removals switched off")]
    Exempt(Path),
}

/// A [`Plan`] and what has been added since its fields were released.
#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Repair {
    #[serde(flatten)]
    pub plan: Plan,
    /// Paths whose stamp is no longer safe, and is taken back.
    pub unstamps: Vec<Path>,
}
