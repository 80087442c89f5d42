//! The words of the guard's warnings and denials, as kubectl prints them.

use std::fmt;

use super::drift::Drift;
use crate::admission::Write;
use crate::argocd::Application;
use crate::cures::unlock::Unlock;
use crate::entry::Redactor;
use crate::fields::Path;
use crate::text::{clipped, listed};

/// The characters that a message gives to paths, a URL or a name, so that a line fits on a terminal.
const MAX_WIDTH: usize = 72;

pub(super) fn denial(write: &Write, app: &Application, drift: &Drift) -> String {
    let healing = if app.self_heals() { "Self-heal" } else { "The next sync" };
    let pause = if app.automated.is_some() { " --pause-sync" } else { "" };
    format!(
        "\n  {}.\n  {healing} would revert this.\n  {}.\n  In an emergency: driftgate unlock {} --for 30m{pause} --reason TEXT",
        finding(write, app, drift),
        advice(app, drift),
        app.id,
    )
}

pub(super) fn drift_warnings(write: &Write, app: &Application, drift: &Drift, unlock: Option<&Unlock>) -> [String; 3] {
    [
        finding(write, app, drift),
        what_happens_next(app, unlock),
        advice(app, drift),
    ]
}

pub(super) fn addition_warning(write: &Write, app: &Application, drift: &Drift) -> String {
    let paths = paths(write, &drift.additions);
    format!(
        "Argo CD app {} does not declare {paths}, so it will never show or remove it",
        app.id
    )
}

fn finding(write: &Write, app: &Application, drift: &Drift) -> String {
    let what = match drift {
        Drift { is_deletion: true, .. } => "declares this object".to_owned(),
        Drift { declared, .. } if !declared.is_empty() => format!("declares {}", paths(write, declared)),
        Drift {
            tracking_and_records, ..
        } => format!("keeps its records in {}", paths(write, tracking_and_records)),
    };
    format!("Argo CD app {} {what}", app.id)
}

/// Warnings and denials end up in pipelines' logs, and a path may have a set's member in it.
fn paths(write: &Write, paths: &[Path]) -> String {
    let redactor = write.redactor();
    listed(
        &paths
            .iter()
            .map(|path| RedactedPath { redactor, path })
            .collect::<Vec<_>>(),
        MAX_WIDTH,
    )
}

/// Redacts only when it is printed, which few of a long list are.
struct RedactedPath<'a> {
    redactor: Redactor<'a>,
    path: &'a Path,
}

impl fmt::Display for RedactedPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.redactor.path(self.path).fmt(f)
    }
}

fn what_happens_next(app: &Application, unlock: Option<&Unlock>) -> String {
    match unlock {
        Some(Unlock {
            pause: Some(_), until, ..
        }) => {
            format!("Auto-sync is paused until {until}. Any sync will revert this")
        }
        _ if app.self_heals() => "Self-heal will revert this".into(),
        _ => "Self-heal is off, so this stays until the next sync".into(),
    }
}

fn advice(app: &Application, drift: &Drift) -> String {
    let verb = if drift.is_deletion {
        "Remove it from"
    } else {
        "Make the change in"
    };
    format!("{verb} {}", source_of(app))
}

/// Where the manifests come from, without any credentials in the URL.
fn source_of(app: &Application) -> String {
    let rendered = app
        .sources
        .iter()
        .find(|source| !source.path.is_empty() || !source.chart.is_empty());
    let Some(source) = rendered.or(app.sources.first()) else {
        return "git".into();
    };
    let place = [source.path.as_str(), &source.chart]
        .into_iter()
        .find(|place| !matches!(*place, "" | "."));
    let place = place
        .map(|place| format!(" ({})", clipped(place, MAX_WIDTH)))
        .unwrap_or_default();
    let others = if app.sources.len() > 1 {
        ", or another of the app's sources"
    } else {
        ""
    };
    format!(
        "{}{place}{others}",
        clipped(&crate::entry::redact::without_credentials(&source.repo_url), MAX_WIDTH)
    )
}
