//! Writing a refresh signal, and putting it on the record.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::argocd::{Application, names};
use crate::cluster::{ApiError, ApiResult, Patch, application_path};
use crate::entry::{Action, Entry};
use crate::metrics::{Counter, Labelled};
use crate::runtime::Context;
use crate::time::between;

pub struct Signals<'c> {
    context: &'c Context,
    counts: Labelled<Counter, 2>,
}

impl<'c> Signals<'c> {
    pub fn new(context: &'c Context) -> Self {
        Self {
            context,
            counts: context
                .metrics
                .metric("refresh_signals", "Refresh signals, by reason and result"),
        }
    }

    /// Fails unless the Application is still as `app` shows it, so it never replaces somebody's `hard`.
    pub async fn send(&self, app: &Application, reason: &'static str, why: &str) -> ApiResult<()> {
        let metadata = json!({"resourceVersion": app.resource_version, "annotations": {names::REFRESH: "normal"}});
        let patch = json!({"metadata": metadata});
        let written = self
            .context
            .hub
            .patch(&application_path(&app.id), Patch::Merge, &patch)
            .await;
        self.counts
            .get_or_create(&[("reason", reason), ("result", result_label(&written, "sent"))])
            .inc();
        match &written {
            Ok(_) => {
                self.record(app, format!("Asked Argo CD to refresh: {why}"), false)
                    .await;
            }
            Err(error) if is_outdated(error) => {}
            Err(error) => tracing::warn!(%error, app = %app.id, "cannot ask Argo CD to refresh"),
        }
        written.map(drop)
    }

    pub async fn observe(&self, app: &Application, reason: &'static str, why: &str) {
        self.counts
            .get_or_create(&[("reason", reason), ("result", "observed")])
            .inc();
        self.record(app, format!("Would have asked Argo CD to refresh: {why}"), true)
            .await;
    }

    async fn record(&self, app: &Application, message: String, observed: bool) {
        let entry = Entry::own(Action::Refresh, &self.context.config.cluster, Timestamp::now(), message);
        self.context
            .recorder
            .record([Entry {
                observed,
                ..entry.about_app(&app.id)
            }])
            .await;
    }
}

/// The Application has changed, or gone, since it was read.
pub fn is_outdated(error: &ApiError) -> bool {
    matches!(error.code(), Some(404 | 409))
}

pub fn result_label<T>(written: &ApiResult<T>, success: &'static str) -> &'static str {
    match written {
        Ok(_) => success,
        Err(error) if is_outdated(error) => "conflict",
        Err(_) => "error",
    }
}

/// How long to leave an Application alone after a failed call.
pub fn pause_after(error: &ApiError) -> Duration {
    if is_outdated(error) {
        Duration::from_millis(100)
    } else {
        Duration::from_secs(5)
    }
}

/// With None, for ever.
pub async fn sleep_until(time: Option<Timestamp>) {
    match time.map(|time| between(Timestamp::now(), time)) {
        Some(Duration::ZERO) => {}
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}
