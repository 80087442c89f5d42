//! `driftgate overrides` and `driftgate release`. Both need only the Kubernetes API.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};

use super::output::{plain, shown, table, warn};
use super::{Global, apps, request};
use crate::argocd::{AppId, names};
use crate::cluster::Api;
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
    let before = apps::get_text(&api, &id).await?;
    let mut released = read(&before, &config)?;
    let mut lifted = overrides::list_restrictions(&parse(&before)?, &config);
    let restricted = lifted.iter().flat_map(|restriction| restriction.values.keys());
    let known: BTreeSet<_> = released
        .iter()
        .map(|kept| &kept.key)
        .chain(restricted)
        .cloned()
        .collect();
    let known: Vec<_> = known.into_iter().collect();
    let keys = args.key.as_deref().unwrap_or("*");
    let wanted = Globs::of([keys]);
    released.retain(|kept| wanted.matches(&kept.key));
    lifted.retain(|restriction| restriction.values.keys().any(|key| wanted.matches(key)));
    if released.is_empty() && lifted.is_empty() && args.key.is_some() {
        bail!(
            "{id} has no override of {keys}. It has: {}",
            if known.is_empty() {
                "none".into()
            } else {
                known.join(", ")
            }
        );
    }
    let mut text = String::new();
    if released.is_empty() && lifted.is_empty() {
        text = format!("{} has no overrides.\n", plain(id.as_str()));
    } else {
        let after = request::send(&api, &serde_json::from_str(&before)?, names::RELEASE, keys).await?;
        let is_kept = |kept: &Listed| {
            released
                .iter()
                .any(|it| (&it.source, &it.key) == (&kept.source, &kept.key))
        };
        ensure!(!read(&after.text, &config)?.iter().any(is_kept), request::NOT_ALLOWED);
        for restriction in &lifted {
            let _ = writeln!(text, "No longer so: {}.", plain(&restriction.description()));
        }
        if !released.is_empty() {
            text += &outcome(&released, &parse(&before)?, &parse(&after.text)?, &id);
        }
    }
    global.output.print(&released, |_| text)?;
    Ok(ExitCode::SUCCESS)
}

/// Where no template's value is known, the webhook has nothing to put back.
fn outcome(released: &[Listed], before: &Object, after: &Object, id: &AppId) -> String {
    let stays = |kept: &&Listed| {
        let [before, after] = [before, after].map(|app| overrides::live_value(app, &kept.source, kept.tool, &kept.key));
        !kept.template_known && before == after
    };
    let staying: Vec<_> = released.iter().filter(stays).map(|kept| kept.key.as_str()).collect();
    let summary = if staying.is_empty() {
        "Released. The template applies until an updater writes again.".into()
    } else {
        format!(
            "No longer kept, but {} still has its value, since no other is known. An owner's next write replaces it. \
             Otherwise remove it with `argocd app unset {id}`.",
            staying.join(", ")
        )
    };
    format!("{}\n{}", plain(&summary), rows(released))
}

fn parse(app: &str) -> anyhow::Result<Object<'_>> {
    Object::parse(app)
        .ok()
        .context("the API server sent something that is not an Application")
}

fn read(app: &str, config: &Config) -> anyhow::Result<Vec<Listed>> {
    let app = parse(app)?;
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
