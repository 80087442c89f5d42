//! Reads what the decision of each stage needs, from the cluster, the ledger and Argo CD's API.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::argocd::{Project, ResourceKey};
use crate::cluster::argocd_api::ArgoCdApi;
use crate::cures::rescue::behind::Behind;
use crate::cures::rescue::failed::NamespaceState;
use crate::cures::rescue::plan::{Step, due_for_sync};
use crate::cures::rescue::results::{Refusal, ResourceResult};
use crate::cures::rescue::stalled::Wait;
use crate::cures::rescue::stuck_sync::StuckSync;
use crate::cures::rescue::{failed, refused, skipped, stalled};
use crate::entry::{Action, Outcome, RawEntry};
use crate::ledger::{self, Filter, in_time};
use crate::runtime::Context;
use crate::sidecar::namespaces;
use crate::time::after;

/// One look reads at most this many namespaces, kinds or resources' histories.
const MAX_READS: usize = 10;
const MAX_ENTRIES: u32 = 100;
/// Every other app's rescue waits for it.
const RENDER_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_RENDER_FAILURE: Duration = Duration::from_mins(1);

/// One look at one Application.
pub(super) struct Look<'l> {
    pub context: &'l Context,
    pub stuck: &'l StuckSync,
    pub now: Timestamp,
}

impl Look<'_> {
    pub async fn at_wait(&self, started: Timestamp, wait: &mut Wait) -> ledger::Result<Step> {
        let Self { context, stuck, now } = *self;
        wait.observe(stuck, now);
        let settings = context.current_config().cures.rescue;
        if !stalled::may_be_overtaken(stuck, &settings) {
            return Ok(wait.next_comparison(now).map_or(Step::Rest, Step::WaitUntil));
        }
        let terminations = context.ledger.count(&stalled::counter(stuck).name).await?;
        let required = stalled::required_wait(&settings, terminations);
        let mut overdue = wait.overdue(stuck, required, now);
        overdue.retain(|result| stalled::may_be_changed(stuck, result));
        overdue.truncate(MAX_READS);

        // The status and the ledger tell, unless it is a hook or something else has made it differ.
        let mut signed_hook = None;
        for result in &overdue {
            if self.has_unedited(wait.signs_of_change(stuck, result), started).await? {
                if !result.is_hook() {
                    return Ok(Step::Write(wait.terminate(stuck, result, now)));
                }
                signed_hook = Some(*result);
            }
        }
        let changed = match self.first_changed_in_git(&overdue).await {
            Ok(Rendered::Compared(changed)) => changed,
            Ok(Rendered::Unavailable) => signed_hook,
            Err(error) => {
                tracing::warn!(%error, app = %stuck.app.id, "cannot ask Argo CD what a commit changes");
                return Ok(Step::WaitUntil(after(now, PAUSE_AFTER_RENDER_FAILURE)));
            }
        };
        Ok(match changed {
            Some(result) => Step::Write(wait.terminate(stuck, result, now)),
            None => wait.next_to_reach(required, now).map_or(Step::Rest, Step::WaitUntil),
        })
    }

    /// Compares the manifests of the operation's revision with those of the newer one.
    async fn first_changed_in_git<'r>(&self, results: &[&'r ResourceResult]) -> anyhow::Result<Rendered<'r>> {
        let app = &self.stuck.app;
        // Argo CD renders an earlier revision only with the app's present sources.
        if results.is_empty() || self.stuck.has_new_sources() {
            return Ok(Rendered::Unavailable);
        }
        let Some(api) = ArgoCdApi::from_config(&self.context.config)? else {
            return Ok(Rendered::Unavailable);
        };
        let both = async {
            tokio::try_join!(
                api.manifests(app, app.running_revisions()),
                api.manifests(app, &app.revisions)
            )
        };
        let (own, newer) = tokio::time::timeout(RENDER_TIMEOUT, both).await??;
        let mut results = results.iter().copied();
        Ok(Rendered::Compared(
            results.find(|result| stalled::is_changed_between(result, &own, &newer)),
        ))
    }

    pub async fn at_end(&self, behind: Behind, finished: Timestamp) -> ledger::Result<Step> {
        let Self { stuck, now, .. } = *self;
        if !skipped::may_be_skipped(stuck, behind) {
            return Ok(Step::Rest);
        }
        if stuck.app.reconciled_at < Some(finished) {
            return Ok(failed::poll(finished, now));
        }
        // If only hand edits make it differ, the commit is about another app, and must not revert them.
        let due = due_for_sync(&stuck.app);
        let is_due = (behind.is_overtaken && !due.is_empty()) || self.has_unedited(due, behind.started).await?;
        Ok(if is_due {
            Step::Write(skipped::compare_again(stuck))
        } else {
            Step::Rest
        })
    }

    /// Whether one of these resources has had its declared fields written by nobody but Argo CD since that time.
    async fn has_unedited(&self, keys: Vec<ResourceKey<'_>>, since: Timestamp) -> ledger::Result<bool> {
        for key in keys.into_iter().take(MAX_READS) {
            if !in_time(self.was_edited(key, since)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn was_edited(&self, key: ResourceKey<'_>, since: Timestamp) -> ledger::Result<bool> {
        let filter = Filter {
            kind: Some(key.kind.into()),
            namespace: Some(key.namespace.into()),
            name: Some(key.name.into()),
            app: Some(self.stuck.app.id.clone()),
            since: Some(since),
            limit: Some(MAX_ENTRIES),
            ..Filter::default()
        };
        let is_edit = |entry: &RawEntry| {
            let is_declared = entry.drift || entry.changes.iter().any(|change| change.declared);
            let is_write = matches!(entry.action, Action::Update | Action::Delete);
            entry.action == Action::Gap
                || (is_write && is_declared && entry.outcome != Outcome::Denied && !entry.comes_from_git())
        };
        let mut matches = self.context.ledger.find(&filter.into()).await?;
        while let Some(batch) = matches.next_batch().await? {
            if batch.iter().any(is_edit) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn at_failure(&self, failed: Timestamp) -> ledger::Result<Step> {
        let Self { context, stuck, now } = *self;
        let step = failed::step(stuck, failed, &self.namespaces().await, now);
        let refusals = refused::refusals(stuck);
        if step != Step::Rest || refusals.is_empty() {
            return Ok(step);
        }
        let since = refused::Since {
            rearms: context.ledger.count(&refused::counter(stuck).name).await? as usize,
            has_project_changed: refusals.contains(&Refusal::Project) && self.has_project_changed(failed).await?,
            are_kinds_served: self.are_kinds_served().await,
        };
        Ok(refused::step(stuck, failed, since, now))
    }

    /// The ledger keeps the digest from the first look at a failure, so a change counts even across a restart.
    async fn has_project_changed(&self, failed: Timestamp) -> ledger::Result<bool> {
        let Context { ledger, snapshot, .. } = self.context;
        let app = &self.stuck.app;
        let digest = snapshot.read().project_of(app).as_deref().map(Project::lists_digest);
        // A counter that was never set reads zero.
        let digest = digest.unwrap_or_default().cast_signed() | 1;
        let name = format!("project of {} at {failed}", app.uid);
        let at_failure = ledger.counter(&name).await?;
        if at_failure == 0 {
            in_time(ledger.set_counter(&name, digest, self.now)).await?;
        }
        Ok(at_failure != 0 && at_failure != digest)
    }

    async fn are_kinds_served(&self) -> Option<bool> {
        if !self.stuck.app.deploys_here(&self.context.config) {
            return None;
        }
        let missing = self
            .stuck
            .results()
            .filter(|result| result.refusal() == Some(Refusal::MissingCrd));
        let kinds: BTreeSet<_> = missing
            .map(|result| (&result.object.group, &result.version, &result.object.kind))
            .collect();
        for (group, version, kind) in kinds.into_iter().take(MAX_READS) {
            let served = self.context.local.serves(group, version, kind).await;
            if !served.unwrap_or(false) {
                return Some(false);
            }
        }
        Some(true)
    }

    /// It reads the first few namespaces that the sync failed on, and infers the rest.
    async fn namespaces(&self) -> BTreeMap<&str, NamespaceState> {
        let Self { context, stuck, .. } = *self;
        let is_readable = stuck.app.deploys_here(&context.config);
        let mut states = BTreeMap::new();
        for (index, name) in stuck.failed_namespaces().into_keys().enumerate() {
            let read = if is_readable && index < MAX_READS {
                namespaces::read(&context.local, name).await
            } else if !is_readable && name == stuck.app.destination.namespace {
                namespaces::reported(context, &stuck.app).await
            } else {
                None
            };
            let inferred = || failed::infer_namespace_state(name, &stuck.app, &context.snapshot.read().apps);
            states.insert(name, read.unwrap_or_else(inferred));
        }
        states
    }
}

enum Rendered<'r> {
    /// With the first resource that differs, if one does.
    Compared(Option<&'r ResourceResult>),
    Unavailable,
}
