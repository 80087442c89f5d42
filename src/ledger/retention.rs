//! Forgetting the oldest entries, a few at a time so that recording never waits long.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use super::{Dialect, Ledger, Result, in_time};
use crate::config;

const ROWS_AT_ONCE: i64 = 250;
const PAUSE: Duration = Duration::from_millis(10);
/// About what a row's other columns and its index entries take.
const ROW_OVERHEAD: i64 = 300;
/// A short retention must not reset the caps.
const COUNTERS_KEPT: Duration = Duration::from_hours(90 * 24);

/// For this long, a webhook can still learn that an object's drift is over.
pub(crate) const EMPTIED_ROWS_KEPT: Duration = Duration::from_hours(1);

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

impl Ledger {
    pub async fn trim(&self, limits: &config::Ledger, now: Timestamp) -> Result<Trimmed> {
        let ago = |age: Duration| now.saturating_sub(age).unwrap_or(Timestamp::MIN).as_microsecond();
        let cutoff = ago(limits.retention.0);
        let by_age = self.delete_all(OLD_SETTLED, cutoff).await? + self.delete_all(OLD_UNSETTLED, cutoff).await?;
        self.delete_all(
            "DELETE FROM heads WHERE uid IN (SELECT uid FROM heads WHERE time < $1 LIMIT $2)",
            cutoff,
        )
        .await?;
        let counters = "DELETE FROM counters WHERE name IN (SELECT name FROM counters WHERE time < $1 LIMIT $2)";
        self.delete_all(counters, cutoff.min(ago(COUNTERS_KEPT))).await?;

        let max_bytes = i64::try_from(limits.max_size.0).unwrap_or(i64::MAX);
        let by_size = self.free(in_time(self.size_past(max_bytes)).await? - max_bytes).await?;

        // Open drift stays however old it is. What has ended goes with the entries of its time.
        let oldest = in_time(self.oldest_time()).await?.filter(|_| by_size > 0);
        self.delete_all(OLD_ENDED_DRIFT, oldest.map_or(cutoff, Timestamp::as_microsecond))
            .await?;
        self.delete_all(OLD_EMPTIED_OBJECTS, ago(EMPTIED_ROWS_KEPT)).await?;
        Ok(Trimmed { by_age, by_size })
    }

    /// The bytes in use. Both databases reuse what deletions free, and give none of it back.
    pub async fn size(&self) -> Result<i64> {
        let sql = match self.dialect {
            Dialect::Sqlite => {
                "SELECT (page_count - freelist_count) * page_size \
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            }
            Dialect::Postgres => "SELECT pg_total_relation_size('entries')",
        };
        Ok(sqlx::query_scalar(sql).fetch_one(&self.reader).await?)
    }

    /// PostgreSQL counts freed space too, so past `max_bytes` the rows have to be measured.
    async fn size_past(&self, max_bytes: i64) -> Result<i64> {
        let size = self.size().await?;
        if size <= max_bytes || self.dialect == Dialect::Sqlite {
            return Ok(size);
        }
        let sql = format!(
            "SELECT CAST(COALESCE(SUM({} + $1), 0) AS BIGINT) FROM entries",
            self.dialect.stored_bytes()
        );
        Ok(sqlx::query_scalar(AssertSqlSafe(sql))
            .bind(ROW_OVERHEAD)
            .fetch_one(&self.reader)
            .await?)
    }

    async fn free(&self, mut bytes: i64) -> Result<u64> {
        let mut deleted = 0;
        while bytes > 0 {
            let sql = format!(
                "SELECT id, {} FROM entries ORDER BY id LIMIT $1",
                self.dialect.stored_bytes()
            );
            let oldest: Vec<(i64, i64)> = sqlx::query_as(AssertSqlSafe(sql))
                .bind(ROWS_AT_ONCE)
                .fetch_all(&self.reader)
                .await?;
            let needed = oldest.into_iter().take_while(|(_, size)| {
                let is_needed = bytes > 0;
                bytes -= size + ROW_OVERHEAD;
                is_needed
            });
            let Some((last, _)) = needed.last() else { break };
            let sql = "DELETE FROM entries WHERE id IN (SELECT id FROM entries WHERE id <= $1 LIMIT $2)";
            deleted += self.delete_all(sql, last).await?;
        }
        Ok(deleted)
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
