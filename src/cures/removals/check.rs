//! The test that a field must pass to be deleted. A prune, a stamp and `repair` all ask
//! [`DeletionCheck::reason_to_keep`].
//!
//! Its callers bring the evidence: the path, and the parts of it that this app declared.

use std::fmt;

use super::deletions::Deletions;
use super::owner::OwnerClass;
use super::owners::Owners;
use super::rules::RemovalRules;
use super::view::ObjectView;
use super::{builtin, method, required};
use crate::argocd::{AppId, Ignored, ResourceKey};
use crate::fields::{FieldSet, Path};
use crate::k8s;

/// Why a field stays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum KeepReason {
    /// By the mode, the object's annotation or the breaker, or because the object is a hook or is being deleted.
    SwitchedOff,
    /// argocd-cm or an ignore rule cannot be read, and may cover the field.
    UnreadableRule,
    OtherApp(AppId),
    /// Its removal would make Argo CD replace an object that cannot be replaced.
    CannotBeReplaced,
    Retries(u32),
    NeverRemoved,
    Ignored,
    /// The record that has it is no proof that git had it.
    NoEvidence,
    /// A default or an earlier webhook has set it again in this write.
    JustSet,
    PartialManifest,
    MayBeRequired,
    Owner(String),
    /// It holds a value that git never declared, and that is no default.
    Undeclared(Path),
}

/// It completes the sentence "git dropped it, but".
impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::SwitchedOff => write!(f, "removals are off for this object"),
            Self::UnreadableRule => write!(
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

/// A reason to keep every field of this object, whoever owns it.
pub(super) fn reason_to_keep_all(rules: &RemovalRules, view: &ObjectView) -> Option<KeepReason> {
    let object = view.object;
    if Ignored::of(rules.app, rules.settings, ResourceKey::of(object)).has_unreadable_rule() {
        return Some(KeepReason::UnreadableRule);
    }
    if let Some(other) = &rules.other_app {
        return Some(KeepReason::OtherApp(other.clone()));
    }
    // A bound claim refuses a Replace, and `Force=true` deletes the object first.
    let is_unsafe_to_replace = view.protected.covers_all_but_metadata() || rules.app.has_sync_option("Force", object);
    if is_unsafe_to_replace && method::is_replaced(rules.app, object) {
        return Some(KeepReason::CannotBeReplaced);
    }
    None
}

/// A write of Argo CD's that is being admitted.
#[derive(Clone, Copy)]
pub(super) struct SentWrite<'s> {
    /// The object after the write itself, and after the webhooks that came before this one.
    pub view: &'s ObjectView<'s>,
    pub deletions: &'s Deletions,
}

/// The test, for one version of an object and its owners.
pub(super) struct DeletionCheck<'c> {
    pub view: &'c ObjectView<'c>,
    pub owners: &'c Owners<'c>,
    /// What keeps every field of the object.
    keep_all: Option<KeepReason>,
    sent: Option<SentWrite<'c>>,
}

impl<'c> DeletionCheck<'c> {
    /// `manifest` is all that git declares now.
    pub fn new(
        view: &'c ObjectView<'c>,
        owners: &'c Owners<'c>,
        manifest: &FieldSet,
        keep_all: Option<KeepReason>,
    ) -> Self {
        let keep_all = match keep_all {
            None if required::is_partial(view, manifest) => Some(KeepReason::PartialManifest),
            reason => reason,
        };
        Self {
            view,
            owners,
            keep_all,
            sent: None,
        }
    }

    /// Also heeds what this write has done to the object, which must be the old one.
    pub fn during(self, sent: SentWrite<'c>) -> Self {
        Self {
            sent: Some(sent),
            ..self
        }
    }

    /// None if the field at `path` may be deleted once git has dropped it. `declared` is what git had at that path.
    pub fn reason_to_keep(&self, path: &Path, declared: &FieldSet) -> Option<KeepReason> {
        let versions = || [self.view].into_iter().chain(self.sent.map(|sent| sent.view));
        if versions().any(|version| version.protected.is_never_removed(path)) {
            return Some(KeepReason::NeverRemoved);
        }
        if versions().any(|version| version.protected.ignores_part_of(path)) {
            return Some(KeepReason::Ignored);
        }
        if self.is_just_set(path) {
            return Some(KeepReason::JustSet);
        }
        if self.keep_all.is_some() {
            return self.keep_all.clone();
        }
        if let Some(manager) = self.blocker(path, declared) {
            return Some(KeepReason::Owner(manager.to_owned()));
        }
        if self.view.may_be_refused_without(path) {
            return Some(KeepReason::MayBeRequired);
        }
        self.undeclared_part(path, Some(declared)).map(KeepReason::Undeclared)
    }

    /// Whether a default or another webhook has put back what this write removed, or has changed it.
    fn is_just_set(&self, path: &Path) -> bool {
        let Some(SentWrite { view: sent, deletions }) = self.sent else {
            return false;
        };
        let Some(value) = sent.tree.at(path) else { return false };
        // The API server restores `serviceAccountName` from its alias, unless both are removed.
        let alias = builtin::alias(sent.object, path);
        let was_removed = deletions.removes(path) && alias.is_none_or(|alias| deletions.removes(&alias));
        let is_changed = |(leaf, value): &(Path, _)| self.view.get(leaf) != Some(*value) && !sent.is_default(leaf);
        // A list or map that the write has emptied is a leaf now, and holds nothing new.
        was_removed
            || value
                .leaves(path)
                .iter()
                .any(|leaf| !is_emptied(leaf.1) && is_changed(leaf))
    }

    /// The first manager that stands in the way.
    fn blocker(&self, path: &Path, declared: &FieldSet) -> Option<&str> {
        let alias = builtin::alias(self.view.object, path);
        let blocker = self.owners.iter().find(|owner| {
            let blocks_alias = owner.class == OwnerClass::Active && alias.iter().any(|it| owner.owns(it, self.view));
            blocks_alias || owner.blocks(path, declared, self.view)
        });
        blocker.map(|owner| owner.manager)
    }

    /// A part that came from neither git nor the API server. Since no owner blocked, a webhook must have added it.
    fn undeclared_part(&self, path: &Path, declared: Option<&FieldSet>) -> Option<Path> {
        let value = self.view.tree.at(path)?;
        if declared.is_none() && (self.view.is_default(path) || self.view.protected.is_never_removed(path)) {
            return None;
        }
        if value.is_leaf() || self.view.is_atomic(path) {
            let is_from_argocd = self
                .owners
                .iter()
                .any(|owner| owner.class == OwnerClass::OtherArgoCd && owner.fields.touches(path));
            return if declared.is_none() && !is_from_argocd {
                Some(path.clone())
            } else {
                None
            };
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
