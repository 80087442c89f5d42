//! Walks JSON text without building anything. Most of a review is only ever stepped over, and doing that with serde
//! would be half of a decision's cost.
//!
//! It accepts exactly what `serde_json` does, and a property test holds it to that. Values are left to `serde_json`.

use std::borrow::Cow;

use serde::Deserialize;

use super::skip;

/// Where the text went wrong, in bytes. It never quotes the text, which may hold a Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadJson {
    #[error("it is not valid JSON, at byte {0}")]
    Syntax(usize),
    #[error("a field has the wrong type, at byte {0}")]
    Shape(usize),
}

type Result<T> = std::result::Result<T, BadJson>;

/// The readers of nested values recurse, so this bounds their stack. Skipping a value has no such limit.
pub(super) const MAX_DEPTH: usize = 128;

pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// Runs `read` on a text that must hold one value and nothing more.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut scanner = Self::new(text);
        let value = read(&mut scanner)?;
        if scanner.peek().is_some() {
            Err(scanner.syntax_error())
        } else {
            Ok(value)
        }
    }

    /// The next value's first byte.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        let rest = skip::space(self.rest());
        self.at = self.start_of(rest);
        rest.first().copied()
    }

    /// Runs `read`, and also returns the text that it went over.
    pub fn spanned<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, &'a str)> {
        self.peek();
        let start = self.at;
        let value = read(self)?;
        Ok((value, self.text.get(start..self.at).unwrap_or_default()))
    }

    /// Steps over the next value, and returns its text.
    pub fn raw(&mut self) -> Result<&'a str> {
        Ok(self.spanned(Self::skip)?.1)
    }

    /// Like [`Self::raw`], but with no scan if the value's text is `expected`, which must be one whole value.
    pub(super) fn raw_expecting(&mut self, expected: Option<&str>) -> Result<&'a str> {
        self.peek();
        // Only a value with a closing character will do: the number `12` starts with `1`.
        if let Some(expected) = expected
            && expected.starts_with(['{', '[', '"'])
            && let Some(next) = self.text.get(self.at..self.at + expected.len())
            && next == expected
        {
            self.at += next.len();
            return Ok(next);
        }
        self.raw()
    }

    /// Reads the value of an object's first member of this name, and looks no further.
    pub(super) fn find<T>(object: &'a str, name: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let mut scanner = Self::new(object);
        scanner.expect(b'{').ok()?;
        while scanner.next_name().ok()?? != name {
            scanner.skip().ok()?;
        }
        read(&mut scanner).ok()
    }

    /// Inside an object that is known to be valid: the next member's name, or None once past the object's end.
    pub(super) fn next_name(&mut self) -> Result<Option<Cow<'a, str>>> {
        self.take(b',');
        if self.take(b'}') {
            Ok(None)
        } else {
            self.name().map(Some)
        }
    }

    /// Whether the next value is an object that is not empty.
    pub(super) fn is_at_members(&mut self) -> bool {
        self.peek();
        matches!(self.rest(), [b'{', inside @ ..] if !skip::space(inside).starts_with(b"}"))
    }

    pub(super) fn unread(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    pub(super) fn advance(&mut self, bytes: usize) {
        self.at += bytes;
    }

    pub fn parse<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let start = self.at;
        serde_json::from_str(self.raw()?).map_err(|_| BadJson::Shape(start))
    }

    /// None for `null`.
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.peek() == Some(b'n') {
            self.skip().map(|()| None)
        } else {
            read(self).map(Some)
        }
    }

    /// A string, which is borrowed unless it has escapes. `null` is an empty one.
    pub fn text(&mut self) -> Result<Cow<'a, str>> {
        Ok(self.optional(Self::string)?.unwrap_or_default())
    }

    /// Calls `read` with each name of an object. It must go over the value.
    pub fn members(&mut self, mut read: impl FnMut(&mut Self, Cow<'a, str>) -> Result<()>) -> Result<()> {
        self.sequence(b'{', b'}', |scanner| {
            let name = scanner.name()?;
            read(scanner, name)
        })
    }

    /// Calls `read` for each item of an array.
    pub fn items(&mut self, read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(b'[', b']', read)
    }

    fn sequence(&mut self, open: u8, close: u8, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if !self.take(open) {
            return Err(self.wrong_type());
        }
        if self.take(close) {
            return Ok(());
        }
        if self.depth == MAX_DEPTH {
            return Err(self.shape_error());
        }
        self.depth += 1;
        loop {
            read(self)?;
            if !self.take(b',') {
                self.depth -= 1;
                return self.expect(close);
            }
        }
    }

    /// A member's name, and the colon after it.
    fn name(&mut self) -> Result<Cow<'a, str>> {
        // The quick way, for a name with no escape and no white space around it. The API server writes nearly all so.
        if let [b'"', inside @ ..] = self.rest()
            && let end @ [b'"', b':', ..] = skip::plain(inside)
            && let Some(name) = self.text.get(self.at + 1..self.start_of(end))
        {
            self.at += name.len() + 3;
            return Ok(name.into());
        }
        if self.peek() != Some(b'"') {
            return Err(self.syntax_error());
        }
        let name = self.string()?;
        self.expect(b':')?;
        Ok(name)
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        let [b'"', inside @ ..] = skip::space(self.rest()) else {
            return Err(self.wrong_type());
        };
        let start = self.start_of(inside);
        if let [b'"', after @ ..] = skip::plain(inside) {
            self.at = self.start_of(after);
            return Ok(self.text.get(start..self.at - 1).unwrap_or_default().into());
        }
        unescaped(self.raw()?).map(Cow::Owned).ok_or(BadJson::Syntax(start - 1))
    }

    pub fn skip(&mut self) -> Result<()> {
        let rest = skip::value(self.rest()).map_err(|fault| BadJson::Syntax(self.start_of(fault)))?;
        self.at = self.start_of(rest);
        Ok(())
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    #[inline]
    fn start_of(&self, rest: &[u8]) -> usize {
        self.text.len() - rest.len()
    }

    /// Steps over white space, and then over `byte` if that is next.
    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.text.as_bytes().get(self.at) == Some(&byte) || self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.take(byte) {
            Ok(())
        } else {
            Err(self.syntax_error())
        }
    }

    fn syntax_error(&self) -> BadJson {
        BadJson::Syntax(self.at)
    }

    /// For JSON that is valid, but not what the reader can use.
    pub(super) fn shape_error(&self) -> BadJson {
        BadJson::Shape(self.at)
    }

    fn wrong_type(&mut self) -> BadJson {
        let start = self.at;
        self.skip().err().unwrap_or(BadJson::Shape(start))
    }
}

/// A string that holds JSON, such as a FieldsV1 key or a last-applied manifest, escapes little but quotes and newlines.
/// Those are undone here for speed, and a string with any other escape is left to `serde_json`.
fn unescaped(quoted: &str) -> Option<String> {
    let mut rest = quoted.as_bytes().get(1..)?;
    let mut bytes = Vec::with_capacity(quoted.len());
    loop {
        let (byte, after) = match rest {
            [b'\\', byte @ (b'"' | b'\\'), after @ ..] => (*byte, after),
            [b'\\', b'n', after @ ..] => (b'\n', after),
            [b'\\', ..] => return serde_json::from_str(quoted).ok(),
            [] | [b'"'] => return String::from_utf8(bytes).ok(),
            [byte, after @ ..] => (*byte, after),
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;
    use serde_json::Value;

    use super::*;
    use crate::fields::arbitrary;

    const TOKENS: [&str; 29] = [
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "\"",
        "\"a\"",
        "\"a\":",
        "{\"a\":",
        " ",
        "\n",
        "\\",
        "\\u00e9",
        "\\u0",
        "\\\"",
        "\\n",
        "false",
        "é",
        "0",
        "12",
        "-",
        ".",
        "e",
        "+",
        "true",
        "null",
        "nul",
        "1234567 !#",
    ];

    fn rebuild(scanner: &mut Scanner) -> Result<Value> {
        let mut members = serde_json::Map::new();
        let mut items = Vec::new();
        match scanner.peek() {
            Some(b'{') => {
                scanner
                    .members(|scanner, name| rebuild(scanner).map(|value| drop(members.insert(name.into(), value))))?;
                Ok(members.into())
            }
            Some(b'[') => scanner
                .items(|scanner| rebuild(scanner).map(|item| items.push(item)))
                .map(|()| items.into()),
            Some(b'"') => scanner.text().map(Value::from),
            _ => scanner.parse(),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: arbitrary::seeded().cases * 20, ..arbitrary::seeded() })]

        #[test]
        fn it_agrees_with_serde_json(
            (before, after) in prop::sample::select(vec![("", ""), ("\"", "\""), ("[", "]"), ("{\"k\":[1,{\"a\":", "}],\"z\":2}")]),
            tokens in prop::collection::vec(prop::sample::select(&TOKENS[..]), 0..6),
        ) {
            let text = [before, &tokens.concat(), after].concat();
            let is_valid = serde_json::from_str::<IgnoredAny>(&text).is_ok();
            prop_assert_eq!(Scanner::whole(&text, Scanner::raw).ok(), is_valid.then_some(text.trim()));
            prop_assert_eq!(Scanner::whole(&text, rebuild).ok(), serde_json::from_str(&text).ok());
        }
    }
}
