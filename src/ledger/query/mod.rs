//! Reading history.
//!
//! Each index ends in `time`, so a page is a short walk along one of them, whatever the ledger's size.

mod matches;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Write;

use jiff::{SignedDuration, Timestamp};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Row as _};
use tokio::sync::Semaphore;

pub(crate) use matches::Matches;

use self::matches::Match;
use super::{Dialect, Ledger, Result, row};
use crate::argocd::{AppId, names};
use crate::entry::{Action, Entry, Outcome};

/// How far each index is tried before the narrowest is chosen.
const PROBE: i64 = 20_000;
/// The one index that holds the entries which are not settled yet.
const UNSETTLED: &str = "unsettled";
/// However many people search, one of the reading connections stays free for the sidecar's loops.
static SEARCHES: Semaphore = Semaphore::const_new(2);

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

/// A stretch of the order in which entries were settled.
#[derive(Debug, Default, serde::Deserialize, serde::Serialize)]
pub struct Stretch {
    /// Those that match, oldest first.
    pub entries: Vec<Entry>,
    /// Where the next stretch starts.
    pub cursor: i64,
    /// Whether there is a next one already.
    pub more: bool,
}

/// How many entries of drift an app has in one step of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    pub step: i64,
    pub app: String,
    pub outcome: Outcome,
    pub count: i64,
}

#[derive(Clone)]
enum Argument {
    Text(String),
    Number(i64),
}

/// SQL in which each `?` stands for an argument. No user's text is ever part of the SQL.
#[derive(Clone)]
struct Test {
    sql: String,
    arguments: Vec<Argument>,
    /// The index that holds just the rows that pass.
    index: Option<&'static str>,
}

impl Test {
    fn numbers(sql: &str, numbers: &[i64]) -> Self {
        Self {
            sql: sql.into(),
            arguments: numbers.iter().copied().map(Argument::Number).collect(),
            index: None,
        }
    }

    fn text(sql: &str, text: &str) -> Self {
        Self {
            sql: sql.into(),
            arguments: vec![Argument::Text(row::column(text.into()))],
            index: None,
        }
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

impl Filter {
    fn limit(&self) -> u32 {
        self.limit.unwrap_or(100)
    }

    /// An entry matches if it passes all the tests of one alternative. An `OR` would walk no index in order.
    fn alternatives(&self) -> Vec<Vec<Test>> {
        let text = |sql, value: &Option<String>| value.as_deref().map(|value| Test::text(sql, value));
        let time = |sql, time: Option<Timestamp>| time.map(|time| Test::numbers(sql, &[time.as_microsecond()]));
        let common = [
            text("name = ?", &self.name).map(|test| test.by("name")),
            self.drift.then(|| Test::numbers("drift = 1", &[]).by("drift")),
            text("namespace = ?", &self.namespace).map(|test| test.by("namespace")),
            text("lower(kind) = lower(?)", &self.kind).map(|test| test.by("kind")),
            self.action
                .map(|action| Test::unless_usual("operation", &action.to_string(), "update")),
            text("api_group = ?", &self.group),
            self.cluster
                .as_deref()
                .map(|cluster| Test::unless_usual("cluster", cluster, "in-cluster")),
            time("time >= ?", self.since),
            time("time <= ?", self.until),
            (!self.all).then(|| Test::numbers("outcome <> 'not-stored'", &[])),
        ];
        let app = self.app.as_ref().map(|app| {
            let itself = vec![
                Test::text("name = ?", app.name()).by("name"),
                Test::text("namespace = ?", app.namespace()).by("namespace"),
                Test::text("kind = 'Application' AND api_group = ?", names::GROUP),
                Test::text("app <> ?", app.as_str()),
            ];
            [vec![Test::text("app = ?", app.as_str()).by("app")], itself]
        });
        let user = self.user.as_ref().map(|user| {
            let inferred = Test::text("inferred = ? AND inferred <> '' AND inferred <> username", user);
            [
                vec![Test::text("username = ?", user).by("user")],
                vec![inferred.by("inferred")],
            ]
        });
        app.into_iter()
            .chain(user)
            .fold(vec![common.into_iter().flatten().collect()], |so_far, either| {
                so_far
                    .iter()
                    .flat_map(|tests: &Vec<Test>| either.iter().map(|more| [&tests[..], more].concat()))
                    .collect()
            })
    }
}

impl Ledger {
    /// Newest first. It holds them all at once, whatever their size.
    pub async fn query(&self, filter: &Filter) -> Result<Vec<Entry>> {
        self.find(filter).await?.read_all().await
    }

    pub async fn entry(&self, id: i64) -> Result<Option<Entry>> {
        Ok(self.find_id(id).await?.read_all().await?.pop())
    }

    /// Looks at as many settled entries past `cursor` as the filter's limit says.
    pub async fn stretch(&self, filter: &Filter, cursor: i64) -> Result<Stretch> {
        let (matches, stretch) = self.find_settled(filter, cursor).await?;
        Ok(Stretch {
            entries: matches.read_all().await?,
            ..stretch
        })
    }

    /// The entries of [`Self::query`], to be read in batches.
    pub(crate) async fn find(&self, filter: &Filter) -> Result<Matches> {
        let mut newer = None;
        if let Some(id) = filter.before {
            // The entry itself may have been folded into another since.
            let nearest = sqlx::query_scalar("SELECT time FROM entries WHERE id <= $1 ORDER BY id DESC LIMIT 1");
            let Some(time) = nearest.bind(id).fetch_optional(&self.reader).await? else {
                return Ok(Matches::new(self, filter, Vec::new()));
            };
            newer = Some(Match {
                id,
                time,
                ..Match::default()
            });
        }
        Ok(Matches::newest_first(
            self,
            filter,
            self.find_older(filter, newer).await?,
        ))
    }

    async fn find_older(&self, filter: &Filter, newer: Option<Match>) -> Result<Vec<Match>> {
        let _turn = SEARCHES.acquire().await;
        let older = newer.map(|it| Test::numbers("time <= ? AND (time < ? OR id < ?)", &[it.time, it.time, it.id]));
        let order = format!("ORDER BY time DESC, id DESC LIMIT {}", filter.limit());
        let mut found = BTreeMap::new();
        for mut tests in filter.alternatives() {
            tests.extend(older.clone());
            // In this order, an entry that is settled meanwhile is found twice and not never.
            for index in [UNSETTLED, self.narrowest(&tests).await?] {
                let matches = self.select_matches(index, &tests, &order).await?;
                found.extend(matches.into_iter().map(|it| ((it.time, it.id), it)));
            }
        }
        Ok(found.into_values().rev().take(filter.limit() as usize).collect())
    }

    pub(crate) async fn find_id(&self, id: i64) -> Result<Matches> {
        let sql = format!("SELECT {} FROM entries WHERE id = $1", Match::columns(self.dialect));
        let row = sqlx::query(AssertSqlSafe(sql))
            .bind(id)
            .fetch_optional(&self.reader)
            .await?;
        let found = row.iter().map(Match::read).collect::<Result<_>>()?;
        Ok(Matches::new(
            self,
            &Filter {
                all: true,
                ..Filter::default()
            },
            found,
        ))
    }

    /// The entries of [`Self::stretch`], to be read in batches, and the rest of the stretch.
    pub(crate) async fn find_settled(&self, filter: &Filter, cursor: i64) -> Result<(Matches, Stretch)> {
        let _turn = SEARCHES.acquire().await;
        let sql = "SELECT COUNT(*), COALESCE(MAX(seq), 0) \
            FROM (SELECT seq FROM entries WHERE seq > $1 ORDER BY seq LIMIT $2) AS next";
        let query = sqlx::query_as(sql).bind(cursor).bind(i64::from(filter.limit()));
        let (count, last): (i64, i64) = query.fetch_one(&self.reader).await?;
        let mut found = Vec::new();
        for mut tests in filter.alternatives().into_iter().filter(|_| count > 0) {
            tests.push(Test::numbers("seq > ? AND seq <= ?", &[cursor, last]));
            found.extend(self.select_matches("seq", &tests, "").await?);
        }
        found.sort_by_key(|it| it.seq);
        let more = count > 0 && count == i64::from(filter.limit());
        Ok((
            Matches::new(self, filter, found),
            Stretch {
                entries: Vec::new(),
                cursor: last.max(cursor),
                more,
            },
        ))
    }

    /// Counts the settled drift that matches, in steps of `width` from 1970.
    pub async fn tally_drift(&self, filter: &Filter, width: SignedDuration) -> Result<Vec<Tally>> {
        let _turn = SEARCHES.acquire().await;
        let columns = format!("time / {}, app, outcome, COUNT(*)", width.as_micros().max(1));
        let mut tallies = Vec::new();
        for tests in (Filter {
            drift: true,
            all: false,
            ..filter.clone()
        })
        .alternatives()
        {
            for row in self
                .select(&columns, self.narrowest(&tests).await?, &tests, "GROUP BY 1, 2, 3")
                .await?
            {
                let outcome = row::word(row.try_get(2)?);
                tallies.push(Tally {
                    step: row.try_get(0)?,
                    app: row.try_get(1)?,
                    outcome,
                    count: row.try_get(3)?,
                });
            }
        }
        Ok(tallies)
    }

    /// Notes whom an entry's write was probably made for.
    pub async fn infer_user(&self, id: i64, user: &str) -> Result<()> {
        let query = sqlx::query("UPDATE entries SET inferred = $1 WHERE id = $2").bind(row::column(user.into()));
        query.bind(id).execute(&self.writer).await?;
        Ok(())
    }

    /// SQLite keeps no figures for each value, so it cannot tell Argo CD's million entries from a person's ten.
    async fn narrowest(&self, tests: &[Test]) -> Result<&'static str> {
        let indexed: Vec<_> = tests.iter().filter_map(|test| Some((test.index?, test))).collect();
        let (mut best, mut fewest) = (indexed.first().map_or("time", |(index, _)| *index), PROBE);
        if indexed.len() < 2 || self.dialect == Dialect::Postgres {
            return Ok(best);
        }
        let in_time = tests.iter().filter(|test| test.sql.starts_with("time "));
        for (index, test) in indexed {
            let tests: Vec<_> = in_time.clone().chain([test]).cloned().collect();
            let rows = format!(
                "SELECT 1 FROM {} AND {} LIMIT {fewest}",
                self.rows_of(index),
                conjunction(&tests)
            );
            let count = bound(format!("SELECT COUNT(*) FROM ({rows})"), &tests)
                .fetch_one(&self.reader)
                .await?;
            let count: i64 = count.try_get(0)?;
            if count < fewest {
                (best, fewest) = (index, count);
            }
        }
        Ok(best)
    }

    fn rows_of(&self, index: &str) -> String {
        let held = if index == UNSETTLED {
            "seq IS NULL"
        } else {
            "seq IS NOT NULL"
        };
        match self.dialect {
            Dialect::Sqlite => format!("entries INDEXED BY entries_by_{index} WHERE {held}"),
            Dialect::Postgres => format!("entries WHERE {held}"),
        }
    }

    async fn select_matches(&self, index: &str, tests: &[Test], tail: &str) -> Result<Vec<Match>> {
        self.select(&Match::columns(self.dialect), index, tests, tail)
            .await?
            .iter()
            .map(Match::read)
            .collect()
    }

    async fn select(&self, columns: &str, index: &str, tests: &[Test], tail: &str) -> Result<Vec<AnyRow>> {
        let sql = format!(
            "SELECT {columns} FROM {} AND {} {tail}",
            self.rows_of(index),
            conjunction(tests)
        );
        // A statement that PostgreSQL keeps gets one plan for all values.
        Ok(bound(sql, tests)
            .persistent(self.dialect == Dialect::Sqlite)
            .fetch_all(&self.reader)
            .await?)
    }
}

fn conjunction(tests: &[Test]) -> String {
    let sql = tests
        .iter()
        .map(|test| test.sql.as_str())
        .chain(["1 = 1"])
        .collect::<Vec<_>>()
        .join(" AND ");
    let mut pieces = sql.split('?');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.zip(1..).fold(first, |mut sql, (piece, number)| {
        let _ = write!(sql, "${number}{piece}");
        sql
    })
}

fn bound(sql: String, tests: &[Test]) -> Query<'static, Any, AnyArguments> {
    let arguments = tests.iter().flat_map(|test| test.arguments.iter().cloned());
    arguments.fold(sqlx::query(AssertSqlSafe(sql)), |query, argument| match argument {
        Argument::Text(text) => query.bind(text),
        Argument::Number(number) => query.bind(number),
    })
}
