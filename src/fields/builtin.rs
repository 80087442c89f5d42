//! What a path's names say of a field of a built-in kind: whether it is a map's key, and what its default is.

use serde_json::Value;

use super::{Path, Step};
use crate::k8s::defaults::{self, Field};

/// Maps whose keys are independent of each other, so that several writers can share one.
const MAPS: [&str; 12] = [
    "annotations",
    "binaryData",
    "capacity",
    "data",
    "hard",
    "labels",
    "limits",
    "matchLabels",
    "nodeSelector",
    "parameters",
    "requests",
    "volumeAttributes",
];

pub(crate) fn last_field(path: &Path) -> Option<&str> {
    path.steps().last()?.as_field()
}

/// The name of the field that this path lies in. For a field of a list item, that is the list's name.
pub(crate) fn parent_field(path: &Path) -> Option<&str> {
    path.steps().iter().rev().skip(1).find_map(Step::as_field)
}

pub(crate) fn is_map(path: &Path) -> bool {
    last_field(path).is_some_and(|name| MAPS.contains(&name))
}

pub(crate) fn is_map_key(path: &Path) -> bool {
    last_field(path).is_some() && is_map(&path.parent())
}

/// The value that the API server gives this field when a manifest lacks it. `parent` is the struct that it is in.
///
/// A default is known by its value. `maxUnavailable: 25%` is one, and `maxUnavailable: 0` is somebody's choice.
pub(crate) fn default_at(path: &Path, parent: &Value) -> Option<Value> {
    if is_map_key(path) {
        return None;
    }
    defaults::of(&Field {
        name: last_field(path)?,
        within: parent_field(path).unwrap_or_default(),
        parent,
        is_in_deployment_strategy: path.is_under(&["spec", "strategy"]),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_default_depends_on_where_the_field_is_and_on_its_neighbours() {
        let container = "spec.template.spec.containers[name=web]";
        let pull_policy = format!("{container}.imagePullPolicy");
        for (path, parent, expected) in [
            ("spec.strategy.rollingUpdate.maxUnavailable", json!({}), json!("25%")),
            ("spec.updateStrategy.rollingUpdate.maxUnavailable", json!({}), json!(1)),
            (
                &format!("{container}.livenessProbe.timeoutSeconds"),
                json!({}),
                json!(1),
            ),
            ("webhooks[name=a].timeoutSeconds", json!({}), json!(10)),
            (&pull_policy, json!({"image": "host:5000/web"}), json!("Always")),
            (&pull_policy, json!({"image": "web:1"}), json!("IfNotPresent")),
            (&pull_policy, json!({"image": "web@sha256:ab"}), json!("IfNotPresent")),
            ("data.protocol", json!({}), json!(null)),
        ] {
            assert_eq!(
                default_at(&path.parse().unwrap(), &parent).unwrap_or_default(),
                expected,
                "{path}"
            );
        }
    }
}
