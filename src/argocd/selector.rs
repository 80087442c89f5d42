//! Kubernetes' label selector.
//!
//! `kube::core::Selector` does not serve here. It refuses a `NotIn` without `values`, which selects everything here,
//! and it would need a copy of the labels as a map for each match.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::or_default;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(deserialize_with = "or_default")]
    values: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Selector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

impl Selector {
    pub fn matches(&self, labels: &Value) -> bool {
        let label = |key: &str| labels.get(key).and_then(Value::as_str);
        let meets = |requirement: &Requirement| {
            let is_listed =
                label(&requirement.key).is_some_and(|value| requirement.values.iter().any(|listed| listed == value));
            match requirement.operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "Exists" => label(&requirement.key).is_some(),
                "DoesNotExist" => label(&requirement.key).is_none(),
                _ => false,
            }
        };
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(meets)
    }
}
