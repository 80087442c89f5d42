//! `driftgate overrides` and `driftgate release`. Both need only the Kubernetes API.

use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use serde_json::json;

use super::output::{plain, shown, table, warn};
use super::{Global, apps};
use crate::argocd::{AppId, names};
use crate::cluster::{Api, Patch, application_path};
use crate::config::{Config, Globs};
use crate::cures::overrides::{self, Listed};
use crate::fields::Object;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate overrides
  driftgate overrides team-a/shop -o json")]
pub struct ListArgs {
    /// NAME or NAMESPACE/NAME [default: every app]
    app: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate release shop
  driftgate release shop image.tag")]
pub struct ReleaseArgs {
    /// NAME or NAMESPACE/NAME
    app: String,
    /// A key that `driftgate overrides` lists [default: all of them]
    key: Option<String>,
}

pub async fn list(global: &Global, args: ListArgs) -> anyhow::Result<ExitCode> {
    let config = global.config()?;
    let api = global.api().await?;
    let listed = match args.app {
        Some(app) => read(
            &apps::get_text(&api, &AppId::parse(&app, &config.argocd_namespace)).await?,
            &config,
        )?,
        None => of_every_app(&api, &config).await?,
    };
    global.output.print(&listed, |listed| {
        if listed.is_empty() {
            "No overrides.\n".into()
        } else {
            rows(listed)
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn of_every_app(api: &Api, config: &Config) -> anyhow::Result<Vec<Listed>> {
    let mut listed = Vec::new();
    let add = |app: &str| match read(app, config) {
        Ok(more) => listed.extend(more),
        Err(error) => warn(&format!("{error:#}")),
    };
    let found = apps::list(api, config, add).await;
    ensure!(
        found?,
        "this cluster has no Applications: use the kubeconfig of the one that Argo CD runs in"
    );
    Ok(listed)
}

pub async fn release(global: &Global, args: ReleaseArgs) -> anyhow::Result<ExitCode> {
    let config = global.config()?;
    let api = global.api().await?;
    let id = AppId::parse(&args.app, &config.argocd_namespace);
    let mut released = read(&apps::get_text(&api, &id).await?, &config)?;
    let known: Vec<_> = released.iter().map(|kept| kept.key.clone()).collect();
    let keys = args.key.as_deref().unwrap_or("*");
    let wanted = Globs::of([keys]);
    released.retain(|kept| wanted.matches(&kept.key));
    if released.is_empty() && args.key.is_some() {
        bail!(
            "{id} has no override of {keys}. It has: {}",
            if known.is_empty() {
                "none".into()
            } else {
                known.join(", ")
            }
        );
    }
    if !released.is_empty() {
        request_release(&api, &id, keys).await?;
    }
    global.output.print(&released, |released| match &released[..] {
        [] => format!("{} has no overrides.\n", plain(id.as_str())),
        _ => format!(
            "Released. The template applies until an updater writes again.\n{}",
            rows(released)
        ),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// The webhook consumes the annotation. If it is stored instead, the webhook was not called.
async fn request_release(api: &Api, id: &AppId, keys: &str) -> anyhow::Result<()> {
    let path = application_path(id);
    let annotation = |value: Option<&str>| json!({"metadata": {"annotations": {names::RELEASE: value}}});
    let stored = api.patch(&path, Patch::Merge, &annotation(Some(keys))).await?;
    if Object::parse(&stored).is_ok_and(|app| app.annotation(names::RELEASE).is_some()) {
        api.patch(&path, Patch::Merge, &annotation(None)).await?;
        bail!("the webhook did not see the request, so nothing was released: run `driftgate doctor`");
    }
    Ok(())
}

fn read(app: &str, config: &Config) -> anyhow::Result<Vec<Listed>> {
    let app = Object::parse(app)
        .ok()
        .context("the API server sent something that is not an Application")?;
    overrides::list(&app, config).with_context(|| AppId::new(&app.meta.namespace, &app.meta.name))
}

pub(super) fn rows(listed: &[Listed]) -> String {
    let row = |kept: &Listed| {
        let template = match (kept.template.is_null(), kept.template_known) {
            (false, _) => shown(&kept.template),
            (true, true) => "(none)".into(),
            (true, false) => "(not yet known)".into(),
        };
        [
            kept.app.to_string(),
            kept.key.clone(),
            shown(&kept.live),
            template,
            kept.by.clone(),
            format!("{:.0}", kept.at),
        ]
    };
    table(["APP", "KEY", "LIVE", "TEMPLATE", "BY", "AT"], listed.iter().map(row))
}
