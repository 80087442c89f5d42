//! Frees automated syncs that are stuck on what was true at their first attempt. See `docs/rescue.md`.
//!
//! `plan`, `waiting` and `failed` decide, and this loop does the I/O.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::app_writes::{self, is_outdated, pause_after, result_label};
use super::signal::Signals;
use crate::argocd::{AppId, Application};
use crate::cluster::{ApiError, ApiResult, Patch, application_path};
use crate::config::{Cure, CureMode};
use crate::cures::rescue::failed::{MAX_REARMS, NamespaceState};
use crate::cures::rescue::plan::{Rescue, RescueKind, Stage, Step};
use crate::cures::rescue::stuck_sync::StuckSync;
use crate::cures::rescue::{failed, plan, waiting};
use crate::entry::Action;
use crate::metrics::{Counter, Labelled};
use crate::runtime::{Context, DueQueue, RateLimit, sleep_until};
use crate::time::after;

const LOOKS_PER_SECOND: NonZeroU16 = NonZeroU16::new(20).unwrap();
/// After a look at an app. It folds a burst of status updates into one look.
const PAUSE_AFTER_LOOK: Duration = Duration::from_millis(200);
const PAUSE_AFTER_LEDGER_FAILURE: Duration = Duration::from_secs(5);
/// Each look at a failed sync reads at most this many namespaces, and infers the rest.
const MAX_NAMESPACE_READS: usize = 10;

pub async fn run(context: Arc<Context>) {
    let mut changes = context.snapshot.app_changes();
    let mut rescuer = Rescuer::new(&context);
    rescuer.schedule_all();
    loop {
        tokio::select! {
            change = changes.recv() => match change {
                Ok(app) => rescuer.schedule(&app),
                Err(_) => rescuer.schedule_all(),
            },
            () = sleep_until(rescuer.next_look()) => rescuer.look_at_next().await,
        }
    }
}

/// What is kept about an app whose sync has failed. Losing it costs a refresh or a repeated observation.
#[derive(Default)]
struct RescueState {
    /// The earliest time for the next look.
    not_before: Timestamp,
    /// When a refresh was last asked for, ahead of a retry.
    refreshed: Timestamp,
    /// The ledger's counter, if it was raised for a re-arm whose write was then refused. The next try is not counted.
    counted: Option<String>,
    /// What `observe` last recorded.
    observed: String,
}

struct Rescuer<'c> {
    context: &'c Context,
    queue: DueQueue<Timestamp>,
    states: HashMap<AppId, RescueState>,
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
        plan::stage_to_rescue(app, self.context.snapshot.read().project_of(app).as_deref(), now)
    }

    /// Puts the app in the queue if it may need a rescue.
    fn schedule(&mut self, id: &AppId) {
        let app = self.context.snapshot.app(id);
        let now = Timestamp::now();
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
        if !app.is_some_and(|app| plan::is_failing(&app)) {
            self.states.remove(id);
        }
    }

    fn schedule_all(&mut self) {
        let mut apps = self.context.snapshot.app_ids();
        apps.extend(self.states.keys().cloned());
        for app in &apps {
            self.schedule(app);
        }
    }

    fn next_look(&self) -> Option<Timestamp> {
        self.queue.first().map(|due| due.max(self.look_limit.next()))
    }

    async fn look_at_next(&mut self) {
        let now = Timestamp::now();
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
            Some(after(Timestamp::now(), pause_after(&error)))
        });
        self.queue.set(&id, again);
        state.not_before = after(Timestamp::now(), PAUSE_AFTER_LOOK);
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
        let now = Timestamp::now();
        let step = match self.stage_to_rescue(app, now) {
            Ok(Stage::BetweenRetries { started, failed }) => {
                waiting::step(&stuck, started, failed, state.refreshed, now)
            }
            Ok(Stage::AfterLastRetry { failed }) => failed::step(&stuck, failed, &self.namespaces(&stuck).await, now),
            Err(step) => step,
        };
        let observes = self.mode(app) == CureMode::Observe;
        match step {
            Step::Rest => Ok(None),
            Step::WaitUntil(due) => Ok(Some(due)),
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
                if state.observed != rescue.description {
                    self.count(rescue.kind, "observed");
                    self.record(app, &rescue, true).await;
                    state.observed = rescue.description;
                }
                Ok(None)
            }
            Step::Write(rescue) => self.write(app, &rescue, state).await,
        }
    }

    async fn namespaces<'a>(&self, stuck: &'a StuckSync) -> BTreeMap<&'a str, NamespaceState> {
        let is_readable = stuck.app.deploys_here(&self.context.config);
        let mut states = BTreeMap::new();
        for (index, name) in stuck.failed_namespaces().into_keys().enumerate() {
            let read = if is_readable && index < MAX_NAMESPACE_READS {
                self.read_namespace(name).await
            } else {
                None
            };
            let inferred = || failed::infer_namespace_state(name, &stuck.app, &self.context.snapshot.read().apps);
            states.insert(name, read.unwrap_or_else(inferred));
        }
        states
    }

    async fn read_namespace(&self, name: &str) -> Option<NamespaceState> {
        let path = format!("/api/v1/namespaces/{name}");
        let namespace = self.context.local.get_as::<Value>(&path).await.ok()?;
        Some(match namespace {
            None => NamespaceState::Absent,
            Some(namespace) if namespace.pointer("/metadata/deletionTimestamp").is_some() => NamespaceState::Unready,
            Some(_) => NamespaceState::Active,
        })
    }

    async fn write(&self, app: &Application, rescue: &Rescue, state: &mut RescueState) -> ApiResult<Option<Timestamp>> {
        // A re-arm is counted before it is written: a crash between the two must not raise the cap.
        if let Some(counter) = rearm_counter(app, rescue)
            && state.counted.as_ref() != Some(&counter)
        {
            match self
                .context
                .ledger
                .count_up(&counter, MAX_REARMS, Timestamp::now())
                .await
            {
                Ok(true) => state.counted = Some(counter),
                Ok(false) => {
                    self.count(rescue.kind, "capped");
                    return Ok(None);
                }
                Err(error) => {
                    tracing::warn!(%error, app = %app.id, "cannot count a re-arm, so it has to wait");
                    return Ok(Some(after(Timestamp::now(), PAUSE_AFTER_LEDGER_FAILURE)));
                }
            }
        }
        let written = self
            .context
            .hub
            .patch(&application_path(&app.id), Patch::Json, &rescue.patch)
            .await;
        self.count(rescue.kind, result_label(&written, "written"));
        // After anything but a 4xx the write may have been stored, so another re-arm has to be counted.
        if !matches!(written, Err(ApiError::Refused { code: 400..500, .. })) {
            state.counted = None;
        }
        written?;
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

/// For a re-arm, the name of the ledger's counter of those for the app's present revision.
fn rearm_counter(app: &Application, rescue: &Rescue) -> Option<String> {
    match rescue.kind {
        RescueKind::Rearm => Some(format!("rearm {} {}", app.uid, app.revisions.join(","))),
        RescueKind::Revision | RescueKind::Filter => None,
    }
}
