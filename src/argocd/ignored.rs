//! `ignoreDifferences`, applied as Argo CD applies it: by deleting what it names from both sides.

use serde_json::Value;

use super::{Application, IgnoreRule, ResourceKey, Settings, jq, pointer};
use crate::fields::{Object, Path, Shape};

/// The rules that apply to one object.
#[derive(Debug, Default)]
pub struct Ignored<'a> {
    rules: Vec<&'a IgnoreRule>,
    has_unreadable_rule: bool,
}

impl<'a> Ignored<'a> {
    /// Tenants write the rules and each costs a walk of the object, so one object gets only so many.
    const MAX_PATHS: usize = 256;

    pub fn new(rules: impl IntoIterator<Item = &'a IgnoreRule>, key: ResourceKey) -> Self {
        let mut ignored = Self::default();
        for rule in rules {
            match rule.matches(key) {
                Some(true) => {
                    ignored.has_unreadable_rule |= rule.pointers().count() < rule.json_pointers.len();
                    ignored.rules.push(rule);
                }
                Some(false) => {}
                None => ignored.has_unreadable_rule = true,
            }
        }
        ignored
    }

    /// Whether a rule that could not be read may be about this object. Nothing of it may then be removed.
    pub(crate) fn has_unreadable_rule(&self) -> bool {
        self.has_unreadable_rule
    }

    /// The app's rules and those of `argocd-cm` add up.
    pub fn of(app: &'a Application, settings: &'a Settings, key: ResourceKey) -> Self {
        Self::new(app.ignore_differences.iter().chain(&settings.ignore_differences), key)
    }

    /// How many pointers and jq expressions there are.
    pub fn paths(&self) -> usize {
        self.rules
            .iter()
            .map(|rule| rule.pointers().count() + rule.jq_path_expressions.len())
            .sum()
    }

    /// Deletes what the pointers and jq expressions name. With more than 256 of them, the whole object is ignored.
    pub fn strip(&self, object: &mut Value) {
        if self.paths() > Self::MAX_PATHS {
            *object = Value::Null;
        }
        for rule in &self.rules {
            rule.pointers().for_each(|path| pointer::remove(object, path));
            rule.jq_path_expressions
                .iter()
                .for_each(|expression| jq::Program::read(expression).delete(object));
        }
    }

    /// Whether a `managedFieldsManagers` rule hides a new value at `path`: one of those managers owns it in `live`.
    pub fn by_manager(&self, live: &Object, path: &Path, shape: &Shape) -> bool {
        live.meta
            .managed_fields
            .iter()
            .any(|entry| self.names_manager(&entry.manager) && entry.fields().covers(path, shape))
    }

    pub(crate) fn names_a_manager(&self) -> bool {
        self.rules.iter().any(|rule| !rule.managed_fields_managers.is_empty())
    }

    pub fn names_manager(&self, manager: &str) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.managed_fields_managers.iter().any(|name| name == manager))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const WEB: ResourceKey = ResourceKey {
        group: "apps",
        kind: "Deployment",
        namespace: "shop",
        name: "web",
    };

    fn rule(rule: Value) -> IgnoreRule {
        serde_json::from_value(rule).unwrap()
    }

    #[test]
    fn group_and_kind_are_globs_and_no_group_means_core() {
        assert!(rule(json!({"group": "*", "kind": "Deploy*", "name": "web"})).applies_to(WEB));
        assert!(!rule(json!({"kind": "Deployment"})).applies_to(WEB));
        assert!(!rule(json!({"group": "apps", "kind": "*", "namespace": "sh*"})).applies_to(WEB));
    }

    #[test]
    fn a_rule_that_cannot_be_read_is_noticed_only_where_it_may_apply() {
        let is_unread = |given| Ignored::new([&rule(given)], WEB).has_unreadable_rule();
        assert!(is_unread(
            json!({"group": "apps", "kind": "{Deployment,", "jsonPointers": ["/spec"]})
        ));
        assert!(is_unread(
            json!({"group": "apps", "kind": "Deployment", "jsonPointers": ["spec/replicas"]})
        ));
        assert!(!is_unread(
            json!({"group": "batch", "kind": "{Job,", "jsonPointers": ["/spec"]})
        ));
        assert!(!is_unread(
            json!({"group": "apps", "kind": "{Deployment,Job}", "jsonPointers": ["/spec"]})
        ));
    }

    #[test]
    fn pointers_are_unescaped_and_shift_later_indices() {
        let rule =
            rule(json!({"group": "*", "kind": "*", "jsonPointers": ["/a~1b", "/list/0", "/list/0", "/no/such"]}));
        let mut object = json!({"a/b": 1, "list": [1, 2, 3]});
        Ignored::new([&rule], WEB).strip(&mut object);
        assert_eq!(object, json!({"list": [3]}));
    }
}
