//! Facts about Kubernetes that no object states.
//!
//! No data moves through here. Each file is a table or a small function that the other modules ask:
//! - `groups`: which API groups are built in.
//! - `merge`: the merge keys of the built-in lists.
//! - `defaults`: what the API server fills in.
//! - `zero`: which values Go takes for absent.
//! - `url`: where an object is served.
//!
//! The risk is that the tables go by a field's name, and a custom resource may use the same name with another
//! meaning. Where `managedFields` or a schema give an answer, prefer theirs.

pub(crate) mod defaults;
mod groups;
mod merge;
mod url;
mod zero;

pub(crate) use groups::{has_strategic_merge, is_built_in};
pub(crate) use merge::{Merge, merge_strategy};
pub use url::{Resource, object_url};
pub(crate) use zero::{is_zero, is_zero_throughout};
