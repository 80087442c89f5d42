//! What `driftgate repair` does to an object that no sync is going to write.

mod annotation;
mod inputs;
mod leftovers;
mod stamps;

#[cfg(test)]
mod tests;

use json_patch::{Patch, PatchOperation, ReplaceOperation};
use serde::Serialize;
use serde_json::Value;

pub use inputs::{Manifest, RepairInputs};
pub(crate) use inputs::{ServerAnswer, SharedObject};
pub use leftovers::Leftover;

use self::stamps::Stamps;
use super::check::Keep;
use super::live::{Live, is_too_large};
use super::{Edits, Rules, breaker, builtin, is_exempt};
use crate::admission::Draft;
use crate::argocd::{AppId, Application, Declared, ResourceKey, Settings, SyncStatus};
use crate::config::Globs;
use crate::fields::{FieldSet, Object, Path, SchemaNode, Shape, Step};

/// One of an app's live objects, and all that is known about it.
pub struct Subject<'a> {
    pub object: &'a Object<'a>,
    /// Its manifest, if Argo CD's API gave one.
    pub git: Option<&'a Value>,
    pub app: &'a Application,
    pub settings: &'a Settings,
    pub stale_managers: &'a Globs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Blocked {
    pub path: Path,
    pub manager: String,
}

/// It names paths and managers, and never a value.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Declared paths that Argo CD's record lacks, and will get.
    pub records: Vec<Path>,
    /// The managers that will give up declared paths.
    pub takes_from: Vec<String>,
    /// Paths that git has dropped, and that Argo CD will then show and remove.
    pub exposes: Vec<Path>,
    /// Paths that were asked for by name.
    pub removes: Vec<Path>,
    /// Paths that were asked for by name, and that the object does not have.
    pub absent: Vec<Path>,
    pub blocked: Vec<Blocked>,
    pub leftovers: Vec<Leftover>,
    /// The circuit breaker is open for this object.
    pub paused: bool,
    /// It conflicts if the object has changed since it was read.
    #[serde(skip)]
    pub patch: Option<Patch>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its managedFields cannot be read, or it is too large or nested too deeply, so it was left alone")]
    Unreadable,
    #[error("cannot tell whether git declares {0}: give --argocd-url, and a token in ARGOCD_AUTH_TOKEN")]
    NoManifest(Path),
    #[error("git declares {0}: remove it there")]
    Declared(Path),
    #[error("{0} is allocated, immutable, ignored or kept by a controller, and driftgate never removes it")]
    Spared(Path),
    #[error("{0} is not removed, because the object is a hook, is being deleted or has removals switched off")]
    Exempt(Path),
}

/// What is known of an object from outside it and its app.
#[derive(Default)]
pub(crate) struct Circumstances<'a> {
    /// The CRD's, for a custom resource.
    pub schema: Option<&'a SchemaNode>,
    /// Another app that has the same object.
    pub other_app: Option<AppId>,
    /// The mode of removals is `off` here, so stamps are only taken back.
    pub is_off: bool,
    /// The caller may not read the CRD, which is no reason to take back a stamp that was made with it.
    pub is_crd_unreadable: bool,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub(crate) struct Repair {
    #[serde(flatten)]
    pub plan: Plan,
    /// Paths whose stamp is no longer safe, and is taken back.
    pub unstamps: Vec<Path>,
}

/// `remove` lists live paths to delete although no record declares them. One that is already gone is no error.
///
/// It knows no CRD, so it stamps only the metadata of a custom resource.
pub fn plan(subject: &Subject, remove: &[Path]) -> Result<Plan, Refusal> {
    Ok(plan_with(subject, &Circumstances::default(), remove)?.plan)
}

pub(crate) fn plan_with(subject: &Subject, around: &Circumstances, remove: &[Path]) -> Result<Repair, Refusal> {
    let Subject {
        object,
        app,
        settings,
        stale_managers,
        ..
    } = *subject;
    let rules = Rules {
        app,
        settings,
        stale_managers,
        schema: around.schema,
        other_app: around.other_app.clone(),
    };
    let content = object.content();
    let shape = Shape::of([object]);
    if is_too_large(object, &content, &shape) {
        return Err(Refusal::Unreadable);
    }
    let live = Live::new(object, &content, &shape, &rules);
    let is_off = around.is_off || is_exempt(object);
    let keep_all = if is_off {
        Some(Keep::SwitchedOff)
    } else {
        rules.reason_to_keep_all(&live)
    };
    match (remove.first(), &keep_all) {
        (Some(path), Some(Keep::SwitchedOff)) => return Err(Refusal::Exempt(path.clone())),
        (Some(path), Some(Keep::UnreadRule)) => return Err(Refusal::Spared(path.clone())),
        _ => {}
    }
    let declared = subject.git.map(|manifest| Declared::of_manifest(manifest, object));
    let git = subject
        .git
        .zip(declared.as_ref())
        .map(|(manifest, paths)| Git { manifest, paths });
    let is_synced = app
        .resources
        .get(ResourceKey::of(object))
        .is_some_and(|it| it.status == SyncStatus::Synced);
    let stamps = Stamps::read(&live, &rules, keep_all).ok_or(Refusal::Unreadable)?;

    let mut repair = Repair::default();
    let plan = &mut repair.plan;
    plan.paused = breaker::is_open(object);
    if let Some(git) = git.filter(|_| !is_off) {
        plan.leftovers = leftovers::find(&live, &stamps.owners, git, is_synced);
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

    let leaves_stamps = around.is_crd_unreadable && !is_off;
    let mut edits = if leaves_stamps {
        Edits::default()
    } else {
        stamps.renew(git, is_synced, &mut repair)
    };
    let plan = &mut repair.plan;
    let goes = |path: &Path| {
        plan.exposes
            .iter()
            .chain(&plan.removes)
            .any(|above| path.starts_with(above))
    };
    plan.leftovers
        .retain(|it| !goes(&it.path) && !plan.blocked.iter().any(|blocked| blocked.path == it.path));
    edits.removed.clone_from(&plan.removes);
    if !edits.is_empty() {
        plan.patch = Some(guarded_patch(object, edits).ok_or(Refusal::Unreadable)?);
    }
    Ok(repair)
}

/// What git declares for the object.
#[derive(Clone, Copy)]
struct Git<'g> {
    manifest: &'g Value,
    paths: &'g FieldSet,
}

fn check_removal(path: &Path, live: &Live, git: Option<Git>, leftovers: &[Leftover]) -> Result<(), Refusal> {
    let git = git.ok_or_else(|| Refusal::NoManifest(path.clone()))?;
    let is_declared = |path: &Path| git.paths.touches(path) || git.paths.covers(path, live.shape);
    let is_identity = ["apiVersion", "kind"].iter().any(|field| path.is_under(&[field]));
    if is_identity || live.protected.holds(path) || builtin::is_key_field(path) || builtin::is_frame(path) {
        Err(Refusal::Spared(path.clone()))
    } else if leftovers.iter().any(|leftover| leftover.path == *path) {
        Ok(())
    } else if is_declared(path) || builtin::alias(live.object, path).is_some_and(|alias| is_declared(&alias)) {
        Err(Refusal::Declared(path.clone()))
    } else if live
        .object
        .get(path)
        .is_some_and(|value| holds_something_spared(live, path, value))
    {
        Err(Refusal::Spared(path.clone()))
    } else {
        Ok(())
    }
}

/// Naming a whole map must not take the tracking mark with it.
fn holds_something_spared(live: &Live, path: &Path, value: &Value) -> bool {
    let mut keys = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| path.join(Step::field(key)));
    live.protected.ignores_part_of(path) || (builtin::is_map(path) && keys.any(|key| live.protected.holds(&key)))
}

fn guarded_patch(object: &Object, edits: Edits) -> Option<Patch> {
    let mut draft = Draft::new(object)?;
    edits.apply(&mut draft);
    let Patch(mut operations) = draft.patch()?;
    let path = "/metadata/resourceVersion".parse().ok()?;
    let value = Value::from(&*object.meta.resource_version);
    // A `test` would do too, but its failure cannot be told from a bad patch's. This one's is a conflict.
    operations.insert(0, PatchOperation::Replace(ReplaceOperation { path, value }));
    Some(Patch(operations))
}
