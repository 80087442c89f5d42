//! Open drift: its kinds and endings, the commands around it, and the lock that it keeps on a field.

mod commands;
mod endings;
mod locks;

use driftgate_e2e::{Driftgate, Reply, until_some};
use serde_json::Value;

/// The app's drift, open and ended.
fn drifts(driftgate: &Driftgate, app: &str) -> Vec<Value> {
    serde_json::from_value(driftgate.json(&["drift", app, "--all"])).unwrap()
}

/// Waits for a drift that has every field of `wanted`.
#[track_caller]
fn drift_like(driftgate: &Driftgate, app: &str, wanted: &Value) -> Value {
    until_some(&format!("drift like {wanted} in {app}"), || {
        drifts(driftgate, app)
            .into_iter()
            .find(|drift| has_all_of(drift, wanted))
    })
}

fn has_all_of(value: &Value, wanted: &Value) -> bool {
    match wanted.as_object() {
        Some(fields) => fields.iter().all(|(name, wanted)| has_all_of(&value[name], wanted)),
        None => value == wanted,
    }
}

#[track_caller]
fn assert_denied(reply: &Reply) {
    assert!(
        reply.status == 403 && reply.text.contains("denied the request"),
        "{reply:?}"
    );
}
