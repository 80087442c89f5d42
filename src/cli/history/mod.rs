//! `driftgate history`.
//!
//! 1. The flags become the API's search parameters.
//! 2. `pages` asks the server for the entries, newest first. With `--follow`, `follow` goes on into the feed.
//! 3. `printer` writes each one out, through `text` for a terminal. There, `cascades` folds each into its cause.
//!
//! The mistake to avoid is to collect the entries: an export can be larger than memory.

mod cascades;
mod follow;
mod pages;
mod printer;
mod text;

use std::process::ExitCode;

use jiff::Timestamp;

pub(super) use pages::{Pages, entry_with_id};

use self::cascades::Cascades;
use self::follow::follow;
use self::printer::Printer;
use super::connect::Server;
use super::output::{Format, note, warn};
use super::{Global, ObjectNamespace, coverage};
use crate::cluster::kinds;
use crate::entry::{DriftKinds, SEAL, settings};
use crate::text::counted;
use crate::web::params::{FullParams, LaterParams, Params, Span};

#[derive(clap::Args)]
#[allow(clippy::struct_excessive_bools)]
#[command(after_help = "Examples:
  driftgate history deploy/web -n shop
  driftgate history --app shop --drift --since 90m
  driftgate history --people --project payments --since 22:00 --until 03:00
  driftgate history --user 'sa:ci:*' --app 'shop-*'
  driftgate history cm --operation delete --full
  driftgate history --since 2027-01-01 --until 2027-03-31 --limit 0 -o csv > q1.csv
  driftgate history --drift=all --follow")]
pub struct Args {
    /// As kubectl takes it: deploy/web, cm settings, or a kind alone
    #[arg(value_name = "KIND[/NAME]")]
    object: Option<String>,
    #[arg(hide = true)]
    name: Option<String>,
    #[command(flatten)]
    namespace: ObjectNamespace,
    /// Search every namespace, as it does without -n
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only this Application and its objects: NAME or NAMESPACE/NAME
    #[arg(long)]
    app: Option<String>,
    /// Only the apps of this project
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Only what people did
    #[arg(long)]
    people: bool,
    /// Only the attempts that were denied
    #[arg(long)]
    denied: bool,
    /// Only this user, seen or inferred. `*` and `?` match here, and in an app, a namespace or a name
    #[arg(long)]
    user: Option<String>,
    /// Only this operation, such as update, delete, prune, rescue or unlock
    #[arg(long, value_name = "WORD")]
    operation: Option<String>,
    /// Only this cluster, where several share a ledger
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// From this time: 90m, 7d, 03:00, 2027-01-05 or 2027-01-05T09:30:00Z
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time, or to the end of this day
    #[arg(long, value_name = "TIME", conflicts_with = "follow")]
    until: Option<String>,
    /// Only changes to what git declares, and its deletions. Or only these kinds: all, added, parameters, local-sync
    #[arg(long, value_name = "KINDS", num_args = 0..=1, require_equals = true, default_missing_value = "changed,deleted")]
    drift: Option<DriftKinds>,
    /// Only this entry
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    id: Option<i64>,
    /// Only what went with this deletion
    #[arg(long, value_name = "ID", value_parser = parse_id)]
    cause: Option<i64>,
    /// Also the attempts that were not stored, seals, and the start and end of each sync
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
    /// Shorten nothing, list each part of a cascade, and show the changes of field owners
    #[arg(long)]
    full: bool,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let mut params = params(global, &args).await?;
    let server = Server::connect(global).await?;
    let mut printer = Printer::new(global.output, args.full, args.follow);
    if args.all || args.id.is_some() || args.user.is_some() || params.operation.eq_ignore_ascii_case(SEAL) {
        printer.show_bookkeeping();
    }
    let mut pages = Pages::new(params.clone(), args.limit);
    if args.follow {
        follow(global, server, params, pages, printer).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let asks_for_parts = args.full || !params.name.is_empty() || args.id.is_some() || args.cause.is_some();
    let mut cascades = Cascades::default();
    let mut left_out = 0;
    let mut oldest = None;
    while let Some(mut page) = pages.next(&server).await? {
        oldest = page.last().map(|entry| entry.time).or(oldest);
        let count = page.len();
        page.retain(|entry| printer.shows(entry));
        left_out += count - page.len();
        if global.output == Format::Text && !asks_for_parts {
            page = cascades.fold(&server, page).await?;
        }
        pages.allow_more(count - page.len());
        page.iter().try_for_each(|entry| printer.entry(entry))?;
    }
    printer.end()?;
    if left_out > 0 {
        note(&format!(
            "Left out {} (seals, and the start and end of each sync): add --all.",
            counted(left_out, "entry")
        ));
    }
    if let Some((id, oldest)) = pages.next_before().zip(oldest) {
        // The answer goes back no further, and so its gaps do not.
        let until = params.until.parse().unwrap_or(Timestamp::MAX);
        params.since = oldest.min(until).to_string();
        if global.output != Format::Json {
            anstream::eprintln!("There are older entries: add --before {id}, or raise --limit.");
        }
    }
    if args.id.is_none() {
        coverage::tell(&server, &params).await;
    }
    Ok(ExitCode::SUCCESS)
}

/// An entry's id, with or without the `#` that `history` prints.
pub(super) fn parse_id(text: &str) -> Result<i64, &'static str> {
    text.trim()
        .trim_start_matches('#')
        .parse()
        .map_err(|_| "give the number of an entry, such as 812")
}

async fn params(global: &Global, args: &Args) -> anyhow::Result<FullParams> {
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    let span = Span::read(&text(&args.since), &text(&args.until), Timestamp::now());
    let [since, until] = span.map_err(anyhow::Error::msg)?.texts();
    let mut params = Params {
        app: text(&args.app),
        user: text(&args.user),
        namespace: text(&args.namespace.object_namespace),
        cluster: text(&args.cluster),
        operation: text(&args.operation),
        since,
        until,
        drift: args.drift.is_some(),
        all: args.all || args.id.is_some(),
        before: args.before,
        ..Params::default()
    };
    if args.all_namespaces {
        params.namespace.clear();
    }
    if let Some(object) = &args.object {
        let (word, name) = kinds::split(object, args.name.as_deref())?;
        let (kind, namespaced) = kind(global, word).await;
        params.kind = kind;
        params.name = name.unwrap_or_default().into();
        if !namespaced {
            params.namespace.clear();
        }
    }
    Ok(FullParams {
        base: params,
        // A server of an earlier release knows only `drift=true`, which stands for these.
        drift_kinds: args
            .drift
            .filter(|kinds| *kinds != DriftKinds::DECLARED)
            .unwrap_or_default(),
        later: LaterParams {
            id: args.id,
            cause: args.cause,
            project: text(&args.project),
            people: args.people,
            denied: args.denied,
        },
    })
}

/// `Kind.group`, and whether it may have a namespace.
///
/// A kind whose CRD has been deleted still has entries, so a word that the cluster does not know is searched as it is.
pub(super) async fn kind(global: &Global, word: &str) -> (String, bool) {
    if let Some((kind, group)) = kinds::common(word) {
        return (
            format!("{kind}.{group}"),
            !matches!(kind, "Namespace" | "CustomResourceDefinition"),
        );
    }
    let own_settings = format!("{}.{}", settings::KIND, settings::GROUP);
    if word.eq_ignore_ascii_case(&own_settings) {
        return (own_settings, true);
    }
    let problem = match async { kinds::served(&global.api().await?).await }.await {
        Ok(served) => match kinds::find(&served, word) {
            Some(found) => return (format!("{}.{}", found.kind, found.group), found.namespaced),
            None => kinds::unknown(&served, word),
        },
        Err(error) => error.to_string(),
    };
    warn(&format!("looking for a kind of exactly this name, since {problem}"));
    (word.to_owned(), true)
}
