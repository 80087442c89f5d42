//! Whether driftgate's idea of Argo CD matches the one that runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::{Finding, Installation};
use crate::argocd::{Application, ImageUpdater, Listed, Settings, Snapshot, SyncStatus, TrackingMethod, Writer, names};
use crate::cli::apps::argocd_cm;
use crate::cli::kinds::Urls;
use crate::cluster::Api;
use crate::cures::overrides::{PARENT_LINE, parent_to_annotate};
use crate::entry::Entry;
use crate::fields::{DigestKey, Object};
use crate::web::api::HISTORY;

/// How many objects are read to see that they carry the expected mark.
const SAMPLES: usize = 5;
const MAX_LISTED: usize = 10;

pub(super) async fn check(patient: &Installation) -> Result<Vec<Finding>> {
    let Installation { api, config, .. } = patient;
    if config.is_spoke() {
        return Ok(Vec::from_iter(patient.status().map(|status| {
            deploying(patient, status.applications, status.applications_here)
        })));
    }
    let mut snapshot = Snapshot::new(Arc::new(config.clone()), DigestKey(Default::default()));
    let (mut children, mut elsewhere) = (Vec::new(), BTreeSet::new());
    let add = |text: &str| match serde_json::from_str::<Application>(text) {
        Ok(app) if app.is_ours(config) => {
            snapshot.apps.insert(Arc::new(app));
            children.push(text.to_owned());
        }
        Ok(app) => drop(elsewhere.insert(app.id.namespace().to_owned())),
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
    let mut findings = vec![deploying(patient, snapshot.apps.count(), here)];
    if !elsewhere.is_empty() {
        let message = format!(
            "driftgate ignores the Applications in {}",
            Vec::from_iter(elsewhere).join(", ")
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

fn deploying(patient: &Installation, all: usize, here: usize) -> Finding {
    let message = format!(
        "{here} of {all} Applications deploy to this cluster, known as {}",
        patient.config.cluster
    );
    if here == 0 && (all > 0 || patient.config.is_spoke()) {
        return Finding::warning(
            message,
            "add the name and server URL that their destinations use to clusterAliases",
        );
    }
    Finding::ok(message)
}

/// Reads a few Synced objects, and sees whether driftgate would find their app.
async fn tracking(api: &Api, snapshot: &Snapshot) -> Option<Finding> {
    let is_sample = |it: &Listed| {
        it.status == SyncStatus::Synced && !matches!(it.key.kind, "Secret" | "CustomResourceDefinition" | "Endpoints")
    };
    let apps = snapshot.apps.iter().filter(|app| app.deploys_here(&snapshot.config));
    let (urls, mut read) = (Urls::default(), 0);
    for (app, listed) in apps
        .filter_map(|app| Some((app, app.resources.iter().find(is_sample)?)))
        .take(SAMPLES)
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
    (read > 0).then(|| {
        Finding::ok(format!(
            "the tracking method fits the objects that were sampled ({read})"
        ))
    })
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

/// Compares the trusted usernames with the accounts that Argo CD's workloads run as, and with who has been syncing.
pub(super) async fn identity(patient: &Installation) -> Result<Vec<Finding>> {
    let Installation { api, config, .. } = patient;
    let (namespace, writers) = (&config.argocd_namespace, &config.writers);
    let roles = [
        ("application-controller", &writers.argocd, "writers.argocd"),
        (
            "applicationset-controller",
            &writers.application_set,
            "writers.applicationSet",
        ),
        ("image-updater", &writers.updaters, "writers.updaters"),
    ];
    let (mut unknown_uids, mut known) = (BTreeSet::new(), 0);
    let mut examine = |text: &str| {
        let workload: Value = serde_json::from_str(text).unwrap_or_default();
        let field = |pointer| workload.pointer(pointer).and_then(Value::as_str);
        let account = field("/spec/template/spec/serviceAccountName").unwrap_or("default");
        let (name, user) = (
            field("/metadata/name").unwrap_or_default(),
            format!("system:serviceaccount:{namespace}:{account}"),
        );
        match roles.iter().find(|(role, ..)| name.contains(role)) {
            Some((_, trusted, _)) if trusted.matches(&user) => known += 1,
            Some((.., key)) => drop(unknown_uids.insert((format!("{name} runs as"), user, *key))),
            None => {}
        }
    };
    for kind in ["statefulsets", "deployments"]
        .into_iter()
        .filter(|_| !config.is_spoke())
    {
        api.list(&format!("/apis/apps/v1/namespaces/{namespace}/{kind}"), &mut examine)
            .await?;
    }
    if let Ok((server, _)) = &patient.server {
        let recent: Vec<Entry> = server.get(&format!("{HISTORY}?limit=200")).await.unwrap_or_default();
        let syncs = recent
            .into_iter()
            .filter(|it| it.cluster == config.cluster && it.manager.as_deref() == Some(names::SYNC_MANAGER));
        // `argocd-manager` lives in kube-system, and so passes for a system controller.
        let untrusted = syncs
            .filter(|it| matches!(it.writer, Some(Writer::Other | Writer::System)))
            .filter_map(|it| it.user);
        let untrusted = untrusted.filter(|user| !writers.argocd.matches(user));
        unknown_uids.extend(untrusted.map(|user| {
            (
                "a write that looks like a sync came from".to_owned(),
                user,
                "writers.argocd",
            )
        }));
    }
    let finding = |(what, user, key)| {
        Finding::warning(
            format!("{what} {user}, which driftgate does not know as that controller"),
            format!("if that is right, add it to {key}"),
        )
    };
    if unknown_uids.is_empty() && known > 0 {
        return Ok(vec![Finding::ok(
            "Argo CD's controllers run as the users that driftgate trusts",
        )]);
    }
    Ok(unknown_uids.into_iter().take(MAX_LISTED).map(finding).collect())
}
