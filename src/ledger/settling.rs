//! What the settle loop reads and writes.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row as _};

use super::numbering::{IS_NOT_FROZEN, array};
use super::row::{self, MAX_ROWS, Row};
use super::{Dialect, Ledger, Result};
use crate::decide::WriteRecords;
use crate::entry::{Entry, Outcome, RawEntry};
use crate::settle::{LastKnownState, Settled, Settlement, Unsettled};

const MAX_PRESUMED_LOST: usize = 10_000;
const MAX_IDS: usize = 1000;
impl Ledger {
    /// In the order of their ids.
    pub async fn unsettled(&self, cluster: &str, after: i64, limit: usize) -> Result<Vec<Unsettled>> {
        let sql = "SELECT id, time, outcome, drift, evidence FROM entries \
            WHERE seq IS NULL AND id > $1 AND cluster = $2 ORDER BY id LIMIT $3";
        let query = sqlx::query(sql)
            .bind(after)
            .bind(cluster)
            .bind(i64::try_from(limit).unwrap_or(i64::MAX));
        let entries: Vec<_> = query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(unsettled)
            .collect::<Result<_>>()?;
        self.failovers.note_id(entries.last().map_or(0, |entry| entry.id));
        Ok(entries)
    }

    /// The entries that are called not stored, though their writes may only be slow.
    pub(crate) async fn presumed_lost(&self, cluster: &str) -> Result<Vec<Unsettled>> {
        let index = if self.is_shared() {
            ""
        } else {
            "INDEXED BY entries_by_evidence"
        };
        let sql = format!(
            "SELECT id, time, outcome, drift, evidence FROM entries {index} \
            WHERE seq IS NOT NULL AND evidence <> '' AND cluster = $1 ORDER BY id LIMIT {MAX_PRESUMED_LOST}"
        );
        let rows = sqlx::query(AssertSqlSafe(sql))
            .bind(cluster)
            .fetch_all(&self.reader)
            .await?;
        rows.iter().map(unsettled).collect()
    }

    /// When the oldest entry that waits to be settled was recorded.
    pub async fn oldest_unsettled(&self, cluster: &str) -> Result<Option<Timestamp>> {
        Ok(self.unsettled(cluster, 0, 1).await?.first().map(|entry| entry.time))
    }

    /// The last known state of each of these objects. One with no readable row is left out.
    pub async fn heads(&self, uids: &[String]) -> Result<Vec<(String, LastKnownState)>> {
        let prefix = self.own_key("");
        let mut heads = Vec::new();
        for uids in uids.chunks(MAX_ROWS) {
            let sql = format!(
                "SELECT uid, head FROM heads WHERE uid IN {}",
                self.dialect.placeholders(1, uids.len())
            );
            let query = sqlx::query_as(AssertSqlSafe(sql));
            let query = uids
                .iter()
                .fold(query, |query, uid| query.bind(row::indexable_text(self.own_key(uid))));
            let found: Vec<(String, String)> = query.fetch_all(&self.reader).await?;
            heads.extend(found.into_iter().filter_map(|(uid, head)| {
                Some((uid.strip_prefix(&prefix)?.to_owned(), serde_json::from_str(&head).ok()?))
            }));
        }
        Ok(heads)
    }

    /// Commits it whole or not at all.
    pub async fn settle(&self, settlement: &Settlement) -> Result<()> {
        self.settle_with(settlement, &[], &[]).await
    }

    /// Like [`Self::settle`]. The entries that are only `presumed` lost keep their evidence until they are `confirmed`.
    pub(crate) async fn settle_with(&self, settlement: &Settlement, presumed: &[i64], confirmed: &[i64]) -> Result<()> {
        let count = i64::try_from(settlement.settled.len()).unwrap_or_default();
        let mut numbering = self.begin_numbering(count).await?;
        let settled_ids = || settlement.settled.iter().map(|settled| settled.id);
        numbering
            .will_change(settled_ids().chain(settlement.folded.iter().copied()))
            .await?;
        let seq = numbering.reserved.map(|last| last - count);
        let connection = &mut *numbering.transaction;

        let gaps = gaps(self.dialect, connection, &settlement.gaps).await?;
        self.insert(connection, &gaps).await?;
        let mut updated = set_outcomes(self.dialect, connection, &settlement.settled, presumed, seq).await?;
        for settled in settlement
            .settled
            .iter()
            .filter(|settled| !updated.contains_key(&settled.id))
        {
            self.correct(connection, settled).await?;
        }
        let to_number: Vec<_> = settled_ids().filter(|id| updated.contains_key(id)).collect();
        updated.retain(|_, cascade_record| !cascade_record.is_empty());
        self.settle_cascades(connection, updated.into_iter().collect()).await?;
        let delete = format!("DELETE FROM entries WHERE {IS_NOT_FROZEN} AND");
        for_ids(connection, &delete, &settlement.folded).await?;
        self.forget_evidence(connection, confirmed).await?;
        self.set_heads(connection, &settlement.heads).await?;
        let last = numbering.commit(&to_number).await?;
        self.failovers.note_seq(last);
        self.settled.notify_waiters();
        Ok(())
    }

    /// A sealed entry never changes, so a copy of it gets the new outcome.
    async fn correct(&self, connection: &mut AnyConnection, settled: &Settled) -> Result<()> {
        self.take_turn_to_append(connection).await?;
        let columns = self.dialect.inserted_columns();
        let values = columns.replace("outcome", "$1").replace("evidence", "''");
        let sql = format!(
            "INSERT INTO entries ({columns}, corrects) SELECT {values}, id FROM entries \
            WHERE id = $2 AND outcome <> $1 AND evidence <> ''"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(settled.outcome.to_string())
            .bind(settled.id);
        query.execute(&mut *connection).await?;
        self.forget_evidence(connection, &[settled.id]).await
    }

    async fn forget_evidence(&self, connection: &mut AnyConnection, ids: &[i64]) -> Result<()> {
        // A spoke's role may not itself change an entry that is sealed.
        if self.is_spoke() && !ids.is_empty() {
            let sql = format!("SELECT driftgate_forget_evidence({})", array(ids.iter().copied()));
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await?;
            return Ok(());
        }
        for_ids(
            connection,
            "UPDATE entries SET evidence = '', cascade_record = '' WHERE",
            ids,
        )
        .await
    }

    async fn set_heads(&self, connection: &mut AnyConnection, heads: &[(String, LastKnownState)]) -> Result<()> {
        for heads in heads.chunks(MAX_ROWS) {
            let sql = format!(
                "INSERT INTO heads (uid, time, head) VALUES {} \
            ON CONFLICT (uid) DO UPDATE SET time = excluded.time, head = excluded.head",
                self.dialect.placeholders(heads.len(), 3)
            );
            let query = heads
                .iter()
                .fold(sqlx::query(AssertSqlSafe(sql)), |query, (uid, head)| {
                    query
                        .bind(row::indexable_text(self.own_key(uid)))
                        .bind(head.time.as_microsecond())
                        .bind(row::json(head))
                });
            query.execute(&mut *connection).await?;
        }
        Ok(())
    }
}

fn unsettled(row: &AnyRow) -> Result<Unsettled> {
    Ok(Unsettled {
        id: row.try_get(0)?,
        time: row::timestamp_from_micros(row.try_get(1)?),
        outcome: row::enum_from_text(row.try_get(2)?),
        drift: row.try_get::<i64, _>(3)? != 0,
        evidence: serde_json::from_str(row.try_get(4)?).ok(),
    })
}

/// Runs a statement that ends in `WHERE` or `AND` for the entries with these ids.
pub(super) async fn for_ids(connection: &mut AnyConnection, statement: &str, ids: &[i64]) -> Result<()> {
    for ids in ids.chunks(MAX_IDS) {
        let ids: Vec<_> = ids.iter().map(i64::to_string).collect();
        let sql = format!("{statement} id IN ({})", ids.join(", "));
        sqlx::query(AssertSqlSafe(sql))
            .persistent(false)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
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
        let records = WriteRecords {
            project: entry.audit.project,
            ..WriteRecords::default()
        };
        gaps.push(Row::with_records(Entry { app, object, ..gap }, records, dialect));
    }
    Ok(gaps)
}

/// Numbers the entries from past `reserved_after`, if that is given. Returns the cascade record of each that it has changed.
async fn set_outcomes(
    dialect: Dialect,
    connection: &mut AnyConnection,
    settled: &[Settled],
    presumed: &[i64],
    reserved_after: Option<i64>,
) -> Result<BTreeMap<i64, String>> {
    let new_seq = if reserved_after.is_some() {
        "v.column2"
    } else {
        "entries.seq"
    };
    let mut seq = reserved_after.unwrap_or_default();
    let presumed: BTreeSet<_> = presumed.iter().collect();
    let mut updated = BTreeMap::new();
    for settled in settled.chunks(MAX_ROWS) {
        let sql = format!(
            "UPDATE entries SET seq = {new_seq}, outcome = v.column3, attempts = v.column4, count = v.column5, \
            since = v.column6, evidence = CASE v.column7 WHEN 0 THEN '' ELSE evidence END \
            FROM (VALUES {}) AS v WHERE entries.id = v.column1 AND {IS_NOT_FROZEN} \
            RETURNING id, cascade_record",
            dialect.placeholders(settled.len(), 7)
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
                .bind(since)
                .bind(i64::from(
                    presumed.contains(id) && matches!(outcome, Outcome::NotStored | Outcome::Denied),
                ));
        }
        updated.extend(query.fetch_all(&mut *connection).await?);
    }
    Ok(updated)
}
