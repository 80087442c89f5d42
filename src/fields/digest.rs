//! Keyed digests: the ledger can tell that two values were equal without being able to guess either.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(pub u64);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The SipHash key. It must never be stored beside the digests.
#[derive(Clone, Copy, Default)]
pub struct DigestKey(pub [u8; 16]);

impl fmt::Debug for DigestKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("DigestKey(..)")
    }
}

impl DigestKey {
    pub(super) fn hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_key(&self.0)
    }

    pub fn of(&self, value: impl Hash) -> Digest {
        let mut hasher = self.hasher();
        value.hash(&mut hasher);
        Digest(hasher.finish())
    }
}
