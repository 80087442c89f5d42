//! Ends an unlock that has expired.

use serde_json::Value;

use super::note::Unlock;
use crate::argocd::names;
use crate::fields::Path;

/// The merge patch that ends an expired unlock. It needs no webhook, so auto-sync resumes even while that is off.
pub fn expiry_patch(unlock: &Unlock, resource_version: &str) -> Value {
    let mut patch = Value::Null;
    Path::of(["metadata", "resourceVersion"]).set(&mut patch, resource_version.into());
    Path::annotation(names::UNLOCKED).set(&mut patch, Value::Null);
    if let Some(automated) = unlock.pause.as_ref().and_then(|pause| pause.automated.clone()) {
        Path::of(["spec", "syncPolicy", "automated"]).set(&mut patch, automated);
    }
    patch
}
