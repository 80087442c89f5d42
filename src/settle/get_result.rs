//! What a GET of an object found, as digests.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::entry::{Mark, State};
use crate::fields::{Digest, DigestKey, Object, Path};

/// The object was read at some moment between the two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GetTimes {
    pub sent: Timestamp,
    pub answered: Timestamp,
}

#[derive(Clone, Debug)]
pub(crate) enum GetResult {
    Found(LiveObject),
    /// Nothing, or another object of the same name.
    Gone,
    /// The GET got 403 or 405, its answer cannot be read, or `settle.get` is off. After any other failure it is sent
    /// again.
    Unavailable,
}

#[derive(Clone, Debug)]
pub(crate) struct LiveObject {
    pub version: u64,
    /// Compares with an attempt's `basis`.
    pub digest_scope: Digest,
    pub is_terminating: bool,
    /// Only its `content` and `owners` count, since the records of a fetched object are not read.
    pub state: State,
    /// Of the paths that the attempts change.
    pub values: HashMap<Path, Digest>,
}

impl GetResult {
    /// The attempts are on the object with this `uid`, and change these `paths`.
    pub fn of<'p>(object: &Object, uid: &str, paths: impl Iterator<Item = &'p Path>, key: &DigestKey) -> Self {
        if object.meta.uid != uid {
            return Self::Gone;
        }
        let zero = Value::from(0);
        let mut values = HashMap::new();
        for path in paths {
            if values.contains_key(path) || object.is_opaque_at(path) {
                continue;
            }
            let value = match object.get(path) {
                // A Scale says zero where its parent may say nothing.
                None if path.is_under(&["spec", "replicas"]) => Some(&zero),
                value => value,
            };
            values.insert(path.clone(), Mark::digest(value, key));
        }
        Self::Found(LiveObject {
            version: object.meta.resource_version.parse().unwrap_or_default(),
            digest_scope: key.of(&object.api_version),
            is_terminating: object.meta.terminating,
            state: State::of(object, Digest::default(), key),
            values,
        })
    }
}
