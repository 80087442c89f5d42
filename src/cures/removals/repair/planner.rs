//! Takes one object through the steps of `repair`, and builds its patch.

use json_patch::{Patch, PatchOperation, ReplaceOperation};
use serde_json::Value;

use super::by_name::check_removal;
use super::leftovers;
use super::outcome::{Plan, Refusal, Repair};
use super::stamps::CurrentStamps;
use super::subject::{Circumstances, GitManifest, Subject};
use crate::admission::Draft;
use crate::argocd::{Declared, ResourceKey, SyncStatus};
use crate::cures::removals::check::{KeepReason, reason_to_keep_all};
use crate::cures::removals::edits::Edits;
use crate::cures::removals::rules::{RemovalRules, is_exempt};
use crate::cures::removals::view::{ObjectView, is_too_large};
use crate::cures::removals::{breaker, builtin};
use crate::fields::{Object, Path, Shape};

/// `remove` lists live paths to delete although no record declares them. One that is already gone is no error.
///
/// It knows no CRD, so it stamps only the metadata of a custom resource.
pub fn plan(subject: &Subject, remove: &[Path]) -> Result<Plan, Refusal> {
    Ok(plan_with(subject, &Circumstances::default(), remove)?.plan)
}

pub(crate) fn plan_with(subject: &Subject, circumstances: &Circumstances, remove: &[Path]) -> Result<Repair, Refusal> {
    let Subject {
        object,
        app,
        settings,
        stale_managers,
        ..
    } = *subject;
    let rules = RemovalRules {
        app,
        settings,
        stale_managers,
        schema: circumstances.schema,
        other_app: circumstances.other_app.clone(),
    };
    let content = object.content();
    let shape = Shape::of([object]);
    if is_too_large(object, &content, &shape) {
        return Err(Refusal::Unreadable);
    }
    let live = ObjectView::new(object, &content, &shape, &rules);
    let is_off = circumstances.is_off || is_exempt(object);
    let keep_all = if is_off {
        Some(KeepReason::SwitchedOff)
    } else {
        reason_to_keep_all(&rules, &live)
    };
    match (remove.first(), &keep_all) {
        (Some(path), Some(KeepReason::SwitchedOff)) => return Err(Refusal::Exempt(path.clone())),
        (Some(path), Some(KeepReason::UnreadableRule)) => return Err(Refusal::Spared(path.clone())),
        _ => {}
    }
    let declared = subject.git.map(|manifest| Declared::of_manifest(manifest, object));
    let git = subject
        .git
        .zip(declared.as_ref())
        .map(|(manifest, paths)| GitManifest { manifest, paths });
    let is_synced = app
        .resources
        .get(ResourceKey::of(object))
        .is_some_and(|listed| listed.status == SyncStatus::Synced);
    let stamps = CurrentStamps::read(&live, &rules, keep_all).ok_or(Refusal::Unreadable)?;

    let mut repair = Repair::default();
    let plan = &mut repair.plan;
    plan.paused = breaker::is_open(object);
    match git {
        _ if is_off => {}
        Some(git) => plan.leftovers = leftovers::find(&live, &stamps.owners, git, is_synced),
        // Under server-side apply, an edit of a declared field looks like an addition, but leaves the object OutOfSync.
        None if is_synced => plan.leftovers = leftovers::find_by_records(&live),
        None => {}
    }
    plan.absent = remove
        .iter()
        .filter(|path| object.get(path).is_none())
        .cloned()
        .collect();
    for path in remove.iter().filter(|path| object.get(path).is_some()) {
        check_removal(path, &live, git, &plan.leftovers)?;
        plan.removes
            .extend([path.clone()].into_iter().chain(builtin::alias(object, path)));
    }

    let leaves_stamps = circumstances.is_crd_unreadable && !is_off;
    let mut edits = if leaves_stamps {
        Edits::default()
    } else {
        stamps.renew(git, is_synced, &mut repair)
    };
    let plan = &mut repair.plan;
    let is_removed = |path: &Path| {
        plan.exposes
            .iter()
            .chain(&plan.removes)
            .any(|above| path.starts_with(above))
    };
    plan.leftovers.retain(|leftover| {
        !is_removed(&leftover.path) && !plan.blocked.iter().any(|blocked| blocked.path == leftover.path)
    });
    edits.removed.clone_from(&plan.removes);
    if !edits.is_empty() {
        plan.patch = Some(patch_for_this_version(object, edits).ok_or(Refusal::Unreadable)?);
    }
    Ok(repair)
}

fn patch_for_this_version(object: &Object, edits: Edits) -> Option<Patch> {
    let mut draft = Draft::new(object)?;
    edits.apply(&mut draft);
    let Patch(mut operations) = draft.patch()?;
    let path = "/metadata/resourceVersion".parse().ok()?;
    let value = Value::from(&*object.meta.resource_version);
    // A `test` would do too, but its failure cannot be told from a bad patch's. This one's is a conflict.
    operations.insert(0, PatchOperation::Replace(ReplaceOperation { path, value }));
    Some(Patch(operations))
}
