//! `/metrics`, `/healthz` and `/readyz`. They answer from the process's first moment.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::{StatusCode, header};
use parking_lot::Mutex;

use crate::metrics::{self, Metrics};

/// Why the process is not ready, while it is not.
#[derive(Clone)]
pub struct Readiness(Arc<Mutex<Option<&'static str>>>);

impl Readiness {
    pub fn waiting(why: &'static str) -> Self {
        Self(Arc::new(Mutex::new(Some(why))))
    }

    pub fn set_ready(&self) {
        *self.0.lock() = None;
    }

    pub fn set_waiting(&self, why: &'static str) {
        *self.0.lock() = Some(why);
    }
}

/// A failing ledger does not make the process unready: the webhook still guards, and queues its entries.
pub fn router(metrics: Metrics, readiness: Readiness) -> Router {
    let ready = move || async move {
        readiness
            .0
            .lock()
            .map_or((StatusCode::OK, "ok"), |why| (StatusCode::SERVICE_UNAVAILABLE, why))
    };
    Router::new()
        .route(
            "/metrics",
            get(move || async move { ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics.encode()) }),
        )
        .route("/healthz", get(|| async { "ok" }))
        .route("/readyz", get(ready))
}
