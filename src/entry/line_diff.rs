//! A change as the lines of a diff, for the page and the terminal alike.

use either::Either;
use serde::de::IgnoredAny;
use serde_transcode::Transcoder;
use similar::{Algorithm, ChangeTag};

use super::{Change, JsonValue};

/// Unchanged lines shown on each side of a changed one.
const CONTEXT: usize = 2;
/// Aligning takes the square of this at worst. Past it, the middle of two texts is shown as wholly replaced.
const MAX_ALIGNED_LINES: usize = 2000;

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

/// The two sides of a change, as YAML.
pub(crate) struct Diff {
    before: String,
    after: String,
}

impl Diff {
    pub fn of_change(change: &Change<impl JsonValue>) -> Self {
        Self {
            before: yaml(&change.before),
            after: yaml(&change.after),
        }
    }

    /// A deleted object.
    pub fn of_removal(object: &impl JsonValue) -> Self {
        Self {
            before: yaml(object),
            after: String::new(),
        }
    }

    /// At most `max` lines, and one that counts the rest.
    pub fn lines(&self, max: usize) -> impl Iterator<Item = Line> {
        let lines = in_context(align(&self.before, &self.after));
        let rest = Some(lines.clone().count().saturating_sub(max)).filter(|rest| *rest > 1);
        let count = rest.map(|rest| Line {
            side: Side::Skipped,
            text: format!("… {rest} more lines"),
        });
        let shown = lines.take(if rest.is_some() { max } else { usize::MAX });
        shown
            .map(|(side, text)| Line {
                side,
                text: text.to_owned(),
            })
            .chain(count)
    }
}

/// Text of several lines stands as it is.
pub(crate) fn yaml(value: &impl JsonValue) -> String {
    let json = value.json();
    let shown = match json.as_bytes() {
        b"null" => Some(String::new()),
        // It goes from text to text, since a parsed value can be eighty times as large.
        [b'{' | b'[', ..] => {
            serde_saphyr::to_string(&Transcoder::new(&mut serde_json::Deserializer::from_str(&json))).ok()
        }
        _ => serde_json::from_str(&json)
            .ok()
            .filter(|text: &String| text.trim_end().contains('\n') || is_plain(text)),
    };
    shown.unwrap_or_else(|| json.into_owned())
}

/// Whether the text reads as itself without quotes, so that `"1"` never looks like `1`.
fn is_plain(text: &str) -> bool {
    let is_scalar = !text.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
    !text.is_empty() && text.trim() == text && !is_scalar
}

fn on<'a>(side: Side, lines: impl Iterator<Item = &'a str> + Clone) -> impl Iterator<Item = (Side, &'a str)> + Clone {
    lines.map(move |line| (side, line))
}

/// Every line of both texts. A text may have a million, so they are not collected.
fn align<'a>(before: &'a str, after: &'a str) -> impl Iterator<Item = (Side, &'a str)> + Clone {
    let [before_count, after_count] = [before, after].map(|text| text.lines().count());
    // Both sides of a hidden value read the same, yet it changed.
    let is_hidden = before.lines().eq(after.lines());
    let shareable = if is_hidden { 0 } else { before_count.min(after_count) };
    let is_same = |(old, new): &(&str, &str)| old == new;
    let head = before
        .lines()
        .zip(after.lines())
        .take(shareable)
        .take_while(is_same)
        .count();
    let tail = before
        .lines()
        .rev()
        .zip(after.lines().rev())
        .take(shareable - head)
        .take_while(is_same)
        .count();

    let [old_count, new_count] = [before_count, after_count].map(|count| count - head - tail);
    let old = before.lines().skip(head).take(old_count);
    let new = after.lines().skip(head).take(new_count);
    let middle = if !is_hidden && old_count + new_count <= MAX_ALIGNED_LINES {
        Either::Left(by_common_lines(&old.collect::<Vec<_>>(), &new.collect::<Vec<_>>()).into_iter())
    } else {
        Either::Right(on(Side::Before, old).chain(on(Side::After, new)))
    };
    let start = on(Side::Both, before.lines().take(head));
    start
        .chain(middle)
        .chain(on(Side::Both, before.lines().skip(before_count - tail)))
}

/// Keeps a longest common subsequence.
fn by_common_lines<'a>(before: &[&'a str], after: &[&'a str]) -> Vec<(Side, &'a str)> {
    let operations = similar::capture_diff_slices(Algorithm::Myers, before, after);
    let changes = operations
        .iter()
        .flat_map(|operation| operation.iter_changes(before, after));
    let side = |tag| match tag {
        ChangeTag::Delete => Side::Before,
        ChangeTag::Insert => Side::After,
        ChangeTag::Equal => Side::Both,
    };
    changes.map(|change| (side(change.tag()), change.value())).collect()
}

/// Puts one skipped line in place of each run of lines that are far from any change.
fn in_context<'a>(
    aligned: impl Iterator<Item = (Side, &'a str)> + Clone,
) -> impl Iterator<Item = (Side, &'a str)> + Clone {
    let changes = aligned.clone().enumerate().filter(|(_, (side, _))| *side != Side::Both);
    let mut changes = changes.map(|(index, _)| index).peekable();
    let mut is_skipping = false;
    aligned.enumerate().filter_map(move |(index, line)| {
        while changes.next_if(|change| change + CONTEXT < index).is_some() {}
        let is_near = changes.peek().is_some_and(|change| *change <= index + CONTEXT);
        let was_skipping = std::mem::replace(&mut is_skipping, !is_near);
        if is_near {
            Some(line)
        } else if was_skipping {
            None
        } else {
            Some((Side::Skipped, "…"))
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn shown(before: Value, after: Value, max: usize) -> Vec<String> {
        let diff = Diff::of_change(&Change {
            before,
            after,
            ..Change::default()
        });
        diff.lines(max)
            .map(|line| format!("{}{}", line.side.sign(), line.text))
            .collect()
    }

    #[test]
    fn a_file_shows_only_the_lines_around_its_change() {
        let lines = shown(
            json!("1\n2\n3\n4\n5\n6\n7\n8\n"),
            json!("1\n2\n3\n4\nfive\n6\n7\n8\n"),
            20,
        );
        assert_eq!(lines, [" …", " 3", " 4", "-5", "+five", " 6", " 7", " …"]);
    }

    #[test]
    fn a_change_always_shows() {
        assert_eq!(shown(json!(1), json!("1"), 9), ["-1", r#"+"1""#]);
        assert_eq!(shown(Value::Null, json!(""), 9), [r#"+"""#]);
        assert_eq!(
            shown(json!("(redacted)"), json!("(redacted)"), 9),
            ["-(redacted)", "+(redacted)"]
        );
    }

    #[test]
    fn what_is_left_out_is_counted() {
        assert_eq!(
            shown(Value::Null, json!([1, 2, 3, 4]), 2),
            ["+- 1", "+- 2", " … 2 more lines"]
        );
    }

    proptest! {
        #![proptest_config(crate::fields::arbitrary::seeded())]

        #[test]
        fn text_gives_the_yaml_that_its_value_does(pod in crate::fields::arbitrary::pod_spec()) {
            let value = json!({"a": [], "b": {}, "c": [[], {}, [pod.clone()]], "d": "1\n2\n", "e": 0.1, "pod": pod});
            prop_assert_eq!(yaml(&value), serde_saphyr::to_string(&value).unwrap());
        }

        #[test]
        fn an_alignment_holds_both_texts(
            before in prop::collection::vec("[a-c]", 0..12),
            after in prop::collection::vec("[a-c]", 0..12),
        ) {
            let texts = [before.join("\n"), after.join("\n")];
            let aligned: Vec<_> = align(&texts[0], &texts[1]).collect();
            let without = |left_out| aligned.iter().filter(|it| it.0 != left_out).map(|it| it.1).collect::<Vec<_>>();
            prop_assert_eq!(without(Side::After), before.clone());
            prop_assert_eq!(without(Side::Before), after.clone());
        }
    }
}
