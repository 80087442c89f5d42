//! The page, the JSON API, and health. All of it only reads.

pub mod access;
pub mod api;
pub mod explain;
pub mod health;
pub mod html;
mod listing;
pub mod page;
pub mod params;
mod repair;
pub mod status;

#[doc(hidden)]
pub use crate::old_paths::web::*;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::{Router, middleware};
use http::StatusCode;

use crate::ledger;
use crate::runtime::Context;

/// What `--http-listen` serves.
pub fn router(context: Arc<Context>) -> anyhow::Result<Router> {
    access::check_settings(&context.config)?;
    Ok(api::routes()
        .merge(explain::routes())
        .merge(repair::routes())
        .merge(status::routes())
        .merge(page::routes())
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "There is nothing at this path"))
        .layer(middleware::from_fn_with_state(context.config.clone(), access::check))
        .with_state(context))
}

/// Why a request failed, and what to do about it. The API gives it as plain text.
#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            message: message.into(),
        }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<ledger::Error> for Problem {
    fn from(error: ledger::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, self.message + "\n").into_response()
    }
}
