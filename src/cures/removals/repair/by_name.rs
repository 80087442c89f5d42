//! Whether `--remove` may delete a path. The user's word replaces a record, but not the other protections.

use serde_json::Value;

use super::leftovers::Leftover;
use super::outcome::Refusal;
use super::subject::GitManifest;
use crate::cures::removals::builtin;
use crate::cures::removals::view::ObjectView;
use crate::fields::{Path, Step};

pub(super) fn check_removal(
    path: &Path,
    live: &ObjectView,
    git: Option<GitManifest>,
    leftovers: &[Leftover],
) -> Result<(), Refusal> {
    let git = git.ok_or_else(|| Refusal::NoManifest(path.clone()))?;
    let is_declared = |path: &Path| git.paths.touches(path) || git.paths.covers(path, live.shape);
    let is_identity = ["apiVersion", "kind"].iter().any(|field| path.is_under(&[field]));
    if is_identity || live.protected.covers(path) || builtin::is_key_field(path) || builtin::is_structural(path) {
        Err(Refusal::Spared(path.clone()))
    } else if leftovers.iter().any(|leftover| leftover.path == *path) {
        Ok(())
    } else if is_declared(path) || builtin::alias(live.object, path).is_some_and(|alias| is_declared(&alias)) {
        Err(Refusal::Declared(path.clone()))
    } else if live
        .object
        .get(path)
        .is_some_and(|value| has_protected_part(live, path, value))
    {
        Err(Refusal::Spared(path.clone()))
    } else {
        Ok(())
    }
}

/// Naming a whole map must not take the tracking mark with it.
fn has_protected_part(live: &ObjectView, path: &Path, value: &Value) -> bool {
    let mut keys = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| path.join(Step::field(key)));
    live.protected.ignores_part_of(path) || (builtin::is_map(path) && keys.any(|key| live.protected.covers(&key)))
}
