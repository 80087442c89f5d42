//! Applies the rules for maps and lists to YAML or JSON inside a string, and finds the bytes that they hide.

use std::collections::HashSet;

use super::assignments::{self, has_secret_manifest};
use super::commands;
use super::search::{Span, merged, slice, until};
use super::structure::{Context, Node as _, Rule, Siblings};
use super::yaml::{Document, Node, NodeContent};
use crate::config::Redact;

/// Finds what to hide of one of the document's strings, which stands under this rule.
type FindInScalar<'a> = &'a dyn Fn(&str, Rule) -> Vec<Span>;

pub(super) fn find(
    text: &str,
    document: &Document,
    config: &Redact,
    find_in_scalar: FindInScalar,
    found: &mut Vec<Span>,
) {
    let mut walk = DocumentWalk {
        text,
        config,
        find_in_scalar,
        found,
        hidden_anchors: HashSet::new(),
    };
    for root in document.roots.iter().rev() {
        walk.node(root, Context::default());
    }
    walk.comments(&document.comments);
}

/// It goes from the end of the text to the start. So it meets `password: *a` before the `&a` that holds the value.
struct DocumentWalk<'a> {
    text: &'a str,
    config: &'a Redact,
    find_in_scalar: FindInScalar<'a>,
    found: &'a mut Vec<Span>,
    hidden_anchors: HashSet<usize>,
}

impl DocumentWalk<'_> {
    fn node(&mut self, node: &Node, context: Context) {
        let context = if self.hidden_anchors.contains(&node.anchor) {
            Context::HIDDEN
        } else {
            context
        };
        let config = self.config;
        match &node.content {
            NodeContent::Scalar(value, span) => self.scalar(value, span, context.rule),
            NodeContent::Alias(anchor, _) => {
                if context.rule >= Rule::HideFrom(0) {
                    self.hidden_anchors.insert(*anchor);
                }
            }
            NodeContent::List(items) => {
                for (item, context) in items.iter().zip(context.items(items, config)).rev() {
                    self.node(item, context);
                }
            }
            NodeContent::Map(children) => {
                let siblings = Siblings::of(node, context, config);
                for [key, value] in children.as_chunks().0.iter().rev() {
                    self.node(value, context.field(key.text().unwrap_or_default(), &siblings, config));
                    self.node(key, Context::default());
                }
            }
        }
    }

    fn scalar(&mut self, value: &str, span: &Span, rule: Rule) {
        let hidden = merged((self.find_in_scalar)(value, rule));
        if hidden.is_empty() {
            return;
        }
        let source = slice(self.text, span);
        // Where escapes make the two differ, the whole scalar goes.
        let in_source = in_source(value, &hidden, source)
            .unwrap_or_else(|| Vec::from_iter(Some(source.len() - source.trim_start().len()..source.trim_end().len())));
        self.found.extend(
            in_source
                .into_iter()
                .map(|it| span.start + it.start..span.start + it.end),
        );
    }

    /// People keep an old password in a comment: beside the new one, or in lines that they have commented out.
    fn comments(&mut self, comments: &[Span]) {
        let hidden_ends: HashSet<_> = self.found.iter().map(|span| span.end).collect();
        let has_secret = !comments.is_empty() && has_secret_manifest(self.text);
        for span in comments {
            let comment = slice(self.text, span);
            let follows_hidden =
                hidden_ends.contains(&until(self.text, span.start).trim_end_matches([' ', '"', '\'']).len());
            if has_secret && comment.contains(':') {
                self.found.push(span.start + 1..span.end);
                continue;
            }
            if follows_hidden {
                self.found
                    .push(span.start + 1..span.start + comment.lines().next().map_or(0, str::len));
            }
            let mut inside = Vec::new();
            assignments::find(comment, &self.config.names, &mut inside);
            commands::find(comment, &self.config.names, &mut inside);
            self.found
                .extend(inside.into_iter().map(|it| span.start + it.start..span.start + it.end));
        }
    }
}

/// Where the `spans` of a scalar's value stand in its source. None unless the two differ only in white space, as they
/// do when the source is indented or folded.
fn in_source(value: &str, spans: &[Span], source: &str) -> Option<Vec<Span>> {
    fn visible(text: &str) -> impl Iterator<Item = (usize, u8)> {
        text.bytes().enumerate().filter(|(_, byte)| !byte.is_ascii_whitespace())
    }
    if !visible(value)
        .map(|(_, byte)| byte)
        .eq(visible(source).map(|(_, byte)| byte))
    {
        return None;
    }
    let mut places = visible(value)
        .zip(visible(source))
        .map(|((at, _), (place, _))| (at, place))
        .peekable();
    let mut found = Vec::new();
    for span in spans {
        let mut placed: Option<Span> = None;
        while let Some((at, place)) = places.next_if(|(at, _)| *at < span.end) {
            if at >= span.start {
                placed.get_or_insert(place..place).end = place + 1;
            }
        }
        found.extend(placed);
    }
    Some(found)
}
