//! The page. It is rendered here and runs no script, so each view is a URL that can be shared.
//!
//! 1. A view reads what it shows: the history (`search`, with its `chart`), one entry, all apps (`apps`), or one app
//!    (`app`, with its `explanation`).
//! 2. `layout` puts the head and the header around it.
//! 3. Its entries follow as a stream, each rendered by `timeline`.
//!
//! The mistake to avoid is text that reaches `html!` without `html::Text`: maud would leave its control characters in.

mod app;
mod apps;
mod chart;
mod explanation;
mod layout;
mod links;
mod search;
mod timeline;

pub use links::app_path;
pub(crate) use timeline::diff_block;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::routing::get;
use http::{StatusCode, header};
use maud::html;

use self::layout::Page;
use self::search::Search;
use super::Problem;
use super::listing::Listing;
use crate::ledger::in_time;
use crate::runtime::Context;

pub(super) fn routes() -> Router<Arc<Context>> {
    let asset =
        |kind: &'static str, text: &'static str| get(move || async move { ([(header::CONTENT_TYPE, kind)], text) });
    Router::new()
        .route("/", get(overview))
        .route("/apps", get(apps::view))
        .route("/apps/{namespace}/{name}", get(app::view))
        .route("/entries/{id}", get(entry))
        .route(
            "/style.css",
            asset("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
}

async fn overview(State(context): State<Arc<Context>>, RawQuery(query): RawQuery) -> Result<Page, Page> {
    let search = Search::read(&context, query.as_deref(), None)?;
    Ok(Page::new("History", html! { h1 { "History" } }).followed_by(search.results(&context).await?))
}

async fn entry(State(context): State<Arc<Context>>, Path(id): Path<i64>) -> Result<Page, Page> {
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
