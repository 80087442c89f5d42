//! Takes auto-sync out of an Application while an unlock pauses it, and puts it back.

use serde_json::{Map, Value};

use super::note::{Pause, Unlock};
use crate::argocd::names;
use crate::fields::Path;

pub(super) const AUTOMATED: [&str; 3] = ["spec", "syncPolicy", "automated"];

impl Pause {
    /// Takes auto-sync out of the Application, and remembers it for the end.
    pub(super) fn take_auto_sync(&mut self, app: &mut Value, by_owner: bool) {
        match Path::of(AUTOMATED).remove(app) {
            Some(automated) => {
                *self = Self {
                    automated: Some(automated),
                    from_owner: self.from_owner || by_owner,
                };
                // Argo CD would tidy an empty policy away, in a write of its own.
                let policy = Path::of(["spec", "syncPolicy"]);
                if policy.get(app).and_then(Value::as_object).is_some_and(Map::is_empty) {
                    policy.remove(app);
                }
            }
            None if by_owner && self.from_owner => self.automated = None,
            None => {}
        }
    }
}

/// The merge patch that ends an expired unlock. It needs no webhook, so auto-sync resumes even while that is off.
pub fn expiry_patch(unlock: &Unlock, resource_version: &str) -> Value {
    let mut patch = Value::Null;
    Path::of(["metadata", "resourceVersion"]).set(&mut patch, resource_version.into());
    Path::annotation(names::UNLOCKED).set(&mut patch, Value::Null);
    if let Some(automated) = unlock.pause.as_ref().and_then(|pause| pause.automated.clone()) {
        Path::of(AUTOMATED).set(&mut patch, automated);
    }
    patch
}
