//! Reading Argo CD's objects with the caller's credentials.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;

use super::output::warn;
use crate::argocd::{AppId, Application, names};
use crate::cluster::{Api, application_path};
use crate::config::Config;

/// The data of `argocd-cm`, if there is one.
pub async fn argocd_cm(hub: &Api, config: &Config) -> Result<Option<BTreeMap<String, String>>> {
    let path = format!("/api/v1/namespaces/{}/configmaps/argocd-cm", config.argocd_namespace);
    Ok(hub
        .get_as::<ConfigMap>(&path)
        .await?
        .map(|map| map.data.unwrap_or_default()))
}

pub async fn get(hub: &Api, id: &AppId) -> Result<Application> {
    match hub.get_as(&application_path(id)).await? {
        Some(app) => Ok(app),
        None => Err(missing(hub, id).await),
    }
}

pub async fn get_text(hub: &Api, id: &AppId) -> Result<String> {
    match hub.get(&application_path(id)).await? {
        Some(text) => Ok(text),
        None => Err(missing(hub, id).await),
    }
}

async fn missing(hub: &Api, id: &AppId) -> anyhow::Error {
    if hub
        .serves(names::GROUP, "v1alpha1", "Application")
        .await
        .unwrap_or(true)
    {
        anyhow!("there is no Application {id}: outside Argo CD's namespace, name it as NAMESPACE/NAME")
    } else {
        anyhow!(
            "this cluster has no Applications: use the kubeconfig of the hub, the one that Argo CD runs in. \
            Only `repair` runs on a spoke, with --argocd-kubeconfig and --cluster"
        )
    }
}

/// Somebody who may not list the whole cluster's Applications still gets those in Argo CD's namespace.
/// False if the cluster has no such kind.
pub async fn list(hub: &Api, config: &Config, mut visit: impl FnMut(&str)) -> Result<bool> {
    let root = format!("/apis/{}/v1alpha1", names::GROUP);
    let namespace = &config.argocd_namespace;
    Ok(match hub.list(&format!("{root}/applications"), &mut visit).await {
        Err(error) if error.code() == Some(403) => {
            warn(&format!(
                "you may not list every namespace, so this is {namespace} alone"
            ));
            hub.list(&format!("{root}/namespaces/{namespace}/applications"), visit)
                .await?
        }
        other => other?,
    })
}
