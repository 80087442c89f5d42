//! The object that the cures edit, and the patch that results.

use json_patch::jsonptr::PointerBuf;
use json_patch::{Patch, PatchOperation, RemoveOperation};
use serde_json::Value;

use super::{Decision, Write, notes};
use crate::entry::{Entry, Role};
use crate::fields::{Object, Path};

/// The API server refuses an object whose annotations' keys and values come to more.
pub(crate) const MAX_ANNOTATION_BYTES: usize = 256 << 10;

fn annotation_bytes(object: &Value) -> usize {
    let annotations = object
        .pointer("/metadata/annotations")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    annotations
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum()
}

/// No cure edits the status, which is most of an Application, so a draft has none.
pub(crate) struct Draft {
    sent: Value,
    removed: Vec<Path>,
    pub object: Value,
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
}

impl Draft {
    pub fn new(object: &Object) -> Option<Self> {
        let sent = object.to_value_without_status()?;
        // An empty map may stand for `metadata` that was not sent, and a patch below that would not apply.
        if sent.get("metadata")?.as_object()?.is_empty() {
            return None;
        }
        Some(Self {
            object: sent.clone(),
            sent,
            removed: Vec::new(),
            entries: Vec::new(),
            warnings: Vec::new(),
        })
    }

    pub fn remove(&mut self, path: Path) {
        if path.remove(&mut self.object).is_some() {
            self.removed.push(path);
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        Path::annotation(key).get(&self.object)?.as_str()
    }

    pub fn set_annotation(&mut self, key: &str, value: Option<&str>) {
        let all = Path::of(["metadata", "annotations"]);
        match value {
            Some(value) => drop(Path::annotation(key).set(&mut self.object, value.into())),
            None if Path::annotation(key).remove(&mut self.object).is_none() => {}
            None if all
                .get(&self.object)
                .and_then(Value::as_object)
                .is_some_and(serde_json::Map::is_empty) =>
            {
                all.remove(&mut self.object);
            }
            None => {}
        }
    }

    /// If the edits have undone the whole write, undoes its change of owners too. Only then is nothing stored.
    pub fn make_no_op_if_undone(&mut self, old: &Value) {
        let owners = Path::of(["metadata", "managedFields"]);
        let mut undone = self.object.clone();
        match owners.get(old) {
            Some(before) => drop(owners.set(&mut undone, before.clone())),
            None => drop(owners.remove(&mut undone)),
        }
        if self.object != self.sent && undone == *old {
            self.object = undone;
        }
    }

    /// A patch that does not apply fails the user's write even under `Ignore`, so it is tried here first.
    ///
    /// Removals are spelled out. A positional diff would remove a list item by rewriting all those after it, and so
    /// put their values in the audit log.
    pub fn patch(&self) -> Option<Patch> {
        let mut rest = self.sent.clone();
        let mut operations = Vec::new();
        for path in &self.removed {
            operations.push(PatchOperation::Remove(RemoveOperation {
                path: pointer(path, &rest)?,
            }));
            path.remove(&mut rest);
        }
        operations.extend(json_patch::diff(&rest, &self.object).0);
        let mut patched = self.sent.clone();
        json_patch::patch(&mut patched, &operations).ok()?;
        if patched == self.object {
            Some(Patch(operations))
        } else {
            None
        }
    }

    pub fn finish(self, write: &Write) -> Decision {
        let Some(patch) = self.patch() else {
            let warning = "driftgate left this write alone: its own patch did not apply, which is a bug";
            return Decision {
                warnings: vec![warning.into()],
                ..notes::discard_forged(write)
            };
        };
        if !patch.is_empty() && annotation_bytes(&self.object) > MAX_ANNOTATION_BYTES {
            let warning = "driftgate left this write alone: its annotations would outgrow the API server's 256 KiB";
            return Decision {
                warnings: vec![warning.into()],
                ..notes::discard_forged(write)
            };
        }
        let Self {
            mut entries, warnings, ..
        } = self;
        // A new object has no uid yet, so an entry about it could never be settled. A stale copy is never stored.
        if write.old().is_none() || write.is_stale() {
            entries.clear();
        }
        for entry in &mut entries {
            write.redactor().paths_of(entry);
            entry.evidence = Some(write.evidence(Role::Rider, (entry.action, &entry.message)));
        }
        Decision {
            denial: None,
            warnings,
            patch: Some(patch).filter(|patch| !patch.is_empty()),
            entries,
        }
    }
}

fn pointer(path: &Path, root: &Value) -> Option<PointerBuf> {
    let mut pointer = PointerBuf::new();
    let mut value = root;
    for step in path.steps() {
        match step.as_field() {
            Some(name) => pointer.push_back(name),
            None => pointer.push_back(step.position(value.as_array()?)?),
        }
        value = step.get(value)?;
    }
    Some(pointer)
}
