//! What `driftgate repair` needs from the server: its settings, and what git declares for an app.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::argocd::{AppId, Listed};
use crate::cluster::repair_inputs;
use crate::cures::removals::repair::{ServerAnswer, SharedObject};
use crate::runtime::Context;

/// An answer holds all of an app's manifests in memory.
static AT_ONCE: Semaphore = Semaphore::const_new(2);

pub fn routes() -> Router<Arc<Context>> {
    Router::new().route("/api/v1/repair", get(answer))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RepairQuery {
    app: String,
}

async fn answer(State(context): State<Arc<Context>>, Query(query): Query<RepairQuery>) -> Json<ServerAnswer> {
    let _turn = AT_ONCE.acquire().await;
    let app = AppId::parse(&query.app, &context.config.argocd_namespace);
    Json(ServerAnswer {
        repair_inputs: repair_inputs(&context.current_config(), &app).await,
        shared: shared_objects(&context, &app),
    })
}

fn shared_objects(context: &Context, id: &AppId) -> Vec<SharedObject> {
    let Some(app) = context.snapshot.app(id) else {
        return Vec::new();
    };
    let shared = |listed: Listed| {
        let other = context.snapshot.read().other_app_declaring(listed.key, id)?.clone();
        Some(SharedObject {
            object: listed.key.into(),
            app: other,
        })
    };
    app.resources.iter().filter_map(shared).collect()
}
