//! Whether one Application needs a refresh signal, from its states, its ledger entries and the time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::status_change::{StatusChange, digest};
use super::tracked_object::TrackedObject;
use crate::argocd::{Application, Listed, Phase, ResourceKey, SyncStatus, Writer};
use crate::config::Refresh;
use crate::entry::{Entry, JsonValue, ObjectRef};
use crate::time::{after, before, between};

/// Further objects are tracked as one, under an empty [`ObjectRef`].
const MAX_TRACKED_OBJECTS: usize = 32;
const MAX_STATUS_CHANGES: usize = 32;
/// Far longer than an entry takes to settle.
const STATUS_CHANGE_RETENTION: Duration = Duration::from_secs(30);
const OBJECT_RETENTION: Duration = Duration::from_mins(10);
/// An unnoticed change holds back the feed's cursor, so it is dropped after this long if its app takes no signal.
const UNNOTICED_RETENTION: Duration = Duration::from_hours(1);

/// The pause after a signal: this much for each write that it stood for, up to [`MAX_PAUSE`].
const PAUSE_PER_WRITE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(2);

pub const MAX_SIGNALS_PER_SYNC: u32 = 2;
/// What Argo CD gets for its own comparison after a sync. It doubles with each signal that changes nothing.
const SYNC_GRACE: Duration = Duration::from_secs(1);
/// Argo CD 2.6 starts no self-heal for five seconds after a sync. Its times are whole seconds.
const SELF_HEAL_DELAY: Duration = Duration::from_secs(6);
const SYNC_RETENTION: Duration = Duration::from_mins(5);

/// Why a signal is due, the most urgent first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// Argo CD does not show a write to this object. An empty reference stands for those past [`MAX_TRACKED_OBJECTS`].
    Change(ObjectRef),
    /// The app is OutOfSync after a successful sync, or Argo CD has dropped a self-heal.
    Sync,
    /// `refresh.every` has passed since the last comparison.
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
    objects: BTreeMap<ObjectRef, TrackedObject>,
    /// The recent ones, oldest first. Argo CD often shows a write, and even heals it, before its entry has settled.
    status_changes: VecDeque<StatusChange>,
    sync: Option<UnconfirmedSync>,
    /// Signals after syncs since the app was last Synced, or got a new revision.
    failed_sync_signals: u32,
    /// The resourceVersion that the unanswered signal replaced.
    in_flight: Option<String>,
    last_signal: Timestamp,
    writes_since_signal: u32,
    /// No signal is due before this time.
    not_before: Timestamp,
    /// See [`Self::take_lag`].
    lag: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct SyncTimes {
    started: Timestamp,
    finished: Timestamp,
}

/// The times of the last operation, if it was a real sync that succeeded and no other has been requested.
fn successful_sync(app: &Application) -> Option<SyncTimes> {
    let state = app.state.as_ref()?;
    if state.phase != Phase::Succeeded || state.operation.sync.dry_run || app.operation.is_some() {
        return None;
    }
    Some(SyncTimes {
        started: state.started_at?,
        finished: state.finished_at?,
    })
}

/// The status that the app gives an object, or the app's own for the empty reference that stands for many.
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
        let sync = if successful_sync(&app).is_some() && app.sync != SyncStatus::Synced {
            Some(UnconfirmedSync { seen: now, signals: 0 })
        } else {
            None
        };
        Self {
            app,
            objects: BTreeMap::new(),
            status_changes: VecDeque::new(),
            sync,
            failed_sync_signals: 0,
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
    pub fn oldest_unnoticed_seq(&self) -> Option<i64> {
        self.objects
            .values()
            .filter_map(|tracked| Some(tracked.unnoticed.as_ref()?.seq))
            .min()
    }

    /// The longest that Argo CD has taken to show a change unprompted, since the last call.
    pub fn take_lag(&mut self) -> Option<Duration> {
        self.lag.take()
    }

    /// Takes in a later state of the Application.
    pub fn see_application(&mut self, app: Arc<Application>, settings: &Refresh, now: Timestamp) {
        if app.uid != self.app.uid {
            *self = Self::new(app, now);
            return;
        }
        let old = std::mem::replace(&mut self.app, app);
        let grace = settings.grace.0;

        // Argo CD removes the refresh annotation in the same write that reports the refresh's result.
        let prompted = (self.in_flight.is_some() || old.refresh_requested()) && !self.app.refresh_requested();
        self.see_answer(grace);
        self.see_status_changes(&old, prompted, now);
        self.see_sync(&old, grace, now);
    }

    /// Ends the signal in flight, if the Application has been written since and no longer asks for a refresh.
    fn see_answer(&mut self, grace: Duration) {
        let is_rewritten = self
            .in_flight
            .as_ref()
            .is_some_and(|version| *version != self.app.resource_version);
        if is_rewritten && !self.app.refresh_requested() {
            self.in_flight = None;
            for tracked in self.objects.values_mut() {
                tracked.answered(before(self.last_signal, grace));
            }
        }
    }

    fn see_status_changes(&mut self, old: &Application, prompted: bool, now: Timestamp) {
        let mut by_digest: BTreeMap<_, _> = self
            .objects
            .iter_mut()
            .map(|(object, tracked)| (digest(object.key()), tracked))
            .collect();
        for change in StatusChange::between(old, &self.app, now, prompted) {
            if let Some(tracked) = by_digest.get_mut(&change.resource) {
                self.lag = self.lag.max(tracked.see_status_change(&change));
            }
            if self.status_changes.len() == MAX_STATUS_CHANGES {
                self.status_changes.pop_front();
            }
            self.status_changes.push_back(change);
        }
    }

    fn see_sync(&mut self, old: &Application, grace: Duration, now: Timestamp) {
        let app = &self.app;
        // A sync has just ended. The entries of its writes, which may make a signal needless, are still on their way.
        if old.running().is_some() && app.running().is_none() {
            self.not_before = self.not_before.max(after(now, grace));
        }
        if successful_sync(app) != successful_sync(old) {
            self.sync = successful_sync(app).map(|_| UnconfirmedSync { seen: now, signals: 0 });
        }
        if app.sync == SyncStatus::Synced {
            self.sync = None;
        }
        if app.sync == SyncStatus::Synced || app.revisions != old.revisions {
            self.failed_sync_signals = 0;
        }
    }

    /// Takes in a write, to one of the app's objects, that was or may have been stored.
    pub fn see_entry(&mut self, entry: &Entry<impl JsonValue>, now: Timestamp) {
        // A spoke's clock may be ahead.
        let written = entry.time.min(now);
        if entry.writer.is_some_and(Writer::sends_git) {
            // Argo CD's write has replaced what others wrote before it, so there is nothing left to notice.
            if self
                .objects
                .get(&entry.object)
                .is_some_and(|tracked| tracked.last_write <= written)
            {
                self.objects.remove(&entry.object);
            }
            return;
        }
        let is_tracked = self.objects.contains_key(&entry.object);
        if !is_tracked && !entry.drift {
            return;
        }
        let object = if is_tracked || self.make_room() {
            entry.object.clone()
        } else {
            ObjectRef::default()
        };
        let resource = digest(object.key());
        let tracked = self.objects.entry(object).or_default();
        tracked.see_write(entry, written, now);
        for change in self.status_changes.iter().filter(|change| change.resource == resource) {
            self.lag = self.lag.max(tracked.see_status_change(change));
        }
        if tracked.unnoticed.is_some() {
            self.writes_since_signal = self.writes_since_signal.saturating_add(1);
        }
    }

    /// When the table is full, drops the oldest object that has no unnoticed change. False if they all have one.
    fn make_room(&mut self) -> bool {
        if self.objects.len() >= MAX_TRACKED_OBJECTS {
            let idle = self.objects.iter().filter(|(_, tracked)| tracked.unnoticed.is_none());
            let Some((oldest, _)) = idle.min_by_key(|(_, tracked)| tracked.last_write) else {
                return false;
            };
            self.objects.remove(&oldest.clone());
        }
        true
    }

    /// What to do now. Of the signals that are due, it asks for the most urgent.
    pub fn step(&mut self, settings: &Refresh, now: Timestamp) -> Step {
        self.drop_expired(settings.grace.0, now);
        let app = &self.app;
        let is_busy = self.in_flight.is_some() || app.refresh_requested() || app.running().is_some();
        if is_busy || app.comparison_error || !app.is_reconciled() {
            return Step::Rest;
        }
        let changes = self.objects.iter().filter_map(|(object, tracked)| {
            Some((
                tracked.due(settings.grace.0, self.last_signal)?,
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

    fn drop_expired(&mut self, grace: Duration, now: Timestamp) {
        let app = &self.app;
        self.objects.retain(|object, tracked| {
            let status = status_of(app, object);
            // During a ComparisonError no resource has a status, and within the grace it may be an old one.
            let is_status_current = !app.comparison_error && after(tracked.last_write, grace) <= now;
            tracked.unnoticed.take_if(|unnoticed| {
                // A signal cannot show drift in an object that is OutOfSync already, or that the app does not list.
                let is_needless = is_status_current && !unnoticed.restores && status != SyncStatus::Synced;
                is_needless || between(unnoticed.read_at, now) > UNNOTICED_RETENTION
            });
            tracked.unnoticed.is_some()
                || status == SyncStatus::OutOfSync
                || between(tracked.last_write, now) < OBJECT_RETENTION
        });
        if self
            .status_changes
            .back()
            .is_some_and(|change| between(change.seen, now) > STATUS_CHANGE_RETENTION)
        {
            self.status_changes = VecDeque::new();
        }
        if self.objects.is_empty() {
            self.writes_since_signal = 0;
        }
        if successful_sync(app).is_none_or(|sync| between(sync.finished, now) > SYNC_RETENTION) {
            self.sync = None;
        }
    }

    /// When to signal for a successful sync that left OutOfSync a resource which it should have synced.
    fn sync_due(&self, grace: Duration) -> Option<Timestamp> {
        let sync = self.sync.as_ref().filter(|sync| sync.signals < MAX_SIGNALS_PER_SYNC)?;
        let started = successful_sync(&self.app)?.started;
        let pruned = self.app.state.as_ref()?.operation.sync.prune;
        let was_edited = |key: ResourceKey| {
            self.objects
                .get(&ObjectRef::from(key))
                .is_some_and(|tracked| tracked.last_write >= started)
        };
        let should_be_synced = |listed: Listed| (pruned || !listed.requires_pruning) && !was_edited(listed.key);
        if !self.app.resources.out_of_sync().any(should_be_synced) {
            return None;
        }
        let grace = SYNC_GRACE
            .max(grace)
            .saturating_mul(2_u32.saturating_pow(self.failed_sync_signals));
        // What has only just gone OutOfSync may be an edit whose entry is still on its way.
        let last_out_of_sync = self
            .status_changes
            .iter()
            .rfind(|change| change.to == SyncStatus::OutOfSync)
            .map_or(sync.seen, |change| change.seen);
        Some(after(sync.seen.max(self.last_signal).max(last_out_of_sync), grace))
    }

    /// When to signal for a self-heal that Argo CD put off, because the drift came within [`SELF_HEAL_DELAY`] of a
    /// sync. Releases 2.6.0 to 2.6.2 have no timer for a multi-source app, so they would never take it up again.
    fn heal_due(&self) -> Option<Timestamp> {
        let app = &self.app;
        let SyncTimes { started, finished } = successful_sync(app)?;
        let due = after(finished, SELF_HEAL_DELAY);
        let was_put_off = app.self_heals() && app.reconciled_at?.max(self.last_signal) < due;
        let is_drifted = |(object, tracked): (_, &TrackedObject)| {
            tracked.last_write >= started && status_of(app, object) == SyncStatus::OutOfSync
        };
        if app.may_lack_timers() && was_put_off && self.objects.iter().any(is_drifted) {
            Some(due)
        } else {
            None
        }
    }

    fn timer_due(&self, settings: &Refresh) -> Option<Timestamp> {
        let every = settings.every?.0;
        if !self.app.multi_source || every.is_zero() {
            return None;
        }
        Some(after(self.app.reconciled_at?.max(self.last_signal), every))
    }

    /// The signal that [`Self::step`] asked for has been written. It stands for every write that is past its grace.
    pub fn signalled(&mut self, reason: &Reason, settings: &Refresh, now: Timestamp) {
        for unnoticed in self
            .objects
            .values_mut()
            .filter_map(|tracked| tracked.unnoticed.as_mut())
        {
            unnoticed.signalled = after(unnoticed.first_write, settings.grace.0) <= now;
        }
        if let (Reason::Sync, Some(sync)) = (reason, &mut self.sync) {
            sync.signals += 1;
            self.failed_sync_signals = self.failed_sync_signals.saturating_add(1);
        }
        self.in_flight = Some(self.app.resource_version.clone());
        self.pause(now);
    }

    /// The signal is not to be sent, and not to be asked for again.
    pub fn dismiss(&mut self, reason: &Reason, now: Timestamp) {
        match reason {
            Reason::Change(object) => {
                if let Some(tracked) = self.objects.get_mut(object) {
                    tracked.unnoticed = None;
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
