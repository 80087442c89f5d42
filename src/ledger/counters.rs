//! Caps that outlive a restart and a change of leader. Retention forgets a counter that has long been still.

use jiff::Timestamp;

use super::{Ledger, Result, in_time};

impl Ledger {
    /// Adds one to a counter, unless it has reached `limit`. Says whether it did.
    pub async fn count_up(&self, name: &str, limit: u32, now: Timestamp) -> Result<bool> {
        let sql = "INSERT INTO counters (name, time, value) VALUES ($1, $2, 1) \
            ON CONFLICT (name) DO UPDATE SET value = counters.value + 1, time = excluded.time WHERE counters.value < $3";
        let query = sqlx::query(sql)
            .bind(self.own_key(name))
            .bind(now.as_microsecond())
            .bind(i64::from(limit));
        in_time(async { Ok(limit > 0 && query.execute(&self.writer).await?.rows_affected() > 0) }).await
    }

    pub(crate) async fn set_counter(&self, name: &str, value: i64, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO counters (name, time, value) VALUES ($1, $2, $3) \
            ON CONFLICT (name) DO UPDATE SET value = excluded.value, time = excluded.time";
        let query = sqlx::query(sql)
            .bind(self.own_key(name))
            .bind(now.as_microsecond())
            .bind(value);
        query.execute(&self.writer).await?;
        Ok(())
    }

    /// The value of a counter that only [`Self::count_up`] changes.
    pub(crate) async fn count(&self, name: &str) -> Result<u32> {
        Ok(self.counter(name).await?.try_into().unwrap_or(u32::MAX))
    }

    pub async fn counter(&self, name: &str) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT value FROM counters WHERE name = $1").bind(self.own_key(name));
        in_time(async { Ok(query.fetch_optional(&self.reader).await?.unwrap_or_default()) }).await
    }
}
