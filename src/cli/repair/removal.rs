//! The fields that `--remove` names.

use anyhow::{Context as _, bail};

use crate::argocd::ResourceKey;
use crate::fields::Path;

/// A field that the caller asked to have deleted.
pub(super) struct Removal {
    /// `KIND/NAME` or `KIND/NAMESPACE/NAME`.
    pub object: String,
    pub path: Path,
}

impl Removal {
    pub fn names(&self, key: ResourceKey) -> bool {
        let (kind, name) = self.object.split_once('/').unwrap_or_default();
        let (namespace, name) = name.split_once('/').unwrap_or((key.namespace, name));
        kind.eq_ignore_ascii_case(key.kind) && (namespace, name) == (key.namespace, key.name)
    }
}

/// Reads the pairs of words that `--remove` was given.
pub(super) fn parse(words: &[String]) -> anyhow::Result<Vec<Removal>> {
    let removal = |[object, path]: &[String; 2]| {
        if !object.contains('/') {
            bail!("--remove {object:?} names no object: write it like ConfigMap/settings");
        }
        Ok(Removal {
            object: object.clone(),
            path: path.parse().context("bad --remove")?,
        })
    };
    words.as_chunks().0.iter().map(removal).collect()
}
