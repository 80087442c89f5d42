//! Reads the `null` that Go writes for a nil map or list.

use serde::{Deserialize, Deserializer};

/// For `deserialize_with`: `null` gives the type's default.
pub(crate) fn or_default<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::<T>::deserialize(input)?.unwrap_or_default())
}
