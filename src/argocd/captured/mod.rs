//! Applications as real Argo CD left them, without managedFields and history, and with the repositories renamed.
//!
//! | Name | State |
//! |---|---|
//! | `synced` | `shop`, with its Namespace and the ConfigMaps `c0` and `c1`, after its first sync |
//! | `waiting-terminating`, `waiting-gone` | its self-heal between retries, during and after the Namespace's deletion |
//! | `failed-terminating`, `failed-gone` | the same for `once`, which has no retries |
//! | `failed-child` | a first sync into a namespace that is missing, and not the app's own |
//! | `waiting-broken`, `failed-broken` | the sync of an invalid manifest, between its retries and after them |
//! | `waiting-fixed`, `waiting-fixed-multi` | that sync between retries, once a fixing commit has been compared |
//! | `waiting-person` | the same, started by a person |
//! | `terminated` | that sync, terminated between retries |

use std::sync::Arc;

use serde_json::Value;

use super::Application;

/// One release from before operations held a copy of the sources, and one from after.
pub const RELEASES: [&str; 2] = ["3.1.8", "3.5.1"];

pub fn state(release: &str, name: &str) -> Value {
    let text = match release {
        "3.1.8" => include_str!("3.1.8.json"),
        "3.5.1" => include_str!("3.5.1.json"),
        other => panic!("nothing was captured from {other}"),
    };
    serde_json::from_str::<Value>(text)
        .unwrap()
        .get_mut(name)
        .unwrap()
        .take()
}

pub fn view(app: &Value) -> Arc<Application> {
    Arc::new(serde_json::from_str(&app.to_string()).unwrap())
}
