//! `driftgate repair`. It reads and writes with the caller's credentials.
//!
//! 1. The `planner` reads each app's objects, and has `cures::removals::repair` plan each of them, with any `removal`
//!    that the caller asked for.
//! 2. `print` shows the plans, which make up the `report`.
//! 3. With `--yes`, the planner writes them and has Argo CD refresh the app.
//!
//! The mistake to avoid is to write something other than what was shown. So an object that has changed meanwhile is
//! written only if its plan is still the same.

mod examiner;
mod planner;
mod print;
mod removal;
mod report;

use std::process::ExitCode;

use futures::{StreamExt, stream};
use indicatif::ProgressBar;

pub(super) use examiner::Examiner;

use self::planner::Planner;
use self::report::RepairReport;
use super::Global;
use super::flags::ArgoCdFlags;
use super::output::{self, Format};
use crate::argocd::AppId;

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

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let removals = removal::parse(&args.remove)?;
    let config = global.config_with(args.argocd.settings())?;
    let named = args
        .app
        .as_deref()
        .map(|app| AppId::parse(app, &config.argocd_namespace));
    let planner = Planner::connect(global, config, removals).await?;
    let apps = planner.apps(named.as_ref()).await?;

    let bar = progress("Examining", apps.len());
    let plans = stream::iter(apps)
        .map(|app| planner.plan_app(app))
        .buffered(APPS_AT_ONCE)
        .inspect(|_| bar.inc(1));
    let mut apps: Vec<_> = plans.collect().await;
    bar.finish_and_clear();
    let examined = apps.iter().map(|app| app.examined).sum();
    apps.retain(|app| !app.objects.is_empty() || app.note.is_some());
    let mut report = RepairReport {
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
            .map(|app| planner.apply(app))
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

fn progress(doing: &'static str, apps: usize) -> ProgressBar {
    let bar = output::progress("{msg} {wide_bar} {pos}/{len} apps, {eta} left").with_message(doing);
    bar.set_length(apps as u64);
    bar
}
