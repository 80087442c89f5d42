//! The settled writes that bear on a cluster's open drift.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use super::{CURSOR, CURSOR_PREFIX, cursor_name};
use crate::argocd::ResourceKey;
use crate::drift::{DriftRecord, object_key};
use crate::entry::{ObjectRef, RawEntry};
use crate::ledger::row::{self, MAX_ROWS, indexable_text};
use crate::ledger::{Ledger, Result};

pub(crate) struct DriftBatch {
    /// In the order of settling, each with its record if its webhook made one.
    pub writes: Vec<(RawEntry, Option<DriftRecord>)>,
    /// Writes may have gone unrecorded.
    pub has_gap: bool,
    /// The `seq` at which it ends.
    pub end: i64,
}

/// From the columns `api_group`, `kind`, `namespace` and `name`.
pub(super) fn key_in(row: &AnyRow) -> Result<String> {
    Ok(indexable_text(object_key(ResourceKey {
        group: row.try_get("api_group")?,
        kind: row.try_get("kind")?,
        namespace: row.try_get("namespace")?,
        name: row.try_get("name")?,
    })))
}

impl Ledger {
    /// The `seq` up to which the cluster's writes have been taken in.
    pub(crate) async fn drift_cursor(&self, cluster: &str) -> Result<i64> {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT {CURSOR}"))).bind(cursor_name(cluster));
        Ok(query.fetch_one(&self.reader).await?)
    }

    /// None if nothing has been settled past `cursor`. Most writes are to objects without drift, and are not read.
    pub(crate) async fn drift_batch(&self, cluster: &str, cursor: i64) -> Result<Option<DriftBatch>> {
        let end = self.end_of_batch(cursor, Some(cluster)).await?;
        if end <= cursor {
            return Ok(None);
        }
        let sql = "SELECT id, operation, api_group, kind, namespace, name, \
            CAST(CASE WHEN drift_record = '' THEN 0 ELSE 1 END AS BIGINT) AS has_record FROM entries \
            WHERE seq > $1 AND seq <= $2 AND cluster = $3 AND outcome IN ('stored', 'unknown', 'gap') \
            AND operation IN ('create', 'update', 'delete', 'gap') ORDER BY seq";
        let rows = sqlx::query(sql)
            .bind(cursor)
            .bind(end)
            .bind(cluster)
            .fetch_all(&self.reader)
            .await?;
        let keys = rows.iter().map(key_in).collect::<Result<Vec<_>>>()?;
        let mut drifted = self.drifted_among(cluster, &keys).await?;

        let mut has_gap = false;
        let mut ids = Vec::new();
        for (row, key) in rows.iter().zip(keys) {
            if row.try_get::<&str, _>("operation")? == "gap" {
                has_gap = true;
            } else if row.try_get::<i64, _>("has_record")? != 0 || drifted.contains(&key) {
                drifted.insert(key);
                ids.push(row.try_get::<i64, _>("id")?.to_string());
            }
        }
        let writes = self.writes_with_records(&ids).await?;
        Ok(Some(DriftBatch { writes, has_gap, end }))
    }

    async fn drifted_among(&self, cluster: &str, keys: &[String]) -> Result<BTreeSet<String>> {
        let distinct = Vec::from_iter(BTreeSet::from_iter(keys));
        let mut drifted = BTreeSet::new();
        for keys in distinct.chunks(MAX_ROWS) {
            let places: Vec<_> = (2..keys.len() + 2).map(|number| format!("${number}")).collect();
            let sql = format!(
                "SELECT object FROM drifted_objects WHERE cluster = $1 AND object IN ({}) AND summary <> ''",
                places.join(", ")
            );
            let query = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql)).bind(cluster);
            let query = keys.iter().fold(query, |query, key| query.bind(key.as_str()));
            drifted.extend(query.fetch_all(&self.reader).await?);
        }
        Ok(drifted)
    }

    async fn writes_with_records(&self, ids: &[String]) -> Result<Vec<(RawEntry, Option<DriftRecord>)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let columns = self.dialect.entry_columns();
        let sql = format!(
            "SELECT {columns}, drift_record FROM entries WHERE id IN ({}) ORDER BY seq",
            ids.join(", ")
        );
        let rows = sqlx::query(AssertSqlSafe(sql))
            .persistent(false)
            .fetch_all(&self.reader)
            .await?;
        let write = |row: &AnyRow| {
            Ok((
                row::entry(row)?,
                serde_json::from_str(row.try_get("drift_record")?).ok(),
            ))
        };
        rows.iter().map(write).collect()
    }

    /// Whether open drift has yet to take in a write that was reviewed between these times, in any cluster.
    pub(crate) async fn has_drift_in_flight(&self, since: Timestamp, until: Timestamp) -> Result<bool> {
        let wanted = "drift_record <> '' AND time >= $1 AND time <= $2";
        let cursor = format!("(SELECT cursors.seq FROM cursors WHERE cursors.name = '{CURSOR_PREFIX}' || cluster)");
        let sql = format!(
            "SELECT id FROM entries WHERE seq IS NULL AND {wanted} UNION ALL \
            SELECT id FROM entries WHERE seq IS NOT NULL AND {wanted} AND seq > COALESCE({cursor}, 0) LIMIT 1"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(since.as_microsecond())
            .bind(until.as_microsecond());
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }

    /// Whether the object has an entry that its drift has yet to take in.
    pub(crate) async fn has_write_in_flight(&self, cluster: &str, object: &ObjectRef) -> Result<bool> {
        // With `+`, SQLite cannot take the index of names, which would read the object's whole history.
        let name = if self.is_shared() { "name" } else { "+name" };
        let its = format!("cluster = $2 AND {name} = $3 AND namespace || '' = $4 AND outcome <> 'denied'");
        let sql = format!(
            "SELECT id FROM entries WHERE seq IS NULL AND {its} \
             UNION ALL SELECT id FROM entries WHERE seq > {CURSOR} AND {its} LIMIT 1"
        );
        let query = sqlx::query(AssertSqlSafe(sql)).bind(cursor_name(cluster)).bind(cluster);
        let query = query
            .bind(indexable_text(object.name.clone()))
            .bind(indexable_text(object.namespace.clone()));
        Ok(query.fetch_optional(&self.reader).await?.is_some())
    }
}
