//! A value of an object, as an entry holds it.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

/// A value that is parsed, or still JSON text.
pub trait JsonValue: Default + DeserializeOwned + Serialize + Send {
    fn json(&self) -> Cow<'_, str>;

    /// About how much memory it takes once it is parsed. A map has room for eleven fields from the start.
    fn parsed_bytes(&self) -> usize {
        let json = self.json();
        if json.starts_with('"') {
            return json.len();
        }
        let cost = |byte| match byte {
            b'{' => 640,
            b'[' | b',' | b':' => 64,
            _ => 1,
        };
        json.bytes().map(cost).sum()
    }
}

impl JsonValue for Value {
    fn json(&self) -> Cow<'_, str> {
        self.to_string().into()
    }
}

impl JsonValue for Box<RawValue> {
    fn json(&self) -> Cow<'_, str> {
        self.get().into()
    }
}
