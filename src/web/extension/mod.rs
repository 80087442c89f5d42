//! The API behind the tab in Argo CD's UI. `docs/argocd-ui.md` describes it.
//!
//! 1. argocd-server checks the user's right to one app, and passes the call on with a shared secret.
//! 2. `caller` checks that secret, and takes the app from the headers that Argo CD checked.
//! 3. `overview`, `history` and `explanation` answer for that app, in words that are ready to show.
//!
//! The mistake to avoid is to take the app from anywhere else: Argo CD checks neither path nor query. That is also why
//! these routes have a listener of their own, which serves nothing of the page's API.

mod caller;
mod history;
mod overview;

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router, middleware};
use http::StatusCode;

use self::caller::CheckedApp;
use super::{Problem, access, explain};
use crate::cures::explain::Explanation;
use crate::entry::RawEntry;
use crate::runtime::Context;
use crate::runtime::explain::Extent;

pub(crate) use caller::TOKEN_HEADER;

pub(crate) fn router(context: Arc<Context>) -> Router {
    Router::new()
        .route("/v1/overview", get(overview::get))
        .route("/v1/history", get(history::get))
        .route("/v1/explanation", get(explanation))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "There is nothing at this path"))
        .layer(middleware::from_fn_with_state(context.clone(), caller::require_token))
        .layer(middleware::map_response(async |response| access::protected(response)))
        .with_state(context)
}

async fn explanation(State(context): State<Arc<Context>>, app: CheckedApp) -> Result<Json<Explanation>, Problem> {
    let is_its_own = |entry: &RawEntry| app.is_heir_to(&entry.audit.project, entry.time);
    let explanation = explain::in_turn(&context, &app.view.id, Extent::OutOfSync, &is_its_own).await;
    let mut explanation = explanation.map_err(|error| Problem::new(StatusCode::BAD_GATEWAY, error.to_string()))?;
    if let Some(placement) = &mut explanation.placement {
        placement.parent = None;
    }
    Ok(Json(explanation))
}
