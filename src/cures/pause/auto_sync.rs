//! Keeps auto-sync off in one write to a paused Application, and remembers what to put back.

use serde_json::{Map, Value};

use super::note::automated_path;
use crate::admission::{Draft, Write};
use crate::argocd::{Declared, names};
use crate::cures::unlock;
use crate::fields::{Path, SchemaNode, Shape, Step};

fn enabled_path() -> Path {
    automated_path().join(Step::field("enabled"))
}

pub(super) fn is_on(automated: Option<&Value>) -> bool {
    automated.is_some_and(|automated| automated.is_object() && automated.get("enabled") != Some(&Value::Bool(false)))
}

pub(super) fn is_by_parent(write: &Write) -> bool {
    write.writer.sends_git() && write.app.is_some() && write.manager == Some(names::SYNC_MANAGER)
}

/// Whether the writer is the ApplicationSet or the parent app that renders this Application.
pub(super) fn is_by_owner(write: &Write) -> bool {
    write.writer.generates_applications() || is_by_parent(write)
}

/// The policy that this write asks for, if that has auto-sync on.
pub(super) fn wanted(write: &Write) -> Option<Value> {
    let new = write.request.object.as_ref()?;
    let mut automated = new.get(&automated_path())?.clone();
    // A parent's sync leaves the pause's own `enabled: false` where it is, unless git has that field.
    if is_by_parent(write) && !is_on(Some(&automated)) {
        let declared = Declared::of(new);
        if !declared.union().touches(&automated_path()) || declared.covers(&enabled_path(), &Shape::of([new])) {
            return None;
        }
        automated.as_object_mut()?.remove("enabled");
    }
    Some(automated).filter(|automated| is_on(Some(automated)))
}

/// Takes what the write wants into `held`. Once the owner has said what it wants, nobody else's wish counts.
pub(super) fn remember(write: &Write, held: &mut unlock::Pause) {
    let [before, sent] = [write.old(), write.request.object.as_ref()].map(|app| app?.get(&automated_path()));
    match wanted(write) {
        _ if held.from_owner && !is_by_owner(write) => {}
        Some(automated) => {
            held.automated = Some(automated);
            held.from_owner = is_by_owner(write);
        }
        None if held.from_owner => held.automated = None,
        None if write.is_by_person() && sent.is_some() && sent != before => held.automated = None,
        None => {}
    }
}

/// `schema` is that of Applications, if it is at hand.
pub(super) fn hold_off(write: &Write, draft: &mut Draft, held: &unlock::Pause, schema: Option<&SchemaNode>) {
    let before = write.old().and_then(|old| old.get(&automated_path()));
    let sent = automated_path().get(&draft.object);
    // Argo CD has `enabled` from 3.1. An older CRD would drop the field, and leave auto-sync on.
    let has_switch = [before, sent]
        .into_iter()
        .flatten()
        .any(|automated| automated.get("enabled").is_some())
        || schema.is_some_and(|schema| schema.at(&enabled_path()).is_some());
    match held.automated.clone() {
        // A parent sees no difference in a field that git lacks, so it stays Synced and has nothing to heal.
        Some(automated) if write.app.is_some() && has_switch => {
            automated_path().set(&mut draft.object, automated);
            enabled_path().set(&mut draft.object, false.into());
            keep_parents_ownership(write, draft);
        }
        _ if !is_on(sent) => {}
        // The owner's write then stores nothing.
        _ => match before.filter(|before| !is_on(Some(before))) {
            Some(off) => drop(automated_path().set(&mut draft.object, off.clone())),
            None => remove(&mut draft.object),
        },
    }
    discard_automated_sync(write, draft);
}

/// A person's removal has taken the policy out of the parent's Apply entry. Put back without an owner, a field of it
/// would stay when git drops it.
fn keep_parents_ownership(write: &Write, draft: &mut Draft) {
    let Some((old, new)) = write.old().zip(write.request.object.as_ref()) else {
        return;
    };
    let mut switched_off = old.to_value_without_status().unwrap_or_default();
    enabled_path().set(&mut switched_off, false.into());
    let is_only_the_switch = switched_off.get("spec") == draft.object.get("spec");
    let owners = Path::of(["metadata", "managedFields"]);
    if is_only_the_switch
        && !is_by_owner(write)
        && old.get(&automated_path()) != new.get(&automated_path())
        && let Some(before) = owners.remove(&mut switched_off)
    {
        owners.set(&mut draft.object, before);
    }
}

fn remove(app: &mut Value) {
    automated_path().remove(app);
    // Argo CD would tidy an empty policy away, in a write of its own.
    let policy = automated_path().parent();
    if policy.get(app).and_then(Value::as_object).is_some_and(Map::is_empty) {
        policy.remove(app);
    }
}

/// RollingSync writes `operation` itself. So may the application controller, if it decided just before the pause.
fn discard_automated_sync(write: &Write, draft: &mut Draft) {
    let path = Path::of(["operation"]);
    let before = write.old().and_then(|old| old.get(&path));
    let is_automated = |sent: &Value| sent.pointer("/initiatedBy/automated") == Some(&Value::Bool(true));
    if path
        .get(&draft.object)
        .is_some_and(|sent| Some(sent) != before && is_automated(sent))
    {
        match before {
            Some(before) => drop(path.set(&mut draft.object, before.clone())),
            None => drop(path.remove(&mut draft.object)),
        }
    }
}
