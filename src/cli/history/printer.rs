//! A run of entries as text, JSON or CSV.

use super::text;
use crate::argocd::Writer;
use crate::cli::output::{Format, print};
use crate::entry::{Action, Outcome, RawEntry, csv};

/// Prints entries as they come, so that a long export takes no memory.
pub(super) struct Printer {
    format: Format,
    full: bool,
    /// With `--follow` a JSON array could never be closed, so each entry is a line of its own.
    follow: bool,
    hides_bookkeeping: bool,
    printed: usize,
}

impl Printer {
    pub fn new(format: Format, full: bool, follow: bool) -> Self {
        Self {
            format,
            full,
            follow,
            hides_bookkeeping: format == Format::Text && !full,
            printed: 0,
        }
    }

    pub fn show_bookkeeping(&mut self) {
        self.hides_bookkeeping = false;
    }

    pub fn shows(&self, entry: &RawEntry) -> bool {
        !(self.hides_bookkeeping && is_bookkeeping(entry))
    }

    pub fn entry(&mut self, entry: &RawEntry) -> anyhow::Result<()> {
        if !self.shows(entry) {
            return Ok(());
        }
        let either = |first, later| if self.printed == 0 { first } else { later };
        let text = match self.format {
            Format::Text => text::entry(entry, self.full) + "\n",
            Format::Csv => [either(csv::HEADER, ""), &csv::full_rows(entry)].concat(),
            Format::Json if self.follow => serde_json::to_string(entry)? + "\n",
            Format::Json => [either("[\n", ",\n"), &serde_json::to_string(entry)?].concat(),
        };
        self.printed += 1;
        print(&text)
    }

    pub fn end(&self) -> anyhow::Result<()> {
        print(match (self.format, self.printed) {
            (Format::Text, 0) => "No entries match.\n",
            (Format::Csv, 0) => csv::HEADER,
            (Format::Json, 0) => "[]\n",
            (Format::Json, _) => "\n]\n",
            _ => "",
        })
    }
}

/// A seal, or Argo CD's controller setting and clearing an Application's `operation`. A person's sync is none.
fn is_bookkeeping(entry: &RawEntry) -> bool {
    let is_of_a_sync = entry.object.is_application()
        && entry.action == Action::Update
        && entry.writer == Some(Writer::ArgoCd)
        && entry.outcome != Outcome::Denied
        && entry.changes.iter().all(|change| change.path.is_under(&["operation"]));
    is_of_a_sync || entry.audit.seal.is_some()
}
