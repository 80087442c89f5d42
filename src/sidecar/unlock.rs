//! Ends unlocks on time. `deny` returns by the clock alone, but only a write can resume auto-sync.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::app_writes::is_outdated;
use crate::cluster::{Patch, application_path};
use crate::cures::unlock::{Unlock, expiry_patch};
use crate::metrics::{Gauge, gauge_value};
use crate::runtime::Context;

const TICK: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15);

pub async fn run(context: Arc<Context>) {
    let unlocked: Gauge = context
        .metrics
        .metric("unlocked_apps", "Applications that carry an unlock");
    loop {
        let noted: Vec<_> = {
            let snapshot = context.snapshot.read();
            let ours = snapshot.apps.iter().filter(|app| app.is_ours(&context.config));
            ours.filter_map(|app| Some((Unlock::noted(app)?, app.clone())))
                .collect()
        };
        unlocked.set(gauge_value(noted.len()));
        let mut pause = TICK;
        for (unlock, app) in noted.iter().filter(|(unlock, _)| unlock.until <= Timestamp::now()) {
            let patch = expiry_patch(unlock, &app.resource_version);
            // A conflict means that the app has just been written, perhaps by a renewal.
            if let Err(error) = context
                .hub
                .patch(&application_path(&app.id), Patch::Merge, &patch)
                .await
                && !is_outdated(&error)
            {
                tracing::warn!(%error, app = %app.id, "cannot end an expired unlock");
                pause = PAUSE_AFTER_FAILURE;
            }
        }
        tokio::time::sleep(pause).await;
    }
}
