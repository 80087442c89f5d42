//! `Replace=true`: what its manifest had, and what to put back when only a stamp has made Argo CD replace the object.

use super::check::{Check, Keep};
use super::content::Content;
use super::dropped::Kept;
use super::live::Live;
use super::owners::OwnerClass;
use super::{note, required};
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
    // A field that the manifest lacks returns to its default, whether git dropped it or an autoscaler had set it.
    let is_new = |(path, value): &(Path, _)| {
        let is_compared = !sent.protected.ignores_part_of(path) && !is_bookkeeping(path);
        is_compared && old.get(path) != Some(*value) && !sent.is_default(path)
    };
    // Argo CD sees no difference in what it ignores.
    let is_dropped = |path: &Path| old.get(path).is_some() && sent.get(path).is_none() && !old.protected.holds(path);
    stamped.paths().iter().any(is_dropped) && !sent.tree.leaves(&Path::default()).iter().any(is_new)
}

/// Puts back what the Replace has wiped and that is protected, or that somebody else wants.
pub(super) fn put_back(stamped: &FieldSet, check: &Check, sent: &Live, content: &mut Content) -> Vec<Kept> {
    let old = check.live;
    let mut wiped = Vec::new();
    visit(check, sent, &Path::default(), &old.tree, &mut wiped);
    for (path, reason) in wiped
        .iter_mut()
        .filter(|(path, reason)| reason.is_none() && !stamped.touches(path))
    {
        // What the last Replace left was all git's, so any other owner has come since or has been put back before.
        let mut listed = check.owners.iter().filter(|owner| owner.class == OwnerClass::Listed);
        *reason = listed
            .find(|owner| owner.owns(path, old))
            .map(|owner| Keep::Owner(owner.manager.to_owned()));
    }
    // What is put back may be valid only with something that git has dropped, as a container is with its volume.
    wiped.sort_by_key(|(_, reason)| reason.is_none());
    let mut kept = Vec::new();
    for (path, reason) in wiped {
        let is_in_use = || required::is_in_use(&path, old, &content.value).then_some(Keep::MayBeRequired);
        if let Some((reason, value)) = reason.or_else(is_in_use).zip(old.get(&path)) {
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
fn visit(check: &Check, sent: &Live, at: &Path, old: &Tree, wiped: &mut Vec<(Path, Option<Keep>)>) {
    for (step, part) in old.parts() {
        let path = at.join(step.clone());
        if is_bookkeeping(&path) || sent.get(&path) == Some(part.value) {
            continue;
        }
        let is_gone = sent.get(&path).is_none() || (part.is_leaf() && sent.is_default(&path));
        if !is_gone || (check.live.is_collection(&path) && !part.is_leaf()) {
            visit(check, sent, &path, part, wiped);
            continue;
        }
        let reason = check
            .reason_to_keep(&path, &part.fields())
            .filter(|reason| *reason != Keep::MayBeRequired);
        wiped.push((path, reason));
    }
}

fn is_bookkeeping(path: &Path) -> bool {
    path.as_annotation()
        .is_some_and(|key| key == names::LAST_APPLIED || names::is_bookkeeping(key))
}
