//! `driftgate rollback` and `driftgate pin`. Both need only the right to patch the Application.

use std::fmt::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::output::{plain, shown};
use super::{Global, apps, request};
use crate::argocd::{AppId, Application, Image, names};
use crate::config::Period;
use crate::cures::overrides::{self, ListedRestriction, PinRequest, RollbackRequest};
use crate::cures::pause::Pause;
use crate::fields::{Object, Path};

const UPDATER_PREFIX: &str = "argocd-image-updater.argoproj.io/";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate rollback shop --reason 'INC-812: 1.4.0 leaks memory'
  driftgate rollback shop image.tag --reason 'INC-812: 1.4.0 leaks memory'")]
pub struct RollbackArgs {
    /// NAME or NAMESPACE/NAME
    app: String,
    /// A key that `driftgate overrides` lists [default: the one that changed last]
    key: Option<String>,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate pin shop image.tag=1.3.2 --reason 'change freeze' --for 3d
  driftgate pin shop registry.example.com/web=1.3.2 --reason 'INC-812'")]
pub struct PinArgs {
    /// NAME or NAMESPACE/NAME
    app: String,
    /// A key that an updater writes. For a Kustomize image, the value may be just its tag
    #[arg(value_name = "KEY=VALUE")]
    setting: String,
    /// How long, up to 7d [default: until `driftgate release`]
    #[arg(long = "for", value_name = "PERIOD")]
    period: Option<Period>,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
struct Report {
    app: AppId,
    /// Those that the command made.
    restrictions: Vec<ListedRestriction>,
}

pub async fn rollback(global: &Global, RollbackArgs { app, key, reason }: RollbackArgs) -> anyhow::Result<ExitCode> {
    let asked = json!(RollbackRequest { key, reason }).to_string();
    let key = RollbackRequest::read(&asked)
        .map_err(|why| anyhow::anyhow!("cannot roll back: {why}"))?
        .key;
    let config = global.config()?;
    let id = AppId::parse(&app, &config.argocd_namespace);
    let text = apps::get_text(&global.api().await?, &id).await?;
    let live = Object::parse(&text)
        .ok()
        .context("the API server sent no Application")?;
    let keys: Vec<_> = overrides::list(&live, &config)?
        .into_iter()
        .map(|kept| kept.key)
        .collect();
    ensure!(!keys.is_empty(), without_overrides(&id, &live));
    if let Some(key) = key.filter(|key| !key.contains(['*', '?']) && !keys.contains(key)) {
        bail!("{id} has no override of {key}. It has: {}", keys.join(", "));
    }
    restrict(global, id, names::ROLLBACK, &asked).await
}

pub async fn pin(
    global: &Global,
    PinArgs {
        app,
        setting,
        period,
        reason,
    }: PinArgs,
) -> anyhow::Result<ExitCode> {
    let (key, value) = setting
        .split_once('=')
        .context("give the key and its value, like image.tag=1.3.2")?;
    let asked = json!(PinRequest {
        key: key.trim().into(),
        value: value.trim().into(),
        period,
        reason
    })
    .to_string();
    PinRequest::read(&asked).map_err(|why| anyhow::anyhow!("cannot pin: {why}"))?;
    restrict(
        global,
        AppId::parse(&app, &global.config()?.argocd_namespace),
        names::PIN,
        &asked,
    )
    .await
}

async fn restrict(global: &Global, id: AppId, annotation: &str, asked: &str) -> anyhow::Result<ExitCode> {
    let config = global.config()?;
    let api = global.api().await?;
    let listed = |text: &str| {
        Object::parse(text)
            .map(|app| overrides::list_restrictions(&app, &config))
            .unwrap_or_default()
    };
    let before = apps::get_text(&api, &id).await?;
    let stored = request::send(&api, &serde_json::from_str(&before)?, annotation, asked).await?;
    let mut restrictions = listed(&stored.text);
    let earlier = listed(&before);
    restrictions.retain(|made| !earlier.iter().any(|earlier| earlier.is_same_as(made)));
    ensure!(!restrictions.is_empty(), request::NOT_ALLOWED);
    global
        .output
        .print(&Report { app: id, restrictions }, |report| text(report, &stored.app))?;
    Ok(ExitCode::SUCCESS)
}

fn text(Report { app, restrictions }: &Report, after: &Application) -> String {
    let mut lines = Vec::new();
    for restriction in restrictions {
        for (key, live) in &restriction.live {
            let value = if live.is_null() {
                "no longer set, so the manifests' own value applies".into()
            } else {
                format!("now {}", shown(live))
            };
            lines.push(format!("{key} of {app} is {value}."));
        }
        lines.push(format!("{}.", restriction.description()));
        let key = restriction.values.keys().next_back();
        lines.extend(
            key.map(|key| format!("To end that, and go back to the template's value: driftgate release {app} {key}")),
        );
    }
    if after.automated.is_none() && (Pause::noted(after).is_some() || after.owning_set().is_none()) {
        lines.push(format!(
            "Auto-sync is off, so it takes a sync, which also deploys all else that git has: argocd app sync {app}"
        ));
    }
    lines.iter().map(|line| plain(line) + "\n").collect()
}

/// An updater that commits to git leaves nothing in the Application to roll back.
fn without_overrides(id: &AppId, app: &Object) -> String {
    let setting = |name: &str| app.annotation(&format!("{UPDATER_PREFIX}{name}"));
    let mut text = if setting("write-back-method").is_some_and(|method| method.trim().starts_with("git")) {
        format!("Image Updater writes the images of {id} to git, so driftgate cannot roll them back.")
    } else {
        format!(
            "{id} has no image override, so there is nothing to roll back. To go back a commit: argocd app rollback {id}\nIf Image Updater writes to git for this app, driftgate cannot roll that back."
        )
    };
    text.push_str("\nFirst make it skip the bad tag, then revert its commit. On the Application, or its template:");
    let deployed = app
        .get(&Path::of(["status", "summary", "images"]))
        .and_then(Value::as_array);
    let deployed: Vec<_> = deployed.into_iter().flatten().filter_map(Value::as_str).collect();
    let listed: Vec<_> = setting("image-list")
        .unwrap_or_default()
        .split(',')
        .map(|image| Image::parse(image.trim()))
        .collect();
    let mut tags = Vec::new();
    for image in &listed {
        let running = deployed
            .iter()
            .find(|running| Image::parse(running).path() == image.path());
        let tag = running
            .and_then(|running| running.split('@').next()?.rsplit_once(':'))
            .map_or("TAG", |(_, tag)| tag);
        let alias = image
            .name
            .map(|alias| format!("{}.", alias.replace('/', "_")))
            .unwrap_or_default();
        let _ = write!(text, "\n  {UPDATER_PREFIX}{alias}ignore-tags: {}", json!(tag));
        tags.push(tag);
    }
    let _ = write!(
        text,
        "\nOr, in an ImageUpdater resource:\n  commonUpdateSettings: {{ignoreTags: {}}}",
        json!(tags)
    );
    text
}
