//! The two phases of admission.

use jiff::Timestamp;

use super::{Background, FullDecision, record};
use crate::admission::{Decision, Draft, Request, Write, notes};
use crate::argocd::Snapshot;
use crate::config::FullConfig;
use crate::cures::deletions::approval;
use crate::cures::{marks, overrides, pause, removals};
use crate::drift::ObjectDrift;
use crate::fields::{Object, SchemaNode};

/// Applies the cures that change a write. It knows no CRD, so it removes nothing but metadata from a custom resource.
pub fn mutate(request: &Request, snapshot: &Snapshot, now: Timestamp) -> Decision {
    mutate_with(request, None, &snapshot.config.clone().into(), snapshot, now)
}

/// Whether [`mutate_with`] can use the schema of the object's CRD.
pub(crate) fn needs_schema(request: &Request, snapshot: &Snapshot, now: Timestamp) -> bool {
    let old = request.old_object.as_ref();
    old.is_some_and(|old| removals::is_custom_group(old.group()))
        && Write::new(request, None, snapshot, now)
            .is_some_and(|write| removals::may_need_help(&write) || pause::needs_schema(&write))
}

/// Like [`mutate`], with every setting, and the schema of a custom resource.
pub(crate) fn mutate_with(
    request: &Request,
    schema: Option<&SchemaNode>,
    config: &FullConfig,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Decision {
    let (Some(write), Some(object)) = (Write::new(request, None, snapshot, now), &request.object) else {
        return Decision::default();
    };
    let removals = removals::decide(&write, schema);
    let mark = marks::decide(&write);
    // Most writes end here, before their object has been parsed.
    if removals.is_none() && mark.is_none() && !write.is_application() && !approval::is_asked(&write) {
        return Decision::default();
    }
    let Some(mut draft) = Draft::new(object) else {
        return notes::discard_forged(&write);
    };
    if let Some(edits) = removals {
        edits.apply(&mut draft);
    }
    if let Some(edit) = mark {
        edit.apply(&mut draft);
    }
    if approval::is_asked(&write) {
        approval::consume(&mut draft);
    }
    if write.is_application() {
        pause::apply(&write, &mut draft, config, schema);
        overrides::apply(&write, &mut draft);
    }
    draft.finish(&write).for_request(request)
}

/// Records the final object's changes and gives the guard's verdict. A Scale needs its `parent`, the scaled object.
///
/// It knows of no open drift, so it goes by the object's own records.
pub fn validate(request: &Request, parent: Option<&Object>, snapshot: &Snapshot, now: Timestamp) -> Decision {
    let background = Background {
        config: &snapshot.config.clone().into(),
        drift: &ObjectDrift::default(),
        parent,
        replicas_path: None,
        may_be_late: false,
    };
    validate_with(request, &background, snapshot, now).base
}

/// Like [`validate`], with all that the webhook knows.
pub(crate) fn validate_with(
    request: &Request,
    background: &Background,
    snapshot: &Snapshot,
    now: Timestamp,
) -> FullDecision {
    let write = Write::new(request, background.parent, snapshot, now);
    let decision = write
        .and_then(|write| record::decide(&write, background))
        .unwrap_or_default();
    if request.is_dry_run() {
        decision.base.for_request(request).into()
    } else {
        decision
    }
}
