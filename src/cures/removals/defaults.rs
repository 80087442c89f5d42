//! The default of a field of a built-in kind, by its path.
//!
//! A default is known by its value. `maxUnavailable: 25%` is one, and `maxUnavailable: 0` is somebody's choice.

use serde_json::Value;

use super::builtin;
use crate::fields::Path;
use crate::k8s::defaults::{self, Field};

/// The value that the API server gives this field when a manifest lacks it. `parent` is the struct that it is in.
pub(super) fn of(path: &Path, parent: &Value) -> Option<Value> {
    if builtin::is_map_key(path) {
        return None;
    }
    defaults::of(&Field {
        name: builtin::last_field(path)?,
        within: builtin::parent_field(path).unwrap_or_default(),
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
                of(&path.parse().unwrap(), &parent).unwrap_or_default(),
                expected,
                "{path}"
            );
        }
    }
}
