//! The decisions. Each reads only the review, the snapshot and the time, so it can be replayed offline.

mod drift;
mod guard;
mod phases;
mod record;

pub use phases::{mutate, validate};
pub(crate) use phases::{mutate_with, needs_schema};

#[doc(hidden)]
pub use crate::old_paths::decide::*;
