//! Values that Go reads and writes back in another spelling.

use std::time::Duration;

use serde_json::Value;

use crate::k8s;

/// The type that Argo CD's `knownTypeFields` has for both spellings, if they mean the same.
pub fn shared_type(git: &Value, live: &Value) -> Option<&'static str> {
    let text = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    // Go writes both types back as text.
    let git = text(git)?;
    let live = live.as_str()?;
    if nanos(&git).is_some_and(|amount| nanos(live) == Some(amount)) && is_canonical_quantity(live) {
        Some("core/Quantity")
    } else if duration(&git).is_some_and(|length| duration(live) == Some(length)) {
        Some("meta/v1/Duration")
    } else {
        None
    }
}

/// Keeps a version that went from `1.10` to `1.1` from being taken for a quantity.
fn is_canonical_quantity(text: &str) -> bool {
    !text.contains('.') && (text == "0" || !text.starts_with('0'))
}

/// A quantity in billionths, the finest that Kubernetes keeps.
fn nanos(text: &str) -> Option<i128> {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c))
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at_checked(end)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = [whole, fraction].concat().parse().ok()?;
    let rank = |suffixes: &[&str]| u8::try_from(suffixes.iter().position(|known| *known == suffix)?).ok();
    let decimal = rank(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]);
    // The powers of ten and of two that turn the number into billionths.
    let (tens, twos) = match (decimal, rank(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])) {
        (Some(rank), _) => (3 * i64::from(rank), 0),
        (_, Some(rank)) => (9, 10 * (rank + 1)),
        _ => (9 + i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?), 0),
    };
    let tens = tens - i64::try_from(fraction.len()).ok()?;
    let scaled = digits.checked_mul(1 << twos)?;
    let power = 10_i128.checked_pow(tens.unsigned_abs().try_into().ok()?)?;
    if tens >= 0 {
        scaled.checked_mul(power)
    } else if scaled % power == 0 {
        Some(scaled / power)
    } else {
        None
    }
}

fn duration(text: &str) -> Option<Duration> {
    // jiff also reads spellings that Go does not, such as `2 hours`.
    if !text.chars().all(|c| c.is_ascii_digit() || ".hmsunµ".contains(c)) {
        return None;
    }
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

/// Null, or an empty text, list or map: a place for a value, unlike `false` and `0`.
pub fn is_blank(value: &Value) -> bool {
    k8s::is_zero_throughout(value) && !value.is_boolean() && !value.is_number()
}

/// Whether two texts look like two draws of a random string.
pub fn look_random(git: &Value, live: &Value) -> bool {
    let (Some(git), Some(live)) = (git.as_str(), live.as_str()) else {
        return false;
    };
    let is_token = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"+/=-".contains(&byte))
    };
    let changed = git
        .bytes()
        .zip(live.bytes())
        .filter(|(one, other)| one != other)
        .count();
    git.len() == live.len() && git.len() >= 5 && is_token(git) && is_token(live) && changed * 2 > git.len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn equal_amounts_share_a_type() {
        for (git, live) in [
            (json!(0.1), "100m"),
            (json!("1000m"), "1"),
            (json!(2), "2"),
            (json!("0.5Gi"), "512Mi"),
        ] {
            assert_eq!(shared_type(&git, &json!(live)), Some("core/Quantity"), "{git} {live}");
        }
        assert_eq!(shared_type(&json!("1e3"), &json!("1k")), Some("core/Quantity"));
        assert_eq!(
            shared_type(&json!("2160h"), &json!("2160h0m0s")),
            Some("meta/v1/Duration")
        );
        assert_eq!(shared_type(&json!("5m"), &json!("5m0s")), Some("meta/v1/Duration"));
    }

    #[test]
    fn other_values_do_not() {
        for (git, live) in [
            ("1G", "1Gi"),
            ("1.10", "1.1"),
            ("7", "007"),
            ("", "0"),
            ("1e999999", "1"),
            ("a", "a"),
        ] {
            assert_eq!(shared_type(&json!(git), &json!(live)), None, "{git} {live}");
        }
    }
}
