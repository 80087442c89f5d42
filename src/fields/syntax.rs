//! How a path is written: `data["app.conf"]`, `ports[port=53,protocol=UDP]`, `finalizers[=example.com/keep]`.
//!
//! Anything that is not a plain word stands in JSON quotes, so a path is one line and reads back as itself.

use std::fmt::{self, Write};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use super::{Key, Path, Scalar, Step};

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a path: write it like spec.containers[name=web].image or data[\"app.conf\"]")]
pub struct BadPath(String);

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '*')
}

fn in_bare_value(c: char) -> bool {
    in_word(c) || matches!(c, '.' | '/' | ':' | '+')
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(in_word)
}

fn is_literal(text: &str) -> bool {
    serde_json::from_str::<Value>(text).is_ok()
}

fn quoted(text: &str) -> Value {
    Value::from(text)
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) if text.is_empty() || !text.chars().all(in_bare_value) || is_literal(text) => {
                write!(f, "{}", quoted(text))
            }
            Self::Text(text) | Self::Literal(text) => f.write_str(text),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, (name, value)) in self.fields().enumerate() {
            if index > 0 {
                f.write_char(',')?;
            }
            if is_word(name) {
                write!(f, "{name}={value}")?;
            } else {
                write!(f, "{}={value}", quoted(name))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Field(name) if is_word(name) => f.write_str(name),
            Self::Field(name) => write!(f, "[{}]", quoted(name)),
            Self::Item(key) => write!(f, "[{key}]"),
            Self::Member(member) => write!(f, "[={member}]"),
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, step) in self.steps().iter().enumerate() {
            if index > 0 && step.as_field().is_some_and(is_word) {
                f.write_char('.')?;
            }
            step.fmt(f)?;
        }
        Ok(())
    }
}

struct PathParser<'a> {
    /// The text that is still to be read.
    rest: &'a str,
}

impl<'a> PathParser<'a> {
    fn eat(&mut self, c: char) -> bool {
        let Some(rest) = self.rest.strip_prefix(c) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn expect(&mut self, c: char) -> Option<()> {
        if self.eat(c) { Some(()) } else { None }
    }

    fn take_while(&mut self, belongs: fn(char) -> bool) -> Option<&'a str> {
        let end = self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at_checked(end)?;
        self.rest = rest;
        if taken.is_empty() { None } else { Some(taken) }
    }

    fn json(&mut self) -> Option<Value> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next()?.ok()?;
        self.rest = self.rest.get(values.byte_offset()..)?;
        Some(value)
    }

    fn name(&mut self) -> Option<String> {
        if self.rest.starts_with('"') {
            self.json()?.as_str().map(str::to_owned)
        } else {
            self.take_while(in_word).map(str::to_owned)
        }
    }

    fn scalar(&mut self) -> Option<Scalar> {
        if self.rest.starts_with(['"', '{', '[']) {
            return Some(Scalar::of(&self.json()?));
        }
        let bare = self.take_while(in_bare_value)?;
        Some(serde_json::from_str(bare).map_or_else(|_| Scalar::Text(bare.to_owned()), |value| Scalar::of(&value)))
    }

    fn bracketed(&mut self) -> Option<Step> {
        if self.eat('=') {
            return self.scalar().map(Step::Member);
        }
        let is_quoted = self.rest.starts_with('"');
        let mut name = self.name()?;
        if is_quoted && self.rest.starts_with(']') {
            return Some(Step::Field(name));
        }
        let mut fields = Vec::new();
        loop {
            self.expect('=')?;
            fields.push((name, self.scalar()?));
            if !self.eat(',') {
                return Some(Step::Item(Key::new(fields)));
            }
            name = self.name()?;
        }
    }

    fn path(&mut self) -> Option<Path> {
        let mut path = Path::default();
        while !self.rest.is_empty() {
            if self.eat('[') {
                path.push(self.bracketed()?);
                self.expect(']')?;
            } else {
                if !self.eat('.') && !path.steps().is_empty() {
                    return None;
                }
                path.push(Step::field(self.take_while(in_word)?));
            }
        }
        Some(path)
    }
}

impl FromStr for Path {
    type Err = BadPath;

    fn from_str(text: &str) -> Result<Self, BadPath> {
        PathParser { rest: text }.path().ok_or_else(|| BadPath(text.to_owned()))
    }
}

impl Serialize for Path {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Path {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fields::arbitrary;

    #[test]
    fn familiar_paths_read_and_print_alike() {
        for text in [
            "spec.template.spec.containers[name=web].image",
            r#"metadata.annotations["example.com/note"]"#,
            "spec.ports[port=53,protocol=UDP]",
            r#"env[name="80"].value"#,
            "metadata.finalizers[=example.com/keep]",
        ] {
            assert_eq!(text.parse::<Path>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn an_index_is_refused_with_an_example() {
        let error = "containers[0]".parse::<Path>().unwrap_err().to_string();
        assert!(error.contains("[name=web]"), "{error}");
    }

    proptest! {
        #![proptest_config(arbitrary::seeded())]

        #[test]
        fn every_path_reads_back_as_itself(path in arbitrary::path()) {
            prop_assert_eq!(path.to_string().parse::<Path>().unwrap(), path);
        }
    }
}
