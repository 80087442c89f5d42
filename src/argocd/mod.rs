//! What Argo CD's objects and marks mean.

mod application;
mod apps;
#[cfg(test)]
pub mod captured;
mod cron;
mod declared;
mod glob;
mod ignore;
pub mod jq;
pub mod names;
mod project;
mod resources;
mod selector;
mod settings;
mod snapshot;
mod tracking;
mod updater;
mod window;
mod writer;

pub use application::{
    AppId, Application, Automated, Destination, Operation, OperationState, Phase, Source, SyncRequest, is_option_on,
};
pub use apps::Apps;
pub use declared::{Declared, is_apply_record, last_applied};
pub(crate) use declared::{apply_record, has_stamp};
pub use ignore::{IgnoreRule, Ignored};
pub use project::Project;
pub use resources::{Listed, ResourceKey, Resources, SyncStatus};
pub use settings::{Settings, TrackingMethod};
pub use snapshot::Snapshot;
pub(crate) use tracking::is_hook;
pub use tracking::{Mark, TrackingId};
pub use updater::{Declaration, Image, ImageUpdater, Tool};
pub use writer::Writer;

/// Reads `null` as the default, since Go writes a nil map or list that way.
pub(crate) fn or_default<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    Ok(<Option<T> as serde::Deserialize>::deserialize(input)?.unwrap_or_default())
}
