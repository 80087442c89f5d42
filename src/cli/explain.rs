//! `driftgate explain`.

use std::fmt::Write as _;
use std::process::ExitCode;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::Global;
use super::connect::{NotFound, Server};
use super::output::{BOLD, DIM, GREEN, RED, YELLOW, plain, table};
use crate::argocd::{AppId, SyncStatus};
use crate::cures::explain::{Cause, Difference, EvidenceSource, Explanation, Finding, Setting, shortened, to_yaml};

const MAX_VALUE_CHARS: usize = 160;
const APPS_AT_ONCE: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The Application, as NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "all")]
    app: Option<String>,
    /// Summarise every app that is OutOfSync
    #[arg(long, conflicts_with = "app")]
    all: bool,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let server = Server::connect(global).await?;
    if let Some(app) = args.app {
        global.output.print(&ask(&server, &app, true).await?, in_full)?;
    } else {
        let apps: Vec<AppId> = server.get("/api/v1/out-of-sync").await?;
        let answers = stream::iter(&apps)
            .map(|app| ask_unless_gone(&server, app, false))
            .buffered(APPS_AT_ONCE)
            .try_filter_map(async |answer| Ok(answer));
        global
            .output
            .print(&answers.try_collect::<Vec<_>>().await?, |all| summary(all))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// None if the app has been deleted since it was listed.
pub(super) async fn ask_unless_gone(server: &Server, app: &AppId, synced: bool) -> anyhow::Result<Option<Explanation>> {
    match ask(server, app.as_str(), synced).await {
        Err(error) if error.is::<NotFound>() => Ok(None),
        answer => answer.map(Some),
    }
}

async fn ask(server: &Server, app: &str, synced: bool) -> anyhow::Result<Explanation> {
    server
        .get(&format!(
            "/api/v1/explain?{}&synced={synced}",
            serde_urlencoded::to_string([("app", app)])?
        ))
        .await
}

fn summary(all: &[Explanation]) -> String {
    if all.is_empty() {
        return "No app is OutOfSync.\n".into();
    }
    let row = |explanation: &Explanation| {
        let causes: Vec<_> = explanation.causes().iter().map(Cause::to_string).collect();
        let first = explanation.problems().next().map(|(object, finding)| {
            let path = finding
                .differences
                .first()
                .map(|difference| format!(" {}", difference.path));
            format!("{}{}", object.key(), path.unwrap_or_default())
        });
        let count = explanation.resources.len().to_string();
        [
            explanation.app.to_string(),
            count,
            causes.join(", "),
            first.unwrap_or_default(),
        ]
    };
    let mut text = table(["APP", "RESOURCES", "CAUSES", "FIRST"], all.iter().map(row));
    if let Some(inferred) = all
        .iter()
        .find(|explanation| explanation.evidence == EvidenceSource::Inferred)
    {
        let _ = writeln!(text, "\n{DIM}{}{DIM:#}", inferred.evidence.description());
        text.extend(inferred.notes.iter().take(1).map(|text| note(text)));
    }
    text
}

fn note(text: &str) -> String {
    format!("{YELLOW}note:{YELLOW:#} {}\n", plain(text))
}

fn in_full(explanation: &Explanation) -> String {
    let Explanation {
        app,
        status,
        evidence,
        notes,
        resources,
        ignore_differences,
        placement,
    } = explanation;
    let colour = if *status == SyncStatus::Synced { GREEN } else { YELLOW };
    let mut text = format!(
        "{BOLD}{}{BOLD:#} is {colour}{status:?}{colour:#}.\n",
        plain(app.as_str())
    );
    let _ = writeln!(text, "{DIM}{}{DIM:#}", evidence.description());
    text.extend(notes.iter().map(|text| note(text)));
    for resource in resources {
        let _ = writeln!(text, "\n{BOLD}{}{BOLD:#}", plain(&resource.object.key().to_string()));
        for finding in &resource.findings {
            write_finding(&mut text, finding);
        }
    }
    if let Some(placement) = placement {
        let _ = writeln!(
            text,
            "\n{BOLD}The ignore rule{BOLD:#} goes in {}:\n",
            plain(&placement.to_string())
        );
        text.push_str(&to_yaml(ignore_differences));
    }
    text
}

fn write_finding(text: &mut String, finding: &Finding) {
    let Finding {
        cause,
        reason,
        author,
        differences,
        omitted,
        cures,
    } = finding;
    let _ = writeln!(text, "  {YELLOW}{cause}{YELLOW:#}: {}", plain(reason));
    if let Some(author) = author {
        let time = author
            .time
            .map(|time| format!(", at {}", time.strftime("%F %T UTC")))
            .unwrap_or_default();
        let _ = writeln!(text, "    by {}{time}", plain(&author.to_string()));
    }
    for Difference { path, git, live } in differences {
        let _ = writeln!(text, "    {}", plain(path));
        if git.is_some() || live.is_some() {
            let _ = writeln!(text, "      git:  {GREEN}{}{GREEN:#}", value(git.as_ref()));
            let _ = writeln!(text, "      live: {RED}{}{RED:#}", value(live.as_ref()));
        }
    }
    if *omitted > 0 {
        let _ = writeln!(text, "    and {omitted} more");
    }
    for (index, cure) in cures.iter().enumerate() {
        let label = if index == 0 { "cure:" } else { "  or:" };
        let _ = writeln!(text, "    {BOLD}{label}{BOLD:#} {}", plain(&cure.text));
        for line in cure.setting.iter().flat_map(Setting::to_yaml_lines) {
            let _ = writeln!(text, "            {}", plain(&line));
        }
    }
}

fn value(value: Option<&Value>) -> String {
    plain(&shortened(value, MAX_VALUE_CHARS)).into_owned()
}
