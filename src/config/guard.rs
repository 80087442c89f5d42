//! The guard's settings, for the whole cluster or for one scope.

use serde::{Deserialize, Serialize};

use super::{FullGuardMode, Globs, GuardMode};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Guard {
    pub mode: GuardMode,
    pub break_glass_groups: Globs,
}

/// What a scope leaves out falls back on the cluster's setting, and its lists add to the cluster's.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct FullGuard {
    pub mode: Option<FullGuardMode>,
    pub break_glass_groups: Globs,
    pub allow: Vec<AllowRule>,
    /// The admin's own page, which ends each warning and denial.
    pub link: Option<String>,
}

/// Writes that are no drift. A list that is left out covers everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct AllowRule {
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub users: Globs,
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub groups: Globs,
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub kinds: Globs,
    #[serde(skip_serializing_if = "Globs::is_empty")]
    pub paths: Globs,
}

impl AllowRule {
    /// As with the subjects of a role binding, the user or any one of their groups is enough.
    pub fn covers_writer(&self, username: &str, groups: &[String]) -> bool {
        (self.users.is_empty() && self.groups.is_empty())
            || self.users.matches(username)
            || groups.iter().any(|group| self.groups.matches(group))
    }

    /// A kind may be named as in a manifest or by its plural, in any case, and with or without its group.
    pub fn covers_kind(&self, kind: &str, plural: &str, group: &str) -> bool {
        let is_named = |name: &str| {
            self.kinds.matches_in_any_case(name) || self.kinds.matches_in_any_case(&format!("{name}.{group}"))
        };
        self.kinds.is_empty() || is_named(kind) || is_named(plural)
    }

    /// A pattern covers the path that it matches, and all that lies beneath that.
    pub fn covers_path(&self, path: &str) -> bool {
        let mut above = path.match_indices(['.', '[']).filter_map(|(end, _)| path.get(..end));
        self.paths.is_empty() || self.paths.matches(path) || above.any(|above| self.paths.matches(above))
    }
}

impl FullGuard {
    /// Whether it sets nothing but its mode, and so can be written as that one word.
    pub(super) fn is_only_a_mode(&self) -> bool {
        self.break_glass_groups.is_empty() && self.allow.is_empty() && self.link.is_none()
    }

    pub(super) fn released(&self) -> Guard {
        Guard {
            mode: self.mode.unwrap_or_default().released(),
            break_glass_groups: self.break_glass_groups.clone(),
        }
    }
}

impl FullGuardMode {
    pub(super) fn released(self) -> GuardMode {
        match self {
            Self::Audit => GuardMode::Audit,
            Self::Warn => GuardMode::Warn,
            Self::Deny | Self::Strict => GuardMode::Deny,
        }
    }

    pub(super) fn from_released(mode: GuardMode) -> Self {
        match mode {
            GuardMode::Audit => Self::Audit,
            GuardMode::Warn => Self::Warn,
            GuardMode::Deny => Self::Deny,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rule(json: serde_json::Value) -> AllowRule {
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn a_user_or_a_group_is_enough() {
        let rule = rule(json!({"users": "keda-*", "groups": "operators"}));
        assert!(rule.covers_writer("keda-operator", &[]));
        assert!(rule.covers_writer("other", &["operators".into()]));
        assert!(!rule.covers_writer("other", &["staff".into()]));
    }

    #[test]
    fn a_kind_is_taken_as_kubectl_takes_it() {
        let covers = |name: &str| rule(json!({"kinds": name})).covers_kind("Deployment", "deployments", "apps");
        assert!(
            ["Deployment", "deployment", "deployments.apps", "*.apps"]
                .into_iter()
                .all(covers)
        );
        assert!(!["StatefulSet", "Deployment.example.com"].into_iter().any(covers));
    }

    #[test]
    fn a_path_covers_what_lies_beneath_it_and_not_its_neighbours() {
        let rule = rule(json!({"paths": ["spec.replicas", "webhooks[*].clientConfig"]}));
        assert!(rule.covers_path("spec.replicas"));
        assert!(rule.covers_path("webhooks[name=a.example.com].clientConfig.caBundle"));
        assert!(!rule.covers_path("spec.replicasPerZone") && !rule.covers_path("spec"));
    }
}
