//! What Argo CD's objects mean, and what it leaves on the objects that it deploys.
//!
//! Applications, AppProjects, ImageUpdaters and `argocd-cm` are each read into a small type of their own, and a
//! [`Snapshot`] holds them all. A decision about a write then asks:
//! 1. Which Application manages the object? Its tracking annotation or label says (`tracking`, `apps`).
//! 2. Who is writing? The username says, and the project if Argo CD impersonates (`writer`, `project`).
//! 3. Which fields does git declare? The object's last-applied annotation and `managedFields` say (`declared`).
//! 4. Which of those does Argo CD ignore? The `ignoreDifferences` rules say (`ignore_rule`, `ignored`, `jq`).
//!
//! The mistake to avoid is reading a rule otherwise than Argo CD does, and then acting where it would not. So a glob,
//! jq expression or sync window that cannot be read is not dropped: each reader says which answer is the safe one.

mod app_id;
mod application;
mod apps;
#[cfg(test)]
pub mod captured;
mod cron;
mod declared;
mod glob;
mod ignore_rule;
mod ignored;
mod image;
pub mod jq;
pub mod names;
mod null;
mod operation;
mod pointer;
mod project;
mod resources;
mod selector;
mod settings;
mod snapshot;
mod tracking;
mod updater;
mod window;
mod writer;

pub use app_id::AppId;
pub use application::{Application, Automated, Destination, Source, is_option_on};
pub use apps::Apps;
pub use declared::{Declared, is_apply_record, last_applied};
pub(crate) use declared::{apply_record, has_stamp};
pub use ignore_rule::IgnoreRule;
pub use ignored::Ignored;
pub use image::Image;
pub(crate) use null::or_default;
pub use operation::{Operation, OperationState, Phase, SyncRequest};
pub use project::Project;
pub use resources::{Listed, ResourceKey, Resources, SyncStatus};
pub use settings::{Settings, TrackingMethod};
pub use snapshot::Snapshot;
pub use tracking::{TrackingId, TrackingMark};
pub(crate) use tracking::{hook_annotations, is_hook};
pub use updater::{Declaration, ImageUpdater, Tool};
pub use writer::Writer;
pub(crate) use writer::is_persons_tool;

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::argocd::*;
