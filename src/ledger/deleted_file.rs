//! A new start for a SQLite file that was deleted while driftgate runs.

use std::fs::File;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sqlx::AnyConnection;

use super::sqlite_file::SqliteFile;
use super::{Ledger, Result, in_time, row, settings};
use crate::config::FlatConfig;
use crate::entry::Entry;

const CHECKPOINT: &str = "PRAGMA wal_checkpoint(TRUNCATE)";
const FILE_POLL: Duration = Duration::from_secs(1);
/// More entries than can be recorded between two polls.
const NUMBERS_SKIPPED: i64 = 100_000;

/// What outlasts a file that is gone at the next look.
struct Remembered {
    oldest: Timestamp,
    /// The highest `id` or `seq` given out.
    last_number: i64,
    settings: FlatConfig,
    /// It still leads to that file, wherever that has been moved.
    connection: Option<AnyConnection>,
    /// The process that made the file keeps this, since another may not have seen that file yet if it goes at once.
    lock: Option<File>,
}

impl Ledger {
    /// Whenever the SQLite file is deleted or moved away, puts a new one in its place, with a gap for all that the old
    /// one held. Entries wait in their queues meanwhile.
    pub(crate) async fn replace_when_deleted(self, cluster: String) {
        let Some(file) = &self.file else { return };
        let mut known = Remembered {
            oldest: Timestamp::now(),
            last_number: 0,
            settings: FlatConfig::new(),
            connection: None,
            lock: None,
        };
        let mut connected = Instant::now();
        loop {
            if file.is_missing()
                && let Err(error) = self.replace(file, &mut known, &cluster).await
            {
                tracing::warn!(%error, "the ledger's file is gone, and cannot be made again");
            }
            if !file.is_missing() && (known.connection.is_none() || !file.has_been_there_for(connected.elapsed())) {
                connected = Instant::now();
                known.connection = self.connect().await.ok();
            }
            if let Err(error) = in_time(remember(&mut known, &cluster)).await {
                tracing::debug!(%error, "cannot look into the ledger's file");
            }
            tokio::time::sleep(FILE_POLL).await;
        }
    }

    async fn replace(&self, file: &SqliteFile, lost: &mut Remembered, cluster: &str) -> anyhow::Result<()> {
        // The lock's own file may have been deleted too, so it is taken afresh.
        lost.lock = None;
        let lock = file.try_lock()?;
        // The pod's other process may be at it, or have done it.
        if lock.is_none() || !file.is_missing() {
            return Ok(());
        }
        if let Err(error) = finish_former_file(lost, cluster).await {
            tracing::warn!(%error, "cannot use the ledger's former file");
        }

        // The new file is made under another name, so that no process finds it half made.
        let draft = SqliteFile::at(&file.sibling(".new"))?;
        draft.remove()?;
        let ledger = Self::open(&format!("sqlite://{}", draft.path().display())).await?;
        // Every reader keeps its place by these numbers, so they go on from where they were.
        for sql in [
            "INSERT INTO sqlite_sequence (name, seq) VALUES ('entries', $1)",
            "UPDATE cursors SET seq = $1",
        ] {
            let query = sqlx::query(sql).bind(lost.last_number.saturating_add(NUMBERS_SKIPPED));
            query.execute(&ledger.writer).await?;
        }
        let why = "The ledger's file was deleted or moved away, and its entries with it";
        let gap = Entry::gap(cluster, lost.oldest, Timestamp::now(), why);
        // The first settings that a ledger is told are no change, so this adds no entry.
        ledger.record_settings(None, &lost.settings, &gap).await?;
        ledger.append([gap]).await?;
        sqlx::query(CHECKPOINT).execute(&ledger.writer).await?;
        ledger.close().await;
        file.remove_log()?;
        std::fs::rename(draft.path(), file.path())?;
        lost.lock = lock;
        tracing::error!("the ledger's file was deleted or moved away: began a new one");
        Ok(())
    }
}

async fn finish_former_file(lost: &mut Remembered, cluster: &str) -> Result<()> {
    remember(lost, cluster).await?;
    // The newest entries are only in the write-ahead log, which a file that was moved has left behind.
    if let Some(connection) = &mut lost.connection {
        sqlx::query(CHECKPOINT).execute(connection).await?;
    }
    Ok(())
}

async fn remember(known: &mut Remembered, cluster: &str) -> Result<()> {
    let Some(connection) = &mut known.connection else {
        return Ok(());
    };
    let sql = "SELECT (SELECT COALESCE(min(time), $1) FROM entries WHERE seq IS NOT NULL), \
        (SELECT max(seq) FROM (SELECT seq FROM sqlite_sequence UNION ALL SELECT seq FROM cursors))";
    let query = sqlx::query_as(sql).bind(known.oldest.as_microsecond());
    let (oldest, last_number) = query.fetch_one(&mut *connection).await?;
    known.oldest = row::timestamp_from_micros(oldest);
    known.last_number = last_number;
    known.settings = settings::last_known(connection, cluster).await?;
    Ok(())
}
