//! Why a resource is OutOfSync, and what ends it.
//!
//! The `explainer` takes the `facts` of each resource through the same steps, and makes a `report` of them:
//! 1. Two sides: Argo CD's own prediction and normalised live state, or else a guess at git's side (`infer`).
//! 2. Where they differ, down into atomic lists (`compare`).
//! 3. For each difference, who wrote it (`history`) and why it differs (`resource_diff`).
//! 4. The cures (`cure`), of which the last may be an ignore rule (`rule`).
//!
//! The mistake to avoid is a rule that hides a real change. So a rule needs evidence that no person made the
//! difference and that no sync would end it.

mod app;
mod compare;
mod cure;
mod diff_path;
mod explainer;
mod facts;
pub(crate) mod fight;
mod history;
mod infer;
mod paused;
mod report;
mod resource_diff;
mod rule;
mod schema;
mod spelling;
pub(crate) mod stuck;
mod unreadable;
mod unseen;
mod yaml;

#[cfg(test)]
mod tests;

pub use app::App;
pub use explainer::Explainer;
pub use facts::{Comparison, Facts, LiveState};
pub use report::{
    Author, Cause, Cure, Difference, EvidenceSource, Explanation, Finding, Placement, Remedy, Resource, Setting,
    shortened,
};
pub use schema::OpenApi;
pub use yaml::to_yaml;
