//! An app's open drift, and what is in force for it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use serde::Serialize;

use super::caller::CheckedApp;
use crate::clock;
use crate::cures::overrides;
use crate::drift::{Drift, ShownDifference};
use crate::entry::DriftKind;
use crate::fields::Object;
use crate::ledger::FullFilter;
use crate::runtime::Context;
use crate::web::drift::{self, DriftQuery};
use crate::web::notices::{self, Notice};
use crate::web::{Problem, coverage, deletions};

const MAX_DRIFTS_SHOWN: usize = 200;
const MAX_PAGES_COUNTED: usize = 10;
const MAX_VALUE_CHARS: usize = 300;
const MAX_GAPS: usize = 3;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    open_drift: usize,
    /// There is more than was counted.
    is_count_cut: bool,
    drifts: Vec<ShownDrift>,
    notices: Vec<Notice>,
    overrides: Vec<overrides::Listed>,
    gaps: Vec<GapSpan>,
    more_gaps: bool,
    /// The time of the ledger's oldest entry.
    oldest: Option<Timestamp>,
}

#[derive(Serialize)]
struct ShownDrift {
    object: String,
    kind: DriftKind,
    difference: Option<ShownDifference>,
    users: String,
    since: Timestamp,
}

/// Without its message, which may name another app.
#[derive(Serialize)]
struct GapSpan {
    since: Timestamp,
    until: Timestamp,
}

pub(super) async fn get(State(context): State<Arc<Context>>, app: CheckedApp) -> Result<Json<Overview>, Problem> {
    let config = context.current_config();
    let holds = deletions::held(&context.ledger).await?;
    let listed = Object::parse(&app.json)
        .ok()
        .and_then(|live| overrides::list(&live, &config).ok());
    let mut overview = Overview {
        notices: notices::of(&app.view, &holds, &config, clock::now()),
        overrides: listed.unwrap_or_default(),
        ..Overview::default()
    };
    let search = overview.add_drift(&context, &app).await?;
    let coverage = coverage::find(&context, &search, MAX_GAPS).await?;
    let spans = coverage.gaps.iter().map(|gap| GapSpan {
        since: gap.since,
        until: gap.until,
    });
    overview.gaps = spans.collect();
    overview.more_gaps = coverage.more_gaps;
    overview.oldest = coverage.oldest;
    Ok(Json(overview))
}

impl Overview {
    /// Returns the search for the gaps that may hide more.
    async fn add_drift(&mut self, context: &Context, app: &CheckedApp) -> Result<FullFilter, Problem> {
        let is_its_own = |drift: &&Drift| {
            drift.app == app.view.id && app.is_heir_to(&drift.project, drift.since) && app.may_see(&drift.object)
        };
        let mut query = DriftQuery::of_app(&app.view.id);
        let mut search = FullFilter::default();
        for _ in 0..MAX_PAGES_COUNTED {
            let found = drift::find(context, &query).await?;
            let own = found.page.drifts.iter().filter(is_its_own);
            self.open_drift += own.clone().count();
            self.drifts
                .extend(own.take(MAX_DRIFTS_SHOWN - self.drifts.len()).map(shown));
            query.cursor = found.page.next;
            search = found.search;
            if query.cursor.is_none() {
                break;
            }
        }
        self.is_count_cut = query.cursor.is_some();
        Ok(search)
    }
}

fn shown(drift: &Drift) -> ShownDrift {
    ShownDrift {
        object: drift.object.key().to_string(),
        kind: drift.kind,
        difference: drift.shown_difference(MAX_VALUE_CHARS),
        users: drift.shown_users(),
        since: drift.since,
    }
}
