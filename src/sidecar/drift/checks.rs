//! Ends the drift that needs no write to end, and makes up for writes that were missed.
//!
//! An app's objects are checked when the app or one of them has changed. After a gap, a sweep GETs every object.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::gauge::OpenDriftGauge;
use crate::argocd::AppId;
use crate::clock;
use crate::cluster::argocd_api::{ArgoCdApi, ManagedResource};
use crate::drift::{EndedDrift, Ending, GitAndLive, ObjectDrift, Observation};
use crate::entry::{ObjectRef, Redactor};
use crate::fields::Object;
use crate::ledger::{self, DriftCount, DriftFilter, DriftUpdate, DriftedObject, in_time};
use crate::runtime::Context;

const TICK: Duration = Duration::from_secs(1);
/// Only this process saves drift, except while two leaders overlap.
const MAX_TIME_BETWEEN_LOOKS: Duration = Duration::from_secs(30);
const MAX_SWEPT_PER_TICK: usize = 50;
const PAUSE_AFTER_ARGOCD_FAILURE: Duration = Duration::from_secs(30);

/// What an app's objects were last checked against. While it stays the same, they need no other check.
#[derive(PartialEq)]
struct Checked {
    /// The highest of their rows'.
    version: i64,
    /// The resourceVersions of the app, and of its parent.
    apps: [Option<String>; 2],
}

struct Checker<'a> {
    context: &'a Context,
    checked: HashMap<(AppId, Option<AppId>), Checked>,
    /// For each app, the revisions whose manifests have been asked of Argo CD's API.
    asked: HashMap<AppId, Vec<String>>,
    may_ask_from: Instant,
}

pub(super) async fn run(context: &Context, needs_sweep: &AtomicBool) -> ledger::Result<()> {
    let Context { ledger, config, .. } = context;
    let gauge = OpenDriftGauge::new(&context.metrics);
    let mut checker = Checker {
        context,
        checked: HashMap::new(),
        asked: HashMap::new(),
        may_ask_from: Instant::now(),
    };
    let mut counts = Vec::new();
    let mut counted_version = None;
    let mut last_look: Option<(u64, Instant)> = None;
    let mut swept_up_to = None;
    loop {
        let saves = ledger.drift_saves();
        if last_look.is_none_or(|(earlier_saves, time)| {
            earlier_saves != saves || time + MAX_TIME_BETWEEN_LOOKS < Instant::now()
        }) {
            last_look = Some((saves, Instant::now()));
            let version = in_time(ledger.drift_head(&config.cluster)).await?.version;
            if counted_version.replace(version) != Some(version) {
                counts = in_time(ledger.drift_counts(Some(&config.cluster))).await?;
                gauge.set(&counts);
            }
        }
        checker.check_changed_apps(&counts).await?;
        if swept_up_to.is_none() && needs_sweep.swap(false, Ordering::Relaxed) {
            swept_up_to = Some(0);
        }
        if let Some(id) = swept_up_to {
            let swept = checker.sweep(id, needs_sweep).await;
            swept_up_to = swept.inspect_err(|_| needs_sweep.store(true, Ordering::Relaxed))?;
        }
        tokio::time::sleep(TICK).await;
    }
}

impl Checker<'_> {
    fn filter(&self, app: Option<&AppId>) -> DriftFilter {
        DriftFilter {
            cluster: Some(self.context.config.cluster.clone()),
            app: app.cloned(),
            ..DriftFilter::default()
        }
    }

    async fn check_changed_apps(&mut self, counts: &[DriftCount]) -> ledger::Result<()> {
        let mut earlier = std::mem::take(&mut self.checked);
        let mut asked = std::mem::take(&mut self.asked);
        for count in counts {
            self.asked
                .extend(count.manager.as_ref().and_then(|manager| asked.remove_entry(manager)));
            let version_of = |id: Option<&AppId>| Some(self.context.snapshot.app(id?)?.resource_version.clone());
            let now = Checked {
                version: count.version,
                apps: [Some(&count.app), count.manager.as_ref()].map(version_of),
            };
            let key = (count.app.clone(), count.manager.clone());
            if earlier.remove(&key).is_some_and(|checked| checked == now) || self.check_app(count).await? {
                self.checked.insert(key, now);
            }
        }
        Ok(())
    }

    /// False if some of its objects need another check soon.
    async fn check_app(&mut self, count: &DriftCount) -> ledger::Result<bool> {
        let filter = self.filter(Some(&count.app));
        let manager = count.manager.as_ref().and_then(|id| self.context.snapshot.app(id));
        let mut compared = None;
        let mut is_done = true;
        let mut after = 0;
        loop {
            let mut page = in_time(self.context.ledger.drifted_objects(&filter, after)).await?;
            let Some(last) = page.last() else { break };
            after = last.id;
            page.retain(|object| object.app() == count.app && object.drift.app == count.manager);
            if let Some(app) = &manager
                && compared.is_none()
                && self.asked.get(&app.id) != Some(&app.revisions)
                && page
                    .iter()
                    .any(|object| !object.drift.is_fresh(clock::now()) && object.drift.is_behind(app))
            {
                compared = self.ask_argocd(&app.id).await;
            }
            is_done &= self.check(page, compared.as_ref(), false).await?;
        }
        // A parent's answer serves each of its children, which are checked one by one.
        if let Some(app) = manager.filter(|app| is_done && compared.is_some() && app.id == count.app) {
            self.asked.insert(app.id.clone(), app.revisions.clone());
        }
        Ok(is_done)
    }

    /// None if Argo CD's API is not configured, or fails.
    async fn ask_argocd(&mut self, app: &AppId) -> Option<BTreeMap<ObjectRef, ManagedResource>> {
        if Instant::now() < self.may_ask_from {
            return None;
        }
        let api = ArgoCdApi::from_config(&self.context.config).ok()??;
        match api.managed_resources(app).await {
            Ok(all) => Some(
                all.into_iter()
                    .map(|resource| (resource.object.clone(), resource))
                    .collect(),
            ),
            Err(error) => {
                tracing::warn!(%error, %app, "cannot ask Argo CD whether git has adopted drift");
                self.may_ask_from = Instant::now() + PAUSE_AFTER_ARGOCD_FAILURE;
                None
            }
        }
    }

    /// Looks at the next few objects past the row `after`. Returns where to go on, and None at the end.
    async fn sweep(&self, after: i64, needs_sweep: &AtomicBool) -> ledger::Result<Option<i64>> {
        if !self.context.config.settle.get {
            return Ok(None);
        }
        let mut page = in_time(self.context.ledger.drifted_objects(&self.filter(None), after)).await?;
        page.truncate(MAX_SWEPT_PER_TICK);
        let last = page.last().map(|last| last.id);
        if !self.check(page, None, true).await? {
            needs_sweep.store(true, Ordering::Relaxed);
        }
        Ok(last)
    }

    /// False if one of them could not be decided yet.
    async fn check(
        &self,
        objects: Vec<DriftedObject>,
        compared: Option<&BTreeMap<ObjectRef, ManagedResource>>,
        is_sweep: bool,
    ) -> ledger::Result<bool> {
        let Context { ledger, config, .. } = self.context;
        let mut is_done = true;
        let mut updates = Vec::new();
        for mut object in objects {
            is_done &= is_sweep || !object.drift.is_fresh(clock::now());
            let compared = compared.and_then(|all| git_and_live(all.get(&object.object)?));
            let (mut drift, mut ended) = self.by_status(&object.object, object.drift.clone(), compared.as_ref());
            // Git has adopted a value only if that value is still live.
            if is_sweep || ended.iter().any(|ended| ended.ending == Ending::Adopted) {
                let Some((looked_at, missed)) = self.by_get(&object).await else {
                    is_done = false;
                    continue;
                };
                (drift, ended) = self.by_status(&object.object, looked_at, compared.as_ref());
                ended.extend(missed);
            }
            if drift == object.drift {
                continue;
            }
            let is_a_conclusion = is_sweep || !ended.is_empty();
            if is_a_conclusion && in_time(ledger.has_write_in_flight(&config.cluster, &object.object)).await? {
                is_done = false;
                continue;
            }
            object.drift = drift;
            updates.push(DriftUpdate { object, ended });
        }
        Ok((updates.is_empty() || in_time(ledger.save_drift(&config.cluster, &updates)).await?) && is_done)
    }

    fn by_status(
        &self,
        object: &ObjectRef,
        mut drift: ObjectDrift,
        compared: Option<&GitAndLive>,
    ) -> (ObjectDrift, Vec<EndedDrift>) {
        let ended = drift.take_in_status(&Observation {
            object: object.key(),
            apps: &self.context.snapshot.read().apps,
            compared,
            now: clock::now(),
        });
        (drift, ended)
    }

    /// None if the GET failed and is worth another try. Without the right to it, the ledger's word stands.
    async fn by_get(&self, object: &DriftedObject) -> Option<(ObjectDrift, Vec<EndedDrift>)> {
        let mut drift = object.drift.clone();
        let Some(url) = object.drift.url().filter(|_| self.context.config.settle.get) else {
            return Some((drift, Vec::new()));
        };
        let text = match self.context.local.get(url).await {
            Ok(text) => text,
            Err(error) if matches!(error.code(), Some(403 | 405)) => return Some((drift, Vec::new())),
            Err(_) => return None,
        };
        let live = text.as_deref().map(Object::parse).transpose().ok()?;
        let snapshot = self.context.snapshot.read();
        let redactor = Redactor::new(&snapshot.config.redact, object.object.key()).within([live.as_ref(), None]);
        let ended = drift.take_in_live(live.as_ref(), redactor, &snapshot.digest_key, clock::now());
        Some((drift, ended))
    }
}

fn git_and_live(resource: &ManagedResource) -> Option<GitAndLive> {
    let parse = |text: &Option<String>| serde_json::from_str(text.as_deref()?).ok();
    Some(GitAndLive {
        git: parse(&resource.target)?,
        live: parse(&resource.live)?,
    })
}
