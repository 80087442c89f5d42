//! `driftgate blame`.
//!
//! 1. The live object is read with the caller's credentials, and `managedFields` give each field a manager.
//! 2. `fields` goes through the object's entries, newest first, until each field has its user or can have none.
//!    The object's drift then says which values depart from git.
//! 3. `text` prints the object with that in a margin.
//!
//! The mistake to avoid is to name a user for a value that the ledger did not see them write, as after a gap.

mod fields;
mod text;

use std::process::ExitCode;

use anyhow::Context as _;

use self::fields::Blame;
use super::connect::Server;
use super::history::Pages;
use super::live::{self, ObjectArgs};
use super::output::warn;
use super::{Global, coverage, drift};
use crate::drift::object_key;
use crate::entry::{ObjectRef, Redactor};
use crate::fields::Object;
use crate::web::drift::DriftQuery;

/// How far back the ledger is read, for an object that a controller keeps rewriting.
const MAX_ENTRIES: usize = 20_000;
const MAX_DRIFTS: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate blame deploy/web -n shop
  driftgate blame cm settings -n shop -o json")]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    let config = global.config()?;
    let (object, live) = args.object.read(global).await?;
    let key = object.key();
    let missing = || {
        format!(
            "there is no {key}: check -n, or see its past with `driftgate history {}/{}`",
            key.kind, key.name
        )
    };
    let live = live.with_context(missing)?;
    let live = live::parse(&live)?;

    let mut blame = Blame::new(&live, Redactor::new(&config.redact, key).within([Some(&live), None]));
    // In an outage, what the object itself knows is still worth showing.
    if let Err(error) = consult_ledger(global, &mut blame, &object, &live).await {
        warn(&format!("users are missing, for want of the ledger: {error:#}"));
    }
    global
        .output
        .print(&blame.report(), |report| text::annotated(&live, report))?;
    Ok(ExitCode::SUCCESS)
}

async fn consult_ledger(
    global: &Global,
    blame: &mut Blame,
    object: &ObjectRef,
    live: &Object<'_>,
) -> anyhow::Result<()> {
    let server = Server::connect(global).await?;
    let search = live::search(&server, object, Some(live)).await;
    let mut pages = Pages::new(search.clone(), MAX_ENTRIES);
    while blame.wants_more()
        && let Some(page) = pages.next(&server).await?
    {
        let entries: Vec<_> = page.into_iter().map(|entry| entry.base).collect();
        blame.consider(&entries);
    }
    for ended in [true, false] {
        let query = DriftQuery {
            cluster: search.cluster.clone(),
            object: object_key(object.key()),
            ended,
            ..DriftQuery::default()
        };
        blame.consider_drift(&drift::fetch(&server, query, MAX_DRIFTS).await?.drifts);
    }
    coverage::tell_of_doubts(&server, &search, live.created().unwrap_or_default()).await;
    Ok(())
}
