//! Argo CD's globs: `*`, `?`, `[a-c]`, `[!abc]`, `{one,other}` and `\`. No character is a separator.

use globset::{GlobBuilder, GlobSet};

/// Tenants write the patterns, and compiling one takes time in proportion to its length.
const MAX_PATTERN_BYTES: usize = 1024;

/// None if the pattern cannot be read. The caller must then choose, since a match is safe for a deny window and unsafe
/// for an allow window.
pub(super) fn matches(pattern: &str, text: &str) -> Option<bool> {
    if matches!(pattern, "*" | "**") {
        return Some(true);
    }
    if !pattern.contains(['*', '?', '[', '{', '\\']) {
        return Some(pattern == text);
    }
    // To Argo CD the `^` of `[^a]` is a plain character, and to globset a negation.
    if pattern.len() > MAX_PATTERN_BYTES || pattern.contains("[^") {
        return None;
    }
    let pattern = with_single_stars(pattern);
    let glob = GlobBuilder::new(&pattern)
        .backslash_escape(true)
        .empty_alternates(true)
        .build()
        .ok()?;
    Some(GlobSet::new([glob]).ok()?.is_match(text))
}

/// Whether two patterns both match, given what [`matches()`] said of each. None if an unreadable one would decide it.
pub(super) fn both(one: Option<bool>, other: Option<bool>) -> Option<bool> {
    match (one, other) {
        (Some(false), _) | (_, Some(false)) => Some(false),
        (Some(true), Some(true)) => Some(true),
        _ => None,
    }
}

/// To Argo CD `**` is the same as `*`. To globset it stands for whole folders.
fn with_single_stars(pattern: &str) -> String {
    let mut single = String::new();
    let mut is_escaped = false;
    let mut follows_star = false;
    for character in pattern.chars() {
        let is_star = character == '*' && !is_escaped;
        if !(is_star && follows_star) {
            single.push(character);
        }
        follows_star = is_star;
        is_escaped = character == '\\' && !is_escaped;
    }
    single
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_matches_as_in_argo_cd() {
        for (pattern, matching, other) in [
            ("Secret", "Secret", "secret"),
            ("", "", "apps"),
            ("*.example.com", "a.b.example.com", "example.com"),
            ("https://*", "https://host/a/b", "http://host"),
            ("**/b", "a/b", "b"),
            ("Deploy?ent", "Deployment", "Deployent"),
            ("[DS]*", "Secret", "ConfigMap"),
            ("[A-C]*", "ConfigMap", "Secret"),
            ("[!S]*", "ConfigMap", "Secret"),
            ("{Deployment,Stateful*}", "StatefulSet", "DaemonSet"),
            ("{a,{b,c}d}", "cd", "c"),
            ("{,apps}", "", "batch"),
            (r"a\**", "a*b", "ab"),
        ] {
            assert_eq!(matches(pattern, matching), Some(true), "{pattern}");
            assert_eq!(matches(pattern, other), Some(false), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_that_cannot_be_read_gives_no_answer() {
        for pattern in ["{a,b", "[a", "[^a]", &"?".repeat(MAX_PATTERN_BYTES + 1)] {
            assert_eq!(matches(pattern, "a"), None, "{pattern}");
        }
    }
}
