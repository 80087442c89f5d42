//! Whether the ledger keeps what it is given.

use jiff::Timestamp;

use super::failure::DAMAGED;
use super::{Ledger, Result};

/// A larger file is not searched for damage, since that reads all of it.
const MAX_CHECKED_BYTES: i64 = 256 << 20;

impl Ledger {
    /// Commits a row that nothing reads. On SQLite, it also looks for damage.
    pub(crate) async fn check(&self, cluster: &str) -> Result<()> {
        self.set_counter(&format!("check of {cluster}"), 0, Timestamp::now())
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
}
