//! The answers to the API server's two calls. Each reads only the review, the snapshot, its [`Background`] and the
//! time, so `driftgate review` can replay it without a cluster.
//!
//! [`mutate`] lets the cures edit the object. [`validate`] then sees the final object, and [`record`] takes it through
//! four steps:
//!
//! 1. [`changes`]: which paths differ, and which of them git declares.
//! 2. [`drift`]: which of those depart from git, one by one in [`edits`], and what that does to the open drift.
//! 3. [`guard`]: whether to allow that, warn of it or deny it, under the settings of [`guards`].
//! 4. The ledger's entry, with the [`evidence`] that settling needs if the write may be stored.
//!
//! The one risk is a denial that locks somebody out. So the guard applies only to people, pipelines and operators. And
//! it never denies a change of finalizers alone, or a write to a terminating object or in driftgate's own namespace.

mod background;
mod changes;
mod drift;
mod edits;
mod evidence;
mod guard;
mod guard_messages;
mod guards;
mod holders;
mod ignored;
mod owner_changes;
mod phases;
mod places;
mod record;
mod records;
mod sync_effect;

#[cfg(test)]
mod drift_properties;
#[cfg(test)]
mod guard_tests;
#[cfg(test)]
mod record_tests;

pub(crate) use background::{Background, FullDecision};
pub use phases::{mutate, validate};
pub(crate) use phases::{mutate_with, needs_schema, validate_with};
pub(crate) use records::WriteRecords;

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::decide::*;
