//! Entries about driftgate's own settings. They are updates of an object of the kind `Settings`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::redact::without_credentials;
use super::{Action, Change, Entry, ObjectRef, Outcome, Verdict};
use crate::config::{Config, FlatConfig, FullConfig};
use crate::fields::Path;

pub(crate) const GROUP: &str = "driftgate.io";
pub(crate) const KIND: &str = "Settings";

/// Never recorded: these differ between replicas, and a URL may hold a password.
const ADDRESSES: [&str; 6] = [
    "listen",
    "httpListen",
    "metricsListen",
    "url",
    "argocdUrl",
    "ledger.url",
];

/// The settings whose changes are recorded.
pub(crate) fn recorded(config: &FullConfig) -> FlatConfig {
    let mut flat = config.flat();
    flat.retain(|key, _| !ADDRESSES.contains(&key.as_str()));
    // A scope is shown as it was written, without all that it leaves unset.
    let scopes = flat.get_mut("scopes").and_then(Value::as_array_mut);
    for scope in scopes.into_iter().flatten().filter_map(Value::as_object_mut) {
        scope.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    }
    flat
}

/// Brings the cluster's `known` settings up to one replica's `current` ones, and returns what that changed.
///
/// `previous` is what the replica ran with until now. Where that is not the known value, it lags behind another replica,
/// which has recorded more already. A key that was not known is no change: an earlier release lacked it.
pub(crate) fn update(known: &mut FlatConfig, previous: Option<&FlatConfig>, current: &FlatConfig) -> Vec<Change> {
    let mut changes = Vec::new();
    for (key, after) in current {
        let before = known.entry(key.clone()).or_insert_with(|| after.clone());
        let is_lagging = previous.is_some_and(|previous| previous.get(key) != Some(before));
        if before != after && !is_lagging {
            changes.push(Change {
                path: Path::of(key.split('.')),
                before: std::mem::replace(before, after.clone()),
                after: after.clone(),
                declared: true,
            });
        }
    }
    changes
}

/// An entry that lacks only its changes.
pub(crate) fn changed(config: &Config, now: Timestamp, message: &str) -> Entry {
    Entry {
        object: ObjectRef {
            group: GROUP.into(),
            kind: KIND.into(),
            namespace: config.namespace.clone(),
            name: config.registration.name.clone(),
        },
        ..Entry::own(Action::Update, &config.cluster, now, message)
    }
}

pub(crate) fn refused(config: &Config, now: Timestamp, why: &str) -> Entry {
    let message = format!("The last good settings hold: {}", without_credentials(why));
    Entry {
        outcome: Outcome::Denied,
        verdict: Verdict::Denied,
        ..changed(config, now, &message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str) -> FlatConfig {
        recorded(&FullConfig::load(Some(file), []).unwrap())
    }

    fn shown(changes: &[Change]) -> String {
        let shown = |change: &Change| format!("{}: {} {}", change.path, change.before, change.after);
        changes.iter().map(shown).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn a_change_has_both_values_and_never_an_address() {
        let mut known = load("ledger: 'postgres://a:old@db/x'");
        known.remove("logLevel");
        let current = load("{guard: deny, logLevel: debug, ledger: 'postgres://a:new@db/x', listen: '127.0.0.1:1'}");
        assert_eq!(
            shown(&update(&mut known, None, &current)),
            r#"guard.mode: "warn" "deny""#
        );
        assert_eq!(known, current);
    }

    #[test]
    fn a_replica_that_lags_takes_nothing_back() {
        let mut known = load("");
        let mut reload = |from, to| shown(&update(&mut known, Some(&load(from)), &load(to)));
        assert_eq!(reload("", "guard: deny"), r#"guard.mode: "warn" "deny""#);
        assert_eq!(reload("guard: deny", "guard: audit"), r#"guard.mode: "deny" "audit""#);
        assert_eq!(reload("", "guard: deny"), "");
        assert_eq!(reload("guard: deny", "guard: audit"), "");
    }
}
