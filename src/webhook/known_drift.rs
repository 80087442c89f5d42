//! Keeps this webhook's open drift current, from the ledger and from its own admissions.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::clock;
use crate::drift::KnownDrift;
use crate::ledger::{self, DriftHead, EMPTIED_ROWS_KEPT, in_time};
use crate::metrics::{Gauge, gauge_value};
use crate::runtime::Context;

const POLL: Duration = Duration::from_millis(400);
const POLL_OF_AN_IDLE_SPOKE: Duration = Duration::from_secs(2);
/// A spoke is idle once nothing has changed for this long.
const IDLE_TIME: Duration = Duration::from_secs(3);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// A webhook that is not ready guards nothing, so it waits no longer than this for a ledger that is slow or away.
const FIRST_LOAD_TIMEOUT: Duration = Duration::from_secs(15);
/// While objects are left out for want of room, all are read again this often.
const REFILL_INTERVAL: Duration = Duration::from_mins(5);
/// A decision's time is taken a moment before its entry is queued.
const DECISION_TIME: Duration = Duration::from_secs(1);

pub(super) type SharedDrift = Arc<RwLock<KnownDrift>>;

/// Returns once the ledger's open drift has been read, and goes on in the background until shutdown.
///
/// It also gives the id of the cluster's newest entry, which it polls for anyway.
pub(super) async fn start(context: &Arc<Context>) -> (SharedDrift, watch::Receiver<i64>) {
    let metrics = &context.metrics;
    let mut follower = Follower {
        known: SharedDrift::default(),
        head: DriftHead::default(),
        last_entry: watch::Sender::new(0),
        losses: 0,
        last_poll: Instant::now(),
        last_fill: Instant::now(),
        bytes: metrics.metric("known_drift_bytes", "The open drift that the webhook holds"),
        incomplete: metrics.metric(
            "known_drift_incomplete",
            "1 while there is more open drift than the webhook can hold",
        ),
        context: context.clone(),
    };
    if !matches!(timeout(FIRST_LOAD_TIMEOUT, follower.poll()).await, Ok(Ok(()))) {
        tracing::warn!("going by the objects' own records until open drift can be read");
    }
    let known = (follower.known.clone(), follower.last_entry.subscribe());
    tokio::spawn(context.shutdown.clone().run_until_cancelled_owned(follower.run()));
    known
}

struct Follower {
    context: Arc<Context>,
    known: SharedDrift,
    /// How far it has read.
    head: DriftHead,
    last_entry: watch::Sender<i64>,
    losses: u64,
    last_poll: Instant,
    last_fill: Instant,
    bytes: Gauge,
    incomplete: Gauge,
}

impl Follower {
    async fn run(mut self) {
        let mut last_change = Instant::now();
        loop {
            let is_idle = last_change.elapsed() > IDLE_TIME && !self.known.read().has_recent();
            sleep(if is_idle && self.context.ledger.is_spoke() {
                POLL_OF_AN_IDLE_SPOKE
            } else {
                POLL
            })
            .await;
            let head = self.head;
            if let Err(error) = self.poll().await {
                tracing::debug!(%error, "cannot follow open drift");
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            if self.head != head {
                last_change = Instant::now();
            }
            self.report();
        }
    }

    async fn poll(&mut self) -> ledger::Result<()> {
        let context = self.context.clone();
        // This comes first, so that the summaries which are read next have all that is then forgotten.
        let taken_in_until = self.taken_in_until().await?;
        let head = in_time(context.ledger.drift_head(&context.config.cluster)).await?;
        if head.last_entry > self.head.last_entry {
            self.last_entry.send_replace(head.last_entry);
        }
        self.start_over_if_needed(head);
        if head.version > self.head.version {
            self.read_summaries().await?;
            self.head.version = self.head.version.max(head.version);
        }
        if head.last_entry > self.head.last_entry {
            self.read_records().await?;
            self.head.last_entry = self.head.last_entry.max(head.last_entry);
        }
        if let Some(time) = taken_in_until {
            self.known.write().forget_recent_before(time);
        }
        self.last_poll = Instant::now();
        Ok(())
    }

    /// The time before which the sidecar has dealt with every write that this replica knows of.
    async fn taken_in_until(&self) -> ledger::Result<Option<Timestamp>> {
        let Context {
            ledger,
            recorder,
            config,
            ..
        } = &*self.context;
        let now = crate::time::before(clock::now(), DECISION_TIME);
        let has_recent = self.known.read().has_recent();
        if !has_recent || !recorder.flush(POLL).await {
            return Ok(None);
        }
        let oldest = in_time(ledger.oldest_write_in_flight(&config.cluster)).await?;
        Ok(Some(oldest.map_or(now, |oldest| oldest.min(now))))
    }

    fn start_over_if_needed(&mut self, head: DriftHead) {
        let mut known = self.known.write();
        // The ledger has been replaced, or has deleted the rows that tell of drift that has ended.
        let losses = self.context.ledger.losses();
        let is_lost = std::mem::replace(&mut self.losses, losses) != losses
            || head.version < self.head.version
            || self.last_poll.elapsed() > EMPTIED_ROWS_KEPT / 2;
        if is_lost {
            known.forget_stored();
            self.last_poll = Instant::now();
        }
        if is_lost || (known.is_incomplete() && self.last_fill.elapsed() > REFILL_INTERVAL) {
            known.start_over();
            self.head = DriftHead::default();
            self.last_fill = Instant::now();
        }
    }

    async fn read_summaries(&mut self) -> ledger::Result<()> {
        let Context { ledger, config, .. } = &*self.context;
        loop {
            let page = in_time(ledger.drift_summaries(&config.cluster, self.head.version)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            self.head.version = last.version;
            let mut known = self.known.write();
            for row in &page {
                known.store(&row.object, &row.summary);
            }
        }
    }

    async fn read_records(&mut self) -> ledger::Result<()> {
        let Context { ledger, config, .. } = &*self.context;
        loop {
            let page = in_time(ledger.drift_records_in_flight(&config.cluster, self.head.last_entry)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            self.head.last_entry = last.id;
            for write in &page {
                self.known.write().follow(&write.object, write.time, &write.record);
            }
        }
    }

    fn report(&self) {
        let known = self.known.read();
        self.bytes.set(gauge_value(known.bytes()));
        let was_incomplete = self.incomplete.set(known.is_incomplete().into()) != 0;
        if known.is_incomplete() && !was_incomplete {
            tracing::warn!(
                "there is more open drift than the webhook can hold: the rest goes by the objects' own records"
            );
        }
    }
}
