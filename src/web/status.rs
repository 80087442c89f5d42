//! What the server knows of itself, for `driftgate doctor`.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::Config;
use crate::ledger::in_time;
use crate::runtime::Context;

pub const PATH: &str = "/api/v1/status";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub version: String,
    /// As a config file would have it, without the ledger's and Argo CD's addresses, which may hold a password.
    pub config: Value,
    /// Who the API server takes driftgate for.
    pub user: Option<User>,
    pub ledger: Result<LedgerStatus, String>,
    /// The Applications that it knows, and how many of them deploy to its cluster.
    pub applications: usize,
    pub applications_here: usize,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct User {
    pub username: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LedgerStatus {
    pub is_shared: bool,
    /// How long the oldest unsettled entry has waited.
    pub lag_seconds: i64,
}

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new().route(PATH, get(status))
}

async fn status(State(context): State<Arc<Context>>) -> Json<Status> {
    let (oldest, user) = tokio::join!(
        in_time(context.ledger.oldest_unsettled(&context.config.cluster)),
        user(&context)
    );
    let ledger = oldest.map_err(|error| error.to_string()).map(|oldest| LedgerStatus {
        is_shared: context.ledger.is_shared(),
        lag_seconds: oldest.map_or(0, |oldest| Timestamp::now().duration_since(oldest).as_secs()),
    });
    let snapshot = context.snapshot.read();
    Json(Status {
        version: env!("CARGO_PKG_VERSION").into(),
        config: without_addresses(&context.config),
        user,
        ledger,
        applications: snapshot.apps.count(),
        applications_here: snapshot
            .apps
            .iter()
            .filter(|app| app.deploys_here(&context.config))
            .count(),
    })
}

async fn user(context: &Context) -> Option<User> {
    let review = context
        .local
        .create("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({}))
        .await
        .ok()?;
    User::deserialize(
        serde_json::from_str::<Value>(&review)
            .ok()?
            .pointer("/status/userInfo")?,
    )
    .ok()
}

fn without_addresses(config: &Config) -> Value {
    let mut config = json!(config);
    json_patch::merge(&mut config, &json!({"ledger": {"url": null}, "argocdUrl": null}));
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_config_reads_back_and_holds_no_password() {
        let file = "{ledger: 'postgres://a:hunter2@db/x', argocdUrl: 'https://a:hunter2@cd', argocdNamespace: cd}";
        let shown = without_addresses(&Config::load(Some(file), []).unwrap()).to_string();
        assert!(!shown.contains("hunter2"));
        assert_eq!(Config::load(Some(&shown), []).unwrap().argocd_namespace, "cd");
    }
}
