//! `driftgate drift`.
//!
//! 1. `fetch` asks the server for the open drift, and with `--all` for the ended.
//! 2. `text` prints it as a table, or `patch` as patches for git.
//!
//! `--would-deny` reads the entries instead, since it is about writes and not about what is left of them.
//!
//! The mistake to avoid is to say "no drift" for want of knowledge. So a name that matches nothing is an error, and a
//! patch says what it leaves out.

mod fetch;
mod patch;
mod text;
mod would_deny;

use std::process::ExitCode;

pub(super) use fetch::{fetch, read_live, url_of};
pub(super) use text::{shown_value, table_of};

use super::connect::Server;
use super::output::{self, Format, warn};
use super::{Global, coverage};
use crate::web::drift::DriftQuery;
use crate::web::params::FullParams;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate drift
  driftgate drift shop --all
  driftgate drift shop -o patch > hotfix.yaml
  driftgate drift --would-deny --since 30d")]
pub struct Args {
    /// NAME or NAMESPACE/NAME [default: every app]
    app: Option<String>,
    /// Only the apps of this project
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Also the drift that has ended
    #[arg(long)]
    all: bool,
    /// The most drifts to show, open and ended each; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    limit: usize,
    /// Sum up whose writes `deny` or `strict` would stop, with a rule for each operator
    #[arg(long, conflicts_with_all = ["all", "limit"])]
    would_deny: bool,
    /// For --would-deny: 90m, 7d, 2027-01-05 or 2027-01-05T09:30:00Z [default: 7d]
    #[arg(long, value_name = "TIME", requires = "would_deny")]
    since: Option<String>,
    /// How to print the result [default: text]
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, ignore_case = true)]
    format: Option<DriftFormat>,
    /// Takes the place of every command's `-o`, which has no `patch`, and still passes its variable on.
    #[arg(
        long = "common-output",
        hide = true,
        global = true,
        env = "DRIFTGATE_OUTPUT",
        value_enum,
        ignore_case = true,
        default_value_t
    )]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum DriftFormat {
    Text,
    Json,
    /// What to add to git, for it to have the live values
    Patch,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let format = match args.format {
        Some(DriftFormat::Json) => Format::Json,
        Some(DriftFormat::Text | DriftFormat::Patch) => Format::Text,
        None => args.output,
    };
    let is_patch = args.format == Some(DriftFormat::Patch);
    anyhow::ensure!(
        !is_patch || !(args.all || args.would_deny),
        "a patch is of open drift alone: leave out --all and --would-deny"
    );
    let server = Server::connect(global).await?;
    let query = DriftQuery {
        app: args.app.unwrap_or_default(),
        project: args.project.unwrap_or_default(),
        ..DriftQuery::default()
    };
    if args.would_deny {
        let since = args.since.as_deref().unwrap_or("7d");
        let summary = would_deny::sum_up(global, &server, &query, since).await?;
        format.print(&summary, would_deny::text)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut drifts = Vec::new();
    for ended in [false, true].into_iter().filter(|ended| args.all || !ended) {
        let found = fetch(&server, DriftQuery { ended, ..query.clone() }, args.limit).await?;
        if found.has_more {
            warn(&format!(
                "only {} drifts are shown: name an app, or raise --limit",
                args.limit
            ));
        }
        drifts.extend(found.drifts);
    }
    drifts.sort_by(|a, b| (&a.app, &a.object, a.since, &a.path).cmp(&(&b.app, &b.object, b.since, &b.path)));
    if is_patch {
        output::print(&patch::documents(global, &drifts).await?)?;
    } else {
        format.print(&drifts, |drifts| text::listing(drifts))?;
    }
    let search = FullParams::default().edited(|search| {
        search.app = query.app;
        search.later.project = query.project;
    });
    coverage::tell(&server, &search).await;
    Ok(ExitCode::SUCCESS)
}
