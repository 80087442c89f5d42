//! Gives each entry of a cascade its cause, in the transaction that settles it.

use std::collections::{BTreeMap, HashMap};

use sqlx::{AnyConnection, AssertSqlSafe};

use super::row::{self, Row, indexable_text};
use super::{Ledger, Result};
use crate::cures::deletions::cascade::{CascadeRecord, Instances};
use crate::decide::WriteRecords;
use crate::entry::{EntryDrift, Outcome, RawEntry};

/// A Namespace, a parent app, its set, an app, a Deployment: few cascades are deeper.
const MAX_DEPTH: usize = 8;

/// The latest deletion of one holder.
#[derive(Clone)]
struct Deletion {
    id: i64,
    time: i64,
    username: String,
    cause: i64,
    cause_user: String,
    /// Empty once it has been given its own cause.
    cascade_record: String,
}

/// Finds causes. Thousands of entries can have the same holder, so each is looked up once.
struct Causes {
    sql: &'static str,
    known: HashMap<String, Option<Deletion>>,
}

const DELETION_OF: &str = "SELECT id, time, username, cause, cause_user, cascade_record FROM entries \
    WHERE holder = $1 AND holder <> '' AND outcome NOT IN ('not-stored', 'denied') ORDER BY time DESC LIMIT 1";
/// A spoke's role cannot read the hub's entry about a deleted Application.
const DELETION_OF_FOR_SPOKE: &str = "SELECT * FROM driftgate_deletion_of($1)";

impl Causes {
    /// The id and the user of the deletion that began it all.
    async fn of(
        &mut self,
        connection: &mut AnyConnection,
        id: i64,
        record: &CascadeRecord,
    ) -> Result<Option<(i64, String)>> {
        let mut cause = None;
        let mut next = self.holders_deletion(connection, id, record).await?;
        for _ in 0..MAX_DEPTH {
            let Some(deletion) = next.take() else { break };
            if deletion.cause != 0 {
                return Ok(Some((deletion.cause, deletion.cause_user)));
            }
            if let Ok(record) = serde_json::from_str(&deletion.cascade_record) {
                next = self.holders_deletion(connection, deletion.id, &record).await?;
            }
            cause = Some((deletion.id, deletion.username));
        }
        Ok(cause.filter(|(cause, _)| *cause != id))
    }

    async fn holders_deletion(
        &mut self,
        connection: &mut AnyConnection,
        id: i64,
        record: &CascadeRecord,
    ) -> Result<Option<Deletion>> {
        for key in &record.holders {
            if !self.known.contains_key(key) {
                let query = sqlx::query_as(self.sql).bind(indexable_text(key.clone()));
                let found = query.fetch_optional(&mut *connection).await?;
                let deletion = |(id, time, username, cause, cause_user, cascade_record)| Deletion {
                    id,
                    time,
                    username,
                    cause,
                    cause_user,
                    cascade_record,
                };
                self.known.insert(key.clone(), found.map(deletion));
            }
            let is_its_holder =
                |deletion: &&Deletion| deletion.id != id && deletion.time >= record.created.as_microsecond();
            if let Some(deletion) = self.known.get(key).and_then(Option::as_ref).filter(is_its_holder) {
                return Ok(Some(deletion.clone()));
            }
        }
        Ok(None)
    }
}

impl Ledger {
    /// `settled` has the id and the cascade record of each entry.
    pub(super) async fn settle_cascades(
        &self,
        connection: &mut AnyConnection,
        settled: Vec<(i64, String)>,
    ) -> Result<()> {
        let mut causes = Causes {
            sql: if self.is_spoke() {
                DELETION_OF_FOR_SPOKE
            } else {
                DELETION_OF
            },
            known: HashMap::new(),
        };
        let mut ids_by_cause = BTreeMap::<_, Vec<_>>::new();
        for (id, record) in settled {
            let record: CascadeRecord = serde_json::from_str(&record).unwrap_or_default();
            let cause = causes.of(connection, id, &record).await?;
            ids_by_cause
                .entry(cause.unwrap_or_default())
                .or_default()
                .push(id.to_string());
            if !record.instances.is_empty() {
                self.add_instances(connection, id, &record.instances).await?;
            }
        }
        for ((cause, user), ids) in ids_by_cause {
            // An entry that is only presumed lost may yet be corrected, and then needs its record again.
            let sql = format!(
                "UPDATE entries SET cause = $1, cause_user = $2, \
                cascade_record = CASE evidence WHEN '' THEN '' ELSE cascade_record END WHERE id IN ({})",
                ids.join(", ")
            );
            let query = sqlx::query(AssertSqlSafe(sql)).persistent(false).bind(cause).bind(user);
            query.execute(&mut *connection).await?;
        }
        Ok(())
    }

    async fn add_instances(&self, connection: &mut AnyConnection, id: i64, instances: &Instances) -> Result<()> {
        let sql = format!(
            "SELECT {}, holder FROM entries WHERE id = $1",
            self.dialect.entry_columns()
        );
        let row = sqlx::query(AssertSqlSafe(sql))
            .bind(id)
            .fetch_one(&mut *connection)
            .await?;
        let crd: RawEntry = row::entry(&row)?;
        if matches!(crd.outcome, Outcome::NotStored | Outcome::Denied) {
            return Ok(());
        }
        let holder: &str = sqlx::Row::try_get(&row, "holder")?;
        let rows: Vec<_> = instances
            .entries(&crd)
            .map(|(entry, project, drift_record)| {
                let records = WriteRecords {
                    drift: EntryDrift::implied_by(&entry),
                    drift_record,
                    cascade: Some(CascadeRecord::caused_by(holder)),
                    project: project.into(),
                    ..WriteRecords::default()
                };
                Row::with_records(entry, records, self.dialect)
            })
            .collect();
        self.insert(connection, &rows).await
    }
}
