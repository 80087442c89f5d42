//! An account of what the API server stored, to hold the ledger against.

use std::io::{BufReader, Read};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use serde::Deserialize;
use serde_json::{Deserializer, Value};

use crate::until;

#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    /// `ADDED`, `MODIFIED` or `DELETED`.
    #[serde(rename = "type")]
    pub kind: String,
    pub object: Value,
}

/// A watch that a background thread reads. It is never resumed: a broken one panics rather than miss a change.
pub struct Watch {
    incoming: Receiver<Event>,
    seen: Vec<Event>,
}

impl Watch {
    pub(super) fn read(stream: impl Read + Send + 'static) -> Self {
        let (sender, incoming) = mpsc::channel();
        thread::spawn(move || {
            let events = Deserializer::from_reader(BufReader::new(stream)).into_iter();
            events.map_while(Result::ok).try_for_each(|event| sender.send(event))
        });
        Self {
            incoming,
            seen: Vec::new(),
        }
    }

    /// The events that have arrived, oldest first.
    #[track_caller]
    pub fn events(&mut self) -> &[Event] {
        loop {
            match self.incoming.try_recv() {
                Ok(event) if event.kind == "ERROR" => panic!("the watch failed: {}", event.object),
                Ok(event) => self.seen.push(event),
                Err(TryRecvError::Empty) => return &self.seen,
                Err(TryRecvError::Disconnected) => panic!("the API server ended the watch"),
            }
        }
    }

    /// Waits for the event that stored this version of `object`, then returns all events so far.
    #[track_caller]
    pub fn events_through(&mut self, object: &Value) -> &[Event] {
        let version = &object["metadata"]["resourceVersion"];
        until(&format!("the watch to reach version {version}"), || {
            self.events()
                .iter()
                .any(|event| event.object["metadata"]["resourceVersion"] == *version)
        });
        &self.seen
    }
}
