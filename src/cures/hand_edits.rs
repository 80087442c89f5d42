//! The fields that people have set with an editor, going by `managedFields`. `explain` and `repair` both report them.

use serde_json::Value;

use crate::argocd::{is_persons_tool, last_applied, names};
use crate::drift::is_command;
use crate::fields::{FieldSet, ManagedEntry, Object, Path, Shape, Step};

/// These may have made the object before Argo CD took it over, and then own its defaults too.
const INSTALLERS: [&str; 6] = [
    "kubectl-create",
    "kubectl-client-side-apply",
    "kubectl",
    "helm",
    "Terraform",
    "before-first-apply",
];
/// How the field managers of other clients begin that are more often a person's than a controller's. A browser's is
/// `Mozilla`, and Lens's `node-fetch`.
const GENERAL_CLIENTS: [&str; 5] = [
    "Mozilla",
    "node-fetch",
    "curl",
    "OpenAPI-Generator",
    "before-first-apply",
];

/// For a write of which only its field manager is known.
pub(super) fn is_hand_tool(manager: &str) -> bool {
    is_persons_tool(manager) || GENERAL_CLIENTS.iter().any(|client| manager.starts_with(client))
}

/// Whether tools write this by themselves, as `kubectl rollout restart` does. Nobody would put it in git.
pub(super) fn is_routine(path: &Path) -> bool {
    is_command(path) || path.as_annotation().is_some_and(names::is_bookkeeping)
}

/// Each whole value that an editor owns, with that owner. Git may declare some of them.
pub(super) fn owned_by_editors<'o>(live: &'o Object) -> Vec<(Path, &'o ManagedEntry<'o>)> {
    let is_editor = |owner: &&ManagedEntry| {
        is_hand_tool(&owner.manager) && !INSTALLERS.contains(&&*owner.manager) && owner.subresource.is_empty()
    };
    let shape = Shape::of([live]);
    let manifest = last_applied(live).unwrap_or_default();
    let mut found = Vec::new();
    for owner in live.meta.managed_fields.iter().filter(is_editor) {
        let is_whole = |path: &Path| {
            owner.fields().at(path).is_some_and(FieldSet::is_leaf)
                || path.steps().last().is_some_and(|step| step.as_field().is_none())
        };
        for path in owner.fields().outline().into_iter().filter(is_whole) {
            match (live.get(&path), path.get(&manifest)) {
                // A Service's selector is owned only as a whole, yet a client-side sync leaves a key that it lacks.
                (Some(Value::Object(map)), Some(Value::Object(_))) if shape.at(&path).is_atomic() => {
                    found.extend(map.keys().map(|key| (path.join(Step::field(key)), owner)));
                }
                _ => found.push((path, owner)),
            }
        }
    }
    found
}
