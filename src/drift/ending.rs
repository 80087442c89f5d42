//! How a drift ended.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ending {
    /// Argo CD put git's value back.
    Healed,
    /// Somebody else did.
    Reverted,
    /// Git came to declare the live value.
    Adopted,
    /// Git dropped it, or the object or the app went.
    Gone,
    /// It is over, and a gap hides how.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
