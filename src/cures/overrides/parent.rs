//! Whether a parent app can be Synced while its child Application has an override.

use serde_json::{Map, Value};

use super::permitted::Permitted;
use crate::argocd::{AppId, Application, Ignored, ResourceKey, Snapshot};
use crate::fields::Object;

/// What a parent app needs in order to be Synced with a child that has an override.
pub const PARENT_LINE: &str = "argocd.argoproj.io/compare-options: ServerSideDiff=true,IncludeMutationWebhook=true";

/// Why the overrides end when it cannot.
pub(super) const PARENT_WOULD_LOOP: &str = "its parent app would be OutOfSync for ever";

/// Whether the parent's diff goes through the webhook, and so predicts the override.
fn sees_mutations(parent: &Application) -> bool {
    parent.has_compare_option("ServerSideDiff=true") && parent.has_compare_option("IncludeMutationWebhook=true")
}

/// Whether the parent can be Synced although the child is `kept` and not as it was `sent`.
pub(super) fn stays_synced(
    parent: &Application,
    snapshot: &Snapshot,
    child: ResourceKey,
    sent: &Value,
    kept: &Value,
) -> bool {
    let ignored = Ignored::of(parent, &snapshot.settings, child);
    let compared = |child: &Value| {
        let mut child = child.clone();
        ignored.strip(&mut child);
        child.get("spec").and_then(without_empty_blocks)
    };
    sees_mutations(parent) || compared(sent) == compared(kept)
}

/// A block that only the live object has, and that the ignore rules emptied, is no difference.
fn without_empty_blocks(value: &Value) -> Option<Value> {
    match value {
        Value::Object(map) => {
            let filled: Map<_, _> = map
                .iter()
                .filter_map(|(key, part)| Some((key.clone(), without_empty_blocks(part)?)))
                .collect();
            if filled.is_empty() { None } else { Some(filled.into()) }
        }
        Value::Array(list) => {
            let filled: Vec<_> = list.iter().filter_map(without_empty_blocks).collect();
            if filled.is_empty() { None } else { Some(filled.into()) }
        }
        leaf => Some(leaf.clone()),
    }
}

/// The parent that needs [`PARENT_LINE`] before this child's overrides can be kept, if there is one.
pub fn parent_to_annotate<'s>(child: &Object, snapshot: &'s Snapshot) -> Option<&'s AppId> {
    let parent = snapshot.app_of(child)?;
    let id = AppId::new(&child.meta.namespace, &child.meta.name);
    let has_rule = Ignored::of(parent, &snapshot.settings, ResourceKey::of(child)).paths() > 0;
    if sees_mutations(parent) || has_rule || Permitted::of(snapshot, &id, &child.content()).is_empty() {
        return None;
    }
    Some(&parent.id)
}
