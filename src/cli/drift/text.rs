//! Drift as a table.

use serde_json::Value;

use crate::cli::output::table;
use crate::drift::{self, Drift, ShownDifference};

const MAX_VALUE_CHARS: usize = 40;

pub fn shown_value(value: &Value) -> String {
    drift::shown_value(value, MAX_VALUE_CHARS)
}

pub fn table_of(drifts: &[Drift]) -> String {
    let header = [
        "APP",
        "OBJECT",
        "KIND",
        "PATH",
        "GIT",
        "LIVE",
        "USER",
        "SINCE (UTC)",
        "STATE",
    ];
    table(header, drifts.iter().map(row))
}

pub(super) fn listing(drifts: &[Drift]) -> String {
    if drifts.is_empty() {
        return "No drift is open.\n".into();
    }
    let text = table_of(drifts);
    let open: Vec<_> = drifts.iter().filter(|drift| drift.ended.is_none()).collect();
    let mut open_apps: Vec<_> = open.iter().map(|drift| drift.app.as_str()).collect();
    open_apps.dedup();
    let app = match open_apps[..] {
        [] => return text,
        [app] => crate::text::printable(app),
        _ => "APP".into(),
    };
    let mut advice = vec![format!(
        "To keep it, commit what this prints: driftgate drift {app} -o patch"
    )];
    if open.iter().any(|drift| !drift.kind.is_of_whole_object()) {
        advice.push(format!("To undo it: driftgate revert {app}"));
    }
    if open.iter().any(|drift| drift.kind.is_of_whole_object()) {
        advice.push(format!("To undo a deletion or a local sync: argocd app sync {app}"));
    }
    format!("{text}\n{}\n", advice.join("\n"))
}

fn row(drift: &Drift) -> [String; 9] {
    let [path, git, live] = match drift.shown_difference(MAX_VALUE_CHARS) {
        Some(ShownDifference { path, git, live }) => [path, git, live],
        None => ["-"; 3].map(String::from),
    };
    [
        drift.app.to_string(),
        drift.object.key().to_string(),
        drift.kind.to_string(),
        path,
        git,
        live,
        drift.shown_users(),
        drift.since.strftime("%F %R").to_string(),
        state(drift),
    ]
}

fn state(drift: &Drift) -> String {
    match (drift.ending.zip(drift.ended), &drift.allowed_by) {
        (Some((ending, ended)), _) => format!("{ending} {}", ended.strftime("%F %R")),
        (None, _) if drift.recreated => "open, made again by hand".into(),
        (None, Some(_)) => "open, allowed".into(),
        (None, None) => "open".into(),
    }
}
