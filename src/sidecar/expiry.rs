//! Ends unlocks and pauses on time. The guard returns by the clock alone, but only a write can resume auto-sync.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::app_writes::is_outdated;
use crate::argocd::{AppId, Application, names};
use crate::clock;
use crate::cluster::{Patch, application_path};
use crate::cures::pause::{Pause, automated_path, due_patch};
use crate::cures::unlock::{Unlock, expiry_patch};
use crate::entry::{Action, Change, DriftKinds, Entry};
use crate::fields::Path;
use crate::ledger::{DriftFilter, Filter, in_time};
use crate::metrics::{Gauge, gauge_value};
use crate::runtime::Context;
use crate::text::listed;
use crate::time::after;

const TICK: Duration = Duration::from_secs(1);
const WAIT_AFTER_FAILURE: Duration = Duration::from_secs(15);
const NOTICE: Duration = Duration::from_mins(10);
/// How often a pause that is about to expire is checked for drift.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const MAX_NAMES_LENGTH: usize = 300;
const MAX_ENTRIES_SEARCHED: u32 = 20;

pub async fn run(context: Arc<Context>) {
    let unlocked: Gauge = context
        .metrics
        .metric("unlocked_apps", "Applications that carry an unlock");
    let paused: Gauge = context
        .metrics
        .metric("paused_apps", "Applications whose auto-sync is paused");
    let mut next_checks = BTreeMap::new();
    loop {
        let noted: Vec<_> = {
            let snapshot = context.snapshot.read();
            let ours = snapshot.apps.iter().filter(|app| app.is_ours(&context.config));
            ours.filter(|app| Unlock::noted(app).is_some() || Pause::noted(app).is_some())
                .cloned()
                .collect()
        };
        unlocked.set(gauge_value(noted.iter().filter_map(|app| Unlock::noted(app)).count()));
        paused.set(gauge_value(noted.iter().filter_map(|app| Pause::noted(app)).count()));
        let mut wait = TICK;
        for app in &noted {
            let Some(patch) = patch_for(app, clock::now()) else {
                continue;
            };
            // A conflict means that the app has just been written, perhaps by a renewal.
            if let Err(error) = context
                .hub
                .patch(&application_path(&app.id), Patch::Merge, &patch)
                .await
                && !is_outdated(&error)
            {
                tracing::warn!(%error, app = %app.id, "cannot end an unlock or a pause");
                wait = WAIT_AFTER_FAILURE;
            }
        }
        next_checks = give_notice(&context, &noted, next_checks).await;
        tokio::time::sleep(wait).await;
    }
}

fn patch_for(app: &Application, now: Timestamp) -> Option<Value> {
    let of_pause = due_patch(app, now);
    let Some(unlock) = Unlock::noted(app).filter(|unlock| unlock.until <= now) else {
        return of_pause;
    };
    // Its pause goes on in a note of its own, until Argo CD has refreshed.
    let mut patch = of_pause.unwrap_or_else(|| expiry_patch(&Unlock { pause: None, ..unlock }, &app.resource_version));
    Path::annotation(names::UNLOCKED).set(&mut patch, Value::Null);
    Some(patch)
}

/// For each app and the end of its pause: when to look again. That is never, once notice has been given.
type NextChecks = BTreeMap<(AppId, Timestamp), Timestamp>;

/// Says once that a pause is about to expire, if the sync that follows would undo something.
async fn give_notice(context: &Context, apps: &[Arc<Application>], earlier: NextChecks) -> NextChecks {
    let now = clock::now();
    let mut checks = NextChecks::new();
    for app in apps {
        let is_near = |pause: &Pause| pause.ending.is_none() && pause.end() <= after(now, NOTICE);
        let Some(pause) = Pause::noted(app).filter(is_near) else {
            continue;
        };
        let key = (app.id.clone(), pause.end());
        let mut next = earlier.get(&key).copied().unwrap_or(now);
        if next <= now {
            next = after(now, CHECK_INTERVAL);
            let beginning = format!("The pause expires at {},", pause.end());
            if let Some(what) = at_stake(context, app, &pause).await {
                if !was_said(context, &app.id, &beginning).await {
                    let message = format!("{beginning} and a sync would then revert {what}. Commit it, or pause again");
                    let entry = Entry::own(Action::Override, &context.config.cluster, now, message).about_app(&app.id);
                    let changes = vec![Change::at(automated_path())];
                    context.recorder.record([Entry { changes, ..entry }]).await;
                }
                next = Timestamp::MAX;
            }
        }
        checks.insert(key, next);
    }
    checks
}

/// By an earlier leader. In doubt, notice is given twice.
async fn was_said(context: &Context, app: &AppId, beginning: &str) -> bool {
    let filter = Filter {
        app: Some(app.clone()),
        action: Some(Action::Override),
        limit: Some(MAX_ENTRIES_SEARCHED),
        ..Filter::default()
    };
    let entries = in_time(context.ledger.query(&filter)).await.unwrap_or_default();
    entries.iter().any(|entry| entry.message.starts_with(beginning))
}

async fn at_stake(context: &Context, app: &Application, pause: &Pause) -> Option<String> {
    if pause.rollback.is_some() {
        return Some("the rollback".into());
    }
    let filter = DriftFilter {
        app: Some(app.id.clone()),
        ..DriftFilter::default()
    };
    let open = in_time(context.ledger.open_drift(&filter, None)).await.ok()?.drifts;
    let reverted = open
        .iter()
        .filter(|drift| drift.app == app.id && DriftKinds::DECLARED.contains(drift.kind));
    let mut objects: Vec<_> = reverted.map(|drift| drift.object.key()).collect();
    objects.dedup();
    Some(format!("the drift in {}", listed(&objects, MAX_NAMES_LENGTH))).filter(|_| !objects.is_empty())
}
