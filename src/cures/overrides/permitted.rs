//! Which of an Application's keys may be overridden.

use serde_json::Value;

use crate::argocd::{AppId, Declaration, Snapshot, Tool, names};
use crate::config::Globs;
use crate::fields::Path;

pub(super) struct Permitted {
    /// The images that an updater is configured to write.
    declarations: Vec<Declaration>,
    /// The keys in [`names::KEEP`], which anybody may override.
    pub keep: Globs,
}

impl Permitted {
    pub fn of(snapshot: &Snapshot, id: &AppId, app: &Value) -> Self {
        let declarations = snapshot.declarations(id, app.get("metadata").unwrap_or(&Value::Null));
        let listed = Path::annotation(names::KEEP)
            .get(app)
            .and_then(Value::as_str)
            .unwrap_or_default();
        Self {
            declarations,
            keep: Globs::of(listed.split([',', ' ', '\n', '\r']).filter(|key| !key.is_empty())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.declarations.is_empty() && self.keep.is_empty()
    }

    pub fn declaration(&self, tool: Tool, key: &str) -> Option<&Declaration> {
        self.declarations
            .iter()
            .find(|declaration| declaration.declares(tool, key))
    }

    pub fn allows(&self, tool: Tool, key: &str) -> bool {
        self.keep.matches(key) || self.declaration(tool, key).is_some()
    }
}
