//! `driftgate repair`. It reads and writes with the caller's credentials.

mod print;
mod survey;

use std::process::ExitCode;

use anyhow::{Context as _, bail};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use self::survey::{AppPlan, Surveyor};
use super::Global;
use super::flags::ArgoCdFlags;
use super::output::{self, Format};
use crate::argocd::{AppId, ResourceKey};
use crate::fields::Path;

const APPS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
#[command(mut_args = reworded, after_help = "Examples:
  driftgate repair
  driftgate repair shop --yes
  driftgate repair shop --remove ConfigMap/settings data.old-key --yes")]
pub struct Args {
    /// NAME or NAMESPACE/NAME [default: every app that deploys to this cluster]
    app: Option<String>,
    /// Carry out the plan. Without this, nothing is written
    #[arg(short, long)]
    yes: bool,
    /// Also delete a live field that git lacks. OBJECT is KIND/NAME or KIND/NAMESPACE/NAME. May be repeated
    #[arg(long, num_args = 2, value_names = ["OBJECT", "PATH"], requires = "app")]
    remove: Vec<String>,
    #[command(flatten)]
    argocd: ArgoCdFlags,
}

/// Two of the server's flags mean something else here.
fn reworded(flag: clap::Arg) -> clap::Arg {
    match flag.get_long() {
        Some("argocd-url") => flag.help(
            "Ask Argo CD's API directly, with the token in ARGOCD_AUTH_TOKEN [default: through driftgate's server]",
        ),
        Some("argocd-kubeconfig") => flag.help("On a spoke: credentials for the hub"),
        _ => flag,
    }
}

/// A field that the caller asked to have deleted.
struct Removal {
    object: String,
    path: Path,
}

impl Removal {
    fn names(&self, key: ResourceKey) -> bool {
        let (kind, name) = self.object.split_once('/').unwrap_or_default();
        let (namespace, name) = name.split_once('/').unwrap_or((key.namespace, name));
        kind.eq_ignore_ascii_case(key.kind) && (namespace, name) == (key.namespace, key.name)
    }
}

#[derive(Serialize)]
struct Report {
    applied: bool,
    /// Only those with something to say.
    apps: Vec<AppPlan>,
    examined: usize,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let removals = removals(&args.remove)?;
    let config = global.config_with(args.argocd.settings())?;
    let named = args
        .app
        .as_deref()
        .map(|app| AppId::parse(app, &config.argocd_namespace));
    let surveyor = Surveyor::connect(global, config, removals).await?;
    let apps = surveyor.apps(named.as_ref()).await?;

    let bar = progress("Examining", apps.len());
    let plans = stream::iter(apps)
        .map(|app| surveyor.survey(app))
        .buffered(APPS_AT_ONCE)
        .inspect(|_| bar.inc(1));
    let mut apps: Vec<_> = plans.collect().await;
    bar.finish_and_clear();
    let examined = apps.iter().map(|app| app.examined).sum();
    apps.retain(|app| !app.objects.is_empty() || app.note.is_some());
    let mut report = Report {
        applied: args.yes,
        apps,
        examined,
    };
    if global.output == Format::Text {
        output::print(&print::plan(&report, named.is_some()))?;
    }

    if args.yes {
        let bar = progress("Repairing", report.apps.len());
        let repairs = stream::iter(&mut report.apps)
            .map(|app| surveyor.apply(app))
            .buffered(APPS_AT_ONCE);
        repairs.for_each(async |()| bar.inc(1)).await;
        bar.finish_and_clear();
    }
    global.output.print(&report, print::outcome)?;
    let has_failed = report
        .apps
        .iter()
        .flat_map(|app| &app.objects)
        .any(|object| object.error.is_some());
    Ok(if has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn removals(words: &[String]) -> anyhow::Result<Vec<Removal>> {
    let removal = |[object, path]: &[String; 2]| {
        if !object.contains('/') {
            bail!("--remove {object:?} names no object: write it like ConfigMap/settings");
        }
        Ok(Removal {
            object: object.clone(),
            path: path.parse().context("bad --remove")?,
        })
    };
    words.as_chunks().0.iter().map(removal).collect()
}

/// It is drawn on standard error, and only if that is a terminal.
fn progress(doing: &'static str, apps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} apps, {eta} left");
    ProgressBar::new(apps as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(doing)
}
