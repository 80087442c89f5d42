//! The brake's reads and writes for one review. `cures::deletions` decides.
//!
//! It fails open: if the ledger cannot be read in time, or refuses a write, the deletion passes. An app that
//! goes so is counted afterwards, or the rest of its batch might fall under the limit.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::admission::{Decision, Request, Write};
use crate::argocd::Application;
use crate::clock;
use crate::cluster::application_path;
use crate::config::CureMode;
use crate::cures::deletions::approval::{self, Approval};
use crate::cures::deletions::attempt::{self, Attempt, Size};
use crate::cures::deletions::brake::{self, Note};
use crate::cures::deletions::hold::{Cause, State, WINDOW};
use crate::ledger::{self, RowChange, in_time};
use crate::metrics::{Counter, Labelled};
use crate::runtime::Context;

/// Argo CD stores a comparison just after it has started the sync that follows from it.
const LOOKS_AT_SNAPSHOT: u32 = 5;
const TIME_BETWEEN_LOOKS: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// Of the work that goes on after its review has been answered.
const MAX_TASKS: usize = 256;

#[derive(Clone)]
pub(super) struct Brake {
    context: Arc<Context>,
    tasks: Arc<Semaphore>,
    answers: Labelled<Counter, 1>,
}

impl Brake {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            answers: context.metrics.metric(
                "brake_answers",
                "Deletions that the brake judged, by result: passed, refused, or failed-open",
            ),
            tasks: Arc::new(Semaphore::new(MAX_TASKS)),
            context,
        }
    }

    /// The API server admits the write once its own timeout is over.
    fn deadline(&self) -> Instant {
        Instant::now() + self.context.config.registration.timeout.0.mul_f32(0.6)
    }

    /// Why this DELETE is refused, if it is.
    pub async fn refusal(&self, request: &Request<'_>) -> Option<String> {
        let deadline = self.deadline();
        let mut unchecked = Vec::new();
        for attempt in self.attempts(request, deadline).await {
            if attempt.is_observed {
                if !request.is_dry_run() {
                    self.observe(attempt);
                }
                continue;
            }
            let result = self.judge(&attempt, request.is_dry_run(), deadline).await;
            let label = match &result {
                Ok(None) => "passed",
                Ok(Some(_)) => "refused",
                Err(error) => {
                    tracing::warn!(%error, owner = %attempt.owner.id(), "the brake cannot count, so a deletion passes");
                    "failed-open"
                }
            };
            self.answers.get_or_create(&[("result", label)]).inc();
            match result {
                Ok(None) => {}
                Ok(Some(why)) => return Some(why),
                Err(_) => unchecked.push(attempt),
            }
        }
        for attempt in unchecked {
            if attempt.target.object.is_application() && !request.is_dry_run() {
                self.count_later(attempt);
            }
        }
        None
    }

    async fn attempts(&self, request: &Request<'_>, deadline: Instant) -> Vec<Attempt> {
        let config = self.context.current_config();
        let mut attempts = Vec::new();
        for look in 1..=LOOKS_AT_SNAPSHOT {
            let snapshot = self.context.snapshot.read();
            let Some(write) = Write::new(request, None, &snapshot, clock::now()) else {
                break;
            };
            let pruner = attempt::pruning_app(&write);
            let is_unsure =
                |app: &&Application| app.running().is_none() && config.brake_mode(&app.subject("")) == CureMode::On;
            let fetched = match pruner.filter(is_unsure) {
                Some(app) => self.get::<Application>(&application_path(&app.id), deadline).await,
                None => None,
            };
            attempts = attempt::attempts(&write, fetched.as_ref().or(pruner), &config);
            let is_unknown = |attempt: &Attempt| !attempt.is_observed && matches!(attempt.size, Size::Unknown { .. });
            if look == LOOKS_AT_SNAPSHOT
                || !attempts.iter().any(is_unknown)
                || Instant::now() + TIME_BETWEEN_LOOKS * 10 > deadline
            {
                break;
            }
            sleep(TIME_BETWEEN_LOOKS).await;
        }
        attempts
    }

    async fn get<T: serde::de::DeserializeOwned>(&self, path: &str, deadline: Instant) -> Option<T> {
        timeout_at(deadline, self.context.hub.get_as(path)).await.ok()?.ok()?
    }

    async fn judge(&self, attempt: &Attempt, is_dry_run: bool, deadline: Instant) -> ledger::Result<Option<String>> {
        if self.ends_a_namespace(attempt, deadline).await {
            return Ok(None);
        }
        let limits = self.context.current_config().cures.deletions;
        let standing = timeout_at(deadline, self.context.ledger.standing(attempt, limits.apps)).await;
        let standing = standing.map_err(|_| ledger::Error::Timeout)??;
        let verdict = brake::judge(attempt, &standing, limits, clock::now());
        if let Some(note) = verdict.note.filter(|_| !is_dry_run) {
            self.note(attempt, note, deadline).await?;
        }
        Ok(verdict.refusal)
    }

    /// Whether a terminating Namespace waits for the app whose cascade deletes this set.
    async fn ends_a_namespace(&self, attempt: &Attempt, deadline: Instant) -> bool {
        let app = attempt
            .deleter
            .app
            .as_ref()
            .and_then(|app| self.context.snapshot.app(app));
        let Some(app) = app.filter(|app| app.deleting && attempt.cause == Cause::SetDeletion) else {
            return false;
        };
        let namespace = self
            .get::<Value>(&format!("/api/v1/namespaces/{}", app.id.namespace()), deadline)
            .await;
        namespace.is_none_or(|namespace| namespace.pointer("/metadata/deletionTimestamp").is_some())
    }

    /// A write that is only slow goes on after the answer, so a busy ledger loses no object.
    async fn note(&self, attempt: &Attempt, note: Note, deadline: Instant) -> ledger::Result<()> {
        let Ok(permit) = self.tasks.clone().try_acquire_owned() else {
            return Ok(());
        };
        let ledger = self.context.ledger.clone();
        let attempt = attempt.clone();
        let task = tokio::spawn(async move {
            let _permit = permit;
            in_time(ledger.note_deletion(&attempt, note, clock::now())).await
        });
        match timeout_at(deadline, task).await {
            Ok(Ok(result)) => result,
            _ => Ok(()),
        }
    }

    /// Notes an app that has gone unchecked, if the ledger is back while that still counts.
    fn count_later(&self, attempt: Attempt) {
        let Ok(permit) = self.tasks.clone().try_acquire_owned() else {
            return;
        };
        let ledger = self.context.ledger.clone();
        let deleted = clock::now();
        tokio::spawn(timeout(WINDOW, async move {
            let _permit = permit;
            let note = Note::Own(State::Unchecked);
            while in_time(ledger.note_deletion(&attempt, note, deleted)).await.is_err() {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }));
    }

    /// No answer waits for this.
    fn observe(&self, attempt: Attempt) {
        let Ok(permit) = self.tasks.clone().try_acquire_owned() else {
            return;
        };
        let context = self.context.clone();
        tokio::spawn(async move {
            // Each of a generator's deletions must find those before it.
            static IN_TURN: Semaphore = Semaphore::const_new(1);
            let _permits = (permit, IN_TURN.acquire().await);
            let limits = context.current_config().cures.deletions;
            let work = async {
                let standing = context.ledger.standing(&attempt, limits.apps).await?;
                match brake::judge(&attempt, &standing, limits, clock::now()).note {
                    Some(note) => context.ledger.note_deletion(&attempt, note, clock::now()).await,
                    None => Ok(()),
                }
            };
            if let Err(error) = in_time(work).await {
                tracing::debug!(%error, "cannot count a deletion");
            }
        });
    }

    /// Carries out the approval that this write asks for, if it asks for one.
    pub async fn approve(&self, request: &Request<'_>, decision: &mut Decision) {
        let snapshot = self.context.snapshot.read();
        let Some(write) = Write::new(request, None, &snapshot, clock::now()) else {
            return;
        };
        let result = match Approval::of(&write) {
            None => return,
            Some(Err(warning)) => Err(warning),
            Some(Ok(approval)) => timeout_at(self.deadline(), self.mark_approved(&write, &approval, decision))
                .await
                .unwrap_or_else(|_| Err(approval::dropped(&ledger::Error::Timeout.to_string()))),
        };
        decision.warnings.extend(result.err());
    }

    async fn mark_approved(
        &self,
        write: &Write<'_>,
        approval: &Approval,
        decision: &mut Decision,
    ) -> Result<(), String> {
        let ledger = &self.context.ledger;
        let failed = |error: ledger::Error| approval::dropped(&error.to_string());
        let holds = approval.choose(ledger.holds(&write.subject.meta.uid).await.map_err(failed)?, write.now)?;
        for hold in holds.iter().filter(|_| !write.request.is_dry_run()) {
            ledger
                .change_deletions(hold, &hold.held(), RowChange::Approve(write.now))
                .await
                .map_err(failed)?;
            decision.entries.push(approval.entry(write, hold));
        }
        Ok(())
    }
}
