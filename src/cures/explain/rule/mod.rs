//! The narrowest `ignoreDifferences` for a set of differences.
//!
//! 1. `write` makes a JSON pointer or a `jq` expression for each difference, and applies it before making the next.
//! 2. `holds` tries the whole rule on both sides.
//! 3. `merge` adds it to the rules that the app has.
//!
//! The mistake to avoid is a rule that hides more than it must. A rule deletes from both sides before Argo CD compares
//! them, so where it can, it deletes only one particular value. Any other weight, in git or live, still shows with
//! `.spec.routes[]? | select(.weight == 1) | .weight`.

mod jq;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use self::jq::{Jq, literal};
use super::compare::{Sides, compare};
use super::diff_path::{DiffPath, DiffStep, Item, Side};
use crate::argocd::{IgnoreRule, Ignored, ResourceKey};
use crate::fields::Shape;

/// Well under what the webhook reads for one object, and already more than anybody reviews.
const MAX_EXPRESSIONS: usize = 64;

/// How much a rule hides at one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only the values that the two sides have now.
    TheseValues,
    /// Whatever is there.
    AnyValue,
}

/// One difference that a rule is to hide.
#[derive(Clone, Debug)]
pub struct IgnoreTarget {
    pub path: DiffPath,
    pub reach: Reach,
}

impl IgnoreTarget {
    /// Whether a rule can name it without quoting a secret, and on both sides at once.
    pub fn can_be_named(&self, sides: &Sides) -> bool {
        if sides.shown_path(&self.path) != self.path {
            return false;
        }
        let whole_item = self.path.field().is_none();
        let stays = |(at, step): (usize, &DiffStep)| match step {
            DiffStep::Item(item @ Item { name: None, .. }) if item.git != item.live => {
                whole_item && at + 1 == self.path.0.len() && !sides.is_hidden(&self.path)
            }
            _ => true,
        };
        match self.reach {
            Reach::TheseValues => !sides.is_hidden(&self.path),
            Reach::AnyValue => self.path.0.iter().enumerate().all(stays),
        }
    }
}

/// A rule that hides the targets. None if it would be too long.
pub fn write(key: ResourceKey, targets: &[IgnoreTarget], sides: &Sides, shape: &Shape) -> Option<IgnoreRule> {
    let mut draft = RuleDraft::new(key, sides);
    let in_every_item = in_every_item(targets, sides);
    // Inner values go first, so that an outer one is compared with what is left of it. Whole items go last, and are
    // all named before any is deleted, because deleting one moves its siblings.
    let (mut fields, items): (Vec<_>, Vec<_>) = targets.iter().partition(|target| target.path.field().is_some());
    fields.sort_by_key(|target| Reverse(target.path.0.len()));
    for target in fields {
        let selector = draft.selector(target, in_every_item.contains(&target.path.pattern()));
        draft.add(selector)?;
    }
    let item_selectors: Vec<_> = items.into_iter().map(|target| draft.selector(target, false)).collect();
    for selector in item_selectors {
        draft.add(selector)?;
    }
    for path in draft.emptied_parents(targets, shape) {
        let selector = draft.selector(
            &IgnoreTarget {
                path,
                reach: Reach::TheseValues,
            },
            false,
        );
        draft.add(selector)?;
    }
    Some(draft.rule)
}

/// Tries a rule out: it must end the `hidden` differences, leave those that are `kept`, and make no new one.
pub fn holds(rule: &IgnoreRule, hidden: &[DiffPath], kept: &[DiffPath], sides: &Sides, shape: &Shape) -> bool {
    let mut git = sides.git.clone();
    let mut live = sides.live.clone();
    let paths = |git: &Value, live: &Value| {
        compare(git, live, shape)
            .into_iter()
            .map(|delta| delta.path)
            .collect::<Vec<_>>()
    };
    let before = paths(&git, &live);
    let ignored = Ignored::new([rule], key_of(rule));
    ignored.strip(&mut git);
    ignored.strip(&mut live);
    let after = paths(&git, &live);
    // Deleting items moves others, so paths are counted by their patterns.
    let [before, after, hidden, kept] = [&before[..], &after, hidden, kept].map(count_patterns);
    let count = |counts: &BTreeMap<_, usize>, pattern| counts.get(pattern).copied().unwrap_or_default();
    kept.iter().all(|(pattern, kept)| *kept <= count(&after, pattern))
        && after
            .iter()
            .all(|(pattern, left)| left + count(&hidden, pattern) <= count(&before, pattern))
}

fn count_patterns<'s>(paths: impl IntoIterator<Item = &'s DiffPath>) -> BTreeMap<Vec<Option<&'s str>>, usize> {
    let mut counts = BTreeMap::new();
    for path in paths {
        *counts.entry(path.pattern()).or_default() += 1;
    }
    counts
}

/// The patterns of fields that git sets in no item of an atomic list, and that every live item has.
fn in_every_item<'t>(targets: &'t [IgnoreTarget], sides: &Sides) -> Vec<Vec<Option<&'t str>>> {
    let is_added = |path: &&DiffPath| path.is_in_atomic_list() && sides.get(Side::Git, path).is_none_or(Value::is_null);
    let mut counts = count_patterns(targets.iter().map(|target| &target.path).filter(is_added));
    counts.retain(|pattern, count| {
        let above = pattern.split_last().map_or(&[][..], |(_, above)| above);
        [&sides.git, &sides.live]
            .into_iter()
            .all(|side| count_matches(side, above) <= *count)
    });
    counts.into_keys().collect()
}

fn count_matches(value: &Value, pattern: &[Option<&str>]) -> usize {
    match pattern {
        [] => 1,
        [Some(name), rest @ ..] => value.get(name).map_or(0, |child| count_matches(child, rest)),
        [None, rest @ ..] => value
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| count_matches(item, rest))
            .sum(),
    }
}

enum Selector {
    Pointer(String),
    Jq(String),
    /// An earlier one has deleted it.
    Done,
}

/// A rule, and what it leaves of each side so far.
struct RuleDraft<'a> {
    key: ResourceKey<'a>,
    rule: IgnoreRule,
    git: Value,
    live: Value,
}

impl<'a> RuleDraft<'a> {
    fn new(key: ResourceKey<'a>, sides: &Sides) -> Self {
        Self {
            key,
            rule: rule_for(key),
            git: sides.git.clone(),
            live: sides.live.clone(),
        }
    }

    fn selector(&self, IgnoreTarget { path, reach }: &IgnoreTarget, in_every_item: bool) -> Selector {
        let values: Vec<_> = [path.get(Side::Git, &self.git), path.get(Side::Live, &self.live)]
            .into_iter()
            .flatten()
            .collect();
        if values.is_empty() {
            return Selector::Done;
        }
        let Some((last, above)) = path.0.split_last() else {
            return Selector::Done;
        };
        let is_one_of = |subject: &str| {
            values
                .iter()
                .map(|value| format!("{subject} == {}", literal(value)))
                .collect::<Vec<_>>()
                .join(" or ")
        };
        let parent = |any_item| above.iter().fold(Jq::default(), |jq, step| jq.step(step, any_item));
        Selector::Jq(match (last, reach) {
            // A pointer has no escape for what an ApplicationSet would read as a template.
            (DiffStep::Field(_), Reach::AnyValue) if !path.is_in_list() && !pointer(path).contains("{{") => {
                return Selector::Pointer(pointer(path));
            }
            (DiffStep::Field(name), Reach::AnyValue) => parent(in_every_item).field(name).0,
            (DiffStep::Field(name), Reach::TheseValues) => {
                parent(true)
                    .select(&is_one_of(&Jq::default().field(name).0))
                    .field(name)
                    .0
            }
            (DiffStep::Item(item), Reach::AnyValue) if item.name.is_some() || item.git == item.live => {
                parent(false).step(last, false).0
            }
            (DiffStep::Item(_), _) => {
                parent(*reach == Reach::TheseValues)
                    .step(last, true)
                    .select(&is_one_of("."))
                    .0
            }
        })
    }

    /// None once the rule is too long.
    fn add(&mut self, selector: Selector) -> Option<()> {
        let mut one = rule_for(self.key);
        match selector {
            Selector::Pointer(pointer) => one.json_pointers.push(pointer),
            Selector::Jq(expression) => one.jq_path_expressions.push(expression),
            Selector::Done => {}
        }
        let ignored = Ignored::new([&one], self.key);
        ignored.strip(&mut self.git);
        ignored.strip(&mut self.live);
        absorb(&mut self.rule, one);
        let expressions = self.rule.json_pointers.len() + self.rule.jq_path_expressions.len();
        if expressions <= MAX_EXPRESSIONS { Some(()) } else { None }
    }

    /// Argo CD leaves a map whose keys it has deleted, and `{}` differs from nothing.
    fn emptied_parents(&self, targets: &[IgnoreTarget], shape: &Shape) -> Vec<DiffPath> {
        let is_emptied = |path: &DiffPath| {
            let values = [path.get(Side::Git, &self.git), path.get(Side::Live, &self.live)];
            values.into_iter().flatten().eq([&json!({})])
                && targets
                    .iter()
                    .any(|target| target.path.0.len() > path.0.len() && target.path.0.starts_with(&path.0))
        };
        compare(&self.git, &self.live, shape)
            .into_iter()
            .map(|delta| delta.path)
            .filter(is_emptied)
            .collect()
    }
}

/// A rule for this one resource that hides nothing yet.
fn rule_for(key: ResourceKey) -> IgnoreRule {
    IgnoreRule {
        group: key.group.into(),
        kind: key.kind.into(),
        namespace: key.namespace.into(),
        name: key.name.into(),
        ..IgnoreRule::default()
    }
}

fn key_of(rule: &IgnoreRule) -> ResourceKey<'_> {
    ResourceKey {
        group: &rule.group,
        kind: &rule.kind,
        namespace: &rule.namespace,
        name: &rule.name,
    }
}

fn absorb(rule: &mut IgnoreRule, other: IgnoreRule) {
    for (mine, theirs) in [
        (&mut rule.json_pointers, other.json_pointers),
        (&mut rule.jq_path_expressions, other.jq_path_expressions),
    ] {
        let new: Vec<_> = theirs
            .into_iter()
            .filter(|expression| !mine.contains(expression))
            .collect();
        mine.extend(new);
    }
}

/// Adds `new` so that it runs after the rules that the resource has, since it was written for what they leave.
pub fn merge(rules: &mut Vec<IgnoreRule>, new: IgnoreRule) {
    let key = key_of(&new);
    match rules
        .iter_mut()
        .rfind(|rule| rule.applies_to(key))
        .filter(|rule| key_of(rule) == key)
    {
        Some(own) => absorb(own, new),
        None => rules.push(new),
    }
}

fn pointer(path: &DiffPath) -> String {
    PointerBuf::from_tokens(path.0.iter().filter_map(DiffStep::as_field)).to_string()
}

#[cfg(test)]
mod tests;
