//! An entry, for a terminal.

use anstyle::Style;

use crate::cli::output::{BOLD, DIM, GREEN, RED, YELLOW};
use crate::entry::line_diff::{Diff, Line, Side};
use crate::entry::summary::{self, Tone};
use crate::entry::{FullEntry, JsonValue};
use crate::text::{clipped, counted, listed, printable};

const MAX_CHANGES: usize = 12;
const MAX_LINES: usize = 40;
const MAX_LINE_CHARS: usize = 200;

pub(super) fn entry(entry: &FullEntry<impl JsonValue>, full: bool) -> String {
    let limit = |usual: usize| if full { usize::MAX } else { usual };
    let diff = |diff: Diff| {
        diff.lines(limit(MAX_LINES))
            .map(|line| diff_line(&line, limit(MAX_LINE_CHARS)))
            .collect::<Vec<_>>()
    };
    let mut lines = vec![headline(entry)];
    let app = entry.app.as_ref().map(|app| format!("app {app}"));
    let details: Vec<_> = app.into_iter().chain(summary::circumstances(entry)).collect();
    if !details.is_empty() {
        lines.push(styled(DIM, &details.join(", ")));
    }
    if let Some(cause) = &entry.cascade.cause {
        lines.push(
            printable(&format!(
                "caused by #{} of {}",
                cause.id,
                summary::short_user(&cause.user)
            ))
            .into_owned(),
        );
    }
    if let Ok(count @ 1..) = entry.cascade.caused.try_into() {
        let objects = counted(count, "object");
        lines.push(format!(
            "{YELLOW}{objects} went with it{YELLOW:#}: driftgate history --cause {}",
            entry.id
        ));
    }
    if !entry.message.is_empty() {
        lines.push(printable(&entry.message).into_owned());
    }

    let changes = if full {
        entry.changes.iter().collect()
    } else {
        summary::changes(entry)
    };
    for change in changes.iter().take(limit(MAX_CHANGES)) {
        let note = if summary::is_undeclared(entry, change) {
            styled(DIM, "  (not in git)")
        } else {
            String::new()
        };
        lines.push(printable(&change.path.to_string()).into_owned() + &note);
        lines.extend(diff(Diff::of_change(change)));
    }
    if changes.len() > limit(MAX_CHANGES) {
        lines.push(styled(
            DIM,
            &format!("… {} more changes: see --full", changes.len() - MAX_CHANGES),
        ));
    }
    if entry.omitted > 0 {
        lines.push(styled(DIM, &format!("… {} more were not kept", entry.omitted)));
    }
    if let Some(object) = &entry.last_state {
        lines.extend(diff(Diff::of_removal(object)));
    }

    if full || changes.is_empty() {
        for owner in &entry.owners {
            for (verb, paths) in [("gained", &owner.gained), ("lost", &owner.lost)] {
                if !paths.is_empty() {
                    let paths = listed(paths, limit(MAX_LINE_CHARS));
                    lines.push(styled(DIM, &format!("{} {verb} {paths}", owner.manager)));
                }
            }
        }
    }
    lines.join("\n    ") + "\n"
}

fn styled(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

fn headline(entry: &FullEntry<impl JsonValue>) -> String {
    let what = [Some(entry.operation()), summary::object(entry)]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
    let mut parts = vec![styled(DIM, &format!("#{} {}", entry.id, summary::time(entry.time)))];
    parts.push(styled(BOLD, &what.join(" ")));
    parts.extend(summary::who(entry).map(|who| format!("by {}", styled(BOLD, &who))));
    parts.extend(
        summary::badges(entry, entry.drift_detail.kinds)
            .into_iter()
            .map(|(tone, word)| {
                let style = match tone {
                    Tone::Drift => YELLOW,
                    Tone::Denied => RED,
                    Tone::Quiet => DIM,
                };
                styled(style, &format!("[{word}]"))
            }),
    );
    parts.join(" ")
}

fn diff_line(line: &Line, width: usize) -> String {
    let style = match line.side {
        Side::Before => RED,
        Side::After => GREEN,
        Side::Both | Side::Skipped => DIM,
    };
    format!("  {style}{} {}{style:#}", line.side.sign(), clipped(&line.text, width))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::entry::{Entry, Outcome};
    use crate::testing::{ALICE, Case, config_map, synced};

    fn shown(user: &str, new: impl Fn(&mut Value)) -> String {
        let old = synced(config_map(&json!({"a": "one"})));
        let mut changed = old.clone();
        new(&mut changed);
        let recorded = Case::new().validate(user, &old, &changed).entries.remove(0);
        entry(
            &Entry {
                id: 7,
                outcome: Outcome::Stored,
                ..recorded
            }
            .into(),
            false,
        )
    }

    fn colourless(text: &str) -> String {
        anstream::adapter::strip_str(text).to_string()
    }

    #[test]
    fn an_edit_reads_as_a_diff() {
        let expected = "\
#7 1970-01-01 00:00:00Z update ConfigMap shop/settings by alice@example.com [drift]
    app argocd/shop
    data.a
      - one
      + two
    data.b  (not in git)
      + three
";
        assert_eq!(
            colourless(&shown(ALICE, |new| new["data"] = json!({"a": "two", "b": "three"}))),
            expected
        );
    }

    #[test]
    fn a_deletion_shows_the_last_state() {
        assert!(colourless(&shown(ALICE, |new| *new = Value::Null)).contains("- data:\n      -   a: one\n"));
    }

    #[test]
    fn nobodys_text_reaches_the_terminal_as_a_command() {
        let text = shown("eve\u{1b}[2J\n#8", |new| {
            new["data"]["\u{1b}[2J"] = "\u{1b}[2J\r\u{9b}".into();
        });
        assert!(
            !text.contains("\u{1b}[2J") && !text.contains(['\r', '\u{9b}']) && !text.contains("\n#8"),
            "{text:?}"
        );
    }
}
