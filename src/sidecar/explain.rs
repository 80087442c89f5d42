//! Tells an app's developers, once, why it is still OutOfSync after a successful sync.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::sidecar_explain::*;

use crate::argocd::{AppId, Application};
use crate::clock;
use crate::config::{Cure, CureMode};
use crate::cures::explain::Cause;
use crate::cures::explain::stuck::{StuckApps, is_stuck};
use crate::entry::{Action, Entry};
use crate::ledger::{self, Filter};
use crate::metrics::Counter;
use crate::runtime;
use crate::runtime::Context;

const TICK: Duration = Duration::from_secs(3);
/// Each explanation costs Argo CD and the API server a few large reads.
const MAX_APPS_PER_TICK: usize = 3;
/// A new leader, or a new commit that changes nothing here, does not repeat what was said within this time.
const MIN_REPEAT_INTERVAL: SignedDuration = SignedDuration::from_hours(24);

pub async fn run(context: Arc<Context>) {
    let explained: Counter = context
        .metrics
        .metric("explanations", "Apps told why they stay OutOfSync after a sync");
    let mut stuck_apps = StuckApps::default();
    loop {
        tokio::time::sleep(TICK).await;
        let config = context.current_config();
        let mode = |app: &Application| config.mode(Cure::Explain, &app.subject(""));
        let can_see = |app: &Application| app.deploys_here(&context.config) || context.config.argocd_url.is_some();
        let mut stuck: Vec<_> = context
            .snapshot
            .read()
            .apps
            .iter()
            .filter(|app| is_stuck(app))
            .cloned()
            .collect();
        stuck.retain(|app| can_see(app) && mode(app) != CureMode::Off);
        for app in stuck_apps.step(&stuck, MAX_APPS_PER_TICK) {
            match record_explanation(&context, &app.id, mode(app) == CureMode::Observe).await {
                Ok(true) => drop(explained.inc()),
                Ok(false) => {}
                Err(error) => {
                    tracing::warn!(app = %app.id, %error, "cannot explain an app that stays OutOfSync");
                    stuck_apps.try_later(&app.id);
                }
            }
        }
    }
}

/// Records the explanation, which `events` then turns into an Event. False if there was nothing new to say.
async fn record_explanation(context: &Context, app: &AppId, observed: bool) -> anyhow::Result<bool> {
    let explanation = runtime::explain::explain(context, app, runtime::explain::Extent::OutOfSync).await?;
    let now = clock::now();
    // An app that only waits for its next sync is not stuck, and drift has an Event of its own.
    if explanation
        .causes()
        .iter()
        .all(|cause| matches!(cause, Cause::NotSynced | Cause::HandEdit | Cause::Missing))
    {
        return Ok(false);
    }
    let entry = Entry::own(Action::Explain, &context.config.cluster, now, explanation.headline()).about_app(app);
    let since = Some(now.checked_sub(MIN_REPEAT_INTERVAL)?);
    let filter = Filter {
        app: Some(app.clone()),
        action: Some(Action::Explain),
        since,
        limit: Some(1),
        ..Filter::default()
    };
    let last = ledger::in_time(context.ledger.query(&filter)).await?.pop();
    if last.is_some_and(|last| last.message == entry.message && last.observed == observed) {
        return Ok(false);
    }
    ledger::in_time(context.ledger.append([Entry { observed, ..entry }])).await?;
    Ok(true)
}
