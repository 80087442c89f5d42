//! Deletions are attributed, the mass ones are held, and what went can be put back.

mod cascades;
mod played;
mod real;

use driftgate_e2e::{Driftgate, User, until_some};
use serde_json::Value;

const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

/// Waits until the owner's hold lists this many objects, and returns it.
#[track_caller]
fn hold(driftgate: &Driftgate, owner: &str, count: usize) -> Value {
    until_some(&format!("{owner} to hold {count} deletions"), || {
        let all = driftgate.json(&["deletions"]);
        let is_it =
            |held: &&Value| held["owner"]["name"] == owner && held["objects"].as_array().unwrap().len() == count;
        all.as_array().unwrap().iter().find(is_it).cloned()
    })
}

#[track_caller]
fn approve(driftgate: &Driftgate, owner: &str) -> String {
    driftgate
        .cli(User::Bob, &["approve", owner, "--reason=it is retired", "--yes"])
        .ok()
}
