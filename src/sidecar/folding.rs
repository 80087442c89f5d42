//! Folds this cluster's loops as their entries come.

use std::sync::Arc;
use std::time::Duration;

use crate::ledger::in_time;
use crate::runtime::Context;

/// Each step rewrites the entry of every loop that has gone on since the last.
const INTERVAL: Duration = Duration::from_secs(1);
/// Open drift takes a write in after it has been settled, and only then can it be folded.
const TRIES_AFTER_SETTLEMENT: usize = 3;
/// A step that gets this far is followed by the next at once.
const BACKLOG: i64 = 1000;

pub async fn run(context: Arc<Context>) {
    let Context { ledger, config, .. } = &*context;
    let mut position = 0;
    loop {
        let settled = ledger.next_settlement();
        let mut idle_tries = 0;
        while idle_tries < TRIES_AFTER_SETTLEMENT {
            match in_time(ledger.fold_after(&config.cluster, position)).await {
                Ok(next) if next - position > BACKLOG => {
                    position = next;
                    continue;
                }
                Ok(next) if next > position => position = next,
                Ok(_) => idle_tries += 1,
                Err(error) => tracing::warn!(%error, "cannot fold entries"),
            }
            tokio::time::sleep(INTERVAL).await;
        }
        settled.await;
    }
}
