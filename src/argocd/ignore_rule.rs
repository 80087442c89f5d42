//! One rule of `ignoreDifferences`, and which objects it is about.

use serde::{Deserialize, Serialize};

use super::{ResourceKey, glob, or_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IgnoreRule {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_default")]
    pub json_pointers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_default")]
    pub jq_path_expressions: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "or_default")]
    pub managed_fields_managers: Vec<String>,
}

impl IgnoreRule {
    /// Stands for rules about these kinds that could not be read. Its one pointer is invalid, so it strips
    /// nothing and counts as unreadable.
    pub(super) fn unreadable(group: &str, kind: &str) -> Self {
        Self {
            group: group.to_owned(),
            kind: kind.to_owned(),
            json_pointers: vec![String::new()],
            ..Self::default()
        }
    }

    pub fn applies_to(&self, key: ResourceKey) -> bool {
        self.matches(key) == Some(true)
    }

    /// None if that depends on a glob which cannot be read.
    pub(super) fn matches(&self, key: ResourceKey) -> Option<bool> {
        let is_named = (self.name.is_empty() || self.name == key.name)
            && (self.namespace.is_empty() || self.namespace == key.namespace);
        if !is_named {
            return Some(false);
        }
        glob::both(
            glob::matches(&self.group, key.group),
            glob::matches(&self.kind, key.kind),
        )
    }

    /// The valid ones of `jsonPointers`.
    pub(super) fn pointers(&self) -> impl Iterator<Item = &String> {
        self.json_pointers.iter().filter(|pointer| pointer.starts_with('/'))
    }
}
