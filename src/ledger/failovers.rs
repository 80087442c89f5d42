//! Notices when PostgreSQL is another server than before. A standby that lagged lacks the newest rows.
//!
//! Readers keep their places by `id` and `seq`, so the first process to meet a new server moves both far ahead. It also
//! notes how far that server had come, and a process that has seen more knows that entries were lost.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, Connection};
use tokio::sync::{Mutex, Notify};

/// More than any standby lags by.
const NUMBERS_SKIPPED: i64 = 1_000_000;
/// It is kept beside the objects' last known states, with a time that retention never reaches.
const UID: &str = "database server";

/// A server, as it was when the first process met it.
#[derive(Deserialize, Serialize)]
struct Server {
    started: String,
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
        let server = meet(connection, started, id, seq).await?;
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

async fn meet(
    connection: &mut AnyConnection,
    started: &str,
    highest_id: i64,
    highest_seq: i64,
) -> sqlx::Result<Server> {
    let mut transaction = connection.begin().await?;
    let lock = sqlx::query_scalar("SELECT seq FROM cursors WHERE name = 'seq' FOR UPDATE");
    let seq: i64 = lock.fetch_one(&mut *transaction).await?;
    let noted = sqlx::query_scalar::<_, String>("SELECT head FROM heads WHERE uid = $1").bind(UID);
    let noted = noted.fetch_optional(&mut *transaction).await?;
    match noted.and_then(|json| serde_json::from_str::<Server>(&json).ok()) {
        Some(server) if server.started == started => return transaction.commit().await.map(|()| server),
        Some(_) => skip_numbers(&mut transaction, highest_id, seq.max(highest_seq)).await?,
        None => {}
    }
    let newest = sqlx::query_as("SELECT id, time FROM entries ORDER BY id DESC LIMIT 1");
    let (id, time) = newest.fetch_optional(&mut *transaction).await?.unwrap_or_default();
    let server = Server {
        started: started.into(),
        id,
        seq,
        time,
    };
    let sql =
        "INSERT INTO heads (uid, time, head) VALUES ($1, $2, $3) ON CONFLICT (uid) DO UPDATE SET head = excluded.head";
    sqlx::query(sql)
        .bind(UID)
        .bind(i64::MAX)
        .bind(serde_json::json!(server).to_string())
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok(server)
}

async fn skip_numbers(connection: &mut AnyConnection, id: i64, seq: i64) -> sqlx::Result<()> {
    let sql = "SELECT setval(ids, GREATEST(nextval(ids), $1) + $2) FROM pg_get_serial_sequence('entries', 'id') AS ids";
    sqlx::query(sql)
        .bind(id)
        .bind(NUMBERS_SKIPPED)
        .execute(&mut *connection)
        .await?;
    let query = sqlx::query("UPDATE cursors SET seq = $1 WHERE name = 'seq'").bind(seq + NUMBERS_SKIPPED);
    query.execute(connection).await.map(drop)
}
