//! Following entries in the order in which they were settled.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};
use tokio::time::{sleep, timeout};

use super::{BATCH_BYTES, Ledger, Result, in_time, row};
use crate::entry::{Entry, FullEntry, JsonValue, RawEntry};

const PAGE: i64 = 500;
/// How soon a feed sees what another process has settled.
const POLL: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

impl Ledger {
    /// Settled entries past `seq`, oldest first. The attempts that were not stored come only with `all`.
    pub async fn settled_after(&self, seq: i64, limit: u32, all: bool) -> Result<Vec<Entry>> {
        let wanted = if all { "" } else { "AND outcome <> 'not-stored'" };
        let columns = self.dialect.entry_columns();
        let sql = format!("SELECT {columns} FROM entries WHERE seq > $1 {wanted} ORDER BY seq LIMIT $2");
        let query = sqlx::query(AssertSqlSafe(sql)).bind(seq).bind(i64::from(limit));
        query
            .fetch_all(&self.reader)
            .await?
            .iter()
            .map(|row| Ok(row::entry(row)?.base))
            .collect()
    }

    /// The `seq` of the entry that was settled last.
    pub async fn last_seq(&self) -> Result<i64> {
        self.cursor("seq").await.inspect(|seq| self.failovers.note_seq(*seq))
    }

    /// The time of the oldest settled entry.
    pub(crate) async fn oldest_time(&self) -> Result<Option<Timestamp>> {
        let query = sqlx::query_scalar("SELECT time FROM entries WHERE seq IS NOT NULL ORDER BY time LIMIT 1");
        Ok(query
            .fetch_optional(&self.reader)
            .await?
            .map(row::timestamp_from_micros))
    }

    /// The `seq` at which the batch after `seq` ends, of one cluster's entries or of all. Zero if there is none.
    pub(super) async fn end_of_batch(&self, seq: i64, cluster: Option<&str>) -> Result<i64> {
        let bytes = self.dialect.body_bytes();
        let wanted = if cluster.is_some() { "cluster = $2" } else { "$2 = ''" };
        let page =
            format!("SELECT seq, {bytes} AS bytes FROM entries WHERE seq > $1 AND {wanted} ORDER BY seq LIMIT {PAGE}");
        let summed = format!("SELECT seq, sum(bytes) OVER (ORDER BY seq) - bytes AS earlier FROM ({page}) AS page");
        let sql = format!("SELECT COALESCE(max(seq), 0) FROM ({summed}) AS summed WHERE earlier < {BATCH_BYTES}");
        Ok(sqlx::query_scalar(AssertSqlSafe(sql))
            .bind(seq)
            .bind(cluster.unwrap_or_default())
            .fetch_one(&self.reader)
            .await?)
    }

    /// Up to which `seq` the feed of this name has dealt with its entries.
    pub(crate) async fn feed_position(&self, name: &str) -> Result<i64> {
        self.cursor(&format!("feed {name}")).await
    }

    /// Leaves exactly these among the feeds whose names begin with `prefix`.
    ///
    /// A new one takes over from the hindmost of those that go and differ from it only in their last word. Otherwise it
    /// starts with the entries `since`.
    pub(crate) async fn set_feeds(&self, prefix: &str, names: &[String], since: Timestamp) -> Result<()> {
        let query = sqlx::query_as("SELECT substr(name, 6), seq FROM cursors WHERE name LIKE $1 ORDER BY seq");
        let known: Vec<(String, i64)> = query.bind(format!("feed {prefix}%")).fetch_all(&self.writer).await?;
        let (kept, gone): (Vec<_>, Vec<_>) = known.iter().partition(|(name, _)| names.contains(name));
        let stem = |name: &str| name.rsplit_once(' ').map(|(stem, _)| stem.to_owned());
        // `seq + 0` keeps the database from walking the whole index of `seq`.
        let sql = "INSERT INTO cursors (name, seq) SELECT $1, \
            COALESCE($3, (SELECT min(seq + 0) - 1 FROM entries WHERE seq IS NOT NULL AND time >= $2), seq) \
            FROM cursors WHERE name = 'seq' ON CONFLICT (name) DO NOTHING";
        for name in names.iter().filter(|name| !kept.iter().any(|(kept, _)| kept == *name)) {
            let replaced = gone.iter().find(|(gone, _)| stem(gone) == stem(name));
            sqlx::query(sql)
                .bind(format!("feed {name}"))
                .bind(since.as_microsecond())
                .bind(replaced.map(|(_, seq)| *seq))
                .execute(&self.writer)
                .await?;
        }
        for (name, _) in gone {
            let query = sqlx::query("DELETE FROM cursors WHERE name = $1");
            query.bind(format!("feed {name}")).execute(&self.writer).await?;
        }
        Ok(())
    }

    /// The time of the next entry that the feed of this name has to deal with.
    pub(crate) async fn feed_waits_since(&self, name: &str) -> Result<Option<Timestamp>> {
        let sql = "SELECT time FROM entries WHERE seq > (SELECT seq FROM cursors WHERE name = $1) ORDER BY seq LIMIT 1";
        let query = sqlx::query_scalar(sql).bind(format!("feed {name}"));
        let time = query.fetch_optional(&self.reader).await?;
        Ok(time.map(row::timestamp_from_micros))
    }

    pub(super) async fn cursor(&self, name: &str) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT seq FROM cursors WHERE name = $1").bind(name);
        Ok(query.fetch_optional(&self.reader).await?.unwrap_or_default())
    }
}

/// Which entries a feed hands out. Reading one costs a good part of what its review did.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Interest {
    /// All but the attempts that were not stored.
    All,
    /// What was stored, or may have been.
    Stored,
    /// Like `All`. But of one user's denials on one object that come together, only the last, with their `count`.
    NoRepeats,
}

impl Interest {
    /// Selects among the entries whose `seq` is past `$1` and up to `$2`.
    fn sql(self, columns: &str) -> String {
        let page = "FROM entries WHERE seq > $1 AND seq <= $2 AND outcome <> 'not-stored'";
        match self {
            Self::All => format!("SELECT {columns} {page} ORDER BY seq"),
            Self::Stored => format!("SELECT {columns} {page} AND outcome IN ('stored', 'unknown') ORDER BY seq"),
            Self::NoRepeats => format!(
                "SELECT {columns}, CAST(1 AS BIGINT) AS repeats {page} AND outcome <> 'denied' UNION ALL \
                SELECT {columns}, repeats FROM entries JOIN (SELECT max(id) AS newest, count(*) AS repeats {page} \
                AND outcome = 'denied' GROUP BY name, namespace, kind, api_group, cluster, username, operation) \
                AS denials ON id = newest ORDER BY seq"
            ),
        }
    }
}

/// A reader that keeps its place in the ledger, under a name. After a restart it repeats what was not committed.
///
/// A new name starts at the ledger's beginning. Attempts that were not stored are left out.
pub struct Feed {
    ledger: Ledger,
    name: String,
    interest: Interest,
    /// None until it has been read from the ledger.
    position: Option<i64>,
    committed: i64,
}

impl Feed {
    pub fn new(ledger: &Ledger, name: &str) -> Self {
        Self {
            ledger: ledger.clone(),
            name: format!("feed {name}"),
            interest: Interest::All,
            position: None,
            committed: 0,
        }
    }

    pub(crate) fn of(self, interest: Interest) -> Self {
        Self { interest, ..self }
    }

    /// Waits for more entries, through any outage of the database. Cancelling it loses none.
    pub async fn next(&mut self) -> Vec<Entry> {
        self.next_batch().await.into_iter().map(|entry| entry.base).collect()
    }

    /// Like [`Self::next`], with the values left as text.
    pub(crate) async fn next_raw(&mut self) -> Vec<RawEntry> {
        self.next_batch().await
    }

    async fn next_batch<V: JsonValue>(&mut self) -> Vec<FullEntry<V>> {
        loop {
            let settled = self.ledger.settled.clone();
            let woken = settled.notified();
            match in_time(self.read()).await {
                Ok(None) => drop(timeout(POLL, woken).await),
                Ok(Some(entries)) if entries.is_empty() => {}
                Ok(Some(entries)) => return entries,
                Err(error) => {
                    tracing::warn!(%error, feed = self.name, "cannot follow the ledger");
                    sleep(AFTER_FAILURE).await;
                }
            }
        }
    }

    /// The `seq` up to which entries have been handed out.
    pub fn position(&self) -> i64 {
        self.position.unwrap_or_default()
    }

    /// Says that all entries up to `seq` have been dealt with. If that fails, a restart only repeats more.
    pub async fn commit(&mut self, seq: i64) {
        if seq <= self.committed {
            return;
        }
        let sql = "INSERT INTO cursors (name, seq) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET seq = excluded.seq";
        match in_time(async {
            Ok(sqlx::query(sql)
                .bind(&self.name)
                .bind(seq)
                .execute(&self.ledger.writer)
                .await?)
        })
        .await
        {
            Ok(_) => self.committed = seq,
            Err(error) => tracing::warn!(%error, feed = self.name, "cannot keep a place in the ledger"),
        }
    }

    /// What is of interest in the next batch. None if there is no next batch yet.
    async fn read<V: JsonValue>(&mut self) -> Result<Option<Vec<FullEntry<V>>>> {
        let position = match self.position {
            Some(position) => position,
            None => *self.position.insert(self.ledger.cursor(&self.name).await?),
        };
        let end = self.ledger.end_of_batch(position, None).await?;
        if end <= position {
            return Ok(None);
        }
        let sql = self.interest.sql(&self.ledger.dialect.entry_columns());
        let query = sqlx::query(AssertSqlSafe(sql)).bind(position).bind(end);
        let entry = |row: &AnyRow| {
            let mut entry = row::entry(row)?;
            if matches!(self.interest, Interest::NoRepeats)
                && let repeats @ 2.. = row.try_get::<i64, _>("repeats")?
            {
                entry.count = Some(repeats + entry.count.unwrap_or(1) - 1);
            }
            Ok(entry)
        };
        let entries = query
            .fetch_all(&self.ledger.reader)
            .await?
            .iter()
            .map(entry)
            .collect::<Result<_>>()?;
        self.position = Some(end);
        Ok(Some(entries))
    }
}
