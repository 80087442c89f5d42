//! Keeps this cluster's open drift in the ledger. `crate::drift` decides, and these loops do the I/O.
//!
//! 1. `writes` takes each settled write into its object's drift.
//! 2. `checks` ends what needed no write, by the Applications' status and by GETs. It also sets the `gauge`.
//!
//! The mistake to avoid is to call drift adopted or gone when the write that healed it is still being settled. So a
//! check saves nothing about an object that has an entry in flight, or that `writes` has saved meanwhile.

mod checks;
mod gauge;
mod writes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::ledger;
use crate::runtime::Context;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>) {
    // Set when writes may have been missed, so that every drifted object needs a GET.
    let needs_sweep = AtomicBool::new(true);
    tokio::join!(
        again_after_failure(|| writes::run(&context, &needs_sweep)),
        again_after_failure(|| checks::run(&context, &needs_sweep)),
    );
}

/// The ledger holds all that matters, so a loop starts again from there.
async fn again_after_failure<F: Future<Output = ledger::Result<()>>>(run: impl Fn() -> F) {
    while let Err(error) = run().await {
        tracing::warn!(%error, "cannot keep open drift");
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
    }
}
