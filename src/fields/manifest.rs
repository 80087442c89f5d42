//! The paths that a manifest sets. As in server-side apply, they are its leaves and its keyed items.

use serde_json::Value;

use super::cursor::Cursor;
use super::{BadJson, FieldSet, Path, Scanner, Shape, Step};

impl FieldSet {
    /// The paths that a manifest sets.
    pub fn of_value(value: &Value, shape: &Shape) -> Self {
        Self::of_text(&value.to_string(), shape, &Self::ROOT).unwrap_or_default()
    }

    /// The same from a manifest's text, but only [along](Self::along) the `wanted` paths. The rest is stepped over.
    pub(crate) fn of_text(manifest: &str, shape: &Shape, wanted: &Self) -> Result<Self, BadJson> {
        let mut reader = ManifestReader {
            at: Cursor::new(shape, Path::default()),
        };
        Scanner::whole(manifest, |scanner| reader.value(scanner, wanted))
    }
}

/// Each method returns the paths beneath the cursor. Where `wanted` is a member, everything beneath it is wanted.
struct ManifestReader<'s> {
    at: Cursor<'s>,
}

impl ManifestReader<'_> {
    fn value(&mut self, scanner: &mut Scanner, wanted: &FieldSet) -> Result<FieldSet, BadJson> {
        match scanner.peek() {
            Some(b'{') if !self.at.is_too_deep() => self.map(scanner, wanted),
            Some(b'[') if !self.at.is_too_deep() => self.list(scanner, wanted),
            _ => scanner.skip().map(|()| FieldSet::ROOT),
        }
    }

    fn map(&mut self, scanner: &mut Scanner, wanted: &FieldSet) -> Result<FieldSet, BadJson> {
        let mut is_leaf = true;
        let mut children = Vec::new();
        scanner.members(|scanner, name| {
            // A field that is `null` counts as absent.
            if scanner.peek() == Some(b'n') {
                return scanner.skip();
            }
            is_leaf = false;
            let wanted = if wanted.is_member() {
                Some(wanted)
            } else {
                wanted.field(&name)
            };
            let Some(wanted) = wanted else { return scanner.skip() };
            children.extend(self.below(Step::field(name), |reader| reader.value(scanner, wanted))?);
            Ok(())
        })?;
        Ok(FieldSet::node(is_leaf, children))
    }

    fn list(&mut self, scanner: &mut Scanner, wanted: &FieldSet) -> Result<FieldSet, BadJson> {
        let mut items = Vec::new();
        scanner.items(|scanner| scanner.raw().map(|item| items.push(item)))?;
        // An atomic list has no steps, and so is a leaf like an empty one.
        let steps = self.at.shape().steps_of(&items).unwrap_or_default();
        let is_leaf = steps.is_empty();
        let mut children = Vec::new();
        for (step, item) in steps.into_iter().zip(items) {
            let wanted = if wanted.is_member() {
                Some(wanted)
            } else {
                wanted.child(&step)
            };
            let Some(wanted) = wanted else { continue };
            let is_keyed = matches!(step, Step::Item(_));
            children.extend(self.below(step, |reader| {
                let inner = if is_keyed {
                    Scanner::whole(item, |scanner| reader.value(scanner, wanted))?
                } else {
                    FieldSet::EMPTY
                };
                Ok(inner.with_root())
            })?);
        }
        Ok(FieldSet::node(is_leaf, children))
    }

    /// The child that `read` finds one step down. None if it is empty.
    fn below(
        &mut self,
        step: Step,
        read: impl FnOnce(&mut Self) -> Result<FieldSet, BadJson>,
    ) -> Result<Option<(Step, FieldSet)>, BadJson> {
        self.at.push(step);
        let child = read(self)?;
        match self.at.pop() {
            Some(step) if !child.is_empty() => Ok(Some((step, child))),
            _ => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fields::scan::MAX_DEPTH;
    use crate::fields::{arbitrary, diff_values};

    #[test]
    fn a_manifest_of_any_depth_is_safe_to_read() {
        for (open, close) in [(r#"{"a":"#, "}"), (r#"{"name":"a","env":["#, "]}")] {
            let manifest = format!("{}1{}", open.repeat(5000), close.repeat(5000));
            let set = FieldSet::of_text(&manifest, &Shape::default(), &FieldSet::ROOT).unwrap();
            assert_eq!(set.paths().iter().map(|path| path.steps().len()).max(), Some(MAX_DEPTH));
        }
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn a_manifest_has_every_path_that_it_declares(spec in arbitrary::pod_spec()) {
            let set = FieldSet::of_value(&spec, &Shape::default());
            prop_assert!(set.paths().iter().all(|path| path.get(&spec).is_some()));
        }

        #[test]
        fn reading_a_part_gives_that_part_of_the_whole(one in arbitrary::pod_spec(), other in arbitrary::pod_spec()) {
            let shape = Shape::default();
            let wanted = diff_values(&one, &other, &shape).into_iter().map(|difference| difference.path).collect();
            let part = FieldSet::of_text(&one.to_string(), &shape, &wanted).unwrap();
            prop_assert_eq!(part, FieldSet::of_value(&one, &shape).along(&wanted));
        }
    }
}
