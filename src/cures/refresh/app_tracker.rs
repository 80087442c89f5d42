//! Whether one Application needs a refresh signal, from its states, its ledger entries and the time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::tracked_object::{StatusChange, TrackedObject, digest};
use crate::argocd::{Application, Phase, SyncStatus, Writer};
use crate::config::Refresh;
use crate::entry::{Entry, JsonValue, ObjectRef};
use crate::time::{after, before, between};

/// Objects past this number share one trace.
const MAX_TRACES: usize = 32;
const MAX_FLIPS: usize = 32;
/// Far longer than an entry takes to settle.
const FLIP_MEMORY: Duration = Duration::from_secs(30);
const TRACE_MEMORY: Duration = Duration::from_mins(10);
/// A doubt holds back the feed's cursor, so it cannot wait for ever on an app that takes no signal.
const DOUBT_MEMORY: Duration = Duration::from_hours(1);

/// The pause after a signal: this much for each write that it stood for, up to [`MAX_PAUSE`].
const PAUSE_PER_WRITE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub const MAX_SIGNALS_PER_SYNC: u32 = 2;
/// What Argo CD gets for its own comparison after a sync. It doubles with each signal that changes nothing.
const SYNC_GRACE: Duration = Duration::from_secs(1);
/// Argo CD 2.6 starts no self-heal for five seconds after a sync. Its times are whole seconds.
const SELF_HEAL_DELAY: Duration = Duration::from_secs(6);
const SYNC_MEMORY: Duration = Duration::from_mins(5);

/// Why a signal is due, the most urgent first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// The object is empty if it is one of many.
    Change(ObjectRef),
    Sync,
    Timer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing is due until the Application or one of its objects changes.
    Rest,
    WaitUntil(Timestamp),
    Signal(Reason),
}

/// A successful sync after which the app has not been seen Synced.
#[derive(Debug)]
struct UnconfirmedSync {
    seen: Timestamp,
    signals: u32,
}

#[derive(Debug)]
pub struct AppTracker {
    app: Arc<Application>,
    traces: BTreeMap<ObjectRef, TrackedObject>,
    /// Argo CD often shows a change, and even heals it, before its entry has settled.
    flips: VecDeque<StatusChange>,
    sync: Option<UnconfirmedSync>,
    /// Signals after syncs since the app was last Synced, or got a new revision.
    sync_strikes: u32,
    /// The resourceVersion that the unanswered signal replaced.
    in_flight: Option<String>,
    last_signal: Timestamp,
    writes_since_signal: u32,
    not_before: Timestamp,
    lag: Option<Duration>,
}

/// When the last operation began and ended, if it was a real sync that succeeded.
fn successful_sync(app: &Application) -> Option<(Timestamp, Timestamp)> {
    let state = app
        .state
        .as_ref()
        .filter(|state| state.phase == Phase::Succeeded && !state.operation.sync.dry_run)?;
    state
        .started_at
        .zip(state.finished_at)
        .filter(|_| app.operation.is_none())
}

fn flips<'a>(
    old: &'a Application,
    new: &'a Application,
    seen: Timestamp,
    prompted: bool,
) -> impl Iterator<Item = StatusChange> {
    let synced_in = |app: &Application, key| app.resources.get(key).is_some_and(|it| it.status == SyncStatus::Synced);
    let left = new
        .resources
        .out_of_sync()
        .filter(move |listed| synced_in(old, listed.key));
    let returned = old
        .resources
        .out_of_sync()
        .filter(move |listed| synced_in(new, listed.key));
    let flip = move |key, to| StatusChange {
        resource: digest(key),
        to,
        seen,
        prompted,
    };
    left.map(move |it| flip(it.key, SyncStatus::OutOfSync))
        .chain(returned.map(move |it| flip(it.key, SyncStatus::Synced)))
}

/// The status that the app gives an object, or itself for the shared trace.
fn status_of(app: &Application, object: &ObjectRef) -> SyncStatus {
    if object.kind.is_empty() {
        return app.sync;
    }
    app.resources
        .get(object.key())
        .map_or(SyncStatus::Unknown, |listed| listed.status)
}

impl AppTracker {
    pub fn new(app: Arc<Application>, now: Timestamp) -> Self {
        let unconfirmed = successful_sync(&app).is_some() && app.sync != SyncStatus::Synced;
        Self {
            app,
            traces: BTreeMap::new(),
            flips: VecDeque::new(),
            sync: unconfirmed.then_some(UnconfirmedSync { seen: now, signals: 0 }),
            sync_strikes: 0,
            in_flight: None,
            last_signal: Timestamp::MIN,
            writes_since_signal: 0,
            not_before: Timestamp::MIN,
            lag: None,
        }
    }

    pub fn app(&self) -> &Arc<Application> {
        &self.app
    }

    /// The `seq` of the oldest entry that may still need a signal.
    pub fn oldest_doubt(&self) -> Option<i64> {
        self.traces
            .values()
            .filter_map(|trace| Some(trace.doubt.as_ref()?.seq))
            .min()
    }

    /// The longest that Argo CD has taken to show a change unprompted, since the last call.
    pub fn take_lag(&mut self) -> Option<Duration> {
        self.lag.take()
    }

    /// Takes in a later state of the Application.
    pub fn see(&mut self, app: Arc<Application>, settings: &Refresh, now: Timestamp) {
        if app.uid != self.app.uid {
            *self = Self::new(app, now);
            return;
        }
        let old = std::mem::replace(&mut self.app, app);
        let (app, grace) = (&self.app, settings.grace.0);

        // Argo CD removes a request in the very write that answers it.
        let prompted = (self.in_flight.is_some() || old.refresh_requested()) && !app.refresh_requested();
        if self
            .in_flight
            .take_if(|version| *version != app.resource_version && !app.refresh_requested())
            .is_some()
        {
            self.traces
                .values_mut()
                .for_each(|trace| trace.answered(before(self.last_signal, grace)));
        }
        let mut traces: BTreeMap<_, _> = self
            .traces
            .iter_mut()
            .map(|(it, trace)| (digest(it.key()), trace))
            .collect();
        for flip in flips(&old, app, now, prompted) {
            if let Some(trace) = traces.get_mut(&flip.resource) {
                self.lag = self.lag.max(trace.see(&flip));
            }
            if self.flips.len() == MAX_FLIPS {
                self.flips.pop_front();
            }
            self.flips.push_back(flip);
        }

        // The entries of the sync's own writes are still on their way.
        if old.running().is_some() && app.running().is_none() {
            self.not_before = self.not_before.max(after(now, grace));
        }
        if successful_sync(app) != successful_sync(&old) {
            self.sync = successful_sync(app).map(|_| UnconfirmedSync { seen: now, signals: 0 });
        }
        if app.sync == SyncStatus::Synced {
            self.sync = None;
        }
        if app.sync == SyncStatus::Synced || app.revisions != old.revisions {
            self.sync_strikes = 0;
        }
    }

    /// Takes in a write, to one of the app's objects, that was or may have been stored.
    pub fn read(&mut self, entry: &Entry<impl JsonValue>, now: Timestamp) {
        // A spoke's clock may be ahead.
        let written = entry.time.min(now);
        if entry.writer == Some(Writer::ArgoCd) {
            if self
                .traces
                .get(&entry.object)
                .is_some_and(|trace| trace.last_write <= written)
            {
                self.traces.remove(&entry.object);
            }
            return;
        }
        let is_traced = self.traces.contains_key(&entry.object);
        if !is_traced && !entry.drift {
            return;
        }
        let object = if is_traced || self.make_room() {
            entry.object.clone()
        } else {
            ObjectRef::default()
        };
        let resource = digest(object.key());
        let trace = self.traces.entry(object).or_default();
        trace.note(entry, written, now);
        let lags = self
            .flips
            .iter()
            .filter(|flip| flip.resource == resource)
            .map(|flip| trace.see(flip));
        self.lag = lags.fold(self.lag, Option::max);
        self.writes_since_signal = self.writes_since_signal.saturating_add(trace.doubt.is_some().into());
    }

    fn make_room(&mut self) -> bool {
        if self.traces.len() >= MAX_TRACES {
            let idle = self.traces.iter().filter(|(_, trace)| trace.doubt.is_none());
            let Some((oldest, _)) = idle.min_by_key(|(_, trace)| trace.last_write) else {
                return false;
            };
            self.traces.remove(&oldest.clone());
        }
        true
    }

    pub fn step(&mut self, settings: &Refresh, now: Timestamp) -> Step {
        self.forget(settings.grace.0, now);
        let app = &self.app;
        let is_busy = self.in_flight.is_some() || app.refresh_requested() || app.running().is_some();
        if is_busy || app.comparison_error || !app.is_reconciled() {
            return Step::Rest;
        }
        let changes = self.traces.iter().filter_map(|(object, trace)| {
            Some((
                trace.due(settings.grace.0, self.last_signal)?,
                Reason::Change(object.clone()),
            ))
        });
        let sync = self
            .sync_due(settings.grace.0)
            .into_iter()
            .chain(self.heal_due())
            .map(|due| (due, Reason::Sync));
        let timer = self.timer_due(settings).map(|due| (due, Reason::Timer));
        let earliest = self.not_before.max(now);
        match changes
            .chain(sync)
            .chain(timer)
            .map(|(due, reason)| (due.max(earliest), reason))
            .min()
        {
            None => Step::Rest,
            Some((due, _)) if due > now => Step::WaitUntil(due),
            Some((_, reason)) => Step::Signal(reason),
        }
    }

    fn forget(&mut self, grace: Duration, now: Timestamp) {
        let app = &self.app;
        self.traces.retain(|object, trace| {
            let status = status_of(app, object);
            // Without a comparison, no resource has a status.
            let is_known = !app.comparison_error && after(trace.last_write, grace) <= now;
            trace.doubt.take_if(|doubt| {
                (is_known && !doubt.restores && status != SyncStatus::Synced)
                    || between(doubt.raised, now) > DOUBT_MEMORY
            });
            trace.doubt.is_some() || status == SyncStatus::OutOfSync || between(trace.last_write, now) < TRACE_MEMORY
        });
        if self
            .flips
            .back()
            .is_some_and(|flip| between(flip.seen, now) > FLIP_MEMORY)
        {
            self.flips = VecDeque::new();
        }
        if self.traces.is_empty() {
            self.writes_since_signal = 0;
        }
        if successful_sync(app).is_none_or(|(_, finished)| between(finished, now) > SYNC_MEMORY) {
            self.sync = None;
        }
    }

    fn sync_due(&self, grace: Duration) -> Option<Timestamp> {
        let sync = self.sync.as_ref().filter(|sync| sync.signals < MAX_SIGNALS_PER_SYNC)?;
        let (started, _) = successful_sync(&self.app)?;
        let pruned = self.app.state.as_ref()?.operation.sync.prune;
        let edited = |key| {
            self.traces
                .get(&ObjectRef::from(key))
                .is_some_and(|trace| trace.last_write >= started)
        };
        self.app
            .resources
            .out_of_sync()
            .find(|it| (pruned || !it.requires_pruning) && !edited(it.key))?;
        let grace = SYNC_GRACE
            .max(grace)
            .saturating_mul(2_u32.saturating_pow(self.sync_strikes));
        // What has only just gone OutOfSync may be an edit whose entry is still on its way.
        let last_flip = self
            .flips
            .iter()
            .rfind(|flip| flip.to == SyncStatus::OutOfSync)
            .map_or(sync.seen, |it| it.seen);
        Some(after(sync.seen.max(self.last_signal).max(last_flip), grace))
    }

    /// A self-heal that was put off is never taken up again by a release without timers.
    fn heal_due(&self) -> Option<Timestamp> {
        let (app, (started, finished)) = (&self.app, successful_sync(&self.app)?);
        let due = after(finished, SELF_HEAL_DELAY);
        let was_put_off = app.self_heals() && app.reconciled_at?.max(self.last_signal) < due;
        let is_drifted = |(object, trace): (_, &TrackedObject)| {
            trace.last_write >= started && status_of(app, object) == SyncStatus::OutOfSync
        };
        (app.may_lack_timers() && was_put_off && self.traces.iter().any(is_drifted)).then_some(due)
    }

    fn timer_due(&self, settings: &Refresh) -> Option<Timestamp> {
        let every = settings
            .every
            .filter(|every| self.app.multi_source && !every.0.is_zero())?;
        Some(after(self.app.reconciled_at?.max(self.last_signal), every.0))
    }

    /// The signal that [`Self::step`] asked for has been written. It stands for every write that is past its grace.
    pub fn signalled(&mut self, reason: &Reason, settings: &Refresh, now: Timestamp) {
        for doubt in self.traces.values_mut().filter_map(|trace| trace.doubt.as_mut()) {
            doubt.signalled = after(doubt.first_write, settings.grace.0) <= now;
        }
        if let (Reason::Sync, Some(sync)) = (reason, &mut self.sync) {
            sync.signals += 1;
            self.sync_strikes = self.sync_strikes.saturating_add(1);
        }
        self.in_flight = Some(self.app.resource_version.clone());
        self.pause(now);
    }

    /// The signal is not to be sent, and not to be asked for again.
    pub fn dismiss(&mut self, reason: &Reason, now: Timestamp) {
        match reason {
            Reason::Change(object) => {
                if let Some(trace) = self.traces.get_mut(object) {
                    trace.doubt = None;
                }
            }
            Reason::Sync => self.sync = None,
            Reason::Timer => {}
        }
        self.pause(now);
    }

    /// The signal could not be written.
    pub fn postpone(&mut self, until: Timestamp) {
        self.not_before = until;
    }

    fn pause(&mut self, now: Timestamp) {
        let writes = std::mem::take(&mut self.writes_since_signal).max(1);
        self.last_signal = now;
        self.not_before = after(now, PAUSE_PER_WRITE.saturating_mul(writes).min(MAX_PAUSE));
    }
}
