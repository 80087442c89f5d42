//! The page. It is rendered here and runs no script, so each view is a URL that can be shared.
//!
//! 1. A view reads what it shows: open `drift`, held `deletions`, the history (`search`, with its `form` and `chart`),
//!    one entry, one `object`, all `apps`, or one `app` with its `explanation`.
//! 2. `layout` puts the head and the header around it.
//! 3. Its entries follow as a stream, each rendered by `timeline`.
//!
//! The mistake to avoid is text that reaches `html!` without `html::Text`: maud would leave its control characters in.

mod app;
mod apps;
mod chart;
mod deletions;
mod drift;
mod explanation;
mod form;
mod gaps;
mod layout;
mod links;
mod object;
mod search;
mod timeline;

pub use links::app_path;
pub(crate) use timeline::diff_block;

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, Uri, header};
use maud::html;

use self::layout::{Page, Segments};
use self::links::Subject;
use self::search::Search;
use super::Problem;
use super::listing::Listing;
use crate::ledger::in_time;
use crate::runtime::Context;

pub(super) fn routes() -> Router<Arc<Context>> {
    let asset =
        |kind: &'static str, text: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], text) });
    Router::new()
        .route("/", get(first_screen))
        .route(links::DRIFT, get(drift::view))
        .route(links::HISTORY, get(history))
        .route(links::DELETIONS, get(deletions::view))
        .route("/objects/{kind}/{namespace}/{name}", get(object::view))
        .route("/apps", get(apps::view))
        .route("/apps/{namespace}/{name}", get(app::view))
        .route("/entries/{id}", get(entry))
        .route(
            "/style.css",
            asset("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
}

/// Searches of the history have been shared with this path.
async fn first_screen(context: State<Arc<Context>>, query: RawQuery) -> Result<Page, Page> {
    if query.0.as_deref().is_none_or(str::is_empty) {
        drift::view(context, query).await
    } else {
        history(context, query).await
    }
}

async fn history(State(context): State<Arc<Context>>, RawQuery(query): RawQuery) -> Result<Page, Page> {
    let search = Search::read(&context, query.as_deref(), Subject::All).await?;
    Ok(Page::new("History", html! { h1 { "History" } }).followed_by(search.results(&context).await?))
}

pub(super) async fn not_found(uri: Uri) -> Response {
    let problem = Problem::new(StatusCode::NOT_FOUND, "There is nothing at this path");
    if uri.path().starts_with("/api/") {
        problem.into_response()
    } else {
        Page::from(problem).into_response()
    }
}

async fn entry(State(context): State<Arc<Context>>, Segments(id): Segments<i64>) -> Result<Page, Page> {
    let gone = "There is no such entry. It may have been folded into a later one, or be past its retention.";
    let matches = in_time(context.ledger.find_id(id)).await?;
    if matches.last().is_none() {
        return Err(Problem::new(StatusCode::NOT_FOUND, gone).into());
    }
    let show = |entry: &_| timeline::whole(entry).into_string();
    let listing = Listing {
        head: String::new(),
        matches,
        show,
        separator: "",
        tail: String::new(),
    };
    Ok(Page::new(format!("Entry {id}"), html! { h1 { "Entry " (id) } }).followed_by(listing))
}
