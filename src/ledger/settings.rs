//! The settings that a cluster last ran with, so that a change is recorded once, even if it came with a restart.

use sqlx::AnyConnection;

use super::row::{self, Row};
use super::{Ledger, Replica, Result};
use crate::clock;
use crate::config::FlatConfig;
use crate::entry::{Entry, settings};

/// The settings are kept beside the objects' last known states, under this and with a time that retention never reaches.
fn uid(cluster: &str) -> String {
    format!("settings of {cluster}")
}

pub(super) async fn last_known(connection: &mut AnyConnection, cluster: &str) -> Result<FlatConfig> {
    let query = sqlx::query_scalar("SELECT head FROM heads WHERE uid = $1").bind(uid(cluster));
    let known: Option<String> = query.fetch_optional(connection).await?;
    Ok(known
        .and_then(|json| serde_json::from_str(&json).ok())
        .unwrap_or_default())
}

impl Ledger {
    /// Records `entry` with whatever is new in `current`, unless nothing is. The first settings of a cluster are no change.
    ///
    /// `previous` is what this replica ran with until now. At its start there is none.
    pub(crate) async fn record_settings(
        &self,
        previous: Option<&FlatConfig>,
        current: &FlatConfig,
        entry: &Entry,
    ) -> Result<()> {
        let uid = uid(&entry.cluster);
        // Writing first takes the row's lock, so a second replica waits and then finds nothing new.
        let lock = "INSERT INTO heads (uid, time, head) VALUES ($1, $2, '{}') \
            ON CONFLICT (uid) DO UPDATE SET time = excluded.time";
        let mut transaction = self.writer.begin().await?;
        sqlx::query(lock)
            .bind(&uid)
            .bind(i64::MAX)
            .execute(&mut *transaction)
            .await?;
        let mut known = last_known(&mut transaction, &entry.cluster).await?;

        let changes = settings::update(&mut known, previous, current);
        if !changes.is_empty() {
            let entry = Entry {
                changes,
                ..entry.clone()
            };
            self.insert(&mut transaction, &[Row::new(entry, self.dialect)]).await?;
        }
        let update = sqlx::query("UPDATE heads SET head = $1 WHERE uid = $2");
        update
            .bind(row::json(&known))
            .bind(&uid)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Says which settings a webhook has in force, so that `doctor` can tell of one that lags.
    pub(crate) async fn announce_settings(&self, replica: &Replica, digest: i64) -> Result<()> {
        self.set_counter(&uid(&replica.name), digest, clock::now()).await
    }

    /// None for a webhook that has not said.
    pub(crate) async fn announced_settings(&self, replica: &Replica) -> Result<Option<i64>> {
        let digest = self.counter(&uid(&replica.name)).await?;
        Ok(Some(digest).filter(|digest| *digest != 0))
    }
}
