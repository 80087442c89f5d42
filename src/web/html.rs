//! Markup that cannot be mixed up with text: only a literal in the source, through [`html!`], makes any.

use std::fmt::{self, Display};

use crate::text::printable;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Html(String);

/// Like `format!`, but each argument is escaped unless it is [`Html`] itself. Put attributes in double quotes.
macro_rules! html {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        // `concat!` turns off the capture of variables by name, which would skip the escaping.
        $crate::web::html::Html::from_template(format!(
            concat!($template) $(, $crate::web::html::Fragment::markup(&$argument))*
        ))
    };
}

pub(crate) use html;

impl Html {
    /// For [`html!`] alone.
    pub(super) fn from_template(markup: String) -> Self {
        Self(markup)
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

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(Self::into_string).collect())
    }
}

/// What [`html!`] takes as an argument.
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
        Escaped(self.to_string())
    }
}

struct Escaped(String);

impl Display for Escaped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, line) in self.0.split('\n').enumerate() {
            f.write_str(if index > 0 { "\n" } else { "" })?;
            printable(line).chars().try_for_each(|c| match c {
                '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
                _ => fmt::Write::write_char(f, c),
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_escaped_once_and_markup_never() {
        let inner = html!(r#"<b title="{}">{}</b>"#, "\"'", "<i>&\n\u{202e}");
        let expected = "<p><b title=\"&#34;&#39;\">&#60;i&#62;&#38;\n\\u{202e}</b> 7</p>";
        assert_eq!(html!("<p>{} {}</p>", inner, 7).into_string(), expected);
    }
}
