//! The page. It is rendered here and runs no script, so each view is a URL that can be shared.

mod app;
mod apps;
mod chart;
mod search;
mod timeline;

pub(crate) use timeline::diff_block;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, header};

use self::search::Search;
use super::Problem;
use super::html::{Html, html};
use super::listing::Listing;
use crate::argocd::AppId;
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

/// The path of an app's view. A name that no Application could have leads to none.
pub fn app_path(app: &AppId) -> String {
    let segment = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c), "_");
    format!("/apps/{}/{}", segment(app.namespace()), segment(app.name()))
}

fn app_link(app: &AppId) -> Html {
    html!(r#"<a href="{}">{}</a>"#, app_path(app), app)
}

struct Page {
    status: StatusCode,
    title: String,
    main: Html,
    /// Entries that follow `main`.
    listing: Option<Box<Listing>>,
}

impl Page {
    fn new(title: impl Into<String>, main: Html) -> Self {
        Self {
            status: StatusCode::OK,
            title: title.into(),
            main,
            listing: None,
        }
    }

    fn followed_by(self, listing: Listing) -> Self {
        Self {
            listing: Some(Box::new(listing)),
            ..self
        }
    }
}

impl From<Problem> for Page {
    fn from(Problem { status, message }: Problem) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            status,
            ..Self::new(title, html!("<h1>{}</h1>{}", title, alert(&message)))
        }
    }
}

impl From<crate::ledger::Error> for Page {
    fn from(error: crate::ledger::Error) -> Self {
        Problem::from(error).into()
    }
}

fn alert(message: &str) -> Html {
    html!(r#"<p class="alert" role="alert">{}</p>"#, message)
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let start = html!(
            r##"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{} · driftgate</title>
<link rel="stylesheet" href="/style.css">
<link rel="icon" href="/icon.svg">
</head>
<body>
<a class="skip" href="#main">Skip to the content</a>
<header>
<a class="brand" href="/"><img src="/icon.svg" alt="" width="22" height="22">driftgate</a>
<nav aria-label="Views"><a href="/">History</a><a href="/?drift=true">Drift</a><a href="/apps">Applications</a></nav>
<span class="quiet">Times are in UTC</span>
</header>
<main id="main">{}"##,
            self.title,
            self.main,
        )
        .into_string();
        let end = "</main>\n</body>\n</html>\n";
        let body = match self.listing.map(|boxed| *boxed) {
            Some(it) => Listing {
                head: start + &it.head,
                tail: it.tail + end,
                ..it
            }
            .into_body(),
            None => Body::from(start + end),
        };
        (self.status, axum::response::Html(body)).into_response()
    }
}

async fn overview(State(context): State<Arc<Context>>, RawQuery(query): RawQuery) -> Result<Page, Page> {
    let search = Search::read(&context, query.as_deref(), None)?;
    Ok(Page::new("History", html!("<h1>History</h1>")).followed_by(search.results(&context).await?))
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
    Ok(Page::new(format!("Entry {id}"), html!("<h1>Entry {}</h1>", id)).followed_by(listing))
}
