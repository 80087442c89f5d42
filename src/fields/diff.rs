//! The keyed diff. It works on the text, and parses only the values that it reports.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::cursor::Cursor;
use super::object::parse_or_opaque;
use super::text_diff::{Part, unequal_parts};
use super::{Object, Path, Scanner, Shape, Step};

/// Each path repeats the names above it, so a long name over many fields would take far more memory than its text.
/// A map or list whose paths do not fit in what is left of this is one difference.
const MAX_PATH_BYTES: usize = 16 << 20;

/// A path whose value differs. None means that it is absent on that side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference<'v> {
    pub path: Path,
    pub before: Option<Cow<'v, Value>>,
    pub after: Option<Cow<'v, Value>>,
}

/// What differs between the content of two versions of an object.
pub fn diff<'v>(old: Option<&'v Object>, new: &'v Object, shape: &Shape) -> Vec<Difference<'v>> {
    let mut sections = BTreeMap::<_, (Option<_>, Option<_>)>::new();
    for section in old.into_iter().flat_map(Object::content_sections) {
        sections.entry(section.id()).or_default().0 = Some(section.text());
    }
    for section in new.content_sections() {
        sections.entry(section.id()).or_default().1 = Some(section.text());
    }
    let mut differ = Differ::new(shape);
    for (id, (old, new)) in sections.into_iter().filter(|(_, (old, new))| old != new) {
        differ.at = Cursor::new(shape, id.path());
        differ.value(old, new);
    }
    differ.found
}

/// What differs between two values.
///
/// Maps are followed to their leaves. A keyed item that came or went is one difference, and so is an atomic list.
/// Keyed items that changed places are one difference at their list, between the two orders of their keys.
pub fn diff_values<'v>(old: &'v Value, new: &'v Value, shape: &Shape) -> Vec<Difference<'v>> {
    let mut differ = Differ::new(shape);
    differ.value(Some(&old.to_string()), Some(&new.to_string()));
    differ.found
}

/// The members of a map, each as the part that `to_part` makes of its name and its text.
fn members<'t>(map: &'t str, to_part: impl Fn(Cow<'t, str>, &'t str) -> Part<'t>) -> Option<Vec<Part<'t>>> {
    let mut parts = Vec::new();
    let read_member = |scanner: &mut Scanner<'t>, name| {
        parts.push(to_part(name, scanner.raw()?));
        Ok(())
    };
    Scanner::new(map).members(read_member).ok()?;
    parts.sort_by(|one, other| one.names.cmp(&other.names));
    Some(parts)
}

/// The text of each item of a list. One that `other_version` has at the same index is not scanned again.
fn items<'t>(list: Option<&'t str>, other_version: &[&str]) -> Option<Vec<&'t str>> {
    let mut items = Vec::new();
    let read_item = |scanner: &mut Scanner<'t>| {
        let expected = other_version.get(items.len()).copied();
        items.push(scanner.raw_expecting(expected)?);
        Ok(())
    };
    Scanner::new(list.unwrap_or("[]")).items(read_item).ok()?;
    Some(items)
}

/// Walks two versions of a value in step, and collects their differences.
struct Differ<'s> {
    at: Cursor<'s>,
    found: Vec<Difference<'static>>,
    path_bytes_left: usize,
}

impl<'s> Differ<'s> {
    fn new(shape: &'s Shape<'s>) -> Self {
        Self {
            at: Cursor::new(shape, Path::default()),
            found: Vec::new(),
            path_bytes_left: MAX_PATH_BYTES,
        }
    }

    /// Takes room for one path to each of the parts here, given the bytes that each adds. None if there is too little.
    fn reserve(&mut self, parts: impl Iterator<Item = usize>) -> Option<()> {
        let above = self.at.path().bytes();
        self.path_bytes_left = self.path_bytes_left.checked_sub(parts.map(|own| above + own).sum())?;
        Some(())
    }

    fn value(&mut self, old: Option<&str>, new: Option<&str>) {
        let [old, new] = [old, new].map(|text| text.filter(|text| *text != "null"));
        let both_open = |bracket| [old, new].into_iter().flatten().all(|text| text.starts_with(bracket));
        let entered = match (old, new) {
            _ if old == new => Some(()),
            _ if self.at.is_too_deep() => None,
            _ if both_open('{') => self.maps(old, new),
            _ if both_open('[') => self.lists(old, new),
            _ => None,
        };
        if entered.is_none() {
            self.report(old, new);
        }
    }

    /// Compares two maps member by member. None if the caller must report them as one difference.
    fn maps(&mut self, old: Option<&str>, new: Option<&str>) -> Option<()> {
        let [old_members, new_members] = [old, new].map(|text| text.filter(|text| Scanner::new(text).is_at_members()));
        let parts = match (old_members, new_members) {
            (Some(old), Some(new)) => unequal_parts(old, new),
            (Some(old), None) => members(old, Part::removed)?,
            (None, Some(new)) => members(new, Part::added)?,
            (None, None) => return None,
        };
        self.reserve(
            parts
                .iter()
                .map(|part| part.names.iter().map(|name| size_of::<Step>() + name.len()).sum()),
        )?;
        for Part { names, old, new } in parts {
            if names.is_empty() {
                return None;
            }
            self.inside(&names, old, new);
        }
        Some(())
    }

    /// Compares two lists item by item. None if the caller must report them as one difference.
    fn lists(&mut self, old: Option<&str>, new: Option<&str>) -> Option<()> {
        let old = items(old, &[])?;
        let new = items(new, &old)?;
        if old.is_empty() && new.is_empty() {
            return None;
        }
        let shape = self.at.shape();
        let old_steps = shape.steps_of(&old)?;
        let new_steps = shape.steps_of(&new)?;
        self.reserve(old_steps.iter().chain(&new_steps).map(Step::bytes))?;
        if old_steps == new_steps {
            for ((step, old), new) in old_steps.into_iter().zip(old).zip(new) {
                self.below(step, |differ| differ.value(Some(old), Some(new)));
            }
            return Some(());
        }
        let before: HashMap<_, _> = old_steps.iter().zip(old).collect();
        let after: HashMap<_, _> = new_steps.iter().zip(new).collect();
        for step in old_steps
            .iter()
            .chain(new_steps.iter().filter(|step| !before.contains_key(step)))
        {
            match (before.get(step).copied(), after.get(step).copied()) {
                (old, new) if old == new => {}
                (old @ Some(_), new @ Some(_)) => self.below(step.clone(), |differ| differ.value(old, new)),
                (old, new) => self.below(step.clone(), |differ| differ.report(old, new)),
            }
        }
        let old_order = old_steps.iter().filter(|step| after.contains_key(step));
        let new_order = new_steps.iter().filter(|step| before.contains_key(step));
        if !old_order.clone().eq(new_order.clone()) {
            self.add(
                Some(old_order.map(Step::to_string).collect()),
                Some(new_order.map(Step::to_string).collect()),
            );
        }
        Some(())
    }

    /// Compares the values that these field names lead to.
    fn inside(&mut self, names: &[Cow<str>], old: Option<&str>, new: Option<&str>) {
        match names {
            [] => self.value(old, new),
            [first, rest @ ..] => self.below(Step::field(&**first), |differ| differ.inside(rest, old, new)),
        }
    }

    fn below(&mut self, step: Step, visit: impl FnOnce(&mut Self)) {
        self.at.push(step);
        visit(self);
        self.at.pop();
    }

    /// Adds a difference here, unless the two texts spell the same value, as `"<"` and `"\u003c"` do.
    fn report(&mut self, old: Option<&str>, new: Option<&str>) {
        let before = old.map(parse_or_opaque);
        let after = new.map(parse_or_opaque);
        if before != after {
            self.add(before, after);
        }
    }

    fn add(&mut self, before: Option<Value>, after: Option<Value>) {
        self.found.push(Difference {
            path: self.at.path().clone(),
            before: before.map(Cow::Owned),
            after: after.map(Cow::Owned),
        });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fields::arbitrary;
    use crate::fields::scan::MAX_DEPTH;

    fn lines(old: &Value, new: &Value) -> Vec<String> {
        let line = |d: &Difference| format!("{}: {} -> {}", d.path, json!(d.before), json!(d.after));
        diff_values(old, new, &Shape::default()).iter().map(line).collect()
    }

    #[test]
    fn an_inserted_item_does_not_disturb_its_neighbours() {
        let old = json!({"containers": [{"name": "web", "image": "a"}]});
        let new = json!({"containers": [{"name": "proxy"}, {"name": "web", "image": "b"}]});
        assert_eq!(
            lines(&old, &new),
            [
                r#"containers[name=web].image: "a" -> "b""#,
                r#"containers[name=proxy]: null -> {"name":"proxy"}"#
            ]
        );
    }

    #[test]
    fn a_new_order_is_a_change() {
        let [a, b] = ["A", "B"].map(|name| json!({"name": name}));
        assert_eq!(
            lines(&json!({"env": [a, b]}), &json!({"env": [b, a]})),
            [r#"env: ["[name=A]","[name=B]"] -> ["[name=B]","[name=A]"]"#]
        );
    }

    #[test]
    fn a_new_map_is_followed_to_its_leaves_unless_it_is_empty() {
        assert_eq!(
            lines(&json!({}), &json!({"data": {"a": "1"}, "dir": {}})),
            [r#"data.a: null -> "1""#, "dir: null -> {}"]
        );
    }

    #[test]
    fn status_and_server_metadata_are_no_change() {
        let old = r#"{"metadata":{"generation":1},"spec":{"a":1},"status":{"b":1}}"#;
        let new = r#"{"metadata":{"generation":2},"spec":{ "a": 1 },"status":{"b":2}}"#;
        let old = Object::parse(old).unwrap();
        let new = Object::parse(new).unwrap();
        assert_eq!(diff(Some(&old), &new, &Shape::default()), []);
    }

    #[test]
    fn spelling_and_the_order_of_names_are_no_change() {
        let old = r#"{"spec":{"a":"<","b":[{"x":1,"y":2}],"c":null,"env":[{"name":"A","value":"1"}]}}"#;
        let new = r#"{"spec":{"env":[{"value":"1","name":"\u0041"}],"b":[{"y":2,"x":1}],"a":"\u003c"}}"#;
        let old = Object::parse(old).unwrap();
        let new = Object::parse(new).unwrap();
        assert_eq!(diff(Some(&old), &new, &Shape::default()), []);
    }

    #[test]
    fn a_change_of_any_depth_is_one_difference() {
        let nested = |leaf| format!(r#"{{"spec":{}"{leaf}"{}}}"#, r#"{"a":"#.repeat(5000), "}".repeat(5000));
        let old = nested("hunter2");
        let new = nested("hunter3");
        let old = Object::parse(&old).unwrap();
        let new = Object::parse(&new).unwrap();
        let [found] = &diff(Some(&old), &new, &Shape::default())[..] else {
            panic!()
        };
        assert!(found.path.steps().len() <= 2 * MAX_DEPTH && !format!("{found:?}").contains("hunter"));
    }

    #[test]
    fn a_long_name_is_not_repeated_for_each_field_or_item_beneath_it() {
        let fields = |value: u8| (0..1000).map(|n| (n.to_string(), value)).collect::<Value>();
        let items =
            |value: u8| json!({"env": (0..1000).map(|n| json!({"name": n, "value": value})).collect::<Value>()});
        for (old, new) in [(fields(1), fields(2)), (items(1), items(2))] {
            let count = |name: &str| diff_values(&json!({name: old}), &json!({name: new}), &Shape::default()).len();
            assert_eq!([count("short"), count(&"n".repeat(100_000))], [1000, 1]);
        }
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn each_difference_is_true(old in arbitrary::pod_spec(), new in arbitrary::pod_spec()) {
            let differences = diff_values(&old, &new, &Shape::default());
            prop_assert_eq!(differences.is_empty(), old == new);
            for difference in differences {
                prop_assert_eq!(difference.before.as_deref(), difference.path.get(&old));
                prop_assert_eq!(difference.after.as_deref(), difference.path.get(&new));
            }
        }

        #[test]
        fn no_difference_is_missed(old in arbitrary::pod_spec(), new in arbitrary::pod_spec()) {
            let mut patched = old.clone();
            for difference in diff_values(&old, &new, &Shape::default()) {
                match difference.after {
                    Some(after) => prop_assert!(difference.path.set(&mut patched, after.into_owned())),
                    None => prop_assert!(difference.path.remove(&mut patched).is_some()),
                }
            }
            let leaves = |value| {
                let paths = crate::fields::FieldSet::of_value(value, &Shape::default()).paths().into_iter();
                let leaves = paths.map(|path| (path.get(value).cloned(), path));
                leaves.filter(|(leaf, _)| !leaf.as_ref().is_some_and(Value::is_object)).collect::<Vec<_>>()
            };
            prop_assert_eq!(leaves(&patched), leaves(&new));
        }
    }
}
