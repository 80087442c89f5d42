//! Where two versions of an object differ, as exactly as Argo CD compares: null, empty and absent are three things.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::diff_path::{DiffPath, DiffStep, Item, Side};
use crate::entry::Redactor;
use crate::fields::{Key, Path, Scalar, Shape, Step};

/// Fields that commonly name the items of a list that has no declared keys.
const NAMING_FIELDS: [&str; 8] = ["name", "id", "key", "host", "port", "path", "alert", "type"];
/// Maps whose keys have nothing to do with each other, so that each is a difference of its own.
const OPEN_MAPS: [&str; 3] = ["labels", "annotations", "data"];
/// Pairing by likeness takes quadratic time. Longer lists are paired by position.
const MAX_ITEMS_SEARCHED: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delta {
    pub path: DiffPath,
    /// The path leads to a list whose items changed places.
    pub reordered: bool,
}

/// The two versions, each with a copy that is fit to be shown.
pub struct Sides<'a> {
    pub git: Value,
    pub live: Value,
    shown_git: Value,
    shown_live: Value,
    redactor: Redactor<'a>,
}

impl<'a> Sides<'a> {
    /// Whole objects are redacted, because a value's siblings can be what makes it secret.
    pub fn new(git: Value, live: Value, redactor: Redactor<'a>) -> Self {
        let redactor = redactor.with_manifest(&git);
        let redacted = |side| redactor.value(&Path::default(), Some(side));
        Self {
            shown_git: redacted(&git),
            shown_live: redacted(&live),
            git,
            live,
            redactor,
        }
    }

    pub fn get(&self, side: Side, path: &DiffPath) -> Option<&Value> {
        path.get(side, if side == Side::Git { &self.git } else { &self.live })
    }

    pub fn shown(&self, side: Side, path: &DiffPath) -> Option<Value> {
        let root = if side == Side::Git {
            &self.shown_git
        } else {
            &self.shown_live
        };
        let value = path.get(side, root)?;
        // Alone, the redactor does not know a custom resource's list keys, and `redact.paths` may name them.
        Some(self.redactor.value(&path.field_path(), Some(value)))
    }

    /// The path, without any credential among the keys of its items.
    pub fn shown_path(&self, path: &DiffPath) -> DiffPath {
        let mut shown = path.clone();
        for (step, redacted) in shown.0.iter_mut().zip(self.redactor.path(&path.field_path()).steps()) {
            if let DiffStep::Item(item) = step {
                item.name = Some(redacted.clone());
            }
        }
        shown
    }

    /// Whether some of the value must not be written down.
    pub fn is_hidden(&self, path: &DiffPath) -> bool {
        [Side::Git, Side::Live]
            .into_iter()
            .any(|side| self.get(side, path) != self.shown(side, path).as_ref())
    }

    pub fn deltas(&self, shape: &Shape) -> Vec<Delta> {
        let mut deltas = compare(&self.git, &self.live, shape);
        for delta in &mut deltas {
            self.forget_hidden_names(&mut delta.path);
        }
        deltas
    }

    /// An item of an atomic list loses its name if redaction hides that, and is then known by its index.
    fn forget_hidden_names(&self, path: &mut DiffPath) {
        let mut git = Some(&self.shown_git);
        let mut live = Some(&self.shown_live);
        for step in &mut path.0 {
            git = git.and_then(|parent| step.get(Side::Git, parent));
            live = live.and_then(|parent| step.get(Side::Live, parent));
            if let (DiffStep::Item(item @ Item { keyed: false, .. }), Some(shown)) = (step, live.or(git)) {
                item.name
                    .take_if(|name| name.position(std::slice::from_ref(shown)).is_none());
            }
        }
    }
}

/// Each difference is the highest node that one side lacks, or a leaf.
pub fn compare(git: &Value, live: &Value, shape: &Shape) -> Vec<Delta> {
    let mut finder = DeltaFinder::default();
    finder.value(Some(git), Some(live), shape);
    finder.found
}

#[derive(Default)]
struct DeltaFinder {
    at: DiffPath,
    found: Vec<Delta>,
}

impl DeltaFinder {
    fn value(&mut self, git: Option<&Value>, live: Option<&Value>, shape: &Shape) {
        let is_open = self.at.field().is_some_and(|field| OPEN_MAPS.contains(&field));
        match (git, live) {
            _ if git == live => {}
            (Some(Value::Object(git)), Some(Value::Object(live))) => self.maps(git, live, shape),
            (Some(Value::Object(git)), None) if is_open && !git.is_empty() => self.maps(git, &Map::new(), shape),
            (None, Some(Value::Object(live))) if is_open && !live.is_empty() => self.maps(&Map::new(), live, shape),
            (Some(Value::Array(git)), Some(Value::Array(live))) if !git.is_empty() => self.lists(git, live, shape),
            (Some(Value::Number(git)), Some(Value::Number(live)))
                if git.is_f64() != live.is_f64() && git.as_f64() == live.as_f64() => {}
            _ => self.found.push(Delta {
                path: self.at.clone(),
                reordered: false,
            }),
        }
    }

    fn maps(&mut self, git: &Map<String, Value>, live: &Map<String, Value>, shape: &Shape) {
        for name in git.keys().chain(live.keys()).collect::<BTreeSet<_>>() {
            self.at.0.push(DiffStep::Field(name.clone()));
            self.value(git.get(name), live.get(name), &shape.child(&Step::field(name)));
            self.at.0.pop();
        }
    }

    fn lists(&mut self, git: &[Value], live: &[Value], shape: &Shape) {
        // Nothing inside an atomic list is merged by key, whatever its name.
        let keys = if self.at.is_in_atomic_list() {
            None
        } else {
            shape.steps(git).zip(shape.steps(live))
        };
        let keyed = keys.is_some();
        let items = match keys.or_else(|| names(git, live)) {
            Some((git, live)) => pair_by_name(&git, &live, keyed),
            None => pair_by_likeness(git, live),
        };
        if !items.iter().filter_map(|item| item.git.and(item.live)).is_sorted() {
            self.found.push(Delta {
                path: self.at.clone(),
                reordered: true,
            });
        }
        for item in items {
            let git = item.git.and_then(|at| git.get(at));
            let live = item.live.and_then(|at| live.get(at));
            let shape = item.name.as_ref().map(|name| shape.child(name)).unwrap_or_default();
            self.at.0.push(DiffStep::Item(item));
            self.value(git, live, &shape);
            self.at.0.pop();
        }
    }
}

/// A name for every item, from the first naming field that tells them all apart on both sides.
fn names(git: &[Value], live: &[Value]) -> Option<(Vec<Step>, Vec<Step>)> {
    let by = |field: &str, items: &[Value]| {
        let name = |item: &Value| {
            let value = item.get(field).filter(|value| value.is_string() || value.is_number())?;
            Some(Step::Item(Key::new([(field.to_owned(), Scalar::of(value))])))
        };
        let steps = items.iter().map(name).collect::<Option<Vec<_>>>()?;
        let are_distinct = steps.iter().collect::<BTreeSet<_>>().len() == steps.len();
        if are_distinct { Some(steps) } else { None }
    };
    NAMING_FIELDS
        .iter()
        .find_map(|field| by(field, git).zip(by(field, live)))
}

/// Git's items in their order, then those that only the cluster has.
fn pair_by_name(git: &[Step], live: &[Step], keyed: bool) -> Vec<Item> {
    let mut unpaired: BTreeMap<_, _> = live.iter().zip(0..).collect();
    let item = |name: &Step, git, live| Item {
        git,
        live,
        name: Some(name.clone()),
        keyed,
    };
    let mut items: Vec<_> = git
        .iter()
        .zip(0..)
        .map(|(name, at)| item(name, Some(at), unpaired.remove(name)))
        .collect();
    items.extend(unpaired.into_iter().map(|(name, at)| item(name, None, Some(at))));
    items
}

/// Pairs equal items, then those that the cluster only added to, then the rest in order.
fn pair_by_likeness(git: &[Value], live: &[Value]) -> Vec<Item> {
    let mut unpaired: BTreeMap<usize, &Value> = live.iter().enumerate().collect();
    let mut partners = vec![None; git.len()];
    let is_short = git.len().max(live.len()) <= MAX_ITEMS_SEARCHED;
    let is_in_place = git.len() == live.len() && git.iter().zip(live).all(|(git, live)| is_within(git, live));
    if is_short && !is_in_place {
        let likenesses: [fn(&Value, &Value) -> bool; 2] = [PartialEq::eq, is_within];
        for is_like in likenesses {
            for (at, (item, partner)) in git.iter().zip(&mut partners).enumerate() {
                if partner.is_some() {
                    continue;
                }
                // Of several live items that fit, the one at the same index wins.
                let mut candidates = unpaired.get_key_value(&at).into_iter().chain(&unpaired);
                *partner = candidates.find(|(_, other)| is_like(item, other)).map(|(at, _)| *at);
                if let Some(at) = partner {
                    unpaired.remove(at);
                }
            }
        }
    }
    let mut rest = unpaired.into_keys();
    let item = |git, live| Item {
        git,
        live,
        name: None,
        keyed: false,
    };
    let mut items: Vec<_> = partners
        .into_iter()
        .zip(0..)
        .map(|(partner, at)| item(Some(at), partner.or_else(|| rest.next())))
        .collect();
    items.extend(rest.map(|at| item(None, Some(at))));
    items
}

/// Whether `whole` is `part` with more fields.
pub fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(whole)) => part
            .iter()
            .all(|(name, part)| whole.get(name).is_some_and(|whole| is_within(part, whole))),
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(part, whole)| is_within(part, whole))
        }
        _ => part == whole,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(git: &Value, live: &Value) -> Vec<String> {
        let line = |delta: &Delta| format!("{}{}", delta.path, if delta.reordered { " reordered" } else { "" });
        compare(git, live, &Shape::default()).iter().map(line).collect()
    }

    #[test]
    fn null_empty_and_absent_all_differ() {
        assert_eq!(
            paths(
                &json!({"a": null, "b": {}, "c": 1}),
                &json!({"a": "", "c": 1.0, "d": []})
            ),
            ["a", "b", "d"]
        );
    }

    #[test]
    fn atomic_lists_are_entered_by_name_or_by_likeness() {
        let git = json!({"pools": [{"name": "a"}], "rules": [{"to": [1]}], "args": ["-a", "-b"]});
        let live = json!({
            "pools": [{"name": "z"}, {"name": "a", "zone": 1}],
            "rules": [{"to": [2]}, {"to": [1], "x": 1}],
            "args": ["-x", "-a", "-b"],
        });
        assert_eq!(
            paths(&git, &live),
            [
                "args[0]",
                "pools[name=a].zone",
                "pools[name=z]",
                "rules[1].x",
                "rules[0]"
            ]
        );
    }

    #[test]
    fn a_new_order_is_one_difference() {
        assert_eq!(
            paths(&json!({"a": [{"x": 1}, {"x": 2}]}), &json!({"a": [{"x": 2}, {"x": 1}]})),
            ["a reordered"]
        );
    }

    #[test]
    fn each_label_stands_alone() {
        assert_eq!(
            paths(&json!({}), &json!({"labels": {"a.b/c": "1"}, "x": {"y": 1}})),
            [r#"labels["a.b/c"]"#, "x"]
        );
    }
}
