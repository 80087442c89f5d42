//! The settings of the cures that [`Config`](super::Config) has no room for.

use serde::{Deserialize, Serialize};

use super::values::switch;
use super::{CureMode, Period};

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub(crate) struct CureSettings {
    pub(super) pause: PauseSettings,
    pub rescue: RescueSettings,
    pub deletions: DeletionSettings,
}

impl CureSettings {
    pub(super) const SECTIONS: [&str; 3] = ["pause", "rescue", "deletions"];
}

/// For the pause that starts when a person turns auto-sync off.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct PauseSettings {
    /// Without one, it follows the guard.
    pub mode: Option<CureMode>,
    #[serde(rename = "for")]
    pub period: Period,
}

impl Default for PauseSettings {
    fn default() -> Self {
        Self {
            mode: None,
            period: Period::seconds(4 * 3600),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RescueSettings {
    pub(super) mode: CureMode,
    /// How long a sync waits on a resource before a commit that changes that resource may overtake it.
    pub stall: Period,
    /// Whether a sync may be terminated while a hook runs, which deletes the hook.
    #[serde(deserialize_with = "switch")]
    pub hooks: bool,
}

impl Default for RescueSettings {
    fn default() -> Self {
        Self {
            mode: CureMode::On,
            stall: Period::seconds(30),
            hooks: false,
        }
    }
}

/// For the brake on mass deletions.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DeletionSettings {
    pub(super) mode: CureMode,
    /// The most apps that one ApplicationSet or parent may delete within a minute.
    pub apps: u32,
    /// The most objects that an automated sync may prune, if they are more than half of the app.
    pub objects: u32,
}

impl Default for DeletionSettings {
    fn default() -> Self {
        Self {
            mode: CureMode::Observe,
            apps: 3,
            objects: 10,
        }
    }
}
