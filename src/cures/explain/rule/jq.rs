//! Writes the jq expressions of a rule.

use std::fmt::Write;

use serde_json::Value;

use crate::cures::explain::diff_path::{DiffStep, Item};
use crate::fields::Step;
use crate::k8s;

/// JSON is also jq. Only ASCII is left, and no `{{`, so that it passes through terminals and templates unchanged.
pub fn literal(value: &Value) -> String {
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
pub struct Jq(pub String);

impl Jq {
    fn append(mut self, access: &str) -> Self {
        // Only a `select` ends in a parenthesis.
        let follows_select = self.0.ends_with(')');
        if follows_select {
            self.0.push_str(" | ");
        }
        if (follows_select || self.0.is_empty()) && access.starts_with('[') {
            self.0.push('.');
        }
        self.0.push_str(access);
        self
    }

    pub fn field(self, name: &str) -> Self {
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        self.append(&if is_word {
            format!(".{name}")
        } else {
            format!("[{}]", literal(&name.into()))
        })
    }

    pub fn select(self, test: &str) -> Self {
        Self(if self.0.is_empty() {
            format!("select({test})")
        } else {
            format!("{} | select({test})", self.0)
        })
    }

    /// With `any_item`, a step into a list takes all of its items.
    pub fn step(self, step: &DiffStep, any_item: bool) -> Self {
        match step {
            DiffStep::Field(name) => self.field(name),
            DiffStep::Item(_) if any_item => self.append("[]?"),
            DiffStep::Item(Item { name: Some(name), .. }) => self.append("[]?").select(&is_named(name)),
            DiffStep::Item(item) => self.append(&format!("[{}]", item.live.unwrap_or_default())),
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
