//! The test that a field must pass to be deleted. A prune, a stamp and `repair` all ask [`Check::reason_to_keep`].
//!
//! Its callers bring the evidence: the path, and the parts of it that this app declared.

use std::fmt;

use super::live::Live;
use super::native::Deletions;
use super::owners::{OwnerClass, Owners};
use super::{builtin, required};
use crate::argocd::AppId;
use crate::fields::{FieldSet, Path};
use crate::k8s;

/// Why a field stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Keep {
    /// By the mode, the object's annotation or the breaker, or because the object is a hook or is being deleted.
    SwitchedOff,
    UnreadRule,
    OtherApp(AppId),
    /// Its removal would make Argo CD replace an object that cannot be replaced.
    CannotBeReplaced,
    Retries(u32),
    NeverRemoved,
    Ignored,
    /// The record that has it is no proof that git had it.
    NoEvidence,
    JustSet,
    PartialManifest,
    MayBeRequired,
    Owner(String),
    /// It holds a value that git never declared, and that is no default.
    Undeclared(Path),
}

/// It completes the sentence "git dropped it, but".
impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SwitchedOff => write!(f, "removals are off for this object"),
            Self::UnreadRule => write!(
                f,
                "argocd-cm or one of the ignore rules cannot be read, and may cover it"
            ),
            Self::OtherApp(app) => write!(f, "the app {app} has this object too"),
            Self::CannotBeReplaced => write!(f, "a Replace of this object might fail or delete it"),
            Self::Retries(count) => write!(f, "the sync has failed {count} times, perhaps because of the prune"),
            Self::NeverRemoved => write!(f, "it is allocated, immutable or kept by a controller"),
            Self::Ignored => write!(f, "an ignore rule covers it"),
            Self::NoEvidence => write!(f, "the record may hold more than git declared"),
            Self::JustSet => write!(f, "something has just set it again"),
            Self::PartialManifest => write!(f, "the manifest is partial, so another tool still keeps the object"),
            Self::MayBeRequired => write!(f, "the object might be refused without it"),
            Self::Owner(manager) => write!(f, "{manager:?} also owns it"),
            Self::Undeclared(path) => write!(f, "it holds {path}, which git never had"),
        }
    }
}

/// A write of Argo CD's that is being admitted.
#[derive(Clone, Copy)]
pub(super) struct Sent<'s> {
    /// The object after the write itself, and after the webhooks that came before this one.
    pub live: &'s Live<'s>,
    pub deletions: &'s Deletions,
}

pub(super) struct Check<'c> {
    pub live: &'c Live<'c>,
    pub owners: &'c Owners<'c>,
    /// What keeps every field of the object.
    keep_all: Option<Keep>,
    sent: Option<Sent<'c>>,
}

impl<'c> Check<'c> {
    /// `manifest` is all that git declares now.
    pub fn new(live: &'c Live<'c>, owners: &'c Owners<'c>, manifest: &FieldSet, keep_all: Option<Keep>) -> Self {
        let keep_all = keep_all.or_else(|| required::is_partial(live, manifest).then_some(Keep::PartialManifest));
        Self {
            live,
            owners,
            keep_all,
            sent: None,
        }
    }

    /// The same test, of the object that this write found.
    pub fn during(self, sent: Sent<'c>) -> Self {
        Self {
            sent: Some(sent),
            ..self
        }
    }

    /// None if the field at `path` may be deleted once git has dropped it. `declared` is what git had at that path.
    pub fn reason_to_keep(&self, path: &Path, declared: &FieldSet) -> Option<Keep> {
        let versions = || [self.live].into_iter().chain(self.sent.map(|sent| sent.live));
        if versions().any(|version| version.protected.is_fixed(path)) {
            return Some(Keep::NeverRemoved);
        }
        if versions().any(|version| version.protected.ignores_part_of(path)) {
            return Some(Keep::Ignored);
        }
        if self.is_just_set(path) {
            return Some(Keep::JustSet);
        }
        if self.keep_all.is_some() {
            return self.keep_all.clone();
        }
        if let Some(manager) = self.blocker(path, declared) {
            return Some(Keep::Owner(manager.to_owned()));
        }
        if self.live.may_be_refused_without(path) {
            return Some(Keep::MayBeRequired);
        }
        self.undeclared_part(path, Some(declared)).map(Keep::Undeclared)
    }

    /// Whether a default or another webhook has put back what this write removed, or has changed it.
    fn is_just_set(&self, path: &Path) -> bool {
        let Some(Sent { live: sent, deletions }) = self.sent else {
            return false;
        };
        let Some(value) = sent.tree.at(path) else { return false };
        // The API server restores `serviceAccountName` from its alias, unless both are removed.
        let alias = builtin::alias(sent.object, path);
        let was_removed = deletions.removes(path) && alias.is_none_or(|alias| deletions.removes(&alias));
        let is_changed = |(leaf, value): &(Path, _)| self.live.get(leaf) != Some(*value) && !sent.is_default(leaf);
        // A list or map that the write has emptied is a leaf now, and holds nothing new.
        was_removed
            || value
                .leaves(path)
                .iter()
                .any(|leaf| !is_emptied(leaf.1) && is_changed(leaf))
    }

    fn blocker(&self, path: &Path, declared: &FieldSet) -> Option<&str> {
        let alias = builtin::alias(self.live.object, path);
        let blocker = self.owners.iter().find(|owner| {
            let blocks_alias = owner.class == OwnerClass::Active && alias.iter().any(|it| owner.owns(it, self.live));
            blocks_alias || owner.blocks(path, declared, self.live)
        });
        blocker.map(|owner| owner.manager)
    }

    /// A part that came from neither git nor the API server. Since no owner blocked, a webhook must have added it.
    fn undeclared_part(&self, path: &Path, declared: Option<&FieldSet>) -> Option<Path> {
        let value = self.live.tree.at(path)?;
        if declared.is_none() && (self.live.is_default(path) || self.live.protected.is_fixed(path)) {
            return None;
        }
        if value.is_leaf() || self.live.is_atomic(path) {
            let is_from_argocd = self
                .owners
                .iter()
                .any(|it| it.class == OwnerClass::ArgoCd && it.fields.touches(path));
            return (declared.is_none() && !is_from_argocd).then(|| path.clone());
        }
        let inner = |step| declared.and_then(|declared| declared.child(step));
        value
            .parts()
            .find_map(|(step, _)| self.undeclared_part(&path.join(step.clone()), inner(step)))
    }
}

fn is_emptied(value: &serde_json::Value) -> bool {
    value.is_null() || ((value.is_object() || value.is_array()) && k8s::is_zero(value))
}
