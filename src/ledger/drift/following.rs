//! What a webhook reads to keep its open drift current.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use super::writes::key_in;
use super::{CURSOR, PageQuery, cursor_name, version_name};
use crate::drift::DriftRecord;
use crate::ledger::row::timestamp_from_micros;
use crate::ledger::{Ledger, Result};

/// How far the ledger has come. While neither number moves, there is nothing to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct DriftHead {
    /// Of the cluster's drifted objects.
    pub version: i64,
    /// The id of its newest entry that the sidecar has yet to take in, or zero.
    pub last_entry: i64,
}

pub(crate) struct SummarisedObject {
    pub version: i64,
    pub object: String,
    pub summary: String,
}

pub(crate) struct RecordedWrite {
    pub id: i64,
    pub time: Timestamp,
    pub object: String,
    pub record: DriftRecord,
}

impl Ledger {
    pub(crate) async fn drift_head(&self, cluster: &str) -> Result<DriftHead> {
        let newest = |condition: &str, order: &str| {
            format!(
                "SELECT id FROM (SELECT id FROM entries WHERE {condition} AND cluster = $2 ORDER BY {order}) AS newest"
            )
        };
        let unsettled = newest("seq IS NULL", "id DESC LIMIT 1");
        let settled = newest(&format!("seq > {CURSOR}"), "seq DESC LIMIT 1000");
        let sql = format!(
            "SELECT COALESCE((SELECT seq FROM cursors WHERE name = $3), 0), COALESCE(max(id), 0) \
            FROM ({unsettled} UNION ALL {settled}) AS in_flight"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql))
            .bind(cursor_name(cluster))
            .bind(cluster)
            .bind(version_name(cluster));
        let (version, last_entry) = query.fetch_one(&self.reader).await?;
        self.failovers.note_id(last_entry);
        Ok(DriftHead { version, last_entry })
    }

    /// A page of the objects that have changed since `version`, in the order of their versions.
    pub(crate) async fn drift_summaries(&self, cluster: &str, version: i64) -> Result<Vec<SummarisedObject>> {
        let page = PageQuery {
            table: "drifted_objects",
            columns: "version, object, summary",
            measured: "summary",
            condition: "cluster = $1 AND version > $2",
            order: "version",
        };
        let query = sqlx::query_as(AssertSqlSafe(page.sql())).bind(cluster).bind(version);
        let summary = |(version, object, summary)| SummarisedObject {
            version,
            object,
            summary,
        };
        Ok(query.fetch_all(&self.reader).await?.into_iter().map(summary).collect())
    }

    /// A page of the records past the entry `after` that the sidecar has yet to take in, oldest first.
    pub(crate) async fn drift_records_in_flight(&self, cluster: &str, after: i64) -> Result<Vec<RecordedWrite>> {
        let wanted = "cluster = $2 AND drift_record <> '' AND outcome <> 'not-stored'";
        let condition = format!(
            "id IN (SELECT id FROM entries WHERE seq IS NULL AND id > $3 AND {wanted} \
             UNION ALL SELECT id FROM entries WHERE seq > {CURSOR} AND id + 0 > $3 AND {wanted})"
        );
        let page = PageQuery {
            table: "entries",
            columns: "id, time, api_group, kind, namespace, name, drift_record",
            measured: "drift_record",
            condition: &condition,
            order: "id",
        };
        let query = sqlx::query(AssertSqlSafe(page.sql())).bind(cursor_name(cluster));
        let write = |row: &AnyRow| {
            Ok(RecordedWrite {
                id: row.try_get("id")?,
                time: timestamp_from_micros(row.try_get("time")?),
                object: key_in(row)?,
                record: serde_json::from_str(row.try_get("drift_record")?).unwrap_or_default(),
            })
        };
        let rows = query.bind(cluster).bind(after).fetch_all(&self.reader).await?;
        rows.iter().map(write).collect()
    }

    /// The time of the oldest write that the sidecar has yet to take in. None if there is none.
    pub(crate) async fn oldest_write_in_flight(&self, cluster: &str) -> Result<Option<Timestamp>> {
        let first = |condition: &str, order: &str| {
            format!(
                "SELECT time FROM (SELECT time FROM entries WHERE {condition} AND cluster = $2 ORDER BY {order} LIMIT 1000) AS first"
            )
        };
        let unsettled = first("seq IS NULL", "id");
        let settled = first(&format!("seq > {CURSOR}"), "seq");
        let sql = format!("SELECT COALESCE(min(time), 0) FROM ({unsettled} UNION ALL {settled}) AS waiting");
        let query = sqlx::query_scalar(AssertSqlSafe(sql))
            .bind(cursor_name(cluster))
            .bind(cluster);
        let oldest: i64 = query.fetch_one(&self.reader).await?;
        Ok(Some(oldest).filter(|time| *time != 0).map(timestamp_from_micros))
    }
}
