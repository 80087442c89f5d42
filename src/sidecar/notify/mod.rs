//! Sends notifications to chat and to other HTTP endpoints. `docs/notifications.md` describes them.
//!
//! 1. Each sink follows the settled entries with a cursor of its own, so a dead one delays no other.
//! 2. `notification` says which entries it wants, and words them.
//! 3. Those that come together are grouped, and `message` puts them into the sink's format.
//! 4. `delivery` posts a message. It is tried until it is taken, and only then does the cursor move on.
//!
//! The mistake to avoid is to let a sink's URL into a log or an answer: whoever has it can post to the channel.

mod chat;
mod delivery;
mod message;
mod notification;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use self::message::Message;
use self::notification::Notification;
use super::attribution;
use crate::clock;
use crate::config::{Sink, SinkFormat};
use crate::entry::RawEntry;
use crate::ledger::{self, Feed, in_time};
use crate::metrics::{Counter, Gauge};
use crate::runtime::{Context, RateLimit};
use crate::time::between;

const FEED_PREFIX: &str = "notify ";
/// How long the first notification waits for others to join it.
const GATHERING_TIME: Duration = Duration::from_secs(2);
const BURST: u32 = 4;
/// After a burst, one group in this time, unless it is full.
const REFILL_INTERVAL: Duration = Duration::from_secs(30);
const MAX_GROUP: usize = 500;
/// Slack takes one message a second.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);

/// A sink that is new starts with what has happened since this process was `started`.
pub(super) async fn run(context: Arc<Context>, started: Timestamp) {
    let config = context.current_config();
    let sinks = &config.reach.notify;
    let feeds = feed_names(sinks);
    while let Err(error) = in_time(context.ledger.set_feeds(FEED_PREFIX, &feeds, started)).await {
        tracing::warn!(%error, "cannot find the sinks' places in the ledger");
        sleep(GATHERING_TIME).await;
    }
    let followers = sinks.iter().zip(&feeds);
    join_all(followers.map(|(sink, feed)| Follower::new(&context, sink, feed).run())).await;
}

/// Sinks may share an address, so a name has the address and then what the sink takes. If only the latter changes, the
/// new name takes over the old one's cursor.
fn feed_names(sinks: &[Sink]) -> Vec<String> {
    let hash = |keys: Value| hex::encode(digest(&SHA256, keys.to_string().as_bytes()));
    let name = |sink: &Sink| {
        let address = hash(json!([sink.url, sink.url_file]));
        let takes = hash(json!([sink.format, sink.events, sink.projects, sink.apps]));
        format!("{FEED_PREFIX}{address:.16} {takes:.16}")
    };
    sinks.iter().map(name).collect()
}

/// Its label values are the sinks' names, of which there are at most 64.
type BySink<M> = Family<Vec<(&'static str, String)>, M>;

struct Follower<'a> {
    context: &'a Context,
    sink: &'a Sink,
    feed: Feed,
    /// Less than a full group and one batch of the feed.
    waiting: Vec<Notification>,
    limit: RateLimit,
    messages: BySink<Counter>,
    delivered: BySink<Counter>,
    failing: BySink<Gauge>,
}

impl<'a> Follower<'a> {
    fn new(context: &'a Context, sink: &'a Sink, feed: &str) -> Self {
        let metrics = &context.metrics;
        Self {
            context,
            sink,
            feed: Feed::new(&context.ledger, feed),
            waiting: Vec::new(),
            limit: RateLimit::with_burst(REFILL_INTERVAL, BURST),
            messages: metrics.metric("notify_messages", "Attempts to post a message, by sink and result"),
            delivered: metrics.metric("notify_events", "Events that a sink has taken"),
            failing: metrics.metric("notify_failing", "1 while a sink does not take its next message"),
        }
    }

    fn labels(&self) -> Vec<(&'static str, String)> {
        vec![("sink", self.sink.name.clone())]
    }

    async fn run(mut self) {
        self.failing.get_or_create(&self.labels()).set(0);
        loop {
            self.gather().await;
            self.limit.try_take_turn(clock::now());
            let count = self.waiting.len().min(MAX_GROUP);
            let group: Vec<_> = self.waiting.drain(..count).collect();
            self.deliver(&group).await;
            let next = self.waiting.first();
            let done = next.map_or(self.feed.position(), |next| next.seq - 1);
            self.feed.commit(done).await;
        }
    }

    /// Returns once there is a full group, or a smaller one whose turn has come.
    async fn gather(&mut self) {
        while self.waiting.is_empty() {
            self.feed.commit(self.feed.position()).await;
            let entries = self.feed.next_raw().await;
            self.consider(entries).await;
        }
        let due = Instant::now() + between(clock::now(), self.limit.next()).clamp(GATHERING_TIME, REFILL_INTERVAL);
        while self.waiting.len() < MAX_GROUP
            && let Ok(entries) = timeout_at(due, self.feed.next_raw()).await
        {
            self.consider(entries).await;
        }
    }

    async fn consider(&mut self, mut entries: Vec<RawEntry>) {
        entries.retain(|entry| notification::kind_for(self.sink, entry, &self.context.snapshot.read().apps).is_some());
        attribution::complete(self.context, &mut entries).await;
        let snapshot = self.context.snapshot.read();
        let page = self.context.config.http_listen;
        let notification = |entry| Notification::of(entry, self.sink, &snapshot.apps, page);
        self.waiting.extend(entries.iter().filter_map(notification));
    }

    /// A sink that finds a message too large gets the same notifications in smaller ones.
    async fn deliver(&self, mut group: &[Notification]) {
        let mut size = group.len();
        while let Some((part, rest)) = group.split_at_checked(size.min(group.len()).max(1)) {
            if self.deliver_part(part).await {
                let count = u64::try_from(part.len()).unwrap_or_default();
                self.delivered.get_or_create(&self.labels()).inc_by(count);
                group = rest;
            } else {
                size = part.len() / 2;
            }
        }
    }

    /// False if it has to be split.
    async fn deliver_part(&self, part: &[Notification]) -> bool {
        for message in Message::of(self.sink.format, part, &self.context.config.cluster) {
            let mut backoff = MIN_PAUSE;
            while let Err(failure) = self.post(&message).await {
                sleep(failure.retry_after.unwrap_or_default().max(backoff)).await;
                if failure.is_too_large && part.len() > 1 {
                    return false;
                }
                backoff = (backoff * 2).min(MAX_BACKOFF);
            }
            if self.sink.format != SinkFormat::Json {
                sleep(MIN_PAUSE).await;
            }
        }
        true
    }

    async fn post(&self, message: &Message) -> Result<(), delivery::Failure> {
        let outcome = delivery::post(self.sink, message).await;
        let mut labels = self.labels();
        self.failing.get_or_create(&labels).set(outcome.is_err().into());
        labels.push(("result", if outcome.is_ok() { "sent" } else { "failed" }.into()));
        self.messages.get_or_create(&labels).inc();
        outcome.inspect_err(|failure| {
            tracing::warn!(
                sink = self.sink.name,
                error = failure.why,
                "cannot notify: trying again"
            );
        })
    }
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SinkStatus {
    pub name: String,
    pub format: SinkFormat,
    /// The time of the oldest entry that it has yet to deal with.
    pub waiting_since: Option<Timestamp>,
}

pub(crate) async fn statuses(context: &Context) -> ledger::Result<Vec<SinkStatus>> {
    let config = context.current_config();
    let sinks = &config.reach.notify;
    let mut statuses = Vec::new();
    for (sink, feed) in sinks.iter().zip(feed_names(sinks)) {
        statuses.push(SinkStatus {
            name: sink.name.clone(),
            format: sink.format,
            waiting_since: in_time(context.ledger.feed_waits_since(&feed)).await?,
        });
    }
    Ok(statuses)
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct TestResult {
    pub name: String,
    pub format: SinkFormat,
    /// Null if the sink took the message.
    pub error: Option<String>,
}

/// Posts one test message to each sink, once.
pub(crate) async fn test(sinks: &[Sink], cluster: &str) -> Vec<TestResult> {
    let one = async |sink: &Sink| {
        let outcome = delivery::post(sink, &Message::test(sink, cluster, clock::now())).await;
        TestResult {
            name: sink.name.clone(),
            format: sink.format,
            error: outcome.err().map(|failure| failure.why),
        }
    };
    let mut tests = Vec::new();
    for sink in sinks {
        tests.push(one(sink));
    }
    join_all(tests).await
}
