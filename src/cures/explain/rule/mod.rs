//! The narrowest `ignoreDifferences` for a set of differences.
//!
//! A rule deletes from both sides before Argo CD compares them. Where it can, it deletes only one particular value,
//! as in `.spec.routes[]? | select(.weight == 1) | .weight`: any other weight, in git or live, still shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Value, json};

use super::compare::{Sides, compare};
use super::diff_path::{DiffPath, DiffStep, Item, Side};
use crate::argocd::{IgnoreRule, Ignored, ResourceKey};
use crate::fields::{Shape, Step};
use crate::k8s;

/// Well under what the webhook reads for one object, and already more than anybody reviews.
const MAX_EXPRESSIONS: usize = 64;

/// How much a rule hides at one spot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only the values that the two sides have now.
    TheseValues,
    /// Whatever is there.
    AnyValue,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub spot: DiffPath,
    pub reach: Reach,
}

impl Target {
    /// Whether a rule can name it without quoting a secret, and on both sides at once.
    pub fn can_be_named(&self, sides: &Sides) -> bool {
        if sides.shown_spot(&self.spot) != self.spot {
            return false;
        }
        let whole_item = self.spot.field().is_none();
        let stays = |(at, hop): (usize, &DiffStep)| match hop {
            DiffStep::Item(item @ Item { name: None, .. }) if item.git != item.live => {
                whole_item && at + 1 == self.spot.0.len() && !sides.is_hidden(&self.spot)
            }
            _ => true,
        };
        match self.reach {
            Reach::TheseValues => !sides.is_hidden(&self.spot),
            Reach::AnyValue => self.spot.0.iter().enumerate().all(stays),
        }
    }
}

/// A rule that hides the targets. None if it would be too long.
pub fn write(key: ResourceKey, targets: &[Target], sides: &Sides, shape: &Shape) -> Option<IgnoreRule> {
    let mut draft = Draft::new(key, sides);
    let in_every_item = in_every_item(targets, sides);
    // Inner values go first, so that an outer one is compared with what is left of it. Whole items go last, and are
    // all named before any is deleted, because deleting one moves its siblings.
    let (mut fields, items): (Vec<_>, Vec<_>) = targets.iter().partition(|target| target.spot.field().is_some());
    fields.sort_by_key(|target| Reverse(target.spot.0.len()));
    for target in fields {
        let selector = draft.selector(target, in_every_item.contains(&target.spot.pattern()));
        draft.add(selector)?;
    }
    for selector in items
        .into_iter()
        .map(|target| draft.selector(target, false))
        .collect::<Vec<_>>()
    {
        draft.add(selector)?;
    }
    for spot in draft.emptied_parents(targets, shape) {
        let selector = draft.selector(
            &Target {
                spot,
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
    let [mut git, mut live] = [sides.git.clone(), sides.live.clone()];
    let spots = |git: &Value, live: &Value| {
        compare(git, live, shape)
            .into_iter()
            .map(|it| it.spot)
            .collect::<Vec<_>>()
    };
    let before = spots(&git, &live);
    let ignored = Ignored::new([rule], key_of(rule));
    ignored.strip(&mut git);
    ignored.strip(&mut live);
    let after = spots(&git, &live);
    // Deleting items moves others, so spots are counted by their patterns.
    let [before, after, hidden, kept] = [&before[..], &after, hidden, kept].map(count_patterns);
    let count = |counts: &BTreeMap<_, usize>, pattern| counts.get(pattern).copied().unwrap_or_default();
    kept.iter().all(|(pattern, kept)| *kept <= count(&after, pattern))
        && after
            .iter()
            .all(|(pattern, left)| left + count(&hidden, pattern) <= count(&before, pattern))
}

fn count_patterns<'s>(spots: impl IntoIterator<Item = &'s DiffPath>) -> BTreeMap<Vec<Option<&'s str>>, usize> {
    let mut counts = BTreeMap::new();
    for spot in spots {
        *counts.entry(spot.pattern()).or_default() += 1;
    }
    counts
}

/// The patterns of fields that git sets in no item of an atomic list, and that every live item has.
fn in_every_item<'t>(targets: &'t [Target], sides: &Sides) -> Vec<Vec<Option<&'t str>>> {
    let is_added = |spot: &&DiffPath| spot.is_in_atomic_list() && sides.get(Side::Git, spot).is_none_or(Value::is_null);
    let mut counts = count_patterns(targets.iter().map(|target| &target.spot).filter(is_added));
    counts.retain(|pattern, count| {
        let above = pattern.split_last().map_or(&[][..], |(_, above)| above);
        [&sides.git, &sides.live]
            .into_iter()
            .all(|side| matches(side, above) <= *count)
    });
    counts.into_keys().collect()
}

fn matches(value: &Value, pattern: &[Option<&str>]) -> usize {
    match pattern {
        [] => 1,
        [Some(name), rest @ ..] => value.get(name).map_or(0, |child| matches(child, rest)),
        [None, rest @ ..] => value
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| matches(item, rest))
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
struct Draft<'a> {
    key: ResourceKey<'a>,
    rule: IgnoreRule,
    git: Value,
    live: Value,
}

impl<'a> Draft<'a> {
    fn new(key: ResourceKey<'a>, sides: &Sides) -> Self {
        Self {
            key,
            rule: rule_for(key),
            git: sides.git.clone(),
            live: sides.live.clone(),
        }
    }

    fn selector(&self, Target { spot, reach }: &Target, in_every_item: bool) -> Selector {
        let values: Vec<_> = [spot.get(Side::Git, &self.git), spot.get(Side::Live, &self.live)]
            .into_iter()
            .flatten()
            .collect();
        let Some((last, above)) = spot.0.split_last().filter(|_| !values.is_empty()) else {
            return Selector::Done;
        };
        let is_one_of = |subject: &str| {
            values
                .iter()
                .map(|value| format!("{subject} == {}", literal(value)))
                .collect::<Vec<_>>()
                .join(" or ")
        };
        let path = |any_item| above.iter().fold(Jq::default(), |jq, hop| jq.hop(hop, any_item));
        Selector::Jq(match (last, reach) {
            // A pointer has no escape for what an ApplicationSet would read as a template.
            (DiffStep::Field(_), Reach::AnyValue) if !spot.is_in_list() && !pointer(spot).contains("{{") => {
                return Selector::Pointer(pointer(spot));
            }
            (DiffStep::Field(name), Reach::AnyValue) => path(in_every_item).field(name).0,
            (DiffStep::Field(name), Reach::TheseValues) => {
                path(true)
                    .select(&is_one_of(&Jq::default().field(name).0))
                    .field(name)
                    .0
            }
            (DiffStep::Item(item), Reach::AnyValue) if item.name.is_some() || item.git == item.live => {
                path(false).hop(last, false).0
            }
            (DiffStep::Item(_), _) => {
                path(*reach == Reach::TheseValues)
                    .hop(last, true)
                    .select(&is_one_of("."))
                    .0
            }
        })
    }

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
        (self.rule.json_pointers.len() + self.rule.jq_path_expressions.len() <= MAX_EXPRESSIONS).then_some(())
    }

    /// Argo CD leaves a map whose keys it has deleted, and `{}` differs from nothing.
    fn emptied_parents(&self, targets: &[Target], shape: &Shape) -> Vec<DiffPath> {
        let is_emptied = |spot: &DiffPath| {
            let values = [spot.get(Side::Git, &self.git), spot.get(Side::Live, &self.live)];
            values.into_iter().flatten().eq([&json!({})])
                && targets
                    .iter()
                    .any(|it| it.spot.0.len() > spot.0.len() && it.spot.0.starts_with(&spot.0))
        };
        compare(&self.git, &self.live, shape)
            .into_iter()
            .map(|delta| delta.spot)
            .filter(is_emptied)
            .collect()
    }
}

fn rule_for(
    ResourceKey {
        group,
        kind,
        namespace,
        name,
    }: ResourceKey,
) -> IgnoreRule {
    let [group, kind, namespace, name] = [group, kind, namespace, name].map(str::to_owned);
    IgnoreRule {
        group,
        kind,
        namespace,
        name,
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
        let new: Vec<_> = theirs.into_iter().filter(|it| !mine.contains(it)).collect();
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

fn pointer(spot: &DiffPath) -> String {
    let escaped = |name: &str| name.replace('~', "~0").replace('/', "~1");
    spot.0
        .iter()
        .filter_map(DiffStep::as_field)
        .flat_map(|name| ["/".into(), escaped(name)])
        .collect()
}

/// JSON is also jq. Only ASCII is left, and no `{{`, so that it passes through terminals and templates unchanged.
fn literal(value: &Value) -> String {
    let mut text = String::new();
    for c in value.to_string().chars() {
        if matches!(c, ' '..='~') && !(c == '{' && text.ends_with('{')) {
            text.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(text, "\\u{unit:04x}");
            }
        }
    }
    text
}

/// A jq path expression in the making.
#[derive(Default)]
struct Jq(String);

impl Jq {
    fn then(mut self, access: &str) -> Self {
        // Only a `select` ends in a parenthesis.
        let begins = self.0.is_empty() || self.0.ends_with(')');
        self.0.push_str(if self.0.ends_with(')') { " | " } else { "" });
        self.0
            .push_str(if begins && access.starts_with('[') { "." } else { "" });
        self.0.push_str(access);
        self
    }

    fn field(self, name: &str) -> Self {
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        self.then(&if is_word {
            format!(".{name}")
        } else {
            format!("[{}]", literal(&name.into()))
        })
    }

    fn select(self, test: &str) -> Self {
        Self(if self.0.is_empty() {
            format!("select({test})")
        } else {
            format!("{} | select({test})", self.0)
        })
    }

    fn hop(self, hop: &DiffStep, any_item: bool) -> Self {
        match hop {
            DiffStep::Field(name) => self.field(name),
            DiffStep::Item(_) if any_item => self.then("[]?"),
            DiffStep::Item(Item { name: Some(name), .. }) => self.then("[]?").select(&is_named(name)),
            DiffStep::Item(item) => self.then(&format!("[{}]", item.live.unwrap_or_default())),
        }
    }
}

fn is_named(name: &Step) -> String {
    let has = |(field, value): (&str, Value)| match (Jq::default().field(field).0, literal(&value)) {
        // The rule also runs on git's manifest, which may leave this to its default.
        (field, value) if field == ".protocol" && value == literal(&k8s::defaults::PROTOCOL.into()) => {
            format!("({field} == {value} or {field} == null)")
        }
        (field, value) => format!("{field} == {value}"),
    };
    match name {
        Step::Item(key) => key
            .fields()
            .map(|(field, value)| has((field, value.to_value())))
            .collect::<Vec<_>>()
            .join(" and "),
        Step::Member(member) => format!(". == {}", literal(&member.to_value())),
        Step::Field(name) => format!("has({})", literal(&name.as_str().into())),
    }
}

/// The rules as they stand in an Application.
pub fn to_yaml(rules: &[IgnoreRule]) -> String {
    let mut yaml = String::from("ignoreDifferences:\n");
    for rule in rules {
        let names = [
            ("group", &rule.group),
            ("kind", &rule.kind),
            ("namespace", &rule.namespace),
            ("name", &rule.name),
        ];
        let lists = [
            ("jsonPointers", &rule.json_pointers),
            ("jqPathExpressions", &rule.jq_path_expressions),
            ("managedFieldsManagers", &rule.managed_fields_managers),
        ];
        let given = names
            .into_iter()
            .filter(|(field, value)| *field == "kind" || !value.is_empty());
        let mut lines: Vec<_> = given
            .map(|(field, value)| format!("{field}: {}", yaml_scalar(value)))
            .collect();
        for (field, values) in lists.into_iter().filter(|(_, values)| !values.is_empty()) {
            lines.push(format!("{field}:"));
            lines.extend(values.iter().map(|value| format!("  - {}", yaml_scalar(value))));
        }
        yaml.extend(["  - ", &lines.join("\n    "), "\n"]);
    }
    yaml
}

/// Quoted unless every YAML reader takes it for text.
pub fn yaml_scalar(text: &str) -> String {
    const NOT_TEXT: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./-_~".contains(c))
        && !NOT_TEXT.contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    if text.chars().all(|c| matches!(c, ' '..='~')) {
        return format!("'{}'", text.replace('\'', "''"));
    }
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.to_string(),
        '\n' => "\\n".into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

#[cfg(test)]
mod tests;
