//! Notices when PostgreSQL is another server than before. A standby that lagged lacks the newest rows.
//!
//! Readers keep their places by `id` and `seq`, so the first process to meet a new server moves both far ahead. It also
//! notes how far that server had come, and a process that has seen more knows that entries were lost.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use jiff::Timestamp;
use serde::Deserialize;
use sqlx::AnyConnection;
use tokio::sync::{Mutex, Notify};

/// A server, as it was when the first process met it. The database's function `driftgate_meet_server` notes that.
#[derive(Deserialize)]
struct Server {
    id: i64,
    seq: i64,
    /// Of its newest entry.
    time: i64,
}

#[derive(Default)]
pub(super) struct Failovers {
    /// The tables are there.
    is_checking: AtomicBool,
    /// When the server that this process last used was started.
    started: Mutex<String>,
    highest_id: AtomicI64,
    highest_seq: AtomicI64,
    losses: AtomicU64,
    /// The start of a loss that no gap tells of yet.
    lost_since: parking_lot::Mutex<Option<Timestamp>>,
    loss_found: Notify,
}

impl Failovers {
    pub fn start_checking(&self) {
        self.is_checking.store(true, Ordering::Relaxed);
    }

    pub fn note_id(&self, id: i64) {
        self.highest_id.fetch_max(id, Ordering::Relaxed);
    }

    pub fn note_seq(&self, seq: i64) {
        self.highest_seq.fetch_max(seq, Ordering::Relaxed);
    }

    pub fn losses(&self) -> u64 {
        self.losses.load(Ordering::Relaxed)
    }

    /// Waits for the next loss, and says from when on entries may be missing.
    pub async fn next_loss(&self) -> Timestamp {
        loop {
            if let Some(since) = self.lost_since.lock().take() {
                return since;
            }
            self.loss_found.notified().await;
        }
    }

    pub async fn check(&self, connection: &mut AnyConnection, started: &str) -> sqlx::Result<()> {
        let mut known = self.started.lock().await;
        if *known == started || !self.is_checking.load(Ordering::Relaxed) {
            return Ok(());
        }
        let id = self.highest_id.load(Ordering::Relaxed);
        let seq = self.highest_seq.load(Ordering::Relaxed);
        let server = meet(connection, id, seq).await?;
        if !known.is_empty() && (server.id < id || server.seq < seq) {
            tracing::error!("the database has lost its newest entries, as after a failover to a standby that lagged");
            self.losses.fetch_add(1, Ordering::Relaxed);
            self.lost_since
                .lock()
                .get_or_insert(Timestamp::from_microsecond(server.time).unwrap_or_default());
            self.loss_found.notify_one();
        }
        started.clone_into(&mut known);
        Ok(())
    }
}

async fn meet(connection: &mut AnyConnection, highest_id: i64, highest_seq: i64) -> sqlx::Result<Server> {
    let query = sqlx::query_scalar("SELECT driftgate_meet_server($1, $2)");
    let json: String = query.bind(highest_id).bind(highest_seq).fetch_one(connection).await?;
    serde_json::from_str(&json).map_err(|error| sqlx::Error::Decode(error.into()))
}
