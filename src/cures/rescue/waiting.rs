//! Between two attempts: bring the waiting operation up to date, in place.
//!
//! Clocks that differ by more than 300 ms can lose the edit. It is then made again before the next retry.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::plan::{Rescue, RescueKind, Step, abbreviate, list_first_few, namespace_key, would_empty};
use super::stuck_sync::{Sources, StuckSync};
use crate::argocd::{ResourceKey, names};
use crate::time::{after, before, between};

/// Nothing is written this close to a retry: the controller writes without a lock, and would undo the edit.
const WRITE_MARGIN: Duration = Duration::from_millis(300);
/// A refresh this long before the attempt finds the latest commit that can still be used.
const REFRESH_LEAD: Duration = Duration::from_secs(10);
/// Refreshes are a tenth of the operation's age apart, within these limits.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(3);
const MAX_REFRESH_INTERVAL: Duration = Duration::from_mins(1);

/// `refreshed` is when this app last had a refresh for a rescue's sake.
pub fn step(stuck: &StuckSync, started: Timestamp, failed: Timestamp, refreshed: Timestamp, now: Timestamp) -> Step {
    let Some(due) = stuck.retry_at(failed) else {
        return Step::Rest;
    };
    let deadline = before(due, WRITE_MARGIN);
    if now >= deadline {
        return Step::Rest;
    }
    let interval = (between(started, now) / 10).clamp(MIN_REFRESH_INTERVAL, MAX_REFRESH_INTERVAL);
    let refresh_at = before(due, REFRESH_LEAD).max(after(refreshed, interval));
    // Each wait between two attempts gets one refresh, if there is time for it.
    let wants_refresh = refreshed < failed && refresh_at < deadline;
    if wants_refresh && refresh_at <= now {
        return Step::Refresh;
    }
    match edit(stuck, started) {
        Some(rescue) => Step::Write(rescue),
        None if wants_refresh => Step::WaitUntil(refresh_at),
        None => Step::Rest,
    }
}

/// Points the operation at the new revision or source. If there is neither, it may widen the filter.
fn edit(stuck: &StuckSync, started: Timestamp) -> Option<Rescue> {
    let app = &stuck.app;
    let compared = stuck.compared_sources()?;
    // An approval given for this operation's prunes would cover the new ones too.
    let approval = stuck
        .annotation(names::DELETION_APPROVED)
        .and_then(|time| time.parse::<Timestamp>().ok());
    if would_empty(app) || app.revisions.is_empty() || approval.is_some_and(|time| time >= started) {
        return None;
    }
    let attempted = app.state.as_ref()?.operation.sync.revisions();
    if attempted == app.revisions && !stuck.has_new_sources() {
        return widen(stuck);
    }
    // At the last retry, the new revision would get one attempt. Left to auto-sync, it gets all of its retries.
    if stuck.is_at_retry_limit() && !stuck.may_skip_a_seen_commit() {
        return None;
    }
    let change = if attempted == app.revisions {
        "the app's source has changed, so the next retry uses the new one".to_owned()
    } else {
        format!(
            "the next retry syncs the newer revision {} instead of {}",
            abbreviate(&app.revisions),
            abbreviate(attempted)
        )
    };
    let scope = if stuck.filter().is_empty() {
        ""
    } else {
        ", for all resources"
    };
    let mut edits = Vec::from(replace_sync(stuck, retargeted(stuck, compared)));
    if stuck.has_result() {
        edits.push(json!({"op": "remove", "path": "/status/operationState/syncResult"}));
    }
    Some(Rescue::new(
        RescueKind::Revision,
        app,
        edits,
        format!("{change}{scope}"),
    ))
}

/// The sync that auto-sync would start now. It has no filter, since a filter skips hooks.
fn retargeted(stuck: &StuckSync, compared: &Sources) -> Map<String, Value> {
    let app = &stuck.app;
    let mut sync = stuck.sync().clone();
    for stale in [
        "revision",
        "revisions",
        "source",
        "sources",
        "resources",
        "autoHealAttemptsCount",
        "syncOptions",
    ] {
        sync.remove(stale);
    }
    if app.multi_source {
        sync.insert("revisions".into(), json!(app.revisions));
    } else {
        sync.insert("revision".into(), json!(app.revisions.first()));
    }
    // Before 3.2, an operation that names a source is a rollback, so one is named only if Argo CD had named one.
    if stuck.copied_sources().is_some() {
        if app.multi_source {
            sync.insert("sources".into(), compared.sources.clone());
        } else {
            sync.insert("source".into(), compared.source.clone());
        }
    }
    if !app.sync_options.is_empty() {
        sync.insert("syncOptions".into(), json!(app.sync_options));
    }
    sync
}

/// Adds to a self-heal's filter what is OutOfSync now, and the app's own Namespaces that the attempt failed on.
fn widen(stuck: &StuckSync) -> Option<Rescue> {
    // A terminating Namespace still reads Synced, and may be gone by the next attempt.
    let failed_on = stuck.failed_namespaces().into_keys().map(namespace_key);
    let declared = failed_on.filter(|key| {
        stuck
            .app
            .resources
            .get(*key)
            .is_some_and(|listed| !listed.requires_pruning)
    });
    let added: BTreeSet<_> = stuck
        .missed()
        .map(|listed| listed.key)
        .chain(declared.filter(|key| !stuck.covers(*key)))
        .collect();
    if added.is_empty() || !stuck.app.self_heals() {
        return None;
    }

    let mut sync = stuck.sync().clone();
    sync.insert(
        "resources".into(),
        stuck
            .filter()
            .iter()
            .cloned()
            .chain(added.iter().map(filter_item))
            .collect(),
    );
    let added = list_first_few(&Vec::from_iter(added));
    let description = format!("the next retry also heals {added}, which the self-heal had left out");
    Some(Rescue::new(
        RescueKind::Filter,
        &stuck.app,
        replace_sync(stuck, sync),
        description,
    ))
}

/// A resource as an operation's `resources` lists it.
fn filter_item(key: &ResourceKey) -> Value {
    let fields = [
        ("group", key.group),
        ("kind", key.kind),
        ("namespace", key.namespace),
        ("name", key.name),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Replaces both copies of the sync. The controller runs the one in the status; people and tools read `operation`.
fn replace_sync(stuck: &StuckSync, mut sync: Map<String, Value>) -> [Value; 2] {
    // A wider sync must not prune on the strength of a setting that has since been turned off.
    sync.insert(
        "prune".into(),
        stuck.app.automated.is_some_and(|automated| automated.prune).into(),
    );
    ["/status/operationState/operation/sync", "/operation/sync"]
        .map(|path| json!({"op": "replace", "path": path, "value": sync}))
}
