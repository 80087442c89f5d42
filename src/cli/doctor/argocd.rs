//! Whether driftgate's idea of Argo CD matches the one that runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::finding::Finding;
use super::installation::Installation;
use crate::argocd::{Application, ImageUpdater, Listed, Settings, Snapshot, SyncStatus, TrackingMethod, Writer, names};
use crate::cli::apps::argocd_cm;
use crate::cluster::Api;
use crate::cluster::kinds::Urls;
use crate::cures::overrides::{PARENT_LINE, parent_to_annotate};
use crate::entry::Entry;
use crate::fields::{DigestKey, Object};
use crate::web::api::HISTORY;

/// How many objects are read to see that they carry the expected mark.
const MAX_SAMPLES: usize = 5;
const MAX_LISTED: usize = 10;

pub(super) async fn check(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation { api, config, .. } = installation;
    if config.is_spoke() {
        return Ok(Vec::from_iter(installation.status().map(|status| {
            deploying(installation, status.applications, status.applications_here)
        })));
    }
    let mut snapshot = Snapshot::new(Arc::clone(&config.base), DigestKey(Default::default()));
    let mut children = Vec::new();
    let mut ignored_namespaces = BTreeSet::new();
    let add = |text: &str| match serde_json::from_str::<Application>(text) {
        Ok(app) if app.is_ours(config) => {
            snapshot.apps.insert(Arc::new(app));
            children.push(text.to_owned());
        }
        Ok(app) => drop(ignored_namespaces.insert(app.id.namespace().to_owned())),
        Err(_) => {}
    };
    if !api
        .list(&format!("/apis/{}/v1alpha1/applications", names::GROUP), add)
        .await?
    {
        let fix = "install Argo CD. If it runs in another cluster, make this one a spoke: see docs/hub-and-spokes.md";
        return Ok(vec![Finding::warning("this cluster has no Application CRD", fix)]);
    }
    let here = snapshot.apps.iter().filter(|app| app.deploys_here(config)).count();
    let mut findings = vec![deploying(installation, snapshot.apps.count(), here)];
    if !ignored_namespaces.is_empty() {
        let message = format!(
            "driftgate ignores the Applications in {}",
            Vec::from_iter(ignored_namespaces).join(", ")
        );
        findings.push(Finding::warning(
            message,
            "if this Argo CD runs them, add those to argocd.applicationNamespaces",
        ));
    }
    match argocd_cm(api, config).await? {
        Some(data) => snapshot.settings = Settings::from_data(&data),
        None => findings.push(Finding::warning(
            format!(
                "there is no argocd-cm in {}, so driftgate assumes Argo CD's defaults",
                config.argocd_namespace
            ),
            "set argocd.namespace, or --argocd-namespace, to where Argo CD runs",
        )),
    }
    findings.extend(tracking(api, &snapshot).await);
    findings.extend(parents(api, snapshot, &children).await?);
    Ok(findings)
}

fn deploying(installation: &Installation, all: usize, here: usize) -> Finding {
    let message = format!(
        "{here} of {all} Applications deploy to this cluster, known as {}",
        installation.config.cluster
    );
    if here == 0 && (all > 0 || installation.config.is_spoke()) {
        return Finding::warning(
            message,
            "add the name and server URL that their destinations use to clusterAliases",
        );
    }
    Finding::ok(message)
}

/// Reads a few Synced objects, and sees whether driftgate would find their app.
async fn tracking(api: &Api, snapshot: &Snapshot) -> Option<Finding> {
    let is_sample = |listed: &Listed| {
        listed.status == SyncStatus::Synced
            && !matches!(listed.key.kind, "Secret" | "CustomResourceDefinition" | "Endpoints")
    };
    let apps = snapshot.apps.iter().filter(|app| app.deploys_here(&snapshot.config));
    let urls = Urls::default();
    let mut read = 0;
    for (app, listed) in apps
        .filter_map(|app| Some((app, app.resources.iter().find(is_sample)?)))
        .take(MAX_SAMPLES)
    {
        let Ok(Some(url)) = urls.of(api, listed).await else {
            continue;
        };
        let Ok(Some(text)) = api.get(&url).await else { continue };
        let Some(object) = Object::parse(&text).ok().filter(|object| object.owners().is_empty()) else {
            continue;
        };
        read += 1;
        if snapshot.app_of(&object).is_none() {
            let expected = match snapshot.settings.tracking {
                TrackingMethod::Label => format!("the label {}", snapshot.settings.instance_label),
                TrackingMethod::Unnamed => {
                    format!(
                        "a tracking annotation or the label {}",
                        snapshot.settings.instance_label
                    )
                }
                _ => "a tracking annotation of this installation".to_owned(),
            };
            return Some(Finding::warning(
                format!(
                    "{} {} of {} lacks {expected}, so its changes go unseen",
                    listed.key.kind, listed.key.name, app.id
                ),
                "make application.resourceTrackingMethod in argocd-cm say what Argo CD uses, then sync the app",
            ));
        }
    }
    if read == 0 {
        return None;
    }
    Some(Finding::ok(format!(
        "the tracking method fits the objects that were sampled ({read})"
    )))
}

/// A parent app that could not be Synced with an override in its child.
async fn parents(api: &Api, mut snapshot: Snapshot, children: &[String]) -> Result<Vec<Finding>> {
    let updater = |text: &str| {
        let object = Object::parse(text).ok()?;
        let spec: ImageUpdater = serde_json::from_value(object.field("spec")?.clone()).ok()?;
        Some(((object.meta.namespace.to_string(), object.meta.name.to_string()), spec))
    };
    let add = |text: &str| snapshot.updaters.extend(updater(text));
    api.list("/apis/argocd-image-updater.argoproj.io/v1alpha1/imageupdaters", add)
        .await?;
    let parent = |child: &String| parent_to_annotate(&Object::parse(child).ok()?, &snapshot);
    let finding = |parent| {
        let message = format!("{parent} undoes image updates in its child Applications");
        Finding::warning(message, format!("annotate it with {PARENT_LINE}"))
    };
    Ok(children
        .iter()
        .filter_map(parent)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .take(MAX_LISTED)
        .map(finding)
        .collect())
}

/// A user that acts as one of Argo CD's controllers, and that the settings do not list as it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UntrustedUser {
    /// How it was seen, as the beginning of a sentence.
    evidence: String,
    user: String,
    /// The setting that would list it.
    setting: &'static str,
}

/// Compares the trusted usernames with the accounts that Argo CD's workloads run as, and with who has been syncing.
pub(super) async fn identity(installation: &Installation) -> Result<Vec<Finding>> {
    let Installation { api, config, .. } = installation;
    let namespace = &config.argocd_namespace;
    let writers = &config.writers;
    let roles = [
        ("application-controller", &writers.argocd, "writers.argocd"),
        (
            "applicationset-controller",
            &writers.application_set,
            "writers.applicationSet",
        ),
        ("image-updater", &writers.updaters, "writers.updaters"),
    ];
    let mut untrusted_users = BTreeSet::new();
    let mut known = 0;
    let mut examine = |text: &str| {
        let workload: Value = serde_json::from_str(text).unwrap_or_default();
        let field = |pointer| workload.pointer(pointer).and_then(Value::as_str);
        let account = field("/spec/template/spec/serviceAccountName").unwrap_or("default");
        let name = field("/metadata/name").unwrap_or_default();
        let user = format!("system:serviceaccount:{namespace}:{account}");
        match roles.iter().find(|(role, ..)| name.contains(role)) {
            Some((_, trusted, _)) if trusted.matches(&user) => known += 1,
            Some((.., setting)) => {
                let evidence = format!("{name} runs as");
                untrusted_users.insert(UntrustedUser {
                    evidence,
                    user,
                    setting,
                });
            }
            None => {}
        }
    };
    if !config.is_spoke() {
        for kind in ["statefulsets", "deployments"] {
            api.list(&format!("/apis/apps/v1/namespaces/{namespace}/{kind}"), &mut examine)
                .await?;
        }
    }
    if let Ok((server, _)) = &installation.server {
        let recent: Vec<Entry> = server.get(&format!("{HISTORY}?limit=200")).await.unwrap_or_default();
        let syncs = recent
            .into_iter()
            .filter(|entry| entry.cluster == config.cluster && entry.manager.as_deref() == Some(names::SYNC_MANAGER));
        // `argocd-manager` lives in kube-system, and so passes for a system controller.
        let untrusted = syncs
            .filter(|it| matches!(it.writer, Some(Writer::Other | Writer::System)))
            .filter_map(|entry| entry.user);
        let untrusted = untrusted.filter(|user| !writers.argocd.matches(user));
        untrusted_users.extend(untrusted.map(|user| UntrustedUser {
            evidence: "a write that looks like a sync came from".to_owned(),
            user,
            setting: "writers.argocd",
        }));
    }
    let finding = |UntrustedUser {
                       evidence,
                       user,
                       setting,
                   }| {
        Finding::warning(
            format!("{evidence} {user}, which driftgate does not know as that controller"),
            format!("if that is right, add it to {setting}"),
        )
    };
    if untrusted_users.is_empty() && known > 0 {
        return Ok(vec![Finding::ok(
            "Argo CD's controllers run as the users that driftgate trusts",
        )]);
    }
    Ok(untrusted_users.into_iter().take(MAX_LISTED).map(finding).collect())
}
