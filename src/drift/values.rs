//! A drift's values are kept for people to read, so they may be redacted or left out. These tell when they are.

use serde_json::Value;

use crate::entry::redact::HIDDEN;
use crate::fields::Path;

/// Stands for a value that there was no room for.
pub(super) const TOO_LARGE: &str = "(too large)";

/// Whether the value is all there, and so can be written to a cluster or to git.
pub(crate) fn is_whole(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.contains(HIDDEN) && text != TOO_LARGE,
        Value::Array(items) => items.iter().all(is_whole),
        Value::Object(map) => map.values().all(is_whole),
        Value::Null | Value::Bool(_) | Value::Number(_) => true,
    }
}

pub(super) fn is_redacted(path: &Path) -> bool {
    path.to_string().contains(HIDDEN)
}
