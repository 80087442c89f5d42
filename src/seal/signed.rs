//! One link of the chain. Its JSON is a public format: fields may be added, never changed or removed.

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::key::{PublicKey, SigningKey};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Seal {
    /// From 1.
    pub number: i64,
    pub time: Timestamp,
    /// It covers the entries whose `seq` is past `after`, and up to `through`.
    pub after: i64,
    pub through: i64,
    pub entries: usize,
    /// How many of them an earlier release wrote. They are sealed as they were found.
    pub found: usize,
    /// The time of the newest of them.
    pub newest: Timestamp,
    /// The hash of their list.
    pub members: String,
    /// Retention may have deleted the entries from before this time, and the seals before the number `first`.
    pub cut: Timestamp,
    pub first: i64,
    /// The head of the seal before it.
    pub previous: String,
    pub key: PublicKey,
    /// The hash of all the above.
    pub head: String,
    pub signature: String,
}

pub(super) fn hash(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

impl Seal {
    fn computed_head(&self) -> String {
        let Self {
            number,
            after,
            through,
            entries,
            found,
            members,
            first,
            previous,
            key,
            ..
        } = self;
        let [time, newest, cut] = [self.time, self.newest, self.cut].map(Timestamp::as_microsecond);
        let text = format!(
            "driftgate seal 1 {number} {time} {after} {through} {entries} {found} {newest} {members} {cut} {first} {previous} {}",
            key.0
        );
        hash(text.as_bytes())
    }

    pub fn signed(mut self, key: &SigningKey) -> Self {
        self.key = key.public();
        self.head = self.computed_head();
        self.signature = key.sign(&self.head);
        self
    }

    /// Whether it is as its own `key` signed it. Whether to trust that key is another question.
    pub fn is_intact(&self) -> bool {
        self.head == self.computed_head() && self.key.has_signed(&self.head, &self.signature)
    }
}
