//! `driftgate pause` and `driftgate resume`. They need the right to patch the Application.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::connect::Server;
use super::output::{confirm, plain, warn};
use super::{Global, apps, drift, request};
use crate::argocd::{AppId, Application, SyncStatus, names};
use crate::cluster::Api;
use crate::config::Period;
use crate::cures::pause::{MAX_WAIT_FOR_COMPARISON, Pause, Request, Terms};
use crate::drift::Drift;
use crate::entry::DriftKinds;
use crate::web::drift::DriftQuery;

const POLL: Duration = Duration::from_millis(250);
/// For the refresh that tells which drift has been committed meanwhile.
const FIRST_REFRESH_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_LISTED: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Example:
  driftgate pause shop --for 2h --reason 'INC-812: hold the hotfix'")]
pub struct PauseArgs {
    /// NAME or NAMESPACE/NAME
    app: String,
    /// How long, up to 7d. Pausing again restarts the time
    #[arg(long = "for", value_name = "PERIOD")]
    period: Period,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    /// NAME or NAMESPACE/NAME
    app: String,
    /// In a terminal, do not ask before letting the sync revert something
    #[arg(short, long)]
    yes: bool,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
struct PauseReport {
    app: AppId,
    /// Null once auto-sync has resumed.
    pause: Option<Pause>,
    /// The open drift that the sync will revert.
    reverting: Vec<Drift>,
}

pub async fn pause(global: &Global, PauseArgs { app, period, reason }: PauseArgs) -> anyhow::Result<ExitCode> {
    let terms = Terms { period, reason };
    let asked = Request::start(terms.clone()).map_err(|why| anyhow::anyhow!("cannot pause: {why}"))?;
    let api = global.api().await?;
    let id = AppId::parse(&app, &global.config()?.argocd_namespace);
    let before = apps::get(&api, &id).await?;
    let after = request::send(&api, &before, names::PAUSE, &asked.to_annotation())
        .await?
        .app;
    let pause = Pause::noted(&after).filter(|pause| pause.reason == terms.reason);
    let Some(duration) = pause.as_ref().map(Pause::duration) else {
        anyhow::bail!(request::NOT_ALLOWED);
    };
    let mut lines = vec![format!("Auto-sync of {id} is paused {duration}.")];
    if let Some(earlier) = Pause::noted(&before).filter(|earlier| earlier.rollback.is_none()) {
        lines.push(format!(
            "This replaces the pause by {}, {}.",
            earlier.by,
            earlier.duration()
        ));
    }
    if after.running().is_some() {
        lines.push(format!(
            "A sync is under way, and goes on. To stop it: argocd app terminate-op {id}"
        ));
    }
    lines.push(format!("To end it early: driftgate resume {id}"));
    let report = PauseReport {
        app: id,
        pause,
        reverting: Vec::new(),
    };
    global
        .output
        .print(&report, |_| lines.iter().map(|line| plain(line) + "\n").collect())?;
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(global: &Global, args: ResumeArgs) -> anyhow::Result<ExitCode> {
    let api = global.api().await?;
    let id = AppId::parse(&args.app, &global.config()?.argocd_namespace);
    let before = apps::get(&api, &id).await?;
    let mut report = PauseReport {
        app: id,
        pause: None,
        reverting: Vec::new(),
    };
    let line = if Pause::noted(&before).is_some() {
        report.reverting = ask_before_resuming(global, &before, args.yes).await?;
        let ending = request::send(&api, &before, names::PAUSE, &Request::End.to_annotation())
            .await?
            .app;
        let after = wait_until_resumed(&api, ending).await?;
        match (after.automated, after.owning_set()) {
            (Some(_), _) => format!("Auto-sync of {} is on again.", report.app),
            (None, Some(set)) => format!(
                "{} is no longer paused, and follows the ApplicationSet {set}.",
                report.app
            ),
            (None, None) => format!("{} is no longer paused. Its auto-sync is off.", report.app),
        }
    } else {
        let off = if before.automated.is_none() {
            " Its auto-sync is off, and driftgate leaves that to you."
        } else {
            ""
        };
        format!("{} was not paused.{off}", report.app)
    };
    global.output.print(&report, |_| format!("{}\n", plain(&line)))?;
    Ok(ExitCode::SUCCESS)
}

/// Lists on standard error what the sync will undo, and in a terminal asks whether to go on.
pub(super) async fn ask_before_resuming(global: &Global, app: &Application, yes: bool) -> anyhow::Result<Vec<Drift>> {
    let mut reverting = open_drift(global, app).await.unwrap_or_else(|error| {
        warn(&format!("cannot list what the sync will revert: {error:#}"));
        Vec::new()
    });
    let rollback = Pause::noted(app).and_then(|pause| pause.rollback);
    let mut is_rolled_back = rollback.is_some();
    // What has been committed meanwhile is not at stake.
    if (is_rolled_back || !reverting.is_empty())
        && let Some(compared) = refreshed(&global.api().await?, app).await?
    {
        let is_synced = |drift: &Drift| {
            compared
                .resources
                .get(drift.object.key())
                .is_some_and(|listed| listed.status == SyncStatus::Synced)
        };
        if compared.comparison_error {
            let id = &app.id;
            warn(&format!(
                "Argo CD cannot compare {id} with git, so your last commit does not count yet: see `argocd app get {id}`"
            ));
        } else {
            reverting.retain(|drift| !is_synced(drift));
            is_rolled_back = rollback.is_some_and(|rollback| rollback.from == compared.revisions);
        }
    }
    if is_rolled_back {
        anstream::eprintln!(
            "The app was rolled back, and git has not moved since. The sync will deploy that revision again."
        );
    }
    if !reverting.is_empty() {
        anstream::eprint!("The next sync will revert this drift:\n{}", drift::table_of(&reverting));
    }
    if (is_rolled_back || !reverting.is_empty()) && !yes {
        confirm()?;
    }
    Ok(reverting)
}

async fn open_drift(global: &Global, app: &Application) -> anyhow::Result<Vec<Drift>> {
    let query = DriftQuery {
        app: app.id.to_string(),
        ..DriftQuery::default()
    };
    let mut drifts = drift::fetch(&Server::connect(global).await?, query, MAX_LISTED)
        .await?
        .drifts;
    drifts.retain(|drift| drift.app == app.id && DriftKinds::DECLARED.contains(drift.kind));
    Ok(drifts)
}

/// None if Argo CD does not compare the app in time.
async fn refreshed(api: &Api, app: &Application) -> anyhow::Result<Option<Application>> {
    if !app.refresh_requested() {
        request::annotate(api, &app.id, "", names::REFRESH, Some("normal")).await?;
    }
    let deadline = Instant::now() + FIRST_REFRESH_TIMEOUT;
    while Instant::now() < deadline {
        let app = apps::get(api, &app.id).await?;
        if !app.refresh_requested() {
            return Ok(Some(app));
        }
        sleep(POLL).await;
    }
    Ok(None)
}

/// Sees a pause that is ending through to its end. Any write takes the last step, so this needs no sidecar.
pub(super) async fn wait_until_resumed(api: &Api, mut app: Application) -> anyhow::Result<Application> {
    let is_ending = |app: &Application| Pause::noted(app).is_some_and(|pause| pause.ending.is_some());
    let deadline = Instant::now() + MAX_WAIT_FOR_COMPARISON;
    while is_ending(&app) && app.refresh_requested() && Instant::now() < deadline {
        sleep(POLL).await;
        app = apps::get(api, &app.id).await?;
    }
    if is_ending(&app) {
        if app.refresh_requested() {
            warn("Argo CD has not refreshed the app, so it may sync an old commit: check its controller");
        }
        app = request::send(api, &app, names::PAUSE, &Request::End.to_annotation())
            .await?
            .app;
    }
    ensure!(
        Pause::noted(&app).is_none(),
        "{} is still paused: see `driftgate status`",
        app.id
    );
    Ok(app)
}
