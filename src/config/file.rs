//! From a file's bytes to its YAML or JSON documents.

use serde_json::Value;

use super::ConfigError;

/// The text of a file as editors and shells save it: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode_text(bytes: &[u8]) -> Result<String, ConfigError> {
    // A byte-order mark overrides the encoding that is named here.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(without_odd_byte(bytes));
    if is_malformed {
        return Err(ConfigError::Encoding);
    }
    Ok(text.into_owned())
}

/// A UTF-16 file ends in half a code unit once a Unix tool has appended a newline to it.
fn without_odd_byte(bytes: &[u8]) -> &[u8] {
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bytes.as_chunks::<2>().0.as_flattened(),
        _ => bytes,
    }
}

/// The documents of a YAML or JSON text, without the empty ones. Only `true` and `false` are booleans.
pub fn parse_yaml(text: &str) -> Result<Vec<Value>, ConfigError> {
    if let Ok(json) = serde_json::from_str(text) {
        return Ok(vec![json]);
    }
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
        .map_err(|error| ConfigError::Syntax(error.to_string()))?;
    Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        for bytes in [
            b"a".as_slice(),
            b"\xef\xbb\xbfa",
            b"\xff\xfea\0",
            b"\xfe\xff\0a",
            b"\xff\xfea\0\n",
        ] {
            assert_eq!(decode_text(bytes).unwrap(), "a", "{bytes:?}");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for bytes in [b"caf\xe9".as_slice(), b"\xef\xbb\xbf\xff", b"\xff\xfe\0\xd8"] {
            assert!(matches!(decode_text(bytes), Err(ConfigError::Encoding)), "{bytes:?}");
        }
    }
}
