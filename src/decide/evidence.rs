//! Takes the digests by which settling will tell whether an admitted write was stored.

use std::borrow::Cow;

use serde_json::Value;

use super::changes::{ChangedPath, Changes, Operation, Records};
use crate::admission::Write;
use crate::argocd::{Declared, is_persons_tool, names};
use crate::entry::{Evidence, MAX_MARKS, Mark, Role, State};
use crate::fields::{Digest, Object, Path};

const MAX_MARKED_PATH_BYTES: usize = 1 << 10;

pub(super) fn of(write: &Write, changes: &Changes) -> Evidence {
    let records = &changes.records;
    let declared_before = if records.is_before_whole {
        Cow::Borrowed(&records.before)
    } else {
        Cow::Owned(Declared::of(write.subject))
    };
    let state = |object, declared_digest| State::of(object, declared_digest, &write.snapshot.digest_key);
    let digest_before = || declared_digest(write, write.subject, &declared_before);

    match changes.operation {
        Operation::Create { new } => Evidence {
            after: records
                .after
                .as_ref()
                .map(|declared| state(new, declared_digest(write, new, declared))),
            ..write.evidence(Role::Create, ())
        },
        Operation::Delete { old } => Evidence {
            before: Some(state(old, digest_before())),
            ..write.evidence(Role::Delete, ())
        },
        Operation::Update { old, new } => {
            let role = if old.meta.terminating && !new.has_finalizers() {
                Role::Finalize
            } else {
                Role::Update
            };
            let digest_before = digest_before();
            let digest_after = match records {
                Records {
                    after: Some(declared), ..
                } => declared_digest(write, new, declared),
                Records {
                    may_have_new_keys: true,
                    ..
                } => declared_digest(write, new, &Declared::of(new)),
                _ if changes.changes_a_declared_path() => declared_digest(write, new, &declared_before),
                _ => digest_before,
            };
            Evidence {
                before: Some(state(old, digest_before)),
                after: Some(state(new, digest_after)),
                ..of_edit(write, role, changes, &declared_before)
            }
        }
        Operation::Scale { old_scale } => {
            let mut evidence = of_edit(write, Role::Scale, changes, &declared_before);
            // The scaled object was fetched after the review came, and may have changed in between.
            if write.subject.meta.resource_version == old_scale.meta.resource_version {
                evidence.before = Some(state(write.subject, digest_before()));
            }
            evidence
        }
    }
}

fn declared_digest(write: &Write, object: &Object, declared: &Declared) -> Digest {
    write
        .snapshot
        .digest_key
        .of_fields(object, &declared.union(), names::is_bookkeeping)
}

/// All but the object's state before and after.
fn of_edit(write: &Write, role: Role, changes: &Changes, declared_before: &Declared) -> Evidence {
    let intent: Vec<_> = changes
        .paths
        .iter()
        .map(|changed| (&changed.path, &changed.after))
        .collect();
    Evidence {
        marks: changes
            .paths
            .iter()
            .take(MAX_MARKS)
            .map(|changed| mark(write, changed))
            .collect(),
        routine: fold_key(write, changes, declared_before).filter(|_| role != Role::Finalize),
        ..write.evidence(role, intent)
    }
}

fn mark(write: &Write, changed: &ChangedPath) -> Mark {
    let path = storable_part(write, &changed.path);
    let digest = |value: Option<&Value>, object: Option<&Object>| {
        // A list in a new order is recorded by its keys, but a GET will find the list itself.
        let is_as_found = path == changed.path && !value.is_some_and(Value::is_array);
        let found = if is_as_found {
            value
        } else {
            object.and_then(|object| object.get(&path))
        };
        Mark::digest(found, &write.snapshot.digest_key)
    };
    Mark {
        before: digest(changed.before.as_deref(), write.old()),
        after: digest(changed.after.as_deref(), write.request.object.as_ref()),
        path,
    }
}

/// The ledger stores a mark's path and the sidecar holds it, so it ends above a credential and before it is very long.
fn storable_part(write: &Write, path: &Path) -> Path {
    let redacted = write.redactor().path(path);
    let unredacted = path
        .steps()
        .iter()
        .zip(redacted.steps())
        .take_while(|(step, redacted)| step == redacted);
    let mut part: Path = unredacted.map(|(step, _)| step.clone()).collect();
    while part.bytes() > MAX_MARKED_PATH_BYTES {
        part.pop();
    }
    part
}

/// A scale to zero names no manager, so it may be a pipeline's unless a controller made the one before it.
pub(super) fn may_be_pipeline(write: &Write) -> bool {
    let mut owners = write.subject.meta.managed_fields.iter();
    write.request.is_scale()
        && write.writer.is_guarded()
        && write.named_manager().is_none()
        && !owners.any(|owner| owner.subresource == "scale" && !is_persons_tool(&owner.manager))
}

/// Some if a controller rewrites fields that git is known to leave alone. One entry then stands for all such writes.
fn fold_key(write: &Write, changes: &Changes, declared_before: &Declared) -> Option<Digest> {
    let is_controller = write.writer.may_be_folded() && !write.is_by_person() && !may_be_pipeline(write);
    if !is_controller || write.is_application() || !declared_before.is_known() || changes.changes_a_declared_path() {
        return None;
    }
    let paths: Vec<_> = changes.paths.iter().map(|changed| &changed.path).collect();
    Some(write.snapshot.digest_key.of((write.username(), paths)))
}
