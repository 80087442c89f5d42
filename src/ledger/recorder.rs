//! The bounded queue in front of the ledger, and the task that commits it in groups.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::row::{MAX_ROWS, Row};
use super::{Dialect, Ledger, in_time};
use crate::argocd::{AppId, Application};
use crate::clock;
use crate::config::Config;
use crate::decide::WriteRecords;
use crate::entry::{Entry, ObjectRef};
use crate::metrics::{Counter, Gauge, Metrics, gauge_value};

const MAX_GROUP: usize = 1024;
/// A commit costs as much as ten entries, so in a rush the next one waits this long at most for its group to fill.
const MAX_WAIT_FOR_GROUP: Duration = Duration::from_millis(4);
/// How long one group is retried, outages aside. Past that it is dropped, in case it is what the database refuses.
const COMMIT_TIMEOUT: Duration = Duration::from_mins(5);

type AppLookup = Box<dyn Fn(&AppId) -> Option<Arc<Application>> + Send + Sync>;

#[derive(Clone)]
pub struct Recorder(Arc<Inner>);

/// What the recorder shares with the task that commits.
struct Inner {
    config: Arc<Config>,
    dialect: Dialect,
    queue: Mutex<Queue>,
    arrived: Notify,
    /// Set if this process has a webhook: its name among the replicas.
    replica: OnceLock<String>,
    apps: OnceLock<AppLookup>,
    /// How many rows have left the queue for good.
    done: watch::Sender<u64>,
    recorded: Counter,
    dropped: Counter,
    errors: Counter,
    queued_bytes: Gauge,
}

#[derive(Default)]
struct Queue {
    rows: VecDeque<Row>,
    /// Of the rows, and of the group that is being committed.
    bytes: usize,
    /// How many rows have ever joined.
    joined: u64,
    /// Set when a review times out waiting for its commit. Until the queue is next empty, no review waits.
    behind: bool,
    loss: Option<Loss>,
    /// Nothing that is yet to be committed joined before this time. None if there is nothing.
    waiting_since: Option<Timestamp>,
}

/// Entries that were dropped, and that no gap tells of yet.
#[derive(Clone, Copy)]
struct Loss {
    since: Timestamp,
    until: Timestamp,
    count: i64,
}

impl Queue {
    fn lose(&mut self, more: Loss) {
        self.loss = Some(self.loss.map_or(more, |loss| Loss {
            since: loss.since.min(more.since),
            until: loss.until.max(more.until),
            count: loss.count + more.count,
        }));
    }
}

impl Loss {
    /// A write is stored a little after its review.
    fn of(row: &Row) -> Self {
        Self {
            since: row.time,
            until: row.time.max(clock::now()),
            count: 1,
        }
    }

    fn gap(self, cluster: &str) -> Entry {
        let why = "Entries were dropped because the ledger was too far behind";
        Entry {
            count: Some(self.count),
            ..Entry::gap(cluster, self.since, self.until, why)
        }
    }
}

impl Recorder {
    pub fn start(ledger: Ledger, config: Arc<Config>, metrics: &Metrics) -> Self {
        let inner = Arc::new(Inner {
            config,
            dialect: ledger.dialect,
            queue: Mutex::default(),
            arrived: Notify::new(),
            replica: OnceLock::new(),
            apps: OnceLock::new(),
            done: watch::Sender::new(0),
            recorded: metrics.metric("ledger_recorded", "Entries committed"),
            dropped: metrics.metric("ledger_dropped", "Entries dropped, which a gap stands for"),
            errors: metrics.metric("ledger_errors", "Commits that failed"),
            queued_bytes: metrics.metric("ledger_queue_bytes", "Entries waiting for their commit"),
        });
        tokio::spawn(commit_groups(inner.clone(), ledger));
        Self(inner)
    }

    /// Queues the entries, and waits for their commit: at most `ledger.wait`, and not at all if the ledger is behind.
    pub async fn record(&self, entries: impl IntoIterator<Item = Entry>) {
        let rows = entries
            .into_iter()
            .map(|entry| self.row(entry, WriteRecords::default()))
            .collect();
        self.record_rows(rows).await;
    }

    /// Like [`Self::record`], for the entry of a write.
    pub(crate) async fn record_write(&self, entry: Entry, records: WriteRecords) {
        self.record_rows(vec![self.row(entry, records)]).await;
    }

    fn row(&self, entry: Entry, mut records: WriteRecords) -> Row {
        if records.project.is_empty()
            && let Some(app) = entry
                .app
                .as_ref()
                .zip(self.0.apps.get())
                .and_then(|(id, lookup)| lookup(id))
        {
            records.project.clone_from(&app.project);
            if entry.object == ObjectRef::application(&app.id) && !app.deploys_here(&self.0.config) {
                app.destination.cluster().clone_into(&mut records.destination);
            }
        }
        Row::with_records(entry, records, self.0.dialect)
    }

    /// Gives it the means to find an entry's project and destination.
    pub(crate) fn set_apps(&self, lookup: AppLookup) {
        drop(self.0.apps.set(lookup));
    }

    pub(crate) fn set_replica(&self, name: String) {
        drop(self.0.replica.set(name));
    }

    pub(crate) fn replica(&self) -> Option<&str> {
        self.0.replica.get().map(String::as_str)
    }

    /// Every entry that was recorded before this time is in the ledger, or a gap is that stands for it.
    pub(crate) fn committed_until(&self) -> Timestamp {
        let now = clock::now();
        self.0.queue.lock().waiting_since.unwrap_or(now)
    }

    /// It changes with each commit.
    pub(crate) fn commits(&self) -> watch::Receiver<u64> {
        self.0.done.subscribe()
    }

    async fn record_rows(&self, rows: Vec<Row>) {
        let Some(ticket) = self.join(rows) else { return };
        if !self.wait_for(ticket, self.0.config.ledger.wait.0).await {
            let mut queue = self.0.queue.lock();
            queue.behind = queue.bytes > 0;
        }
    }

    /// Waits until all that is queued now has been committed. False if that takes longer than `limit`.
    pub async fn flush(&self, limit: Duration) -> bool {
        let ticket = self.0.queue.lock().joined;
        self.wait_for(ticket, limit).await
    }

    /// Returns the count of `done` at which these rows will have been committed. None if nobody should wait for that.
    fn join(&self, rows: Vec<Row>) -> Option<u64> {
        let mut queue = self.0.queue.lock();
        let before = queue.joined;
        if !rows.is_empty() {
            queue.waiting_since.get_or_insert_with(clock::now);
        }
        for row in rows {
            // An empty queue takes any entry, so that a large one is not lost to a small setting.
            if queue.bytes > 0 && (queue.bytes + row.size()) as u64 > self.0.config.ledger.queue.0 {
                self.0.dropped.inc();
                queue.lose(Loss::of(&row));
            } else {
                queue.bytes += row.size();
                queue.joined += 1;
                queue.rows.push_back(row);
            }
        }
        self.0.queued_bytes.set(gauge_value(queue.bytes));
        self.0.arrived.notify_one();
        if queue.joined > before && !queue.behind {
            Some(queue.joined)
        } else {
            None
        }
    }

    async fn wait_for(&self, ticket: u64, limit: Duration) -> bool {
        timeout(limit, self.0.done.subscribe().wait_for(|done| *done >= ticket))
            .await
            .is_ok()
    }
}

async fn commit_groups(inner: Arc<Inner>, ledger: Ledger) {
    loop {
        let drained = clock::now();
        let (mut group, loss) = {
            let mut queue = inner.queue.lock();
            let size = queue.rows.len().min(MAX_GROUP);
            (queue.rows.drain(..size).collect::<Vec<_>>(), queue.loss.take())
        };
        if group.is_empty() && loss.is_none() {
            inner.arrived.notified().await;
            continue;
        }
        let count = group.len();
        let bytes = group.iter().map(Row::size).sum::<usize>();
        group.extend(loss.map(|loss| Row::new(loss.gap(&inner.config.cluster), inner.dialect)));
        let committed = commit_with_retries(&inner, &ledger, &group).await;

        if committed {
            inner.recorded.inc_by(group.len() as u64);
        } else {
            inner.dropped.inc_by(count as u64);
            let mut queue = inner.queue.lock();
            group
                .iter()
                .take(count)
                .map(Loss::of)
                .chain(loss)
                .for_each(|loss| queue.lose(loss));
        }
        let waiting = {
            let mut queue = inner.queue.lock();
            queue.bytes -= bytes;
            queue.behind &= queue.bytes > 0;
            if queue.rows.is_empty() && queue.loss.is_none() {
                queue.waiting_since = None;
            } else if committed && count < MAX_GROUP {
                queue.waiting_since = Some(drained);
            }
            inner.queued_bytes.set(gauge_value(queue.bytes));
            queue.rows.len()
        };
        inner.done.send_modify(|done| *done += count as u64);
        wait_for_group(&inner, count + waiting).await;
    }
}

/// Waits briefly for as many rows as there have just been `writers` at once. So a lone writer never waits.
async fn wait_for_group(inner: &Inner, writers: usize) {
    let deadline = Instant::now() + MAX_WAIT_FOR_GROUP.min(inner.config.ledger.wait.0 / 4);
    while inner.queue.lock().rows.len() < writers.min(MAX_ROWS) {
        if timeout_at(deadline, inner.arrived.notified()).await.is_err() {
            return;
        }
    }
}

async fn commit_with_retries(inner: &Inner, ledger: &Ledger, group: &[Row]) -> bool {
    let mut start = Instant::now();
    let mut pause = Duration::from_millis(50);
    while let Err(error) = in_time(ledger.commit(group)).await {
        inner.errors.inc();
        tracing::warn!(%error, entries = group.len(), "cannot record");
        if error.is_outage() {
            start = Instant::now();
        } else if start.elapsed() > COMMIT_TIMEOUT {
            return false;
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(2));
    }
    true
}
