//! What follows a loop's write to an Application: its entry, its metric label, and the pause if it failed.

use std::time::Duration;

use crate::argocd::AppId;
use crate::clock;
use crate::cluster::{ApiError, ApiResult};
use crate::entry::{Action, Entry};
use crate::runtime::Context;

/// Records what driftgate did to an app or, if `observed`, would have done.
pub async fn record(context: &Context, action: Action, app: &AppId, message: String, observed: bool) {
    let entry = Entry::own(action, &context.config.cluster, clock::now(), message).about_app(app);
    context.recorder.record([Entry { observed, ..entry }]).await;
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
