//! The name of an Application.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(transparent)]
pub struct AppId(Arc<str>);

impl AppId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    /// An id that sorts before every other, to start a range with.
    pub(super) fn first() -> Self {
        Self("".into())
    }

    /// Reads `name`, `namespace/name`, or `namespace_name` as in a tracking mark.
    pub fn parse(text: &str, argocd_namespace: &str) -> Self {
        let (namespace, name) = text.split_once(['/', '_']).unwrap_or((argocd_namespace, text));
        Self::new(namespace, name)
    }

    pub fn namespace(&self) -> &str {
        self.0.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}
