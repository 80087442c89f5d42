//! The settings that a cluster last ran with, so that a change is recorded once, even if it came with a restart.

use super::row::{self, Row};
use super::{Ledger, Result};
use crate::config::FlatConfig;
use crate::entry::{Entry, settings};

impl Ledger {
    /// Records `entry` with whatever in `current` differs from the last known settings, unless nothing does.
    ///
    /// `current` may have only some keys. The first settings of a cluster are no change.
    pub(crate) async fn record_settings(&self, current: &FlatConfig, entry: &Entry) -> Result<()> {
        // They are kept beside the objects' last known states, with a time that retention never reaches.
        let uid = format!("settings of {}", entry.cluster);
        // Writing first takes the row's lock, so a second replica waits and then finds nothing new.
        let lock = "INSERT INTO heads (uid, time, head) VALUES ($1, $2, '{}') \
            ON CONFLICT (uid) DO UPDATE SET time = excluded.time RETURNING head";
        let mut transaction = self.writer.begin().await?;
        let query = sqlx::query_scalar(lock).bind(&uid).bind(i64::MAX);
        let known: String = query.fetch_one(&mut *transaction).await?;
        let mut known: FlatConfig = serde_json::from_str(&known).unwrap_or_default();

        let changes = settings::changes(&known, current);
        if !changes.is_empty() {
            let entry = Entry {
                changes,
                ..entry.clone()
            };
            self.insert(&mut transaction, &[Row::new(entry, self.dialect)]).await?;
        }
        known.extend(current.clone());
        let update = sqlx::query("UPDATE heads SET head = $1 WHERE uid = $2");
        update
            .bind(row::json(&known))
            .bind(&uid)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }
}
