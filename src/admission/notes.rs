//! Only the webhook may write an Application's notes: those of its unlock, its pause and its overrides.
//! That holds even for a write that the cures cannot edit.

use json_patch::jsonptr::PointerBuf;
use json_patch::{Patch, PatchOperation, RemoveOperation};

use super::{Decision, Write};
use crate::argocd::names;

/// Removes each note that the write itself has made or changed, and leaves the rest alone.
///
/// The stored note is not put back, since the annotations may have no room for it.
pub(crate) fn discard_forged(write: &Write) -> Decision {
    let is_forged = |key: &&str| {
        let sent = write.request.object.as_ref().and_then(|new| new.annotation(key));
        write.is_application() && sent.is_some() && sent != write.old().and_then(|old| old.annotation(key))
    };
    let remove = |key| {
        PatchOperation::Remove(RemoveOperation {
            path: PointerBuf::from_tokens(["metadata", "annotations", key]),
        })
    };
    let operations: Vec<_> = [names::UNLOCKED, names::PAUSED, names::OVERRIDES]
        .into_iter()
        .filter(is_forged)
        .map(remove)
        .collect();
    Decision {
        patch: Some(Patch(operations)).filter(|patch| !patch.is_empty()),
        ..Decision::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::admission::MAX_ANNOTATION_BYTES;
    use crate::argocd::names;
    use crate::testing::{ALICE, Case, application};

    fn annotated(annotations: Value) -> Value {
        let mut app = application("web");
        app["metadata"]["annotations"] = annotations;
        app
    }

    #[test]
    fn deep_nesting_keeps_no_forged_note() {
        for section in ["spec", "status"] {
            let mut forged = annotated(json!({names::UNLOCKED: "forged", names::OVERRIDES: "forged", "a": "b"}));
            forged[section]["deep"] = (0..200).fold(json!(1), |inner, _| json!([inner]));
            for old in [application("web"), Value::Null] {
                let (stored, _) = Case::new().mutate(ALICE, &old, &forged);
                assert_eq!(stored["metadata"]["annotations"], json!({"a": "b"}), "{section}");
            }
        }
    }

    #[test]
    fn full_annotations_keep_no_forged_note() {
        let old = annotated(json!({names::OVERRIDES: format!(r#"{{"v":2,"x":"{}"}}"#, "x".repeat(1000))}));
        let forged = annotated(json!({names::UNLOCKED: "forged", "filler": "x".repeat(MAX_ANNOTATION_BYTES - 100)}));
        let (stored, decision) = Case::new().mutate(ALICE, &old, &forged);
        assert!(decision.warnings[0].contains("256 KiB"));
        assert_eq!(stored["metadata"]["annotations"].get(names::UNLOCKED), None);
    }
}
