//! Adding entries.

use sqlx::{AnyConnection, AssertSqlSafe};

use super::row::{MAX_ROWS, Row};
use super::{Dialect, Ledger, Result};
use crate::entry::Entry;

impl Ledger {
    /// Commits the entries now. [`super::Recorder`] does it in groups, and rides out an outage.
    pub async fn append(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        self.commit(
            &entries
                .into_iter()
                .map(|entry| Row::new(entry, self.dialect))
                .collect::<Vec<_>>(),
        )
        .await
    }

    pub(super) async fn commit(&self, rows: &[Row]) -> Result<()> {
        if self.dialect == Dialect::Sqlite && rows.len() <= MAX_ROWS {
            // One statement is a transaction by itself, which saves two trips to SQLite's thread.
            return self.insert(&mut *self.writer.acquire().await?, rows).await;
        }
        let mut transaction = self.writer.begin().await?;
        self.insert(&mut transaction, rows).await?;
        Ok(transaction.commit().await?)
    }

    /// A cluster's readers go by id, so its ids must become visible in order. SQLite has one writer at a time anyway.
    pub(super) async fn take_turn_to_append(&self, connection: &mut AnyConnection) -> Result<()> {
        if self.is_shared() {
            let lock = sqlx::query("SELECT 1 FROM pg_advisory_xact_lock(hashtext($1))");
            lock.bind(self.own_key("driftgate entries")).execute(connection).await?;
        }
        Ok(())
    }

    pub(super) async fn insert(&self, connection: &mut AnyConnection, rows: &[Row]) -> Result<()> {
        if !rows.is_empty() {
            self.take_turn_to_append(connection).await?;
        }
        let columns = self.dialect.inserted_columns();
        for rows in rows.chunks(MAX_ROWS) {
            let values = self.dialect.placeholders(rows.len(), columns.split(',').count());
            let sql = format!("INSERT INTO entries ({columns}) VALUES {values}");
            let query = rows
                .iter()
                .fold(sqlx::query(AssertSqlSafe(sql)), |query, row| row.bind(query));
            query.execute(&mut *connection).await?;
        }
        Ok(())
    }
}
