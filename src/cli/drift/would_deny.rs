//! `--would-deny`: whose writes `deny` or `strict` would have stopped, and the rules that would let operators through.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::fetch;
use crate::argocd::{AppId, IgnoreRule, Writer};
use crate::cli::Global;
use crate::cli::connect::Server;
use crate::cli::history::Pages;
use crate::cli::output::{BOLD, YELLOW, table};
use crate::config::{AllowRule, FullGuardMode, Globs};
use crate::cures::explain::to_yaml;
use crate::entry::{Action, DriftKind, DriftKinds, RawEntry, summary};
use crate::fields::Path;
use crate::text::printable;
use crate::web::drift::{APPS, DriftQuery, Fleet};
use crate::web::params::{Edge, FullParams, Params, moment};

const MAX_ENTRIES: usize = 200_000;
const MAX_ROWS: usize = 2000;

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    since: Timestamp,
    rows: Vec<Row>,
    /// For `guard.allow`: one for each operator and kind.
    allow: Vec<AllowRule>,
    /// For Applications. These also stop self-heal from reverting the operator.
    ignore_differences: Vec<IgnoreRule>,
    /// Why there may have been more writes than these.
    notes: BTreeSet<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct Subject {
    user: String,
    group: String,
    object_kind: String,
    /// Empty for a deletion and a local sync.
    path: Path,
    kind: DriftKind,
}

#[derive(Debug, Serialize)]
struct Row {
    #[serde(flatten)]
    subject: Subject,
    /// The mildest that refuses it.
    mode: FullGuardMode,
    person: bool,
    writes: usize,
    apps: BTreeSet<AppId>,
    managers: BTreeSet<String>,
    last: Timestamp,
}

#[derive(Default)]
struct Tally {
    rows: BTreeMap<Subject, Row>,
    notes: BTreeSet<&'static str>,
}

pub(super) async fn sum_up(
    global: &Global,
    server: &Server,
    query: &DriftQuery,
    since: &str,
) -> anyhow::Result<Summary> {
    let since = moment(since, Edge::Start, Timestamp::now()).map_err(anyhow::Error::msg)?;
    let own_namespace = global.config()?.namespace;
    // The history takes any name, and this refuses one that is mistyped.
    fetch(server, query.clone(), 1).await?;
    let fleet: Fleet = server.get(APPS).await?;
    let in_project = fleet.apps.iter().filter(|app| app.project == query.project);
    let in_project: BTreeSet<_> = in_project.map(|app| &app.app).collect();
    let is_wanted = |entry: &&RawEntry| {
        let is_in_project = entry.app.as_ref().is_some_and(|app| in_project.contains(app));
        (query.project.is_empty() || is_in_project) && entry.object.namespace != own_namespace
    };

    let mut tally = Tally::default();
    let params = Params {
        app: query.app.clone(),
        since: since.to_string(),
        ..Params::default()
    };
    let of_drift = FullParams {
        drift_kinds: DriftKinds::all(),
        ..params.into()
    };
    let mut pages = Pages::new(of_drift, MAX_ENTRIES);
    while let Some(page) = pages.next(server).await? {
        page.iter().filter(is_wanted).for_each(|entry| tally.add(entry));
    }
    if pages.next_before().is_some() {
        tally
            .notes
            .insert("only the newest entries were read: give a later --since");
    }
    if has_gap(server, since).await? {
        tally
            .notes
            .insert("writes may have been missed: see `driftgate history --operation gap`");
    }
    if fleet.recording_since.is_none_or(|oldest| oldest > since) {
        tally.notes.insert("the ledger does not reach back that far");
    }
    Ok(tally.finish(since))
}

async fn has_gap(server: &Server, since: Timestamp) -> anyhow::Result<bool> {
    let params = Params {
        operation: Action::Gap.to_string(),
        since: since.to_string(),
        ..Params::default()
    };
    let gaps: Option<Vec<RawEntry>> = Pages::new(params.into(), 1).next(server).await?;
    Ok(gaps.is_some_and(|gaps| !gaps.is_empty()))
}

impl Tally {
    fn add(&mut self, entry: &RawEntry) {
        // The message of an admitted write names the unlock or the break-glass group, which would let it pass again.
        if !entry.writer.is_some_and(Writer::is_guarded) || !entry.message.is_empty() {
            return;
        }
        let detail = &entry.drift_detail;
        let with_paths: DriftKinds = detail.paths.iter().map(|drifted| drifted.kind).collect();
        let whole = detail
            .kinds
            .without(with_paths)
            .iter()
            .map(|kind| (kind, Path::default()));
        let paths = detail.paths.iter().map(|drifted| (drifted.kind, drifted.path.clone()));
        for (kind, path) in paths
            .chain(whole)
            .filter(|(_, path)| !path.is_under(&["metadata", "finalizers"]))
        {
            let subject = Subject {
                user: entry.inferred_user.clone().or(entry.user.clone()).unwrap_or_default(),
                group: entry.object.group.clone(),
                object_kind: entry.object.kind.clone(),
                path,
                kind,
            };
            if self.rows.len() >= MAX_ROWS && !self.rows.contains_key(&subject) {
                self.notes
                    .insert("there are more users and paths than these: name an app or a project");
                continue;
            }
            let row = self
                .rows
                .entry(subject.clone())
                .or_insert_with(|| Row::new(subject, entry.time));
            row.person |= entry.is_by_person();
            row.writes += 1;
            row.apps.extend(entry.app.clone());
            row.managers.extend(entry.manager.clone());
        }
    }

    fn finish(self, since: Timestamp) -> Summary {
        let rows: Vec<_> = self.rows.into_values().collect();
        let of_operators: Vec<_> = rows.iter().filter(|row| !row.person).collect();
        let by_kind = || of_operators.chunk_by(|a, b| a.subject.operator_and_kind() == b.subject.operator_and_kind());
        Summary {
            since,
            allow: by_kind().filter_map(allow_rule).collect(),
            ignore_differences: by_kind().filter_map(ignore_rule).collect(),
            rows,
            notes: self.notes,
        }
    }
}

impl Subject {
    fn operator_and_kind(&self) -> [&str; 3] {
        [&self.user, &self.group, &self.object_kind]
    }

    fn qualified_kind(&self) -> String {
        if self.group.is_empty() {
            self.object_kind.clone()
        } else {
            format!("{}.{}", self.object_kind, self.group)
        }
    }
}

impl Row {
    /// Entries come newest first, so the first one's time is the last.
    fn new(subject: Subject, last: Timestamp) -> Self {
        Self {
            mode: if DriftKinds::DECLARED.contains(subject.kind) {
                FullGuardMode::Deny
            } else {
                FullGuardMode::Strict
            },
            subject,
            person: false,
            writes: 0,
            apps: BTreeSet::new(),
            managers: BTreeSet::new(),
            last,
        }
    }
}

/// Patterns have no escapes, so a `*` in a name becomes the narrower `?`.
fn exactly(texts: impl IntoIterator<Item = String>) -> Globs {
    Globs::of(texts.into_iter().map(|text| text.replace('*', "?")))
}

/// `rows` are those of one operator and one kind of object.
fn allow_rule(rows: &[&Row]) -> Option<AllowRule> {
    let subject = &rows.first()?.subject;
    let paths: BTreeSet<_> = rows.iter().map(|row| row.subject.path.to_string()).collect();
    Some(AllowRule {
        users: exactly([subject.user.clone()]),
        kinds: exactly([subject.qualified_kind()]),
        // Only a rule without paths allows a deletion.
        paths: if paths.contains("") {
            Globs::default()
        } else {
            exactly(paths)
        },
        ..AllowRule::default()
    })
}

fn ignore_rule(rows: &[&Row]) -> Option<IgnoreRule> {
    let changed = || rows.iter().filter(|row| row.subject.kind == DriftKind::Changed);
    let managers: BTreeSet<_> = changed().flat_map(|row| row.managers.iter().cloned()).collect();
    let subject = &changed().next().filter(|_| !managers.is_empty())?.subject;
    Some(IgnoreRule {
        group: subject.group.clone(),
        kind: subject.object_kind.clone(),
        managed_fields_managers: managers.into_iter().collect(),
        ..IgnoreRule::default()
    })
}

pub(super) fn text(summary: &Summary) -> String {
    let since = summary::time(summary.since);
    let row = |row: &Row| {
        let subject = &row.subject;
        let path = Some(subject.path.to_string()).filter(|path| !path.is_empty());
        [
            summary::short_user(&subject.user),
            if row.person { "person" } else { "operator" }.into(),
            subject.object_kind.clone(),
            path.unwrap_or_else(|| format!("({})", subject.kind)),
            row.mode.to_string(),
            row.writes.to_string(),
            crate::text::first_few(row.apps.iter(), 2),
        ]
    };
    let mut text = if summary.rows.is_empty() {
        format!("Since {since}, neither deny nor strict would have stopped a write.\n")
    } else {
        let header = ["USER", "IS", "OBJECT", "PATH", "STOPPED BY", "WRITES", "APPS"];
        format!("Since {since}:\n\n{}", table(header, summary.rows.iter().map(row)))
    };
    if !summary.allow.is_empty() {
        let _ = writeln!(
            text,
            "\n{BOLD}To let the operators through{BOLD:#}, add to driftgate's settings:\n\nguard:\n  allow:"
        );
        for rule in &summary.allow {
            // JSON is YAML too, and it keeps any name in its quotes.
            let _ = writeln!(text, "    - {}", printable(&json!(rule).to_string()));
        }
    }
    if !summary.ignore_differences.is_empty() {
        let _ = writeln!(
            text,
            "\n{BOLD}Or, so that self-heal leaves their fields too{BOLD:#}, add to those apps:\n"
        );
        text.push_str(&to_yaml(&summary.ignore_differences));
    }
    for note in &summary.notes {
        let _ = writeln!(text, "{YELLOW}note:{YELLOW:#} {note}");
    }
    text
}
