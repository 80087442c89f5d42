//! The page, the JSON API, and health. None of it changes the cluster or the history.
//!
//! A request to `--http-listen` goes through these steps:
//! 1. `access` lets it in, by its token or else by its `Host`.
//! 2. A handler reads the ledger, the snapshot or the cluster: `page` answers with HTML, and the others with
//!    data. A search of the history comes as `params`.
//! 3. `listing` streams whatever entries the answer has, so that it is never in memory whole.
//!
//! `health` and `extension` each have a listener of their own, without the first step.
//!
//! The mistake to avoid is to let what users wrote in an object become markup, so the page shows it through `html`.

pub mod access;
pub mod api;
pub(crate) mod coverage;
pub(crate) mod deletions;
pub(crate) mod drift;
pub mod explain;
pub(crate) mod extension;
pub mod health;
pub mod html;
mod listing;
mod notices;
pub mod page;
pub mod params;
mod problem;
mod repair;
pub(crate) mod sinks;
pub(crate) mod spokes;
pub mod status;
mod times;
pub(crate) mod verify;

#[doc(hidden)]
#[deprecated]
pub use crate::old_paths::web::*;
pub use problem::Problem;

use std::sync::Arc;

use axum::{Router, middleware};

use crate::runtime::Context;

/// What `--http-listen` serves.
pub fn router(context: Arc<Context>) -> anyhow::Result<Router> {
    access::check_settings(&context.config)?;
    Ok(api::routes()
        .merge(coverage::routes())
        .merge(deletions::routes())
        .merge(drift::routes())
        .merge(explain::routes())
        .merge(repair::routes())
        .merge(sinks::routes())
        .merge(spokes::routes())
        .merge(status::routes())
        .merge(verify::routes())
        .merge(page::routes())
        .fallback(page::not_found)
        .layer(middleware::from_fn_with_state(context.config.clone(), access::check))
        .with_state(context))
}
