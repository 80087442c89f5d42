//! The periodic canary. It turns a webhook that the API server cannot reach into a metric, and into a gap.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::entry::Entry;
use crate::metrics::{Counter, Gauge};
use crate::runtime::Context;
use crate::webhook::canary::{self, Lost};

const EVERY: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);
/// At a first start, the webhook has yet to be registered.
const START_UP: SignedDuration = SignedDuration::from_mins(1);
/// A long outage is recorded in pieces, so that it shows while it lasts.
const MAX_GAP: SignedDuration = SignedDuration::from_mins(10);

pub async fn run(context: Arc<Context>) {
    let (config, metrics) = (&context.config, &context.metrics);
    let passed_at: Gauge = metrics.metric(
        "canary_success_timestamp_seconds",
        "When a canary last reached the webhook",
    );
    let failures: Counter = metrics.metric("canary_failures", "Canaries that did not reach the webhook");
    let mut outage = Outage {
        since: Timestamp::now(),
        has_passed: false,
        is_on: false,
    };
    loop {
        let sent = Timestamp::now();
        let outcome = canary::send(context.local.client(), &config.namespace, &config.registration.name).await;
        let now = Timestamp::now();
        let missed_since = match &outcome {
            Ok(_) => {
                passed_at.set(now.as_second());
                outage.passed(sent)
            }
            Err(lost) => {
                failures.inc();
                if !outage.is_on {
                    tracing::info!(%lost, "the canary did not pass");
                }
                // While the API server is away, nobody else can write either.
                matches!(lost, Lost::Unanswered)
                    .then(|| outage.unanswered(now))
                    .flatten()
            }
        };
        let gap = |since| {
            Entry::gap(
                &config.cluster,
                since,
                now,
                "the API server was not reaching the webhook",
            )
        };
        context.recorder.record(missed_since.map(gap)).await;
        tokio::time::sleep(if matches!(outcome, Err(Lost::Unanswered)) {
            RETRY
        } else {
            EVERY
        })
        .await;
    }
}

/// Each step returns the start of a gap that ends now, if there is one to record.
struct Outage {
    /// Calls were arriving until then, or a gap has been recorded up to then.
    since: Timestamp,
    has_passed: bool,
    is_on: bool,
}

impl Outage {
    fn passed(&mut self, now: Timestamp) -> Option<Timestamp> {
        let is_gap = self.is_on && (self.has_passed || now.duration_since(self.since) > START_UP);
        let before = std::mem::replace(
            self,
            Self {
                since: now,
                has_passed: true,
                is_on: false,
            },
        );
        is_gap.then_some(before.since)
    }

    fn unanswered(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.is_on = true;
        (now.duration_since(self.since) > MAX_GAP).then(|| std::mem::replace(&mut self.since, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of each gap that these canaries give.
    fn gaps(canaries: &[(i64, bool)]) -> Vec<i64> {
        let mut outage = Outage {
            since: Timestamp::UNIX_EPOCH,
            has_passed: false,
            is_on: false,
        };
        let step = |&(second, passed): &(i64, bool)| {
            let now = Timestamp::from_second(second).unwrap();
            if passed {
                outage.passed(now)
            } else {
                outage.unanswered(now)
            }
        };
        canaries.iter().filter_map(step).map(Timestamp::as_second).collect()
    }

    #[test]
    fn a_gap_reaches_back_to_the_last_canary_that_passed() {
        assert_eq!(
            gaps(&[(1, true), (16, true), (31, false), (33, false), (35, true), (50, true)]),
            [16]
        );
    }

    #[test]
    fn waiting_for_the_first_registration_is_no_gap_unless_it_drags_on() {
        assert!(gaps(&[(0, false), (2, true)]).is_empty());
        assert_eq!(gaps(&[(0, false), (90, true)]), [0]);
    }

    #[test]
    fn a_long_outage_shows_before_it_ends() {
        assert_eq!(gaps(&[(1, true), (700, false), (702, false), (704, true)]), [1, 700]);
    }
}
