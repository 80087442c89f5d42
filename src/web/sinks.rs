//! The sinks for notifications: how each is doing, and a test of them all.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode, header};
use tokio::sync::Semaphore;

use super::Problem;
use crate::runtime::Context;
use crate::sidecar::notify::{self, SinkStatus, TestResult};

pub(crate) const SINKS: &str = "/api/v1/sinks";
pub(crate) const TEST: &str = "/api/v1/sinks/test";

static TESTS: Semaphore = Semaphore::const_new(1);

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new().route(SINKS, get(statuses)).route(TEST, post(test))
}

async fn statuses(State(context): State<Arc<Context>>) -> Result<Json<Vec<SinkStatus>>, Problem> {
    Ok(Json(notify::statuses(&context).await?))
}

async fn test(State(context): State<Arc<Context>>, headers: HeaderMap) -> Result<Json<Vec<TestResult>>, Problem> {
    // Another site can have a browser post a form here, but not with this type.
    if headers
        .get(header::CONTENT_TYPE)
        .is_none_or(|kind| kind != "application/json")
    {
        let advice = "Send this with Content-Type: application/json";
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, advice));
    }
    let busy = |_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "Another test is running: try again");
    let _turn = TESTS.try_acquire().map_err(busy)?;
    let config = context.current_config();
    Ok(Json(notify::test(&config.reach.notify, &config.cluster).await))
}
