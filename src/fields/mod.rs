//! The fields of Kubernetes objects: how to name one, who owns it, and what changed.
//!
//! A [`Path`] names list items by key, never by index, so it means the same field in two versions of an object.
//! A [`Shape`] knows those keys. A [`FieldSet`] is a set of paths, and reads and writes FieldsV1.

mod diff;
mod digest;
mod fields_v1;
mod manifest;
mod object;
mod path;
mod scan;
mod schema;
mod set;
mod shape;
mod skip;
mod syntax;
mod text_diff;
mod tree;

#[cfg(test)]
pub(crate) mod arbitrary;

pub use diff::{Difference, diff, diff_values};
pub use digest::{Digest, DigestKey};
pub(crate) use object::MAX_MANAGERS;
pub use object::{ManagedEntry, Metadata, Object};
pub use path::{Key, Path, Scalar, Step};
pub use scan::{BadJson, Scanner};
pub(crate) use schema::SchemaNode;
pub use set::FieldSet;
pub(crate) use shape::MAX_SEARCHED_ITEMS;
pub use shape::Shape;
pub use syntax::BadPath;
pub(crate) use tree::Tree;
