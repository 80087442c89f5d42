//! Makes one entry of a controller's like writes, before they are sealed.

use sqlx::{AnyConnection, AssertSqlSafe};

use super::row::{enum_from_text, timestamp_from_micros};
use super::settling::for_ids;
use super::{Ledger, Result};
use crate::settle::fold::{LikeWrite, fold};

/// One step looks at this many new entries.
const STEP: i64 = 5000;
/// Each transaction holds up settling.
const ROUTINES_AT_ONCE: usize = 20;

impl Ledger {
    /// Folds the routines of the cluster's next entries past `seq`. Returns the `seq` to go on from.
    ///
    /// It stays behind open drift, which needs each write's record.
    pub(crate) async fn fold_after(&self, cluster: &str, seq: i64) -> Result<i64> {
        let frozen = self.cursor("frozen").await?;
        let start = seq.max(frozen);
        let sql = "SELECT COALESCE(MAX(seq), 0) FROM (SELECT seq FROM entries \
            WHERE seq > $1 AND seq <= $2 AND cluster = $4 ORDER BY seq LIMIT $3) AS next";
        let query = sqlx::query_scalar(sql)
            .bind(start)
            .bind(self.drift_cursor(cluster).await?)
            .bind(STEP)
            .bind(cluster);
        let end: i64 = query.fetch_one(&self.reader).await?;
        if end <= start {
            return Ok(start);
        }
        // The sum keeps SQLite on the index of `seq`.
        let sql = "SELECT DISTINCT routine FROM entries WHERE seq > $1 AND seq <= $2 AND cluster || '' = $3 AND routine + 0 <> 0";
        let routines: Vec<i64> = sqlx::query_scalar(sql)
            .bind(start)
            .bind(end)
            .bind(cluster)
            .fetch_all(&self.reader)
            .await?;
        for routines in routines.chunks(ROUTINES_AT_ONCE) {
            let mut numbering = self.begin_numbering(0).await?;
            numbering.will_change_from(frozen + 1);
            for routine in routines {
                fold_routine(&mut numbering.transaction, *routine, cluster, end).await?;
            }
            numbering.commit(&[]).await?;
        }
        Ok(end)
    }
}

async fn fold_routine(connection: &mut AnyConnection, routine: i64, cluster: &str, end: i64) -> Result<()> {
    let sql = format!(
        "SELECT id, outcome, count, since, time, routine_kept FROM entries WHERE routine = $1 AND routine <> 0 \
        AND seq > (SELECT cursors.seq FROM cursors WHERE cursors.name = 'frozen') AND seq <= $2 AND evidence = '' \
        AND cluster || '' = $3 ORDER BY time, id LIMIT {}",
        STEP * 2
    );
    let query = sqlx::query_as(AssertSqlSafe(sql)).bind(routine).bind(end).bind(cluster);
    let rows: Vec<(i64, String, i64, i64, i64, i64)> = query.fetch_all(&mut *connection).await?;
    let kept = rows
        .first()
        .map_or(0, |(.., kept)| usize::try_from(*kept).unwrap_or_default());
    let write = |(id, outcome, count, since, time, _): (i64, String, i64, i64, i64, i64)| LikeWrite {
        id,
        outcome: enum_from_text(outcome),
        count: count.max(1),
        since: timestamp_from_micros(if since == 0 { time } else { since }),
        time: timestamp_from_micros(time),
    };
    let folding = fold(&rows.into_iter().map(write).collect::<Vec<_>>(), kept);
    for run in folding.grown {
        let query = sqlx::query("UPDATE entries SET count = $1, since = $2 WHERE id = $3").bind(run.count);
        query
            .bind(run.since.as_microsecond())
            .bind(run.id)
            .execute(&mut *connection)
            .await?;
    }
    for_ids(connection, "DELETE FROM entries WHERE", &folding.folded).await
}
