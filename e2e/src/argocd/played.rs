//! The writes that Argo CD and its neighbours make, under their identities, at the moment that a test chooses.

use serde_json::{Map, Value, json};

use crate::cluster::required;
use crate::objects::{self, REFRESH, application_path};
use crate::{Cluster, Reply, User, until};

const REPO_URL: &str = "https://git.example.com/deploy.git";
const REVISION: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";

/// How a sync writes an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Apply {
    /// Argo CD's default: a three-way patch, with the last-applied annotation as its record.
    ClientSide,
    /// `ServerSideApply=true`.
    ServerSide,
}

/// Argo CD's resources, with nothing running behind them.
pub struct PlayedArgoCd {
    cluster: Cluster,
}

impl PlayedArgoCd {
    /// Installs minimal CRDs, the namespace `argocd` and the project `default`.
    pub fn install(cluster: &Cluster) -> Self {
        for kind in ["Application", "ApplicationSet", "AppProject"] {
            cluster.install_crd(&objects::crd("argoproj.io", "v1alpha1", kind));
        }
        cluster.ensure_namespace("argocd");
        cluster.admin().create(&objects::project("default")).ok();
        Self {
            cluster: cluster.clone(),
        }
    }

    /// The manifest that [`PlayedArgoCd::create_app`] would create.
    pub fn application(name: &str) -> Value {
        objects::application(name, REPO_URL)
    }

    /// Creates the namespace `name` and an Application that lists `resources` as Synced. [`Self::sync`] writes them.
    ///
    /// driftgate learns of Applications through a watch. Create them before it starts, and no write can outrun that.
    #[track_caller]
    pub fn create_app(&self, name: &str, resources: &[&Value]) {
        self.cluster.ensure_namespace(name);
        self.cluster.admin().create(&Self::application(name)).ok();
        self.report(name, resources, &[]);
    }

    #[track_caller]
    pub fn app(&self, name: &str) -> Value {
        self.cluster.admin().get(&application_path(name))
    }

    /// Writes one of an app's objects as a sync does, tracking annotation included, and returns what was stored.
    #[track_caller]
    pub fn sync(&self, app: &str, manifest: &Value, how: Apply) -> Value {
        let manifest = Self::tracked(app, manifest);
        match how {
            Apply::ServerSide => self.cluster.client(User::ArgoCd).apply(&manifest).ok(),
            Apply::ClientSide => {
                // Argo CD links kubectl's apply, so kubectl sends the very same patch.
                let args = ["apply", "--field-manager=argocd-controller", "--validate=false"];
                self.cluster.kubectl_with(User::ArgoCd, &args, &manifest).ok();
                self.cluster.admin().get(&manifest)
            }
        }
    }

    /// The manifest with the annotation that ties it to `app`. Like Argo CD, this leaves CRDs unmarked.
    pub fn tracked(app: &str, manifest: &Value) -> Value {
        let mut manifest = manifest.clone();
        let [group, _, kind, namespace, name] = coordinates(&manifest);
        if kind != "CustomResourceDefinition" {
            // An object without a namespace is tracked under the app's destination.
            let namespace = if namespace.is_empty() { app } else { namespace };
            let id = format!("{app}:{group}/{kind}:{namespace}/{name}");
            manifest["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"] = id.into();
        }
        manifest
    }

    /// Ends a comparison: lists the app's resources in its status, and takes off any request for a refresh.
    #[track_caller]
    pub fn report(&self, app: &str, synced: &[&Value], out_of_sync: &[&Value]) {
        let synced_rows = synced.iter().map(|object| resource_status(object, "Synced"));
        let rows: Vec<_> = synced_rows
            .chain(out_of_sync.iter().map(|it| resource_status(it, "OutOfSync")))
            .collect();
        let patch = json!({
            "metadata": {"annotations": {REFRESH: null}},
            "status": {
                "sync": {"status": if out_of_sync.is_empty() { "Synced" } else { "OutOfSync" }, "revision": REVISION},
                "health": {"status": "Healthy"},
                "resources": rows,
                "reconciledAt": jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            },
        });
        let controller = self
            .cluster
            .client(User::ArgoCd)
            .manager("argocd-application-controller");
        controller.merge(&application_path(app), &patch).ok();
    }

    #[track_caller]
    pub fn is_refresh_requested(&self, app: &str) -> bool {
        self.app(app)["metadata"]["annotations"][REFRESH].is_string()
    }

    /// One pass of the ApplicationSet controller over a set whose template gives `desired`. Returns the Application.
    ///
    /// As in Argo CD 3, an update is a merge patch without a lock, and is sent only if something differs.
    #[track_caller]
    pub fn generate(&self, desired: &Value) -> Value {
        let set = self.cluster.admin().apply(&objects::application_set(desired)).ok();
        let controller = self.cluster.client(User::ApplicationSetController);
        let Some(live) = controller.find(desired) else {
            let mut child = desired.clone();
            child["metadata"]["ownerReferences"] = owned_by(&set);
            return controller.create(&child).ok();
        };
        match merge_patch(&templated_part(&live), &templated_part(desired)) {
            Some(patch) => controller.merge(desired, &patch).ok(),
            None => live,
        }
    }

    /// Creates an ApplicationSet with these apps, each of which lists one ConfigMap. Returns the set.
    #[track_caller]
    pub fn generate_set(&self, name: &str, apps: &[&str]) -> Value {
        let set = objects::application_set(&Self::application(name));
        let set = self.cluster.admin().create(&set).ok();
        for app in apps {
            let mut child = Self::application(app);
            child["metadata"]["ownerReferences"] = owned_by(&set);
            child["metadata"]["finalizers"] = json!(["resources-finalizer.argocd.argoproj.io"]);
            self.cluster.client(User::ApplicationSetController).create(&child).ok();
            self.report(app, &[&objects::config_map(app, "settings", &[])], &[]);
        }
        set
    }

    /// Image Updater's write: the whole Application put back with `edit` made to its `spec`, again on a conflict.
    ///
    /// It needs no played Argo CD, so it can also stand in for Image Updater beside a real one.
    #[track_caller]
    pub fn update_image(cluster: &Cluster, app: &str, edit: impl Fn(&mut Value)) {
        let updater = cluster.client(User::ImageUpdater);
        until("the updater's write to meet no conflict", || {
            let mut application = updater.get(&application_path(app));
            edit(&mut application["spec"]);
            Some(updater.put(&application))
                .filter(|reply| reply.status != 409)
                .map(Reply::ok)
                .is_some()
        });
    }
}

fn owned_by(set: &Value) -> Value {
    json!([{
        "apiVersion": set["apiVersion"],
        "kind": set["kind"],
        "name": set["metadata"]["name"],
        "uid": set["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    }])
}

/// Group, version, kind, namespace and name; empty where there is none.
fn coordinates(object: &Value) -> [&str; 5] {
    let api_version = required(object, "/apiVersion");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    [
        group,
        version,
        required(object, "/kind"),
        namespace,
        required(object, "/metadata/name"),
    ]
}

/// A row of `status.resources`, which omits empty fields.
fn resource_status(object: &Value, status: &str) -> Value {
    let fields = ["group", "version", "kind", "namespace", "name"]
        .into_iter()
        .zip(coordinates(object));
    fields
        .filter(|(_, value)| !value.is_empty())
        .chain([("status", status)])
        .collect()
}

/// The part of an Application that the ApplicationSet controller overwrites.
fn templated_part(application: &Value) -> Value {
    let metadata = &application["metadata"];
    let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
    annotations.remove(REFRESH);
    json!({"metadata": {"labels": metadata["labels"], "annotations": annotations}, "spec": application["spec"]})
}

/// The JSON merge patch that turns `from` into `to`, if they differ.
fn merge_patch(from: &Value, to: &Value) -> Option<Value> {
    if from == to {
        return None;
    }
    let (Some(old), Some(new)) = (from.as_object(), to.as_object()) else {
        return Some(to.clone());
    };
    let keys = old.keys().chain(new.keys());
    let patch: Map<_, _> = keys
        .filter_map(|key| Some((key.clone(), merge_patch(&from[key], &to[key])?)))
        .collect();
    Some(patch.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_patch_holds_only_the_difference() {
        let from = json!({"same": 1, "gone": 2, "map": {"same": 1, "list": [1, 2]}});
        let to = json!({"same": 1, "new": 3, "map": {"same": 1, "list": [1]}});
        assert_eq!(
            merge_patch(&from, &to),
            Some(json!({"gone": null, "new": 3, "map": {"list": [1]}}))
        );
        assert_eq!(merge_patch(&to, &to), None);
    }
}
