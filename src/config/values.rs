//! The kinds of value that settings have. Each accepts the usual spellings, and its error shows an example.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use wildmatch::WildMatch;

/// Reads any scalar through its `FromStr`, since YAML turns `off` into a boolean and `0` into a number.
fn scalar<'de, D: Deserializer<'de>, T>(input: D, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) => parse(&text),
        other => parse(&other.to_string()),
    }
    .map_err(de::Error::custom)
}

pub(super) const YES: [&str; 4] = ["true", "yes", "on", "1"];
pub(super) const NO: [&str; 4] = ["false", "no", "off", "0"];

pub(super) fn switch<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    scalar(input, |text| match text.trim().to_ascii_lowercase().as_str() {
        word if YES.contains(&word) => Ok(true),
        word if NO.contains(&word) => Ok(false),
        _ => Err(format!("{text:?} is not a switch: use true or false")),
    })
}

/// Reads a type through its `FromStr`, and writes it through its `Display`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                scalar(input, str::parse)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
                output.collect_str(self)
            }
        }
    };
}

/// An enum that is written as one word, in any case.
macro_rules! words {
    ($(#[$doc:meta])* $visibility:vis $type:ident { $($(#[$meta:meta])* $variant:ident = $word:literal $(| $alias:literal)*),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $visibility enum $type { $($(#[$meta])* $variant),+ }

        #[cfg(test)]
        impl $type {
            #[allow(dead_code, reason = "the schema does not use every one of these types")]
            pub(super) const SPELLINGS: &[&str] = &[$($word $(, $alias)*),+];
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err(format!("{text:?} is not one of {}", [$($word),+].join(", "))),
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }

        serde_as_text!($type);
    };
}

words! {
    /// Whether a cure acts, only records what it would have done, or does neither.
    pub CureMode { #[default] On = "on" | "true" | "yes", Observe = "observe", Off = "off" | "false" | "no" }
}
words! {
    /// What the guard does about drift besides recording it. The mode `strict` reads as `Deny` here.
    pub GuardMode { Audit = "audit", #[default] Warn = "warn", Deny = "deny" }
}
words! {
    /// Each mode does all that the one before it does.
    #[derive(PartialOrd, Ord)]
    pub(crate) FullGuardMode { Audit = "audit", #[default] Warn = "warn", Deny = "deny", Strict = "strict" }
}
words! { pub(crate) SinkFormat { Slack = "slack", Teams = "teams", #[default] Json = "json" } }
words! {
    /// What a notification is about. A chat message lists them in this order.
    #[derive(PartialOrd, Ord)]
    pub(crate) EventKind {
        Deletion = "deletion",
        Expiry = "expiry",
        Unlock = "unlock",
        #[default] Drift = "drift",
        Denied = "denied",
        Gap = "gap",
        Seal = "seal"
    }
}
words! { pub LogLevel { Error = "error", Warn = "warn" | "warning", #[default] Info = "info", Debug = "debug" } }
words! { pub LogFormat { #[default] Json = "json", Text = "text" } }

/// A length of time, such as `300ms`, `1h30m` or `90d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    /// A century, so that adding a period to a date cannot overflow.
    const MAX: Duration = Duration::from_hours(100 * 366 * 24);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = if text.trim() == "0" {
            Some(jiff::Span::new())
        } else {
            text.trim().parse().ok()
        };
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok())
            .and_then(|duration| Duration::try_from(duration).ok())
            .filter(|duration| *duration <= Self::MAX)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a length of time: write it like 300ms, 45s, 1h30m or 90d"))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
        let millis = self.0.as_millis();
        let (unit, size) = units
            .into_iter()
            .find(|(_, size)| millis >= *size && millis.is_multiple_of(*size))
            .unwrap_or(("ms", 1));
        write!(f, "{}{unit}", millis / size)
    }
}

serde_as_text!(Period);

/// A number of bytes, spelt as Kubernetes spells quantities: `512Mi`, `4G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub u64);

impl ByteSize {
    const UNITS: [(&str, u64); 9] = [
        ("Ti", 1 << 40),
        ("Gi", 1 << 30),
        ("Mi", 1 << 20),
        ("Ki", 1 << 10),
        ("", 1),
        ("T", 1_000_000_000_000),
        ("G", 1_000_000_000),
        ("M", 1_000_000),
        ("K", 1000),
    ];
}

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = text.trim().trim_end_matches(['B', 'b']);
        let digits = plain.trim_end_matches(char::is_alphabetic);
        let suffix = plain.get(digits.len()..).unwrap_or_default();
        let unit = Self::UNITS.iter().find(|(unit, _)| suffix.eq_ignore_ascii_case(unit));
        unit.and_then(|(_, size)| digits.trim().parse::<u64>().ok()?.checked_mul(*size))
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a size: write a whole number and a unit, like 512Mi or 4Gi"))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (unit, size) = Self::UNITS
            .into_iter()
            .find(|(_, size)| self.0.is_multiple_of(*size))
            .unwrap_or(("", 1));
        write!(f, "{}{unit}", self.0 / size)
    }
}

serde_as_text!(ByteSize);

/// Patterns in which `*` stands for any text and `?` for one character. One pattern needs no list around it.
///
/// These are for driftgate's own settings. Argo CD's patterns have more forms, and `argocd::glob` matches those.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Globs(Vec<WildMatch>);

impl Globs {
    pub fn of(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self(
            patterns
                .into_iter()
                .map(|pattern| WildMatch::new(pattern.as_ref()))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(text))
    }

    pub(super) fn matches_in_any_case(&self, text: &str) -> bool {
        self.patterns()
            .any(|pattern| WildMatch::new_case_insensitive(&pattern).matches(text))
    }

    pub fn patterns(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(ToString::to_string)
    }
}

impl<'de> Deserialize<'de> for Globs {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let patterns = match Value::deserialize(input)? {
            Value::Array(list) => list,
            Value::Null => Vec::new(),
            one => vec![one],
        };
        let text = |pattern: &'_ Value| {
            let problem = || de::Error::custom(format!("{pattern} is not a name or pattern: put it in quotes"));
            pattern.as_str().map(str::to_owned).ok_or_else(problem)
        };
        Ok(Self::of(patterns.iter().map(text).collect::<Result<Vec<_>, _>>()?))
    }
}

impl Serialize for Globs {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_seq(self.patterns())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_as_people_write_them() {
        for (text, printed) in [
            ("300ms", "300ms"),
            ("1h30m", "90m"),
            ("90d", "90d"),
            (" 2 hours", "2h"),
            ("0", "0ms"),
        ] {
            assert_eq!(text.parse::<Period>().unwrap().to_string(), printed);
        }
        for text in ["30", "-5m", "3mo", "999999d", ""] {
            assert!(text.parse::<Period>().unwrap_err().contains("like 300ms"), "{text}");
        }
    }

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in [
            ("512Mi", 512 << 20),
            ("4 GiB", 4 << 30),
            ("2gb", 2_000_000_000),
            ("10", 10),
        ] {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)));
        }
        assert!("1.5Gi".parse::<ByteSize>().unwrap_err().contains("whole number"));
    }
}
