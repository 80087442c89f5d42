//! What the readers of text have in common: byte ranges, and a search for many words at once.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

/// A range of bytes in a text.
pub(super) type Span = Range<usize>;

/// The text from `start` on. Empty if there is none.
pub(super) fn from(text: &str, start: usize) -> &str {
    text.get(start..).unwrap_or_default()
}

/// The text before `end`. Empty if `end` is not in it.
pub(super) fn until(text: &str, end: usize) -> &str {
    text.get(..end).unwrap_or_default()
}

pub(super) fn slice<'t>(text: &'t str, span: &Span) -> &'t str {
    text.get(span.clone()).unwrap_or_default()
}

/// Where the run of characters that begins at `start` ends.
pub(super) fn run_end(text: &str, start: usize, belongs: impl Fn(char) -> bool) -> usize {
    from(text, start)
        .find(|c| !belongs(c))
        .map_or(text.len(), |length| start + length)
}

/// Where `needle` next stands from `start` on, or else the end of the text.
pub(super) fn position_or_end(text: &str, start: usize, needle: &str) -> usize {
    from(text, start)
        .find(needle)
        .map_or(text.len(), |length| start + length)
}

/// The same bytes, as spans that are in order, not empty, and apart from each other.
pub(super) fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| !span.is_empty());
    spans.sort_unstable_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

/// Finds any of a fixed list of words, in one pass.
pub(super) struct Words(Option<AhoCorasick>);

impl Words {
    pub fn exact<'w>(words: impl IntoIterator<Item = &'w str>) -> Self {
        Self(
            AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(words)
                .ok(),
        )
    }

    pub fn in_any_case<'w>(words: impl IntoIterator<Item = &'w str>) -> Self {
        Self(AhoCorasick::builder().ascii_case_insensitive(true).build(words).ok())
    }

    /// The first of the words from `start` on.
    pub fn find(&self, text: &str, start: usize) -> Option<Span> {
        // Building fails only for millions of words, and every list here is a constant that a test exercises.
        let found = self.0.as_ref()?.find(from(text, start))?;
        Some(start + found.start()..start + found.end())
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.find(text, 0).is_some()
    }
}
