//! Puts each field that git has dropped to the test, and makes the write agree with the result.
//!
//! One that passes and is still live is pruned. One that fails, and that the write has deleted only because of a stamp,
//! is put back.

use serde_json::Value;

use super::check::{DeletionCheck, KeepReason};
use super::content::EditedContent;
use super::deletions::Deletions;
use super::view::ObjectView;
use super::{builtin, required, string_data};
use crate::fields::{FieldSet, Path, Tree};
use crate::k8s;

/// What tells which fields git has dropped, and which of them the write has deleted.
pub(super) struct DropEvidence<'c> {
    pub declared_before: &'c FieldSet,
    pub declared_now: &'c FieldSet,
    /// The earlier manifest, where the record keeps values.
    pub earlier_manifest: Option<&'c Value>,
    /// Whether `declared_now` is from a manifest that has lost its zero values.
    pub manifest_lacks_zero_values: bool,
    /// The object as the write leaves it.
    pub sent: &'c ObjectView<'c>,
    /// What the write deletes by itself.
    pub deletions: &'c Deletions,
    /// What the write would have deleted if no stamp had been made.
    pub unstamped_deletions: &'c Deletions,
}

/// A field that stays although git, or the write, has dropped it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Kept {
    pub path: Path,
    pub reason: KeepReason,
    pub was_put_back: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Dropped {
    pub pruned: Vec<Path>,
    pub kept: Vec<Kept>,
}

/// `check` is of the old object. `content` starts as the object that the write sent.
pub(super) fn prune_or_put_back(
    evidence: &DropEvidence,
    check: &DeletionCheck,
    content: &mut EditedContent,
) -> Dropped {
    let mut walk = DroppedWalk {
        evidence,
        check,
        content,
        dropped: Dropped::default(),
        postponed: Vec::new(),
    };
    walk.compare(&Path::default(), evidence.declared_before, evidence.declared_now);
    // A volume can go only if its mounts have gone.
    for (path, declared) in std::mem::take(&mut walk.postponed) {
        walk.drop_postponed(&path, declared);
    }
    walk.put_back_secret_keys();
    walk.dropped
}

struct DroppedWalk<'w> {
    evidence: &'w DropEvidence<'w>,
    check: &'w DeletionCheck<'w>,
    content: &'w mut EditedContent,
    dropped: Dropped,
    /// Dropped fields that others may depend on, with what git had there. They are tested last.
    postponed: Vec<(Path, &'w FieldSet)>,
}

impl<'w> DroppedWalk<'w> {
    fn compare(&mut self, at: &Path, declared_before: &'w FieldSet, declared_now: &FieldSet) {
        for (step, before) in declared_before
            .children()
            .filter(|(step, before)| declared_now.child(step) != Some(before))
        {
            let path = at.join(step.clone());
            match declared_now.child(step) {
                Some(after) if after.is_leaf() && self.implies_its_parts(&path) => {}
                Some(after) => self.compare(&path, before, after),
                None => self.drop_or_postpone(path, before),
            }
        }
    }

    /// Whether a record that names only this value declares its parts too. A list with a repeated key reads that way.
    fn implies_its_parts(&self, path: &Path) -> bool {
        let sent = self.evidence.sent;
        sent.get(path)
            .is_some_and(|value| value.is_array() || (value.is_object() && sent.shape.at(path).is_atomic()))
    }

    fn drop_or_postpone(&mut self, path: Path, declared: &'w FieldSet) {
        let list = if builtin::is_item(&path) {
            path.parent()
        } else {
            path.clone()
        };
        if required::is_depended_on(self.check.view, &list) {
            self.postponed.push((path, declared));
        } else if self.check.view.is_collection(&path) && !declared.is_leaf() {
            self.drop_parts(&path, declared, Self::drop_or_postpone);
        } else {
            self.drop_whole(&path, declared);
        }
    }

    fn drop_postponed(&mut self, path: &Path, declared: &'w FieldSet) {
        if self.check.view.is_collection(path) && !declared.is_leaf() {
            self.drop_parts(path, declared, |walk, path, declared| {
                walk.drop_postponed(&path, declared);
            });
        } else {
            self.drop_whole(path, declared);
        }
    }

    /// A map or a list loses only its declared parts, and goes itself if that empties it.
    fn drop_parts(&mut self, path: &Path, declared: &'w FieldSet, drop_part: fn(&mut Self, Path, &'w FieldSet)) {
        let Some(old) = self.check.view.tree.at(path) else {
            return;
        };
        let removals = self.content.removed.len();
        for (step, _) in old.parts() {
            match declared.child(step) {
                Some(part) => drop_part(self, path.join(step.clone()), part),
                None => self.put_back_undeclared(path.join(step.clone())),
            }
        }
        let is_emptied =
            self.content.removed.len() > removals && path.get(&self.content.value).is_some_and(k8s::is_zero);
        let is_top_level = builtin::is_structural(path) && path.steps().len() == 1;
        if is_emptied && !is_top_level {
            self.content.remove(path);
        }
    }

    fn drop_whole(&mut self, path: &Path, declared: &FieldSet) {
        let Some(old) = self.check.view.tree.at(path) else {
            return;
        };
        let Some(reason) = self.reason_to_keep(path, declared, old.value) else {
            return self.prune(path);
        };
        let was_put_back = self.put_back(path, old);
        let is_live = self.evidence.sent.get(path).is_some();
        // These reasons are routine, so they get a ledger entry only if the field had to be put back.
        let is_expected = matches!(
            reason,
            KeepReason::NeverRemoved | KeepReason::Ignored | KeepReason::NoEvidence | KeepReason::JustSet
        );
        if was_put_back || (is_live && !is_expected && !self.evidence.sent.is_default(path)) {
            self.dropped.kept.push(Kept {
                path: path.clone(),
                reason,
                was_put_back,
            });
        }
    }

    fn reason_to_keep(&self, path: &Path, declared: &FieldSet, value: &Value) -> Option<KeepReason> {
        let DropEvidence {
            declared_now,
            earlier_manifest,
            manifest_lacks_zero_values,
            ..
        } = *self.evidence;
        // A zero in a manifest means "unset". If the live value is another, somebody else filled it in. And a
        // normalised manifest lacks its zeros whether or not git has dropped them.
        let given = earlier_manifest.and_then(|manifest| path.get(manifest));
        let is_filled = given.is_some_and(|given| k8s::is_zero(given) && given != value);
        let was_unset =
            !builtin::is_map_key(path) && (is_filled || (manifest_lacks_zero_values && k8s::is_zero(value)));
        // If the live service account is not the one that git gave, an admission policy has set it. Nothing else shows
        // that, since the API server restores the field from its alias before the policy runs.
        let has_alias = builtin::alias(self.check.view.object, path).is_some();
        let is_overridden = has_alias && given.is_some_and(|given| given != value);
        let is_still_declared = builtin::is_key_field(path)
            || builtin::alias(self.check.view.object, path).is_some_and(|alias| declared_now.touches(&alias));
        if was_unset || is_overridden || is_still_declared {
            return Some(KeepReason::NoEvidence);
        }
        match self.check.reason_to_keep(path, declared) {
            None if required::is_in_use(path, self.check.view, &self.content.value) => Some(KeepReason::MayBeRequired),
            reason => reason,
        }
    }

    fn prune(&mut self, path: &Path) {
        let sent = self.evidence.sent;
        let alias = builtin::alias(sent.object, path);
        // The API server would only fill a default in again.
        if sent.get(path).is_none() || (sent.is_default(path) && alias.is_none()) {
            return;
        }
        // The alias must go too, or the API server restores the field. If git declared it, it is tested by itself.
        let undeclared_alias = alias.filter(|alias| !self.evidence.declared_before.touches(alias));
        for path in [path.clone()].into_iter().chain(undeclared_alias) {
            self.content.remove(&path);
            self.dropped.pruned.push(path);
        }
    }

    /// An apply that had a Secret's `data`, and now has only `stringData`, deletes the keys that nobody owns.
    fn put_back_secret_keys(&mut self) {
        let DropEvidence {
            declared_before,
            declared_now,
            ..
        } = *self.evidence;
        let view = self.check.view;
        let data = string_data::data_path();
        if !view.object.is("", "Secret") || !declared_now.touches(&data) {
            return;
        }
        let Some(keys) = view.tree.at(&data) else { return };
        for key in keys.parts().map(|(step, _)| data.join(step.clone())) {
            if !declared_before.touches(&key) && !declared_now.touches(&key) {
                self.put_back_undeclared(key);
            }
        }
    }

    fn put_back_undeclared(&mut self, path: Path) {
        if self
            .check
            .view
            .tree
            .at(&path)
            .is_some_and(|old| self.put_back(&path, old))
        {
            self.dropped.kept.push(Kept {
                reason: KeepReason::Undeclared(path.clone()),
                path,
                was_put_back: true,
            });
        }
    }

    /// Restores whatever at and beneath `path` is gone only because of a stamp. True if there was any.
    fn put_back(&mut self, path: &Path, old: &Tree) -> bool {
        let DropEvidence {
            sent,
            deletions,
            unstamped_deletions,
            ..
        } = *self.evidence;
        if unstamped_deletions.removes(path) || sent.get(path) == Some(old.value) {
            return false;
        }
        if deletions.removes(path) && sent.is_default(path) {
            self.content
                .put_back(path, self.value_to_put_back(path, old), &self.check.view.tree);
            return true;
        }
        let mut is_any_restored = false;
        for (step, part) in old.parts() {
            is_any_restored |= self.put_back(&path.join(step.clone()), part);
        }
        is_any_restored
    }

    /// The old value, without the parts that the write would have deleted anyway.
    fn value_to_put_back(&self, path: &Path, old: &Tree) -> Value {
        let mut parts: Vec<_> = old
            .parts()
            .map(|(step, part)| (path.join(step.clone()), part))
            .collect();
        parts.retain(|(path, _)| !self.evidence.unstamped_deletions.removes(path) || builtin::is_key_field(path));
        parts.sort_by_key(|(_, part)| part.index);
        let named = parts
            .iter()
            .map(|(path, part)| (builtin::last_field(path), self.value_to_put_back(path, part)));
        match old.value {
            _ if old.is_leaf() => old.value.clone(),
            Value::Array(_) => named.map(|(_, item)| item).collect(),
            _ => named
                .filter_map(|(name, value)| Some((name?.to_owned(), value)))
                .collect(),
        }
    }
}
