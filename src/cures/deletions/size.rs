//! How large a deletion is. For a sync's prune, that goes by its app's last comparison.

use super::hold::Target;
use crate::admission::Write;
use crate::argocd::{Application, Listed, Operation, SyncStatus, is_option_on};
use crate::config::DeletionSettings;
use crate::entry::ObjectRef;

#[derive(Clone, Debug)]
pub enum Size {
    /// A generator's apps are deleted one by one. It has the first few of all the set's apps.
    Uncounted { apps: Vec<Target> },
    /// These apps or sets go, and with them `count` apps in all.
    Apps { apps: Vec<Target>, count: usize },
    /// A sync prunes these, which are past the limit. Its app has `total` objects that are known to be live.
    Objects {
        objects: Vec<Target>,
        total: usize,
        is_most: bool,
    },
    /// The app's last comparison does not prune the object. Either it is behind the sync, or the sync is behind git.
    Unknown {
        /// Argo CD also deletes such an object only to make it again.
        may_be_replaced: bool,
    },
}

pub(super) fn app_target(app: &Application) -> Target {
    Target {
        object: ObjectRef::application(&app.id),
        uid: app.uid.clone(),
    }
}

/// The deleted object, if it is an app that takes live objects with it.
pub(super) fn deleted_app(write: &Write) -> Option<Application> {
    if !write.is_application() {
        return None;
    }
    let app = write.subject.read_as::<Application>()?;
    Some(app).filter(|app| app.is_ours(write.config()) && app.takes_objects_along())
}

/// None if no limit can apply.
pub(super) fn of_prune(
    write: &Write,
    app: &Application,
    operation: &Operation,
    limits: DeletionSettings,
) -> Option<Size> {
    if !app
        .resources
        .get(write.key())
        .is_some_and(|listed| listed.requires_pruning)
    {
        return of_what_is_kept(write, app, operation, limits);
    }
    let objects = of_objects(app, operation, limits);
    if matches!(objects, Some(Size::Objects { is_most: true, .. })) {
        return objects;
    }
    of_apps(write, app, operation, limits).or(objects)
}

fn pruned(app: &Application) -> impl Iterator<Item = Listed<'_>> {
    app.resources.iter().filter(|listed| listed.requires_pruning)
}

fn listed_target(listed: Listed) -> Target {
    Target {
        object: listed.key.into(),
        uid: String::new(),
    }
}

fn of_objects(app: &Application, operation: &Operation, limits: DeletionSettings) -> Option<Size> {
    let count = pruned(app).count().min(operation.sync.selected().unwrap_or(usize::MAX));
    if !operation.is_automated() || count <= limits.objects as usize {
        return None;
    }
    // What is OutOfSync may not exist yet. A wrong path or name prefix lists a whole new app beside the one it prunes.
    let is_live = |listed: &Listed| listed.requires_pruning || listed.status != SyncStatus::OutOfSync;
    let total = app.resources.iter().filter(is_live).count();
    Some(Size::Objects {
        objects: pruned(app).map(listed_target).collect(),
        total,
        is_most: count * 2 > total,
    })
}

fn of_apps(write: &Write, app: &Application, operation: &Operation, limits: DeletionSettings) -> Option<Size> {
    let all = &write.snapshot.apps;
    // A larger set is held by itself, and should not need two approvals.
    let going_with =
        |key| Some(all.deleted_with(key)).filter(|apps| (1..=(limits.apps as usize).max(1)).contains(&apps.len()));
    let own = going_with(write.key());
    if own.is_none() && deleted_app(write).is_none() {
        return None;
    }
    let mut targets = Vec::new();
    let mut children = Vec::new();
    for (listed, apps) in pruned(app).filter_map(|listed| Some((listed, going_with(listed.key)?))) {
        targets.push(match apps.first() {
            Some(child) if listed.key.kind == "Application" => app_target(child),
            _ => listed_target(listed),
        });
        children.extend(apps);
    }
    let count = match operation.sync.selected() {
        // Which others it selects is not kept, so each counts as one.
        Some(selected) => {
            all.with_descendants(own.unwrap_or_default()).len() + targets.len().min(selected).saturating_sub(1)
        }
        None => all.with_descendants(children).len(),
    };
    Some(Size::Apps { apps: targets, count })
}

/// For the DELETE of an object that the comparison does not prune.
fn of_what_is_kept(write: &Write, app: &Application, operation: &Operation, limits: DeletionSettings) -> Option<Size> {
    let key = write.key();
    let children = || app.resources.iter().filter(|listed| listed.key.kind == "Application");
    let may_be_too_many = (operation.is_automated() && app.resources.iter().count() > limits.objects as usize)
        || (deleted_app(write).is_some()
            && children()
                .flat_map(|listed| write.snapshot.apps.deleted_with(listed.key))
                .count()
                > limits.apps as usize);
    // The commit that asks for `Force` may be this one, and then the live object lacks the option.
    let is_changed_by_this_sync = operation.sync.revisions() == app.revisions
        && !app.revisions.is_empty()
        && app
            .resources
            .get(key)
            .is_some_and(|listed| listed.status == SyncStatus::OutOfSync);
    // A binding's role cannot be changed.
    let may_be_replaced = is_changed_by_this_sync
        || is_option_on("Force", write.subject, &operation.sync.sync_options)
        || (key.group == "rbac.authorization.k8s.io" && key.kind.ends_with("Binding"));
    Some(Size::Unknown { may_be_replaced }).filter(|_| may_be_too_many)
}
