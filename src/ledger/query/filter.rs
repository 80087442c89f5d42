//! Which entries are wanted, and the SQL that says so.

use std::ops::Deref;

use jiff::Timestamp;

use crate::argocd::{AppId, names};
use crate::entry::{Action, DriftKind, DriftKinds, RawEntry, SEAL};
use crate::ledger::row;
use crate::settle::fold::MAX_RUN_TIME;
use crate::time::after;

/// Stands for no index at all.
pub(super) const PRIMARY_KEY: &str = "id";

/// Which entries are wanted. What is left out matches all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub cluster: Option<String>,
    pub group: Option<String>,
    /// In any case.
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// The app's objects, and the Application itself.
    pub app: Option<AppId>,
    /// The user that admission saw, or the one inferred.
    pub user: Option<String>,
    pub action: Option<Action>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub drift: bool,
    /// Also the attempts that were not stored.
    pub all: bool,
    /// Only entries that are older than the one with this id, for the next page.
    pub before: Option<i64>,
    pub limit: Option<u32>,
}

/// A [`Filter`], which is public and so cannot grow, with what came after it.
#[derive(Clone, Debug, Default)]
#[allow(clippy::struct_excessive_bools, reason = "each is a condition of its own")]
pub(crate) struct FullFilter {
    /// Its `drift` is not read.
    pub base: Filter,
    /// Only entries with one of these. Empty matches all.
    pub drift_kinds: DriftKinds,
    pub id: Option<i64>,
    /// Only the entries that the deletion with this id has caused.
    pub cause: Option<i64>,
    pub project: Option<String>,
    /// The apps that are in that project now. They stand for it in the entries of earlier releases.
    pub project_apps: Vec<AppId>,
    /// All the names of its cluster. An entry about an Application that deploys there matches too.
    pub destinations: Vec<String>,
    /// If there are any, a gap in another cluster hides nothing that it asks for.
    pub gap_clusters: Vec<String>,
    pub only_people: bool,
    pub only_denied: bool,
    pub only_seals: bool,
    /// `*` and `?` in a user, an app, a namespace or a name match as in a shell.
    pub has_globs: bool,
}

/// SQL for a person's entry. In those of earlier releases, the user's name has to tell.
const IS_PERSONS: &str = "COALESCE(person, 1) = 1 AND (person = 1 OR username = 'system:admin' \
    OR username LIKE '%argocd-server' OR (username NOT LIKE 'system:%' AND username NOT IN ('', 'driftgate')))";

impl From<Filter> for FullFilter {
    fn from(base: Filter) -> Self {
        Self {
            drift_kinds: if base.drift {
                DriftKinds::DECLARED
            } else {
                DriftKinds::default()
            },
            base,
            ..Self::default()
        }
    }
}

impl Deref for FullFilter {
    type Target = Filter;

    fn deref(&self) -> &Filter {
        &self.base
    }
}

#[derive(Clone)]
pub(super) enum Argument {
    Text(String),
    Number(i64),
}

/// SQL in which each `?` stands for an argument. No user's text is ever part of the SQL.
#[derive(Clone)]
pub(super) struct Condition {
    pub sql: String,
    pub arguments: Vec<Argument>,
    /// The index that holds just the rows that pass.
    pub index: Option<&'static str>,
}

impl Condition {
    pub fn numbers(sql: &str, numbers: &[i64]) -> Self {
        Self {
            sql: sql.into(),
            arguments: numbers.iter().copied().map(Argument::Number).collect(),
            index: None,
        }
    }

    fn text(sql: &str, text: &str) -> Self {
        Self {
            sql: sql.into(),
            arguments: vec![Argument::Text(row::indexable_text(text.into()))],
            index: None,
        }
    }

    fn one_of(column: &str, values: &[impl ToString]) -> Self {
        Self {
            sql: format!("{column} IN ({})", vec!["?"; values.len()].join(", ")),
            arguments: values
                .iter()
                .map(|value| Argument::Text(row::indexable_text(value.to_string())))
                .collect(),
            index: None,
        }
    }

    fn like(column: &str, glob: &str) -> Self {
        let escaped = glob.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        Self::text(
            &format!("{column} LIKE ? ESCAPE '!'"),
            &escaped.replace('*', "%").replace('?', "_"),
        )
    }

    /// For a column whose index leaves out its usual value, so that the usual write need not update it.
    fn unless_usual(column: &'static str, text: &str, usual: &'static str) -> Self {
        if text == usual {
            return Self::text(&format!("{column} = ?"), text);
        }
        Self::text(&format!("{column} = ? AND {column} <> '{usual}'"), text).by(column)
    }

    fn by(self, index: &'static str) -> Self {
        Self {
            index: Some(index),
            ..self
        }
    }
}

impl FullFilter {
    pub fn edited(&self, edit: impl FnOnce(&mut Filter)) -> Self {
        let mut filter = self.clone();
        edit(&mut filter.base);
        filter
    }

    fn is_glob(&self, text: &str) -> bool {
        self.has_globs && text.contains(['*', '?'])
    }

    fn matching(&self, column: &str, text: &str, index: &'static str) -> Condition {
        if self.is_glob(text) {
            Condition::like(column, text)
        } else {
            Condition::text(&format!("{column} = ?"), text).by(index)
        }
    }

    /// Whether something that it asks for may have happened in this gap.
    pub(super) fn may_be_hidden_by(&self, gap: &RawEntry) -> bool {
        let fits = |wanted: Option<&str>, value: &str| {
            value.is_empty() || wanted.is_none_or(|wanted| self.is_glob(wanted) || wanted.eq_ignore_ascii_case(value))
        };
        // A gap about an Application is one in all its objects.
        let is_about_the_object = gap.object.is_application()
            || (fits(self.kind.as_deref(), &gap.object.kind)
                && fits(self.namespace.as_deref(), &gap.object.namespace)
                && fits(self.name.as_deref(), &gap.object.name));
        self.until.is_none_or(|until| gap.since.unwrap_or(gap.time) <= until)
            && fits(
                self.app.as_ref().map(AppId::as_str),
                gap.app.as_ref().map_or("", AppId::as_str),
            )
            && fits(self.project.as_deref(), &gap.audit.project)
            && is_about_the_object
            && (self.gap_clusters.is_empty() || self.gap_clusters.contains(&gap.cluster))
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.unwrap_or(100)
    }

    /// An entry matches if it meets all the conditions of one alternative. An `OR` would walk no index in order.
    pub(super) fn alternatives(&self) -> Vec<Vec<Condition>> {
        let mut alternatives = vec![self.plain_conditions()];
        if !self.drift_kinds.is_empty() {
            alternatives = with_either(&alternatives, &self.drift_choices());
        }
        if let Some(app) = &self.app {
            let its_objects = self.matching("app", app.as_str(), "app");
            let itself = vec![
                self.matching("name", app.name(), "name"),
                self.matching("namespace", app.namespace(), "namespace"),
                Condition::text("kind = 'Application' AND api_group = ?", names::GROUP),
                Condition {
                    sql: format!("NOT {}", its_objects.sql),
                    index: None,
                    ..its_objects.clone()
                },
            ];
            alternatives = with_either(&alternatives, &[vec![its_objects], itself]);
        }
        if let Some(user) = &self.user {
            let seen = self.matching("username", user, "user");
            let is_inferred = self.matching("inferred", user, "inferred");
            let inferred = vec![
                Condition {
                    sql: format!("{} AND inferred <> ''", is_inferred.sql),
                    ..is_inferred
                }
                .by("inferred"),
                Condition {
                    sql: format!("NOT {}", seen.sql),
                    index: None,
                    ..seen.clone()
                },
            ];
            alternatives = with_either(&alternatives, &[vec![seen], inferred]);
        }
        if let Some(cluster) = self.cluster.as_ref().filter(|_| !self.destinations.is_empty()) {
            let there = Condition::unless_usual("cluster", cluster, "in-cluster");
            let deploying_there = Condition::one_of("destination <> '' AND destination", &self.destinations);
            let elsewhere = vec![
                deploying_there.by("destination"),
                Condition::text("cluster <> ?", cluster),
            ];
            alternatives = with_either(&alternatives, &[vec![there], elsewhere]);
        }
        if let Some(project) = &self.project {
            let in_project = |project| Condition::text("project = ? AND app <> ''", project).by("project");
            let mut choices = vec![vec![in_project(project)]];
            if !self.project_apps.is_empty() {
                choices.push(vec![in_project(""), Condition::one_of("app", &self.project_apps)]);
            }
            alternatives = with_either(&alternatives, &choices);
        }
        alternatives
    }

    /// No entry meets two of them. Entries of release 0.1.0 have only the column `drift`.
    fn drift_choices(&self) -> Vec<Vec<Condition>> {
        let kinds = self.drift_kinds;
        let flagged = |sql| {
            vec![
                Condition::numbers("drift = 1", &[]).by("drift"),
                Condition::numbers(sql, &[]),
            ]
        };
        let mut choices = match (kinds.contains(DriftKind::Changed), kinds.contains(DriftKind::Deleted)) {
            (true, true) => vec![flagged("1 = 1")],
            (true, false) => vec![flagged("operation <> 'delete'")],
            (false, true) => vec![flagged("operation = 'delete'")],
            (false, false) => Vec::new(),
        };
        let others = kinds.without(DriftKinds::DECLARED);
        if !others.is_empty() {
            let sql = "drift_kinds <> 0 AND (drift_kinds & ?) <> 0 AND (drift_kinds & ?) = 0";
            let bits = [others.bits(), kinds.without(others).bits()];
            choices.push(vec![Condition::numbers(sql, &bits).by("drift_kinds")]);
        }
        choices
    }

    /// The first with an index is the one to use, unless another is found to be narrower.
    fn plain_conditions(&self) -> Vec<Condition> {
        let mut all = Vec::new();
        if let Some(id) = self.id {
            all.push(Condition::numbers("id = ?", &[id]).by(PRIMARY_KEY));
        }
        if let Some(cause) = self.cause {
            all.push(Condition::numbers("cause = ? AND cause <> 0", &[cause]).by("cause"));
        }
        if let Some(name) = &self.name {
            all.push(self.matching("name", name, "name"));
        }
        if let Some(namespace) = &self.namespace {
            all.push(self.matching("namespace", namespace, "namespace"));
        }
        if let Some(kind) = &self.kind {
            all.push(Condition::text("lower(kind) = lower(?)", kind).by("kind"));
        }
        if let Some(action) = self.action {
            all.push(Condition::unless_usual("operation", &action.to_string(), "update"));
        }
        if self.only_seals {
            all.push(Condition::unless_usual("operation", SEAL, "update"));
        }
        if self.only_people {
            all.push(Condition::numbers(IS_PERSONS, &[]).by("person"));
        }
        if self.only_denied {
            all.push(Condition::numbers("outcome = 'denied'", &[]));
        }
        if let Some(group) = &self.group {
            all.push(Condition::text("api_group = ?", group));
        }
        if let Some(cluster) = self.cluster.as_ref().filter(|_| self.destinations.is_empty()) {
            all.push(Condition::unless_usual("cluster", cluster, "in-cluster"));
        }
        if let Some(since) = self.since {
            all.push(Condition::numbers("time >= ?", &[since.as_microsecond()]));
        }
        if let Some(until) = self.until {
            // An entry that stands for like writes is found in all of their time.
            let latest = after(until, MAX_RUN_TIME).as_microsecond();
            let until = until.as_microsecond();
            all.push(Condition::numbers("time <= ?", &[latest]));
            all.push(Condition::numbers(
                "(time <= ? OR (since <> 0 AND since <= ?))",
                &[until, until],
            ));
        }
        if !self.all {
            all.push(Condition::numbers("outcome <> 'not-stored'", &[]));
        }
        all
    }
}

/// Each alternative, once with each of the `choices` added.
fn with_either(alternatives: &[Vec<Condition>], choices: &[Vec<Condition>]) -> Vec<Vec<Condition>> {
    let extended = |so_far: &Vec<Condition>| {
        choices
            .iter()
            .map(|choice| [&so_far[..], choice].concat())
            .collect::<Vec<_>>()
    };
    alternatives.iter().flat_map(extended).collect()
}
