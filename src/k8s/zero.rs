//! Go's zero values, which `omitempty` leaves out, so that a built-in kind cannot tell them from an absent field.

use serde_json::Value;

/// Whether Go takes this value for an absent one.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(value) => !value,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
    }
}

/// Like [`is_zero`], and also for `0.0` and for a struct whose fields are all zero.
pub fn is_zero_throughout(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::Object(map) => map.values().all(is_zero_throughout),
        other => is_zero(other),
    }
}
