//! A value with its parts indexed by step, so that following a path searches no list.

use serde_json::Value;

use super::{FieldSet, Path, Shape, Step};

pub(crate) struct Tree<'v> {
    pub value: &'v Value,
    /// Its position in the list or map that holds it.
    pub index: usize,
    /// Sorted by step. An atomic list has none, and nor has a list in which two items share a key.
    parts: Vec<(Step, Tree<'v>)>,
}

impl<'v> Tree<'v> {
    pub fn of(value: &'v Value, shape: &Shape) -> Self {
        let named: Vec<_> = match value {
            Value::Object(map) => map.iter().map(|(name, part)| (Step::field(name), part)).collect(),
            Value::Array(items) => shape.steps(items).into_iter().flatten().zip(items).collect(),
            _ => Vec::new(),
        };
        let mut parts = Vec::with_capacity(named.len());
        for (index, (step, part)) in named.into_iter().enumerate() {
            let is_leaf = matches!(step, Step::Member(_)) || !(part.is_object() || part.is_array());
            let inner = if is_leaf {
                Vec::new()
            } else {
                Self::of(part, &shape.child(&step)).parts
            };
            parts.push((
                step,
                Self {
                    value: part,
                    index,
                    parts: inner,
                },
            ));
        }
        parts.sort_by(|(one, _), (other, _)| one.cmp(other));
        Self { value, index: 0, parts }
    }

    pub fn is_leaf(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn parts(&self) -> impl Iterator<Item = (&Step, &Self)> {
        self.parts.iter().map(|(step, part)| (step, part))
    }

    pub fn part(&self, step: &Step) -> Option<&Self> {
        let position = self.parts.binary_search_by(|(other, _)| other.cmp(step)).ok()?;
        self.parts.get(position).map(|(_, part)| part)
    }

    pub fn at(&self, path: &Path) -> Option<&Self> {
        path.steps().iter().try_fold(self, Self::part)
    }

    /// Every path from here, as if a manifest declared all of it.
    pub fn fields(&self) -> FieldSet {
        let part = |(step, part): (&Step, &Self)| match step {
            Step::Field(_) => (step.clone(), part.fields()),
            _ => (step.clone(), part.fields().with_root()),
        };
        FieldSet::node(self.is_leaf(), self.parts().map(part).collect())
    }

    /// The leaves here and beneath, each with its whole path if this is at `path`.
    pub fn leaves(&self, path: &Path) -> Vec<(Path, &'v Value)> {
        if self.is_leaf() {
            return vec![(path.clone(), self.value)];
        }
        self.parts()
            .flat_map(|(step, part)| part.leaves(&path.join(step.clone())))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fields::arbitrary;

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn it_finds_what_a_path_finds(pod in arbitrary::pod_spec()) {
            let tree = Tree::of(&pod, &Shape::default());
            prop_assert_eq!(&tree.fields(), &FieldSet::of_value(&pod, &Shape::default()));
            for path in tree.fields().paths() {
                prop_assert_eq!(tree.at(&path).map(|part| part.value), path.get(&pod));
            }
        }
    }
}
