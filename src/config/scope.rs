//! Setting a mode for some Applications only.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Config, CureMode, Globs, GuardMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    Refresh,
    Rescue,
    Overrides,
    Removals,
    Explain,
}

/// What a mode is wanted for.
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

impl Scope {
    fn holds(&self, subject: &Subject) -> bool {
        let allows = |globs: &Globs, text: &str| globs.is_empty() || globs.matches(text);
        let has_label = |(key, values): (_, &Globs)| subject.app_labels.get(key).is_some_and(|it| values.matches(it));
        allows(&self.projects, subject.project)
            && allows(&self.namespaces, subject.namespace)
            && (allows(&self.apps, subject.app_name)
                || self
                    .apps
                    .matches(&format!("{}/{}", subject.app_namespace, subject.app_name)))
            && self.labels.iter().all(has_label)
    }

    fn mode(&self, cure: Cure) -> Option<CureMode> {
        match cure {
            Cure::Refresh => self.refresh,
            Cure::Rescue => self.rescue,
            Cure::Overrides => self.overrides,
            Cure::Removals => self.removals,
            Cure::Explain => self.explain,
        }
    }
}

impl Config {
    /// The first scope that holds and sets this mode decides.
    fn scoped<T>(&self, subject: &Subject, mode: impl Fn(&Scope) -> Option<T>) -> Option<T> {
        self.scopes
            .iter()
            .find_map(|scope| mode(scope).filter(|_| scope.holds(subject)))
    }

    pub fn mode(&self, cure: Cure, subject: &Subject) -> CureMode {
        self.scoped(subject, |scope| scope.mode(cure)).unwrap_or(match cure {
            Cure::Refresh => self.refresh.mode,
            Cure::Rescue => self.rescue.mode,
            Cure::Overrides => self.overrides.mode,
            Cure::Removals => self.removals.mode,
            Cure::Explain => self.explain.mode,
        })
    }

    pub fn guard_mode(&self, subject: &Subject) -> GuardMode {
        self.scoped(subject, |scope| scope.guard).unwrap_or(self.guard.mode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_comes_from_the_first_scope_that_holds_and_sets_it() {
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
