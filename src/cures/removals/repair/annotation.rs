//! The last-applied annotation that `repair` leaves.

use serde_json::Value;

use super::Git;
use crate::argocd::{self, Declared, names};
use crate::cures::removals::check::Check;
use crate::cures::removals::live::Live;
use crate::cures::removals::note::StampNote;
use crate::cures::removals::stampable::{Reach, Stampable};
use crate::cures::removals::{annotation, builtin};
use crate::fields::{FieldSet, Path, Step};

pub(super) struct Wanted<'w> {
    /// Otherwise the annotation only loses what is no longer safe.
    pub may_grow: bool,
    pub is_always_replaced: bool,
    pub git: Option<Git<'w>>,
    /// What the records say that the app declared.
    pub earlier: &'w FieldSet,
    /// The part of that which git has dropped, and which passes the test.
    pub pruned: &'w [Path],
}

/// What an annotation declares.
pub(super) fn paths(live: &Live, text: Option<&str>) -> FieldSet {
    if text == live.object.annotation(names::LAST_APPLIED) {
        return Declared::of(live.object).last_applied.unwrap_or_default();
    }
    let manifest = text.and_then(|text| serde_json::from_str(text).ok());
    manifest
        .map(|manifest| Declared::of_manifest(&manifest, live.object))
        .unwrap_or_default()
}

/// The annotation's text, or None for no annotation. `was` is the note so far, and this fills in its part of `note`.
pub(super) fn renew(check: &Check, was: &StampNote, wanted: &Wanted, note: &mut StampNote) -> Option<String> {
    let object = check.live.object;
    let present = object.annotation(names::LAST_APPLIED).map(str::to_owned);
    let manifest = match argocd::last_applied(object) {
        Some(own) if !was.wrote_annotation => Some(amended(check, own, was, wanted, note)),
        // A person's `kubectl apply` wrote it, and their next one will go by it.
        None if present.is_some() => return present,
        None if !wanted.may_grow => None,
        _ => made_anew(check, wanted, note),
    };
    if manifest == argocd::last_applied(object) {
        return present;
    }
    let text = manifest.and_then(|mut manifest| {
        annotation::hide_secret_values(&mut manifest, object);
        annotation::text(object, &manifest)
    });
    if text.is_none() && !was.wrote_annotation {
        note.last_applied.clone_from(&was.last_applied);
        note.wrote_annotation = false;
        return present;
    }
    text
}

/// Argo CD's own annotation, with what git has come to declare inside the maps and lists that it already names.
fn amended(check: &Check, mut manifest: Value, was: &StampNote, wanted: &Wanted, note: &mut StampNote) -> Value {
    let live = check.live;
    let passing = annotation::passing(check, &was.last_applied, Reach::Everything);
    note.last_applied = was
        .last_applied
        .filtered(|path| passing.overlaps(path) || is_name(live, path));
    for path in was.last_applied.difference(&note.last_applied).outline() {
        annotation::remove(&mut manifest, &path, live.object);
    }
    let Some(git) = wanted.git.filter(|_| wanted.may_grow) else {
        return manifest;
    };

    let recorded = Declared::of_manifest(&manifest, live.object);
    let own = recorded.difference(&note.last_applied);
    let stampable = Stampable::find(check, git.paths, &FieldSet::EMPTY, Reach::Everything);
    for path in stampable.roots().filter(|path| !recorded.touches(path)) {
        let is_secret_key = live.object.is("", "Secret") && annotation::is_safe_key(live, &path);
        let is_in_custom_list = live.is_custom(&path) && path.steps().iter().any(|step| step.as_field().is_none());
        let (place, value) = match path.steps().last() {
            Some(key) if is_secret_key => (Path::of(["stringData"]).join(key.clone()), "".into()),
            _ if is_in_custom_list || !own.touches(&path.parent()) => continue,
            Some(Step::Item(key)) => (path.clone(), key.to_item().into()),
            _ => (path.clone(), path.get(git.manifest).cloned().unwrap_or_default()),
        };
        if place.set(&mut manifest, value) {
            note.last_applied.insert(&path);
        }
    }
    renew_custom_lists(live, &mut manifest, git, &Path::default(), git.paths);
    manifest
}

/// An item's key goes only with its item.
fn is_name(live: &Live, path: &Path) -> bool {
    builtin::is_key_field(path) && live.get(path).is_some()
}

/// Argo CD sees a field go from inside a custom resource's list only if the annotation's copy of the list has it. A
/// sync sends such a list whole, so the copy deletes nothing.
fn renew_custom_lists(live: &Live, manifest: &mut Value, git: Git, at: &Path, declared: &FieldSet) {
    for (step, inner) in declared.children() {
        let path = at.join(step.clone());
        match (path.get(git.manifest), path.get_mut(manifest)) {
            _ if !live.is_custom(&path) => {}
            (Some(list @ Value::Array(_)), Some(copy)) => copy.clone_from(list),
            (Some(Value::Object(_)), Some(_)) => renew_custom_lists(live, manifest, git, &path, inner),
            _ => {}
        }
    }
}

/// Argo CD has no annotation of its own. The note gets all that is declared, and the annotation what is safe there.
fn made_anew(check: &Check, wanted: &Wanted, note: &mut StampNote) -> Option<Value> {
    let live = check.live;
    let git = wanted.git.filter(|_| wanted.may_grow);
    let mut declared = match git {
        Some(git) => annotation::passing(check, git.paths, Reach::Everything),
        None if wanted.is_always_replaced => annotation::passing(check, wanted.earlier, Reach::Everything),
        None => annotation::passing(check, wanted.earlier, Reach::KeysAndItems),
    };
    declared.merge(&wanted.earlier.along(&wanted.pruned.iter().cloned().collect()));
    let named = declared.filtered(|path| wanted.is_always_replaced || annotation::is_safe_key(live, path));
    // Argo CD hides the defaults in a custom resource's list only if the annotation has that list.
    let is_missing_list = |path: &Path| live.get(path).is_some_and(Value::is_array) || builtin::is_item(path);
    let all = git.map_or(wanted.earlier, |git| git.paths).paths();
    let lacks_a_list = all
        .iter()
        .any(|path| live.is_custom(path) && is_missing_list(path) && !named.overlaps(path));
    let present = argocd::last_applied(live.object);
    if lacks_a_list || declared.is_empty() || (named.is_empty() && present.is_none()) {
        return None;
    }
    let manifest = annotation::naming(live, &named, git.map(|git| git.manifest).or(present.as_ref()))?;
    note.last_applied = declared;
    note.wrote_annotation = true;
    Some(manifest)
}
