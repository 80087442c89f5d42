//! `driftgate unlock`. It needs only the Kubernetes API, and the right to patch the Application.

use std::process::ExitCode;

use anyhow::ensure;
use jiff::Timestamp;
use serde::Serialize;

use super::output::plain;
use super::{Global, apps, pause, request};
use crate::argocd::{AppId, Application, names};
use crate::cluster::Api;
use crate::config::Period;
use crate::cures::pause::Pause;
use crate::cures::unlock::{Request, Terms, Unlock};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate unlock shop --for 30m --reason 'INC-812: raise the memory limit' --pause-sync
  driftgate unlock shop --end")]
pub struct Args {
    /// NAME or NAMESPACE/NAME
    app: String,
    /// How long, up to 7d. Unlocking again restarts the time
    #[arg(long = "for", value_name = "PERIOD", required_unless_present = "end")]
    period: Option<Period>,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT", required_unless_present = "end")]
    reason: Option<String>,
    /// Hold auto-sync off for as long, so that self-heal leaves a hotfix alone
    #[arg(long)]
    pause_sync: bool,
    /// End the unlock now
    #[arg(long, conflicts_with_all = ["period", "reason", "pause_sync"])]
    end: bool,
    /// With --end in a terminal, do not ask before letting the sync revert something
    #[arg(short, long)]
    yes: bool,
}

#[derive(Serialize)]
struct UnlockReport {
    app: AppId,
    /// Null once the app is locked.
    unlock: Option<Unlock>,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let request = match args.period.zip(args.reason) {
        Some((period, reason)) => Request::start(Terms {
            period,
            reason,
            pause_sync: args.pause_sync,
        })?,
        None => Request::End,
    };
    let api = global.api().await?;
    let id = AppId::parse(&args.app, &global.config()?.argocd_namespace);
    let before = apps::get(&api, &id).await?;
    if request == Request::End && Unlock::noted(&before).is_some_and(|unlock| unlock.pause.is_some()) {
        pause::ask_before_resuming(global, &before, args.yes).await?;
    }
    let mut after = send(&api, &before, &request).await?;
    if Pause::noted(&after).is_some_and(|pause| pause.ending.is_some()) {
        after = pause::wait_until_resumed(&api, after).await?;
    }
    let report = UnlockReport {
        unlock: Unlock::noted(&after),
        app: id,
    };
    global.output.print(&report, |report| text(report, &before, &after))?;
    Ok(ExitCode::SUCCESS)
}

async fn send(api: &Api, app: &Application, request: &Request) -> anyhow::Result<Application> {
    let after = request::send(api, app, names::UNLOCK, &request.to_annotation())
        .await?
        .app;
    let is_done = match (request, Unlock::noted(&after)) {
        (Request::Start(terms), Some(unlock)) => unlock.reason == terms.reason,
        (request, unlock) => *request == Request::End && unlock.is_none(),
    };
    ensure!(is_done, request::NOT_ALLOWED);
    Ok(after)
}

fn text(UnlockReport { app, unlock }: &UnlockReport, before: &Application, after: &Application) -> String {
    let earlier = Unlock::active(before, Timestamp::now());
    let mut lines = match (unlock, earlier) {
        (None, None) => vec![format!("{app} was not unlocked.")],
        (None, Some(Unlock { pause: None, .. })) => vec![format!("{app} is locked again.")],
        (None, Some(_)) => vec![format!("{app} is locked again, and auto-sync is no longer paused.")],
        (Some(unlock), _) => {
            let sync = match Pause::noted(after) {
                Some(_) if after.running().is_some() => {
                    "Auto-sync is paused, but a sync is under way: let it end first."
                }
                Some(_) if unlock.pause.is_none() => "Auto-sync is paused already.",
                Some(_) => "Auto-sync is paused for as long.",
                None if after.self_heals() => "Self-heal is still on and will revert your edits: add --pause-sync.",
                None if after.automated.is_some() => "Auto-sync is still on: the next commit will revert your edits.",
                None => "The next sync will revert your edits.",
            };
            let ending = format!("To end it early: driftgate unlock {app} --end");
            vec![
                format!("{app} is unlocked until {}.", unlock.until),
                sync.into(),
                ending,
            ]
        }
    };
    if let Some(pause) = Pause::noted(after).filter(|_| unlock.as_ref().is_none_or(|unlock| unlock.pause.is_none())) {
        lines.push(format!("{}.", pause.description()));
    }
    lines.iter().map(|line| plain(line) + "\n").collect()
}
