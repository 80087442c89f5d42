//! Walks JSON text without building anything. Most of a review is only ever stepped over, and this is what does it.
//!
//! It accepts exactly what `serde_json` does, and a property test holds it to that. Values are left to `serde_json`.

use std::borrow::Cow;

use serde::Deserialize;

/// Where the text went wrong, in bytes. It never quotes the text, which may hold a Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadJson {
    #[error("it is not valid JSON, at byte {0}")]
    Syntax(usize),
    #[error("a field has the wrong type, at byte {0}")]
    Shape(usize),
}

type Result<T> = std::result::Result<T, BadJson>;

/// Whoever reads a value inside another recurses, so this bounds the stack. It is also `serde_json`'s limit.
pub(super) const DEEPEST: usize = 128;

pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Scanner<'a> {
    /// Runs `read` on a text that must hold one value and nothing more.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut scanner = Self { text, at: 0, depth: 0 };
        let value = read(&mut scanner)?;
        if scanner.peek().is_some() { Err(scanner.syntax()) } else { Ok(value) }
    }

    /// The next value's first byte.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                other => return Some(other),
            }
        }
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

    /// Like [`Self::raw`], but quick if the value is `likely`, which must be one whole value.
    pub(super) fn raw_like(&mut self, likely: Option<&str>) -> Result<&'a str> {
        self.peek();
        // A number could go on past the end of one that it starts with.
        let closed = likely.filter(|likely| likely.starts_with(['{', '[', '"']));
        let next = closed.and_then(|likely| self.text.get(self.at..self.at + likely.len()));
        match next.filter(|_| next == closed) {
            Some(same) => {
                self.at += same.len();
                Ok(same)
            }
            None => self.raw(),
        }
    }

    /// Reads the value of an object's first member of this name, and looks no further.
    pub(super) fn find<T>(object: &'a str, name: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let mut scanner = Self { text: object, at: 0, depth: 0 };
        scanner.expect(b'{').ok()?;
        while scanner.name().ok()? != name {
            scanner.skip().and_then(|()| scanner.expect(b',')).ok()?;
        }
        read(&mut scanner).ok()
    }

    pub fn parse<T: Deserialize<'a>>(&mut self) -> Result<T> {
        let start = self.at;
        serde_json::from_str(self.raw()?).map_err(|_| BadJson::Shape(start))
    }

    /// None for `null`.
    pub fn optional<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.peek() == Some(b'n') { self.word("null").map(|()| None) } else { read(self).map(Some) }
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
        if self.depth == DEEPEST {
            return Err(self.misfit());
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
        let name = if self.peek() == Some(b'"') { self.string() } else { Err(self.syntax()) }?;
        self.expect(b':').map(|()| name)
    }

    fn string(&mut self) -> Result<Cow<'a, str>> {
        if self.peek() != Some(b'"') {
            return Err(self.wrong_type());
        }
        let start = self.at;
        let (has_escapes, quoted) = self.spanned(Self::skip_string)?;
        if has_escapes {
            return serde_json::from_str(quoted).map(Cow::Owned).map_err(|_| BadJson::Syntax(start));
        }
        Ok(quoted.get(1..quoted.len() - 1).unwrap_or_default().into())
    }

    /// A loop and not a recursion, so that any depth is safe.
    pub fn skip(&mut self) -> Result<()> {
        let mut closers = Vec::new();
        loop {
            match self.peek() {
                Some(b'"') => self.skip_string().map(drop)?,
                Some(open @ (b'{' | b'[')) => {
                    self.at += 1;
                    let close = if open == b'{' { b'}' } else { b']' };
                    if !self.take(close) {
                        closers.push(close);
                        self.skip_name_in(close)?;
                        continue;
                    }
                }
                Some(b't') => self.word("true")?,
                Some(b'f') => self.word("false")?,
                Some(b'n') => self.word("null")?,
                _ => self.skip_number()?,
            }
            loop {
                let Some(&close) = closers.last() else { return Ok(()) };
                if self.take(b',') {
                    self.skip_name_in(close)?;
                    break;
                }
                self.expect(close)?;
                closers.pop();
            }
        }
    }

    #[inline]
    fn skip_name_in(&mut self, close: u8) -> Result<()> {
        if close == b']' {
            return Ok(());
        }
        if self.peek() != Some(b'"') {
            return Err(self.syntax());
        }
        self.skip_string()?;
        self.expect(b':')
    }

    /// From the opening quote. Says whether there were escapes.
    #[inline]
    fn skip_string(&mut self) -> Result<bool> {
        let (bytes, mut at, mut has_escapes) = (self.text.as_bytes(), self.at + 1, false);
        loop {
            at += plain_length(bytes.get(at..).unwrap_or_default());
            at += match bytes.get(at..).unwrap_or_default() {
                [b'"', ..] => {
                    self.at = at + 1;
                    return Ok(has_escapes);
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(|digit| digit.is_ascii_hexdigit()) => 6,
                _ => return Err(BadJson::Syntax(at)),
            };
            has_escapes = true;
        }
    }

    fn skip_number(&mut self) -> Result<()> {
        self.take_one_of(b"-");
        if !self.take_one_of(b"0") {
            self.skip_digits()?;
        }
        if self.take_one_of(b".") {
            self.skip_digits()?;
        }
        if self.take_one_of(b"eE") {
            self.take_one_of(b"+-");
            self.skip_digits()?;
        }
        Ok(())
    }

    fn skip_digits(&mut self) -> Result<()> {
        let start = self.at;
        while self.byte().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(self.syntax()) }
    }

    fn word(&mut self, word: &str) -> Result<()> {
        if !self.text.get(self.at..).is_some_and(|rest| rest.starts_with(word)) {
            return Err(self.syntax());
        }
        self.at += word.len();
        Ok(())
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn take_one_of(&mut self, bytes: &[u8]) -> bool {
        let is_next = self.byte().is_some_and(|byte| bytes.contains(&byte));
        self.at += usize::from(is_next);
        is_next
    }

    /// Like the other steps between tokens, it passes white space.
    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.byte() == Some(byte) || self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.take(byte) { Ok(()) } else { Err(self.syntax()) }
    }

    fn syntax(&self) -> BadJson {
        BadJson::Syntax(self.at)
    }

    /// For JSON that is valid, but not what the reader can use.
    pub(super) fn misfit(&self) -> BadJson {
        BadJson::Shape(self.at)
    }

    fn wrong_type(&mut self) -> BadJson {
        let start = self.at;
        self.skip().err().unwrap_or(BadJson::Shape(start))
    }
}

/// How many bytes come before the first quote, backslash or control character. It tests eight at a time.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    // Only the first byte that is below the limit is marked for sure, and only that one is used.
    let below = |word: u64, limit: u64| word.wrapping_sub(EACH * limit) & !word & (EACH << 7);
    let (words, rest) = bytes.as_chunks();
    for (index, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        // Flipping one bit puts the quote, and nothing else, right after the control characters.
        let special = below(word ^ (EACH * 2), 0x21) | below(word ^ (EACH * u64::from(b'\\')), 1);
        if special != 0 {
            return index * 8 + special.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;
    use serde_json::Value;

    use super::*;
    use crate::fields::arbitrary;

    const TOKENS: [&str; 26] = [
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
        let (mut members, mut items) = (serde_json::Map::new(), Vec::new());
        match scanner.peek() {
            Some(b'{') => {
                scanner.members(|it, name| rebuild(it).map(|value| drop(members.insert(name.into(), value))))?;
                Ok(members.into())
            }
            Some(b'[') => scanner.items(|it| rebuild(it).map(|item| items.push(item))).map(|()| items.into()),
            Some(b'"') => scanner.text().map(Value::from),
            _ => scanner.parse(),
        }
    }

    #[test]
    fn each_byte_ends_a_plain_run_or_not_in_every_place() {
        for (byte, place) in (0..=255).flat_map(|byte| (0..11).map(move |place| (byte, place))) {
            let mut bytes = [b'a'; 11];
            bytes[place] = byte;
            let is_special = byte < 0x20 || byte == b'"' || byte == b'\\';
            assert_eq!(plain_length(&bytes), if is_special { place } else { 11 }, "{byte} at {place}");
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
