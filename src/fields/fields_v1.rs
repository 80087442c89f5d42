//! FieldsV1, the form that a set of paths has in `managedFields`.

use std::borrow::Cow;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::text_diff::unequal_parts;
use super::{BadJson, FieldSet, Key, Path, Scalar, Scanner, Step};

/// Comparing as text lists each path that differs, and a long name above many paths would be copied for each.
const MAX_COMPARED_AS_TEXT: usize = 16 << 10;

impl FieldSet {
    pub(super) fn parse(fields_v1: &str) -> Result<Self, BadJson> {
        Scanner::whole(fields_v1, |scanner| read_node(scanner, false))
    }
}

/// The members that only `old` has, and those that only `new` has. What the two texts share is not parsed.
pub(super) fn differences(old: &str, new: &str) -> Option<[FieldSet; 2]> {
    if old != new && old.len().max(new.len()) > MAX_COMPARED_AS_TEXT {
        let had = FieldSet::parse(old).ok()?;
        let has = FieldSet::parse(new).ok()?;
        return Some([had.difference(&has), has.difference(&had)]);
    }
    let mut lost = Vec::new();
    let mut gained = Vec::new();
    for part in unequal_parts(old, new) {
        // The member `.` stands for the node that it is in.
        let names = part.names.iter().filter(|name| *name != ".");
        let at = names.map(|name| read_step(name)).collect::<Option<Path>>()?;
        let read = |text: Option<&str>| match text {
            Some(text) => Scanner::whole(text, |scanner| read_node(scanner, !part.names.is_empty())).ok(),
            None => Some(FieldSet::EMPTY),
        };
        let before = read(part.old)?;
        let after = read(part.new)?;
        push_paths(&mut lost, &at, &before.difference(&after));
        push_paths(&mut gained, &at, &after.difference(&before));
    }
    Some([lost, gained].map(FieldSet::from_iter))
}

/// Adds the whole path of each member of `set`, which stands at `at`.
fn push_paths(paths: &mut Vec<Path>, at: &Path, set: &FieldSet) {
    if set.is_member() {
        paths.push(at.clone());
    }
    for rest in set.paths() {
        paths.push(at.steps().iter().chain(rest.steps()).cloned().collect());
    }
}

/// A node without children is a member, unless it is the root.
fn read_node(scanner: &mut Scanner, is_inner: bool) -> Result<FieldSet, BadJson> {
    let mut member = false;
    let mut children = Vec::new();
    scanner.members(|scanner, name| {
        let child = read_node(scanner, true)?;
        if name == "." {
            member = true;
        } else {
            children.push((read_step(&name).ok_or_else(|| scanner.shape_error())?, child));
        }
        Ok(())
    })?;
    Ok(FieldSet::node(member || (is_inner && children.is_empty()), children))
}

fn read_step(text: &str) -> Option<Step> {
    match text.split_at_checked(2)? {
        ("f:", name) => Some(Step::field(name)),
        ("v:", json) => Scanner::whole(json, Scalar::read).ok().map(Step::Member),
        ("k:", json) => {
            let mut fields = Vec::with_capacity(1);
            let read_field = |scanner: &mut Scanner, name: Cow<str>| {
                fields.push((name.into(), Scalar::read(scanner)?));
                Ok(())
            };
            Scanner::whole(json, |scanner| scanner.members(read_field)).ok()?;
            if fields.is_empty() {
                return None;
            }
            Some(Step::Item(Key::new(fields)))
        }
        _ => None,
    }
}

fn write_step(step: &Step) -> String {
    match step {
        Step::Field(name) => format!("f:{name}"),
        Step::Item(key) => format!("k:{}", Value::from(key.to_item())),
        Step::Member(member) => format!("v:{}", member.to_value()),
    }
}

impl Serialize for FieldSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.is_member() && !self.is_leaf() {
            map.serialize_entry(".", &Self::EMPTY)?;
        }
        for (step, child) in self.children() {
            map.serialize_entry(&write_step(step), child)?;
        }
        map.end()
    }
}

impl<'de> Deserialize<'de> for FieldSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Value::deserialize(deserializer)?.to_string();
        Self::parse(&text).map_err(|_| de::Error::custom("FieldsV1 is objects whose names are ., f:, k: or v:"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fields::arbitrary;

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn two_texts_differ_as_their_sets_do(
            [shared, mut old, mut new] in [arbitrary::field_set(), arbitrary::field_set(), arbitrary::field_set()],
        ) {
            old.merge(&shared);
            new.merge(&shared);
            let found = differences(&json!(old).to_string(), &json!(new).to_string());
            prop_assert_eq!(found, Some([old.difference(&new), new.difference(&old)]));
        }
    }
}
