//! Keeps the ledger within its age and size.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::ledger::{Trimmed, in_time};
use crate::metrics::{Counter, Gauge, Labelled};
use crate::runtime::Context;

const INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(context: Arc<Context>) {
    let Context { metrics, ledger, .. } = &*context;
    let trimmed: Labelled<Counter, 1> = metrics.metric(
        "ledger_trimmed",
        "Entries that retention deleted, by reason: age or size",
    );
    let size: Gauge = metrics.metric("ledger_size_bytes", "The ledger's size");
    loop {
        let config = context.current_config();
        match ledger.trim(&config.ledger, Timestamp::now()).await {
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
        tokio::time::sleep(INTERVAL.min(config.ledger.retention.0)).await;
    }
}
