//! The list of a seal's entries. With it, `verify` can name the very entry that differs.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use super::signed::{Seal, hash};

pub(crate) const MAX_MEMBERS: usize = 10_000;
const MEMBER_BYTES: usize = 40;

/// The first half of a SHA-256.
pub(crate) type RowDigest = [u8; 16];

/// Stands for the digest of an entry that a spoke of an earlier release may yet fold or correct.
pub(crate) const OPEN: RowDigest = [0; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub seq: i64,
    pub id: i64,
    /// In microseconds.
    pub time: i64,
    pub digest: RowDigest,
}

/// Takes a row's columns one by one, so that no two rows give the same bytes.
pub(crate) struct RowHasher(Context);

impl RowHasher {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    /// None for a column that is null, or of another type than it should be.
    pub fn column(&mut self, bytes: Option<&[u8]>) {
        self.0
            .update(&bytes.map_or(u64::MAX, |bytes| bytes.len() as u64).to_be_bytes());
        self.0.update(bytes.unwrap_or_default());
    }

    pub fn finish(self) -> RowDigest {
        self.0.finish().as_ref().first_chunk().copied().unwrap_or_default()
    }
}

/// The list as the ledger stores it, and its hash.
pub(crate) fn encode(members: &[Member]) -> (String, String) {
    let mut bytes = Vec::with_capacity(members.len() * MEMBER_BYTES);
    for member in members {
        bytes.extend(
            [member.seq, member.id, member.time]
                .into_iter()
                .flat_map(i64::to_be_bytes),
        );
        bytes.extend(member.digest);
    }
    (BASE64_STANDARD.encode(&bytes), hash(&bytes))
}

/// None unless it is the list that the seal has the hash of.
pub(crate) fn decode(text: &str, seal: &Seal) -> Option<Vec<Member>> {
    let bytes = BASE64_STANDARD
        .decode(text)
        .ok()
        .filter(|bytes| hash(bytes) == seal.members)?;
    let member = |bytes: &[u8]| {
        let number = |start: usize| Some(i64::from_be_bytes(*bytes.get(start..)?.first_chunk()?));
        Some(Member {
            seq: number(0)?,
            id: number(8)?,
            time: number(16)?,
            digest: *bytes.last_chunk()?,
        })
    };
    bytes.chunks(MEMBER_BYTES).map(member).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Tampering {
    Altered,
    Deleted,
    Inserted,
    Reordered,
}

/// An entry that is not as it was sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) struct EntryFault {
    pub id: i64,
    pub kind: Tampering,
}

/// `present` is what the ledger now has in the seal's range. Entries from before `cut` may have gone.
pub(crate) fn compare(sealed: &[Member], present: &[Member], cut: i64) -> Vec<EntryFault> {
    let mut unseen: HashMap<_, _> = sealed.iter().map(|member| (member.id, member)).collect();
    let mut faults = Vec::new();
    for row in present {
        let kind = match unseen.remove(&row.id) {
            None => Tampering::Inserted,
            Some(member) if member.digest == OPEN => continue,
            Some(member) if member.digest != row.digest => Tampering::Altered,
            Some(member) if member.seq != row.seq => Tampering::Reordered,
            Some(_) => continue,
        };
        faults.push(EntryFault { id: row.id, kind });
    }
    let missing = unseen
        .into_values()
        .filter(|member| member.digest != OPEN && member.time >= cut);
    faults.extend(missing.map(|member| EntryFault {
        id: member.id,
        kind: Tampering::Deleted,
    }));
    faults.sort_unstable();
    faults
}
