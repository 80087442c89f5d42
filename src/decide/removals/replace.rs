//! `Replace=true`: what its manifest had, and what to put back when only a stamp has made Argo CD replace the object.

use super::check::{Check, Keep};
use super::content::Content;
use super::dropped::Kept;
use super::live::Live;
use super::note;
use super::owners::OwnerClass;
use crate::argocd::names;
use crate::fields::{FieldSet, Path, Tree};

/// What the replaced object's manifest had, and defaults. Whatever it lacked has lost its owners, even if a webhook
/// put it back.
pub(super) fn declared(sent: &Live) -> FieldSet {
    let mut owned = FieldSet::EMPTY;
    for entry in &sent.object.meta.managed_fields {
        if entry.subresource.is_empty() && !note::is_note(entry) && !sent.protected.ignores_manager(&entry.manager) {
            owned.merge(entry.fields());
        }
    }
    owned.filtered(|path| sent.get(path).is_some())
}

/// Whether Argo CD would have seen no difference without the stamp: a `stamped` path is gone, and nothing is new.
pub(super) fn is_caused_by_stamp(stamped: &FieldSet, check: &Check, sent: &Live) -> bool {
    let old = check.live;
    let is_anothers = |path: &Path| {
        let mut others = check.owners.iter().filter(|it| matches!(it.class, OwnerClass::Listed | OwnerClass::Active));
        others.any(|owner| owner.owns(path, old))
    };
    let is_new = |(path, value): &(Path, _)| {
        // An autoscaler's `replicas` returns to its default when the manifest lacks it.
        let is_reset = sent.is_default(path) && (is_anothers(path) || old.tree.at(path).is_none_or(|it| !it.is_leaf()));
        old.get(path) != Some(*value) && !is_reset && !sent.protected.ignores_part_of(path)
    };
    // Argo CD sees no difference in what it ignores.
    let is_dropped = |path: &Path| old.get(path).is_some() && sent.get(path).is_none() && !old.protected.holds(path);
    stamped.paths().iter().any(is_dropped) && !sent.tree.leaves(&Path::default()).iter().any(is_new)
}

/// Puts back what the Replace has wiped and that is protected, or that somebody else wants.
pub(super) fn put_back(check: &Check, sent: &Live, content: &mut Content) -> Vec<Kept> {
    let mut kept = Vec::new();
    visit(check, sent, &Path::default(), &check.live.tree, &mut kept);
    for Kept { path, .. } in &kept {
        if let Some(value) = check.live.get(path) {
            content.put_back(path, value.clone(), &check.live.tree);
        }
    }
    kept
}

fn visit(check: &Check, sent: &Live, at: &Path, old: &Tree, kept: &mut Vec<Kept>) {
    for (step, part) in old.parts() {
        let path = at.join(step.clone());
        let is_bookkeeping =
            path.as_annotation().is_some_and(|key| key == names::LAST_APPLIED || names::is_bookkeeping(key));
        if is_bookkeeping || sent.get(&path) == Some(part.value) {
            continue;
        }
        let is_gone = sent.get(&path).is_none() || (part.is_leaf() && sent.is_default(&path));
        if !is_gone || (check.live.is_collection(&path) && !part.is_leaf()) {
            visit(check, sent, &path, part, kept);
            continue;
        }
        // What the last Replace left was all git's, so any other owner has come since.
        match check.reason_to_keep(&path, &part.fields()) {
            None | Some(Keep::MayBeRequired) => {}
            Some(reason) => kept.push(Kept { path, reason, was_put_back: true }),
        }
    }
}
