//! What the settle loop reads and writes.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row as _};

use super::row::{self, MAX_ROWS, Row};
use super::{Dialect, Ledger, Result};
use crate::entry::{Entry, RawEntry};
use crate::settle::{LastKnownState, Settled, Settlement, Unsettled};

impl Ledger {
    /// In the order of their ids.
    pub async fn unsettled(&self, cluster: &str, after: i64, limit: usize) -> Result<Vec<Unsettled>> {
        let sql = "SELECT id, time, outcome, drift, evidence FROM entries \
            WHERE seq IS NULL AND id > $1 AND cluster = $2 ORDER BY id LIMIT $3";
        let query = sqlx::query(sql)
            .bind(after)
            .bind(cluster)
            .bind(i64::try_from(limit).unwrap_or(i64::MAX));
        let unsettled = |row: &AnyRow| {
            Ok(Unsettled {
                id: row.try_get(0)?,
                time: row::timestamp_from_micros(row.try_get(1)?),
                outcome: row::enum_from_text(row.try_get(2)?),
                drift: row.try_get::<i64, _>(3)? != 0,
                evidence: serde_json::from_str(row.try_get(4)?).ok(),
            })
        };
        query.fetch_all(&self.reader).await?.iter().map(unsettled).collect()
    }

    /// When the oldest entry that waits to be settled was recorded.
    pub async fn oldest_unsettled(&self, cluster: &str) -> Result<Option<Timestamp>> {
        Ok(self.unsettled(cluster, 0, 1).await?.first().map(|entry| entry.time))
    }

    /// The last known state of each of these objects. One with no readable row is left out.
    pub async fn heads(&self, uids: &[String]) -> Result<Vec<(String, LastKnownState)>> {
        let mut heads = Vec::new();
        for uids in uids.chunks(MAX_ROWS) {
            let sql = format!(
                "SELECT uid, head FROM heads WHERE uid IN {}",
                self.dialect.placeholders(1, uids.len())
            );
            let query = sqlx::query_as(AssertSqlSafe(sql));
            let query = uids
                .iter()
                .fold(query, |query, uid| query.bind(row::indexable_text(uid.clone())));
            let found: Vec<(String, String)> = query.fetch_all(&self.reader).await?;
            heads.extend(
                found
                    .into_iter()
                    .filter_map(|(uid, head)| Some((uid, serde_json::from_str(&head).ok()?))),
            );
        }
        Ok(heads)
    }

    /// Commits it whole or not at all.
    pub async fn settle(&self, settlement: &Settlement) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        // The row's lock is held to the commit, so each `seq` becomes visible after all lower ones.
        let count = i64::try_from(settlement.settled.len()).unwrap_or_default();
        let reserve = sqlx::query_scalar("UPDATE cursors SET seq = seq + $1 WHERE name = 'seq' RETURNING seq");
        let last: i64 = reserve.bind(count).fetch_one(&mut *transaction).await?;

        let gaps = gaps(self.dialect, &mut transaction, &settlement.gaps).await?;
        self.insert(&mut transaction, &gaps).await?;
        let in_cascades = set_outcomes(self.dialect, &mut transaction, &settlement.settled, last - count).await?;
        self.settle_cascades(&mut transaction, in_cascades).await?;
        for ids in settlement.folded.chunks(MAX_ROWS) {
            let sql = format!(
                "DELETE FROM entries WHERE id IN {}",
                self.dialect.placeholders(1, ids.len())
            );
            let query = ids
                .iter()
                .fold(sqlx::query(AssertSqlSafe(sql)), |query, id| query.bind(*id));
            query.execute(&mut *transaction).await?;
        }
        set_heads(self.dialect, &mut transaction, &settlement.heads).await?;
        transaction.commit().await?;
        self.settled.notify_waiters();
        Ok(())
    }
}

async fn gaps(dialect: Dialect, connection: &mut AnyConnection, found: &[(i64, Timestamp)]) -> Result<Vec<Row>> {
    let mut gaps = Vec::new();
    for (id, since) in found {
        let sql = format!("SELECT {} FROM entries WHERE id = $1", dialect.entry_columns());
        let Some(row) = sqlx::query(AssertSqlSafe(sql))
            .bind(*id)
            .fetch_optional(&mut *connection)
            .await?
        else {
            continue;
        };
        let entry: RawEntry = row::entry(&row)?;
        let Entry {
            cluster,
            time,
            app,
            object,
            ..
        } = entry.base;
        let gap = Entry::gap(
            &cluster,
            *since,
            time,
            "A field that git declares changed, and no entry explains it",
        );
        gaps.push(Row::new(Entry { app, object, ..gap }, dialect));
    }
    Ok(gaps)
}

/// Returns the id and the cascade record of each entry that has one.
async fn set_outcomes(
    dialect: Dialect,
    connection: &mut AnyConnection,
    settled: &[Settled],
    mut seq: i64,
) -> Result<Vec<(i64, String)>> {
    let mut in_cascades = Vec::new();
    for settled in settled.chunks(MAX_ROWS) {
        let sql = format!(
            "UPDATE entries SET seq = v.column2, outcome = v.column3, attempts = v.column4, count = v.column5, \
            since = v.column6, evidence = '' FROM (VALUES {}) AS v WHERE entries.id = v.column1 \
            RETURNING id, cascade_record",
            dialect.placeholders(settled.len(), 6)
        );
        let mut query = sqlx::query_as::<_, (i64, String)>(AssertSqlSafe(sql));
        for Settled {
            id,
            outcome,
            retries,
            run,
        } in settled
        {
            seq += 1;
            let (count, since) = run.map_or((0, 0), |run| (run.count, run.since.as_microsecond()));
            let attempts = if *retries > 0 { retries + 1 } else { 0 };
            query = query
                .bind(*id)
                .bind(seq)
                .bind(outcome.to_string())
                .bind(attempts)
                .bind(count)
                .bind(since);
        }
        let updated = query.fetch_all(&mut *connection).await?;
        in_cascades.extend(updated.into_iter().filter(|(_, record)| !record.is_empty()));
    }
    Ok(in_cascades)
}

async fn set_heads(dialect: Dialect, connection: &mut AnyConnection, heads: &[(String, LastKnownState)]) -> Result<()> {
    for heads in heads.chunks(MAX_ROWS) {
        let sql = format!(
            "INSERT INTO heads (uid, time, head) VALUES {} \
            ON CONFLICT (uid) DO UPDATE SET time = excluded.time, head = excluded.head",
            dialect.placeholders(heads.len(), 3)
        );
        let query = heads
            .iter()
            .fold(sqlx::query(AssertSqlSafe(sql)), |query, (uid, head)| {
                query
                    .bind(row::indexable_text(uid.clone()))
                    .bind(head.time.as_microsecond())
                    .bind(row::json(head))
            });
        query.execute(&mut *connection).await?;
    }
    Ok(())
}
