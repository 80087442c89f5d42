//! The loops that act on the ledger and on Applications. Each is a pure step function inside a little I/O.
//!
//! They run in the one replica that holds the Lease:
//! 1. `settle` finds out which of the writes that the webhook admitted were stored.
//! 2. `drift`, `refresh`, `events` and `export` follow the settled entries, each with its own cursor in the ledger.
//! 3. `rescue`, `explain` and `expiry` follow the Applications in the snapshot.
//! 4. `deletions`, `canary` and `retention` run by the clock.
//!
//! The risk is that a loop can be dropped at any `await`, when the Lease is lost, and that two leaders can overlap. So
//! what must last is in the ledger, and a step must be safe to repeat.

mod app_writes;
mod attribution;
pub mod canary;
mod deletions;
mod drift;
mod events;
mod expiry;
pub mod explain;
mod export;
mod refresh;
mod rescue;
mod retention;
mod settle;
mod signal;

use std::sync::Arc;

use tokio::task::JoinSet;

use crate::runtime::{Context, lease};
use crate::webhook::registration::while_on;

/// Runs the loops while this process leads, and returns at shutdown.
pub async fn run(context: Arc<Context>) {
    lease::while_leading(&context, "sidecar", || lead(context.clone())).await;
}

/// Dropping this ends every loop. A loop with nothing to do may return.
async fn lead(context: Arc<Context>) {
    let mut loops = JoinSet::new();
    loops.spawn(settle::run(context.clone()));
    loops.spawn(drift::run(context.clone()));
    loops.spawn(canary::run(context.clone()));
    // A spoke may not write to Applications. The hub does all this for it, from the ledger that they share.
    if !context.config.is_spoke() {
        loops.spawn(while_on(context.clone(), refresh::run));
        loops.spawn(while_on(context.clone(), rescue::run));
        loops.spawn(while_on(context.clone(), deletions::run));
        loops.spawn(explain::run(context.clone()));
        loops.spawn(expiry::run(context.clone()));
        loops.spawn(events::run(context.clone()));
        loops.spawn(export::run(context.clone()));
        loops.spawn(retention::run(context.clone()));
    }
    while let Some(ended) = loops.join_next().await {
        if ended.is_err() {
            // A loop has panicked. Each takes up its work from the ledger, so a restart of the process loses nothing.
            tracing::error!("a loop of the sidecar failed: shutting down");
            context.shutdown.cancel();
        }
    }
}
