//! Tells the hub whether the destination Namespace of a failed sync is there, since only the spoke can read it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::argocd::{Application, Phase};
use crate::clock;
use crate::cluster::{Api, is_safe_in_url};
use crate::cures::rescue::failed::NamespaceState;
use crate::ledger::in_time;
use crate::runtime::Context;

const INTERVAL: Duration = Duration::from_secs(5);
/// The apps that have failed last come first.
const MAX_APPS: usize = 20;
/// A state's index is the value of its counter.
const STATES: [NamespaceState; 3] = [NamespaceState::Unready, NamespaceState::Active, NamespaceState::Absent];

/// Each failure has its own, so that none is judged by what was true at an earlier one.
fn counter(app: &Application) -> Option<String> {
    let state = app
        .state
        .as_ref()
        .filter(|state| state.phase == Phase::Failed && app.automated.is_some())?;
    Some(format!("namespace of {} at {}", app.uid, state.finished_at?))
}

/// On a spoke.
pub async fn report(context: Arc<Context>) {
    let mut reported = HashMap::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let snapshot = context.snapshot.current();
        let mut failed: Vec<_> = snapshot
            .apps
            .iter()
            .filter_map(|app| Some((app, counter(app)?)))
            .collect();
        failed.sort_by_key(|(app, _)| std::cmp::Reverse(app.state.as_ref().and_then(|state| state.finished_at)));
        let earlier = std::mem::take(&mut reported);
        for (app, counter) in failed.into_iter().take(MAX_APPS) {
            let state = read(&context.local, &app.destination.namespace).await;
            let value = (0..)
                .zip(STATES)
                .find(|(_, known)| state == Some(*known))
                .map_or(0, |(value, _)| value);
            if earlier.get(&counter) == Some(&value)
                || in_time(context.ledger.set_counter(&counter, value, clock::now()))
                    .await
                    .is_ok()
            {
                reported.insert(counter, value);
            }
        }
    }
}

/// On the hub: what the app's spoke has said since the sync failed, unless that is only "not ready".
pub async fn reported(context: &Context, app: &Application) -> Option<NamespaceState> {
    let Context { ledger, config, .. } = context;
    let cluster = in_time(ledger.cluster_called(app.destination.cluster(), config))
        .await
        .ok()?;
    let value = ledger.spokes_counter(&cluster, &counter(app)?).await.ok()?;
    STATES
        .get(usize::try_from(value).ok()?)
        .copied()
        .filter(|state| *state != NamespaceState::Unready)
}

/// None if it cannot be read.
pub async fn read(api: &Api, name: &str) -> Option<NamespaceState> {
    if name.is_empty() || !is_safe_in_url(name) {
        return None;
    }
    Some(
        match api.get_as::<Value>(&format!("/api/v1/namespaces/{name}")).await.ok()? {
            None => NamespaceState::Absent,
            Some(namespace) if namespace.pointer("/metadata/deletionTimestamp").is_some() => NamespaceState::Unready,
            Some(_) => NamespaceState::Active,
        },
    )
}
