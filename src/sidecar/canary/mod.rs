//! The periodic canary. It turns a webhook that the API server cannot reach into a metric, and into a gap.
//!
//! 1. A dry run goes through the API server, and should come back with the webhook's answer (`webhook::canary`).
//! 2. While it does not, it is sent more often, and `outage` says which gaps to record.
//!
//! The mistake to avoid is a gap for a time when the API server itself was away, since nobody could write then.

mod outage;

use std::sync::Arc;
use std::time::Duration;

use self::outage::Outage;
use crate::clock;
use crate::entry::Entry;
use crate::metrics::{Counter, Gauge};
use crate::runtime::Context;
use crate::webhook::canary::{self, Lost};

const INTERVAL: Duration = Duration::from_secs(15);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>) {
    let Context { config, metrics, .. } = &*context;
    let passed_at: Gauge = metrics.metric(
        "canary_success_timestamp_seconds",
        "When a canary last reached the webhook",
    );
    let failures: Counter = metrics.metric("canary_failures", "Canaries that did not reach the webhook");
    let mut outage = Outage::new(clock::now());
    loop {
        let sent = clock::now();
        let outcome = canary::send(context.local.client(), &config.namespace, &config.registration.name).await;
        let now = clock::now();
        let missed_since = match &outcome {
            Ok(_) => {
                passed_at.set(now.as_second());
                outage.passed(sent)
            }
            Err(lost) => {
                failures.inc();
                if !outage.is_ongoing() {
                    tracing::info!(%lost, "the canary did not pass");
                }
                match lost {
                    Lost::Unanswered => outage.unanswered(now),
                    // The canary did not get as far as the webhook, which may well be answering.
                    Lost::NoApiServer(_) | Lost::Refused(_) => None,
                }
            }
        };
        if let Some(since) = missed_since {
            let why = "the API server was not reaching the webhook";
            context
                .recorder
                .record([Entry::gap(&config.cluster, since, now, why)])
                .await;
        }
        let pause = match outcome {
            Err(Lost::Unanswered) => RETRY_INTERVAL,
            _ => INTERVAL,
        };
        tokio::time::sleep(pause).await;
    }
}
