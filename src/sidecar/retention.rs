//! Keeps the ledger within its age and size.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::seals::Sealer;
use crate::clock;
use crate::ledger::{self, Ledger, Trimmed, in_time};
use crate::metrics::{Counter, Gauge, Labelled};
use crate::runtime::Context;
use crate::time::after;

const INTERVAL: Duration = Duration::from_secs(30);
/// The counter that has the time which retention last went by.
const CLOCK: &str = "retention's clock";
/// A clock that jumps ahead must not erase the history. So retention's own runs at most this many times as fast as
/// time passes, and gains this much at a start.
const MAX_SPEED: u32 = 10;
const MAX_JUMP: Duration = Duration::from_hours(1);

pub async fn run(context: Arc<Context>, sealer: Arc<Sealer>) {
    let Context { metrics, ledger, .. } = &*context;
    let trimmed: Labelled<Counter, 1> = metrics.metric(
        "ledger_trimmed",
        "Entries that retention deleted, by reason: age or size",
    );
    let size: Gauge = metrics.metric("ledger_size_bytes", "The ledger's size");
    let mut last_round = None::<Instant>;
    loop {
        let max_step = last_round.map_or(MAX_JUMP, |last| last.elapsed() * MAX_SPEED);
        last_round = Some(Instant::now());
        match trim(&context, &sealer, max_step).await {
            Ok(Trimmed { by_age, by_size }) => {
                trimmed.get_or_create(&[("reason", "age")]).inc_by(by_age);
                trimmed.get_or_create(&[("reason", "size")]).inc_by(by_size);
                if by_size > 0 {
                    tracing::warn!(
                        entries = by_size,
                        "deleted entries early: raise ledger.maxSize to keep more"
                    );
                }
            }
            Err(error) => tracing::warn!(%error, "cannot trim the ledger"),
        }
        if let Ok(bytes) = in_time(ledger.size()).await {
            size.set(bytes);
        }
        tokio::time::sleep(INTERVAL.min(context.current_config().ledger.retention.0)).await;
    }
}

async fn trim(context: &Context, sealer: &Sealer, max_step: Duration) -> ledger::Result<Trimmed> {
    let ledger = &context.ledger;
    let now = advance_clock(ledger, max_step).await?;
    let cut = ledger.cut(&context.current_config().ledger, now).await?;
    let takes_entries = in_time(ledger.oldest_time())
        .await?
        .is_some_and(|oldest| oldest < cut.time());
    if takes_entries && let Err(error) = sealer.allow_cut(cut.time()).await {
        tracing::warn!(error = format!("{error:#}"), "cannot seal where retention cuts");
        // A full disk can keep the seal from being stored, and the next one then has the cut. Without the key, though,
        // none may come, and `verify` would take the cut for tampering.
        if !error.is::<ledger::Error>() && in_time(ledger.last_seal()).await?.is_some() {
            return Ok(Trimmed::default());
        }
    }
    ledger.trim_to(cut, now).await
}

async fn advance_clock(ledger: &Ledger, max_step: Duration) -> ledger::Result<Timestamp> {
    let now = clock::now();
    let last = Some(ledger.counter(CLOCK).await?).filter(|micros| *micros != 0);
    let last = last.and_then(|micros| Timestamp::from_microsecond(micros).ok());
    let trusted = last.map_or(now, |last| now.min(after(last, max_step)));
    // Without room for this row, entries still have to be deleted.
    drop(in_time(ledger.set_counter(CLOCK, trusted.as_microsecond(), now)).await);
    Ok(trusted)
}
