//! Facts about Kubernetes that no object states: which groups are built in, how their lists merge, what the API server
//! fills in, what Go takes for absent, and where an object is served.
//!
//! They are tables and small functions over names and JSON values. Everything below asks here, so each fact stands once.

pub(crate) mod defaults;
mod groups;
mod merge;
mod url;
mod zero;

pub(crate) use groups::{has_strategic_merge, is_built_in};
pub(crate) use merge::{Merge, merge_strategy};
pub use url::{Resource, object_url};
pub(crate) use zero::{is_zero, is_zero_throughout};
