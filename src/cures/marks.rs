//! Keeps an object in view when a write drops its tracking mark. See `docs/drift.md`.
//!
//! The API server sends only marked objects to the webhook, so every later write would pass unseen.
//! - `kubectl apply` or `replace` of git's own file drops the mark in passing, and gets it put back.
//! - Whoever removes the mark on purpose gets their way, and the object gets [`names::APP`] instead. The registration
//!   matches that too, and the next sync removes it.

use serde_json::Value;

use crate::admission::{Draft, Write};
use crate::argocd::names;
use crate::fields::{Object, Path};

/// These send a whole manifest, which has no mark.
const SENDERS_OF_MANIFESTS: [&str; 3] = ["kubectl", "kubectl-client-side-apply", "kubectl-replace"];

pub(crate) enum MarkEdit {
    PutBack(Vec<(Path, Value)>),
    KeepInView(String),
    StopKeepingInView,
}

/// None for nearly every write.
pub(crate) fn decide(write: &Write) -> Option<MarkEdit> {
    let (old, new) = (write.old()?, write.request.object.as_ref()?);
    let app = write.app?;
    let mark = |object: &Object| write.snapshot.settings.mark(object, &write.config().argocd_namespace);
    let is_kept_in_view = |object: &Object| object.annotation(names::APP).is_some();
    if write.writer.sends_git() {
        let is_marked_again = is_kept_in_view(new) && mark(new).is_some();
        return if is_marked_again {
            Some(MarkEdit::StopKeepingInView)
        } else {
            None
        };
    }

    let has_let_go = app.deleting
        || app
            .resources
            .get(write.key())
            .is_some_and(|listed| listed.requires_pruning);
    if has_let_go || old.meta.terminating || mark(new).is_some() {
        return None;
    }
    let dropped = dropped_marks(write, old, new);
    if !dropped.is_empty()
        && write
            .manager
            .is_some_and(|manager| SENDERS_OF_MANIFESTS.contains(&manager))
    {
        return Some(MarkEdit::PutBack(dropped));
    }
    // The API server sends every Application anyway.
    let leaves_view = (!dropped.is_empty() || is_kept_in_view(old)) && !write.is_application();
    if leaves_view && !is_kept_in_view(new) {
        Some(MarkEdit::KeepInView(app.id.to_string()))
    } else {
        None
    }
}

/// The parts of the mark that the write removes or changes, with their old values.
fn dropped_marks(write: &Write, old: &Object, new: &Object) -> Vec<(Path, Value)> {
    let settings = &write.snapshot.settings;
    let candidates = [
        Path::annotation(names::TRACKING_ID),
        Path::annotation(names::INSTALLATION_ID),
        Path::of(["metadata", "labels", &settings.instance_label]),
    ];
    let dropped = |path: Path| {
        let before = old.get(&path).filter(|before| new.get(&path) != Some(before))?.clone();
        Some((path, before))
    };
    candidates
        .into_iter()
        .filter(|path| settings.is_mark(path, old))
        .filter_map(dropped)
        .collect()
}

impl MarkEdit {
    pub fn apply(self, draft: &mut Draft) {
        match self {
            Self::PutBack(marks) => {
                for (path, value) in marks {
                    path.set(&mut draft.object, value);
                }
            }
            Self::KeepInView(app) => draft.set_annotation(names::APP, Some(&app)),
            Self::StopKeepingInView => draft.set_annotation(names::APP, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{ALICE, ARGOCD, Case, config_map, synced};

    fn by(manager: &str) -> Case {
        let mut case = Case::new();
        case.request["options"] = json!({"fieldManager": manager});
        case.app["status"] = json!({"resources": [{"kind": "ConfigMap", "namespace": "shop", "name": "settings"}]});
        case
    }

    fn without(annotation: &str, object: &Value) -> Value {
        let mut object = object.clone();
        Path::annotation(annotation).remove(&mut object);
        object
    }

    #[test]
    fn a_mark_that_is_dropped_in_passing_is_put_back() {
        let old = synced(config_map(&json!({"a": "1"})));
        for manager in SENDERS_OF_MANIFESTS {
            assert_eq!(
                by(manager).mutate(ALICE, &old, &without(names::TRACKING_ID, &old)).0,
                old
            );
        }
    }

    #[test]
    fn a_mark_that_is_removed_on_purpose_leaves_the_object_in_view_until_the_next_sync() {
        let case = by("kubectl-annotate");
        let old = synced(config_map(&json!({"a": "1"})));
        let (unmarked, _) = case.mutate(ALICE, &old, &without(names::TRACKING_ID, &old));
        let annotations = &unmarked["metadata"]["annotations"];
        assert_eq!(
            (&annotations[names::TRACKING_ID], &annotations[names::APP]),
            (&json!(null), &json!("argocd/shop"))
        );
        assert_eq!(
            case.mutate(ALICE, &unmarked, &without(names::APP, &unmarked)).0,
            unmarked
        );

        let mut marked_again = old.clone();
        marked_again["metadata"]["annotations"][names::APP] = "argocd/shop".into();
        assert_eq!(by(names::SYNC_MANAGER).mutate(ARGOCD, &unmarked, &marked_again).0, old);
    }

    #[test]
    fn an_object_that_git_has_dropped_can_be_let_go() {
        let mut case = by("kubectl-replace");
        case.app["status"]["resources"][0]["requiresPruning"] = true.into();
        let old = synced(config_map(&json!({"a": "1"})));
        assert!(
            case.mutate(ALICE, &old, &without(names::TRACKING_ID, &old))
                .1
                .patch
                .is_none()
        );
    }
}
