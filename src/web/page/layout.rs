//! What every view has around its content.

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;
use maud::{DOCTYPE, Markup, html};
use serde::de::DeserializeOwned;

use super::links;
use crate::web::Problem;
use crate::web::html::{ENTRIES, Text, split_at_entries};
use crate::web::listing::Listing;

pub(super) struct Page {
    status: StatusCode,
    title: String,
    main: Markup,
    /// Entries that follow `main`.
    listing: Option<Box<Listing>>,
}

impl Page {
    pub fn new(title: impl Into<String>, main: Markup) -> Self {
        Self {
            status: StatusCode::OK,
            title: title.into(),
            main,
            listing: None,
        }
    }

    pub fn with_main(self, main: Markup) -> Self {
        Self { main, ..self }
    }

    pub fn followed_by(self, listing: Listing) -> Self {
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
            ..Self::new(title, html! { h1 { (title) } (alert(&message)) })
        }
    }
}

impl From<crate::ledger::Error> for Page {
    fn from(error: crate::ledger::Error) -> Self {
        Problem::from(error).into()
    }
}

/// Like axum's [`Path`], but a bad address gets a page.
pub(super) struct Segments<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = Page;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Page> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(segments)) => Ok(Self(segments)),
            Err(_) => Err(Problem::bad_request("This address cannot be read. An entry's is like /entries/812").into()),
        }
    }
}

/// On a narrow screen each row becomes a block, in which a cell has its column's name before it.
pub(super) fn table<const N: usize>(columns: [&'static str; N], rows: impl Iterator<Item = [Markup; N]>) -> Markup {
    html! {
        div class="card" {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody {
                    @for cells in rows {
                        tr {
                            @for (index, (column, cell)) in columns.iter().zip(cells).enumerate() {
                                @if index == 0 { th scope="row" { (cell) } } @else { td data-column=(column) { (cell) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn alert(message: &str) -> Markup {
    html! { p class="alert" role="alert" { (Text(message)) } }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let (start, end) = split_at_entries(document(&self.title, &self.main));
        let body = match self.listing {
            Some(mut listing) => {
                listing.head.insert_str(0, &start);
                listing.tail.push_str(&end);
                listing.into_body()
            }
            None => Body::from(start + &end),
        };
        (self.status, axum::response::Html(body)).into_response()
    }
}

fn document(title: &str, content: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (Text(title)) " · driftgate" }
                link rel="stylesheet" href="/style.css";
                link rel="icon" href="/icon.svg";
            }
            body {
                a class="skip" href="#main" { "Skip to the content" }
                header {
                    a class="brand" href="/" { img src="/icon.svg" alt="" width="22" height="22"; "driftgate" }
                    nav aria-label="Views" {
                        a href="/" { "Open drift" }
                        a href=(links::HISTORY) { "History" }
                        a href=(links::DELETIONS) { "Held deletions" }
                        a href="/apps" { "Applications" }
                    }
                    span class="quiet" { "Times are in UTC" }
                }
                main id="main" { (content) (ENTRIES) }
            }
        }
        "\n"
    }
}
