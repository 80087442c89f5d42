//! Writes a refresh signal to an Application, and records it. Both refresh and rescue send them.

use serde_json::json;

use super::app_writes::{is_outdated, record, result_label};
use crate::argocd::{Application, names};
use crate::cluster::{ApiResult, Patch, application_path};
use crate::entry::Action;
use crate::metrics::{Counter, Labelled};
use crate::runtime::Context;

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

    /// Fails unless the Application is still as `app` shows it, so it never replaces a request for a `hard` refresh.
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
                let message = format!("Asked Argo CD to refresh: {why}");
                record(self.context, Action::Refresh, &app.id, message, false).await;
            }
            Err(error) if is_outdated(error) => {}
            Err(error) => tracing::warn!(%error, app = %app.id, "cannot ask Argo CD to refresh"),
        }
        written.map(drop)
    }

    /// Records the signal that `observe` mode does not send.
    pub async fn observe(&self, app: &Application, reason: &'static str, why: &str) {
        self.counts
            .get_or_create(&[("reason", reason), ("result", "observed")])
            .inc();
        let message = format!("Would have asked Argo CD to refresh: {why}");
        record(self.context, Action::Refresh, &app.id, message, true).await;
    }
}
