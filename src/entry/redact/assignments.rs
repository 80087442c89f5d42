//! Credentials that follow their name, in a text of any format: INI, TOML, XML, SQL, a script, a broken YAML file.
//!
//! The text is read once, a name at a time. What stands around a credential's name says how far its value goes:
//!
//! | Form | Hidden |
//! |---|---|
//! | `password = "x"`, `tokens = [x]` | What the quotes or brackets hold |
//! | `password: x`, at the start of a line | The rest of the line, and the lines indented below it |
//! | `run PASSWORD=x y`, `a=1;Password=x;b=2`, `?token=x&a=1` | One word, or one item |
//! | `<password>x</password>` | The element's content |
//! | `name="password" value="x"` | The value |
//! | Anything else, such as `requirepass x` or `WITH PASSWORD 'x'` | The rest of the line |
//!
//! Reading goes on after whatever was measured, hidden or not. That keeps the time linear.

use super::extent::{self, is_blank};
use super::names::{self, Meaning, is_in_name};
use super::search::{Span, from, position_or_end, run_end, slice, until};
use super::values::{is_placeholder, looks_random};
use crate::config::Globs;

/// The longest first, since `=>` begins like `=`.
const SEPARATORS: [&str; 6] = ["=>", ":=", "?=", "+=", "=", ":"];
/// The words that count here without being a credential's name.
pub(super) const SIGNS: &[&str] = &["IDENTIFIED", "identified"];
/// As the names of variables these hold passwords, but as directives or commands they take something else.
const LOOKALIKE_DIRECTIVES: &[&str] = &[
    "proxy_pass",
    "fastcgi_pass",
    "uwsgi_pass",
    "grpc_pass",
    "ProxyPass",
    "sshpass",
];
/// How Terraform says `kind: Secret`.
const TERRAFORM_SECRET: &str = "kubernetes_secret";
/// How much of the value of a bare `key` is looked at.
const MAX_KEY_SAMPLE: usize = 128;

pub(super) fn find(text: &str, names: &Globs, found: &mut Vec<Span>) {
    let mut reader = AssignmentScanner {
        text,
        names,
        found,
        has_secret: has_secret_manifest(text) || text.contains(TERRAFORM_SECRET),
        last_closing_tag: text.rfind("</"),
        at: 0,
        line: Line::at(text, 0),
        previous: 0..0,
        previous_is_label: false,
        in_insert: false,
        pair: Pair::None,
    };
    while let Some(name) = reader.next_name() {
        reader.read(&name);
        reader.previous = name;
    }
}

/// Whether the text has `kind: Secret` in it, in any notation.
pub(super) fn has_secret_manifest(text: &str) -> bool {
    text.match_indices("Secret").any(|(start, word)| {
        let name = until(text, start).trim_end_matches([' ', '"', '\'', '\\', ':', '=']);
        name.ends_with("kind") && !from(text, start + word.len()).starts_with(is_in_name)
    })
}

struct Line {
    start: usize,
    indentation: usize,
    is_comment: bool,
    /// After the indentation, a list's dash and an opening quote.
    content: usize,
    /// Or else the first redirection.
    first_pipe: Option<usize>,
}

impl Line {
    fn at(text: &str, start: usize) -> Self {
        let line = slice(text, &(start..position_or_end(text, start, "\n")));
        let content = line.trim_start_matches([' ', '\t', '#', '-', '"', '\'']);
        let first_pipe = line.find('|').or_else(|| line.find(" >")).map(|column| start + column);
        let is_comment = line.trim_start().starts_with('#');
        Self {
            start,
            is_comment,
            indentation: extent::indentation(line),
            content: start + line.len() - content.len(),
            first_pipe,
        }
    }

    fn begins_with(&self, name: &Span) -> bool {
        name.start <= self.content
    }
}

/// How much has been read of a pair such as `name: DB_PASSWORD` and `value: x`, which may come in either order.
enum Pair {
    None,
    NamedCredential,
    /// Where the word `value` stands.
    Value(Span),
}

struct AssignmentScanner<'a> {
    text: &'a str,
    names: &'a Globs,
    found: &'a mut Vec<Span>,
    has_secret: bool,
    last_closing_tag: Option<usize>,
    at: usize,
    line: Line,
    /// The name before the one that is being read.
    previous: Span,
    previous_is_label: bool,
    /// SQL's `INSERT` has begun, whose values come long after the names of their columns.
    in_insert: bool,
    pair: Pair,
}

impl AssignmentScanner<'_> {
    fn next_name(&mut self) -> Option<Span> {
        let start = run_end(self.text, self.at, |c| !is_in_name(c));
        let passed = self.previous.end..start;
        if let Some(newline) = slice(self.text, &passed).rfind('\n') {
            self.line = Line::at(self.text, passed.start + newline + 1);
        }
        self.at = run_end(self.text, start, is_in_name);
        if start < self.at { Some(start..self.at) } else { None }
    }

    fn read(&mut self, name: &Span) {
        let meaning = self.meaning(name);
        let is_label = self.is_label(name);
        self.previous_is_label = is_label;
        self.in_insert |= slice(self.text, name).eq_ignore_ascii_case("insert");
        if is_label {
            self.name_pair(name, meaning);
        }
        self.hide_piped_input(name, meaning);
        if meaning == Meaning::Key && self.holds_key(name) {
            return self.hide_assigned(name, Meaning::Ambiguous);
        }
        if !meaning.is_credential() {
            return;
        }
        if let Some(tag) = self.opening_tag(name) {
            self.hide_element(&tag, meaning);
        } else if value_start(self.text, name).is_some() {
            self.hide_assigned(name, meaning);
        } else if !is_label {
            self.hide_what_follows(name, meaning);
        }
    }

    /// Some words mean a credential only because of what else the text says.
    fn meaning(&mut self, name: &Span) -> Meaning {
        let word = slice(self.text, name);
        let is_defined = || value_start(self.text, name).is_some() || until(self.text, name.start).ends_with('<');
        match last_segment(word) {
            "data" | "patch" if self.has_secret && is_defined() => Meaning::Credential,
            "value" | "Value" | "string" if is_defined() => {
                match std::mem::replace(&mut self.pair, Pair::Value(name.clone())) {
                    Pair::NamedCredential => Meaning::Credential,
                    _ => names::meaning(word, self.names),
                }
            }
            // `API key: x`
            "key" | "Key" if self.between_names(name) == " " && is_defined() => {
                let both = names::meaning(slice(self.text, &(self.previous.start..name.end)), self.names);
                if both == Meaning::Credential {
                    both
                } else {
                    Meaning::Key
                }
            }
            // SQL's `IDENTIFIED BY 'x'`.
            "IDENTIFIED" => Meaning::Credential,
            "identified"
                if [" by ", " with "]
                    .iter()
                    .any(|it| from(self.text, name.end).starts_with(it)) =>
            {
                Meaning::Credential
            }
            _ => names::meaning(word.trim_start_matches('-'), self.names),
        }
    }

    fn between_names(&self, name: &Span) -> &str {
        slice(self.text, &(self.previous.end..name.start))
    }

    /// The name with its XML namespace, if it opens an element.
    fn opening_tag(&self, name: &Span) -> Option<Span> {
        let start = if self.between_names(name) == ":" {
            self.previous.start
        } else {
            name.start
        };
        if until(self.text, start).ends_with('<') {
            Some(start..name.end)
        } else {
            None
        }
    }

    /// Whether this word is the value of `name`, `key` or `kind`, and so only says what something is called.
    fn is_label(&self, name: &Span) -> bool {
        let between = self.between_names(name);
        // `name="jdbc/password"`
        if self.previous_is_label && between == "/" {
            return true;
        }
        matches!(
            last_segment(slice(self.text, &self.previous)),
            "name" | "Name" | "key" | "Key" | "kind"
        ) && between.contains([':', '=', '>'])
            && between.chars().all(|c| " \"'\\:=>".contains(c))
    }

    fn name_pair(&mut self, label: &Span, meaning: Meaning) {
        let is_credential = meaning.is_credential() && slice(self.text, &self.previous) != "kind";
        let next = if is_credential {
            Pair::NamedCredential
        } else {
            Pair::None
        };
        let earlier = std::mem::replace(&mut self.pair, next);
        if !is_credential {
            return;
        }
        if let Pair::Value(value) = earlier {
            let between = slice(self.text, &(value.end..label.start));
            let is_same_item = !between.contains(['<', '{']) && !between.contains("- ");
            if is_same_item {
                let start = value_start(self.text, &value).unwrap_or(value.end);
                self.hide(start..self.previous.start);
            }
        }
        // `<entry key="password">x</entry>`
        if ["\">", "'>"]
            .iter()
            .any(|end| from(self.text, label.end).starts_with(end))
        {
            let start = label.end + 2;
            self.hide(start..position_or_end(self.text, start, "<"));
        }
    }

    /// In `echo x | docker login --password-stdin` and `echo x > /run/token`, the credential comes before its name.
    fn hide_piped_input(&mut self, name: &Span, meaning: Meaning) {
        let word = slice(self.text, name);
        let reads_input = meaning != Meaning::Ordinary && (word.ends_with("stdin") || word.ends_with("passwd"));
        let is_echoed = meaning.is_credential() && from(self.text, self.line.content).starts_with("echo ");
        if (reads_input || is_echoed)
            && let Some(pipe) = self.line.first_pipe.take_if(|pipe| *pipe < name.start)
        {
            self.hide(self.line.content..pipe);
        }
    }

    /// Whether a bare `key` is a URL's parameter, or has a value that looks like a key.
    fn holds_key(&self, name: &Span) -> bool {
        let Some(start) = value_start(self.text, name) else {
            return false;
        };
        let sample = slice(
            self.text,
            &(start..self.text.floor_char_boundary(start + MAX_KEY_SAMPLE)),
        );
        let value = sample
            .trim_start_matches([' ', '"', '\''])
            .split([' ', '\n', '"', '\''])
            .next()
            .unwrap_or_default();
        until(self.text, name.start).ends_with(['?', '&']) || looks_random(value)
    }

    fn hide_element(&mut self, name: &Span, meaning: Meaning) {
        let tag_end = position_or_end(self.text, name.end, ">");
        if until(self.text, tag_end).ends_with('/') {
            return self.hide(name.end..tag_end - 1);
        }
        // With no closing tag after it, this is a placeholder in a comment: `--password <password>`.
        if self.last_closing_tag.is_none_or(|closing| closing < tag_end) {
            return self.hide(name.end + 1..extent::line(self.text, tag_end));
        }
        let content = from(self.text, tag_end + 1).trim_start();
        let has_children = content.starts_with('<') && !content.starts_with("<![CDATA[");
        if meaning == Meaning::Ambiguous && has_children && tag_end == name.end {
            return;
        }
        let start = if tag_end == name.end { tag_end + 1 } else { name.end };
        self.hide(start..position_or_end(self.text, tag_end, &format!("</{}", slice(self.text, name))));
    }

    /// The value after `name =` or `name:`.
    fn hide_assigned(&mut self, name: &Span, meaning: Meaning) {
        let text = self.text;
        let Some(after_separator) = value_start(text, name) else {
            return;
        };
        let start = run_end(text, after_separator, is_blank);
        let value = from(text, start);
        // An image, a host with its port, or an ARN: `example.com/token-service:2`.
        let may_be_address = meaning == Meaning::Probable || until(text, name.start).ends_with(['/', ':', '@']);
        if may_be_address && slice(text, &(name.end..start)) == ":" {
            return;
        }
        let opens_yaml_map = value.starts_with(['\n', '\r']) && !value.trim_start().starts_with("- ");
        if meaning == Meaning::Ambiguous && (value.starts_with('{') || opens_yaml_map) {
            return;
        }
        let Some(inside) = extent::quoted(text, start) else {
            return self.hide(start..self.end_of_unquoted(name, start));
        };
        // A shell joins `'a'b` into one word.
        let after = run_end(text, inside.end, |c| "\"'`\\".contains(c));
        let goes_on = from(text, after).starts_with(|c: char| !c.is_whitespace() && !",;)]}/>&|".contains(c));
        self.hide(if goes_on {
            start..extent::shell_word(text, start).max(after)
        } else {
            inside
        });
    }

    /// Where the value at `start` ends, going by what stands before its name.
    fn end_of_unquoted(&self, name: &Span, start: usize) -> usize {
        let text = self.text;
        let before = until(text, name.start);
        let separator = slice(text, &(name.end..start));
        let is_first = self.line.begins_with(name);
        let column = if is_first {
            before
                .trim_end_matches(['"', '\''])
                .len()
                .saturating_sub(self.line.start)
        } else {
            self.line.indentation
        };
        if is_end_of_header(from(text, start)) {
            return extent::block(text, extent::line(text, start), column, self.line.is_comment);
        }
        let group_end = extent::group(text, start);
        let is_in_string = before.ends_with(['"', '\'']) && !separator.contains(['"', '\'']);
        if before.ends_with('"') && group_end > start {
            // JSON's map or list.
            group_end
        } else if is_in_string && separator.starts_with(':') && !is_first {
            // `curl -H "Authorization: Basic x" URL`
            extent::quoted(text, name.start - 1)
                .map_or(text.len(), |inside| inside.end)
                .max(group_end)
        } else if before.ends_with(['?', '&']) || before.ends_with("&amp;") {
            extent::list_item(text, group_end, '&')
        } else if before.trim_end_matches(' ').ends_with(';') {
            extent::list_item(text, group_end, ';')
        } else if is_first && separator == "=" && may_begin_command(slice(text, name)) {
            // A whole argument, or a line of an env file, may have spaces in it. But a flag is no part of either.
            let word_end = extent::shell_word(text, group_end);
            position_or_end(until(text, position_or_end(text, word_end, "\n")), word_end, " -")
        } else if is_first {
            extent::continuation(text, extent::line(text, group_end), column)
        } else if separator == "=" {
            extent::shell_word(text, group_end)
        } else {
            extent::line(text, group_end)
        }
    }

    /// After a name without `=` or `:`. Nothing says where a value would end, so the rest of the line goes.
    fn hide_what_follows(&mut self, name: &Span, meaning: Meaning) {
        let text = self.text;
        if meaning == Meaning::Credential && self.is_section_header(name) {
            return self.hide(name.end + 1..position_or_end(text, name.end, "\n["));
        }
        let is_quoted = until(text, name.start).ends_with(['"', '\'']);
        let start = run_end(text, name.end, |c| {
            is_blank(c) || c == ',' || (is_quoted && matches!(c, '"' | '\''))
        });
        if !self.may_have_value(name, meaning, from(text, start)) {
            return;
        }
        if std::mem::take(&mut self.in_insert) {
            return self.hide(start..position_or_end(text, start, ";\n"));
        }
        let next = run_end(text, start, |c| !c.is_alphanumeric() && !"\n{([".contains(c));
        if next < text.len() && !from(text, next).starts_with('\n') {
            self.hide(start..extent::line(text, extent::group(text, start)));
        } else if from(text, next).trim_start().starts_with('\'') {
            // SQL may break its line between `PASSWORD` and the string.
            let string = run_end(text, next, char::is_whitespace);
            self.hide(string..extent::line(text, string));
        }
    }

    /// As `[credentials]` is, in INI and TOML.
    fn is_section_header(&self, name: &Span) -> bool {
        let after = from(self.text, name.end);
        slice(self.text, &(self.line.content..name.start)) == "["
            && (after.starts_with("]\n") || after.starts_with("]\r"))
    }

    /// Whether `rest` may be the value of a name that has no `=` or `:` after it.
    fn may_have_value(&self, name: &Span, meaning: Meaning, rest: &str) -> bool {
        let before = until(self.text, name.start);
        let word = slice(self.text, name);
        let after = from(self.text, name.end);
        let previous = slice(self.text, &self.previous);

        let is_path = before.ends_with(['/', '@']) || after.starts_with(['/', '@']);
        let is_value = before.ends_with(['=', ':']);
        // nginx defines one with `set $token x`.
        let is_variable = ["$", "${", "$(", "%"].iter().any(|sign| before.ends_with(sign)) && previous != "set";
        let is_helm_value = word.starts_with(".Values.") && !after.starts_with(" | default");
        // A flag takes one word, which `commands` finds.
        let is_flag = word.starts_with('-');
        if is_path || is_value || is_variable || is_helm_value || is_flag || LOOKALIKE_DIRECTIVES.contains(&word) {
            return false;
        }
        // In Kubernetes this word is mostly the kind: `kubectl get secret db`, "the Secret must exist".
        let is_kind = matches!(word, "secret" | "secrets" | "Secret" | "Secrets")
            && !matches!(previous, "create" | "patch")
            && !rest.starts_with("is ");
        match meaning {
            Meaning::Credential if is_kind => self.is_directive(name, rest),
            Meaning::Credential => true,
            Meaning::Ambiguous => !rest.starts_with('{') && self.is_directive(name, rest),
            _ => false,
        }
    }

    /// Whether a word that is common in sentences, as in "the auth server", stands as a setting's name does.
    fn is_directive(&self, name: &Span, rest: &str) -> bool {
        if !from(self.text, name.end).starts_with([' ', '\t', ',']) {
            return false;
        }
        let word = slice(self.text, name);
        let begins_statement = self.line.begins_with(name) && !self.line.is_comment;
        let is_identifier = word.contains(['_', '-']) || !word.contains(|c: char| c.is_ascii_lowercase());
        // HAProxy's `stats auth user:password`.
        let is_before_login = rest.trim_start_matches(is_in_name).starts_with(':');
        begins_statement || is_identifier || is_before_login || extent::opening_quote(rest).is_some()
    }

    /// Hides the span without the space around it, and goes on after it.
    fn hide(&mut self, span: Span) {
        self.at = self.at.max(span.end);
        let value = slice(self.text, &span).trim_start();
        let start = span.end - value.len();
        let value = value.trim_end();
        let unquoted = value.trim_end_matches([';', ',']).trim_matches(['"', '\'']);
        if !is_placeholder(unquoted) {
            self.found.push(start..start + value.len());
        }
    }
}

/// As `--password=x` and `PGPASSWORD=x psql` do.
fn may_begin_command(name: &str) -> bool {
    name.starts_with('-') || !name.contains(|c: char| c.is_ascii_lowercase())
}

/// Of `env[0].name`, only `.name` is one name, and what counts is `name`.
fn last_segment(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// Just after the `=` or `:` that follows the name, which may stand in quotes or brackets: `config["password"] =`.
fn value_start(text: &str, name: &Span) -> Option<usize> {
    let rest = from(text, name.end)
        .trim_start_matches(['"', '\'', '\\', ']', '`'])
        .trim_start_matches(is_blank);
    let value = SEPARATORS.iter().find_map(|separator| rest.strip_prefix(separator))?;
    let is_scheme = rest.starts_with("://");
    if is_scheme {
        None
    } else {
        Some(text.len() - value.len())
    }
}

/// Whether the value is on the lines below: this one has nothing more than YAML's `|`, `>-`, an anchor or a comment.
fn is_end_of_header(value: &str) -> bool {
    let rest = match value.strip_prefix('&') {
        Some(anchor) => anchor.trim_start_matches(is_in_name).trim_start_matches(is_blank),
        None => value,
    };
    let rest = match rest.strip_prefix(['|', '>']) {
        Some(options) => options.trim_start_matches(|c: char| c.is_ascii_digit() || "+- \t".contains(c)),
        None => rest,
    };
    rest.is_empty() || rest.starts_with(['\n', '\r']) || rest.starts_with("# ")
}
