//! Between two attempts: bring the waiting operation up to date, in place.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::case::{Case, Sources};
use super::plan::{Kind, Rescue, Step, name_some, namespace_key, would_empty};
use crate::argocd::{ResourceKey, names};
use crate::time::{after, before, between};

/// The controller writes without a lock, so it would undo an edit made as the attempt begins.
const MARGIN: Duration = Duration::from_millis(300);
/// A refresh this long before the attempt finds the latest commit that can still be used.
const LEAD: Duration = Duration::from_secs(10);
/// Refreshes are a tenth of the operation's age apart, within these limits.
const SHORTEST_GAP: Duration = Duration::from_secs(3);
const MAX_GAP: Duration = Duration::from_mins(1);

/// `refreshed` is when this app last had a refresh for a rescue's sake.
pub fn step(case: &Case, started: Timestamp, failed: Timestamp, refreshed: Timestamp, now: Timestamp) -> Step {
    let Some(due) = case.retry_at(failed) else {
        return Step::Rest;
    };
    let deadline = before(due, MARGIN);
    if now >= deadline {
        return Step::Rest;
    }
    let gap = (between(started, now) / 10).clamp(SHORTEST_GAP, MAX_GAP);
    let refresh_at =
        Some(before(due, LEAD).max(after(refreshed, gap))).filter(|at| refreshed < failed && *at < deadline);
    if refresh_at.is_some_and(|at| at <= now) {
        return Step::Refresh;
    }
    edit(case, started)
        .map(Step::Write)
        .or(refresh_at.map(Step::WaitUntil))
        .unwrap_or(Step::Rest)
}

fn edit(case: &Case, started: Timestamp) -> Option<Rescue> {
    let (app, compared) = (&case.app, case.compared_sources()?);
    // An approval given for this operation's prunes would cover the new ones too.
    let approval = case
        .annotation(names::DELETION_APPROVED)
        .and_then(|time| time.parse::<Timestamp>().ok());
    if would_empty(app) || app.revisions.is_empty() || approval.is_some_and(|time| time >= started) {
        return None;
    }
    let attempted = app.state.as_ref()?.operation.sync.revisions();
    let is_new_source = case
        .attempted_sources()
        .is_some_and(|sources| Some(sources) != compared.meaning());
    if attempted == app.revisions && !is_new_source {
        return widen(case);
    }
    // Here it would get one attempt. The operation that auto-sync starts a moment later gets them all.
    if case.is_at_retry_limit() && !may_skip_a_seen_commit(case) {
        return None;
    }
    let change = if attempted == app.revisions {
        "the app's source has changed, so the next retry uses the new one".to_owned()
    } else {
        format!(
            "the next retry syncs the newer revision {} instead of {}",
            short(&app.revisions),
            short(attempted)
        )
    };
    let scope = if case.filter().is_empty() {
        ""
    } else {
        ", for all resources"
    };
    let result = case
        .has_result()
        .then(|| json!({"op": "remove", "path": "/status/operationState/syncResult"}));
    let edits = replace_sync(case, retargeted(case, compared)).into_iter().chain(result);
    Some(Rescue::new(Kind::Revision, app, edits, format!("{change}{scope}")))
}

/// Some releases never auto-sync a commit that they first saw during an operation, for these apps.
fn may_skip_a_seen_commit(case: &Case) -> bool {
    (case.app.multi_source && !case.app.self_heals()) || case.annotation(names::GENERATE_PATHS).is_some()
}

/// The sync that auto-sync would start now. It has no filter, since a filter skips hooks.
fn retargeted(case: &Case, compared: &Sources) -> Map<String, Value> {
    let (app, mut sync) = (&case.app, case.sync().clone());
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
    let [revision, source] = if app.multi_source {
        [
            ("revisions", json!(app.revisions)),
            ("sources", compared.sources.clone()),
        ]
    } else {
        [
            ("revision", json!(app.revisions.first())),
            ("source", compared.source.clone()),
        ]
    };
    // Before 3.2, an operation that names a source is a rollback.
    let source = case.copied_sources().map(|_| source);
    let options = (!app.sync_options.is_empty()).then(|| ("syncOptions", json!(app.sync_options)));
    sync.extend(
        [Some(revision), source, options]
            .into_iter()
            .flatten()
            .map(|(key, value)| (key.to_owned(), value)),
    );
    sync
}

fn widen(case: &Case) -> Option<Rescue> {
    // A terminating Namespace still reads Synced, and may be gone by the next attempt.
    let refusing = case.refusing_namespaces().into_keys().map(namespace_key);
    let own = refusing.filter(|key| {
        case.app
            .resources
            .get(*key)
            .is_some_and(|listed| !listed.requires_pruning)
    });
    let added: BTreeSet<_> = case
        .missed()
        .map(|listed| listed.key)
        .chain(own.filter(|key| !case.covers(*key)))
        .collect();
    if added.is_empty() || !case.app.self_heals() {
        return None;
    }
    let item = |ResourceKey {
                    group,
                    kind,
                    namespace,
                    name,
                }: &ResourceKey| {
        let fields = [
            ("group", *group),
            ("kind", kind),
            ("namespace", namespace),
            ("name", name),
        ];
        fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .collect::<Value>()
    };
    let mut sync = case.sync().clone();
    sync.insert(
        "resources".into(),
        case.filter().iter().cloned().chain(added.iter().map(item)).collect(),
    );
    let added = name_some(&Vec::from_iter(added));
    let account = format!("the next retry also heals {added}, which the self-heal had left out");
    Some(Rescue::new(Kind::Filter, &case.app, replace_sync(case, sync), account))
}

/// The controller runs the copy in the status. The other is what people and tools read.
fn replace_sync(case: &Case, mut sync: Map<String, Value>) -> [Value; 2] {
    // A wider sync must not prune on the strength of a setting that has since been turned off.
    sync.insert(
        "prune".into(),
        case.app.automated.is_some_and(|automated| automated.prune).into(),
    );
    ["/status/operationState/operation/sync", "/operation/sync"]
        .map(|path| json!({"op": "replace", "path": path, "value": sync}))
}

fn short(revisions: &[String]) -> String {
    let is_hash = |revision: &str| revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    let short: Vec<_> = revisions
        .iter()
        .map(|it| it.get(..7).filter(|_| is_hash(it)).unwrap_or(it))
        .collect();
    short.join(",")
}
