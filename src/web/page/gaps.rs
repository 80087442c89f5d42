//! What a view could not see.

use maud::{Markup, html};

use super::links::HISTORY;
use crate::entry::summary;
use crate::ledger::Coverage;
use crate::web::coverage::gap_sentence;
use crate::web::html::Text;

pub(super) const MAX_LISTED: usize = 3;

/// Empty if there is no gap.
pub(super) fn notice(coverage: &Coverage) -> Markup {
    html! {
        @if !coverage.gaps.is_empty() {
            div class="gaps" role="note" {
                b { "Changes may be missing." }
                ul { @for gap in coverage.gaps.iter().take(MAX_LISTED) { li { (Text(gap_sentence(gap))) } } }
                @if coverage.more_gaps || coverage.gaps.len() > MAX_LISTED {
                    a href={ (HISTORY) "?operation=gap" } { "Earlier gaps" }
                }
            }
        }
    }
}

pub(super) fn beginning(coverage: &Coverage) -> Markup {
    html! {
        p class="quiet" {
            @match coverage.oldest {
                Some(oldest) => { "The ledger begins at " (Text(summary::time(oldest))) "." }
                None => { "The ledger is empty." }
            }
        }
    }
}
