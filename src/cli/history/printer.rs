//! A run of entries as text, JSON or CSV.

use super::text;
use crate::cli::output::{Format, print};
use crate::entry::{RawEntry, csv};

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
        !(self.hides_bookkeeping && entry.is_bookkeeping())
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
