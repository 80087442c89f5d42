//! Keyed digests: the ledger can tell that two values were equal without being able to guess either.

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use super::object::Section;
use super::path::ListItem;
use super::{BadJson, FieldSet, Key, Object, Scalar, Scanner, Step};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(pub u64);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The SipHash key. It must never be stored beside the digests.
#[derive(Clone, Copy, Default)]
pub struct DigestKey(pub [u8; 16]);

impl fmt::Debug for DigestKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("DigestKey(..)")
    }
}

impl DigestKey {
    pub fn of(&self, value: impl Hash) -> Digest {
        let mut hasher = SipHasher13::new_with_key(&self.0);
        value.hash(&mut hasher);
        Digest(hasher.finish())
    }

    /// A digest of an object's content. It hashes the text, which the API server spells the same way each time.
    pub fn of_content(&self, object: &Object, skip_annotation: fn(&str) -> bool) -> Digest {
        let sections = object.content_sections().map(|section| match section.id() {
            (true, "annotations") => {
                let mut digests = Vec::new();
                let annotation = |scanner: &mut Scanner, key: Cow<str>| {
                    let text = scanner.raw()?;
                    digests.extend((!skip_annotation(&key)).then(|| self.of((key, text))));
                    Ok(())
                };
                Scanner::new(section.text())
                    .members(annotation)
                    .map_or(Digest(0), |()| sum(digests.into_iter()))
            }
            id => self.of((id, section.text())),
        });
        sum(sections)
    }

    /// A digest of the part of an object's content that `set` names.
    pub fn of_fields(&self, object: &Object, set: &FieldSet, skip_annotation: fn(&str) -> bool) -> Digest {
        let of_section = |section: &Section| {
            let (in_metadata, name) = section.id();
            let set = if in_metadata { set.field("metadata")? } else { set }.field(name)?;
            let mut hasher = SipHasher13::new_with_key(&self.0);
            section.id().hash(&mut hasher);
            if section.id() == (true, "annotations") {
                let all = section.value().as_object()?.iter();
                let named = all.filter(|(key, _)| set.field(key).is_some() && !skip_annotation(key));
                return Some(sum(named.map(|annotation| self.of(annotation))));
            }
            Scanner::whole(section.text(), |scanner| hash_named(scanner, set, &mut hasher)).ok()?;
            Some(Digest(hasher.finish()))
        };
        sum(object.content_sections().filter_map(of_section))
    }
}

/// Hashes the text of each value that `set` names, so that nothing has to be built.
fn hash_named(scanner: &mut Scanner, set: &FieldSet, hasher: &mut SipHasher13) -> Result<(), BadJson> {
    match (scanner.peek(), set.children().next()) {
        (Some(b'{'), Some(_)) => scanner.members(|scanner, name| match set.field(&name) {
            Some(child) => {
                name.hash(hasher);
                hash_named(scanner, child, hasher)
            }
            None => scanner.skip(),
        }),
        (Some(b'['), Some((Step::Item(example), _))) => scanner.items(|scanner| {
            let item = scanner.raw()?;
            let key = example
                .field_names()
                .filter_map(|name| Some((name.to_owned(), item.field(name)?)));
            let Some(child) = set.child(&Step::Item(Key::new(key))) else {
                return Ok(());
            };
            Scanner::whole(item, |scanner| hash_named(scanner, child, hasher))
        }),
        (Some(b'['), Some((Step::Member(_), _))) => scanner.items(|scanner| {
            let member = Step::Member(Scalar::read(scanner)?);
            if set.child(&member).is_some() {
                member.hash(hasher);
            }
            Ok(())
        }),
        _ => scanner.raw().map(|text| text.hash(hasher)),
    }
}

/// Combines digests whatever their order. None at all gives the same as an absent section.
fn sum(digests: impl Iterator<Item = Digest>) -> Digest {
    Digest(digests.fold(0, |total, digest| total.wrapping_add(digest.0)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::fields::{Shape, arbitrary, diff_values};

    fn digest(object: &Value, set: &FieldSet) -> Digest {
        DigestKey::default().of_fields(&Object::parse(&object.to_string()).unwrap(), set, |_| false)
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn only_a_named_field_changes_the_digest(one in arbitrary::pod_spec(), other in arbitrary::pod_spec()) {
            let (one, other, shape) = (json!({"spec": one}), json!({"spec": other}), Shape::default());
            let set = FieldSet::of_value(&one, &shape);
            for difference in diff_values(&one, &other, &shape) {
                let mut changed = one.clone();
                match difference.after {
                    Some(value) => prop_assert!(difference.path.set(&mut changed, value.into_owned())),
                    None => prop_assert!(difference.path.remove(&mut changed).is_some()),
                }
                prop_assert_eq!(digest(&changed, &set) != digest(&one, &set), set.touches(&difference.path));
            }
        }
    }
}
