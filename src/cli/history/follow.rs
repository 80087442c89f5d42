//! `--follow`: the past entries, oldest first, and then each new one as it settles.

use std::time::Duration;

use super::pages::Pages;
use super::printer::Printer;
use crate::cli::Global;
use crate::cli::connect::Server;
use crate::cli::output::warn;
use crate::entry::RawEntry;
use crate::web::api;
use crate::web::params::{FullParams, MAX_PAGE};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How many times in a row it tries to reach a server that has gone.
const MAX_RECONNECTS: u32 = 60;
const RECONNECT_INTERVAL: Duration = Duration::from_secs(2);

/// The feed's answer, with values left as text.
#[derive(serde::Deserialize)]
struct FeedPage {
    entries: Vec<RawEntry>,
    cursor: i64,
    more: bool,
}

/// The order of the history.
fn sort_key(entry: &RawEntry) -> (i64, i64) {
    (entry.time.as_microsecond(), entry.id)
}

/// Prints the entries of `pages` that had settled at `cursor`, oldest first. Together they may not fit in memory, so
/// it walks back to find where each page starts, and then reads them again from the oldest.
async fn print_past(
    server: &Server,
    params: &FullParams,
    mut pages: Pages,
    cursor: i64,
    printer: &mut Printer,
) -> anyhow::Result<()> {
    let mut starts = Vec::new();
    let mut before = None;
    while let Some(page) = pages.next(server).await? {
        starts.extend(page.last().map(|oldest| (before, sort_key(oldest))));
        before = pages.next_before();
    }
    for (before, oldest) in starts.into_iter().rev() {
        let mut again = Pages::new(params.edited(|params| params.before = before), 0);
        let mut entries = Vec::new();
        // Entries that have come since can push the oldest onto a later page.
        while entries.last().is_none_or(|last| sort_key(last) > oldest)
            && let Some(page) = again.next(server).await?
        {
            entries.extend(page);
        }
        entries.retain(|entry| sort_key(entry) >= oldest && entry.seq.is_some_and(|seq| seq <= cursor));
        entries.iter().rev().try_for_each(|entry| printer.entry(entry))?;
    }
    Ok(())
}

/// Each entry comes once: from the history if it had settled at the start, and from the feed otherwise.
pub(super) async fn follow(
    global: &Global,
    mut server: Server,
    params: FullParams,
    pages: Pages,
    mut printer: Printer,
) -> anyhow::Result<()> {
    let FeedPage { mut cursor, .. } = server.get(api::FEED).await?;
    print_past(&server, &params, pages, cursor, &mut printer).await?;

    let mut failures = 0;
    loop {
        let next = params.edited(|params| {
            params.cursor = Some(cursor);
            params.limit = Some(MAX_PAGE);
        });
        let url = next.url(api::FEED);
        match server.get::<FeedPage>(&url).await {
            Ok(page) => {
                page.entries.iter().try_for_each(|entry| printer.entry(entry))?;
                cursor = page.cursor;
                failures = 0;
                tokio::time::sleep(if page.more { Duration::ZERO } else { POLL_INTERVAL }).await;
            }
            Err(error) if failures == MAX_RECONNECTS => return Err(error),
            Err(error) => {
                if failures == 0 {
                    warn(&format!("trying again: {error:#}"));
                }
                failures += 1;
                tokio::time::sleep(RECONNECT_INTERVAL).await;
                server = Server::connect(global).await.unwrap_or(server);
            }
        }
    }
}
