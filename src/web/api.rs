//! The JSON API. `docs/audit.md` describes it.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, HeaderName, header};

use super::listing::Listing;
use super::params::FullParams;
use super::{Problem, coverage, spokes};
use crate::entry::{RawEntry, csv};
use crate::ledger::{FullFilter, Matches, Stretch, in_time};
use crate::runtime::Context;

pub const HISTORY: &str = "/api/v1/history";
pub const HISTORY_CSV: &str = "/api/v1/history.csv";
pub const FEED: &str = "/api/v1/feed";

/// Asks that the answer end with the entry that takes it to this many bytes.
/// It is a header because an earlier release's server refuses a query parameter that it does not know.
pub(crate) const MAX_BYTES: HeaderName = HeaderName::from_static("driftgate-max-bytes");
/// Says that [`MAX_BYTES`] has left entries out of a page of history.
pub(crate) const CUT_SHORT: HeaderName = HeaderName::from_static("driftgate-cut-short");

const JSON: [(HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new()
        .route(HISTORY, get(history))
        .route(HISTORY_CSV, get(history_csv))
        .route(FEED, get(feed))
}

/// The query as a filter, and its cursor.
async fn search(context: &Context, RawQuery(query): RawQuery) -> Result<(FullFilter, Option<i64>), Problem> {
    let params = FullParams::parse(query.as_deref()).map_err(Problem::bad_request)?;
    Ok((spokes::filter(context, &params).await?, params.cursor))
}

/// Keeps to the request's [`MAX_BYTES`]. True if that leaves entries out.
fn cut_short(matches: &mut Matches, headers: &HeaderMap) -> Result<bool, Problem> {
    let Some(value) = headers.get(MAX_BYTES) else {
        return Ok(false);
    };
    let bytes = value.to_str().ok().and_then(|text| text.parse().ok());
    let bytes =
        bytes.ok_or_else(|| Problem::bad_request("Driftgate-Max-Bytes must be a number of bytes, like 4000000"))?;
    Ok(matches.truncate(matches.count_within(bytes)))
}

fn json(entry: &RawEntry) -> String {
    // Only a map with keys that are not strings could fail, and an entry has none.
    serde_json::to_string(entry).unwrap_or_default()
}

async fn page_of_history(
    context: &Context,
    query: RawQuery,
    headers: &HeaderMap,
    listing: impl FnOnce(Matches) -> Listing,
) -> Result<Response, Problem> {
    let (filter, None) = search(context, query).await? else {
        return Err(Problem::bad_request(format!(
            "`cursor` is for {FEED}. Here, page with `before`"
        )));
    };
    let mut matches = in_time(context.ledger.find(&filter)).await?;
    let notice = if cut_short(&mut matches, headers)? {
        Some([(CUT_SHORT, "true")])
    } else {
        None
    };
    // A later page is part of the same answer.
    let coverage = if filter.before.is_none() {
        Some(coverage::header(context, &filter).await?)
    } else {
        None
    };
    Ok((notice, coverage, listing(matches).into_body()).into_response())
}

async fn history(
    State(context): State<Arc<Context>>,
    query: RawQuery,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let listing = |matches| Listing {
        head: "[".into(),
        matches,
        show: json,
        separator: ",",
        tail: "]".into(),
    };
    Ok((JSON, page_of_history(&context, query, &headers, listing).await?))
}

async fn history_csv(
    State(context): State<Arc<Context>>,
    query: RawQuery,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let listing = |matches| Listing {
        head: csv::HEADER.into(),
        matches,
        show: csv::full_rows,
        separator: "",
        tail: String::new(),
    };
    let attachment = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (
            header::CONTENT_DISPOSITION,
            r#"attachment; filename="driftgate-history.csv""#,
        ),
    ];
    Ok((attachment, page_of_history(&context, query, &headers, listing).await?))
}

/// Without a cursor it gives only the cursor of the present.
async fn feed(State(context): State<Arc<Context>>, query: RawQuery, headers: HeaderMap) -> Result<Response, Problem> {
    let (filter, cursor) = search(&context, query).await?;
    if filter.before.is_some() {
        return Err(Problem::bad_request(format!(
            "`before` is for {HISTORY}. Here, page with `cursor`"
        )));
    }
    let present = in_time(context.ledger.last_seq()).await?;
    let Some(cursor) = cursor else {
        return Ok(axum::Json(Stretch {
            cursor: present,
            ..Stretch::default()
        })
        .into_response());
    };
    if cursor > present {
        return Err(Problem::bad_request(
            "The cursor is past this ledger's end: if it is a new one, start from 0",
        ));
    }
    let (mut matches, mut stretch) = in_time(context.ledger.find_settled(&filter, cursor)).await?;
    if cut_short(&mut matches, &headers)? {
        stretch.cursor = matches.last().and_then(|last| last.seq).unwrap_or(cursor);
        stretch.more = true;
    }
    let tail = format!(r#"],"cursor":{},"more":{}}}"#, stretch.cursor, stretch.more);
    let listing = Listing {
        head: r#"{"entries":["#.into(),
        matches,
        show: json,
        separator: ",",
        tail,
    };
    Ok((JSON, listing.into_body()).into_response())
}
