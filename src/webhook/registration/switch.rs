//! The off switch, which is an annotation on the webhook configurations, and which of their entries it leaves.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::text::clipped;

const MAX_CLAIM_CHARS: usize = 256;

/// `driftgate off` sets this on each configuration: to `all`, or to any other value to keep override protection.
pub const OFF: &str = "driftgate.io/off";

/// Who says that they set [`OFF`], and why. No webhook sees that write, so nothing vouches for it.
pub(crate) const OFF_BY: &str = "driftgate.io/off-by";

/// When the entries were last known to be in place. It is there while they are off, so that the gap survives a restart.
pub(super) const OFF_SINCE: &str = "driftgate.io/off-since";

#[derive(Debug, Default, serde::Deserialize, serde::Serialize)]
#[serde(default)]
pub(crate) struct Claim {
    pub user: Option<String>,
    pub reason: Option<String>,
}

impl Claim {
    /// What follows "switched off".
    pub(super) fn of(annotations: &BTreeMap<String, String>) -> String {
        let claim: Self = annotations
            .get(OFF_BY)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        let by = claim
            .user
            .map(|user| format!(" by {} (as claimed)", clipped(&user, MAX_CLAIM_CHARS)));
        let reason = claim
            .reason
            .map(|reason| format!(": {}", clipped(&reason, MAX_CLAIM_CHARS)));
        by.into_iter().chain(reason).collect()
    }
}

/// The mutating entries that protect overrides, which a plain `driftgate off` leaves in place.
pub const OVERRIDE_ENTRIES: [&str; 2] = ["applications.driftgate.io", "overrides.driftgate.io"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Switch {
    #[default]
    On,
    /// Only overrides are still protected.
    Off,
    AllOff,
}

impl Switch {
    pub fn of(annotations: &BTreeMap<String, String>) -> Self {
        match annotations
            .get(OFF)
            .map(|value| value.trim().to_ascii_lowercase())
            .as_deref()
        {
            None | Some("false") => Self::On,
            Some("all") => Self::AllOff,
            Some(_) => Self::Off,
        }
    }

    /// The value of [`OFF`].
    pub fn annotation(self) -> Option<&'static str> {
        match self {
            Self::On => None,
            Self::Off => Some("true"),
            Self::AllOff => Some("all"),
        }
    }

    pub fn keeps(self, entry: &Value) -> bool {
        match self {
            Self::On => true,
            Self::Off => entry
                .get("name")
                .and_then(Value::as_str)
                .is_some_and(|name| OVERRIDE_ENTRIES.contains(&name)),
            Self::AllOff => false,
        }
    }
}
