//! Escapes and shortens text that comes from the cluster, so that it can stand in a message, a table or a terminal.

use std::borrow::Cow;
use std::fmt::Display;

/// Control characters can move a terminal's cursor, and Unicode's direction marks can reorder what a line shows.
fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with whatever cannot be printed spelt out: `\n`, `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Like [`printable`], in at most `max` characters. It drops the middle, since the ends identify a path or URL.
pub fn clipped(text: &str, max: usize) -> String {
    let text = printable(text);
    let length = text.chars().count();
    if length <= max {
        return text.into_owned();
    }
    let head = max / 2;
    let tail = max.saturating_sub(head + 1);
    text.chars()
        .take(head)
        .chain(['…'])
        .chain(text.chars().skip(length - tail))
        .collect()
}

/// Such as "1 app" or "2 apps".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None => format!("{count} {noun}s"),
    }
}

/// The first `max` items, and how many more there are.
pub fn first_few(items: impl ExactSizeIterator<Item = impl Display>, max: usize) -> String {
    let more = items.len().saturating_sub(max);
    let shown = items
        .take(max)
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ");
    if more == 0 {
        shown
    } else {
        format!("{shown} and {more} more")
    }
}

/// As many of the items as fit in about `room` bytes, and how many more there are.
pub fn listed(items: &[impl Display], room: usize) -> String {
    let mut text = String::new();
    for (index, item) in items.iter().enumerate() {
        let item = clipped(&item.to_string(), room);
        if index > 0 && text.len() + item.len() > room {
            return format!("{text} and {} more", items.len() - index);
        }
        if index > 0 {
            text.push_str(", ");
        }
        text.push_str(&item);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelt_out() {
        assert_eq!(printable("é\n\u{1b}[2J\u{202e}"), r"é\n\u{1b}[2J\u{202e}");
    }

    #[test]
    fn long_text_keeps_both_ends() {
        assert_eq!(clipped("äbcdefghï", 5), "äb…hï");
        assert_eq!(clipped("äbcde", 5), "äbcde");
    }

    #[test]
    fn a_list_counts_what_it_leaves_out() {
        assert_eq!(listed(&["one", "two", "three", "four"], 10), "one, two and 2 more");
        assert_eq!(listed(&["one", "two"], 10), "one, two");
    }
}
