//! Tells Argo CD of the changes that it missed. [`AppTracker`] decides, and this loop does the I/O. See
//! `docs/refresh.md`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};

use super::app_writes::pause_after;
use super::signal::Signals;
use crate::argocd::{AppId, Application};
use crate::clock;
use crate::config::{Cure, CureMode, Period, Refresh};
use crate::cures::refresh::app_tracker::{AppTracker, MAX_SIGNALS_PER_SYNC, Reason, Step};
use crate::cures::refresh::grace::AdaptiveGrace;
use crate::entry::{Action, Outcome, RawEntry};
use crate::ledger::{Feed, Interest};
use crate::metrics::{Gauge, gauge_value};
use crate::runtime::{Context, DueQueue, RateLimit, sleep_until};
use crate::time::after;

const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// How often every app is looked at, so that the trackers of idle ones drop what has expired.
const SWEEP_EVERY: Duration = Duration::from_secs(30);

pub async fn run(context: Arc<Context>) {
    let (batches, inbox) = mpsc::channel(1);
    let (progress, cursor) = watch::channel(0);
    tokio::join!(
        follow_feed(&context, batches, cursor),
        Refresher::new(&context).run(inbox, progress)
    );
}

/// Reads the ledger's feed and commits its cursor. In the main loop's `select!`, a stream of Application events could
/// keep cancelling the query.
async fn follow_feed(context: &Context, batches: mpsc::Sender<Vec<RawEntry>>, mut cursor: watch::Receiver<i64>) {
    let mut feed = Feed::new(&context.ledger, "refresh").of(Interest::Stored);
    loop {
        tokio::select! {
            entries = feed.next_raw() => if batches.send(entries).await.is_err() { return },
            Ok(()) = cursor.changed() => {
                let seq = *cursor.borrow_and_update();
                feed.commit(seq).await;
            }
        }
    }
}

/// A write that was stored, or may have been.
fn is_write(entry: &RawEntry) -> bool {
    matches!(entry.action, Action::Create | Action::Update | Action::Delete)
        && matches!(entry.outcome, Outcome::Stored | Outcome::Unknown)
}

/// The configured settings, and the grace that has been learnt. Some releases watch single-source apps only, so the lag
/// of those says nothing of multi-source apps.
struct AdaptiveSettings<'c> {
    configured: &'c Refresh,
    single_source: AdaptiveGrace,
    multi_source: AdaptiveGrace,
}

impl AdaptiveSettings<'_> {
    /// With the grace that Argo CD's recent lag calls for.
    fn of(&mut self, tracker: &mut AppTracker, now: Timestamp) -> Refresh {
        let grace = if tracker.app().multi_source {
            &mut self.multi_source
        } else {
            &mut self.single_source
        };
        if let Some(lag) = tracker.take_lag() {
            grace.learn(lag, now);
        }
        Refresh {
            grace: Period(grace.grace(self.configured.grace.0, now)),
            ..self.configured.clone()
        }
    }
}

/// An app's place among those whose signal is due: changes and syncs before timers, and then the longest wait first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    is_timer: bool,
    due_since: Timestamp,
}

struct Refresher<'c> {
    context: &'c Context,
    trackers: HashMap<AppId, AppTracker>,
    /// The apps whose signal is not due yet.
    waiting: DueQueue<Timestamp>,
    /// The apps whose signal is due, and waits for the rate limit.
    ready: DueQueue<Priority>,
    rate_limit: RateLimit,
    settings: AdaptiveSettings<'c>,
    signals: Signals<'c>,
    /// The `seq` of the last entry that was read.
    position: i64,
    pending: Gauge,
}

impl<'c> Refresher<'c> {
    fn new(context: &'c Context) -> Self {
        Self {
            context,
            trackers: HashMap::new(),
            waiting: DueQueue::default(),
            ready: DueQueue::default(),
            rate_limit: RateLimit::per_second(context.config.refresh.rate),
            settings: AdaptiveSettings {
                configured: &context.config.refresh,
                single_source: AdaptiveGrace::default(),
                multi_source: AdaptiveGrace::default(),
            },
            signals: Signals::new(context),
            position: 0,
            pending: context.metrics.metric(
                "refresh_pending",
                "Applications with a change that Argo CD does not show",
            ),
        }
    }

    async fn run(mut self, mut inbox: mpsc::Receiver<Vec<RawEntry>>, progress: watch::Sender<i64>) {
        let mut changes = self.context.snapshot.app_changes();
        let mut commit = interval(COMMIT_EVERY);
        let mut sweep = interval(SWEEP_EVERY);
        commit.set_missed_tick_behavior(MissedTickBehavior::Delay);
        sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let turn = self.ready.first().map(|_| self.rate_limit.next());
            tokio::select! {
                change = changes.recv() => match change {
                    Ok(app) => self.schedule(&app),
                    Err(_) => self.schedule_all(),
                },
                Some(entries) = inbox.recv() => self.read_entries(&entries),
                () = sleep_until(self.waiting.first()) => {
                    let now = clock::now();
                    while let Some(app) = self.waiting.pop_if(|due| due <= now) {
                        self.schedule(&app);
                    }
                }
                // An entry that has arrived may make the signal needless.
                () = sleep_until(turn), if inbox.is_empty() => self.signal_next().await,
                _ = sweep.tick() => self.schedule_all(),
                _ = commit.tick() => {
                    let seq = self.cursor();
                    progress.send_if_modified(|last| std::mem::replace(last, seq) != seq);
                }
            }
        }
    }

    /// The cursor stays behind every change that may still need a signal, so that the next leader reads it again.
    fn cursor(&self) -> i64 {
        let oldest_of_each: Vec<_> = self
            .trackers
            .values()
            .filter_map(AppTracker::oldest_unnoticed_seq)
            .collect();
        self.pending.set(gauge_value(oldest_of_each.len()));
        oldest_of_each
            .into_iter()
            .min()
            .map_or(self.position, |oldest| oldest - 1)
    }

    /// Brings the app's tracker up to the snapshot.
    fn catch_up(&mut self, id: &AppId, now: Timestamp) {
        let Some(app) = self.context.snapshot.app(id) else {
            self.trackers.remove(id);
            return;
        };
        let tracker = self
            .trackers
            .entry(id.clone())
            .or_insert_with(|| AppTracker::new(app.clone(), now));
        if !Arc::ptr_eq(tracker.app(), &app) {
            tracker.see_application(app, &self.context.config.refresh, now);
        }
    }

    fn step(&mut self, id: &AppId, now: Timestamp) -> Step {
        self.catch_up(id, now);
        let Some(tracker) = self.trackers.get_mut(id) else {
            return Step::Rest;
        };
        let settings = self.settings.of(tracker, now);
        tracker.step(&settings, now)
    }

    /// Puts the app in the queue that its next step calls for, if any.
    fn schedule(&mut self, id: &AppId) {
        let now = clock::now();
        let mut due = None;
        let mut priority = None;
        match self.step(id, now) {
            Step::Rest => {}
            Step::WaitUntil(time) => due = Some(time),
            Step::Signal(reason) => {
                // An app that changes again while it waits keeps its place, or a busy one would never get its turn.
                let due_since = self.ready.get(id).map_or(now, |queued| queued.due_since);
                priority = Some(Priority {
                    is_timer: reason == Reason::Timer,
                    due_since,
                });
            }
        }
        self.waiting.set(id, due);
        self.ready.set(id, priority);
    }

    fn schedule_all(&mut self) {
        let mut apps = self.context.snapshot.app_ids();
        apps.extend(
            self.trackers
                .keys()
                .filter(|id| self.context.snapshot.app(id).is_none())
                .cloned(),
        );
        for app in &apps {
            self.schedule(app);
        }
    }

    fn read_entries(&mut self, entries: &[RawEntry]) {
        let config = &self.context.current_config();
        let now = clock::now();
        for entry in entries {
            self.position = entry.seq.unwrap_or(self.position);
            let Some(id) = &entry.app else { continue };
            if !is_write(entry) {
                continue;
            }
            self.catch_up(id, now);
            let Some(tracker) = self.trackers.get_mut(id) else {
                continue;
            };
            if config.mode(Cure::Refresh, &tracker.app().subject(&entry.object.namespace)) != CureMode::Off {
                tracker.see_entry(entry, now);
                self.schedule(id);
            }
        }
    }

    async fn signal_next(&mut self) {
        let Some(id) = self.ready.pop_if(|_| true) else { return };
        if let Step::Signal(reason) = self.step(&id, clock::now())
            && let Some(mut tracker) = self.trackers.remove(&id)
        {
            self.signal(&mut tracker, &reason).await;
            self.trackers.insert(id.clone(), tracker);
        }
        self.schedule(&id);
    }

    async fn signal(&mut self, tracker: &mut AppTracker, reason: &Reason) {
        let app = tracker.app().clone();
        let config = &self.context.current_config();
        let now = clock::now();
        let namespace = if let Reason::Change(object) = reason {
            &object.namespace
        } else {
            ""
        };
        let mode = config.mode(Cure::Refresh, &app.subject(namespace));
        let counter = if *reason == Reason::Sync {
            sync_counter(&app)
        } else {
            None
        };
        if mode == CureMode::Off || self.is_at_signal_limit(counter.as_deref()).await {
            return tracker.dismiss(reason, now);
        }
        self.rate_limit.take_turn(now);
        let (label, why) = describe(reason);
        if mode == CureMode::Observe {
            self.signals.observe(&app, label, &why).await;
            return tracker.dismiss(reason, now);
        }
        if let Err(error) = self.signals.send(&app, label, &why).await {
            return tracker.postpone(after(clock::now(), pause_after(&error)));
        }
        let settings = self.settings.of(tracker, now);
        tracker.signalled(reason, &settings, now);
        if let Some(counter) = counter
            && let Err(error) = self.context.ledger.count_up(&counter, MAX_SIGNALS_PER_SYNC, now).await
        {
            tracing::warn!(%error, app = %app.id, "cannot count a refresh signal");
        }
    }

    /// Whether this sync has had all of its signals, from any leader. If the ledger cannot be read, the tracker's own
    /// count still limits those of this one.
    async fn is_at_signal_limit(&self, counter: Option<&str>) -> bool {
        let Some(counter) = counter else { return false };
        self.context
            .ledger
            .counter(counter)
            .await
            .is_ok_and(|sent| sent >= MAX_SIGNALS_PER_SYNC.into())
    }
}

/// The name of the ledger's counter for the signals after the app's last sync.
fn sync_counter(app: &Application) -> Option<String> {
    Some(format!("refresh {} {}", app.uid, app.state.as_ref()?.started_at?))
}

/// The metric's label, and the end of the entry's message.
fn describe(reason: &Reason) -> (&'static str, String) {
    match reason {
        Reason::Change(object) if object.kind.is_empty() => ("change", "it does not show several changes".into()),
        Reason::Change(object) => ("change", format!("it does not show the change to {}", object.key())),
        Reason::Sync => ("sync", "the app is OutOfSync after a successful sync".into()),
        Reason::Timer => ("timer", "the last comparison is older than refresh.every".into()),
    }
}
