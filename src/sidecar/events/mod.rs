//! Tells developers, in Events on their Application, what the ledger has learnt. Nothing else writes Events.

mod notice;
mod throttle;

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{sleep, timeout};

use self::throttle::Throttle;
use super::attribution;
use crate::argocd::AppId;
use crate::cluster::events::{self, Notice};
use crate::entry::Outcome;
use crate::ledger::{Feed, Interest};
use crate::metrics::{Counter, Labelled};
use crate::runtime::Context;

/// The API server forgets an Event after an hour anyway.
const STALE: SignedDuration = SignedDuration::from_hours(1);
/// Between any two Events, over all apps.
const PACE: Duration = Duration::from_millis(50);
/// How often notices that were held back are looked at again.
const TICK: Duration = Duration::from_secs(5);

pub async fn run(context: Arc<Context>) {
    let results: Labelled<Counter, 1> = context.metrics.metric("events", "Events on Applications, by result");
    let count = |result, times| results.get_or_create(&[("result", result)]).inc_by(times);
    let (mut feed, mut throttle) = (
        Feed::new(&context.ledger, "events").of(Interest::NoRepeats),
        Throttle::default(),
    );
    loop {
        let mut entries = timeout(TICK, feed.next_raw()).await.unwrap_or_default();
        entries.retain(|entry| Timestamp::now().duration_since(entry.time) < STALE);
        attribution::complete(&context, &mut entries).await;

        let now = Timestamp::now();
        let mut due = throttle.release(now);
        for entry in &entries {
            let Some((app, notice)) = entry.app.as_ref().zip(notice::of(entry)) else {
                continue;
            };
            let times = entry
                .count
                .filter(|_| entry.outcome == Outcome::Denied)
                .map_or(1, i64::unsigned_abs);
            let admitted = throttle.admit(app, notice, times, now);
            count("throttled", times - u64::from(admitted.is_some()));
            due.extend(admitted.map(|notice| (app.clone(), notice)));
        }
        for (app, notice) in due {
            count(send(&context, &app, &notice).await, 1);
        }
        feed.commit(feed.position()).await;
    }
}

/// The ledger is the record, so an Event that fails is not tried again.
async fn send(context: &Context, app: &AppId, notice: &Notice) -> &'static str {
    let Some(app) = context.snapshot.app(app) else {
        return "app-gone";
    };
    let sent = events::publish(&context.hub, &app, notice).await;
    sleep(PACE).await;
    let Err(error) = sent else { return "sent" };
    tracing::warn!(%error, app = %app.id, "cannot write an Event");
    "failed"
}
