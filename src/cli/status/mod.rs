//! `driftgate status`.
//!
//! 1. The server gives each app's guard, unlock, overrides and count of open drift.
//! 2. On the first day, `survey` adds what departed from git before driftgate was there to see it.
//!
//! The mistake to avoid is to let a new ledger pass for a clean fleet.

mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use self::survey::Survey;
use super::connect::Server;
use super::output::{BOLD, Format, YELLOW, plain, table};
use super::{Global, coverage};
use crate::cures::pause::Pause;
use crate::ledger::Spoke;
use crate::text::counted;
use crate::web::drift::{APPS, AppStatus, Fleet};
use crate::web::params::FullParams;
use crate::web::spokes::SPOKES;

const FIRST_DAY: SignedDuration = SignedDuration::from_hours(24);
/// A survey reads every object of every app, so for a larger fleet it waits to be asked.
const MAX_APPS_UNASKED: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Only the apps of this project
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Also look for what differed from git before the install [default: on the first day]
    #[arg(long)]
    survey: bool,
    /// Leave that out
    #[arg(long, conflicts_with = "survey")]
    no_survey: bool,
}

#[derive(Serialize)]
struct AppReport {
    #[serde(flatten)]
    status: AppStatus,
    /// Null if the app was not surveyed.
    survey: Option<Survey>,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let server = Server::connect(global).await?;
    let Fleet {
        mut apps,
        recording_since,
        has_argocd_api,
    } = server.get(APPS).await?;
    if let Some(project) = &args.project {
        apps.retain(|app| app.project == *project);
        anyhow::ensure!(!apps.is_empty(), "no app is in the project {project:?}");
    }
    let is_first_day = recording_since.is_none_or(|since| Timestamp::now().duration_since(since) < FIRST_DAY);
    let is_survey_due = is_first_day && !args.no_survey;
    let surveys = args.survey || (is_survey_due && apps.len() <= MAX_APPS_UNASKED);

    let mut found = if surveys {
        survey::of(global, &server, &apps).await?
    } else {
        BTreeMap::new()
    };
    let report = |status: AppStatus| AppReport {
        survey: found.remove(&status.app),
        status,
    };
    let reports: Vec<_> = apps.into_iter().map(report).collect();
    global.output.print(&reports, |reports| text(reports))?;
    // A server of an earlier release lists none.
    let spokes: Vec<Spoke> = server.get(SPOKES).await.unwrap_or_default();
    if global.output == Format::Text && !spokes.is_empty() {
        super::output::print(&format!("\n{}", spokes_table(&spokes)))?;
    }
    let search = FullParams::default().edited(|search| search.later.project = args.project.unwrap_or_default());
    coverage::tell(&server, &search).await;

    let mut notes = Vec::new();
    if is_survey_due && !surveys {
        notes.push("Open drift starts at the install. For what was there before, add --survey.");
    }
    if !has_argocd_api && (is_survey_due || surveys) {
        notes.push(
            "With a read-only Argo CD token, driftgate would compare with git itself. It would find the keys that git \
             removed before the install, and see at once when git adopts an added field. See docs/explain.md.",
        );
    }
    for note in notes {
        let line = format!("{YELLOW}note:{YELLOW:#} {note}\n");
        if global.output == Format::Text {
            super::output::print(&line)?;
        } else {
            anstream::eprint!("{line}");
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn spokes_table(spokes: &[Spoke]) -> String {
    let row = |spoke: &Spoke| {
        let silence = spoke
            .last_seen
            .map(|seen| Timestamp::now().duration_since(seen).as_secs().max(0));
        [
            spoke.cluster.clone(),
            spoke.version.clone().unwrap_or_else(|| "earlier".into()),
            silence.map_or_else(
                || "never".into(),
                |seconds| format!("{:#} ago", SignedDuration::from_secs(seconds)),
            ),
        ]
    };
    table(["SPOKE", "VERSION", "LAST SEEN"], spokes.iter().map(row))
}

fn text(reports: &[AppReport]) -> String {
    if reports.is_empty() {
        return "There are no Applications. If there should be, run `driftgate doctor`.\n".into();
    }
    let header = ["APP", "PROJECT", "SYNC", "GUARD", "OPEN DRIFT", "OVERRIDES", "STATE"];
    let mut text = table(header, reports.iter().map(|report| row(&report.status)));
    let mut details: Vec<_> = reports.iter().flat_map(|report| details(&report.status)).collect();
    let holds = reports.iter().flat_map(|report| &report.status.holds);
    let holds: BTreeSet<_> = holds.map(|hold| (&hold.name, hold.count)).collect();
    details.extend(holds.into_iter().map(|(name, count)| {
        format!(
            "{}: The brake holds {}: see `driftgate deletions`",
            plain(name.as_str()),
            counted(count, "deletion")
        )
    }));
    if !details.is_empty() {
        let _ = writeln!(text, "\n{}", details.join("\n"));
    }
    let surveys: Vec<_> = reports
        .iter()
        .filter_map(|report| Some((&report.status.app, report.survey.as_ref()?)))
        .collect();
    if surveys.is_empty() {
        return text;
    }
    let findings = surveys
        .iter()
        .flat_map(|(app, survey)| survey.findings.iter().map(move |finding| (app, finding)));
    let rows: Vec<_> = findings.map(|(app, finding)| finding.row(app)).collect();
    if rows.is_empty() {
        text.push_str("\nThe survey found nothing else that differs from git.\n");
    } else {
        let _ = writeln!(text, "\n{BOLD}From before the install, or from a gap:{BOLD:#}");
        text.push_str(&table(["APP", "OBJECT", "PATH", "CAUSE", "BY", "NEXT"], rows));
    }
    for (app, error) in surveys
        .iter()
        .flat_map(|(app, survey)| survey.errors.iter().map(move |error| (app, error)))
    {
        let _ = writeln!(
            text,
            "{YELLOW}note:{YELLOW:#} {}",
            plain(&format!("the survey of {app} is not whole: {error}"))
        );
    }
    text
}

fn row(app: &AppStatus) -> [String; 7] {
    let states = [
        ("unlocked", app.unlock.is_some()),
        ("paused", app.paused),
        (
            "rolled back",
            app.pause.as_ref().is_some_and(|pause| pause.rollback.is_some()),
        ),
        ("restricted", !app.restrictions.is_empty()),
        ("deletion held", !app.holds.is_empty()),
    ];
    let states: Vec<_> = states
        .into_iter()
        .filter(|(_, holds)| *holds)
        .map(|(word, _)| word)
        .collect();
    let state = Some(states.join(", ")).filter(|_| !states.is_empty());
    let overrides = Some(crate::text::first_few(app.overrides.iter(), 2)).filter(|_| !app.overrides.is_empty());
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    [
        app.app.to_string(),
        app.project.clone(),
        format!("{:?}", app.sync),
        or_dash(app.guard.map(|mode| mode.to_string())),
        app.open_drift.to_string(),
        or_dash(overrides),
        or_dash(state),
    ]
}

/// Who did what the row's state says, and why.
fn details(status: &AppStatus) -> Vec<String> {
    let unlock = status
        .unlock
        .iter()
        .map(|unlock| format!("Unlocked by {} until {}: {}", unlock.by, unlock.until, unlock.reason));
    let pause = status.pause.iter().map(Pause::description);
    let restrictions = status
        .restrictions
        .iter()
        .map(|it| format!("{}, by {}: {}", it.description(), it.by, it.reason));
    let lines = unlock.chain(pause).chain(restrictions);
    lines
        .map(|line| plain(&format!("{}: {line}", status.app)).into_owned())
        .collect()
}
