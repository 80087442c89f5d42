//! `driftgate show`.

use std::process::ExitCode;

use jiff::Timestamp;

use super::connect::Server;
use super::history::Pages;
use super::live::{self, ObjectArgs, UnknownKind};
use super::output::{Format, NO_CSV, note, plain, print, warn};
use super::{Global, coverage};
use crate::entry::summary;
use crate::past::{Past, PastObject};
use crate::web::params::{Edge, FullParams, moment};

const MAX_GAPS: u32 = 5;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  driftgate show deploy/web -n shop --at 03:00
  driftgate show cm settings -n shop --at 2027-01-05T09:30:00Z -o json")]
pub struct Args {
    #[command(flatten)]
    object: ObjectArgs,
    /// 90m, 7d, 03:00, 2027-01-05T09:30:00Z, or 2027-01-05 for the end of that day
    #[arg(long, value_name = "TIME")]
    at: String,
}

pub async fn run(global: &Global, args: Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(global.output != Format::Csv, NO_CSV);
    let now = Timestamp::now();
    let at = moment(args.at.trim(), Edge::End, now).map_err(anyhow::Error::msg)?;
    // A date stands for the end of its day, which may be today.
    anyhow::ensure!(
        at.duration_since(now).as_hours() < 24,
        "{} has not come yet",
        summary::time(at)
    );
    let (object, live, is_served) = match args.object.read(global).await {
        Ok((object, live)) => (object, live, true),
        // A kind whose CRD has been deleted still has a past.
        Err(error) => {
            let unknown: UnknownKind = error.downcast()?;
            warn(&format!("looking for a kind of exactly this name, since {unknown}"));
            (unknown.object, None, false)
        }
    };
    let live = live.as_deref().map(live::parse).transpose()?;
    let server = Server::connect(global).await?;
    let mut search = live::search(&server, &object, live.as_ref()).await;
    if !is_served && object.group.is_empty() {
        search.kind.clone_from(&object.kind);
    }
    let past = Past::of(object.key(), live.as_ref(), &global.config()?, at);
    let found = go_back(&server, search, past, at).await?;

    match &found.object {
        Some(state) if global.output == Format::Text => print(&yaml(state)?)?,
        Some(state) => global.output.print(state, |_| String::new())?,
        None => note(&format!("There was no {} at {}.", object.key(), summary::time(at))),
    }
    for doubt in &found.doubts {
        warn(doubt);
    }
    Ok(if found.object.is_some() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn go_back(server: &Server, search: FullParams, mut past: Past, at: Timestamp) -> anyhow::Result<PastObject> {
    let since_then = search.edited(|search| search.since = at.to_string());
    for doubt in coverage::fetch(server, &since_then, MAX_GAPS).await?.doubts_about(at) {
        past.doubt(doubt);
    }
    let mut pages = Pages::new(search, 0);
    while past.wants_more()
        && let Some(page) = pages.next(server).await?
    {
        for entry in page {
            past.consider(entry);
        }
    }
    Ok(past.finish())
}

fn yaml(object: &serde_json::Value) -> anyhow::Result<String> {
    let text = serde_saphyr::to_string(object)?;
    Ok(text.lines().map(|line| plain(line) + "\n").collect())
}
