//! An object's content while fields are pruned from it and put back.

use serde_json::Value;

use super::builtin;
use crate::fields::{FieldSet, Path, Tree};

pub(super) struct EditedContent {
    pub value: Value,
    /// Each path that was pruned.
    pub removed: Vec<Path>,
    /// Each path that was put back or rebuilt.
    pub restored: FieldSet,
}

impl EditedContent {
    pub fn new(value: Value) -> Self {
        Self {
            value,
            removed: Vec::new(),
            restored: FieldSet::EMPTY,
        }
    }

    pub fn remove(&mut self, path: &Path) {
        if path.remove(&mut self.value).is_some() {
            self.removed.push(path.clone());
        }
    }

    pub fn set(&mut self, path: &Path, value: Value) {
        if path.set(&mut self.value, value) {
            self.restored.insert(path);
        }
    }

    /// A list item returns to its place in `old`, since the order of containers and variables has meaning.
    pub fn put_back(&mut self, path: &Path, value: Value, old: &Tree) {
        let list_path = path.parent();
        let (Some(old_list), Some(item)) = (old.at(&list_path), old.at(path)) else {
            return self.set(path, value);
        };
        let list = match list_path.get_mut(&mut self.value) {
            Some(Value::Array(list)) if builtin::is_item(path) => list,
            _ => return self.set(path, value),
        };
        if path.steps().last().is_some_and(|step| step.position(list).is_some()) {
            return;
        }
        let mut earlier: Vec<_> = old_list.parts().filter(|(_, other)| other.index < item.index).collect();
        earlier.sort_by_key(|(_, other)| other.index);
        let neighbour = earlier.iter().rev().find_map(|(step, _)| step.position(list));
        list.insert(neighbour.map_or(0, |index| index + 1), value);
        self.restored.insert(path);
    }

    /// The values to write. For a list item that is its whole list, so that it keeps its place.
    pub fn values_to_write(&self) -> Vec<(Path, Value)> {
        let whole = |path: Path| if builtin::is_item(&path) { path.parent() } else { path };
        let paths: FieldSet = self.restored.paths().into_iter().map(whole).collect();
        paths
            .paths()
            .into_iter()
            .filter_map(|path| Some((path.clone(), path.get(&self.value)?.clone())))
            .collect()
    }
}
