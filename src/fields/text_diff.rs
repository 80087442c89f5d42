//! Where two versions of a JSON text differ. What they share at the start is scanned once, and at the end not at all.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::scan::MAX_DEPTH;
use super::{BadJson, Scanner};

/// A member whose text differs, and that is not an object with members on both sides.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part<'t> {
    /// From the top down.
    pub names: Vec<Cow<'t, str>>,
    /// None where the member is absent.
    pub old: Option<&'t str>,
    pub new: Option<&'t str>,
}

impl<'t> Part<'t> {
    pub fn removed(name: Cow<'t, str>, text: &'t str) -> Self {
        Self {
            names: vec![name],
            old: Some(text),
            new: None,
        }
    }

    pub fn added(name: Cow<'t, str>, text: &'t str) -> Self {
        Self {
            names: vec![name],
            old: None,
            new: Some(text),
        }
    }
}

/// The parts that differ, in the order of their names. Both texts must be valid JSON.
pub(super) fn unequal_parts<'t>(old: &'t str, new: &'t str) -> Vec<Part<'t>> {
    let mut differ = TextDiffer::default();
    if differ.texts(Some(old), Some(new)).is_err() {
        return vec![Part {
            names: Vec::new(),
            old: Some(old),
            new: Some(new),
        }];
    }
    differ.parts.sort_by(|one, other| one.names.cmp(&other.names));
    differ.parts
}

#[derive(Default)]
struct TextDiffer<'t> {
    /// The names that lead to the value that is being compared.
    at: Vec<Cow<'t, str>>,
    parts: Vec<Part<'t>>,
}

impl<'t> TextDiffer<'t> {
    fn texts(&mut self, old: Option<&'t str>, new: Option<&'t str>) -> Result<(), BadJson> {
        match (old, new) {
            _ if old == new => {}
            (Some(old), Some(new)) => self.values(&mut Scanner::new(old), &mut Scanner::new(new))?,
            _ => self.add(old, new),
        }
        Ok(())
    }

    fn add(&mut self, old: Option<&'t str>, new: Option<&'t str>) {
        self.parts.push(Part {
            names: self.at.clone(),
            old,
            new,
        });
    }

    fn values(&mut self, old: &mut Scanner<'t>, new: &mut Scanner<'t>) -> Result<(), BadJson> {
        if self.at.len() < MAX_DEPTH && old.is_at_members() && new.is_at_members() {
            old.advance(1);
            new.advance(1);
            return self.members(old, new);
        }
        let old = old.raw()?;
        let new = new.raw()?;
        if old != new {
            self.add(Some(old), Some(new));
        }
        Ok(())
    }

    /// Both scanners are inside an object. The members that both texts start with are passed over together.
    fn members(&mut self, old: &mut Scanner<'t>, new: &mut Scanner<'t>) -> Result<(), BadJson> {
        loop {
            let shared = common_prefix(old.unread(), new.unread());
            let is_rest_equal = shared.len() == old.unread().len() && shared.len() == new.unread().len();
            let equal_bytes = if is_rest_equal {
                shared.len()
            } else {
                whole_members_length(shared)
            };
            old.advance(equal_bytes);
            new.advance(equal_bytes);
            if is_rest_equal {
                return Ok(());
            }
            match (old.next_name()?, new.next_name()?) {
                (Some(name), Some(other)) if name == other => self.below(name, |differ| differ.values(old, new))?,
                (old_name, new_name) => return self.members_by_name(old, old_name, new, new_name),
            }
        }
    }

    /// A member has come, gone or moved, so the rest are paired by name. Each scanner has just read the name beside it.
    fn members_by_name(
        &mut self,
        old: &mut Scanner<'t>,
        mut old_name: Option<Cow<'t, str>>,
        new: &mut Scanner<'t>,
        mut new_name: Option<Cow<'t, str>>,
    ) -> Result<(), BadJson> {
        let mut pairs = BTreeMap::<_, (Option<_>, Option<_>)>::new();
        while let Some(name) = old_name {
            pairs.entry(name).or_default().0 = Some(old.raw()?);
            old_name = old.next_name()?;
        }
        while let Some(name) = new_name {
            pairs.entry(name).or_default().1 = Some(new.raw()?);
            new_name = new.next_name()?;
        }
        pairs
            .into_iter()
            .try_for_each(|(name, (old, new))| self.below(name, |differ| differ.texts(old, new)))
    }

    fn below<T>(&mut self, name: Cow<'t, str>, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.at.push(name);
        let result = visit(self);
        self.at.pop();
        result
    }
}

/// For speed it compares whole chunks first, and single bytes only from the first chunk that differs.
fn common_prefix<'t>(one: &'t str, other: &str) -> &'t str {
    const CHUNK: usize = 16;
    let (chunks, _) = one.as_bytes().as_chunks::<CHUNK>();
    let (other_chunks, _) = other.as_bytes().as_chunks::<CHUNK>();
    let in_chunks = chunks.iter().zip(other_chunks).take_while(|(a, b)| a == b).count() * CHUNK;
    let rest = one.bytes().skip(in_chunks).zip(other.bytes().skip(in_chunks));
    let length = in_chunks + rest.take_while(|(a, b)| a == b).count();
    one.get(..one.floor_char_boundary(length)).unwrap_or_default()
}

/// How many bytes are taken by the members that end within `text`. One that reaches its very end does not count, since
/// it may be a number that goes on.
fn whole_members_length(text: &str) -> usize {
    let mut scanner = Scanner::new(text);
    let mut length = 0;
    while matches!(scanner.next_name(), Ok(Some(_))) && scanner.skip().is_ok() && !scanner.unread().is_empty() {
        length = text.len() - scanner.unread().len();
    }
    length
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Map, Value};

    use super::*;
    use crate::fields::arbitrary;

    type ParsedPart = (Vec<String>, [Option<Value>; 2]);

    fn expected(at: &[String], old: Option<&Value>, new: Option<&Value>) -> Vec<ParsedPart> {
        match (old, new) {
            _ if old == new => Vec::new(),
            (Some(Value::Object(old)), Some(Value::Object(new))) if !old.is_empty() && !new.is_empty() => {
                let names: std::collections::BTreeSet<_> = old.keys().chain(new.keys()).collect();
                let below =
                    |name: &String| expected(&[at, std::slice::from_ref(name)].concat(), old.get(name), new.get(name));
                names.into_iter().flat_map(below).collect()
            }
            _ => vec![(at.to_vec(), [old.cloned(), new.cloned()])],
        }
    }

    /// Few names and values, many of which start alike.
    fn value() -> impl Strategy<Value = Value> {
        let leaves = ["1", "12", r#""é""#, r#""è""#, r#""}\",""#, "[{}]", "{}"];
        let leaf = prop::sample::select(leaves.to_vec()).prop_map(|text| serde_json::from_str(text).unwrap());
        leaf.prop_recursive(3, 20, 3, |inner| {
            prop::collection::btree_map("a|aa|\"", inner, 1..4).prop_map(|all| Map::from_iter(all).into())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: arbitrary::seeded().cases * 8, ..arbitrary::seeded() })]

        #[test]
        fn the_parts_are_those_that_parsing_finds([shared, old, new] in [value(), value(), value()], is_pretty: bool) {
            let [old, new] = [old, new].map(|own| serde_json::json!({"a": shared, "b": own, "c": shared}));
            let texts = [&old, &new].map(|json| if is_pretty { format!("{json:#}") } else { json.to_string() });
            let parse = |Part { names, old, new }: Part| -> ParsedPart {
                let parsed = [old, new].map(|text| text.map(|text| serde_json::from_str(text).unwrap()));
                (names.into_iter().map(Cow::into_owned).collect(), parsed)
            };
            let found: Vec<_> = unequal_parts(&texts[0], &texts[1]).into_iter().map(parse).collect();
            prop_assert_eq!(found, expected(&[], Some(&old), Some(&new)));
        }
    }
}
