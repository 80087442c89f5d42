//! Where two versions of a JSON text differ. What they share at the start is scanned once, and at the end not at all.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::scan::DEEPEST;
use super::{BadJson, Scanner};

/// A member whose text differs, and that is not an object with members on both sides.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part<'t> {
    /// From the top down.
    pub names: Vec<Cow<'t, str>>,
    /// The old text and the new. None where the member is absent.
    pub texts: [Option<&'t str>; 2],
}

/// In the order of their names. Both texts must be valid JSON.
pub(super) fn unequal_parts<'t>(old: &'t str, new: &'t str) -> Vec<Part<'t>> {
    let mut walk = Walk::default();
    if walk.texts([Some(old), Some(new)]).is_err() {
        return vec![Part {
            names: Vec::new(),
            texts: [Some(old), Some(new)],
        }];
    }
    walk.parts.sort_by(|one, other| one.names.cmp(&other.names));
    walk.parts
}

#[derive(Default)]
struct Walk<'t> {
    at: Vec<Cow<'t, str>>,
    parts: Vec<Part<'t>>,
}

impl<'t> Walk<'t> {
    fn texts(&mut self, texts: [Option<&'t str>; 2]) -> Result<(), BadJson> {
        match texts {
            [old, new] if old == new => {}
            [Some(old), Some(new)] => self.values(&mut Scanner::new(old), &mut Scanner::new(new))?,
            _ => self.parts.push(Part {
                names: self.at.clone(),
                texts,
            }),
        }
        Ok(())
    }

    fn values(&mut self, old: &mut Scanner<'t>, new: &mut Scanner<'t>) -> Result<(), BadJson> {
        if self.at.len() < DEEPEST && old.is_at_members() && new.is_at_members() {
            old.advance(1);
            new.advance(1);
            return self.members(old, new);
        }
        let texts = [Some(old.raw()?), Some(new.raw()?)];
        if texts[0] != texts[1] {
            self.parts.push(Part {
                names: self.at.clone(),
                texts,
            });
        }
        Ok(())
    }

    fn members(&mut self, old: &mut Scanner<'t>, new: &mut Scanner<'t>) -> Result<(), BadJson> {
        loop {
            let shared = common_start(old.unread(), new.unread());
            let is_all = shared.len() == old.unread().len() && shared.len() == new.unread().len();
            let same = if is_all { shared.len() } else { whole_members(shared) };
            old.advance(same);
            new.advance(same);
            if is_all {
                return Ok(());
            }
            match (old.next_name()?, new.next_name()?) {
                (Some(name), Some(other)) if name == other => self.below(name, |walk| walk.values(old, new))?,
                (first, other) => return self.out_of_step([(old, first), (new, other)]),
            }
        }
    }

    /// A member has come, gone or moved, so the others are paired by name.
    fn out_of_step(&mut self, sides: [(&mut Scanner<'t>, Option<Cow<'t, str>>); 2]) -> Result<(), BadJson> {
        let mut pairs = BTreeMap::<_, [_; 2]>::new();
        for (is_new, (scanner, mut next)) in [false, true].into_iter().zip(sides) {
            while let Some(name) = next {
                let [old, new] = pairs.entry(name).or_default();
                *if is_new { new } else { old } = Some(scanner.raw()?);
                next = scanner.next_name()?;
            }
        }
        pairs
            .into_iter()
            .try_for_each(|(name, texts)| self.below(name, |walk| walk.texts(texts)))
    }

    fn below<T>(&mut self, name: Cow<'t, str>, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.at.push(name);
        let result = visit(self);
        self.at.pop();
        result
    }
}

fn common_start<'t>(one: &'t str, other: &str) -> &'t str {
    let ((words, _), (others, _)) = (one.as_bytes().as_chunks::<16>(), other.as_bytes().as_chunks());
    let most = words
        .iter()
        .zip(others)
        .take_while(|(word, other)| word == other)
        .count()
        * 16;
    let more = one
        .bytes()
        .skip(most)
        .zip(other.bytes().skip(most))
        .take_while(|(byte, other)| byte == other)
        .count();
    one.get(..one.floor_char_boundary(most + more)).unwrap_or_default()
}

/// How many bytes are taken by the members that end within `text`. One at its very end may be a number that goes on.
fn whole_members(text: &str) -> usize {
    let (mut scanner, mut length) = (Scanner::new(text), 0);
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

    type Plain = (Vec<String>, [Option<Value>; 2]);

    fn expected(at: &[String], old: Option<&Value>, new: Option<&Value>) -> Vec<Plain> {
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
            let [old, new] = [old, new].map(|it| serde_json::json!({"a": shared, "b": it, "c": shared}));
            let texts = [&old, &new].map(|it| if is_pretty { format!("{it:#}") } else { it.to_string() });
            let plain = |Part { names, texts }: Part| -> Plain {
                let parsed = texts.map(|text| text.map(|text| serde_json::from_str(text).unwrap()));
                (names.into_iter().map(Cow::into_owned).collect(), parsed)
            };
            let found: Vec<_> = unequal_parts(&texts[0], &texts[1]).into_iter().map(plain).collect();
            prop_assert_eq!(found, expected(&[], Some(&old), Some(&new)));
        }
    }
}
