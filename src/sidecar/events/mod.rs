//! Tells developers, in Events on their Application, what the ledger has learnt.
//!
//! 1. Settled entries come from the ledger's feed, and `attribution` names the person behind a write by Argo CD's UI.
//! 2. `notice` says which entries make an Event, and words it.
//! 3. `throttle` holds back what is over the limit for its app and reason, and later lets the newest through.
//! 4. The Events are written one at a time, and then the cursor moves on.
//!
//! The mistake to avoid is a value in an Event, since more people can read Events than the ledger.

mod throttle;

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::time::{sleep, timeout};

use self::throttle::Throttle;
use super::{attribution, notice};
use crate::argocd::AppId;
use crate::clock;
use crate::cluster::events::{self, Notice};
use crate::entry::Outcome;
use crate::ledger::{Feed, Interest};
use crate::metrics::{Counter, Labelled};
use crate::runtime::Context;

/// An older entry makes no Event, since the API server would have dropped that by now.
const MAX_ENTRY_AGE: SignedDuration = SignedDuration::from_hours(1);
/// From the answer to one Event until the next is sent, over all apps.
const PAUSE_BETWEEN_EVENTS: Duration = Duration::from_millis(50);
/// How often notices that were held back are looked at again.
const TICK: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    let results: Labelled<Counter, 1> = context.metrics.metric("events", "Events on Applications, by result");
    let count = |result, times| results.get_or_create(&[("result", result)]).inc_by(times);
    let mut feed = Feed::new(&context.ledger, "events").of(Interest::NoRepeats);
    let mut throttle = Throttle::default();
    loop {
        let mut entries = timeout(TICK, feed.next_raw()).await.unwrap_or_default();
        entries.retain(|entry| clock::now().duration_since(entry.time) < MAX_ENTRY_AGE);
        attribution::complete(&context, &mut entries).await;

        let now = clock::now();
        let mut due = throttle.release(now);
        for entry in &entries {
            let Some((app, notice)) = entry.app.as_ref().zip(notice::of(entry)) else {
                continue;
            };
            let times = match entry.count {
                Some(count) if entry.outcome == Outcome::Denied => count.unsigned_abs(),
                _ => 1,
            };
            let admitted = throttle.admit(app, notice, times, now);
            count("throttled", times - u64::from(admitted.is_some()));
            if let Some(notice) = admitted {
                due.push((app.clone(), notice));
            }
        }
        for (app, notice) in due {
            count(send(&context, &app, &notice).await, 1);
        }
        feed.commit(feed.position()).await;
    }
}

/// Returns the metric's label. An Event that fails is not tried again, since the ledger still has its entry.
async fn send(context: &Context, app: &AppId, notice: &Notice) -> &'static str {
    let Some(app) = context.snapshot.app(app) else {
        return "app-gone";
    };
    let sent = events::publish(&context.hub, &app, notice).await;
    sleep(PAUSE_BETWEEN_EVENTS).await;
    let Err(error) = sent else { return "sent" };
    tracing::warn!(%error, app = %app.id, "cannot write an Event");
    "failed"
}
