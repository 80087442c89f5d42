//! Scopes, which set a mode for some Applications only.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CureMode, Globs, GuardMode};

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
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
