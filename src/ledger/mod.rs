//! The ledger: what happened, in SQLite or PostgreSQL. `docs/ledger.md` describes it.
//!
//! 1. The [`Recorder`] queues entries and commits them in groups. Each gets an `id`, and is pending.
//! 2. The settle loop reads those, and writes back each one's outcome and its `seq`, the order of settling.
//!    `cascades` gives a deletion its cause then.
//! 3. A [`Feed`] follows `seq` for a loop, and a [`Filter`] searches by time for a person. Both read in batches.
//! 4. `drift` keeps what the settled entries have left open, and `deletions` what the brake holds.
//! 5. `folding` makes one entry of a controller's loop, `seals` vouch for what remains, and retention deletes the oldest.
//!
//! `pool` replaces connections that lead nowhere useful, `deleted_file` a file that has gone, and `failovers` notices
//! a server that has lost rows. `failure` says which errors will pass, and `health` tests the whole.
//!
//! The one risk is a reader that skips an entry. So one cluster's ids become visible in order, and so do all values of
//! `seq`. `numbering` does that without ever waiting for a spoke.
//!
//! The SQL is the same for both databases, apart from the few lines that ask for the [`Dialect`].

mod append;
mod cascades;
mod counters;
mod deleted_file;
mod deletions;
mod drift;
mod failovers;
mod failure;
mod feed;
mod folding;
mod health;
mod numbering;
mod open;
mod pool;
mod presence;
mod query;
mod recorder;
mod retention;
mod row;
mod seals;
mod settings;
mod settling;
mod spokes;
mod sqlite_file;

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use sqlx::AnyPool;
use tokio::sync::Notify;

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::ledger::*;
pub(crate) use deletions::RowChange;
pub(crate) use drift::{DriftCount, DriftFilter, DriftHead, DriftPage, DriftUpdate, DriftedObject};
pub use feed::Feed;
pub(crate) use feed::Interest;
pub use presence::Replica;
pub(crate) use query::{Coverage, FullFilter, Gap, Matches};
pub use query::{Filter, Stretch, Tally};
pub use recorder::Recorder;
pub(crate) use retention::EMPTIED_ROWS_KEPT;
pub use retention::Trimmed;
pub(crate) use seals::NewSeal;
pub(crate) use spokes::Spoke;

/// A reader takes this much JSON at a time, and the entry that crosses it.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the ledger failed: {}", failure::describe(.0))]
    Database(#[from] sqlx::Error),
    #[error("the ledger did not answer in time")]
    Timeout,
    #[error("cannot open the ledger at {place}: {problem}")]
    Open { place: String, problem: String },
    #[error("nothing answers at {0}: check that the database is up, and ledger.url")]
    Unreachable(String),
}

impl Error {
    /// Whether the database is away, read-only or full, and so may take the same call later.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable(_) => true,
            Self::Database(error) => failure::is_outage(error),
            Self::Timeout | Self::Open { .. } => false,
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dialect {
    Sqlite,
    Postgres,
}

#[derive(Clone)]
pub struct Ledger {
    dialect: Dialect,
    /// The URL, without its credentials.
    place: Arc<str>,
    /// None on PostgreSQL.
    file: Option<Arc<sqlite_file::SqliteFile>>,
    /// On SQLite this is one connection, so this process's writers take turns instead of polling a lock.
    writer: AnyPool,
    reader: AnyPool,
    /// The cluster's name, if this is a spoke on the hub's PostgreSQL. Both pools are then the same one connection.
    spoke: Option<Arc<str>>,
    failovers: Arc<failovers::Failovers>,
    /// How often this process has saved open drift.
    drift_saves: Arc<AtomicU64>,
    /// Wakes this process's feeds.
    settled: Arc<Notify>,
}

impl Ledger {
    /// Whether several replicas can use it at once.
    pub fn is_shared(&self) -> bool {
        self.dialect == Dialect::Postgres
    }

    /// Whether this is one of many spokes on the hub's database, and so should ask little while nothing happens.
    pub(crate) fn is_spoke(&self) -> bool {
        self.spoke.is_some()
    }

    /// Its key in a table that has no column for the cluster.
    fn own_key(&self, name: &str) -> String {
        self.spoke
            .as_ref()
            .map_or_else(|| name.to_owned(), |cluster| spokes_key(cluster, name))
    }

    /// Resolves when this process next settles something, even if that is before it is awaited.
    pub(crate) fn next_settlement(&self) -> impl Future<Output = ()> {
        self.settled.notified()
    }

    /// It rises when the database has lost rows, so whatever was read before may be wrong.
    pub(crate) fn losses(&self) -> u64 {
        self.failovers.losses()
    }

    /// Waits for the next such loss, and says from when on entries may be missing.
    pub(crate) async fn next_loss(&self) -> jiff::Timestamp {
        self.failovers.next_loss().await
    }

    /// On SQLite, the last connection to close folds the write-ahead log into the file.
    pub async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }
}

fn spokes_key(cluster: &str, name: &str) -> String {
    format!("{cluster}\n{name}")
}

/// Gives up on a database that has stopped answering without closing the connection.
pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(std::time::Duration::from_secs(20), work)
        .await
        .unwrap_or(Err(Error::Timeout))
}
