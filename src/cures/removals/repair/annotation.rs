//! The last-applied annotation that `repair` leaves.

use serde_json::Value;

use super::subject::GitManifest;
use crate::argocd::{self, Declared, names};
use crate::cures::removals::check::DeletionCheck;
use crate::cures::removals::note::StampNote;
use crate::cures::removals::stampable::{StampCoverage, Stampable};
use crate::cures::removals::string_data::{is_secret_key, string_data_path};
use crate::cures::removals::view::ObjectView;
use crate::cures::removals::{annotation, builtin};
use crate::fields::{FieldSet, Path, Step};

/// What decides the annotation's new content.
pub(super) struct AnnotationInputs<'w> {
    /// Otherwise the annotation only loses what is no longer safe.
    pub may_grow: bool,
    pub is_always_replaced: bool,
    pub git: Option<GitManifest<'w>>,
    /// What the records say that the app declared.
    pub earlier: &'w FieldSet,
    /// The part of that which git has dropped, and which passes the test.
    pub pruned: &'w [Path],
}

impl<'w> AnnotationInputs<'w> {
    /// Git's manifest, if the annotation may gain paths from it.
    fn git_to_add(&self) -> Option<GitManifest<'w>> {
        if self.may_grow { self.git } else { None }
    }
}

/// What an annotation declares.
pub(super) fn paths(live: &ObjectView, text: Option<&str>) -> FieldSet {
    if text == live.object.annotation(names::LAST_APPLIED) {
        return Declared::of(live.object).last_applied.unwrap_or_default();
    }
    let manifest = text.and_then(|text| serde_json::from_str(text).ok());
    manifest
        .map(|manifest| Declared::of_manifest(&manifest, live.object))
        .unwrap_or_default()
}

/// The annotation's text, or None for no annotation. It also fills in the annotation's part of `note`.
pub(super) fn renew(
    check: &DeletionCheck,
    old_note: &StampNote,
    inputs: &AnnotationInputs,
    note: &mut StampNote,
) -> Option<String> {
    let object = check.view.object;
    let present = object.annotation(names::LAST_APPLIED).map(str::to_owned);
    let manifest = match argocd::last_applied(object) {
        Some(own) if !old_note.wrote_annotation => Some(amended(check, own, old_note, inputs, note)),
        // A person's `kubectl apply` wrote it, and their next one will go by it.
        None if present.is_some() => return present,
        None if !inputs.may_grow => None,
        _ => made_anew(check, inputs, note),
    };
    if manifest == argocd::last_applied(object) {
        return present;
    }
    let text = manifest.and_then(|mut manifest| {
        annotation::hide_secret_values(&mut manifest, object);
        annotation::text(object, &manifest)
    });
    if text.is_none() && !old_note.wrote_annotation {
        note.declared_beyond_annotation
            .clone_from(&old_note.declared_beyond_annotation);
        note.wrote_annotation = false;
        return present;
    }
    text
}

/// Argo CD's own annotation, with what git has come to declare inside the maps and lists that it already names.
fn amended(
    check: &DeletionCheck,
    mut manifest: Value,
    old_note: &StampNote,
    inputs: &AnnotationInputs,
    note: &mut StampNote,
) -> Value {
    let live = check.view;
    let passing_paths =
        annotation::passing_paths(check, &old_note.declared_beyond_annotation, StampCoverage::Everything);
    note.declared_beyond_annotation = old_note
        .declared_beyond_annotation
        .filtered(|path| passing_paths.overlaps(path) || is_live_item_key(live, path));
    for path in old_note
        .declared_beyond_annotation
        .difference(&note.declared_beyond_annotation)
        .outline()
    {
        annotation::remove(&mut manifest, &path, live.object);
    }
    let Some(git) = inputs.git_to_add() else {
        return manifest;
    };

    let recorded = Declared::of_manifest(&manifest, live.object);
    let own = recorded.difference(&note.declared_beyond_annotation);
    let stampable = Stampable::find(check, git.paths, &FieldSet::EMPTY, StampCoverage::Everything);
    for path in stampable.roots().filter(|path| !recorded.touches(path)) {
        let is_in_custom_list = live.is_custom(&path) && path.steps().iter().any(|step| step.as_field().is_none());
        let (place, value) = match path.steps().last() {
            Some(key) if is_secret_key(live.object, &path) => (string_data_path().join(key.clone()), "".into()),
            _ if is_in_custom_list || !own.touches(&path.parent()) => continue,
            Some(Step::Item(key)) => (path.clone(), key.to_item().into()),
            _ => (path.clone(), path.get(git.manifest).cloned().unwrap_or_default()),
        };
        if place.set(&mut manifest, value) {
            note.declared_beyond_annotation.insert(&path);
        }
    }
    renew_custom_lists(live, &mut manifest, git, &Path::default(), git.paths);
    manifest
}

/// Whether this is the key of a live list item. The annotation must keep it for as long as it names the item.
fn is_live_item_key(live: &ObjectView, path: &Path) -> bool {
    builtin::is_key_field(path) && live.get(path).is_some()
}

/// Argo CD sees a field go from inside a custom resource's list only if the annotation's copy of the list has it. A
/// sync sends such a list whole, so the copy deletes nothing.
fn renew_custom_lists(live: &ObjectView, manifest: &mut Value, git: GitManifest, at: &Path, declared: &FieldSet) {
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
fn made_anew(check: &DeletionCheck, inputs: &AnnotationInputs, note: &mut StampNote) -> Option<Value> {
    let live = check.view;
    let git = inputs.git_to_add();
    let mut declared = match git {
        Some(git) => annotation::passing_paths(check, git.paths, StampCoverage::Everything),
        None if inputs.is_always_replaced => {
            annotation::passing_paths(check, inputs.earlier, StampCoverage::Everything)
        }
        None => annotation::passing_paths(check, inputs.earlier, StampCoverage::KeysAndItems),
    };
    declared.merge(&inputs.earlier.along(&inputs.pruned.iter().cloned().collect()));
    let named = declared.filtered(|path| inputs.is_always_replaced || annotation::fits_under_string_data(live, path));
    // Argo CD hides the defaults in a custom resource's list only if the annotation has that list.
    let is_missing_list = |path: &Path| live.get(path).is_some_and(Value::is_array) || builtin::is_item(path);
    let all = git.map_or(inputs.earlier, |git| git.paths).paths();
    let lacks_a_list = all
        .iter()
        .any(|path| live.is_custom(path) && is_missing_list(path) && !named.overlaps(path));
    let present = argocd::last_applied(live.object);
    if lacks_a_list || declared.is_empty() || (named.is_empty() && present.is_none()) {
        return None;
    }
    let manifest = annotation::manifest_naming(live, &named, git.map(|git| git.manifest).or(present.as_ref()))?;
    note.declared_beyond_annotation = declared;
    note.wrote_annotation = true;
    Some(manifest)
}
