//! Finds the credentials in one string, and replaces them. The rest of the string stays, byte for byte.

use std::borrow::Cow;
use std::sync::LazyLock;

use super::search::{Span, Words, from, merged, slice};
use super::structure::{self, Rule};
use super::values::{is_placeholder, looks_random};
use super::yaml::Document;
use super::{assignments, commands, embedded, encoded, formats, names, urls};
use crate::config::Redact;

pub(crate) const HIDDEN: &str = "(redacted)";

/// How often YAML, JSON and base64 may hold each other. What lies deeper is hidden unread.
const MAX_NESTING: usize = 5;

/// A text that is no object's field, such as a repository's URL, fit to be shown.
pub(crate) fn without_credentials(text: &str) -> Cow<'_, str> {
    TextRedactor::new(&Redact::default()).redacted(text, Rule::Read)
}

#[derive(Clone, Copy)]
pub(super) struct TextRedactor<'a> {
    config: &'a Redact,
    /// How many strings the one that it reads lies in.
    nesting: usize,
}

impl<'a> TextRedactor<'a> {
    pub fn new(config: &'a Redact) -> Self {
        Self { config, nesting: 0 }
    }

    pub fn redacted(self, text: &str, rule: Rule) -> Cow<'_, str> {
        // That one of a Secret's values is empty is a fact about that value too.
        if rule == Rule::HideAll {
            return HIDDEN.into();
        }
        let hidden = merged(self.scalar(text, rule));
        if hidden.is_empty() {
            return text.into();
        }
        let mut shown = String::new();
        let mut at = 0;
        for span in hidden {
            shown.extend([slice(text, &(at..span.start)), HIDDEN]);
            at = span.end;
        }
        (shown + from(text, at)).into()
    }

    /// What to hide of a scalar that stands under `rule`. The spans may overlap.
    fn scalar(self, text: &str, rule: Rule) -> Vec<Span> {
        let start = match rule {
            _ if self.nesting > MAX_NESTING => 0,
            Rule::HideAll => 0,
            Rule::HideFrom(start) if !is_placeholder(from(text, start)) => start,
            Rule::HideIfLines if text.trim().contains('\n') => 0,
            Rule::HideIfRandom if looks_random(text) => 0,
            _ => return self.read(text),
        };
        Vec::from_iter(Some(start..text.len()))
    }

    fn read(self, text: &str) -> Vec<Span> {
        let inner = Self {
            nesting: self.nesting + 1,
            ..self
        };
        let mut found = Vec::new();
        formats::find(text, &mut found);
        urls::find(text, &mut found);
        encoded::find(
            text,
            |decoded| !inner.scalar(decoded, Rule::Read).is_empty(),
            &mut found,
        );
        if found.is_empty() && !self.may_name_credential(text) {
            return found;
        }
        let document = Document::parse(text);
        if let Some(document) = &document {
            let find_in_scalar = |value: &str, rule| inner.scalar(value, rule);
            embedded::find(text, document, self.config, &find_in_scalar, &mut found);
        }
        if document.is_none_or(|document| document.is_doubtful) {
            assignments::find(text, &self.config.names, &mut found);
            commands::find(text, &self.config.names, &mut found);
        }
        found
    }

    /// Most values have none of the words that the rules look for, and are spared the parsing.
    fn may_name_credential(self, text: &str) -> bool {
        static SIGNS: LazyLock<Words> =
            LazyLock::new(|| Words::exact(structure::SIGNS.iter().chain(assignments::SIGNS).copied()));
        names::may_be_in(text, &self.config.names)
            || commands::may_be_in(text)
            || SIGNS.are_in(text)
            || (!self.config.kinds.is_empty() && text.contains("kind"))
    }
}
