//! What is posted to a sink, in its format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::chat::Summary;
use super::notification::Notification;
use crate::config::{Sink, SinkFormat};

const NOT_IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

pub(super) struct Message {
    pub content_type: &'static str,
    pub body: String,
}

impl Message {
    /// One for a chat. For `json`, one `CloudEvent` for each kind of event, so that receivers can route by its type.
    pub fn of(format: SinkFormat, group: &[Notification], cluster: &str) -> Vec<Self> {
        if format != SinkFormat::Json {
            return vec![Self::chat(format, &Summary::of(group))];
        }
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        for notification in group {
            by_kind.entry(notification.event).or_default().push(notification);
        }
        let message = |events: Vec<&Notification>| {
            let first = events.first()?;
            let last = events.last()?;
            let kind = first.event.to_string();
            let id = format!("{kind}-{}-{}-{}", first.id, last.id, events.len());
            Some(Self::cloud_event(&kind, &id, cluster, last.time, &json!(events)))
        };
        by_kind.into_values().filter_map(message).collect()
    }

    pub fn test(sink: &Sink, cluster: &str, now: Timestamp) -> Self {
        if sink.format == SinkFormat::Json {
            let id = format!("test-{}", now.as_microsecond());
            return Self::cloud_event("test", &id, cluster, now, &json!([]));
        }
        let text = format!("This is a test of the sink {} of driftgate on {cluster}.", sink.name);
        Self::chat(sink.format, &Summary::saying("driftgate: a test", text))
    }

    fn chat(format: SinkFormat, summary: &Summary) -> Self {
        let body = if format == SinkFormat::Teams {
            summary.for_teams()
        } else {
            summary.for_slack()
        };
        Self {
            content_type: "application/json",
            body: body.to_string(),
        }
    }

    fn cloud_event(kind: &str, id: &str, cluster: &str, time: Timestamp, events: &Value) -> Self {
        let event = json!({
            "specversion": "1.0",
            "type": format!("io.driftgate.{kind}"),
            "source": format!("/driftgate/{}", utf8_percent_encode(cluster, NOT_IN_A_SEGMENT)),
            "id": id,
            "time": time,
            "datacontenttype": "application/json",
            "data": {"events": events},
        });
        Self {
            content_type: "application/cloudevents+json",
            body: event.to_string(),
        }
    }
}
