//! What the tests of this module share. Its behaviour as a whole is tested from `decide`, which makes the records.

use jiff::Timestamp;
use serde_json::Value;

use super::Drift;
use crate::argocd::AppId;
use crate::entry::{DriftKind, ObjectRef};

/// Open drift in the Pod `shop/web`.
pub(super) fn drift(kind: DriftKind, path: &str, original: &Value, live: &Value) -> Drift {
    let mut drift = Drift {
        app: AppId::new("argocd", "shop"),
        project: "default".into(),
        cluster: "in-cluster".into(),
        kind,
        object: ObjectRef {
            group: String::new(),
            kind: "Pod".into(),
            namespace: "shop".into(),
            name: "web".into(),
        },
        api_version: "v1".into(),
        path: path.parse().unwrap(),
        order: false,
        git: original.clone(),
        live: live.clone(),
        before: Value::Null,
        index: None,
        recreated: false,
        revisions: Vec::new(),
        user: None,
        inferred_user: None,
        later_users: Vec::new(),
        allowed_by: None,
        since: Timestamp::UNIX_EPOCH,
        ended: None,
        ending: None,
        entries: Vec::new(),
    };
    if kind == DriftKind::Added {
        drift.before = drift.git.take();
    }
    drift
}
