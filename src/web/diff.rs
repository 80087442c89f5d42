//! A change as the lines of a diff, for the page and the terminal alike.

use serde_json::Value;

use super::html::{Html, html};
use crate::decide::Change;

/// Unchanged lines shown on each side of a changed one.
const CONTEXT: usize = 2;
/// Past this many pairs of lines, the middle of two texts is shown as wholly replaced.
const MOST_PAIRS: usize = 250_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
    Both,
    /// Stands for lines that are left out.
    Skipped,
}

impl Side {
    pub fn sign(self) -> char {
        match self {
            Self::Before => '-',
            Self::After => '+',
            Self::Both | Self::Skipped => ' ',
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub side: Side,
    pub text: String,
}

/// A value as YAML. Text of several lines stands as it is.
pub fn yaml_lines(value: &Value) -> Vec<String> {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_end().contains('\n') => text.clone(),
        Value::Object(_) | Value::Array(_) => serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string()),
        Value::String(text) if is_plain(text) => text.clone(),
        scalar => scalar.to_string(),
    };
    text.lines().map(str::to_owned).collect()
}

/// Whether the text reads as itself without quotes, so that `"1"` never looks like `1`.
fn is_plain(text: &str) -> bool {
    let is_scalar = |value: Value| !value.is_object() && !value.is_array();
    !text.is_empty() && text.trim() == text && !serde_json::from_str(text).is_ok_and(is_scalar)
}

/// At most `most` lines, and one that counts the rest.
pub fn of_change(change: &Change, most: usize) -> Vec<Line> {
    let (before, after) = (yaml_lines(&change.before), yaml_lines(&change.after));
    // Both sides of a hidden value read the same, yet it changed.
    let aligned = if before == after { replaced(&before, &after).collect() } else { align(&before, &after) };
    shortened(in_context(&aligned), most)
}

/// A deleted object.
pub fn of_removal(object: &Value, most: usize) -> Vec<Line> {
    shortened(yaml_lines(object).into_iter().map(|text| Line { side: Side::Before, text }).collect(), most)
}

pub fn to_html(lines: &[Line]) -> Html {
    let line = |Line { side, text }: &Line| match side {
        Side::Before => html!("<del>- {}</del>", text),
        Side::After => html!("<ins>+ {}</ins>", text),
        Side::Both | Side::Skipped => html!("<span>  {}</span>", text),
    };
    html!(r#"<pre class="diff">{}</pre>"#, lines.iter().map(line).collect::<Html>())
}

fn shortened(mut lines: Vec<Line>, most: usize) -> Vec<Line> {
    if lines.len() > most.saturating_add(1) {
        let rest = lines.split_off(most).len();
        lines.push(Line { side: Side::Skipped, text: format!("… {rest} more lines") });
    }
    lines
}

fn on(side: Side, lines: &[String]) -> impl Iterator<Item = (Side, &str)> {
    lines.iter().map(move |line| (side, line.as_str()))
}

fn replaced<'a>(before: &'a [String], after: &'a [String]) -> impl Iterator<Item = (Side, &'a str)> {
    on(Side::Before, before).chain(on(Side::After, after))
}

fn align<'a>(before: &'a [String], after: &'a [String]) -> Vec<(Side, &'a str)> {
    let head = before.iter().zip(after).take_while(|(a, b)| a == b).count();
    let ((start, before), (_, after)) = (before.split_at(head), after.split_at(head));
    let tail = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
    let ((before, end), (after, _)) = (before.split_at(before.len() - tail), after.split_at(after.len() - tail));
    let is_small = before.len().saturating_mul(after.len()) <= MOST_PAIRS;
    let middle = if is_small { by_common_lines(before, after) } else { replaced(before, after).collect() };
    on(Side::Both, start).chain(middle).chain(on(Side::Both, end)).collect()
}

/// Keeps a longest common subsequence.
fn by_common_lines<'a>(before: &'a [String], after: &'a [String]) -> Vec<(Side, &'a str)> {
    let width = after.len() + 1;
    let mut common = vec![0_u32; (before.len() + 1) * width];
    let from = |table: &[u32], i: usize, j: usize| table.get(i * width + j).copied().unwrap_or_default();
    for (i, old) in before.iter().enumerate().rev() {
        for (j, new) in after.iter().enumerate().rev() {
            let skipping = from(&common, i + 1, j).max(from(&common, i, j + 1));
            let length = if old == new { from(&common, i + 1, j + 1) + 1 } else { skipping };
            if let Some(cell) = common.get_mut(i * width + j) {
                *cell = length;
            }
        }
    }
    let (mut i, mut j) = (0, 0);
    let next = || {
        let (side, line) = match (before.get(i), after.get(j)) {
            (Some(old), Some(new)) if old == new => (Side::Both, old),
            (Some(old), None) => (Side::Before, old),
            (Some(old), _) if from(&common, i + 1, j) >= from(&common, i, j + 1) => (Side::Before, old),
            (_, new) => (Side::After, new?),
        };
        (i, j) = (i + usize::from(side != Side::After), j + usize::from(side != Side::Before));
        Some((side, line.as_str()))
    };
    std::iter::from_fn(next).collect()
}

fn in_context(aligned: &[(Side, &str)]) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for (index, &(side, text)) in aligned.iter().enumerate() {
        let mut nearby = aligned.iter().take(index + CONTEXT + 1).skip(index.saturating_sub(CONTEXT));
        if nearby.any(|(side, _)| *side != Side::Both) {
            lines.push(Line { side, text: text.to_owned() });
        } else if lines.last().is_none_or(|last| last.side != Side::Skipped) {
            lines.push(Line { side: Side::Skipped, text: "…".into() });
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn shown(before: Value, after: Value, most: usize) -> Vec<String> {
        let lines = of_change(&Change { before, after, ..Change::default() }, most);
        lines.iter().map(|line| format!("{}{}", line.side.sign(), line.text)).collect()
    }

    #[test]
    fn a_file_shows_only_the_lines_around_its_change() {
        let lines = shown(json!("1\n2\n3\n4\n5\n6\n7\n8\n"), json!("1\n2\n3\n4\nfive\n6\n7\n8\n"), 20);
        assert_eq!(lines, [" …", " 3", " 4", "-5", "+five", " 6", " 7", " …"]);
    }

    #[test]
    fn a_change_always_shows() {
        assert_eq!(shown(json!(1), json!("1"), 9), ["-1", r#"+"1""#]);
        assert_eq!(shown(Value::Null, json!(""), 9), [r#"+"""#]);
        assert_eq!(shown(json!("(redacted)"), json!("(redacted)"), 9), ["-(redacted)", "+(redacted)"]);
    }

    #[test]
    fn what_is_left_out_is_counted() {
        assert_eq!(shown(Value::Null, json!([1, 2, 3, 4]), 2), ["+- 1", "+- 2", " … 2 more lines"]);
    }

    proptest! {
        #![proptest_config(crate::fields::arbitrary::seeded())]

        #[test]
        fn an_alignment_holds_both_texts(
            before in prop::collection::vec("[a-c]", 0..12),
            after in prop::collection::vec("[a-c]", 0..12),
        ) {
            let aligned = align(&before, &after);
            let without = |left_out| aligned.iter().filter(|it| it.0 != left_out).map(|it| it.1).collect::<Vec<_>>();
            prop_assert_eq!(without(Side::After), before.clone());
            prop_assert_eq!(without(Side::Before), after.clone());
        }
    }
}
