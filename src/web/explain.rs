//! Explanations, as JSON.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::argocd::{AppId, SyncStatus};
use crate::cures::explain::Explanation;
use crate::runtime::Context;
use crate::runtime::explain::{Extent, GatherError, MayUse, explain_from};

/// An explanation holds all of an app's manifests in memory, several times over.
static AT_ONCE: Semaphore = Semaphore::const_new(2);

pub fn routes() -> Router<Arc<Context>> {
    Router::new()
        .route("/api/v1/explain", get(one_app))
        .route("/api/v1/out-of-sync", get(out_of_sync))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExplainQuery {
    app: String,
    /// Whether to search the Synced resources for fields that were added by hand.
    #[serde(default)]
    synced: bool,
}

/// Explains an app, after waiting for one of the turns of [`AT_ONCE`].
pub(super) async fn in_turn(
    context: &Context,
    app: &AppId,
    extent: Extent,
    may_use: MayUse<'_>,
) -> Result<Explanation, GatherError> {
    let _turn = AT_ONCE.acquire().await;
    explain_from(context, app, extent, may_use).await
}

async fn one_app(
    State(context): State<Arc<Context>>,
    Query(query): Query<ExplainQuery>,
) -> Result<Json<Explanation>, (StatusCode, String)> {
    let app = AppId::parse(&query.app, &context.config.argocd_namespace);
    let extent = if query.synced { Extent::All } else { Extent::OutOfSync };
    in_turn(&context, &app, extent, &|_| true)
        .await
        .map(Json)
        .map_err(|error| match error {
            GatherError::NoSuchApp(_) => (StatusCode::NOT_FOUND, error.to_string()),
            GatherError::Api(_) => (StatusCode::BAD_GATEWAY, error.to_string()),
        })
}

async fn out_of_sync(State(context): State<Arc<Context>>) -> Json<Vec<AppId>> {
    let snapshot = context.snapshot.read();
    Json(
        snapshot
            .apps
            .iter()
            .filter(|app| app.sync == SyncStatus::OutOfSync)
            .map(|app| app.id.clone())
            .collect(),
    )
}
