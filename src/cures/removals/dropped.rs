//! Puts each field that git has dropped to the test, and makes the write agree with the result.
//!
//! One that passes and is still live is pruned. One that fails, and that the write has deleted only because of a stamp,
//! is put back.

use serde_json::Value;

use super::check::{Check, Keep};
use super::content::Content;
use super::live::Live;
use super::native::Deletions;
use super::{builtin, required};
use crate::fields::{FieldSet, Path, Tree};
use crate::k8s;

pub(super) struct Comparison<'c> {
    /// What this app declared before, and what it does now.
    pub was: &'c FieldSet,
    pub now: &'c FieldSet,
    /// The earlier manifest, where the record keeps values.
    pub manifest: Option<&'c Value>,
    /// Whether `now` is from a manifest that has lost its zero values.
    pub is_normalized: bool,
    /// The object as the write leaves it.
    pub sent: &'c Live<'c>,
    pub deletions: &'c Deletions,
    /// What the write would have deleted if no stamp had been made.
    pub unstamped_deletions: &'c Deletions,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Kept {
    pub path: Path,
    pub reason: Keep,
    pub was_put_back: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Dropped {
    pub pruned: Vec<Path>,
    pub kept: Vec<Kept>,
}

/// `check` is of the object that the write found. `content` starts as the object that it sent.
pub(super) fn settle(comparison: &Comparison, check: &Check, content: &mut Content) -> Dropped {
    let mut walk = DroppedWalk {
        comparison,
        check,
        content,
        found: Dropped::default(),
        postponed: Vec::new(),
    };
    walk.compare(&Path::default(), comparison.was, comparison.now);
    // A volume can go only if its mounts have gone.
    for (path, declared) in std::mem::take(&mut walk.postponed) {
        walk.drop(&path, declared);
    }
    walk.put_back_secret_keys();
    walk.found
}

struct DroppedWalk<'w> {
    comparison: &'w Comparison<'w>,
    check: &'w Check<'w>,
    content: &'w mut Content,
    found: Dropped,
    postponed: Vec<(Path, &'w FieldSet)>,
}

impl<'w> DroppedWalk<'w> {
    fn compare(&mut self, at: &Path, was: &'w FieldSet, now: &FieldSet) {
        for (step, before) in was.children().filter(|(step, before)| now.child(step) != Some(before)) {
            let path = at.join(step.clone());
            match now.child(step) {
                Some(after) if after.is_leaf() && self.is_opaque(&path) => {}
                Some(after) => self.compare(&path, before, after),
                None => self.drop_or_postpone(path, before),
            }
        }
    }

    /// Whether a record that names only this value declares its parts too. A list with a repeated key reads that way.
    fn is_opaque(&self, path: &Path) -> bool {
        let sent = self.comparison.sent;
        sent.get(path)
            .is_some_and(|value| value.is_array() || (value.is_object() && sent.shape.at(path).is_atomic()))
    }

    fn drop_or_postpone(&mut self, path: Path, declared: &'w FieldSet) {
        let list = if builtin::is_item(&path) {
            path.parent()
        } else {
            path.clone()
        };
        if required::is_depended_on(self.check.live, &list) {
            self.postponed.push((path, declared));
        } else if self.check.live.is_collection(&path) && !declared.is_leaf() {
            self.drop_parts(&path, declared, Self::drop_or_postpone);
        } else {
            self.drop_whole(&path, declared);
        }
    }

    fn drop(&mut self, path: &Path, declared: &'w FieldSet) {
        if self.check.live.is_collection(path) && !declared.is_leaf() {
            self.drop_parts(path, declared, |walk, path, declared| walk.drop(&path, declared));
        } else {
            self.drop_whole(path, declared);
        }
    }

    /// A map or a list loses only its declared parts, and goes itself if that empties it.
    fn drop_parts(&mut self, path: &Path, declared: &'w FieldSet, drop_part: fn(&mut Self, Path, &'w FieldSet)) {
        let Some(old) = self.check.live.tree.at(path) else {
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
        let is_top = builtin::is_frame(path) && path.steps().len() == 1;
        if is_emptied && !is_top {
            self.content.remove(path);
        }
    }

    fn drop_whole(&mut self, path: &Path, declared: &FieldSet) {
        let Some(old) = self.check.live.tree.at(path) else {
            return;
        };
        let Some(reason) = self.reason_to_keep(path, declared, old.value) else {
            return self.prune(path);
        };
        let was_put_back = self.put_back(path, old);
        let is_live = self.comparison.sent.get(path).is_some();
        let is_expected = matches!(
            reason,
            Keep::NeverRemoved | Keep::Ignored | Keep::NoEvidence | Keep::JustSet
        );
        if was_put_back || (is_live && !is_expected && !self.comparison.sent.is_default(path)) {
            self.found.kept.push(Kept {
                path: path.clone(),
                reason,
                was_put_back,
            });
        }
    }

    fn reason_to_keep(&self, path: &Path, declared: &FieldSet, value: &Value) -> Option<Keep> {
        let Comparison {
            now,
            manifest,
            is_normalized,
            ..
        } = *self.comparison;
        // A zero in a manifest means "unset": somebody else filled it, and a normalised manifest lacks it anyway.
        let given = manifest.and_then(|manifest| path.get(manifest));
        let is_filled = given.is_some_and(|given| k8s::is_zero(given) && given != value);
        let was_unset = !builtin::is_map_key(path) && (is_filled || (is_normalized && k8s::is_zero(value)));
        // A policy that sets the account leaves no other sign: the alias restores its value before it looks.
        let has_alias = builtin::alias(self.check.live.object, path).is_some();
        let is_overridden = has_alias && given.is_some_and(|given| given != value);
        let is_still_declared = builtin::is_key_field(path)
            || builtin::alias(self.check.live.object, path).is_some_and(|alias| now.touches(&alias));
        if was_unset || is_overridden || is_still_declared {
            return Some(Keep::NoEvidence);
        }
        let is_in_use = || required::is_in_use(path, self.check.live, &self.content.value);
        self.check
            .reason_to_keep(path, declared)
            .or_else(|| is_in_use().then_some(Keep::MayBeRequired))
    }

    fn prune(&mut self, path: &Path) {
        let sent = self.comparison.sent;
        let alias = builtin::alias(sent.object, path);
        // The API server would only fill a default in again.
        if sent.get(path).is_none() || (sent.is_default(path) && alias.is_none()) {
            return;
        }
        // If git declared the alias too, it gets a turn of its own.
        for path in [path.clone()]
            .into_iter()
            .chain(alias.filter(|alias| !self.comparison.was.touches(alias)))
        {
            self.content.remove(&path);
            self.found.pruned.push(path);
        }
    }

    /// An apply that had a Secret's `data`, and now has only `stringData`, deletes the keys that nobody owns.
    fn put_back_secret_keys(&mut self) {
        let Comparison { was, now, .. } = *self.comparison;
        let live = self.check.live;
        let data = Path::of(["data"]);
        let Some(keys) = live
            .tree
            .at(&data)
            .filter(|_| live.object.is("", "Secret") && now.touches(&data))
        else {
            return;
        };
        for key in keys.parts().map(|(step, _)| data.join(step.clone())) {
            if !was.touches(&key) && !now.touches(&key) {
                self.put_back_undeclared(key);
            }
        }
    }

    fn put_back_undeclared(&mut self, path: Path) {
        if self
            .check
            .live
            .tree
            .at(&path)
            .is_some_and(|old| self.put_back(&path, old))
        {
            self.found.kept.push(Kept {
                reason: Keep::Undeclared(path.clone()),
                path,
                was_put_back: true,
            });
        }
    }

    /// Restores whatever at and beneath `path` is gone only because of a stamp. True if there was any.
    fn put_back(&mut self, path: &Path, old: &Tree) -> bool {
        let Comparison {
            sent,
            deletions,
            unstamped_deletions,
            ..
        } = *self.comparison;
        if unstamped_deletions.removes(path) || sent.get(path) == Some(old.value) {
            return false;
        }
        if deletions.removes(path) && sent.is_default(path) {
            self.content
                .put_back(path, self.survivor(path, old), &self.check.live.tree);
            return true;
        }
        let restored = old
            .parts()
            .filter(|(step, part)| self.put_back(&path.join((*step).clone()), part))
            .count();
        restored > 0
    }

    /// The old value, without the parts that the write would have deleted anyway.
    fn survivor(&self, path: &Path, old: &Tree) -> Value {
        let mut parts: Vec<_> = old
            .parts()
            .map(|(step, part)| (path.join(step.clone()), part))
            .collect();
        parts.retain(|(path, _)| !self.comparison.unstamped_deletions.removes(path) || builtin::is_key_field(path));
        parts.sort_by_key(|(_, part)| part.index);
        let named = parts
            .iter()
            .map(|(path, part)| (builtin::last_field(path), self.survivor(path, part)));
        match old.value {
            _ if old.is_leaf() => old.value.clone(),
            Value::Array(_) => named.map(|(_, item)| item).collect(),
            _ => named
                .filter_map(|(name, value)| Some((name?.to_owned(), value)))
                .collect(),
        }
    }
}
