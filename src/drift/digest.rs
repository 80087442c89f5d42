//! The digest of a value, which tells whether a path has git's value again without anybody keeping a Secret's.

use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fields::{Digest, DigestKey, Path, Shape, Step};

/// The sum of the keyed digests of a value's leaves, and zero for a value that is absent.
///
/// Being a sum, the digest of a list item follows an edit inside it: take away what was there, and add what came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct ValueDigest(u64);

impl ValueDigest {
    /// `shape` is that of the whole object.
    pub fn of(path: &Path, value: Option<&Value>, shape: &Shape, key: &DigestKey) -> Self {
        let place = path
            .steps()
            .iter()
            .fold(Digest::default(), |above, step| key.of((above, step)));
        match value {
            None | Some(Value::Null) => Self::default(),
            Some(Value::Object(map)) if !map.is_empty() => value_at(place, value, &shape.at(path), key),
            Some(Value::Array(_)) => value_at(place, value, &shape.at(path), key),
            // By itself, as in `automated: {}`, an empty map is a value.
            Some(leaf) => Self(key.of((place, leaf)).0),
        }
    }
}

fn value_at(place: Digest, value: Option<&Value>, shape: &Shape, key: &DigestKey) -> ValueDigest {
    let part = |step: Step, part: &Value| value_at(key.of((place, &step)), Some(part), &shape.child(&step), key);
    let parts: Vec<_> = match value {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Object(map)) => map.iter().map(|(name, value)| part(Step::field(name), value)).collect(),
        Some(Value::Array(items)) if let Some(steps) = shape.steps(items) => steps
            .into_iter()
            .zip(items)
            .map(|(step, item)| part(step, item))
            .collect(),
        Some(leaf) => return ValueDigest(key.of((place, leaf)).0),
    };
    parts.into_iter().fold(ValueDigest::default(), Add::add)
}

impl Add for ValueDigest {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl Sub for ValueDigest {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn digest(path: &str, value: &Value) -> ValueDigest {
        ValueDigest::of(
            &path.parse().unwrap(),
            Some(value),
            &Shape::default(),
            &DigestKey::default(),
        )
    }

    #[test]
    fn an_items_digest_follows_an_edit_inside_it() {
        let container = |value: &str| {
            let item = json!({"name": "web", "env": [{"name": "A", "value": value}], "resources": {}});
            digest("containers[name=web]", &item)
        };
        let variable = |value: &str| digest("containers[name=web].env[name=A].value", &value.into());
        assert_eq!(container("1") - variable("1") + variable("2"), container("2"));
    }

    #[test]
    fn values_that_change_places_differ() {
        assert_ne!(
            digest("data", &json!({"a": 1, "b": 2})),
            digest("data", &json!({"a": 2, "b": 1}))
        );
        assert_ne!(digest("args", &json!(["a", "b"])), digest("args", &json!(["b", "a"])));
        assert_ne!(digest("automated", &json!({})), ValueDigest::default());
    }
}
