//! Prints a report as it is read, in any of its formats.

use std::io::{self, IsTerminal};

use indicatif::ProgressBar;
use jiff::Timestamp;
use maud::{DOCTYPE, PreEscaped, html};
use serde::Serialize;

use super::row::Row;
use crate::cli::output::{self, BOLD, DIM, Format, plain};
use crate::cli::verify;
use crate::entry::{csv::inert, summary};
use crate::seal::chain::Verification;
use crate::web::html::Text;

const CSV_HEADER: &str = "section,id,time,until,duration_seconds,user,app,object,what,result\n";
const COLUMNS: [&str; 5] = ["When", "Who", "Where", "What", "Result"];
const PRINTED_AT_ONCE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Csv,
    /// One file, for a browser or a printer
    Html,
}

impl From<Format> for ReportFormat {
    fn from(format: Format) -> Self {
        match format {
            Format::Text => Self::Text,
            Format::Json => Self::Json,
            Format::Csv => Self::Csv,
        }
    }
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heading<'a> {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub project: Option<&'a str>,
    pub made: Timestamp,
    /// The time of the ledger's oldest entry.
    pub oldest: Option<Timestamp>,
    pub more_gaps: bool,
    pub verify: &'a Verification,
}

impl Heading<'_> {
    fn title(&self) -> String {
        let [since, until] = [self.since, self.until].map(|time| time.map_or_else(|| "any time".into(), summary::time));
        let scope = self
            .project
            .map_or_else(|| "all projects".into(), |project| format!("project {project}"));
        format!("driftgate report on {scope}, from {since} to {until}")
    }

    fn sentences(&self) -> Vec<String> {
        let mut sentences = vec![format!("Made at {}.", summary::time(self.made))];
        sentences.push(match self.oldest {
            Some(oldest) if Some(oldest) > self.since => {
                format!(
                    "The ledger begins only at {}, so the time before that is not covered.",
                    summary::time(oldest)
                )
            }
            Some(oldest) => format!("The ledger begins at {}.", summary::time(oldest)),
            None => "The ledger is empty.".into(),
        });
        if self.more_gaps {
            sentences.push("There are more gaps than are listed: see `driftgate history --operation gap`.".into());
        }
        sentences.extend(verify::sentences(self.verify));
        sentences
    }
}

pub struct Writer {
    format: ReportFormat,
    buffer: String,
    /// The JSON key of the open section.
    section: Option<&'static str>,
    items: usize,
    entries_of_item: usize,
    progress: ProgressBar,
}

/// A JSON object, left open for more members.
fn unclosed(value: &impl Serialize) -> anyhow::Result<String> {
    let mut json = serde_json::to_string(value)?;
    json.pop();
    Ok(json)
}

impl Writer {
    pub fn start(format: ReportFormat, heading: &Heading) -> anyhow::Result<Self> {
        let title = heading.title();
        let sentences = heading.sentences();
        let buffer = match format {
            ReportFormat::Json => unclosed(heading)?,
            ReportFormat::Text => {
                let lines: String = sentences.iter().map(|sentence| plain(sentence) + "\n").collect();
                format!("{BOLD}{}{BOLD:#}\n{lines}", plain(&title))
            }
            ReportFormat::Csv => {
                let row = |what: &String| {
                    csv_line(
                        "report",
                        &Row {
                            time: heading.made,
                            what: what.clone(),
                            ..Row::default()
                        },
                    )
                };
                CSV_HEADER.to_owned()
                    + &[title]
                        .iter()
                        .chain(&sentences)
                        .map(row)
                        .collect::<anyhow::Result<String>>()?
            }
            // HTML lets the tags of the head and the body be left out.
            ReportFormat::Html => html! {
                (DOCTYPE)
                (PreEscaped(r#"<html lang="en">"#))
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width";
                title { (Text(&title)) }
                style { (PreEscaped(include_str!("report.css"))) }
                h1 { (Text(&title)) }
                ul class=(if heading.verify.intact { "intact" } else { "broken" }) {
                    @for sentence in &sentences { li { (Text(sentence)) } }
                }
            }
            .into_string(),
        };
        Ok(Self {
            format,
            buffer,
            section: None,
            items: 0,
            entries_of_item: 0,
            progress: output::progress("{spinner} {msg}: {human_pos} read"),
        })
    }

    pub fn count_read(&self, count: usize) {
        self.progress.inc(count as u64);
    }

    pub fn section(&mut self, key: &'static str, title: &'static str) -> anyhow::Result<()> {
        self.close_section();
        self.section = Some(key);
        self.items = 0;
        self.progress.set_message(title);
        self.progress.set_position(0);
        self.write(&match self.format {
            ReportFormat::Json => format!(",\n\"{key}\":["),
            ReportFormat::Text => format!("\n{BOLD}{title}{BOLD:#}\n"),
            ReportFormat::Csv => String::new(),
            ReportFormat::Html => format!("\n<h2>{title}</h2>"),
        })
    }

    fn close_section(&mut self) {
        if self.section.is_some() {
            self.buffer += match (self.format, self.items) {
                (ReportFormat::Json, _) => "]",
                (ReportFormat::Text, 0) => "  None.\n",
                (ReportFormat::Html, 0) => "<p>None.</p>",
                (ReportFormat::Html, _) => "</table>",
                (ReportFormat::Text | ReportFormat::Csv, _) => "",
            };
        }
    }

    pub fn item(&mut self, value: &impl Serialize, row: &Row) -> anyhow::Result<()> {
        self.start_item(row, || Ok(serde_json::to_string(value)?))
    }

    /// An item that has entries under it.
    pub fn open_item(&mut self, value: &impl Serialize, row: &Row) -> anyhow::Result<()> {
        self.entries_of_item = 0;
        self.start_item(row, || Ok(unclosed(value)? + r#","entries":["#))
    }

    fn start_item(&mut self, row: &Row, json: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<()> {
        let is_first = self.items == 0;
        self.items += 1;
        self.write(&match self.format {
            ReportFormat::Json => [if is_first { "\n" } else { ",\n" }, &json()?].concat(),
            ReportFormat::Text => text_lines(row, "  "),
            ReportFormat::Csv => csv_line(self.section.unwrap_or_default(), row)?,
            ReportFormat::Html if is_first => {
                let head = html! { thead { tr { @for column in COLUMNS { th { (column) } } } } };
                format!("<table>{}{}", head.into_string(), html_row(row, "item"))
            }
            ReportFormat::Html => html_row(row, "item"),
        })
    }

    pub fn entry_of_item(&mut self, value: &impl Serialize, row: &Row) -> anyhow::Result<()> {
        let separator = if self.entries_of_item == 0 { "\n" } else { ",\n" };
        self.entries_of_item += 1;
        self.write(&match self.format {
            ReportFormat::Json => [separator, &serde_json::to_string(value)?].concat(),
            ReportFormat::Text => text_lines(row, "      "),
            ReportFormat::Csv => csv_line(&format!("{}.entries", self.section.unwrap_or_default()), row)?,
            ReportFormat::Html => html_row(row, "under"),
        })
    }

    pub fn close_item(&mut self) -> anyhow::Result<()> {
        self.write(match (self.format, self.entries_of_item) {
            (ReportFormat::Json, _) => "]}",
            (ReportFormat::Text, 0) => "      No change by hand was recorded under it.\n",
            (ReportFormat::Html, 0) => {
                r#"<tr class="under"><td colspan="5">No change by hand was recorded under it.</td></tr>"#
            }
            _ => "",
        })
    }

    /// A report that lacks its last line was broken off.
    pub fn finish(mut self) -> anyhow::Result<()> {
        self.close_section();
        self.progress.finish_and_clear();
        self.buffer += match self.format {
            ReportFormat::Json => "}\n",
            ReportFormat::Text => "\nEnd of the report.\n",
            ReportFormat::Csv => "",
            ReportFormat::Html => "\n<p>End of the report.</p>\n",
        };
        output::print(&self.buffer)
    }

    fn write(&mut self, text: &str) -> anyhow::Result<()> {
        self.buffer += text;
        if self.buffer.len() < PRINTED_AT_ONCE {
            return Ok(());
        }
        // Whole lines only, so that the progress is not drawn over the start of one.
        let end = self.buffer.rfind('\n').map_or(self.buffer.len(), |newline| newline + 1);
        let lines: String = self.buffer.drain(..end).collect();
        if io::stdout().is_terminal() {
            self.progress.suspend(|| output::print(&lines))
        } else {
            output::print(&lines)
        }
    }
}

fn lasting(row: &Row) -> Option<String> {
    let so_far = if row.until.is_none() { " so far" } else { "" };
    row.duration.map(|duration| format!("for {duration:#}{so_far}"))
}

fn text_lines(row: &Row, indent: &str) -> String {
    let labelled = |label: &str, text: &str| Some(format!("{label}{}", plain(text))).filter(|_| !text.is_empty());
    let id = row.id.map(|id| format!("#{id} ")).unwrap_or_default();
    let headline = [
        Some(format!("{DIM}{id}{}{DIM:#}", summary::time(row.time))),
        lasting(row),
        labelled("by ", &row.user),
        labelled("app ", &row.app),
        labelled("", &row.object),
    ];
    let headline: Vec<_> = headline.into_iter().flatten().collect();
    let result = labelled(" — ", &row.result).unwrap_or_default();
    format!(
        "{indent}{}\n{indent}  {}{result}\n",
        headline.join("  "),
        plain(&row.what)
    )
}

fn html_row(row: &Row, class: &'static str) -> String {
    let markup = html! {
        tr class=(class) {
            td {
                (summary::time(row.time))
                small { @if let Some(id) = row.id { "#" (id) " " } (lasting(row).unwrap_or_default()) }
            }
            td { (Text(&row.user)) }
            td { (Text(&row.object)) small { (Text(&row.app)) } }
            td { (Text(&row.what)) }
            td { (Text(&row.result)) }
        }
    };
    markup.into_string() + "\n"
}

fn csv_line(section: &str, row: &Row) -> anyhow::Result<String> {
    let figures = [
        row.id.map(|id| id.to_string()),
        Some(row.time.to_string()),
        row.until.map(|time| time.to_string()),
        row.duration.map(|duration| duration.as_secs().to_string()),
    ];
    let texts = [&row.user, &row.app, &row.object, &row.what, &row.result].map(|text| inert(text));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(
        [section.to_owned()]
            .into_iter()
            .chain(figures.map(Option::unwrap_or_default))
            .chain(texts),
    )?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}
