//! Credentials inside base64, such as a key, a kubeconfig or a whole Secret in a chart's values.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};

use super::search::{Span, from, run_end, slice, until};

/// Shorter runs are mostly words, and have no room for a name and a value.
const MIN_LENGTH: usize = 20;
/// A few random bytes are often text by chance.
const MIN_TEXT_LENGTH: usize = 12;
/// The widths at which `openssl` and `base64` break their lines.
const LINE_WIDTHS: [usize; 2] = [64, 76];

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '+' || c == '/'
}

/// Each run of base64 whose text `has_credential`, or whose bytes are a key.
pub(super) fn find(text: &str, has_credential: impl Fn(&str) -> bool, found: &mut Vec<Span>) {
    let mut at = 0;
    while from(text, at).len() >= MIN_LENGTH {
        let mut start = run_end(text, at, |c| !is_base64(c));
        // The `n` of a line break that is spelt out.
        if until(text, start).ends_with('\\') && from(text, start).starts_with('n') {
            start += 1;
        }
        at = end_of_lines(text, start);
        if at - start < MIN_LENGTH {
            continue;
        }
        let bytes = decoded(slice(text, &(start..at)));
        // A word on the line after the run may have been taken for its end, so only the beginning need be text.
        let beginning = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let is_login = until(text, start).ends_with("Basic ") && beginning.contains(':');
        if is_login || may_be_key(&bytes) || (beginning.len() >= MIN_TEXT_LENGTH && has_credential(beginning)) {
            found.push(start..run_end(text, at, |c| c == '='));
        }
    }
}

/// Nothing, if the run is not base64 after all.
fn decoded(run: &str) -> Vec<u8> {
    let run: String = run.split_whitespace().collect();
    let whole_groups = until(&run, run.len() / 4 * 4);
    BASE64_STANDARD_NO_PAD
        .decode(&run)
        .or_else(|_| BASE64_STANDARD_NO_PAD.decode(whole_groups))
        .unwrap_or_default()
}

/// Whether the value is base64 of a text, as a Secret's values are.
pub(super) fn is_encoded_text(value: &str) -> bool {
    let bytes = BASE64_STANDARD.decode(value).unwrap_or_default();
    !bytes.is_empty()
        && bytes
            .iter()
            .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}

/// Where the run at `start` ends. After a full line it goes on in the next, unless that is something like `name: x`.
fn end_of_lines(text: &str, mut start: usize) -> usize {
    let mut end = run_end(text, start, is_base64);
    while LINE_WIDTHS.contains(&(end - start)) {
        start = run_end(text, end, char::is_whitespace);
        let next_end = run_end(text, start, is_base64);
        if next_end == start || from(text, next_end).starts_with([':', '_', '-', '.']) {
            break;
        }
        end = next_end;
    }
    end
}

fn may_be_key(bytes: &[u8]) -> bool {
    matches!(
        bytes,
        // DER. A private key and PKCS #12 begin with a version, and a certificate does not.
        [0x30, 0x82, _, _, 2, 1, 0 | 1 | 3, ..]
            | [0x30, 0x81, _, 2, 1, 0 | 1, ..]
            | [0x30, _, 2, 1, 0 | 1, ..]
            // A Java keystore.
            | [0xfe, 0xed, 0xfe, 0xed, ..]
            // gzip, which may hold anything.
            | [0x1f, 0x8b, 8, ..]
    )
}
