//! One version of an object, with what the rules and its schema say of each path.

use serde_json::Value;

use super::builtin;
use super::protected::Protected;
use super::rules::RemovalRules;
use crate::argocd::{Declared, Ignored, ResourceKey};
use crate::fields::{FieldSet, MAX_MANAGERS, MAX_SEARCHED_ITEMS, ManagedEntry, Object, Path, SchemaNode, Shape, Tree};

const MAX_PATH_BYTES: usize = 64 << 20;

/// Removals list an object's paths many times, search its lists and compare its managers. They leave it alone if that
/// would take too much memory or time.
pub(super) fn is_too_large(object: &Object, content: &Value, shape: &Shape) -> bool {
    if object.meta.managed_fields.len() > MAX_MANAGERS {
        return true;
    }
    let outside_managed_fields = [
        FieldSet::of_value(content, shape),
        Declared::of(object).last_applied.unwrap_or_default(),
    ];
    let sets = outside_managed_fields
        .iter()
        .chain(object.meta.managed_fields.iter().map(ManagedEntry::fields));
    sets.clone().any(has_long_list) || sets.map(FieldSet::path_bytes).sum::<usize>() > MAX_PATH_BYTES
}

fn has_long_list(set: &FieldSet) -> bool {
    let items = set.children().filter(|(step, _)| step.as_field().is_none());
    items.count() > MAX_SEARCHED_ITEMS || set.children().any(|(_, inner)| has_long_list(inner))
}

/// A write has up to three: of the old object, of the one that was sent, and of that one after the edits.
pub(super) struct ObjectView<'a> {
    pub object: &'a Object<'a>,
    /// The object's content, with any edits that have been decided.
    pub tree: Tree<'a>,
    pub shape: &'a Shape<'a>,
    pub protected: Protected<'a>,
    /// From the CRD, if this is a custom resource and its CRD could be read.
    pub schema: Option<&'a SchemaNode>,
    /// With `RespectIgnoreDifferences`, a sync sends the live value of whatever is ignored, as if git declared it.
    pub respects_ignore_differences: bool,
}

impl<'a> ObjectView<'a> {
    pub fn new(object: &'a Object<'a>, content: &'a Value, shape: &'a Shape<'a>, rules: &RemovalRules<'a>) -> Self {
        let ignored = Ignored::of(rules.app, rules.settings, ResourceKey::of(object));
        let protected = Protected::new(object, content, shape, rules.settings, ignored);
        let running = rules.app.running().map(|operation| &operation.sync.sync_options);
        let mut options = running.into_iter().flatten().chain(&rules.app.sync_options);
        let respects_ignore_differences = options.any(|option| option == "RespectIgnoreDifferences=true");
        Self {
            object,
            tree: Tree::of(content, shape),
            shape,
            protected,
            schema: rules.schema,
            respects_ignore_differences,
        }
    }

    pub fn get(&self, path: &Path) -> Option<&'a Value> {
        self.tree.at(path).map(|part| part.value)
    }

    /// Whether a CRD defines this path. Metadata is the same in every kind.
    pub fn is_custom(&self, path: &Path) -> bool {
        !builtin::is_built_in(self.object) && !path.is_under(&["metadata"])
    }

    /// Whether a sync may have this path from the live object, and not from git.
    pub fn may_be_copied(&self, path: &Path) -> bool {
        // A custom resource's list is copied whole.
        let above_items = path
            .steps()
            .iter()
            .take_while(|step| step.as_field().is_some() || !self.is_custom(path));
        self.respects_ignore_differences && self.protected.ignores_part_of(&above_items.cloned().collect())
    }

    fn schema_at(&self, path: &Path) -> Option<&'a SchemaNode> {
        let schema = self.schema?;
        if self.is_custom(path) { schema.at(path) } else { None }
    }

    /// Whether the parts of this value come and go one by one. A struct or a list item comes and goes whole.
    pub fn is_collection(&self, path: &Path) -> bool {
        match self.get(path) {
            Some(Value::Array(_)) => true,
            Some(Value::Object(_)) if builtin::is_item(path) || self.is_atomic(path) => false,
            Some(Value::Object(_)) => {
                let is_named_like_a_map = builtin::is_map(path) || builtin::last_field(path) == Some("resources");
                builtin::is_structural(path) || self.schema_at(path).map_or(is_named_like_a_map, SchemaNode::is_map)
            }
            _ => false,
        }
    }

    /// Whether a manager may own this map or list without owning a part. A custom resource's would be left null when
    /// its last part goes, and be refused.
    pub fn can_be_held(&self, path: &Path) -> bool {
        builtin::last_field(path).is_some() && self.is_collection(path) && !self.is_custom(path)
    }

    /// Whether this map or struct is owned only as a whole.
    pub fn is_atomic(&self, path: &Path) -> bool {
        if self.is_custom(path) {
            self.schema_at(path).is_some_and(SchemaNode::is_atomic_map)
        } else {
            builtin::may_be_atomic(path) && self.shape.at(path).is_atomic()
        }
    }

    /// Whether all that is at this path is what the API server puts there when a manifest has nothing.
    pub fn is_default(&self, path: &Path) -> bool {
        let Some(value) = self.tree.at(path) else { return true };
        if self.is_custom(path) {
            let default = self
                .schema_at(path)
                .and_then(|schema| Some(schema.filled(schema.default.clone()?)));
            return default.as_ref() == Some(value.value);
        }
        value.leaves(path).iter().all(|(path, leaf)| {
            let default = || crate::fields::default_at(path, self.get(&path.parent())?);
            leaf.is_null() || builtin::is_empty_go_struct(path, leaf) || default().as_ref() == Some(leaf)
        })
    }

    /// Whether a custom resource may be refused without this path, for all that can be told from here.
    pub fn may_be_refused_without(&self, path: &Path) -> bool {
        if !self.is_custom(path) {
            return false;
        }
        let Some(mut schema) = self.schema else { return true };
        for step in path.steps() {
            match schema.child(step) {
                _ if schema.has_rules() => return true,
                Some(inner) => schema = inner,
                None => break,
            }
        }
        false
    }
}
