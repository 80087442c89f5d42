//! Entries about driftgate's own settings. They are updates of an object of the kind `Settings`.

use jiff::Timestamp;
use serde_json::Value;

use super::redact::without_credentials;
use super::{Action, Change, Entry, ObjectRef, Outcome, Verdict};
use crate::config::{Config, FlatConfig};
use crate::fields::Path;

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
pub(crate) fn recorded(config: &Config) -> FlatConfig {
    let mut flat = config.flat();
    flat.retain(|key, _| !ADDRESSES.contains(&key.as_str()));
    flat
}

/// A key that only one side has is no change: another release recorded that side.
pub(crate) fn changes(before: &FlatConfig, after: &FlatConfig) -> Vec<Change> {
    let change = |(key, after): (&String, &Value)| {
        let before = before.get(key).filter(|before| *before != after)?;
        Some(Change {
            path: Path::of(key.split('.')),
            before: before.clone(),
            after: after.clone(),
            declared: true,
        })
    };
    after.iter().filter_map(change).collect()
}

/// An entry that lacks only its changes.
pub(crate) fn changed(config: &Config, now: Timestamp, message: &str) -> Entry {
    Entry {
        object: ObjectRef {
            group: "driftgate.io".into(),
            kind: "Settings".into(),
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

    #[test]
    fn a_change_has_both_values_and_never_an_address() {
        let load = |file| recorded(&Config::load(Some(file), []).unwrap());
        let mut before = load("ledger: 'postgres://a:old@db/x'");
        before.remove("logLevel");
        let after = load("{guard: deny, logLevel: debug, ledger: 'postgres://a:new@db/x', listen: '127.0.0.1:1'}");
        let shown = |change: &Change| format!("{}: {} {}", change.path, change.before, change.after);
        assert_eq!(
            changes(&before, &after).iter().map(shown).collect::<Vec<_>>(),
            [r#"guard.mode: "warn" "deny""#]
        );
    }
}
