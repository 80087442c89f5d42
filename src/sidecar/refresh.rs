//! Tells Argo CD of the changes that it missed. [`AppTracker`] decides, and this loop does the I/O. See `docs/refresh.md`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval};

use super::signal::{Signals, pause_after, sleep_until};
use crate::argocd::{AppId, Application};
use crate::config::{Cure, CureMode, Period, Refresh};
use crate::cures::refresh::app_tracker::{AppTracker, MAX_SIGNALS_PER_SYNC, Reason, Step};
use crate::cures::refresh::grace::AdaptiveGrace;
use crate::entry::{Action, Outcome, RawEntry};
use crate::ledger::{Feed, Interest};
use crate::metrics::{Gauge, gauge_value};
use crate::runtime::{Context, DueQueue, RateLimit};
use crate::time::after;

const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// Lets idle Applications forget.
const SWEEP_EVERY: Duration = Duration::from_secs(30);

pub async fn run(context: Arc<Context>) {
    let (batches, inbox) = mpsc::channel(1);
    let (progress, dealt_with) = watch::channel(0);
    tokio::join!(
        follow(&context, batches, dealt_with),
        Refresher::new(&context).run(inbox, progress)
    );
}

/// Apart from the main loop, so that a stream of Application events cannot keep cancelling the query.
async fn follow(context: &Context, batches: mpsc::Sender<Vec<RawEntry>>, mut dealt_with: watch::Receiver<i64>) {
    let mut feed = Feed::new(&context.ledger, "refresh").of(Interest::Stored);
    loop {
        tokio::select! {
            entries = feed.next_raw() => if batches.send(entries).await.is_err() { return },
            Ok(()) = dealt_with.changed() => {
                let seq = *dealt_with.borrow_and_update();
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

/// Some releases watch single-source apps only, so the pace of those says nothing of the others.
struct Settings<'c> {
    configured: &'c Refresh,
    single: AdaptiveGrace,
    multi: AdaptiveGrace,
}

impl Settings<'_> {
    /// With the grace that Argo CD's recent pace calls for.
    fn of(&mut self, vigil: &mut AppTracker, now: Timestamp) -> Refresh {
        let patience = if vigil.app().multi_source {
            &mut self.multi
        } else {
            &mut self.single
        };
        if let Some(lag) = vigil.take_lag() {
            patience.learn(lag, now);
        }
        Refresh {
            grace: Period(patience.grace(self.configured.grace.0, now)),
            ..self.configured.clone()
        }
    }
}

struct Refresher<'c> {
    context: &'c Context,
    vigils: HashMap<AppId, AppTracker>,
    waiting: DueQueue<Timestamp>,
    /// Those whose signal is due, by whether it is only for the timer and since when.
    ready: DueQueue<(bool, Timestamp)>,
    pace: RateLimit,
    settings: Settings<'c>,
    signals: Signals<'c>,
    /// The `seq` of the last entry that was read.
    position: i64,
    pending: Gauge,
}

impl<'c> Refresher<'c> {
    fn new(context: &'c Context) -> Self {
        Self {
            context,
            vigils: HashMap::new(),
            waiting: DueQueue::default(),
            ready: DueQueue::default(),
            pace: RateLimit::per_second(context.config.refresh.rate),
            settings: Settings {
                configured: &context.config.refresh,
                single: AdaptiveGrace::default(),
                multi: AdaptiveGrace::default(),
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
        let [mut commit, mut sweep] = [COMMIT_EVERY, SWEEP_EVERY].map(interval);
        commit.set_missed_tick_behavior(MissedTickBehavior::Delay);
        sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let turn = self.ready.first().map(|_| self.pace.next());
            tokio::select! {
                change = changes.recv() => match change {
                    Ok(app) => self.review(&app),
                    Err(_) => self.review_all(),
                },
                Some(entries) = inbox.recv() => self.read(&entries),
                () = sleep_until(self.waiting.first()) => {
                    let now = Timestamp::now();
                    while let Some(app) = self.waiting.pop_if(|due| due <= now) {
                        self.review(&app);
                    }
                }
                // An entry that has arrived may make the signal needless.
                () = sleep_until(turn), if inbox.is_empty() => self.signal_next().await,
                _ = sweep.tick() => self.review_all(),
                _ = commit.tick() => {
                    let seq = self.dealt_with();
                    progress.send_if_modified(|last| std::mem::replace(last, seq) != seq);
                }
            }
        }
    }

    /// The cursor stays behind every change that may still need a signal, so that the next leader reads it again.
    fn dealt_with(&self) -> i64 {
        let doubts: Vec<_> = self.vigils.values().filter_map(AppTracker::oldest_doubt).collect();
        self.pending.set(gauge_value(doubts.len()));
        doubts.into_iter().min().map_or(self.position, |oldest| oldest - 1)
    }

    /// Brings the app's vigil up to the snapshot.
    fn catch_up(&mut self, id: &AppId, now: Timestamp) {
        let Some(app) = self.context.snapshot.app(id) else {
            self.vigils.remove(id);
            return;
        };
        let vigil = self
            .vigils
            .entry(id.clone())
            .or_insert_with(|| AppTracker::new(app.clone(), now));
        if !Arc::ptr_eq(vigil.app(), &app) {
            vigil.see(app, &self.context.config.refresh, now);
        }
    }

    fn step(&mut self, id: &AppId, now: Timestamp) -> Step {
        self.catch_up(id, now);
        let Some(vigil) = self.vigils.get_mut(id) else {
            return Step::Rest;
        };
        let settings = self.settings.of(vigil, now);
        vigil.step(&settings, now)
    }

    fn review(&mut self, id: &AppId) {
        let now = Timestamp::now();
        let (due, rank) = match self.step(id, now) {
            Step::Rest => (None, None),
            Step::WaitUntil(due) => (Some(due), None),
            Step::Signal(reason) => {
                // An app that keeps changing keeps its place in the queue.
                let since = self.ready.get(id).map_or(now, |(_, since)| since);
                (None, Some((reason == Reason::Timer, since)))
            }
        };
        self.waiting.set(id, due);
        self.ready.set(id, rank);
    }

    fn review_all(&mut self) {
        let mut apps: Vec<_> = self
            .context
            .snapshot
            .read()
            .apps
            .iter()
            .map(|app| app.id.clone())
            .collect();
        apps.extend(
            self.vigils
                .keys()
                .filter(|id| self.context.snapshot.app(id).is_none())
                .cloned(),
        );
        for app in &apps {
            self.review(app);
        }
    }

    fn read(&mut self, entries: &[RawEntry]) {
        let (config, now) = (&self.context.config, Timestamp::now());
        for entry in entries {
            self.position = entry.seq.unwrap_or(self.position);
            let Some(id) = entry.app.as_ref().filter(|_| is_write(entry)) else {
                continue;
            };
            self.catch_up(id, now);
            let Some(vigil) = self.vigils.get_mut(id) else { continue };
            if config.mode(Cure::Refresh, &vigil.app().subject(&entry.object.namespace)) != CureMode::Off {
                vigil.read(entry, now);
                self.review(id);
            }
        }
    }

    async fn signal_next(&mut self) {
        let Some(id) = self.ready.pop_if(|_| true) else { return };
        if let Step::Signal(reason) = self.step(&id, Timestamp::now())
            && let Some(mut vigil) = self.vigils.remove(&id)
        {
            self.signal(&mut vigil, &reason).await;
            self.vigils.insert(id.clone(), vigil);
        }
        self.review(&id);
    }

    async fn signal(&mut self, vigil: &mut AppTracker, reason: &Reason) {
        let (app, config, now) = (vigil.app().clone(), &self.context.config, Timestamp::now());
        let namespace = if let Reason::Change(object) = reason {
            &object.namespace
        } else {
            ""
        };
        let mode = config.mode(Cure::Refresh, &app.subject(namespace));
        let counter = sync_counter(&app).filter(|_| *reason == Reason::Sync);
        if mode == CureMode::Off || self.is_spent(counter.as_deref()).await {
            return vigil.dismiss(reason, now);
        }
        self.pace.take_turn(now);
        let (label, why) = describe(reason);
        if mode == CureMode::Observe {
            self.signals.observe(&app, label, &why).await;
            return vigil.dismiss(reason, now);
        }
        if let Err(error) = self.signals.send(&app, label, &why).await {
            return vigil.postpone(after(Timestamp::now(), pause_after(&error)));
        }
        let settings = self.settings.of(vigil, now);
        vigil.signalled(reason, &settings, now);
        if let Some(counter) = counter
            && let Err(error) = self.context.ledger.count_up(&counter, MAX_SIGNALS_PER_SYNC, now).await
        {
            tracing::warn!(%error, app = %app.id, "cannot count a refresh signal");
        }
    }

    /// Without the ledger the vigil's own count still holds, for as long as this process leads.
    async fn is_spent(&self, counter: Option<&str>) -> bool {
        let Some(counter) = counter else { return false };
        self.context
            .ledger
            .counter(counter)
            .await
            .is_ok_and(|sent| sent >= MAX_SIGNALS_PER_SYNC.into())
    }
}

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
