//! YAML or JSON in a string, as a tree that knows where each scalar stands in the text.
//!
//! An alias is never expanded, so the tree is no larger than the text.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle};

use super::search::{Span, slice};
use super::structure;

/// Of flow collections, and again of block collections. A walk over the tree recurses as deep.
const MAX_DEPTH: usize = 48;
/// It bounds the tree's memory, to about 20 MiB.
const MAX_NODES: usize = 200_000;
/// An alias repeats its scalar's text up to this length, which is enough for a kind or a name.
const MAX_ALIAS_TEXT: usize = 64;

pub(super) struct Document<'t> {
    /// One for each `---`.
    pub roots: Vec<Node<'t>>,
    /// Comments on lines that follow each other are one span.
    pub comments: Vec<Span>,
    /// It may be YAML only by accident, as is `curl -H 'Accept: x'`.
    pub is_doubtful: bool,
}

pub(super) struct Node<'t> {
    /// Zero if it has none.
    pub anchor: usize,
    pub content: NodeContent<'t>,
}

pub(super) enum NodeContent<'t> {
    /// The span leaves out the quotes.
    Scalar(Cow<'t, str>, Span),
    /// The anchor that it repeats, and that one's text if it is a short scalar.
    Alias(usize, Option<String>),
    List(Vec<Node<'t>>),
    /// Keys and values in turn.
    Map(Vec<Node<'t>>),
}

impl structure::Node for Node<'_> {
    fn field(&self, name: &str) -> Option<&Self> {
        let NodeContent::Map(children) = &self.content else {
            return None;
        };
        children
            .as_chunks()
            .0
            .iter()
            .find(|[key, _]| key.text() == Some(name))
            .map(|[_, value]| value)
    }

    fn text(&self) -> Option<&str> {
        match &self.content {
            NodeContent::Scalar(text, _) => Some(text),
            NodeContent::Alias(_, text) => text.as_deref(),
            NodeContent::List(_) | NodeContent::Map(_) => None,
        }
    }

    fn items(&self) -> &[Self] {
        if let NodeContent::List(items) = &self.content {
            items
        } else {
            &[]
        }
    }
}

impl<'t> Document<'t> {
    /// None unless the text is YAML within the limits, and has a map or a list in it.
    pub fn parse(text: &'t str) -> Option<Self> {
        let has_collection = text.contains(": ") || text.contains(":\n") || text.contains(":\r");
        if !has_collection && !text.trim_start().starts_with(['{', '[', '-']) {
            return None;
        }
        let mut options = Options::default();
        options.flow_nesting_limit = MAX_DEPTH;
        options.block_nesting_limit = MAX_DEPTH;
        // A chart's values have hundreds of lines of comments in a row, more than the parser allows by default.
        options.max_buffered_comment_events = MAX_NODES;
        let mut builder = DocumentBuilder {
            text,
            document: Self {
                roots: Vec::new(),
                comments: Vec::new(),
                is_doubtful: false,
            },
            open: Vec::new(),
            anchored: HashMap::new(),
            nodes: 0,
        };
        for event in Parser::new_from_str_with_options(text, options) {
            let (event, span) = event.ok()?;
            builder.take(event, span.byte_range()?)?;
        }
        let document = builder.document;
        let has_structure = document
            .roots
            .iter()
            .any(|root| !matches!(root.content, NodeContent::Scalar(..)));
        if has_structure { Some(document) } else { None }
    }
}

struct DocumentBuilder<'t> {
    text: &'t str,
    document: Document<'t>,
    /// The collections that have begun and not ended, outermost first.
    open: Vec<Node<'t>>,
    /// The texts of short scalars, by their anchors.
    anchored: HashMap<usize, String>,
    nodes: usize,
}

impl<'t> DocumentBuilder<'t> {
    /// None once there are too many nodes.
    fn take(&mut self, event: Event<'t>, span: Span) -> Option<()> {
        let node = match event {
            Event::SequenceStart(_, anchor, _) => {
                self.open.push(Node {
                    anchor,
                    content: NodeContent::List(Vec::new()),
                });
                return Some(());
            }
            Event::MappingStart(_, anchor, _) => {
                self.open.push(Node {
                    anchor,
                    content: NodeContent::Map(Vec::new()),
                });
                return Some(());
            }
            Event::Comment(..) => {
                self.comment(span);
                return Some(());
            }
            Event::SequenceEnd | Event::MappingEnd => self.open.pop()?,
            Event::Scalar(text, style, anchor, _) => self.scalar(text, style, anchor, span),
            Event::Alias(anchor) => Node {
                anchor: 0,
                content: NodeContent::Alias(anchor, self.anchored.get(&anchor).cloned()),
            },
            _ => return Some(()),
        };
        // A template's `{{ x }}` reads as a map whose key is a map.
        self.document.is_doubtful |=
            self.is_at_key() && matches!(node.content, NodeContent::Map(_) | NodeContent::List(_));
        match self.open.last_mut().map(|parent| &mut parent.content) {
            Some(NodeContent::List(children) | NodeContent::Map(children)) => children.push(node),
            _ => self.document.roots.push(node),
        }
        self.nodes += 1;
        if self.nodes <= MAX_NODES { Some(()) } else { None }
    }

    fn is_at_key(&self) -> bool {
        matches!(self.open.last(), Some(Node { content: NodeContent::Map(children), .. }) if children.len() % 2 == 0)
    }

    fn scalar(&mut self, text: Cow<'t, str>, style: ScalarStyle, anchor: usize, mut span: Span) -> Node<'t> {
        match style {
            ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted => span = span.start + 1..span.end.saturating_sub(1),
            ScalarStyle::Plain => {
                let is_sentence_as_key = self.is_at_key() && text.contains([' ', '=', '<']) && text != "<<";
                self.document.is_doubtful |= is_sentence_as_key || slice(self.text, &span).contains('\n');
            }
            _ => {}
        }
        if anchor != 0 && text.len() <= MAX_ALIAS_TEXT {
            self.anchored.insert(anchor, text.to_string());
        }
        Node {
            anchor,
            content: NodeContent::Scalar(text, span),
        }
    }

    fn comment(&mut self, span: Span) {
        match self.document.comments.last_mut() {
            Some(last) if slice(self.text, &(last.end..span.start)).trim().is_empty() => last.end = span.end,
            _ => self.document.comments.push(span),
        }
    }
}
