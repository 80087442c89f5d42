//! Says on standard error what the ledger could not see.

use jiff::Timestamp;

use super::connect::{NotFound, Server};
use super::output::{note, warn};
use crate::ledger::Coverage;
use crate::web::coverage::{COVERAGE, CoverageAnswer};
use crate::web::params::FullParams;

const GAPS_SHOWN: u32 = 3;

pub async fn fetch(server: &Server, search: &FullParams, gaps: u32) -> anyhow::Result<CoverageAnswer> {
    let params = search.edited(|params| params.limit = Some(gaps));
    server.get(&params.url(COVERAGE)).await
}

pub async fn tell(server: &Server, search: &FullParams) {
    print(fetch(server, search, GAPS_SHOWN).await);
}

/// Like [`tell`], but silent if the ledger has the whole time since then. That is known only to the second.
pub async fn tell_of_doubts(server: &Server, search: &FullParams, since: Timestamp) {
    let search = search.edited(|search| search.since = since.to_string());
    let is_whole = |Coverage { oldest, gaps, .. }: &Coverage| {
        gaps.is_empty() && oldest.is_some_and(|oldest| oldest.as_second() <= since.as_second())
    };
    let answer = fetch(server, &search, GAPS_SHOWN).await;
    if !answer.as_ref().is_ok_and(|answer| is_whole(&answer.coverage)) {
        print(answer);
    }
}

/// The answer has been printed, so a failure here is only a warning.
fn print(answer: anyhow::Result<CoverageAnswer>) {
    match answer {
        Ok(answer) => answer.sentences().iter().for_each(|sentence| note(sentence)),
        // The server is of an earlier release.
        Err(error) if error.is::<NotFound>() => {}
        Err(error) => warn(&format!("the gaps cannot be listed: {error:#}")),
    }
}
