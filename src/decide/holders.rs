//! Deletions that take managed objects with them: of a Namespace, a CRD, an Application or an ApplicationSet.

use serde_json::Value;

use crate::admission::{Verb, Write};
use crate::argocd::{Application, Listed, names};
use crate::fields::Path;

/// One app's objects that would go.
pub(super) struct Held<'a> {
    pub app: &'a Application,
    /// Where they are, or empty if that is wherever the app has them.
    pub namespace: &'a str,
    pub count: usize,
}

/// Empty for any write but such a deletion.
pub(super) fn held<'a>(write: &Write<'a>) -> Vec<Held<'a>> {
    if write.request.operation != Verb::Delete {
        return Vec::new();
    }
    let holder = write.subject;
    let apps = &write.snapshot.apps;
    let is_here = |app: &&Application| app.deploys_here(write.config());
    let of_app = |app: &'a Application, namespace: &'a str, goes: &dyn Fn(&Listed) -> bool| Held {
        app,
        namespace,
        count: app
            .resources
            .iter()
            .filter(|listed| !listed.requires_pruning && goes(listed))
            .count(),
    };
    let mut held: Vec<_> = match (holder.group(), &*holder.kind) {
        ("", "Namespace") => {
            let name = &*holder.meta.name;
            let listing = apps.listing_in(name).map(|app| &**app).filter(is_here);
            listing
                .map(|app| of_app(app, name, &|listed| listed.key.namespace == name))
                .collect()
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            let text = |path: &[&str]| holder.get(&Path::of(path.iter().copied())).and_then(Value::as_str);
            let kind = text(&["spec", "group"]).zip(text(&["spec", "names", "kind"]));
            let is_instance = |listed: &Listed| Some((listed.key.group, listed.key.kind)) == kind;
            apps.iter()
                .map(|app| &**app)
                .filter(is_here)
                .map(|app| of_app(app, "", &is_instance))
                .collect()
        }
        (names::GROUP, "Application") => {
            let cascading = write
                .own_app()
                .filter(|_| names::has_resources_finalizer(holder.metadata("finalizers")));
            cascading.map(|app| of_app(app, "", &|_| true)).into_iter().collect()
        }
        (names::GROUP, "ApplicationSet") if !write.request.orphans_dependents() => {
            let generated = apps
                .iter()
                .filter(|app| app.goes_with_set(&holder.meta.namespace, &holder.meta.name));
            generated.map(|app| of_app(app, "", &|_| true)).collect()
        }
        _ => Vec::new(),
    };
    held.retain(|held| held.count > 0 && !held.app.deleting);
    held
}
