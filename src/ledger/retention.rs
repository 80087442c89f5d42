//! Forgetting the oldest entries, a few at a time so that recording never waits long.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use super::row::timestamp_from_micros;
use super::{Dialect, Ledger, Result, in_time};
use crate::config;
use crate::time::before;

const ROWS_AT_ONCE: i64 = 250;
const PAUSE: Duration = Duration::from_millis(10);
/// A short retention must not reset the caps.
const COUNTERS_KEPT: Duration = Duration::from_hours(90 * 24);

/// For this long, a webhook can still learn that an object's drift is over.
pub(crate) const EMPTIED_ROWS_KEPT: Duration = Duration::from_hours(1);

const OTHER_TABLES: &str = "pg_total_relation_size('heads') + pg_total_relation_size('drifted_objects') \
    + pg_total_relation_size('ended_drifts') + pg_total_relation_size('counters')";
const OLD_ENDED_DRIFT: &str =
    "DELETE FROM ended_drifts WHERE id IN (SELECT id FROM ended_drifts WHERE time < $1 LIMIT $2)";
/// The outer test is for a row that has new drift by the time that it is deleted.
const OLD_EMPTIED_OBJECTS: &str = "DELETE FROM drifted_objects WHERE summary = '' \
    AND id IN (SELECT id FROM drifted_objects WHERE summary = '' AND time < $1 LIMIT $2)";
const OLD_SETTLED: &str =
    "DELETE FROM entries WHERE id IN (SELECT id FROM entries WHERE seq IS NOT NULL AND time < $1 LIMIT $2)";
/// Such as those of a spoke that has gone.
const OLD_UNSETTLED: &str =
    "DELETE FROM entries WHERE id IN (SELECT id FROM entries WHERE seq IS NULL AND time < $1 LIMIT $2)";

/// How many entries were deleted, by reason.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trimmed {
    pub by_age: u64,
    pub by_size: u64,
}

/// Before which time entries are to go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    pub by_age: Timestamp,
    /// None while the ledger fits.
    pub by_size: Option<Timestamp>,
}

impl Cut {
    pub fn time(self) -> Timestamp {
        self.by_age.max(self.by_size.unwrap_or(self.by_age))
    }
}

impl Dialect {
    /// SQL for the room that an entry takes on disk, with its other columns, its index entries and its place in a seal.
    fn disk_bytes(self) -> String {
        match self {
            Self::Sqlite => format!("{} + 400", self.stored_bytes()),
            // Settling leaves a dead version of each row, until the next vacuum.
            Self::Postgres => format!("{} * 3 / 2 + 1000", self.stored_bytes()),
        }
    }
}

impl Ledger {
    pub async fn trim(&self, limits: &config::Ledger, now: Timestamp) -> Result<Trimmed> {
        self.trim_to(self.cut(limits, now).await?, now).await
    }

    pub(crate) async fn cut(&self, limits: &config::Ledger, now: Timestamp) -> Result<Cut> {
        let max_bytes = i64::try_from(limits.max_size.0).unwrap_or(i64::MAX);
        let excess = in_time(self.size_past(max_bytes)).await? - max_bytes;
        Ok(Cut {
            by_age: before(now, limits.retention.0),
            by_size: self.time_that_frees(excess).await?,
        })
    }

    pub(crate) async fn trim_to(&self, cut: Cut, now: Timestamp) -> Result<Trimmed> {
        let ago = |age| before(now, age).as_microsecond();
        let by_age = self.delete_entries_before(cut.by_age).await?;
        let by_size = self.delete_entries_before(cut.time()).await?;
        let cutoff = cut.time().as_microsecond();
        self.delete_all(
            "DELETE FROM heads WHERE uid IN (SELECT uid FROM heads WHERE time < $1 LIMIT $2)",
            cutoff,
        )
        .await?;
        let counters = "DELETE FROM counters WHERE name IN (SELECT name FROM counters WHERE time < $1 LIMIT $2)";
        self.delete_all(counters, cutoff.min(ago(COUNTERS_KEPT))).await?;
        // Open drift stays however old it is. What has ended goes with the entries of its time.
        self.delete_all(OLD_ENDED_DRIFT, cutoff).await?;
        self.delete_all(OLD_EMPTIED_OBJECTS, ago(EMPTIED_ROWS_KEPT)).await?;
        Ok(Trimmed { by_age, by_size })
    }

    async fn delete_entries_before(&self, time: Timestamp) -> Result<u64> {
        let time = time.as_microsecond();
        Ok(self.delete_all(OLD_SETTLED, time).await? + self.delete_all(OLD_UNSETTLED, time).await?)
    }

    /// The bytes in use. Both databases reuse what deletions free, and give none of it back.
    pub async fn size(&self) -> Result<i64> {
        let sql = match self.dialect {
            Dialect::Sqlite => "SELECT (page_count - freelist_count) * page_size \
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
                .into(),
            Dialect::Postgres => {
                format!("SELECT pg_total_relation_size('entries') + pg_total_relation_size('seals') + {OTHER_TABLES}")
            }
        };
        Ok(sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&self.reader).await?)
    }

    /// PostgreSQL counts freed space too, so past `max_bytes` the rows have to be measured.
    async fn size_past(&self, max_bytes: i64) -> Result<i64> {
        let size = self.size().await?;
        if size <= max_bytes || self.dialect == Dialect::Sqlite {
            return Ok(size);
        }
        // Deleting entries frees nothing in the other tables, so those must not take all the room.
        let sql = format!(
            "SELECT CAST(COALESCE(SUM({}), 0) AS BIGINT) + LEAST({OTHER_TABLES}, $1) FROM entries",
            self.dialect.disk_bytes()
        );
        Ok(sqlx::query_scalar(AssertSqlSafe(sql))
            .bind(max_bytes / 4)
            .fetch_one(&self.reader)
            .await?)
    }

    /// The entries from before this time take at least `bytes`.
    async fn time_that_frees(&self, mut bytes: i64) -> Result<Option<Timestamp>> {
        let page = |condition| {
            format!(
                "SELECT time, bytes FROM (SELECT time, {} AS bytes FROM entries WHERE seq {condition} AND time > $1 \
                ORDER BY time LIMIT $2) AS page",
                self.dialect.disk_bytes()
            )
        };
        let sql = format!(
            "{} UNION ALL {} ORDER BY time LIMIT $2",
            page("IS NOT NULL"),
            page("IS NULL")
        );
        let mut last = None;
        while bytes > 0 {
            let query = sqlx::query_as(AssertSqlSafe(sql.clone()))
                .bind(last.unwrap_or(i64::MIN))
                .bind(ROWS_AT_ONCE * 4);
            let oldest: Vec<(i64, i64)> = in_time(async { Ok(query.fetch_all(&self.reader).await?) }).await?;
            if oldest.is_empty() {
                break;
            }
            for (time, size) in oldest {
                if bytes > 0 {
                    last = Some(time);
                }
                bytes -= size;
            }
        }
        Ok(last.map(|time| timestamp_from_micros(time + 1)))
    }

    async fn delete_all(&self, sql: &'static str, bound: i64) -> Result<u64> {
        let mut deleted = 0;
        loop {
            let query = sqlx::query(sql).bind(bound).bind(ROWS_AT_ONCE);
            match in_time(async { Ok(query.execute(&self.writer).await?.rows_affected()) }).await? {
                0 => return Ok(deleted),
                more => deleted += more,
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
