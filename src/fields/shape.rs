//! Which lists are keyed, and by what.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use super::step::ListItem;
use super::{FieldSet, Key, MAX_MANAGERS, ManagedEntry, Object, Path, Step};
use crate::k8s::{Merge, merge_strategy};

/// Work that searches a list once for each of its items is done only for a list of up to this many.
pub(crate) const MAX_SEARCHED_ITEMS: usize = 2000;

/// What is known of the schema at one place in an object.
///
/// The API server wrote `managedFields` with the real schema at hand, so they give the keys for any kind. Where no
/// manager owns anything, the names of the built-in lists are the fallback.
#[derive(Clone, Debug, Default)]
pub struct Shape<'a> {
    owned: Vec<Owned<'a>>,
    /// How a built-in list of this name merges.
    fallback: Option<Merge>,
}

/// The paths that one manager owns here.
#[derive(Clone, Copy, Debug)]
enum Owned<'a> {
    /// A change that touches no list needs no keys, and so leaves the entry unparsed.
    Entry(&'a ManagedEntry<'a>),
    Set(&'a FieldSet),
}

impl<'a> Shape<'a> {
    pub fn new(sets: impl IntoIterator<Item = &'a FieldSet>) -> Self {
        Self {
            owned: sets.into_iter().map(Owned::Set).collect(),
            fallback: None,
        }
    }

    /// The shape that the `managedFields` of these versions of one object show.
    pub fn of<'o: 'a>(objects: impl IntoIterator<Item = &'a Object<'o>>) -> Self {
        let mut seen = BTreeSet::new();
        let entries = objects
            .into_iter()
            .flat_map(|object| object.meta.managed_fields.iter().take(MAX_MANAGERS));
        let distinct = entries.filter(|entry| entry.subresource != "status" && seen.insert(entry.fields_text()));
        Self {
            owned: distinct.map(Owned::Entry).collect(),
            fallback: None,
        }
    }

    pub fn child(&self, step: &Step) -> Self {
        self.below(std::slice::from_ref(step))
    }

    pub fn at(&self, path: &Path) -> Self {
        self.below(path.steps())
    }

    fn below(&self, steps: &[Step]) -> Self {
        let Some(last) = steps.last() else { return self.clone() };
        let owned = self
            .sets()
            .filter_map(|set| steps.iter().try_fold(set, FieldSet::child));
        Self {
            owned: owned.map(Owned::Set).collect(),
            fallback: last.as_field().and_then(merge_strategy),
        }
    }

    /// Whether the value here is owned only as a whole.
    pub fn is_atomic(&self) -> bool {
        !self.owned.is_empty() && self.sets().all(FieldSet::is_leaf)
    }

    fn sets(&self) -> impl Iterator<Item = &'a FieldSet> {
        self.owned.iter().map(|owned| match *owned {
            Owned::Entry(entry) => entry.fields(),
            Owned::Set(set) => set,
        })
    }

    fn known_steps(&self) -> impl Iterator<Item = &'a Step> {
        self.sets().flat_map(FieldSet::children).map(|(step, _)| step)
    }

    /// The step that names each item of the list here. None if the list is atomic, or two items share a key.
    pub fn steps(&self, items: &[Value]) -> Option<Vec<Step>> {
        self.steps_of(items)
    }

    pub(super) fn steps_of(&self, items: &[impl ListItem]) -> Option<Vec<Step>> {
        let members = || items.iter().map(|item| item.whole().map(Step::Member)).collect();
        let steps: Vec<Step> = match (self.known_steps().next(), self.fallback) {
            (Some(Step::Member(_)), _) => members(),
            (Some(Step::Item(key)), _) => self.keyed(items, &key.field_names()),
            (Some(Step::Field(_)), _) | (None, None) => None,
            _ if self.is_atomic() => None,
            (None, Some(Merge::Set)) => members(),
            (None, Some(Merge::Keys(choices))) => choices
                .iter()
                .find_map(|names| self.keyed(items, &names.iter().copied())),
        }?;
        let has_duplicates = steps.len() > 1 && steps.iter().collect::<HashSet<_>>().len() < steps.len();
        if has_duplicates { None } else { Some(steps) }
    }

    fn keyed<'n>(
        &self,
        items: &[impl ListItem],
        names: &(impl ExactSizeIterator<Item = &'n str> + Clone),
    ) -> Option<Vec<Step>> {
        let defaulted = |item| {
            if items.len() <= MAX_SEARCHED_ITEMS {
                self.defaulted_key(item)
            } else {
                None
            }
        };
        items
            .iter()
            .map(|item| Key::of(item, names.clone()).map(Step::Item).or_else(|| defaulted(item)))
            .collect()
    }

    /// A manifest may leave out a key field that has a default. Its item is then the one known item that agrees.
    fn defaulted_key(&self, item: &impl ListItem) -> Option<Step> {
        let mut item_fields = BTreeMap::new();
        let mut agrees = |key: &'a Key| {
            let mut given = key.fields().filter_map(|(name, value)| {
                item_fields
                    .entry(name)
                    .or_insert_with(|| item.field(name))
                    .as_ref()
                    .map(|given| given == value)
            });
            given.next() == Some(true) && given.all(|same| same)
        };
        let mut agreeing = self
            .known_steps()
            .filter(|&step| matches!(step, Step::Item(key) if agrees(key)));
        let first = agreeing.next()?;
        if agreeing.all(|other| other == first) {
            Some(first.clone())
        } else {
            None
        }
    }
}

impl FieldSet {
    /// Whether a change at `path` changes something in the set: a path beneath it, or an atomic value above it.
    pub fn covers(&self, path: &Path, shape: &Shape) -> bool {
        let mut set = self;
        for (depth, step) in path.steps().iter().enumerate() {
            let is_atomic = || {
                path.steps()
                    .get(..depth)
                    .is_some_and(|above| shape.below(above).is_atomic())
            };
            match set.child(step) {
                Some(child) => set = child,
                None => return set.is_member() && set.is_leaf() && is_atomic(),
            }
        }
        !set.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn steps(fields: Value, list: &str, items: &Value) -> Option<Vec<String>> {
        let set: FieldSet = serde_json::from_value(fields).unwrap();
        let steps = Shape::new([&set])
            .child(&Step::field(list))
            .steps(items.as_array().unwrap())?;
        Some(steps.iter().map(Step::to_string).collect())
    }

    #[test]
    fn managed_fields_give_the_keys_of_any_kind() {
        let fields = json!({"f:routes": {"k:{\"host\":\"a\"}": {}}});
        assert_eq!(steps(fields, "routes", &json!([{"host": "b"}])).unwrap(), ["[host=b]"]);
    }

    #[test]
    fn built_in_keys_apply_only_where_managed_fields_are_silent() {
        let ports = json!([{"port": 80}]);
        assert_eq!(steps(json!({}), "ports", &ports).unwrap(), ["[port=80,protocol=TCP]"]);
        assert_eq!(steps(json!({"f:ports": {}}), "ports", &ports), None);
    }

    #[test]
    fn a_defaulted_key_field_is_taken_from_the_known_item() {
        let fields = json!({"f:refs": {"k:{\"kind\":\"Service\",\"name\":\"a\"}": {}}});
        assert_eq!(
            steps(fields, "refs", &json!([{"name": "a"}])).unwrap(),
            ["[kind=Service,name=a]"]
        );
    }

    #[test]
    fn a_list_with_a_repeated_key_is_atomic() {
        assert_eq!(steps(json!({}), "env", &json!([{"name": "A"}, {"name": "A"}])), None);
    }
}
