//! Frees automated syncs that are stuck. See `docs/rescue.md`.
//!
//! `cures::rescue` decides. This loop keeps the schedule and writes, and `stages` reads what each decision needs.

mod stages;

use std::collections::HashMap;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use self::stages::Look;
use super::app_writes::{self, is_outdated, pause_after, result_label};
use super::signal::Signals;
use crate::argocd::{AppId, Application};
use crate::clock;
use crate::cluster::{ApiError, ApiResult, Patch, application_path};
use crate::config::{Cure, CureMode};
use crate::cures::rescue::behind::Behind;
use crate::cures::rescue::plan::{Rescue, RescueKind, Stage, Step};
use crate::cures::rescue::stalled::Wait;
use crate::cures::rescue::stuck_sync::StuckSync;
use crate::cures::rescue::{plan, waiting};
use crate::entry::Action;
use crate::metrics::{Counter, Labelled};
use crate::runtime::{Context, DueQueue, RateLimit, sleep_until};
use crate::time::after;

const LOOKS_PER_SECOND: NonZeroU16 = NonZeroU16::new(20).unwrap();
/// After a look at an app. It folds a burst of status updates into one look.
const PAUSE_AFTER_LOOK: Duration = Duration::from_millis(200);
const PAUSE_AFTER_LEDGER_FAILURE: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    let mut changes = context.snapshot.app_changes();
    let mut configs = context.snapshot.config_changes();
    let mut rescuer = Rescuer::new(&context);
    rescuer.schedule_all();
    loop {
        tokio::select! {
            change = changes.recv() => match change {
                Ok(app) => rescuer.schedule(&app),
                Err(_) => rescuer.schedule_all(),
            },
            Ok(()) = configs.changed() => rescuer.schedule_all(),
            () = sleep_until(rescuer.next_look()) => rescuer.look_at_next().await,
        }
    }
}

/// What is kept about an app whose sync is unfinished. Losing it costs a refresh, a wait or a repeated observation.
#[derive(Default)]
struct RescueState {
    /// The earliest time for the next look.
    not_before: Timestamp,
    /// When a refresh was last asked for, ahead of a retry.
    refreshed: Timestamp,
    /// The ledger's counter, if it was raised for a rescue whose write was then refused. The next try is not counted.
    counted: Option<String>,
    /// What `observe` last recorded, and for which revisions.
    observed: String,
    wait: Wait,
}

struct Rescuer<'c> {
    context: &'c Context,
    queue: DueQueue<Timestamp>,
    states: HashMap<AppId, RescueState>,
    behind: HashMap<AppId, Behind>,
    look_limit: RateLimit,
    refresh_limit: RateLimit,
    signals: Signals<'c>,
    counts: Labelled<Counter, 2>,
}

impl<'c> Rescuer<'c> {
    fn new(context: &'c Context) -> Self {
        Self {
            context,
            queue: DueQueue::default(),
            states: HashMap::new(),
            behind: HashMap::new(),
            look_limit: RateLimit::per_second(LOOKS_PER_SECOND),
            refresh_limit: RateLimit::per_second(context.config.refresh.rate),
            signals: Signals::new(context),
            counts: context
                .metrics
                .metric("rescues", "Rescues of automated syncs, by kind and result"),
        }
    }

    fn mode(&self, app: &Application) -> CureMode {
        self.context.current_config().mode(Cure::Rescue, &app.subject(""))
    }

    fn stage_to_rescue(&self, app: &Application, now: Timestamp) -> Result<Stage, Step> {
        if self.mode(app) == CureMode::Off {
            return Err(Step::Rest);
        }
        let behind = self.behind.get(&app.id).copied();
        plan::stage_to_rescue(
            app,
            behind,
            self.context.snapshot.read().project_of(app).as_deref(),
            now,
        )
    }

    /// Puts the app in the queue if it may need a rescue.
    fn schedule(&mut self, id: &AppId) {
        let app = self.context.snapshot.app(id);
        let now = clock::now();
        let earlier = self.behind.remove(id);
        if let Some(behind) = app.as_ref().and_then(|app| Behind::track(earlier, app, now)) {
            self.behind.insert(id.clone(), behind);
        }
        let due = match app.as_ref().map(|app| self.stage_to_rescue(app, now)) {
            Some(Ok(_)) => {
                let due = self.states.get(id).map_or(now, |state| state.not_before.max(now));
                // An app that changes again while it waits keeps its place, or a busy one would never get its turn.
                Some(self.queue.get(id).map_or(due, |queued| queued.min(due)))
            }
            Some(Err(Step::WaitUntil(due))) => Some(due),
            _ => None,
        };
        self.queue.set(id, due);
        if !app.is_some_and(|app| plan::is_unfinished(&app)) {
            self.states.remove(id);
        }
    }

    fn schedule_all(&mut self) {
        let mut apps = self.context.snapshot.app_ids();
        apps.extend(self.states.keys().chain(self.behind.keys()).cloned());
        for app in &apps {
            self.schedule(app);
        }
    }

    fn next_look(&self) -> Option<Timestamp> {
        self.queue.first().map(|due| due.max(self.look_limit.next()))
    }

    async fn look_at_next(&mut self) {
        let now = clock::now();
        let Some(id) = self.queue.pop_if(|due| due <= now) else {
            return;
        };
        if self
            .context
            .snapshot
            .app(&id)
            .is_none_or(|app| self.stage_to_rescue(&app, now).is_err())
        {
            return self.schedule(&id);
        }
        self.look_limit.take_turn(now);
        let mut state = self.states.remove(&id).unwrap_or_default();
        let again = self.look(&id, &mut state).await.unwrap_or_else(|error| {
            if !is_outdated(&error) {
                tracing::warn!(%error, app = %id, "cannot rescue a sync");
            }
            Some(after(clock::now(), pause_after(&error)))
        });
        self.queue.set(&id, again);
        state.not_before = after(clock::now(), PAUSE_AFTER_LOOK);
        self.states.insert(id, state);
    }

    /// Takes one step, and says when to look again even if the app does not change.
    async fn look(&mut self, id: &AppId, state: &mut RescueState) -> ApiResult<Option<Timestamp>> {
        let path = application_path(id);
        let Some(text) = self.context.hub.get(&path).await? else {
            return Ok(None);
        };
        let stuck = StuckSync::read(&text).ok_or(ApiError::Unreadable(path))?;
        let app = &stuck.app;
        let now = clock::now();
        let stage = self.stage_to_rescue(app, now);
        let look = Look {
            context: self.context,
            stuck: &stuck,
            now,
        };
        let step = match stage.clone() {
            Ok(Stage::Waiting { started }) => look.at_wait(started, &mut state.wait).await,
            Ok(Stage::BetweenRetries { started, failed }) => {
                Ok(waiting::step(&stuck, started, failed, state.refreshed, now))
            }
            Ok(Stage::EndedBehindGit { behind, finished }) => look.at_end(behind, finished).await,
            Ok(Stage::AfterLastRetry { failed }) => look.at_failure(failed).await,
            Err(step) => Ok(step),
        };
        let step = step.unwrap_or_else(|error| {
            tracing::warn!(%error, app = %id, "cannot read the ledger, so a rescue has to wait");
            Step::WaitUntil(after(now, PAUSE_AFTER_LEDGER_FAILURE))
        });
        if matches!(stage, Ok(Stage::EndedBehindGit { .. })) && step == Step::Rest {
            // No commit was skipped, but the operation may still have failed for a cause that has a rescue.
            self.behind.remove(id);
            return Ok(Some(now));
        }
        let observes = self.mode(app) == CureMode::Observe;
        match step {
            Step::Rest => Ok(None),
            Step::WaitUntil(due) => Ok(Some(due)),
            Step::Capped(kind) => {
                self.count(kind, "capped");
                Ok(None)
            }
            Step::Refresh if observes => {
                state.refreshed = now;
                Ok(Some(now))
            }
            Step::Refresh if self.refresh_limit.next() > now => {
                Ok(Some(self.refresh_limit.next().max(after(now, PAUSE_AFTER_LOOK))))
            }
            Step::Refresh => {
                self.refresh_limit.take_turn(now);
                self.signals
                    .send(app, "retry", "a failed sync is about to be retried")
                    .await?;
                state.refreshed = now;
                Ok(None)
            }
            Step::Write(rescue) if observes => {
                // A stall's description has the time waited, which grows.
                let what = if rescue.kind == RescueKind::Stall {
                    ""
                } else {
                    &rescue.description
                };
                let observed = format!("{} {what}", app.revisions.join(","));
                if state.observed != observed {
                    self.count(rescue.kind, "observed");
                    self.record(app, &rescue, true).await;
                    state.observed = observed;
                }
                if rescue.kind == RescueKind::Commit {
                    self.behind.remove(id);
                }
                Ok(None)
            }
            Step::Write(rescue) => self.write(app, &rescue, state).await,
        }
    }

    async fn write(
        &mut self,
        app: &Application,
        rescue: &Rescue,
        state: &mut RescueState,
    ) -> ApiResult<Option<Timestamp>> {
        // It is counted before it is written: a crash between the two must not raise the cap.
        if let Some(counter) = &rescue.counter
            && state.counted.as_ref() != Some(&counter.name)
        {
            let ledger = &self.context.ledger;
            match ledger.count_up(&counter.name, counter.limit, clock::now()).await {
                Ok(true) => state.counted = Some(counter.name.clone()),
                Ok(false) => {
                    self.count(rescue.kind, "capped");
                    return Ok(None);
                }
                Err(error) => {
                    tracing::warn!(%error, app = %app.id, "cannot count a rescue, so it has to wait");
                    return Ok(Some(after(clock::now(), PAUSE_AFTER_LEDGER_FAILURE)));
                }
            }
        }
        let written = self
            .context
            .hub
            .patch(&application_path(&app.id), Patch::Json, &rescue.patch)
            .await;
        self.count(rescue.kind, result_label(&written, "written"));
        // After anything but a 4xx the write may have been stored, so another try has to be counted.
        if !matches!(written, Err(ApiError::Refused { code: 400..500, .. })) {
            state.counted = None;
        }
        written?;
        match (rescue.kind, app.state.as_ref().and_then(|state| state.started_at)) {
            (RescueKind::Stall, Some(started)) => {
                self.behind.insert(
                    app.id.clone(),
                    Behind {
                        started,
                        is_overtaken: true,
                    },
                );
            }
            (RescueKind::Commit, _) => drop(self.behind.remove(&app.id)),
            _ => {}
        }
        self.record(app, rescue, false).await;
        Ok(None)
    }

    fn count(&self, kind: RescueKind, result: &'static str) {
        self.counts
            .get_or_create(&[("kind", kind.label()), ("result", result)])
            .inc();
    }

    async fn record(&self, app: &Application, rescue: &Rescue, observed: bool) {
        let message = format!(
            "{} the sync: {}",
            if observed { "Would have rescued" } else { "Rescued" },
            rescue.description
        );
        tracing::info!(app = %app.id, "{message}");
        app_writes::record(self.context, Action::Rescue, &app.id, message, observed).await;
    }
}
