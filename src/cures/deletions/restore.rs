//! What to do about each object that a deletion took, and the manifest that brings it back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::argocd::{AppId, Application, names};
use crate::entry::redact::HIDDEN;
use crate::entry::{Entry, ObjectRef};
use crate::fields::Path;

/// What holds or is needed by other objects comes before them. Kinds that are not listed come last.
const ORDER: [&str; 14] = [
    "Namespace",
    "CustomResourceDefinition",
    "AppProject",
    "ApplicationSet",
    "Application",
    "ServiceAccount",
    "ClusterRole",
    "Role",
    "ClusterRoleBinding",
    "RoleBinding",
    "Secret",
    "ConfigMap",
    "PersistentVolumeClaim",
    "Service",
];

/// Why an object is not created.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Omission {
    #[error("Argo CD is about to recreate it")]
    ArgoCd,
    #[error("its owner makes it")]
    Owner,
    #[error("the ledger hides some of its values: sync its app, or use a backup")]
    Redacted,
    #[error("it went with its CRD, so the ledger never saw it: sync its app")]
    Unseen,
    #[error("it would run again: sync its app if that is meant")]
    WouldRun,
    #[error("its storage may have gone with it: use a backup")]
    Volume,
}

impl Omission {
    /// Whether the object comes back all the same.
    pub fn is_recreated(self) -> bool {
        matches!(self, Self::ArgoCd | Self::Owner)
    }
}

pub fn rank(object: &ObjectRef) -> usize {
    ORDER
        .iter()
        .position(|kind| *kind == object.kind)
        .unwrap_or(ORDER.len())
}

/// Decides in the order of [`rank`], since a set or an app that comes back recreates what it had.
#[derive(Default)]
pub struct Planner {
    /// The uids that the deleted sets had, if they are back or about to be.
    sets: BTreeSet<String>,
    /// Deleted apps with auto-sync that are about to be back.
    syncing_apps: BTreeSet<AppId>,
}

impl Planner {
    /// The manifest to create. `app` is the live Application that manages the object, if there is one.
    pub fn plan(&self, entry: &Entry, app: Option<&Application>) -> Result<Value, Omission> {
        let manifest = manifest(entry);
        // Other objects cannot be created before these, so nothing waits for Argo CD.
        let is_needed_first = ["Namespace", "CustomResourceDefinition"].contains(&&*entry.object.kind);
        if is_needed_first && manifest.is_ok() {
            return manifest;
        }
        if self.is_synced_back(entry, app) {
            return Err(Omission::ArgoCd);
        }
        let owners = entry
            .last_state
            .as_ref()
            .and_then(|state| state.pointer("/metadata/ownerReferences"));
        let makes_it = |owner: &Value| match owner["uid"].as_str() {
            Some(uid) if owner["kind"] == "ApplicationSet" => self.sets.contains(uid),
            _ => owner["controller"] == true,
        };
        if owners
            .and_then(Value::as_array)
            .is_some_and(|owners| owners.iter().any(makes_it))
        {
            return Err(Omission::Owner);
        }
        manifest
    }

    /// Takes note that the entry's object exists, or is about to.
    pub fn note_back(&mut self, entry: &Entry) {
        let Some(state) = &entry.last_state else { return };
        if entry.object.is_application() {
            let app = Application::deserialize(state).ok();
            self.syncing_apps
                .extend(app.filter(|app| app.automated.is_some()).map(|app| app.id));
        } else if (&*entry.object.group, &*entry.object.kind) == (names::GROUP, "ApplicationSet") {
            self.sets.extend(
                state
                    .pointer("/metadata/uid")
                    .and_then(Value::as_str)
                    .map(str::to_owned),
            );
        }
    }

    fn is_synced_back(&self, entry: &Entry, app: Option<&Application>) -> bool {
        let Some(app) = app else {
            return entry.app.as_ref().is_some_and(|app| self.syncing_apps.contains(app));
        };
        let is_declared = app
            .resources
            .get(entry.object.key())
            .is_some_and(|listed| !listed.requires_pruning);
        // A new app syncs once, even without self-heal.
        let is_new = app.state.is_none() && app.reconciled_at.is_none();
        let will_sync = app.self_heals() || app.state.is_none() || app.running().is_some();
        app.automated.is_some() && app.is_reconciled() && (is_new || (is_declared && will_sync))
    }
}

/// What to know about an object that is created.
pub fn caveat(entry: &Entry, app: Option<&Application>) -> Option<&'static str> {
    let is_undeclared = |app: &Application| {
        let is_itself = ObjectRef::application(&app.id) == entry.object;
        app.reconciled_at.is_some() && !is_itself && app.resources.get(entry.object.key()).is_none()
    };
    if entry.object.kind == "PersistentVolumeClaim" && entry.last_state.as_ref().is_some_and(names_its_volume) {
        Some("it asks for the same volume, which binds only once its `claimRef` is cleared")
    } else if entry.object.kind == "PersistentVolumeClaim" {
        Some("it gets a new, empty volume")
    } else if entry.writer.is_some_and(crate::argocd::Writer::sends_git) && app.is_some_and(is_undeclared) {
        Some("git no longer declares it, so the next sync may prune it again")
    } else {
        None
    }
}

fn manifest(entry: &Entry) -> Result<Value, Omission> {
    let mut manifest = entry.last_state.clone().ok_or(Omission::Unseen)?;
    let is_hook = [names::HOOK, names::HELM_HOOK]
        .iter()
        .any(|key| Path::annotation(key).get(&manifest).is_some());
    match (&*entry.object.group, &*entry.object.kind) {
        _ if is_hook => return Err(Omission::WouldRun),
        ("batch", "Job") | ("", "Pod") => return Err(Omission::WouldRun),
        ("", "PersistentVolume") => return Err(Omission::Volume),
        _ => {}
    }
    for path in assigned_paths(&entry.object, &manifest) {
        path.remove(&mut manifest);
    }
    if manifest.to_string().contains(HIDDEN) {
        return Err(Omission::Redacted);
    }
    Ok(manifest)
}

/// Whether the claim's writer chose its volume, and not Kubernetes.
fn names_its_volume(claim: &Value) -> bool {
    claim.pointer("/spec/volumeName").is_some()
        && Path::annotation("pv.kubernetes.io/bound-by-controller")
            .get(claim)
            .is_none()
}

/// What the cluster gave the deleted object, and would refuse or misread in a new one.
fn assigned_paths(object: &ObjectRef, manifest: &Value) -> Vec<Path> {
    let mut paths = vec![Path::of(["metadata", "uid"]), Path::of(["metadata", "ownerReferences"])];
    let annotations = manifest.pointer("/metadata/annotations").and_then(Value::as_object);
    let is_assigned = |key: &&String| {
        let is_note = [names::UNLOCKED, names::PAUSED, names::OVERRIDES].contains(&key.as_str());
        let is_binding = key.starts_with("pv.kubernetes.io/") || *key == "volume.kubernetes.io/selected-node";
        names::is_bookkeeping(key) || is_note || is_binding
    };
    let keys = annotations.into_iter().flat_map(serde_json::Map::keys);
    paths.extend(keys.filter(is_assigned).map(|key| Path::annotation(key)));
    let in_spec = |field| Path::of(["spec", field]);
    match (&*object.group, &*object.kind) {
        ("", "Service")
            if manifest
                .pointer("/spec/clusterIP")
                .is_none_or(|address| address != "None") =>
        {
            paths.extend(["clusterIP", "clusterIPs"].map(in_spec));
        }
        ("", "PersistentVolumeClaim") if !names_its_volume(manifest) => paths.push(in_spec("volumeName")),
        (names::GROUP, "Application") => paths.push(Path::of(["operation"])),
        _ => {}
    }
    paths
}
