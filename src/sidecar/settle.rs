//! Settling: admission sees attempts, and this finds out which were stored. `docs/ledger.md` has the rules.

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
use crate::runtime::Context;
use crate::settle::judge::Live;
use crate::settle::tracker::Tracker;

const TICK: Duration = Duration::from_millis(40);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
const PAGE: usize = 1000;
const MAX_GETS_AT_ONCE: usize = 32;
/// Of those, how many may hold a large object, which can be several megabytes.
const MAX_LARGE_OBJECTS: usize = 4;

pub async fn run(context: Arc<Context>) {
    // The ledger holds all that matters, so after a failure the loop starts again from there.
    while let Err(error) = Settler::new(context.clone()).run().await {
        tracing::warn!(%error, "cannot settle");
        sleep(AFTER_FAILURE).await;
    }
}

struct Look {
    uid: String,
    asked: Timestamp,
    found: ApiResult<Option<String>>,
    /// A large object keeps its turn until it has been used.
    _turn: Option<OwnedSemaphorePermit>,
}

struct Settler {
    context: Arc<Context>,
    tracker: Tracker,
    gets: JoinSet<Look>,
    /// The uids that a GET is out for, or has come back for and not been used.
    busy: HashSet<String>,
    answers: Vec<Look>,
    large_objects: Arc<Semaphore>,
    /// The earliest time for the next GET, by `settle.rate`.
    next_get: Instant,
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
            busy: HashSet::new(),
            answers: Vec::new(),
            large_objects: Arc::new(Semaphore::new(MAX_LARGE_OBJECTS)),
            next_get: Instant::now(),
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
                        .get_or_create(&[("outcome", label(settled.outcome))])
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

    /// False if more entries are waiting, and there is room for them.
    async fn load(&mut self) -> ledger::Result<bool> {
        let Context { ledger, config, .. } = &*self.context;
        let entries = ledger
            .unsettled(&config.cluster, self.tracker.last_id(), self.tracker.room().min(PAGE))
            .await?;
        let (heads, is_all) = (
            ledger.heads(&self.tracker.unknown_uids(&entries)).await?,
            entries.len() < PAGE,
        );
        self.tracker.add(entries, heads);
        Ok(is_all)
    }

    fn use_answers(&mut self) {
        let key = self.context.snapshot.read().digest_key;
        for Look { uid, asked, found, .. } in self.answers.drain(..) {
            self.busy.remove(&uid);
            let Some(track) = self.tracker.track(&uid) else {
                continue;
            };
            match found.as_ref().map(|text| text.as_deref().map(Object::parse)) {
                Ok(Some(Ok(object))) => track.see_object(asked, &object, &key),
                Ok(None) => track.see(asked, Live::Gone),
                Ok(Some(Err(_))) => track.see(asked, Live::Hidden),
                Err(error) if matches!(error.code(), Some(403 | 405)) => track.see(asked, Live::Hidden),
                Err(error) => tracing::debug!(%error, "cannot look at an object"),
            }
        }
    }

    fn send_gets(&mut self) {
        let (settings, now, clock) = (&self.context.config.settle, Timestamp::now(), Instant::now());
        if !settings.get {
            for (uid, _) in self.tracker.looks(now, usize::MAX, |_| false) {
                self.tracker
                    .track(&uid)
                    .into_iter()
                    .for_each(|track| track.see(now, Live::Hidden));
            }
            return;
        }
        // Each GET has its own moment, so that no second holds more than the rate.
        let spacing = Duration::from_secs(1) / u32::from(settings.rate.get());
        self.next_get = self.next_get.max(clock);
        let horizon = (clock + TICK * 2).saturating_duration_since(self.next_get);
        let allowed = usize::try_from(horizon.as_micros().div_ceil(spacing.as_micros())).unwrap_or_default();
        let most = allowed.min(MAX_GETS_AT_ONCE.saturating_sub(self.busy.len()));
        for (uid, url) in self.tracker.looks(now, most, |uid| self.busy.contains(uid)) {
            let (api, moment) = (self.context.local.clone(), self.next_get);
            self.next_get += spacing;
            self.busy.insert(uid.clone());
            self.gets_sent.inc();
            let large_objects = self.large_objects.clone();
            self.gets.spawn(async move {
                tokio::time::sleep_until(moment).await;
                let asked = Timestamp::now();
                let mut turn = None;
                let found = api
                    .get_in_turn(&url, async { turn = large_objects.acquire_owned().await.ok() })
                    .await;
                Look {
                    uid,
                    asked,
                    found,
                    _turn: turn,
                }
            });
        }
    }
}

fn label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Stored => "stored",
        Outcome::NotStored => "not-stored",
        Outcome::Denied => "denied",
        Outcome::Gap => "gap",
        Outcome::Unknown | Outcome::Pending => "unknown",
    }
}
