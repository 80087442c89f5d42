//! Drift as a table.

use serde_json::Value;

use crate::cli::output::table;
use crate::drift::Drift;
use crate::entry::{DriftKind, summary};
use crate::text::clipped;

const MAX_VALUE_CHARS: usize = 40;

/// As JSON, since `1` against `"1"` may be the whole difference.
pub fn shown_value(value: &Value) -> String {
    if value.is_null() {
        "(absent)".into()
    } else {
        clipped(&value.to_string(), MAX_VALUE_CHARS)
    }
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
    let mut text = table_of(drifts);
    let mut open_apps: Vec<_> = drifts
        .iter()
        .filter(|drift| drift.ended.is_none())
        .map(|drift| drift.app.as_str())
        .collect();
    open_apps.dedup();
    let app = match open_apps[..] {
        [] => return text,
        [app] => crate::text::printable(app),
        _ => "APP".into(),
    };
    text.extend([
        "\n",
        &format!("To keep it, commit what this prints: driftgate drift {app} -o patch\n"),
        &format!("To undo it: driftgate revert {app}\n"),
    ]);
    text
}

fn row(drift: &Drift) -> [String; 9] {
    let [path, git, live] = match drift.kind {
        DriftKind::Deleted | DriftKind::LocalSync => ["-"; 3].map(String::from),
        _ if drift.order => [
            format!("the order of {}", drift.path),
            shown_value(&drift.git),
            shown_value(&drift.live),
        ],
        _ => [
            drift.path.to_string(),
            shown_value(&drift.git),
            shown_value(&drift.live),
        ],
    };
    [
        drift.app.to_string(),
        drift.object.key().to_string(),
        drift.kind.to_string(),
        path,
        git,
        live,
        users(drift),
        drift.since.strftime("%F %R").to_string(),
        state(drift),
    ]
}

fn users(drift: &Drift) -> String {
    let first = match (&drift.inferred_user, &drift.user) {
        (Some(person), _) => format!("{person} (inferred)"),
        (None, Some(user)) => summary::short_user(user),
        (None, None) => "-".into(),
    };
    match &drift.later_users[..] {
        [] => first,
        [later] => format!("{first}, {}", summary::short_user(later)),
        later => format!("{first} and {} more", later.len()),
    }
}

fn state(drift: &Drift) -> String {
    match (drift.ending.zip(drift.ended), &drift.allowed_by) {
        (Some((ending, ended)), _) => format!("{ending} {}", ended.strftime("%F %R")),
        (None, _) if drift.recreated => "open, made again by hand".into(),
        (None, Some(_)) => "open, allowed".into(),
        (None, None) => "open".into(),
    }
}
