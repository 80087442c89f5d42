//! An OpenAPI v3 schema, as the API server publishes it and as a CRD declares it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Path, Step};

/// The schema of one value. Descriptions, which are most of a schema's text, are not kept.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SchemaNode {
    #[serde(rename = "$ref")]
    pub reference: Option<String>,
    pub properties: BTreeMap<String, Self>,
    additional_properties: Option<AdditionalProperties>,
    pub items: Option<Box<Self>>,
    pub default: Option<Value>,
    required: Vec<String>,
    pub all_of: Vec<Self>,
    any_of: Option<IgnoredAny>,
    one_of: Option<IgnoredAny>,
    not: Option<IgnoredAny>,
    min_items: u64,
    min_properties: u64,
    #[serde(rename = "x-kubernetes-validations")]
    validations: Vec<IgnoredAny>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: Option<String>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    pub open: bool,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    pub kinds: Vec<KindName>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum AdditionalProperties {
    Schema(Box<SchemaNode>),
    Any(IgnoredAny),
}

#[derive(Debug, Deserialize)]
pub(crate) struct KindName {
    pub group: String,
    pub kind: String,
}

impl SchemaNode {
    /// The schema of a struct's field, or of a map's values.
    pub fn field(&self, name: &str) -> Option<&Self> {
        match &self.additional_properties {
            Some(AdditionalProperties::Schema(value)) => Some(value),
            _ => self.properties.get(name),
        }
    }

    pub fn child(&self, step: &Step) -> Option<&Self> {
        match step.as_field() {
            Some(name) => self.field(name),
            None => self.items.as_deref(),
        }
    }

    /// The schema at `path`. It does not follow `$ref`, which a CRD's schema cannot have.
    pub fn at(&self, path: &Path) -> Option<&Self> {
        path.steps().iter().try_fold(self, Self::child)
    }

    pub fn is_map(&self) -> bool {
        self.additional_properties.is_some()
    }

    pub fn is_atomic_map(&self) -> bool {
        self.map_type.as_deref() == Some("atomic")
    }

    /// Whether the API server refuses a value that lacks this field.
    pub fn requires(&self, name: &str) -> bool {
        self.required.iter().any(|required| required == name)
            && self.field(name).is_none_or(|field| field.default.is_none())
    }

    /// Whether it has a rule about several of its parts together, which the loss of any one may break.
    pub fn has_rules(&self) -> bool {
        let has_alternatives = self.any_of.is_some() || self.one_of.is_some() || self.not.is_some();
        let has_minimum = self.min_items > 1 || self.min_properties > 0;
        has_alternatives || has_minimum || !self.all_of.is_empty() || !self.validations.is_empty()
    }

    /// The value with the defaults of its fields, as the API server stores it.
    pub fn filled(&self, value: Value) -> Value {
        match (value, &self.items) {
            (Value::Object(mut map), _) => {
                for (name, field) in &self.properties {
                    if let Some(value) = map.remove(name).or_else(|| field.default.clone()) {
                        map.insert(name.clone(), field.filled(value));
                    }
                }
                map.into()
            }
            (Value::Array(items), Some(item)) => items.into_iter().map(|value| item.filled(value)).collect(),
            (value, _) => value,
        }
    }
}
