//! Why an app's sync is stuck or has failed, and what rescue will do about it, in words.
//!
//! It never quotes Argo CD's messages, since they can hold a Secret's value.

use jiff::{SignedDuration, Timestamp};

use super::plan::{abbreviate, list_first_few};
use super::refused::{self, DELAYS};
use super::results::{Refusal, ResourceResult};
use super::stuck_sync::{NamespaceRefusal, StuckSync};
use super::{failed, stalled};
use crate::argocd::{OperationState, Phase, Project, SyncStatus};
use crate::config::{CureMode, RescueSettings};
use crate::cures::unlock::Unlock;
use crate::entry::summary;
use crate::time::after;

/// What rescue goes by, beside the Application.
pub struct Outlook<'a> {
    pub stuck: &'a StuckSync,
    pub mode: CureMode,
    pub settings: RescueSettings,
    pub project: Option<&'a Project>,
    pub has_argocd_api: bool,
    pub counts: Counts,
    pub now: Timestamp,
}

/// The values of the ledger's counters.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub terminations: u32,
    pub rearms: u32,
    pub rearms_after_refusal: u32,
}

impl Outlook<'_> {
    /// None unless the sync waits or has failed.
    pub fn describe(&self) -> Option<String> {
        let state = self.stuck.app.state.as_deref()?;
        let revision = abbreviate(state.operation.sync.revisions());
        let sync = if revision.is_empty() {
            "The sync".into()
        } else {
            format!("The sync of {revision}")
        };
        let (what, rescue) = match (state.phase, state.finished_at) {
            (Phase::Running, None) if state.is_waiting => (self.wait(), self.about_wait()),
            (Phase::Running, Some(failed)) => (self.retry(failed), self.about_retry()),
            (Phase::Failed | Phase::Error, _) if self.stuck.was_terminated() => (
                "was terminated".into(),
                "Rescue leaves it so. A commit or a sync starts a new one.".into(),
            ),
            (Phase::Failed | Phase::Error, Some(failed)) => (self.failure(), self.about_failure(failed)),
            _ => return None,
        };
        if refused::refusals(self.stuck).contains(&Refusal::Brake) {
            return Some(format!(
                "{sync} {what}. `driftgate deletions` lists what is held, and how to approve it."
            ));
        }
        let observes = if self.mode == CureMode::Observe {
            " Its mode is observe, so it only records that."
        } else {
            ""
        };
        Some(match self.obstacle(state) {
            Some(obstacle) => format!("{sync} {what}. Rescue does nothing, since {obstacle}."),
            None => format!("{sync} {what}. {rescue}{observes}"),
        })
    }

    fn obstacle(&self, state: &OperationState) -> Option<&'static str> {
        let app = &self.stuck.app;
        Some(if self.mode == CureMode::Off {
            "it is off for this app"
        } else if !state.operation.is_auto_sync() {
            "auto-sync did not start this one"
        } else if app.automated.is_none() {
            "auto-sync is off"
        } else if !app.is_reconciled() || app.comparison_error {
            "Argo CD is not comparing the app"
        } else if Unlock::active(app, self.now).is_some() {
            "the app is unlocked"
        } else if !self
            .project
            .is_some_and(|project| project.allows_auto_sync(app, self.now))
        {
            "no sync window is open"
        } else {
            return None;
        })
    }

    fn name(&self, result: &ResourceResult) -> String {
        let key = self
            .stuck
            .listed(result)
            .map_or(result.object.key(), |listed| listed.key);
        if result.is_hook() {
            format!("the hook {key}")
        } else {
            key.to_string()
        }
    }

    fn wait(&self) -> String {
        let awaited = self.stuck.results().filter(|result| result.is_awaited());
        let names: Vec<_> = awaited.map(|result| self.name(result)).collect();
        let queued = if stalled::has_newer_revision(self.stuck) {
            format!(", and {} is queued behind it", abbreviate(&self.stuck.app.revisions))
        } else {
            String::new()
        };
        format!("is waiting for {} to become healthy{queued}", list_first_few(&names))
    }

    fn about_wait(&self) -> String {
        let stuck = self.stuck;
        let by_hand = format!("To end it now: argocd app terminate-op {}", stuck.app.id);
        let waits_on_a_hook = stalled::waits_on_a_hook(stuck);
        if waits_on_a_hook && !self.settings.hooks {
            return format!("Rescue terminates no running hook, unless rescue.hooks is true. {by_hand}");
        }
        let mut awaited = stuck.results().filter(|result| result.is_awaited());
        if stalled::has_newer_revision(stuck) && !awaited.any(|result| stalled::may_be_changed(stuck, result)) {
            return format!("The newer revision does not change what it waits for, so rescue lets it wait. {by_hand}");
        }
        let wait = stalled::required_wait(&self.settings, self.counts.terminations);
        let wait = SignedDuration::try_from(wait).unwrap_or(SignedDuration::MAX);
        let blind = if waits_on_a_hook && !self.has_argocd_api {
            " Only with --argocd-url can it see a change to a hook alone."
        } else {
            ""
        };
        format!("Once it has waited {wait:#}, rescue terminates it for a commit that changes what it waits for.{blind}")
    }

    fn retry(&self, failed: Timestamp) -> String {
        let due = self.stuck.retry_at(failed).map(summary::time);
        let when = due.map(|due| format!(" at {due}")).unwrap_or_default();
        format!("{}, and Argo CD will retry it{when}", self.failure())
    }

    fn about_retry(&self) -> String {
        let heals = if self.stuck.filter().is_empty() {
            ""
        } else {
            ", or whatever else has come to need healing"
        };
        format!("Rescue gives the retry any newer commit{heals}.")
    }

    fn failure(&self) -> String {
        let namespaces = self.stuck.failed_namespaces();
        let mut causes = Vec::new();
        for (name, refusal) in &namespaces {
            causes.push(match refusal {
                NamespaceRefusal::Missing => format!("Namespace {name} is missing"),
                NamespaceRefusal::Terminating => format!("Namespace {name} is terminating"),
            });
        }
        for result in self.stuck.results().filter(|result| result.has_failed()) {
            let what = match result.refusal() {
                Some(refusal) => format!("was refused by {}", refusal.cause()),
                None if result.was_applied() => "did not become healthy".into(),
                None if namespaces.contains_key(&*result.object.namespace) => continue,
                None => "could not be applied".into(),
            };
            causes.push(format!("{} {what}", self.name(result)));
        }
        let causes = if causes.is_empty() {
            String::new()
        } else {
            format!(": {}", list_first_few(&causes))
        };
        format!(
            "failed{causes} (`argocd app get {}` has the messages)",
            self.stuck.app.id
        )
    }

    fn about_failure(&self, failed: Timestamp) -> String {
        const BY_HAND: &str = "A commit or a sync starts a new one.";
        let stuck = self.stuck;
        let refusals = refused::refusals(stuck);
        let is_about_namespaces = !stuck.failed_namespaces().is_empty();
        if stuck.app.sync == SyncStatus::Synced || (refusals.is_empty() && !is_about_namespaces) {
            return format!("Rescue does not repeat such a sync. {BY_HAND}");
        }
        if !stuck.app.self_heals() {
            return format!("Rescue starts no sync without selfHeal, since that would revert live edits. {BY_HAND}");
        }
        let is_spent = if is_about_namespaces {
            self.counts.rearms >= failed::counter(&stuck.app).limit
        } else {
            self.counts.rearms_after_refusal >= refused::counter(stuck).limit
        };
        let delay = DELAYS.get(self.counts.rearms_after_refusal as usize);
        let when = if is_spent {
            return format!("Rescue has used all its tries for this revision. {BY_HAND}");
        } else if is_about_namespaces {
            "when the Namespace is back".into()
        } else if refusals.contains(&Refusal::Project) {
            "when the project's lists change".into()
        } else if refusals.contains(&Refusal::MissingCrd) {
            "when the CRD is there".into()
        } else if refused::ran_a_hook(stuck) {
            return format!("Rescue does not try again, since that would run its hooks again. {BY_HAND}");
        } else {
            format!(
                "at {}",
                summary::time(after(failed, delay.copied().unwrap_or_default()))
            )
        };
        format!("Rescue lets auto-sync try again {when}.")
    }
}
