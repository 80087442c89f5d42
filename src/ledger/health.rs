//! Whether the ledger can be written, and a new start for a SQLite file that was deleted.

use std::time::Duration;

use jiff::Timestamp;

use super::failure::DAMAGED;
use super::sqlite_file::SqliteFile;
use super::{Error, Ledger, Result, in_time};
use crate::entry::Entry;

const FILE_POLL: Duration = Duration::from_secs(1);
/// A larger file is not searched for damage, since that reads all of it.
const MAX_CHECKED_BYTES: i64 = 256 << 20;
/// More entries than can be recorded between two polls.
const NUMBERS_SKIPPED: i64 = 100_000;

/// What is known of a ledger whose file may be gone at the next look.
#[derive(Clone, Copy)]
struct Extent {
    oldest: Timestamp,
    /// The highest `id` or `seq` given out.
    last_number: i64,
}

impl Ledger {
    /// Commits a row that nothing reads. On SQLite, it also looks for damage.
    pub(crate) async fn check(&self, cluster: &str) -> Result<()> {
        let sql = "INSERT INTO counters (name, time, value) VALUES ($1, $2, 0) \
            ON CONFLICT (name) DO UPDATE SET time = excluded.time";
        let query = sqlx::query(sql).bind(format!("check of {cluster}"));
        query
            .bind(Timestamp::now().as_microsecond())
            .execute(&self.writer)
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

    /// Whenever the SQLite file is deleted, puts a new one in its place, with a gap for all that the old one held.
    ///
    /// Only one process may do this. Entries wait in their queues meanwhile.
    pub(crate) async fn replace_when_deleted(self, cluster: String) {
        let Some(file) = &self.file else { return };
        let mut extent = Extent {
            oldest: Timestamp::now(),
            last_number: 0,
        };
        loop {
            if file.is_missing() {
                extent.last_number = extent.last_number.saturating_add(NUMBERS_SKIPPED);
                match self.replace(file, extent, &cluster).await {
                    Ok(()) => tracing::error!("the ledger's file was deleted: began a new one"),
                    Err(error) => tracing::warn!(%error, "the ledger's file was deleted, and cannot be made again"),
                }
            }
            extent = in_time(self.extent(extent)).await.unwrap_or(extent);
            tokio::time::sleep(FILE_POLL).await;
        }
    }

    async fn extent(&self, known: Extent) -> Result<Extent> {
        let sql = "SELECT (SELECT COALESCE(min(time), $1) FROM entries WHERE seq IS NOT NULL), \
            (SELECT max(seq) FROM (SELECT seq FROM sqlite_sequence UNION ALL SELECT seq FROM cursors))";
        let query = sqlx::query_as(sql).bind(known.oldest.as_microsecond());
        let (oldest, last_number) = query.fetch_one(&self.reader).await?;
        Ok(Extent {
            oldest: super::row::timestamp_from_micros(oldest),
            last_number,
        })
    }

    /// The new file is made under another name, so that no process finds it half made.
    async fn replace(&self, file: &SqliteFile, lost: Extent, cluster: &str) -> Result<()> {
        let failed = |error: std::io::Error| -> Error { self.cannot_open(error) };
        let draft = SqliteFile::at(&file.sibling(".new")).map_err(failed)?;
        draft.remove().map_err(failed)?;
        let ledger = Self::open(&format!("sqlite://{}", draft.path().display())).await?;
        // Every reader keeps its place by these numbers, so they go on from where they were.
        for sql in [
            "INSERT INTO sqlite_sequence (name, seq) VALUES ('entries', $1)",
            "UPDATE cursors SET seq = $1",
        ] {
            let query = sqlx::query(sql).bind(lost.last_number);
            query.execute(&ledger.writer).await?;
        }
        let why = "The ledger's file was deleted, and its entries with it";
        ledger
            .append([Entry::gap(cluster, lost.oldest, Timestamp::now(), why)])
            .await?;
        sqlx::query("PRAGMA wal_checkpoint(TRUNCATE)")
            .execute(&ledger.writer)
            .await?;
        ledger.close().await;
        file.remove_log().map_err(failed)?;
        std::fs::rename(draft.path(), file.path()).map_err(failed)
    }
}
