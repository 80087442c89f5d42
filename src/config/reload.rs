//! Which settings can change while driftgate runs, and how two sets of settings differ.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Config, FullConfig};

/// Each setting under its dotted key, such as `guard.mode`. A list is one value.
pub(crate) type FlatConfig = BTreeMap<String, Value>;

/// The keys and sections that a running process takes from its file. The chart's `driftgate.restartConfig` leaves out
/// the same ones.
const RELOADED: [&str; 14] = [
    "guard",
    "refresh.mode",
    "rescue",
    "overrides",
    "removals",
    "explain",
    "pause",
    "deletions",
    "scopes",
    "writers",
    "redact",
    "ledger.retention",
    "ledger.maxSize",
    "ledger.seal",
];

/// Maps whose keys are the user's, and may have dots in them.
const FREE_FORM: &str = "registration.annotations";

pub(crate) fn is_reloaded(key: &str) -> bool {
    let section = key.split('.').next().unwrap_or_default();
    RELOADED.contains(&key) || RELOADED.contains(&section)
}

impl FullConfig {
    /// These settings, with those of `wanted` that need no restart.
    pub(crate) fn reloaded(&self, wanted: &Self) -> Self {
        let mut config = Config::clone(self);
        config.refresh.mode = wanted.refresh.mode;
        config.overrides = wanted.overrides.clone();
        config.removals = wanted.removals.clone();
        config.explain = wanted.explain.clone();
        config.redact = wanted.redact.clone();
        config.ledger.retention = wanted.ledger.retention;
        config.ledger.max_size = wanted.ledger.max_size;
        // The default writers follow from settings that need a restart. Taken early, they would make a person of the
        // Argo CD that this process still watches.
        if self.has_same_default_writers(wanted) {
            config.writers = wanted.writers.clone();
        }
        Self {
            seal_interval: wanted.seal_interval,
            reach: self.reach.clone(),
            ..Self::new(config, wanted.guard.clone(), wanted.scopes.clone(), wanted.cures)
        }
    }

    fn has_same_default_writers(&self, other: &Self) -> bool {
        self.namespace == other.namespace
            && self.argocd_namespace == other.argocd_namespace
            && self.registration.name == other.registration.name
            && self.is_spoke() == other.is_spoke()
    }

    pub(crate) fn flat(&self) -> FlatConfig {
        let mut flat = FlatConfig::new();
        flatten("", self.to_json(), &mut flat);
        flat
    }

    /// The keys whose value is another in `other`.
    pub(crate) fn differing_keys(&self, other: &Self) -> Vec<String> {
        let mut own = self.flat();
        let others = other.flat();
        // The flat settings hide the sinks' URLs.
        let urls = |config: &Self| -> Vec<_> { config.reach.notify.iter().map(|sink| sink.url.clone()).collect() };
        let has_other_urls = urls(self) != urls(other);
        own.retain(|key, value| others.get(key) != Some(value) || (key == "notify" && has_other_urls));
        own.into_keys().collect()
    }
}

fn flatten(key: &str, value: Value, flat: &mut FlatConfig) {
    match value {
        Value::Object(section) if key != FREE_FORM => {
            for (name, value) in section {
                flatten(format!("{key}.{name}").trim_start_matches('.'), value, flat);
            }
        }
        value => drop(flat.insert(key.to_owned(), value)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str) -> FullConfig {
        FullConfig::load(Some(file), []).unwrap()
    }

    #[test]
    fn exactly_the_listed_keys_are_taken() {
        let wanted = load(
            "
            guard: {mode: strict, breakGlassGroups: sre, allow: [{users: a}], link: 'https://example.com'}
            refresh: {mode: off, grace: 1s, every: 1m, rate: 1}
            rescue: {mode: off, stall: 1m, hooks: true}
            deletions: {mode: on, apps: 1, objects: 1}
            overrides: {mode: off, failClosed: false, trustArgocdServer: true}
            removals: {mode: off, staleManagers: none}
            explain: off
            pause: {mode: off, for: 1h}
            scopes: [{apps: shop, guard: audit}]
            writers: {argocd: a, argocdServer: b, applicationSet: c, updaters: d, system: e, driftgate: f}
            redact: {kinds: Vault, names: pin, paths: spec.pin}
            ledger: {retention: 1d, maxSize: 1Gi, seal: 1m, wait: 1ms, export: true}
            registration: {timeout: 1s, annotations: {a.b: c}}
            logLevel: debug",
        );
        let running = load("");
        let reloaded = running.reloaded(&wanted);
        let listed: Vec<_> = running.flat().into_keys().filter(|key| is_reloaded(key)).collect();
        assert_eq!(running.differing_keys(&reloaded), listed);
        assert_eq!(
            reloaded.differing_keys(&wanted).join(" "),
            "ledger.export ledger.wait logLevel refresh.every refresh.grace refresh.rate registration.annotations \
             registration.timeout"
        );
    }

    #[test]
    fn a_sinks_new_url_waits_for_a_restart() {
        let running = load("notify: {url: 'https://a'}");
        assert_eq!(running.differing_keys(&load("notify: {url: 'https://b'}")), ["notify"]);
        assert!(running.differing_keys(&running).is_empty());
    }

    #[test]
    fn argocd_stays_trusted_until_the_restart_that_moves_it() {
        let reloaded = load("").reloaded(&load("{argocdNamespace: cd, guard: deny}"));
        let controller = "system:serviceaccount:argocd:argocd-application-controller";
        assert!(reloaded.writers.argocd.matches(controller));
        assert_eq!(load("").differing_keys(&reloaded), ["guard.mode"]);
    }
}
