//! Ledger entries, as `driftgate history -o json` prints them.
//!
//! These types are deliberately not the product's own: a change to the printed shape must fail a test.

use std::fmt;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::User;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: i64,
    pub time: jiff::Timestamp,
    pub user: Option<String>,
    pub manager: Option<String>,
    pub app: Option<String>,
    pub operation: String,
    pub outcome: String,
    #[serde(default)]
    pub drift: bool,
    pub object: ObjectRef,
    #[serde(default)]
    pub changes: Vec<Change>,
    #[serde(default)]
    pub last_state: Value,
    /// Every other field.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ObjectRef {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// A side on which the path did not exist is `null`.
#[derive(Clone, Debug, Deserialize)]
pub struct Change {
    pub path: String,
    #[serde(default)]
    pub before: Value,
    #[serde(default)]
    pub after: Value,
    #[serde(default)]
    pub declared: bool,
}

impl Entry {
    pub fn is_by(&self, user: User) -> bool {
        self.user.as_deref() == Some(user.name())
    }

    pub fn is_about(&self, manifest: &Value) -> bool {
        let metadata = &manifest["metadata"];
        manifest["kind"] == self.object.kind
            && metadata["name"] == self.object.name
            && metadata["namespace"].as_str().unwrap_or_default() == self.object.namespace
    }

    /// Whether it belongs to this Application of the namespace `argocd`.
    pub fn is_in_app(&self, name: &str) -> bool {
        self.app.as_deref().and_then(|app| app.strip_prefix("argocd/")) == Some(name)
    }

    pub fn is_stored(&self) -> bool {
        self.outcome == "stored"
    }

    pub fn is_gap(&self) -> bool {
        self.operation == "gap" || self.outcome == "gap"
    }

    pub fn change(&self, path: &str) -> Option<&Change> {
        self.changes.iter().find(|change| change.path == path)
    }
}

/// One line, for the messages of failing tests.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            id,
            operation,
            outcome,
            object: ObjectRef { kind, name, .. },
            ..
        } = self;
        write!(
            f,
            "#{id} {outcome} {operation} {kind}/{name} by {}",
            self.user.as_deref().unwrap_or("nobody")
        )?;
        self.changes
            .iter()
            .try_for_each(|change| write!(f, "; {}: {} -> {}", change.path, change.before, change.after))
    }
}
