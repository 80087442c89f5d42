//! Where a value in a text ends. Each function is given where it starts, and in doubt says later rather than sooner.

use super::search::{Span, from, position_or_end, run_end, slice, until};

/// The longest first, since `"""` begins like `"`. A quote with a backslash is one inside another string.
const QUOTES: [&str; 6] = ["\"\"\"", "'''", "\\\"", "\"", "'", "`"];

pub(super) fn is_blank(c: char) -> bool {
    c == ' ' || c == '\t'
}

pub(super) fn opening_quote(text: &str) -> Option<&'static str> {
    QUOTES.into_iter().find(|quote| text.starts_with(quote))
}

/// What stands between the quote at `start` and its partner, or else the end of the text.
pub(super) fn quoted(text: &str, start: usize) -> Option<Span> {
    let quote = opening_quote(from(text, start))?;
    let inside = start + quote.len();
    let mut at = inside;
    loop {
        let end = position_or_end(text, at, quote);
        let passed = slice(text, &(at..end));
        let is_escaped = (passed.len() - passed.trim_end_matches('\\').len()) % 2 == 1;
        // SQL and YAML write a quote twice to mean one.
        let is_doubled = from(text, end + quote.len()).starts_with(quote);
        if end == text.len() || !(is_escaped || is_doubled) {
            return Some(inside..end);
        }
        at = end + if is_escaped { quote.len() } else { 2 * quote.len() };
    }
}

/// At the first space outside quotes.
pub(super) fn shell_word(text: &str, start: usize) -> usize {
    let mut at = start;
    loop {
        at = run_end(text, at, |c| !c.is_whitespace() && !matches!(c, '"' | '\'' | '\\'));
        let mut rest = from(text, at).chars();
        match (rest.next(), rest.next()) {
            (Some('\\'), escaped) => at += 1 + escaped.map_or(0, char::len_utf8),
            // This quote closes a string that began before the word: `sh -c "mysql -pX" && …`.
            (Some('"' | '\''), None | Some(' ' | '\n' | ',' | ']')) if at > start => return at,
            (Some(quote @ ('"' | '\'')), _) => {
                let inside_end = quoted(text, at).map_or(text.len(), |inside| inside.end);
                at = run_end(text, inside_end, |c| c == quote);
            }
            _ => return at,
        }
    }
}

/// After the bracket or the here-document that opens at `start`. If neither does, at `start`.
pub(super) fn group(text: &str, start: usize) -> usize {
    let rest = from(text, start);
    if let Some(marked) = rest.strip_prefix("<<") {
        let marker_start = text.len() - marked.trim_start_matches(['-', '~', ' ', '"', '\'']).len();
        let marker_end = run_end(text, marker_start, |c| c.is_ascii_alphanumeric() || c == '_');
        let marker = slice(text, &(marker_start..marker_end));
        if from(text, marker_end).starts_with("\">>") {
            // Erlang's `<<"text">>`.
            return start;
        }
        let lines = from(text, marker_end).split_inclusive('\n');
        return marker_end
            + lines
                .take_while(|line| line.trim() != marker)
                .map(str::len)
                .sum::<usize>();
    }
    if !rest.starts_with(['{', '[', '(']) {
        return start;
    }
    let mut depth = 0_usize;
    let mut at = start;
    loop {
        at = run_end(text, at, |c| !"{[()]}\"'".contains(c));
        match from(text, at).chars().next() {
            None => return at,
            Some('{' | '[' | '(') => depth += 1,
            Some('"' | '\'') => at = quoted(text, at).map_or(at, |inside| inside.end),
            Some(_) if depth <= 1 => return at + 1,
            Some(_) => depth -= 1,
        }
        at = text.len().min(at + 1);
    }
}

/// At the end of the line, or of the next one if a backslash joins them.
pub(super) fn line(text: &str, start: usize) -> usize {
    let mut end = position_or_end(text, start, "\n");
    while end < text.len() && until(text, end).trim_end_matches('\r').ends_with('\\') {
        end = position_or_end(text, end + 1, "\n");
    }
    end
}

/// The marks of a comment count, so that lines which are commented out together keep their nesting.
pub(super) fn indentation(line: &str) -> usize {
    run_end(line, 0, |c| is_blank(c) || c == '#')
}

/// After the lines that continue a value, which are those indented past `column`. `start` is the end of its first line.
pub(super) fn continuation(text: &str, start: usize, column: usize) -> usize {
    lines_while(text, start, |line| indentation(line) > column)
}

/// After the YAML block below a name in `column`. A list's dashes may stand in that very column.
pub(super) fn block(text: &str, start: usize, column: usize, in_comment: bool) -> usize {
    lines_while(text, start, |line| {
        let indentation = indentation(line);
        let is_item = indentation == column && from(line, column).starts_with("- ");
        // Comments and a template's own lines may stand anywhere, so they end nothing.
        let content = line.trim_start();
        let is_aside = content.is_empty() || content.starts_with("{{") || (content.starts_with('#') && !in_comment);
        indentation > column || is_item || is_aside
    })
}

fn lines_while(text: &str, start: usize, belongs: impl Fn(&str) -> bool) -> usize {
    let lines = from(text, start).split('\n').skip(1);
    start
        + lines
            .take_while(|line| belongs(line))
            .map(|line| line.len() + 1)
            .sum::<usize>()
}

/// In `a=1;b=2` or `a=1&b=2`: at the separator before the next `name=`, since a password may have one in it too.
pub(super) fn list_item(text: &str, start: usize, separator: char) -> usize {
    let is_end = |c: char| if separator == '&' { c.is_whitespace() } else { c == '\n' };
    let mut at = start;
    loop {
        at = run_end(text, at, |c| c != separator && !is_end(c));
        if !from(text, at).starts_with(separator) {
            return at;
        }
        let name_end = run_end(text, at + 1, |c| c.is_ascii_alphanumeric() || " _.-".contains(c));
        if from(text, name_end).starts_with('=') {
            return at;
        }
        at += 1;
    }
}
