//! Settling: admission sees attempts, and this finds out which were stored. `docs/ledger.md` has the rules.
//!
//! `crate::settle` decides, and this loop does the I/O. On each tick it:
//! 1. Collects the GETs that have come back.
//! 2. Gives the tracker the ledger's new pending entries, and only then the live objects from those GETs.
//! 3. Writes the outcomes that the tracker has reached.
//! 4. Sends a GET for each object that the tracker has to see, within `settle.rate`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::cluster::ApiResult;
use crate::entry::Outcome;
use crate::fields::Object;
use crate::ledger::{self, in_time};
use crate::metrics::{Counter, Gauge, Labelled, gauge_value};
use crate::runtime::{Context, RateLimit};
use crate::settle::{GetResult, Tracker};

const TICK: Duration = Duration::from_millis(40);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const PAGE_SIZE: usize = 1000;
const MAX_CONCURRENT_GETS: usize = 32;
/// Of those, how many may hold a large object, which can be several megabytes.
const MAX_LARGE_OBJECTS: usize = 4;

pub async fn run(context: Arc<Context>) {
    // The ledger holds all that matters, so after a failure the loop starts again from there.
    while let Err(error) = Settler::new(context.clone()).run().await {
        tracing::warn!(%error, "cannot settle");
        sleep(PAUSE_AFTER_FAILURE).await;
    }
}

/// The answer to a GET of one object.
struct GetAnswer {
    uid: String,
    sent: Timestamp,
    found: ApiResult<Option<String>>,
    /// A large object holds one of the [`MAX_LARGE_OBJECTS`] permits until the tracker has seen it.
    _permit: Option<OwnedSemaphorePermit>,
}

struct Settler {
    context: Arc<Context>,
    tracker: Tracker,
    gets: JoinSet<GetAnswer>,
    /// The uids that a GET is out for, or has come back for and not been used.
    busy_uids: HashSet<String>,
    answers: Vec<GetAnswer>,
    large_objects: Arc<Semaphore>,
    get_limit: RateLimit<Instant>,
    held: Gauge,
    outcomes: Labelled<Counter, 1>,
    gets_sent: Counter,
}

impl Settler {
    fn new(context: Arc<Context>) -> Self {
        Self {
            held: context
                .metrics
                .metric("settle_pending", "Attempts that wait for evidence"),
            outcomes: context.metrics.metric("settled", "Entries settled, by outcome"),
            gets_sent: context.metrics.metric("settle_gets", "GETs sent to settle attempts"),
            tracker: Tracker::default(),
            gets: JoinSet::new(),
            busy_uids: HashSet::new(),
            answers: Vec::new(),
            large_objects: Arc::new(Semaphore::new(MAX_LARGE_OBJECTS)),
            get_limit: RateLimit::evenly_per_second(context.config.settle.rate, Instant::now()),
            context,
        }
    }

    async fn run(mut self) -> ledger::Result<()> {
        loop {
            self.answers
                .extend(std::iter::from_fn(|| self.gets.try_join_next()).flatten());
            // A live object may show a write whose entry is still on its way, so entries are read after the GET.
            let is_flushed = self.answers.is_empty() || self.context.recorder.flush(TICK).await;
            let is_caught_up = in_time(self.load()).await?;
            if is_flushed && is_caught_up {
                self.use_answers();
            }
            let settlement = self.tracker.step(Timestamp::now());
            if !settlement.is_empty() {
                in_time(self.context.ledger.settle(&settlement)).await?;
                for settled in &settlement.settled {
                    self.outcomes
                        .get_or_create(&[("outcome", outcome_label(settled.outcome))])
                        .inc();
                }
            }
            self.held.set(gauge_value(self.tracker.held()));
            if is_caught_up {
                self.send_gets();
                sleep(TICK).await;
            }
        }
    }

    /// Gives the tracker a page of pending entries. False if more are waiting, and it has room for them.
    async fn load(&mut self) -> ledger::Result<bool> {
        let Context { ledger, config, .. } = &*self.context;
        let entries = ledger
            .unsettled(
                &config.cluster,
                self.tracker.last_id(),
                self.tracker.room().min(PAGE_SIZE),
            )
            .await?;
        let last_known = ledger.heads(&self.tracker.unknown_uids(&entries)).await?;
        let is_all = entries.len() < PAGE_SIZE;
        self.tracker.add(entries, last_known);
        Ok(is_all)
    }

    fn use_answers(&mut self) {
        let key = self.context.snapshot.read().digest_key;
        for GetAnswer { uid, sent, found, .. } in self.answers.drain(..) {
            self.busy_uids.remove(&uid);
            let Some(attempts) = self.tracker.object(&uid) else {
                continue;
            };
            match found.as_ref().map(|text| text.as_deref().map(Object::parse)) {
                Ok(Some(Ok(object))) => attempts.note_object(sent, &object, &key),
                Ok(None) => attempts.note_result(sent, GetResult::Gone),
                Ok(Some(Err(_))) => attempts.note_result(sent, GetResult::Unavailable),
                Err(error) if matches!(error.code(), Some(403 | 405)) => {
                    attempts.note_result(sent, GetResult::Unavailable);
                }
                Err(error) => tracing::debug!(%error, "cannot look at an object"),
            }
        }
    }

    fn send_gets(&mut self) {
        let now = Timestamp::now();
        // With GETs switched off, each object counts as one that driftgate may not read.
        if !self.context.config.settle.get {
            for (uid, _) in self.tracker.take_due_gets(now, usize::MAX, |_| false) {
                if let Some(attempts) = self.tracker.object(&uid) {
                    attempts.note_result(now, GetResult::Unavailable);
                }
            }
            return;
        }
        // The rate limit's turns in the next two ticks are handed out now, and each GET sleeps until its own.
        let clock = Instant::now();
        let turns = self.get_limit.turns_until(clock, clock + TICK * 2);
        let max = turns.min(MAX_CONCURRENT_GETS.saturating_sub(self.busy_uids.len()));
        for (uid, url) in self.tracker.take_due_gets(now, max, |uid| self.busy_uids.contains(uid)) {
            let api = self.context.local.clone();
            let send_at = self.get_limit.next().max(clock);
            self.get_limit.take_turn(clock);
            self.busy_uids.insert(uid.clone());
            self.gets_sent.inc();
            let large_objects = self.large_objects.clone();
            self.gets.spawn(async move {
                tokio::time::sleep_until(send_at).await;
                let sent = Timestamp::now();
                let mut permit = None;
                let found = api
                    .get_in_turn(&url, async { permit = large_objects.acquire_owned().await.ok() })
                    .await;
                GetAnswer {
                    uid,
                    sent,
                    found,
                    _permit: permit,
                }
            });
        }
    }
}

fn outcome_label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Stored => "stored",
        Outcome::NotStored => "not-stored",
        Outcome::Denied => "denied",
        Outcome::Gap => "gap",
        Outcome::Unknown | Outcome::Pending => "unknown",
    }
}
