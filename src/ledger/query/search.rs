//! Finding the rows that match. Each index ends in `time`, so a page is a short walk along one of them, whatever the
//! ledger's size.

use std::collections::BTreeMap;
use std::fmt::Write;

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Row as _};
use tokio::sync::Semaphore;

use super::filter::{Argument, Condition, FullFilter, PRIMARY_KEY};
use crate::ledger::{Dialect, Ledger, Result};

/// How far each index is tried before the narrowest is chosen.
const MAX_COUNTED_ROWS: i64 = 20_000;
/// The one index that holds the entries which are not settled yet.
const UNSETTLED: &str = "unsettled";
/// However many people search, one of the reading connections stays free for the sidecar's loops.
pub(super) static SEARCHES: Semaphore = Semaphore::const_new(2);

/// One entry, not yet read.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Match {
    pub id: i64,
    pub seq: Option<i64>,
    pub(super) time: i64,
    /// Of its JSON.
    pub(super) bytes: usize,
}

impl Match {
    pub(super) fn columns(dialect: Dialect) -> String {
        format!("id, seq, time, {}", dialect.body_bytes())
    }

    pub(super) fn read(row: &AnyRow) -> Result<Self> {
        let bytes = row.try_get::<i64, _>(3)?.try_into().unwrap_or_default();
        Ok(Self {
            id: row.try_get(0)?,
            seq: row.try_get(1)?,
            time: row.try_get(2)?,
            bytes,
        })
    }
}

impl Ledger {
    pub(super) async fn find_older(&self, filter: &FullFilter, newer: Option<Match>) -> Result<Vec<Match>> {
        let older =
            newer.map(|it| Condition::numbers("time <= ? AND (time < ? OR id < ?)", &[it.time, it.time, it.id]));
        let found = self.find_nearest(filter, older, "DESC").await?;
        Ok(found.into_iter().rev().take(filter.limit() as usize).collect())
    }

    /// Oldest first.
    pub(super) async fn find_newer(&self, filter: &FullFilter, older: Match) -> Result<Vec<Match>> {
        let Match { time, id, .. } = older;
        let newer = Condition::numbers("time >= ? AND (time > ? OR id > ?)", &[time, time, id]);
        let found = self.find_nearest(filter, Some(newer), "ASC").await?;
        Ok(found.into_iter().take(filter.limit() as usize).collect())
    }

    /// A page for each of the filter's alternatives, from `edge` on in this `direction`. They come oldest first.
    async fn find_nearest(&self, filter: &FullFilter, edge: Option<Condition>, direction: &str) -> Result<Vec<Match>> {
        let _turn = SEARCHES.acquire().await;
        let order = format!("ORDER BY time {direction}, id {direction} LIMIT {}", filter.limit());
        let mut found = BTreeMap::new();
        for mut conditions in filter.alternatives() {
            conditions.extend(edge.clone());
            // In this order, an entry that is settled meanwhile is found twice and not never.
            for index in [UNSETTLED, self.narrowest(&conditions).await?] {
                let matches = self.select_matches(index, &conditions, &order).await?;
                found.extend(matches.into_iter().map(|it| ((it.time, it.id), it)));
            }
        }
        Ok(found.into_values().collect())
    }

    /// SQLite keeps no figures for each value, so it cannot tell Argo CD's million entries from a person's ten.
    pub(super) async fn narrowest(&self, conditions: &[Condition]) -> Result<&'static str> {
        let indexed: Vec<_> = conditions
            .iter()
            .filter_map(|condition| Some((condition.index?, condition)))
            .collect();
        let mut best = indexed.first().map_or("time", |(index, _)| *index);
        let mut fewest = MAX_COUNTED_ROWS;
        if indexed.len() < 2 || self.dialect == Dialect::Postgres {
            return Ok(best);
        }
        let in_time = conditions.iter().filter(|condition| condition.sql.starts_with("time "));
        for (index, condition) in indexed {
            let conditions: Vec<_> = in_time.clone().chain([condition]).cloned().collect();
            let rows = format!(
                "SELECT 1 FROM {} AND {} LIMIT {fewest}",
                self.rows_of(index),
                conjunction(&conditions)
            );
            let count = bound(format!("SELECT COUNT(*) FROM ({rows})"), &conditions)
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
        if self.dialect == Dialect::Sqlite && index != PRIMARY_KEY {
            format!("entries INDEXED BY entries_by_{index} WHERE {held}")
        } else {
            format!("entries WHERE {held}")
        }
    }

    pub(super) async fn select_matches(&self, index: &str, conditions: &[Condition], tail: &str) -> Result<Vec<Match>> {
        self.select(&Match::columns(self.dialect), index, conditions, tail)
            .await?
            .iter()
            .map(Match::read)
            .collect()
    }

    pub(super) async fn select(
        &self,
        columns: &str,
        index: &str,
        conditions: &[Condition],
        tail: &str,
    ) -> Result<Vec<AnyRow>> {
        let sql = format!(
            "SELECT {columns} FROM {} AND {} {tail}",
            self.rows_of(index),
            conjunction(conditions)
        );
        // A statement that PostgreSQL keeps gets one plan for all values.
        Ok(bound(sql, conditions)
            .persistent(self.dialect == Dialect::Sqlite)
            .fetch_all(&self.reader)
            .await?)
    }
}

fn conjunction(conditions: &[Condition]) -> String {
    let sql = conditions
        .iter()
        .map(|condition| condition.sql.as_str())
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

fn bound(sql: String, conditions: &[Condition]) -> Query<'static, Any, AnyArguments> {
    let arguments = conditions
        .iter()
        .flat_map(|condition| condition.arguments.iter().cloned());
    arguments.fold(sqlx::query(AssertSqlSafe(sql)), |query, argument| match argument {
        Argument::Text(text) => query.bind(text),
        Argument::Number(number) => query.bind(number),
    })
}
