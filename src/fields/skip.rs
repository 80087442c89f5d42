//! Finds where a piece of JSON ends, and checks it on the way. Every byte of a review passes through here.

#![allow(
    clippy::inline_always,
    reason = "the program is built for size, and calls tripled the cost of this loop"
)]

/// The bytes after the piece, or else those from the fault on.
pub(super) type Skipped<'a> = Result<&'a [u8], &'a [u8]>;

/// Skips one value. It loops and does not recurse, so that no depth of nesting can overflow the stack.
pub(super) fn value(mut rest: &[u8]) -> Skipped<'_> {
    let mut open = OpenBrackets {
        recent: 1,
        older: Vec::new(),
    };
    loop {
        rest = match rest {
            [b'"', inside @ ..] => string(inside)?,
            [b'{', inside @ ..] => match space(inside) {
                [b'}', after @ ..] => after,
                first => {
                    open.push(true);
                    rest = name(first)?;
                    continue;
                }
            },
            [b'[', inside @ ..] => match space(inside) {
                [b']', after @ ..] => after,
                first => {
                    open.push(false);
                    rest = first;
                    continue;
                }
            },
            [b' ' | b'\n' | b'\r' | b'\t', ..] => {
                rest = space(rest);
                continue;
            }
            _ => literal(rest)?,
        };
        loop {
            let Some(is_object) = open.innermost_is_object() else {
                return Ok(rest);
            };
            match (space(rest), is_object) {
                ([b',', next @ ..], _) => {
                    rest = if is_object { name(space(next))? } else { next };
                    break;
                }
                ([b'}', after @ ..], true) | ([b']', after @ ..], false) => rest = after,
                (fault, _) => return Err(fault),
            }
            open.pop();
        }
    }
}

/// Whether each open bracket is an object's, one bit each under a leading 1. Only unusual depths allocate.
struct OpenBrackets {
    recent: u64,
    older: Vec<u64>,
}

impl OpenBrackets {
    #[inline(always)]
    fn push(&mut self, is_object: bool) {
        if self.recent.leading_zeros() == 0 {
            self.older.push(std::mem::replace(&mut self.recent, 1));
        }
        self.recent = self.recent << 1 | u64::from(is_object);
    }

    #[inline(always)]
    fn innermost_is_object(&self) -> Option<bool> {
        if self.recent > 1 {
            Some(self.recent & 1 == 1)
        } else {
            None
        }
    }

    #[inline(always)]
    fn pop(&mut self) {
        self.recent = if self.recent > 3 {
            self.recent >> 1
        } else {
            self.older.pop().unwrap_or(1)
        };
    }
}

#[inline(always)]
pub(super) fn space(mut rest: &[u8]) -> &[u8] {
    while let [byte @ ..=b' ', after @ ..] = rest
        && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
    {
        rest = after;
    }
    rest
}

/// A member's name, and the colon after it.
#[inline(always)]
fn name(rest: &[u8]) -> Skipped<'_> {
    let [b'"', inside @ ..] = rest else { return Err(rest) };
    match space(string(inside)?) {
        [b':', after @ ..] => Ok(after),
        fault => Err(fault),
    }
}

/// Skips a string, from just after its opening quote.
#[inline(always)]
fn string(mut rest: &[u8]) -> Skipped<'_> {
    loop {
        rest = match plain(rest) {
            [b'"', after @ ..] => return Ok(after),
            [
                b'\\',
                b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                after @ ..,
            ] => after,
            [b'\\', b'u', a, b, c, d, after @ ..] if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) => after,
            fault => return Err(fault),
        };
    }
}

/// Skips up to the first quote, backslash or control character. It tests eight bytes at a time.
#[inline(always)]
pub(super) fn plain(mut rest: &[u8]) -> &[u8] {
    const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);
    // Sets the top bit of the first byte that is below `limit`. The borrow may mark later bytes too, which is harmless
    // since only the first mark is read.
    let below = |word: u64, limit: u64| word.wrapping_sub(EACH_BYTE * limit) & !word & (EACH_BYTE << 7);
    while let Some((word, after)) = rest.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        // Flipping one bit puts the quote, and nothing else, right after the control characters.
        let special = below(word ^ (EACH_BYTE * 2), 0x21) | below(word ^ (EACH_BYTE * u64::from(b'\\')), 1);
        if special != 0 {
            return rest.get(special.trailing_zeros() as usize / 8..).unwrap_or_default();
        }
        rest = after;
    }
    while let [byte, after @ ..] = rest
        && !matches!(byte, ..0x20 | b'"' | b'\\')
    {
        rest = after;
    }
    rest
}

/// A number, `true`, `false` or `null`.
fn literal(rest: &[u8]) -> Skipped<'_> {
    let mut rest = match rest {
        [b't', b'r', b'u', b'e', after @ ..]
        | [b'f', b'a', b'l', b's', b'e', after @ ..]
        | [b'n', b'u', b'l', b'l', after @ ..] => return Ok(after),
        [b'0', after @ ..] | [b'-', b'0', after @ ..] => after,
        [b'-', whole @ ..] | whole => digits(whole)?,
    };
    if let [b'.', fraction @ ..] = rest {
        rest = digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => digits(exponent),
        _ => Ok(rest),
    }
}

fn digits(rest: &[u8]) -> Skipped<'_> {
    let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    if count == 0 {
        return Err(rest);
    }
    rest.get(count..).ok_or(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_ends_a_plain_run_or_not_in_every_place() {
        for (byte, place) in (0..=255).flat_map(|byte| (0..11).map(move |place| (byte, place))) {
            let mut bytes = [b'a'; 11];
            bytes[place] = byte;
            let is_special = byte < 0x20 || byte == b'"' || byte == b'\\';
            assert_eq!(
                plain(&bytes).len(),
                if is_special { 11 - place } else { 0 },
                "{byte} at {place}"
            );
        }
    }

    #[test]
    fn brackets_must_match_at_every_depth() {
        let is_object = |level: usize| level.is_multiple_of(3);
        let opening: String = (0..200)
            .map(|level| if is_object(level) { r#"{"a":"# } else { "[" })
            .collect();
        for wrong in 0..=200 {
            let closers = (0..200)
                .rev()
                .map(|level| if is_object(level) == (level == wrong) { ']' } else { '}' });
            let text = format!("{opening}1{}", closers.collect::<String>());
            let left = value(text.as_bytes()).map(<[u8]>::len).map_err(<[u8]>::len);
            assert_eq!(left, if wrong == 200 { Ok(0) } else { Err(wrong + 1) });
        }
    }
}
