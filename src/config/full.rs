//! Every setting: those of [`Config`], which is public and so cannot grow, and those that came after it.

use std::ops::Deref;
use std::sync::Arc;

use serde_json::{Value, json};

use super::cures::CureSettings;
use super::scope::FullScope;
use super::{Config, CureMode, FullGuard, FullGuardMode, Period, ReachSettings, Subject};

/// Its `guard` and `scopes` take the place of those in `base`, where `strict` reads as `deny`.
#[derive(Clone, Debug)]
pub(crate) struct FullConfig {
    pub base: Arc<Config>,
    pub(super) guard: FullGuard,
    pub(super) scopes: Vec<FullScope>,
    pub cures: CureSettings,
    pub reach: ReachSettings,
    /// `ledger.seal`.
    pub seal_interval: Period,
}

pub(crate) const DEFAULT_SEAL_INTERVAL: Period = Period::seconds(600);

impl Deref for FullConfig {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.base
    }
}

impl From<Arc<Config>> for FullConfig {
    fn from(base: Arc<Config>) -> Self {
        let mut cures = CureSettings::default();
        cures.rescue.mode = base.rescue.mode;
        Self {
            guard: FullGuard {
                mode: Some(FullGuardMode::from_released(base.guard.mode)),
                break_glass_groups: base.guard.break_glass_groups.clone(),
                ..FullGuard::default()
            },
            scopes: base.scopes.iter().map(FullScope::from_released).collect(),
            cures,
            reach: ReachSettings::default(),
            seal_interval: DEFAULT_SEAL_INTERVAL,
            base,
        }
    }
}

impl FullConfig {
    pub(super) fn new(mut base: Config, mut guard: FullGuard, scopes: Vec<FullScope>, cures: CureSettings) -> Self {
        guard.mode.get_or_insert_default();
        base.guard = guard.released();
        base.rescue.mode = cures.rescue.mode;
        base.scopes = scopes.iter().map(FullScope::released).collect();
        Self {
            base: Arc::new(base),
            guard,
            scopes,
            cures,
            reach: ReachSettings::default(),
            seal_interval: DEFAULT_SEAL_INTERVAL,
        }
    }

    /// The mode where no scope sets one.
    pub fn default_guard_mode(&self) -> FullGuardMode {
        self.guard.mode.unwrap_or_default()
    }

    /// The guard's settings for one subject: those of each scope that matches it, and then the cluster's.
    pub fn guard_for(&self, subject: &Subject) -> ScopedGuard<'_> {
        let mut layers = Vec::new();
        for (scope, conditions) in self.scopes.iter().zip(&self.base.scopes) {
            if let Some(guard) = &scope.guard
                && conditions.matches(subject)
            {
                layers.push(guard);
            }
        }
        layers.push(&self.guard);
        ScopedGuard(layers)
    }

    /// The mode that the first matching scope names, if one does.
    fn scoped_mode(&self, subject: &Subject, mode: fn(&FullScope) -> Option<CureMode>) -> Option<CureMode> {
        let scopes = self.scopes.iter().zip(&self.base.scopes);
        let mut matching = scopes.filter(|(_, conditions)| conditions.matches(subject));
        matching.find_map(|(scope, _)| mode(scope))
    }

    /// None if neither a scope nor the cluster's settings name one.
    pub fn pause_mode(&self, subject: &Subject) -> Option<CureMode> {
        self.scoped_mode(subject, |scope| scope.pause).or(self.cures.pause.mode)
    }

    pub fn pause_period(&self) -> Period {
        self.cures.pause.period
    }

    pub fn brake_mode(&self, subject: &Subject) -> CureMode {
        self.scoped_mode(subject, |scope| scope.deletions)
            .unwrap_or(self.cures.deletions.mode)
    }

    /// Whether the brake is on for the cluster, or in any scope.
    pub fn has_brake(&self) -> bool {
        let mut modes = self.scopes.iter().filter_map(|scope| scope.deletions);
        self.cures.deletions.mode == CureMode::On || modes.any(|mode| mode == CureMode::On)
    }

    /// As a config file would have it.
    pub fn to_json(&self) -> Value {
        let mut settings = json!(self.base);
        if let Value::Object(sections) = &mut settings {
            sections.insert("guard".into(), json!(self.guard));
            sections.insert("scopes".into(), json!(self.scopes));
            sections.insert("pause".into(), json!(self.cures.pause));
            sections.insert("rescue".into(), json!(self.cures.rescue));
            sections.insert("deletions".into(), json!(self.cures.deletions));
            sections.insert("notify".into(), json!(self.reach.notify));
            sections.insert("extension".into(), json!(self.reach.extension));
        }
        json_patch::merge(&mut settings, &json!({"ledger": {"seal": self.seal_interval}}));
        settings
    }
}

/// The first layer that sets the mode or the link decides it. The lists of all layers add up.
pub(crate) struct ScopedGuard<'a>(Vec<&'a FullGuard>);

impl<'a> ScopedGuard<'a> {
    pub fn mode(&self) -> FullGuardMode {
        self.0.iter().find_map(|layer| layer.mode).unwrap_or_default()
    }

    pub fn link(&self) -> Option<&'a str> {
        self.0.iter().find_map(|layer| layer.link.as_deref())
    }

    pub fn is_break_glass_group(&self, group: &str) -> bool {
        self.0.iter().any(|layer| layer.break_glass_groups.matches(group))
    }

    pub fn allow_rules(&self) -> impl Iterator<Item = &'a super::AllowRule> {
        self.0.iter().flat_map(|layer| &layer.allow)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::config::GuardMode;

    const FILE: &str = "
        guard: {breakGlassGroups: sre, allow: [{users: keda}], link: 'https://wiki.example.com/drift'}
        scopes:
          - {apps: shop, guard: {allow: [{users: kargo}], breakGlassGroups: shop-on-call}}
          - {projects: prod, guard: strict}";

    fn subject<'a>(project: &'a str, app_name: &'a str) -> Subject<'a> {
        static NO_LABELS: BTreeMap<String, String> = BTreeMap::new();
        Subject {
            project,
            app_namespace: "argocd",
            app_name,
            app_labels: &NO_LABELS,
            namespace: app_name,
        }
    }

    #[test]
    fn a_scope_adds_to_the_lists_and_leaves_the_mode_to_a_later_one() {
        let config = FullConfig::load(Some(FILE), []).unwrap();
        let shop = config.guard_for(&subject("prod", "shop"));
        assert_eq!((shop.mode(), shop.allow_rules().count()), (FullGuardMode::Strict, 2));
        assert!(shop.is_break_glass_group("sre") && shop.is_break_glass_group("shop-on-call"));
        assert_eq!(shop.link(), Some("https://wiki.example.com/drift"));

        let blog = config.guard_for(&subject("dev", "blog"));
        assert_eq!((blog.mode(), blog.allow_rules().count()), (FullGuardMode::Warn, 1));
        assert!(!blog.is_break_glass_group("shop-on-call"));
    }

    #[test]
    fn the_released_config_reads_strict_as_deny() {
        let config = Config::load(Some(FILE), []).unwrap();
        assert_eq!(config.guard_mode(&subject("prod", "shop")), GuardMode::Deny);
    }

    #[test]
    fn its_json_loads_as_itself() {
        let json = FullConfig::load(Some(FILE), []).unwrap().to_json();
        assert_eq!(json["scopes"][1]["guard"], "strict");
        assert_eq!(FullConfig::load(Some(&json.to_string()), []).unwrap().to_json(), json);
    }

    #[test]
    fn a_mistake_is_named_with_its_fix() {
        for (file, words) in [
            ("guard: {allow: [{}]}", "guard.allow[0]: it would allow every write"),
            ("scopes: [{guard: {allow: [{users: []}]}}]", "scopes[0].guard.allow[0]"),
            ("guard: {allow: [{user: keda}]}", "did you mean `users`?"),
            ("guard: {alow: []}", "did you mean `allow`?"),
            (
                "scopes: [{apps: a, allow: [{users: b}]}]",
                "write it as guard: {allow: …}",
            ),
            ("scopes: [{guard: stirct}]", "audit, warn, deny, strict"),
            ("guard: {link: wiki}", "guard.link"),
        ] {
            let error = FullConfig::load(Some(file), []).unwrap_err().to_string();
            assert!(error.contains(words), "{file}: {error}");
        }
    }
}
