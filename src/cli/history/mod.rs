//! `driftgate history`.

mod pages;
mod text;

use std::process::ExitCode;
use std::time::Duration;

use jiff::Timestamp;

pub(super) use pages::Pages;

use super::connect::Server;
use super::output::{Format, print, warn};
use super::{Global, ObjectNamespace, kinds};
use crate::entry::{RawEntry, csv};
use crate::web::api;
use crate::web::params::{Edge, MAX_PAGE, Params, moment};

const POLL: Duration = Duration::from_millis(500);
/// How many times in a row `--follow` tries to reach a server that has gone, and how far apart.
const RECONNECTS: (u32, Duration) = (60, Duration::from_secs(2));

#[derive(clap::Args)]
#[allow(clippy::struct_excessive_bools)]
#[command(after_help = "Examples:
  driftgate history deploy/web -n shop
  driftgate history --app shop --drift --since 90m
  driftgate history cm --operation delete --full
  driftgate history --since 2027-01-01 --until 2027-03-31 --limit 0 -o csv > q1.csv
  driftgate history --drift --follow")]
pub struct Args {
    /// As kubectl takes it: deploy/web, cm settings, or a kind alone
    #[arg(value_name = "KIND[/NAME]")]
    object: Option<String>,
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    namespace: ObjectNamespace,
    /// Only this Application and its objects: NAME or NAMESPACE/NAME
    #[arg(long)]
    app: Option<String>,
    /// Only this user, seen or inferred
    #[arg(long)]
    user: Option<String>,
    /// Only this operation, such as update, delete, prune, rescue or unlock
    #[arg(long, value_name = "WORD")]
    operation: Option<String>,
    /// Only this cluster, where several share a ledger
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// From this time: 90m, 7d, 2027-01-05 or 2027-01-05T09:30:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time, or to the end of this day
    #[arg(long, value_name = "TIME", conflicts_with = "follow")]
    until: Option<String>,
    /// Only what departs from git
    #[arg(long)]
    drift: bool,
    /// Also the attempts that were not stored
    #[arg(long)]
    all: bool,
    /// The most entries to show; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: usize,
    /// The next page: only entries that are older than this one
    #[arg(long, value_name = "ID", conflicts_with = "follow")]
    before: Option<i64>,
    /// Print oldest first, then each entry as it settles. JSON is then one entry to a line
    #[arg(short, long)]
    follow: bool,
    /// Shorten nothing, and show the changes of field owners
    #[arg(long)]
    full: bool,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let params = params(global, &args).await?;
    let server = Server::connect(global).await?;
    let mut printer = Printer {
        format: global.output,
        full: args.full,
        endless: args.follow,
        printed: 0,
    };
    let mut pages = Pages::new(params.clone(), args.limit);
    if args.follow {
        follow(global, server, params, pages, printer).await?;
        return Ok(ExitCode::SUCCESS);
    }
    while let Some(page) = pages.next(&server).await? {
        page.iter().try_for_each(|entry| printer.entry(entry))?;
    }
    printer.end()?;
    if let Some(id) = pages.next_before().filter(|_| global.output != Format::Json) {
        anstream::eprintln!("There are older entries: add --before {id}, or raise --limit.");
    }
    Ok(ExitCode::SUCCESS)
}

async fn params(global: &Global, args: &Args) -> anyhow::Result<Params> {
    // Fixed here, so that `90m` means the same for each page.
    let time = |text: &Option<String>, edge| match text {
        Some(text) => moment(text, edge, Timestamp::now())
            .map(|time| time.to_string())
            .map_err(anyhow::Error::msg),
        None => Ok(String::new()),
    };
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    let mut params = Params {
        app: text(&args.app),
        user: text(&args.user),
        namespace: text(&args.namespace.object_namespace),
        cluster: text(&args.cluster),
        operation: text(&args.operation),
        since: time(&args.since, Edge::Start)?,
        until: time(&args.until, Edge::End)?,
        drift: args.drift,
        all: args.all,
        before: args.before,
        ..Params::default()
    };
    if let Some(object) = &args.object {
        let (word, name) = kinds::split(object, args.name.as_deref())?;
        let (kind, namespaced) = kind(global, word).await;
        (params.kind, params.name) = (kind, name.unwrap_or_default().to_owned());
        if !namespaced {
            params.namespace.clear();
        }
    }
    Ok(params)
}

/// `Kind.group`, and whether it may have a namespace. History outlives a CRD, so an unknown word stands as it is.
async fn kind(global: &Global, word: &str) -> (String, bool) {
    if let Some((kind, group)) = kinds::common(word) {
        return (
            format!("{kind}.{group}"),
            !matches!(kind, "Namespace" | "CustomResourceDefinition"),
        );
    }
    let problem = match async { kinds::served(&global.api().await?).await }.await {
        Ok(served) => match kinds::find(&served, word) {
            Some(it) => return (format!("{}.{}", it.kind, it.group), it.namespaced),
            None => kinds::unknown(&served, word),
        },
        Err(error) => error.to_string(),
    };
    warn(&format!("looking for a kind of exactly this name, since {problem}"));
    (word.to_owned(), true)
}

/// The feed's answer, with values left as text.
#[derive(serde::Deserialize)]
struct Stretch {
    entries: Vec<RawEntry>,
    cursor: i64,
    more: bool,
}

/// The order of the history.
fn place(entry: &RawEntry) -> (i64, i64) {
    (entry.time.as_microsecond(), entry.id)
}

/// Prints the entries of `pages` that had settled at `cursor`, oldest first. Together they may not fit in memory, so
/// it walks back to find where each page starts, and then reads them again from the oldest.
async fn print_past(
    server: &Server,
    params: &Params,
    mut pages: Pages,
    cursor: i64,
    printer: &mut Printer,
) -> anyhow::Result<()> {
    let mut starts = Vec::new();
    let mut before = None;
    while let Some(page) = pages.next(server).await? {
        starts.extend(page.last().map(|oldest| (before, place(oldest))));
        before = pages.next_before();
    }
    for (before, oldest) in starts.into_iter().rev() {
        let mut again = Pages::new(
            Params {
                before,
                ..params.clone()
            },
            0,
        );
        let mut entries = Vec::new();
        // Entries that have come since can push the oldest onto a later page.
        while entries.last().is_none_or(|last| place(last) > oldest)
            && let Some(page) = again.next(server).await?
        {
            entries.extend(page);
        }
        entries.retain(|entry| place(entry) >= oldest && entry.seq.is_some_and(|seq| seq <= cursor));
        entries.iter().rev().try_for_each(|entry| printer.entry(entry))?;
    }
    Ok(())
}

/// Each entry comes once: from the history if it had settled at the start, and from the feed otherwise.
async fn follow(
    global: &Global,
    mut server: Server,
    params: Params,
    pages: Pages,
    mut printer: Printer,
) -> anyhow::Result<()> {
    let Stretch { mut cursor, .. } = server.get(api::FEED).await?;
    print_past(&server, &params, pages, cursor, &mut printer).await?;

    let mut failures = 0;
    loop {
        let url = Params {
            cursor: Some(cursor),
            limit: Some(MAX_PAGE),
            ..params.clone()
        }
        .url(api::FEED);
        match server.get::<Stretch>(&url).await {
            Ok(stretch) => {
                stretch.entries.iter().try_for_each(|entry| printer.entry(entry))?;
                (cursor, failures) = (stretch.cursor, 0);
                tokio::time::sleep(if stretch.more { Duration::ZERO } else { POLL }).await;
            }
            Err(error) if failures == RECONNECTS.0 => return Err(error),
            Err(error) => {
                if failures == 0 {
                    warn(&format!("trying again: {error:#}"));
                }
                failures += 1;
                tokio::time::sleep(RECONNECTS.1).await;
                server = Server::connect(global).await.unwrap_or(server);
            }
        }
    }
}

/// Prints entries as they come, so that a long export takes no memory.
struct Printer {
    format: Format,
    full: bool,
    /// An array could never be closed.
    endless: bool,
    printed: usize,
}

impl Printer {
    fn entry(&mut self, entry: &RawEntry) -> anyhow::Result<()> {
        let either = |first, later| if self.printed == 0 { first } else { later };
        let text = match self.format {
            Format::Text => text::entry(entry, self.full) + "\n",
            Format::Csv => [either(csv::HEADER, ""), &csv::rows(entry)].concat(),
            Format::Json if self.endless => serde_json::to_string(entry)? + "\n",
            Format::Json => [either("[\n", ",\n"), &serde_json::to_string(entry)?].concat(),
        };
        self.printed += 1;
        print(&text)
    }

    fn end(&self) -> anyhow::Result<()> {
        print(match (self.format, self.printed) {
            (Format::Text, 0) => "No entries match.\n",
            (Format::Csv, 0) => csv::HEADER,
            (Format::Json, 0) => "[]\n",
            (Format::Json, _) => "\n]\n",
            _ => "",
        })
    }
}
