//! The fields of Kubernetes objects: how to name one, who owns it, and what changed.
//!
//! An object arrives as JSON text, most of which no decision reads:
//! 1. A [`Scanner`] steps over the text, and [`Object`] keeps where each section lies (`scan`, `skip`, `object`).
//! 2. Each entry of `managedFields` becomes a [`FieldSet`] when it is first asked for (`managed`, `fields_v1`). A
//!    manifest gives one too (`manifest`).
//! 3. Those sets show which lists are keyed, and by what. That is the [`Shape`].
//! 4. [`diff()`] compares two versions as text (`text_diff`), and names each difference by a [`Path`].
//!
//! The mistake to avoid is naming a list item by its index, which means another item once one is inserted before it.
//! A path names items by key, and a list that has no usable keys is one value.

mod builtin;
mod content_digest;
mod cursor;
mod diff;
mod digest;
mod fields_v1;
mod managed;
mod manifest;
mod object;
mod path;
mod scan;
mod schema;
mod set;
mod shape;
mod skip;
mod step;
mod syntax;
mod text_diff;
mod tree;

#[cfg(test)]
pub(crate) mod arbitrary;

pub(crate) use builtin::{default_at, is_map, is_map_key, last_field, parent_field};
pub use diff::{Difference, diff, diff_values};
pub use digest::{Digest, DigestKey};
pub(crate) use managed::MAX_MANAGERS;
pub use managed::ManagedEntry;
pub use object::{Metadata, Object};
pub use path::Path;
pub use scan::{BadJson, Scanner};
pub(crate) use schema::SchemaNode;
pub use set::FieldSet;
pub(crate) use shape::MAX_SEARCHED_ITEMS;
pub use shape::Shape;
pub use step::{Key, Scalar, Step};
pub use syntax::BadPath;
pub(crate) use tree::Tree;
