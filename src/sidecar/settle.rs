//! Settling: admission sees attempts, and this finds out which were stored. `docs/ledger.md` has the rules.
//!
//! `crate::settle` decides, and this loop does the I/O. On each tick it:
//! 1. Reads how far the replicas have reported, and only then gives the tracker the ledger's new pending entries.
//! 2. Gives it the GETs that have come back.
//! 3. Writes the outcomes that the tracker has reached.
//! 4. Sends a GET for each object that the tracker has to see, within `settle.rate`.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::clock;
use crate::cluster::ApiResult;
use crate::entry::Outcome;
use crate::fields::Object;
use crate::ledger::{self, Filter, in_time};
use crate::metrics::{Counter, Gauge, Labelled, gauge_value};
use crate::runtime::{Context, RateLimit};
use crate::settle::{GetResult, GetTimes, Sight, Tracker};

const TICK: Duration = Duration::from_millis(40);
/// Each tick is a query, and a whole fleet may be busy at once.
const TICK_OF_A_SPOKE: Duration = Duration::from_millis(200);
const TICK_OF_AN_IDLE_SPOKE: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
const PAGE_SIZE: usize = 1000;
const MAX_CONCURRENT_GETS: usize = 32;
/// Of those, how many may hold a large object, which can be several megabytes.
const MAX_LARGE_OBJECTS: usize = 4;

/// Of the newest gaps. Older attempts are judged as if all time before these were a gap.
const MAX_GAPS: usize = 200;

pub async fn run(context: Arc<Context>) {
    // The ledger holds all that matters, so after a failure or a failover the loop starts again from there.
    loop {
        if let Err(error) = Settler::new(context.clone()).run().await {
            tracing::warn!(%error, "cannot settle");
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

/// The answer to a GET of one object.
struct GetAnswer {
    uid: String,
    times: GetTimes,
    found: ApiResult<Option<String>>,
    /// A large object holds one of the [`MAX_LARGE_OBJECTS`] permits until the tracker has seen it.
    _permit: Option<OwnedSemaphorePermit>,
}

struct Settler {
    context: Arc<Context>,
    tracker: Tracker,
    sight: Sight,
    gets: JoinSet<GetAnswer>,
    /// The uids that a GET is out for.
    busy_uids: HashSet<String>,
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
            sight: Sight::default(),
            gets: JoinSet::new(),
            busy_uids: HashSet::new(),
            large_objects: Arc::new(Semaphore::new(MAX_LARGE_OBJECTS)),
            get_limit: RateLimit::evenly_per_second(context.config.settle.rate, Instant::now()),
            context,
        }
    }

    /// Returns when the database has lost rows.
    async fn run(mut self) -> ledger::Result<()> {
        let context = self.context.clone();
        let ledger = &context.ledger;
        in_time(self.take_up()).await?;
        let losses = ledger.losses();
        let tick = if ledger.is_spoke() { TICK_OF_A_SPOKE } else { TICK };
        let mut last_work = Instant::now();
        while ledger.losses() == losses {
            let is_caught_up = in_time(self.load()).await?;
            self.use_answers();
            let settlement = self.tracker.step(clock::now(), &self.sight);
            if !settlement.is_empty() && ledger.losses() == losses {
                in_time(ledger.settle_with(&settlement.base, &settlement.presumed, &settlement.confirmed)).await?;
                for settled in &settlement.base.settled {
                    self.outcomes
                        .get_or_create(&[("outcome", outcome_label(settled.outcome))])
                        .inc();
                }
            }
            self.held.set(gauge_value(self.tracker.held()));
            if self.tracker.held() > 0 || !settlement.is_empty() || !ledger.is_spoke() {
                last_work = Instant::now();
            }
            if is_caught_up {
                self.send_gets(tick);
                sleep((last_work.elapsed() / 4).clamp(tick, TICK_OF_AN_IDLE_SPOKE)).await;
            }
        }
        // The gap for the lost rows is on its way.
        sleep(PAUSE_AFTER_FAILURE).await;
        Ok(())
    }

    /// Goes on from where the last leader stopped.
    async fn take_up(&mut self) -> ledger::Result<()> {
        let Context { ledger, config, .. } = &*self.context;
        let entries = ledger.presumed_lost(&config.cluster).await?;
        let last_known = ledger.heads(&self.tracker.unknown_uids(&entries)).await?;
        self.tracker.add_presumed_lost(entries, last_known);
        self.read_gaps().await
    }

    async fn read_gaps(&mut self) -> ledger::Result<()> {
        let Context { ledger, config, .. } = &*self.context;
        let here = Filter {
            cluster: Some(config.cluster.clone()),
            ..Filter::default()
        };
        let coverage = ledger.coverage(&here.into(), MAX_GAPS).await?;
        let before_those = coverage
            .gaps
            .last()
            .filter(|_| coverage.more_gaps)
            .map(|oldest| Timestamp::default()..=oldest.since);
        let of_the_cluster = coverage.gaps.iter().filter(|gap| gap.object.is_none());
        self.sight.gaps = of_the_cluster
            .map(|gap| gap.since..=gap.until)
            .chain(before_those)
            .collect();
        Ok(())
    }

    /// The time up to which each replica's entries are in the ledger.
    async fn reports(&self) -> ledger::Result<Vec<Timestamp>> {
        let Context {
            ledger,
            config,
            recorder,
            ..
        } = &*self.context;
        let replicas = ledger.replicas(&config.cluster).await?;
        let others = replicas
            .iter()
            .filter(|replica| Some(&*replica.name) != recorder.replica());
        let own = recorder.replica().map(|_| recorder.committed_until());
        Ok(others.map(|replica| replica.seen).chain(own).collect())
    }

    /// Gives the tracker a page of pending entries. False if more are waiting, and it has room for them.
    async fn load(&mut self) -> ledger::Result<bool> {
        let now = clock::now();
        let reports = if self.tracker.held() > 0 {
            Some(self.reports().await?)
        } else {
            None
        };
        let Context { ledger, config, .. } = &*self.context;
        let limit = self.tracker.room().min(PAGE_SIZE);
        let entries = ledger.unsettled(&config.cluster, self.tracker.last_id(), limit).await?;
        let last_known = ledger.heads(&self.tracker.unknown_uids(&entries)).await?;
        let count = entries.len();
        let has_gap = entries.iter().any(|entry| entry.outcome == Outcome::Gap);
        self.tracker.add(entries, last_known);
        if has_gap {
            self.read_gaps().await?;
        }
        if let Some(reports) = reports.filter(|_| count < limit) {
            self.sight.set_reports(&reports, now);
        }
        Ok(count < PAGE_SIZE)
    }

    fn use_answers(&mut self) {
        let key = self.context.snapshot.read().digest_key;
        for GetAnswer { uid, times, found, .. } in std::iter::from_fn(|| self.gets.try_join_next()).flatten() {
            self.busy_uids.remove(&uid);
            let Some(attempts) = self.tracker.object(&uid) else {
                continue;
            };
            match found.as_ref().map(|text| text.as_deref().map(Object::parse)) {
                Ok(Some(Ok(object))) => attempts.note_object(times, &object, &key),
                Ok(None) => attempts.note_result(times, GetResult::Gone),
                Ok(Some(Err(_))) => attempts.note_result(times, GetResult::Unavailable),
                Err(error) if matches!(error.code(), Some(403 | 405)) => {
                    attempts.note_result(times, GetResult::Unavailable);
                }
                Err(error) => tracing::debug!(%error, "cannot look at an object"),
            }
        }
    }

    fn send_gets(&mut self, tick: Duration) {
        let now = clock::now();
        // With GETs switched off, each object counts as one that driftgate may not read.
        if !self.context.config.settle.get {
            for (uid, _) in self.tracker.take_due_gets(now, usize::MAX, |_| false) {
                if let Some(attempts) = self.tracker.object(&uid) {
                    attempts.note_result(
                        GetTimes {
                            sent: now,
                            answered: now,
                        },
                        GetResult::Unavailable,
                    );
                }
            }
            return;
        }
        // The rate limit's turns in the next two ticks are handed out now, and each GET sleeps until its own.
        let clock = Instant::now();
        let turns = self.get_limit.turns_until(clock, clock + tick * 2);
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
                let sent = clock::now();
                let mut permit = None;
                let found = api
                    .get_in_turn(&url, async { permit = large_objects.acquire_owned().await.ok() })
                    .await;
                GetAnswer {
                    uid,
                    times: GetTimes {
                        sent,
                        answered: clock::now(),
                    },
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
