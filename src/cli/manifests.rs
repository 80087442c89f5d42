//! `driftgate manifests`: the webhook configurations, for an admin who registers them by hand.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::flags::read_text;
use super::output::warn;
use super::{Global, ServerFlags, apps};
use crate::argocd::{Project, Settings, names};
use crate::cluster::Api;
use crate::config::Config;
use crate::webhook::certs;
use crate::webhook::registration::{Kind, Manifests, Switch, Tracking};

#[derive(clap::Args)]
#[command(after_help = "Give it the server's own settings. Examples:
  driftgate manifests --config driftgate.yaml | kubectl apply -f -
  driftgate manifests --offline --tls-ca ca.crt > webhooks.yaml")]
pub struct Args {
    /// Read neither the CA nor Argo CD's settings from the cluster
    #[arg(long)]
    offline: bool,
    #[command(flatten)]
    flags: ServerFlags,
}

pub async fn run(global: &Global, args: Args) -> Result<ExitCode> {
    let config = args.flags.config(global)?;
    let api = if args.offline {
        None
    } else {
        or_warn(global.api().await, "working offline")
    };
    let ca_bundle = match (&config.tls_ca, &api) {
        (Some(path), _) => Some(certs::only_certificates(&read_text(path)?)),
        (None, Some(api)) if config.tls_cert.is_none() => or_warn(own_ca(api, &config).await, "found no CA"),
        _ => None,
    };
    if ca_bundle.is_none() {
        warn("there is no caBundle: give --tls-ca, or have one injected");
    }
    let tracking = match api {
        Some(api) => or_warn(tracking(&api, &config).await, "assuming Argo CD's default settings"),
        None => None,
    };
    let tracking = tracking.unwrap_or_else(|| Tracking::new(&Settings::default(), []));
    let manifests = Manifests {
        config: &config,
        tracking: &tracking,
        ca_bundle: ca_bundle.as_deref(),
    };
    let items = Kind::ALL.map(|kind| manifests.render(kind, Switch::On));
    let yaml = items
        .iter()
        .map(serde_saphyr::to_string)
        .collect::<Result<Vec<_>, _>>()?
        .join("---\n");
    global
        .output
        .print(&json!({"apiVersion": "v1", "kind": "List", "items": items}), |_| yaml)?;
    Ok(ExitCode::SUCCESS)
}

fn or_warn<T>(result: Result<T>, consequence: &str) -> Option<T> {
    result
        .inspect_err(|error| warn(&format!("{consequence}: {error:#}")))
        .ok()
}

async fn own_ca(api: &Api, config: &Config) -> Result<String> {
    let path = format!(
        "/api/v1/namespaces/{}/secrets/{}",
        config.namespace,
        certs::secret_name(config)
    );
    let secret: Secret = api
        .get_as(&path)
        .await?
        .context("driftgate issues one when it first starts")?;
    Ok(certs::pems_of(&secret).ca)
}

async fn tracking(local: &Api, config: &Config) -> Result<Tracking> {
    let hub = local.hub(config).await?;
    let settings = Settings::from_data(&apps::argocd_cm(&hub, config).await?.unwrap_or_default());
    let project = |text: &str| Project::deserialize(serde_json::from_str::<Value>(text).ok()?.get("spec")?).ok();
    let path = format!(
        "/apis/{}/v1alpha1/namespaces/{}/appprojects",
        names::GROUP,
        config.argocd_namespace
    );
    let mut projects = Vec::new();
    hub.list(&path, |text| projects.extend(project(text))).await?;
    Ok(Tracking::new(&settings, &projects))
}
