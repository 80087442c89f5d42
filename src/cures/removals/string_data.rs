//! A Secret's `stringData.k` is its `data.k`.
//!
//! The API server moves each key from `stringData` to `data`, so the live object has only `data`. Manifests, records
//! and ignore rules may use either name, and neither kind of apply deletes `data.k` when `stringData.k` goes. Removals
//! work with the name under `data`, and translate here.

use serde_json::Value;

use crate::fields::{FieldSet, Object, Path, Step};

const DATA: &str = "data";
const STRING_DATA: &str = "stringData";

pub(super) fn data_path() -> Path {
    Path::of([DATA])
}

pub(super) fn string_data_path() -> Path {
    Path::of([STRING_DATA])
}

/// Whether the path is `data.k`, in an object of any kind.
pub(super) fn is_data_key(path: &Path) -> bool {
    matches!(path.steps(), [Step::Field(map), _] if map == DATA)
}

/// Whether the path is `data.k` of a Secret.
pub(super) fn is_secret_key(object: &Object, path: &Path) -> bool {
    is_data_key(path) && object.is("", "Secret")
}

/// `stringData.k`, if the path is `data.k` of a Secret.
pub(super) fn alias(object: &Object, key: &Path) -> Option<Path> {
    if !is_secret_key(object, key) {
        return None;
    }
    Some(string_data_path().join(key.steps().last()?.clone()))
}

/// The [`alias`] of each of a Secret's keys in `paths`.
pub(super) fn aliases(object: &Object, paths: &FieldSet) -> FieldSet {
    match paths.at(&data_path()) {
        Some(keys) if object.is("", "Secret") => keys.beneath(&string_data_path()),
        _ => FieldSet::EMPTY,
    }
}

/// Adds `data.k` for each `stringData.k` in `paths`.
pub(super) fn add_data_keys(paths: &mut FieldSet) {
    if let Some(keys) = paths.at(&string_data_path()).cloned() {
        paths.merge(&keys.beneath(&data_path()));
    }
}

/// Gives a Secret's content its keys under both names.
pub(super) fn copy_from_data(object: &Object, content: &mut Value) {
    if object.is("", "Secret")
        && let Some(data) = content.get(DATA).cloned()
    {
        string_data_path().set(content, data);
    }
}
