//! Frees automated syncs that are stuck on what was true at their first attempt. See `docs/rescue.md`.
//!
//! `plan`, `waiting` and `failed` decide, and this loop does the I/O.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::signal::{Signals, is_outdated, pause_after, result_label, sleep_until};
use crate::argocd::{AppId, Application};
use crate::cluster::{ApiError, ApiResult, Patch, application_path};
use crate::config::{Cure, CureMode};
use crate::cures::rescue::case::Case;
use crate::cures::rescue::failed::{MAX_REARMS, Presence};
use crate::cures::rescue::plan::{Kind, Rescue, Stage, Step};
use crate::cures::rescue::{failed, plan, waiting};
use crate::entry::{Action, Entry};
use crate::metrics::{Counter, Labelled};
use crate::runtime::{Context, DueQueue, RateLimit};
use crate::time::after;

const LOOKS_PER_SECOND: NonZeroU16 = NonZeroU16::new(20).unwrap();
/// After a look at an app. It folds a burst of status updates into one look.
const PAUSE: Duration = Duration::from_millis(200);
const AFTER_LEDGER_FAILURE: Duration = Duration::from_secs(5);
/// Each look at a failed sync reads at most this many namespaces, and infers the rest.
const MAX_NAMESPACE_READS: usize = 10;

pub async fn run(context: Arc<Context>) {
    let mut changes = context.snapshot.app_changes();
    let mut rescuer = Rescuer::new(&context);
    rescuer.notice_all();
    loop {
        tokio::select! {
            change = changes.recv() => match change {
                Ok(app) => rescuer.notice(&app),
                Err(_) => rescuer.notice_all(),
            },
            () = sleep_until(rescuer.next_look()) => rescuer.look_at_next().await,
        }
    }
}

/// What is kept about an app whose sync has failed. Losing it costs a refresh or a repeated observation.
#[derive(Default)]
struct Memory {
    not_before: Timestamp,
    refreshed: Timestamp,
    /// The counter that was charged for a re-arm whose write then failed.
    paid: Option<String>,
    /// What `observe` last recorded.
    observed: String,
}

struct Rescuer<'c> {
    context: &'c Context,
    agenda: DueQueue<Timestamp>,
    memories: HashMap<AppId, Memory>,
    looks: RateLimit,
    refreshes: RateLimit,
    signals: Signals<'c>,
    counts: Labelled<Counter, 2>,
}

impl<'c> Rescuer<'c> {
    fn new(context: &'c Context) -> Self {
        Self {
            context,
            agenda: DueQueue::default(),
            memories: HashMap::new(),
            looks: RateLimit::per_second(LOOKS_PER_SECOND),
            refreshes: RateLimit::per_second(context.config.refresh.rate),
            signals: Signals::new(context),
            counts: context
                .metrics
                .metric("rescues", "Rescues of automated syncs, by kind and result"),
        }
    }

    fn mode(&self, app: &Application) -> CureMode {
        self.context.config.mode(Cure::Rescue, &app.subject(""))
    }

    fn triage(&self, app: &Application, now: Timestamp) -> Result<Stage, Step> {
        if self.mode(app) == CureMode::Off {
            return Err(Step::Rest);
        }
        plan::triage(app, self.context.snapshot.read().project_of(app).as_deref(), now)
    }

    /// Puts the app on the agenda if it may need a rescue.
    fn notice(&mut self, id: &AppId) {
        let (app, now) = (self.context.snapshot.app(id), Timestamp::now());
        let due = match app.as_ref().map(|app| self.triage(app, now)) {
            Some(Ok(_)) => {
                let due = self.memories.get(id).map_or(now, |memory| memory.not_before.max(now));
                // An app that keeps changing keeps its place in the queue.
                self.agenda.get(id).into_iter().chain([due]).min()
            }
            Some(Err(Step::WaitUntil(due))) => Some(due),
            _ => None,
        };
        self.agenda.set(id, due);
        if !app.is_some_and(|app| plan::is_troubled(&app)) {
            self.memories.remove(id);
        }
    }

    fn notice_all(&mut self) {
        let mut apps: Vec<_> = self
            .context
            .snapshot
            .read()
            .apps
            .iter()
            .map(|app| app.id.clone())
            .collect();
        apps.extend(self.memories.keys().cloned());
        for app in &apps {
            self.notice(app);
        }
    }

    fn next_look(&self) -> Option<Timestamp> {
        self.agenda.first().map(|due| due.max(self.looks.next()))
    }

    async fn look_at_next(&mut self) {
        let now = Timestamp::now();
        let Some(id) = self.agenda.pop_if(|due| due <= now) else {
            return;
        };
        if self
            .context
            .snapshot
            .app(&id)
            .is_none_or(|app| self.triage(&app, now).is_err())
        {
            return self.notice(&id);
        }
        self.looks.take_turn(now);
        let mut memory = self.memories.remove(&id).unwrap_or_default();
        let again = self.look(&id, &mut memory).await.unwrap_or_else(|error| {
            if !is_outdated(&error) {
                tracing::warn!(%error, app = %id, "cannot rescue a sync");
            }
            Some(after(Timestamp::now(), pause_after(&error)))
        });
        self.agenda.set(&id, again);
        self.memories.insert(
            id,
            Memory {
                not_before: after(Timestamp::now(), PAUSE),
                ..memory
            },
        );
    }

    /// Takes one step, and says when to look again even if the app does not change.
    async fn look(&mut self, id: &AppId, memory: &mut Memory) -> ApiResult<Option<Timestamp>> {
        let path = application_path(id);
        let Some(text) = self.context.hub.get(&path).await? else {
            return Ok(None);
        };
        let case = Case::read(&text).ok_or(ApiError::Unreadable(path))?;
        let (app, now) = (&case.app, Timestamp::now());
        let step = match self.triage(app, now) {
            Ok(Stage::BetweenRetries { started, failed }) => {
                waiting::step(&case, started, failed, memory.refreshed, now)
            }
            Ok(Stage::AfterLastRetry { failed }) => failed::step(&case, failed, &self.namespaces(&case).await, now),
            Err(step) => step,
        };
        let observes = self.mode(app) == CureMode::Observe;
        match step {
            Step::Rest => Ok(None),
            Step::WaitUntil(due) => Ok(Some(due)),
            Step::Refresh if observes => {
                memory.refreshed = now;
                Ok(Some(now))
            }
            Step::Refresh if self.refreshes.next() > now => Ok(Some(self.refreshes.next().max(after(now, PAUSE)))),
            Step::Refresh => {
                self.refreshes.take_turn(now);
                self.signals
                    .send(app, "retry", "a failed sync is about to be retried")
                    .await?;
                memory.refreshed = now;
                Ok(None)
            }
            Step::Write(rescue) if observes => {
                if memory.observed != rescue.account {
                    self.count(rescue.kind, "observed");
                    self.record(app, &rescue, true).await;
                    memory.observed = rescue.account;
                }
                Ok(None)
            }
            Step::Write(rescue) => self.write(app, &rescue, memory).await,
        }
    }

    async fn namespaces<'a>(&self, case: &'a Case) -> BTreeMap<&'a str, Presence> {
        let is_readable = case.app.deploys_here(&self.context.config);
        let mut presences = BTreeMap::new();
        for (index, name) in case.refusing_namespaces().into_keys().enumerate() {
            let read = if is_readable && index < MAX_NAMESPACE_READS {
                self.read_namespace(name).await
            } else {
                None
            };
            let inferred = || failed::infer_presence(name, &case.app, &self.context.snapshot.read().apps);
            presences.insert(name, read.unwrap_or_else(inferred));
        }
        presences
    }

    async fn read_namespace(&self, name: &str) -> Option<Presence> {
        Some(
            match self
                .context
                .local
                .get_as::<Value>(&format!("/api/v1/namespaces/{name}"))
                .await
                .ok()?
            {
                None => Presence::Absent,
                Some(namespace) if namespace.pointer("/metadata/deletionTimestamp").is_some() => Presence::Unready,
                Some(_) => Presence::Active,
            },
        )
    }

    async fn write(&self, app: &Application, rescue: &Rescue, memory: &mut Memory) -> ApiResult<Option<Timestamp>> {
        // A re-arm is counted before it is written: a crash between the two must not raise the cap.
        let counter = (rescue.kind == Kind::Rearm).then(|| format!("rearm {} {}", app.uid, app.revisions.join(",")));
        if let Some(counter) = counter.filter(|counter| memory.paid.as_ref() != Some(counter)) {
            match self
                .context
                .ledger
                .count_up(&counter, MAX_REARMS, Timestamp::now())
                .await
            {
                Ok(true) => memory.paid = Some(counter),
                Ok(false) => {
                    self.count(rescue.kind, "capped");
                    return Ok(None);
                }
                Err(error) => {
                    tracing::warn!(%error, app = %app.id, "cannot count a re-arm, so it has to wait");
                    return Ok(Some(after(Timestamp::now(), AFTER_LEDGER_FAILURE)));
                }
            }
        }
        let written = self
            .context
            .hub
            .patch(&application_path(&app.id), Patch::Json, &rescue.patch)
            .await;
        self.count(rescue.kind, result_label(&written, "written"));
        // Without a refusal, the write may have been stored.
        if !matches!(written, Err(ApiError::Refused { code: 400..500, .. })) {
            memory.paid = None;
        }
        written?;
        self.record(app, rescue, false).await;
        Ok(None)
    }

    fn count(&self, kind: Kind, result: &'static str) {
        self.counts
            .get_or_create(&[("kind", kind.label()), ("result", result)])
            .inc();
    }

    async fn record(&self, app: &Application, rescue: &Rescue, observed: bool) {
        let message = format!(
            "{} the sync: {}",
            if observed { "Would have rescued" } else { "Rescued" },
            rescue.account
        );
        tracing::info!(app = %app.id, "{message}");
        let entry = Entry::own(Action::Rescue, &self.context.config.cluster, Timestamp::now(), message);
        self.context
            .recorder
            .record([Entry {
                observed,
                ..entry.about_app(&app.id)
            }])
            .await;
    }
}
