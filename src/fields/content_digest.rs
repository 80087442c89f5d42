//! Digests of an object's content, or of some of its fields. The ledger stores them, so what is hashed must not change.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};

use super::object::{Section, SectionId};
use super::step::ListItem;
use super::{BadJson, Digest, DigestKey, FieldSet, Key, Object, Scalar, Scanner, Step};

impl DigestKey {
    /// A digest of an object's content. It hashes the text, which the API server spells the same way each time.
    pub fn of_content(&self, object: &Object, skip_annotation: fn(&str) -> bool) -> Digest {
        let of_section = |section: &Section| {
            if section.id() == SectionId::ANNOTATIONS {
                self.of_annotations(section.text(), skip_annotation).unwrap_or_default()
            } else {
                self.of((section.id(), section.text()))
            }
        };
        sum(object.content_sections().map(of_section))
    }

    fn of_annotations(&self, annotations: &str, skip: fn(&str) -> bool) -> Result<Digest, BadJson> {
        let mut digests = Vec::new();
        Scanner::new(annotations).members(|scanner, key: Cow<str>| {
            let text = scanner.raw()?;
            if !skip(&key) {
                digests.push(self.of((key, text)));
            }
            Ok(())
        })?;
        Ok(sum(digests.into_iter()))
    }

    /// A digest of the part of an object's content that `set` names.
    pub fn of_fields(&self, object: &Object, set: &FieldSet, skip_annotation: fn(&str) -> bool) -> Digest {
        let of_section = |section: &Section| {
            let id = section.id();
            let parent = if id.in_metadata { set.field("metadata")? } else { set };
            let set = parent.field(id.name)?;
            if id == SectionId::ANNOTATIONS {
                let all = section.value().as_object()?.iter();
                let named = all.filter(|(key, _)| set.field(key).is_some() && !skip_annotation(key));
                return Some(sum(named.map(|annotation| self.of(annotation))));
            }
            let mut hasher = self.hasher();
            id.hash(&mut hasher);
            Scanner::whole(section.text(), |scanner| hash_named(scanner, set, &mut hasher)).ok()?;
            Some(Digest(hasher.finish()))
        };
        sum(object.content_sections().filter_map(of_section))
    }
}

/// Hashes the text of each value that `set` names, so that nothing has to be built.
fn hash_named(scanner: &mut Scanner, set: &FieldSet, hasher: &mut impl Hasher) -> Result<(), BadJson> {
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
            let [one, other] = [one, other].map(|spec| json!({"spec": spec}));
            let shape = Shape::default();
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
