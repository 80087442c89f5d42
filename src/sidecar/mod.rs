//! The loops that act on the ledger and on Applications. Each is a pure step function inside a little I/O.
//!
//! They run in the one replica that holds the Lease:
//! 1. `settle` finds out which of the writes that the webhook admitted were stored.
//! 2. `drift`, `refresh`, `events`, `notify` and `export` follow the settled entries, each with its own cursor.
//! 3. `rescue`, `explain` and `expiry` follow the Applications in the snapshot.
//! 4. `deletions`, `canary`, `folding`, `namespaces`, `seals` and `retention` run by the clock.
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
mod folding;
mod namespaces;
mod notice;
pub(crate) mod notify;
mod refresh;
mod rescue;
mod retention;
mod seals;
mod settle;
mod signal;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use self::seals::Sealer;
use crate::clock;
use crate::runtime::{Context, lease};
use crate::webhook::registration::while_on;

const LAST_SEAL_TIMEOUT: Duration = Duration::from_secs(4);

/// Runs the loops while this process leads, and returns at shutdown.
pub async fn run(context: Arc<Context>) {
    let sealer = Arc::new(Sealer::new(context.clone()));
    let started = clock::now();
    let led_until_shutdown = Mutex::new(false);
    let term = || async {
        let _note = NoteAtEnd(&context, &led_until_shutdown);
        lead(context.clone(), sealer.clone(), started).await;
    };
    lease::while_leading(&context, "sidecar", term).await;
    if *led_until_shutdown.lock() && !context.config.is_spoke() {
        let last_seal = async {
            sealer.seal_through(i64::MAX).await?;
            export::finish(&context).await
        };
        let result = tokio::time::timeout(LAST_SEAL_TIMEOUT, last_seal).await;
        if let Err(error) = result.unwrap_or_else(|timed_out| Err(timed_out.into())) {
            tracing::warn!(error = format!("{error:#}"), "cannot seal the ledger at shutdown");
        }
    }
}

/// Notes whether it was the shutdown that ended a term.
struct NoteAtEnd<'a>(&'a Context, &'a Mutex<bool>);

impl Drop for NoteAtEnd<'_> {
    fn drop(&mut self) {
        *self.1.lock() = self.0.shutdown.is_cancelled();
    }
}

/// Dropping this ends every loop. A loop with nothing to do may return.
async fn lead(context: Arc<Context>, sealer: Arc<Sealer>, started: Timestamp) {
    let mut loops = JoinSet::new();
    loops.spawn(settle::run(context.clone()));
    loops.spawn(drift::run(context.clone()));
    loops.spawn(folding::run(context.clone()));
    loops.spawn(canary::run(context.clone()));
    if context.ledger.is_spoke() {
        loops.spawn(namespaces::report(context.clone()));
    }
    // A spoke may not write to Applications. The hub does all this for it, from the ledger that they share.
    if !context.config.is_spoke() {
        loops.spawn(while_on(context.clone(), refresh::run));
        loops.spawn(while_on(context.clone(), rescue::run));
        loops.spawn(while_on(context.clone(), deletions::run));
        loops.spawn(explain::run(context.clone()));
        loops.spawn(expiry::run(context.clone()));
        loops.spawn(events::run(context.clone()));
        loops.spawn(notify::run(context.clone(), started));
        loops.spawn(export::run(context.clone()));
        loops.spawn(retention::run(context.clone(), sealer.clone()));
        loops.spawn(sealer.run());
    }
    while let Some(ended) = loops.join_next().await {
        if ended.is_err() {
            // A loop has panicked. Each takes up its work from the ledger, so a restart of the process loses nothing.
            tracing::error!("a loop of the sidecar failed: shutting down");
            context.shutdown.cancel();
        }
    }
}
