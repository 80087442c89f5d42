//! Puts other people's text into maud's markup.

use std::fmt::{Display, Write as _};

use maud::{Markup, PreEscaped, Render};

use crate::text::printable;

/// Text that is not a literal of this program. Every such text goes into `html!` in this wrapper.
///
/// maud alone would escape markup, but pass on control characters and marks of direction, with which a line can be made
/// to read as another. This spells them out, and keeps line breaks.
pub(crate) struct Text<T>(pub T);

impl<T: Display> Render for Text<T> {
    fn render_to(&self, buffer: &mut String) {
        for (index, line) in self.0.to_string().split('\n').enumerate() {
            if index > 0 {
                buffer.push('\n');
            }
            for c in printable(line).chars() {
                if matches!(c, '&' | '<' | '>' | '"' | '\'') {
                    let _ = write!(buffer, "&#{};", u32::from(c));
                } else {
                    buffer.push(c);
                }
            }
        }
    }
}

/// Marks where streamed entries go, since maud cannot leave an element open. No text can imitate it: `<` is escaped.
pub(super) const ENTRIES: PreEscaped<&str> = PreEscaped("<!--entries-->");

/// What comes before [`ENTRIES`], and what comes after.
pub(super) fn split_at_entries(markup: Markup) -> (String, String) {
    let mut head = markup.into_string();
    let Some((before, after)) = head.rsplit_once(ENTRIES.0) else {
        return (head, String::new());
    };
    let tail = after.to_owned();
    head.truncate(before.len());
    (head, tail)
}

/// Finished markup, as the released library hands it out. The page itself works with maud's [`Markup`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Html(String);

impl Html {
    pub(super) fn new(markup: Markup) -> Self {
        Self(markup.into_string())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_string(self) -> String {
        self.0
    }

    /// Nothing, unless `condition` holds.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }
}

impl Render for Html {
    fn render_to(&self, buffer: &mut String) {
        buffer.push_str(&self.0);
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(Self::into_string).collect())
    }
}

/// A value as markup: [`Html`] as it is, and anything else escaped. Only users of the released library need it.
pub trait Fragment {
    fn markup(&self) -> impl Display;
}

impl Fragment for Html {
    fn markup(&self) -> impl Display {
        &self.0
    }
}

impl<T: Display> Fragment for T {
    fn markup(&self) -> impl Display {
        Text(self).render().into_string()
    }
}

#[cfg(test)]
mod tests {
    use maud::html;

    use super::*;

    #[test]
    fn text_is_escaped_once_and_markup_never() {
        let inner = html! { b title=(Text("\"'")) { (Text("<i>&\n\u{202e}")) } };
        let expected = "<p><b title=\"&#34;&#39;\">&#60;i&#62;&#38;\n\\u{202e}</b> 7</p>";
        assert_eq!(html! { p { (inner) " " (7) } }.into_string(), expected);
    }

    #[test]
    fn text_cannot_move_the_entries() {
        let (head, tail) = split_at_entries(html! { ol { (ENTRIES) } (Text(ENTRIES.0)) });
        assert_eq!(head, "<ol>");
        assert_eq!(tail, "</ol>&#60;!--entries--&#62;");
    }
}
