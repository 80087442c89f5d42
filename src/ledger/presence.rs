//! When each webhook process was last alive, so that its absence can become a gap.

use jiff::Timestamp;
use sqlx::Row as _;

use super::row::{self, Row};
use super::{Ledger, Result};
use crate::entry::Entry;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Different for each start.
    pub name: String,
    /// Its entries from before this time are in the ledger.
    pub seen: Timestamp,
    /// It shut down in good order, at `seen`.
    pub stopped: bool,
}

impl Ledger {
    pub async fn announce(&self, cluster: &str, replica: &Replica) -> Result<()> {
        let sql = "INSERT INTO replicas (name, cluster, time, stopped) VALUES ($1, $2, $3, $4) \
            ON CONFLICT (name) DO UPDATE SET time = excluded.time, stopped = excluded.stopped";
        let query = sqlx::query(sql)
            .bind(&replica.name)
            .bind(cluster)
            .bind(replica.seen.as_microsecond());
        query.bind(i64::from(replica.stopped)).execute(&self.writer).await?;
        Ok(())
    }

    /// Says that a replica's entries from before `time` are in the ledger. It is cheaper than [`Self::announce`].
    pub(crate) async fn report(&self, name: &str, time: Timestamp) -> Result<()> {
        let query = sqlx::query("UPDATE replicas SET time = $1 WHERE name = $2 AND time < $1 AND stopped = 0");
        query
            .bind(time.as_microsecond())
            .bind(name)
            .execute(&self.writer)
            .await?;
        Ok(())
    }

    pub async fn replicas(&self, cluster: &str) -> Result<Vec<Replica>> {
        let query = sqlx::query("SELECT name, time, stopped FROM replicas WHERE cluster = $1").bind(cluster);
        let replica = |row: &sqlx::any::AnyRow| {
            let stopped = row.try_get::<i64, _>("stopped")? != 0;
            Ok(Replica {
                name: row.try_get("name")?,
                seen: row::timestamp_from_micros(row.try_get("time")?),
                stopped,
            })
        };
        query.fetch_all(&self.reader).await?.iter().map(replica).collect()
    }

    /// Forgets a replica and records its `gap`, unless another process has, or it has been seen since.
    pub async fn retire(&self, replica: &Replica, gap: Option<Entry>) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query("DELETE FROM replicas WHERE name = $1 AND time = $2");
        let deleted = query
            .bind(&replica.name)
            .bind(replica.seen.as_microsecond())
            .execute(&mut *transaction)
            .await?;
        if deleted.rows_affected() > 0 {
            self.insert(
                &mut transaction,
                gap.map(|entry| Row::new(entry, self.dialect)).as_slice(),
            )
            .await?;
        }
        Ok(transaction.commit().await?)
    }
}
