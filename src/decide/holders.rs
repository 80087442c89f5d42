//! Deletions that take managed objects with them: of a Namespace, a CRD, an Application or an ApplicationSet.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::admission::{Verb, Write};
use crate::argocd::{Application, Apps, Listed, names};
use crate::fields::{Object, Path};

/// One app's objects that would go.
pub(super) struct Held<'a> {
    pub app: &'a Application,
    /// Where they are, or empty if that is wherever the app has them.
    pub namespace: &'a str,
    pub count: usize,
}

/// Whether it is the patch with which Argo CD's UI or CLI adds the cascade finalizer, just before its DELETE.
pub(super) fn prepares_deletion(write: &Write) -> bool {
    let (Some(old), Some(new)) = (write.old(), &write.request.object) else {
        return false;
    };
    let cascades = |app: &Object| names::has_resources_finalizer(app.metadata("finalizers"));
    write.is_application()
        && write.is_through_argocd_server()
        && cascades(new)
        && old.metadata("finalizers") != new.metadata("finalizers")
        && old.field("spec") == new.field("spec")
}

/// Empty for any write but such a deletion.
pub(super) fn held<'a>(write: &Write<'a>) -> Vec<Held<'a>> {
    if write.request.operation != Verb::Delete && !prepares_deletion(write) {
        return Vec::new();
    }
    let holder = write.request.object.as_ref().unwrap_or(write.subject);
    let name = &*holder.meta.name;
    let apps = &write.snapshot.apps;
    let all_apps = || apps.iter().map(|app| &**app);
    let is_here = |app: &&Application| app.deploys_here(write.config());
    let mut held = match (holder.group(), &*holder.kind) {
        ("", "Namespace") => {
            let mut held = with_descendants(
                apps,
                all_apps().filter(|app| app.id.namespace() == name && app.takes_objects_along()),
            );
            let whole: BTreeSet<_> = held.iter().map(|held| &held.app.id).collect();
            let listing = apps
                .listing_in(name)
                .map(|app| &**app)
                .filter(|app| is_here(app) && !whole.contains(&app.id));
            held.extend(listing.map(|app| part_of(app, name, |listed| listed.key.namespace == name)));
            held
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            let text = |path: &[&str]| holder.get(&Path::of(path.iter().copied())).and_then(Value::as_str);
            let kind = text(&["spec", "group"]).zip(text(&["spec", "names", "kind"]));
            let is_instance = |listed: &Listed| Some((listed.key.group, listed.key.kind)) == kind;
            all_apps()
                .filter(is_here)
                .map(|app| part_of(app, "", is_instance))
                .collect()
        }
        (names::GROUP, "Application") if names::has_resources_finalizer(holder.metadata("finalizers")) => {
            with_descendants(apps, write.own_app())
        }
        (names::GROUP, "ApplicationSet") if !write.request.orphans_dependents() => {
            with_descendants(apps, apps.deleted_with(write.key()))
        }
        _ => Vec::new(),
    };
    held.retain(|held| held.count > 0 && !held.app.deleting);
    held
}

fn part_of<'a>(app: &'a Application, namespace: &'a str, goes: impl Fn(&Listed) -> bool) -> Held<'a> {
    let going = app
        .resources
        .iter()
        .filter(|listed| !listed.requires_pruning && goes(listed));
    Held {
        app,
        namespace,
        count: going.count(),
    }
}

/// These apps whole, and their descendants.
fn with_descendants<'a>(apps: &'a Apps, deleted: impl IntoIterator<Item = &'a Application>) -> Vec<Held<'a>> {
    let all = apps.with_descendants(deleted);
    all.into_iter().map(|app| part_of(app, "", |_| true)).collect()
}
