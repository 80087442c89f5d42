//! Scopes, which set a mode for some Applications only.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};

use super::guard::FullGuard;
use super::{CureMode, FullGuardMode, Globs, GuardMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    Refresh,
    Rescue,
    Overrides,
    Removals,
    Explain,
}

/// The Application, and the namespace, that scopes are matched against.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub project: &'a str,
    pub app_namespace: &'a str,
    pub app_name: &'a str,
    pub app_labels: &'a BTreeMap<String, String>,
    /// The object's namespace, or the Application's destination where there is no such object.
    pub namespace: &'a str,
}

/// Modes for whatever meets every condition that is given.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scope {
    pub projects: Globs,
    pub apps: Globs,
    pub labels: BTreeMap<String, Globs>,
    pub namespaces: Globs,
    pub guard: Option<GuardMode>,
    pub refresh: Option<CureMode>,
    pub rescue: Option<CureMode>,
    pub overrides: Option<CureMode>,
    pub removals: Option<CureMode>,
    pub explain: Option<CureMode>,
}

/// A scope as the config file has it, where `guard` can be a whole section.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct FullScope {
    projects: Globs,
    apps: Globs,
    labels: BTreeMap<String, Globs>,
    namespaces: Globs,
    #[serde(serialize_with = "as_written")]
    pub guard: Option<FullGuard>,
    refresh: Option<CureMode>,
    rescue: Option<CureMode>,
    overrides: Option<CureMode>,
    removals: Option<CureMode>,
    explain: Option<CureMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<CureMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletions: Option<CureMode>,
}

#[expect(clippy::ref_option, reason = "serde passes the field by reference")]
fn as_written<S: Serializer>(guard: &Option<FullGuard>, output: S) -> Result<S::Ok, S::Error> {
    match guard {
        Some(guard) if guard.is_only_a_mode() => guard.mode.serialize(output),
        other => other.serialize(output),
    }
}

impl FullScope {
    pub fn released(&self) -> Scope {
        let mode = self.guard.as_ref().and_then(|guard| guard.mode);
        Scope {
            projects: self.projects.clone(),
            apps: self.apps.clone(),
            labels: self.labels.clone(),
            namespaces: self.namespaces.clone(),
            guard: mode.map(FullGuardMode::released),
            refresh: self.refresh,
            rescue: self.rescue,
            overrides: self.overrides,
            removals: self.removals,
            explain: self.explain,
        }
    }

    pub fn from_released(scope: &Scope) -> Self {
        Self {
            projects: scope.projects.clone(),
            apps: scope.apps.clone(),
            labels: scope.labels.clone(),
            namespaces: scope.namespaces.clone(),
            guard: scope.guard.map(|mode| FullGuard {
                mode: Some(FullGuardMode::from_released(mode)),
                ..FullGuard::default()
            }),
            refresh: scope.refresh,
            rescue: scope.rescue,
            overrides: scope.overrides,
            removals: scope.removals,
            explain: scope.explain,
            pause: None,
            deletions: None,
        }
    }
}

impl Scope {
    pub(crate) fn matches(&self, subject: &Subject) -> bool {
        let allows = |globs: &Globs, text: &str| globs.is_empty() || globs.matches(text);
        let has_label =
            |(key, values): (_, &Globs)| subject.app_labels.get(key).is_some_and(|value| values.matches(value));
        allows(&self.projects, subject.project)
            && allows(&self.namespaces, subject.namespace)
            && (allows(&self.apps, subject.app_name)
                || self
                    .apps
                    .matches(&format!("{}/{}", subject.app_namespace, subject.app_name)))
            && self.labels.iter().all(has_label)
    }

    pub(super) fn mode(&self, cure: Cure) -> Option<CureMode> {
        match cure {
            Cure::Refresh => self.refresh,
            Cure::Rescue => self.rescue,
            Cure::Overrides => self.overrides,
            Cure::Removals => self.removals,
            Cure::Explain => self.explain,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn each_mode_comes_from_the_first_scope_that_matches_and_sets_it() {
        let file = "
            overrides: observe
            scopes:
              - {apps: argocd/shop, namespaces: canary, guard: audit}
              - {projects: ['prod-*'], labels: {tier: gold}, guard: deny, overrides: on}";
        let config = Config::load(Some(file), []).unwrap();
        let labels = BTreeMap::from([("tier".to_owned(), "gold".to_owned())]);
        let shop = Subject {
            project: "prod-eu",
            app_namespace: "argocd",
            app_name: "shop",
            app_labels: &labels,
            namespace: "shop",
        };
        let modes = |subject| (config.guard_mode(&subject), config.mode(Cure::Overrides, &subject));
        assert_eq!(modes(shop), (GuardMode::Deny, CureMode::On));
        assert_eq!(
            modes(Subject {
                namespace: "canary",
                ..shop
            }),
            (GuardMode::Audit, CureMode::On)
        );
        assert_eq!(
            modes(Subject { project: "dev", ..shop }),
            (GuardMode::Warn, CureMode::Observe)
        );
        assert_eq!(
            modes(Subject {
                app_labels: &BTreeMap::new(),
                ..shop
            }),
            (GuardMode::Warn, CureMode::Observe)
        );
    }
}
