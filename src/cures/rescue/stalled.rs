//! While an attempt waits on a resource: terminate it, if a newer revision changes that very resource.
//!
//! An Application's status does not say what a commit changes. But a resource that the operation has applied, and that
//! is OutOfSync with the newer revision, is changed by it, unless something else made it differ.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::{Counter, Rescue, RescueKind, abbreviate, due_for_sync};
use super::results::ResourceResult;
use super::stuck_sync::StuckSync;
use crate::argocd::{ResourceKey, SyncStatus};
use crate::config::RescueSettings;
use crate::entry::ObjectRef;
use crate::time::{after, between};

/// For Argo CD to compare the app again after it has applied a resource.
const COMPARISON_TIME: Duration = Duration::from_secs(5);

/// What has been seen of one attempt. The status says neither since when it waits, nor what was compared before.
#[derive(Debug, Default)]
pub struct Wait {
    /// When the operation started, and its count of retries.
    attempt: Option<(Option<Timestamp>, u32)>,
    awaited_since: BTreeMap<ObjectRef, Timestamp>,
    /// The last comparison with the operation's own revision.
    own_comparison: Option<Comparison>,
}

#[derive(Debug)]
struct Comparison {
    seen: Timestamp,
    out_of_sync: BTreeSet<ObjectRef>,
}

fn awaited(stuck: &StuckSync) -> impl Iterator<Item = &ResourceResult> {
    stuck.results().filter(|result| result.is_awaited())
}

/// Whether the last comparison was of a newer revision or source than the operation syncs.
pub fn has_newer_revision(stuck: &StuckSync) -> bool {
    stuck.app.running_revisions() != stuck.app.revisions || stuck.has_new_sources()
}

pub fn waits_on_a_hook(stuck: &StuckSync) -> bool {
    awaited(stuck).any(ResourceResult::is_hook)
}

/// Whether there is something newer, which auto-sync would start on if the operation ended now.
pub fn may_be_overtaken(stuck: &StuckSync, settings: &RescueSettings) -> bool {
    has_newer_revision(stuck)
        && stuck.compared_sources().is_some()
        && !due_for_sync(&stuck.app).is_empty()
        && (settings.hooks || !waits_on_a_hook(stuck))
}

/// Counts the terminations since the app's last successful sync.
pub fn counter(stuck: &StuckSync) -> Counter {
    Counter {
        name: format!("stall {} {}", stuck.app.uid, stuck.successes()),
        limit: u32::MAX,
    }
}

/// It doubles with each termination, so it outgrows any rollout, and no stream of commits keeps every sync from ending.
pub fn required_wait(settings: &RescueSettings, terminations: u32) -> Duration {
    settings.stall.0.saturating_mul(2_u32.saturating_pow(terminations))
}

impl Wait {
    pub fn observe(&mut self, stuck: &StuckSync, now: Timestamp) {
        let state = stuck.app.state.as_ref();
        let attempt = state.map(|state| (state.started_at, state.retry_count));
        if self.attempt != attempt {
            *self = Self {
                attempt,
                ..Self::default()
            };
        }
        let since = |result: &ResourceResult| self.awaited_since.get(&result.object).copied().unwrap_or(now);
        self.awaited_since = awaited(stuck)
            .map(|result| (result.object.clone(), since(result)))
            .collect();
        if !has_newer_revision(stuck) {
            let out_of_sync = stuck.app.resources.out_of_sync();
            self.own_comparison = Some(Comparison {
                seen: now,
                out_of_sync: out_of_sync.map(|listed| listed.key.into()).collect(),
            });
        }
    }

    /// When the next of the resources will have been waited on for `period`.
    pub fn next_to_reach(&self, period: Duration, now: Timestamp) -> Option<Timestamp> {
        let times = self.awaited_since.values().map(|since| after(*since, period));
        times.filter(|time| *time > now).min()
    }

    /// When to look again so that the comparison on record is one from after the resources were applied.
    pub fn next_comparison(&self, now: Timestamp) -> Option<Timestamp> {
        self.next_to_reach(COMPARISON_TIME, now)
    }

    /// The resources that have been waited on for `period`.
    pub fn overdue<'s>(&self, stuck: &'s StuckSync, period: Duration, now: Timestamp) -> Vec<&'s ResourceResult> {
        awaited(stuck)
            .filter(|result| self.waited(result, now) >= period)
            .collect()
    }

    fn waited(&self, result: &ResourceResult, now: Timestamp) -> Duration {
        let since = self.awaited_since.get(&result.object);
        since.map_or(Duration::ZERO, |since| between(*since, now))
    }

    /// The resources whose being OutOfSync shows that the newer revision changes this one, unless they were edited.
    ///
    /// A hook has no sync status, so any resource that has turned OutOfSync stands for it.
    pub fn signs_of_change<'s>(&self, stuck: &'s StuckSync, result: &ResourceResult) -> Vec<ResourceKey<'s>> {
        let own = self.own_comparison.as_ref();
        let differed = |own: &Comparison, key: ResourceKey| own.out_of_sync.contains(&key.into());
        if result.is_hook() {
            let out_of_sync = stuck.app.resources.out_of_sync().map(|listed| listed.key);
            return out_of_sync
                .filter(|key| own.is_some_and(|own| !differed(own, *key)))
                .collect();
        }
        let settled = own.filter(|own| self.waited(result, own.seen) >= COMPARISON_TIME);
        match stuck.listed(result) {
            Some(listed) if listed.status != SyncStatus::OutOfSync => Vec::new(),
            Some(listed) if listed.requires_pruning || !settled.is_some_and(|own| differed(own, listed.key)) => {
                vec![listed.key]
            }
            _ => Vec::new(),
        }
    }

    pub fn terminate(&self, stuck: &StuckSync, result: &ResourceResult, now: Timestamp) -> Rescue {
        let app = &stuck.app;
        let newer = if app.running_revisions() == app.revisions {
            "the app's new source".to_owned()
        } else {
            format!("the newer revision {}", abbreviate(&app.revisions))
        };
        let key = stuck.listed(result).map_or(result.object.key(), |listed| listed.key);
        let description = format!(
            "it is terminated so that auto-sync takes {newer}, after waiting {} s on {}{key}",
            self.waited(result, now).as_secs(),
            if result.is_hook() { "the hook " } else { "" },
        );
        let edit = json!({"op": "replace", "path": "/status/operationState/phase", "value": "Terminating"});
        Rescue::new(RescueKind::Stall, app, [edit], description).counted_by(counter(stuck))
    }
}

/// Whether the newer revision could change this resource. It does not if the resource is Synced with it.
pub fn may_be_changed(stuck: &StuckSync, result: &ResourceResult) -> bool {
    result.is_hook()
        || stuck
            .listed(result)
            .is_some_and(|listed| listed.status == SyncStatus::OutOfSync)
}

/// Whether the resource differs between the manifests of two revisions.
pub fn is_changed_between(result: &ResourceResult, own: &[Value], newer: &[Value]) -> bool {
    let object = &result.object;
    let is_its_manifest = |manifest: &&Value| {
        let text = |pointer| manifest.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let group = text("/apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
        let has_its_name = match text("/metadata/name") {
            "" => object.name.starts_with(text("/metadata/generateName")),
            name => name == object.name,
        };
        (group, text("/kind")) == (&*object.group, &*object.kind)
            && has_its_name
            && ["", &*object.namespace].contains(&text("/metadata/namespace"))
    };
    !own.iter()
        .filter(is_its_manifest)
        .eq(newer.iter().filter(is_its_manifest))
}
