//! Printing. Colours reach only a terminal, and users' text never carries a control character there.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

pub use crate::text::printable as plain;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

pub(super) const NO_CSV: &str = "this command has no CSV: use -o json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

impl Format {
    /// Prints `value` as JSON, or as `text` renders it.
    pub fn print<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        match self {
            Self::Text => print(&text(value)),
            Self::Json => print(&(serde_json::to_string_pretty(value)? + "\n")),
            Self::Csv => anyhow::bail!(NO_CSV),
        }
    }
}

/// Writes to standard output. Unlike `println!`, it does not panic when the reader has gone.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = anstream::stdout().lock();
    out.write_all(text.as_bytes())?;
    Ok(out.flush()?)
}

/// A string without its quotes, and anything else as JSON.
pub fn shown(value: &Value) -> String {
    plain(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)).into_owned()
}

/// Aligned columns under a header, as kubectl prints them.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| plain(&cell).into_owned()));
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    aligned(&rows, 3)
        .map(|line| line.trim_end_matches(' ').to_owned() + "\n")
        .collect()
}

/// Each row as one line, with every cell padded to the width of its column and `gap` spaces between two.
pub(super) fn aligned<const N: usize>(rows: &[[String; N]], gap: usize) -> impl Iterator<Item = String> {
    let mut widths = [0; N];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    // Padded by hand, because `format!` panics on a width above 65,535.
    let padded = |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width - cell.chars().count());
    rows.iter().map(move |row| {
        row.iter()
            .zip(widths)
            .map(padded)
            .collect::<Vec<_>>()
            .join(&" ".repeat(gap))
    })
}

/// In a terminal, asks whether to go on. A script is not asked.
pub(super) fn confirm() -> anyhow::Result<()> {
    if !io::stdin().is_terminal() {
        return Ok(());
    }
    anstream::eprint!("Go on? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    anyhow::ensure!(
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"),
        "nothing was changed"
    );
    Ok(())
}

/// Says on standard error what went wrong without ending the command.
pub(super) fn warn(text: &str) {
    let _ = writeln!(anstream::stderr(), "{}", warning(text));
}

/// Says on standard error what belongs beside an answer, and not in it.
pub(super) fn note(text: &str) {
    let _ = writeln!(anstream::stderr(), "{DIM}{}{DIM:#}", plain(text));
}

/// It is drawn on standard error, and only if that is a terminal.
pub(super) fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

fn warning(text: &str) -> String {
    format!("warning: {}", plain(text))
}

/// Reports the error that ended a command. A reader that stopped reading, such as `head`, is none.
pub(super) fn failure(error: &anyhow::Error) -> ExitCode {
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    let lines: Vec<_> = format!("{error:#}")
        .lines()
        .map(|line| plain(line).into_owned())
        .collect();
    let _ = writeln!(anstream::stderr(), "{RED}error:{RED:#} {}", lines.join("\n"));
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_break_its_line_or_colour_the_terminal() {
        let text = table(["USER", "N"], [["a\n\u{1b}[2Jb".into(), "1".into()]]);
        assert_eq!(text, "USER            N\na\\n\\u{1b}[2Jb   1\n");
    }

    #[test]
    fn a_cell_may_be_of_any_length() {
        assert_eq!(table(["A", "B"], [["x".repeat(70_000), "1".into()]]).len(), 2 * 70_005);
    }

    #[test]
    fn a_warning_stays_on_its_line() {
        assert_eq!(warning("a\n\u{1b}[2J"), r"warning: a\n\u{1b}[2J");
    }
}
