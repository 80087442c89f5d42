//! Whether the ledger keeps what it is given, and what time it has.

use sqlx::{Executor as _, Row as _};

use super::failure::DAMAGED;
use super::row::timestamp_from_micros;
use super::{Ledger, Result};
use crate::clock;

/// A larger file is not searched for damage, since that reads all of it.
const MAX_CHECKED_BYTES: i64 = 256 << 20;

impl Ledger {
    /// Commits a row that nothing reads. On SQLite, it also looks for damage.
    pub(crate) async fn check(&self, cluster: &str) -> Result<()> {
        self.set_counter(&format!("check of {cluster}"), 0, clock::now())
            .await?;
        if self.is_shared() || self.size().await? > MAX_CHECKED_BYTES {
            return Ok(());
        }
        // The pool's connections would answer from the pages that they have cached.
        let mut connection = self.connect().await?;
        let query = sqlx::query_scalar::<_, String>("PRAGMA quick_check(1)");
        if query.fetch_one(&mut connection).await? == "ok" {
            Ok(())
        } else {
            Err(self.cannot_open(DAMAGED))
        }
    }

    /// Sets this process's clock by PostgreSQL's.
    pub(crate) async fn set_clock(&self) -> Result<()> {
        let mut connection = self.reader.acquire().await?;
        let asked = std::time::Instant::now();
        let sql = "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)";
        let answer = connection.fetch_one(sql).await?;
        clock::follow(timestamp_from_micros(answer.try_get(0)?), asked.elapsed());
        Ok(())
    }
}
