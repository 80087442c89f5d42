//! `Replace=true`: what its manifest had, and what to put back when only a stamp has made Argo CD replace the object.

use super::check::{DeletionCheck, KeepReason};
use super::content::EditedContent;
use super::dropped::Kept;
use super::owner::OwnerClass;
use super::view::ObjectView;
use super::{note, required};
use crate::argocd::names;
use crate::fields::{FieldSet, Path, Tree};

/// What the manifest of a Replace had, and defaults. That is whatever still has an owner: a field that the manifest
/// lacked has lost its owners, even if a webhook put it back.
pub(super) fn declared(sent: &ObjectView) -> FieldSet {
    let mut owned = FieldSet::EMPTY;
    for entry in &sent.object.meta.managed_fields {
        if entry.subresource.is_empty() && !note::is_note(entry) && !sent.protected.ignores_manager(&entry.manager) {
            owned.merge(entry.fields());
        }
    }
    owned.filtered(|path| sent.get(path).is_some())
}

/// Whether Argo CD would have seen no difference without the stamp: a `stamped` path is gone, and nothing is new.
pub(super) fn is_caused_by_stamp(stamped: &FieldSet, check: &DeletionCheck, sent: &ObjectView) -> bool {
    let old = check.view;
    // A field that the manifest lacks returns to its default, whether git dropped it or an autoscaler had set it.
    let is_new = |(path, value): &(Path, _)| {
        let is_compared = !sent.protected.ignores_part_of(path) && !is_bookkeeping(path);
        is_compared && old.get(path) != Some(*value) && !sent.is_default(path)
    };
    // Argo CD sees no difference in what it ignores.
    let is_dropped = |path: &Path| old.get(path).is_some() && sent.get(path).is_none() && !old.protected.covers(path);
    stamped.paths().iter().any(is_dropped) && !sent.tree.leaves(&Path::default()).iter().any(is_new)
}

/// Puts back what the Replace has wiped and that is protected, or that somebody else wants.
pub(super) fn put_back(
    stamped: &FieldSet,
    check: &DeletionCheck,
    sent: &ObjectView,
    content: &mut EditedContent,
) -> Vec<Kept> {
    let old = check.view;
    let mut wiped = Vec::new();
    find_wiped(check, sent, &Path::default(), &old.tree, &mut wiped);
    for (path, reason) in &mut wiped {
        if reason.is_some() || stamped.touches(path) {
            continue;
        }
        // What the last Replace left was all git's, so any other owner has come since or has been put back before.
        let mut listed = check.owners.iter().filter(|owner| owner.class == OwnerClass::Stale);
        *reason = listed
            .find(|owner| owner.owns(path, old))
            .map(|owner| KeepReason::Owner(owner.manager.to_owned()));
    }
    // What is put back may be valid only with something that git has dropped, as a container is with its volume.
    // So the fields that have no reason to stay yet are judged last.
    wiped.sort_by_key(|(_, reason)| reason.is_none());
    let mut kept = Vec::new();
    for (path, reason) in wiped {
        let reason = match reason {
            Some(reason) => reason,
            None if required::is_in_use(&path, old, &content.value) => KeepReason::MayBeRequired,
            None => continue,
        };
        if let Some(value) = old.get(&path) {
            content.put_back(&path, value.clone(), &old.tree);
            kept.push(Kept {
                path,
                reason,
                was_put_back: true,
            });
        }
    }
    kept
}

/// Lists each wiped field, with the reason to keep it if there is one.
fn find_wiped(
    check: &DeletionCheck,
    sent: &ObjectView,
    at: &Path,
    old: &Tree,
    wiped: &mut Vec<(Path, Option<KeepReason>)>,
) {
    for (step, part) in old.parts() {
        let path = at.join(step.clone());
        if is_bookkeeping(&path) || sent.get(&path) == Some(part.value) {
            continue;
        }
        let is_gone = sent.get(&path).is_none() || (part.is_leaf() && sent.is_default(&path));
        if !is_gone || (check.view.is_collection(&path) && !part.is_leaf()) {
            find_wiped(check, sent, &path, part, wiped);
            continue;
        }
        let reason = check
            .reason_to_keep(&path, &part.fields())
            .filter(|reason| *reason != KeepReason::MayBeRequired);
        wiped.push((path, reason));
    }
}

fn is_bookkeeping(path: &Path) -> bool {
    path.as_annotation()
        .is_some_and(|key| key == names::LAST_APPLIED || names::is_bookkeeping(key))
}
