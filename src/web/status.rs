//! What the server knows of itself, for `driftgate doctor`.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::access;
use crate::argocd::{Application, Snapshot, names};
use crate::clock;
use crate::config::{CureSettings, DEFAULT_SEAL_INTERVAL, FullConfig, ReachSettings, Scope};
use crate::entry::{Action, Entry};
use crate::ledger::{self, Filter, Spoke};
use crate::runtime::{ConfigFileState, Context};
use crate::sidecar::notify::{self, SinkStatus};
use crate::webhook::unknown_apps::NOT_AN_ALIAS;

pub const PATH: &str = "/api/v1/status";

/// Less than `doctor` waits for the answer, so that it can name a ledger that hangs.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(12);
const HUB_TIMEOUT: Duration = Duration::from_secs(5);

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

/// The whole answer. A server of release 0.1.0 gives only the [`Status`].
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FullStatus {
    #[serde(flatten)]
    pub status: Status,
    #[serde(default)]
    pub config_file: ConfigFileState,
    /// The index of each scope that holds for no Application.
    #[serde(default)]
    pub unmatched_scopes: Vec<usize>,
    #[serde(default)]
    pub webhooks: Webhooks,
    #[serde(default)]
    pub keeping: Option<Keeping>,
    /// On the hub.
    #[serde(default)]
    pub spokes: Vec<Spoke>,
    /// On a spoke: why the hub's Applications cannot be read.
    #[serde(default)]
    pub hub_error: Option<String>,
    /// On a spoke: the newest gap since its start that looks like a forgotten alias.
    #[serde(default)]
    pub alias_gap: Option<String>,
    #[serde(default)]
    pub sinks: Vec<SinkStatus>,
    /// Null if the extension is off, or its token cannot be read.
    #[serde(default)]
    pub extension_token_digest: Option<String>,
}

/// With it, `doctor` can compare Argo CD's copy of the token.
pub(crate) fn token_digest(token: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, token.trim().as_bytes()))
}

async fn extension_token_digest(context: &Context) -> Option<String> {
    let file = context.current_config().reach.extension.token_file.clone()?;
    Some(token_digest(&access::read_token(&file, "").await.ok()?))
}

/// How much the ledger holds, and how far it is sealed.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Keeping {
    pub bytes: u64,
    /// Of the oldest entry, and of the oldest that waits for a seal.
    pub age_seconds: i64,
    pub unsealed_seconds: i64,
}

async fn keeping(context: &Context) -> ledger::Result<Keeping> {
    let ledger = &context.ledger;
    Ok(Keeping {
        bytes: ledger.size().await?.unsigned_abs(),
        age_seconds: ledger.oldest_time().await?.map_or(0, seconds_since),
        unsealed_seconds: ledger.oldest_unsealed_time().await?.map_or(0, seconds_since),
    })
}

/// What the running webhooks have told the ledger.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Webhooks {
    /// How long ago one last committed its heartbeat.
    pub heartbeat_age_seconds: Option<i64>,
    /// How many have other settings in force than the process that answers.
    pub with_other_settings: usize,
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

async fn status(State(context): State<Arc<Context>>) -> Json<FullStatus> {
    let (spokes, hub_error, alias_gap, ledger, keeping, sinks, user) = tokio::join!(
        timeout(LEDGER_TIMEOUT, context.ledger.spokes(&context.config.cluster)),
        hub_error(&context),
        timeout(LEDGER_TIMEOUT, alias_gap(&context)),
        timeout(LEDGER_TIMEOUT, ledger(&context)),
        timeout(LEDGER_TIMEOUT, keeping(&context)),
        timeout(LEDGER_TIMEOUT, notify::statuses(&context)),
        user(&context)
    );
    let extension_token_digest = extension_token_digest(&context).await;
    let ledger = ledger.unwrap_or(Err(ledger::Error::Timeout));
    let snapshot = context.snapshot.read();
    let config = &snapshot.config;
    Json(FullStatus {
        spokes: spokes
            .ok()
            .and_then(Result::ok)
            .filter(|_| !config.is_spoke())
            .unwrap_or_default(),
        sinks: sinks.ok().and_then(Result::ok).unwrap_or_default(),
        extension_token_digest,
        hub_error,
        alias_gap: alias_gap.ok().and_then(Result::ok).flatten(),
        keeping: keeping.ok().and_then(Result::ok),
        config_file: context.snapshot.config_file(),
        unmatched_scopes: unmatched_scopes(&snapshot),
        webhooks: ledger.as_ref().map(|(_, webhooks)| *webhooks).unwrap_or_default(),
        status: Status {
            version: env!("CARGO_PKG_VERSION").into(),
            config: without_addresses(&context.current_config()),
            user,
            ledger: ledger.map(|(status, _)| status).map_err(|error| error.to_string()),
            applications: snapshot.apps.count(),
            applications_here: snapshot.apps.iter().filter(|app| app.deploys_here(config)).count(),
        },
    })
}

async fn ledger(context: &Context) -> ledger::Result<(LedgerStatus, Webhooks)> {
    let Context { ledger, config, .. } = context;
    ledger.check(&config.cluster).await?;
    let oldest = ledger.oldest_unsettled(&config.cluster).await?;
    let status = LedgerStatus {
        is_shared: ledger.is_shared(),
        lag_seconds: oldest.map_or(0, seconds_since),
    };
    let mut running = ledger.replicas(&config.cluster).await?;
    running.retain(|replica| !replica.stopped);
    let mut webhooks = Webhooks {
        heartbeat_age_seconds: running.iter().map(|replica| seconds_since(replica.seen)).min(),
        with_other_settings: 0,
    };
    let own_settings = context.settings_digest();
    for replica in &running {
        if ledger
            .announced_settings(replica)
            .await?
            .is_some_and(|digest| digest != own_settings)
        {
            webhooks.with_other_settings += 1;
        }
    }
    Ok((status, webhooks))
}

async fn hub_error(context: &Context) -> Option<String> {
    if !context.config.is_spoke() {
        return None;
    }
    let path = format!("/apis/{}/v1alpha1/applications?limit=1", names::GROUP);
    match timeout(HUB_TIMEOUT, context.hub.get(&path)).await {
        Ok(answer) => answer.err().map(|error| error.to_string()),
        Err(_) => Some(format!("no answer in {} s", HUB_TIMEOUT.as_secs())),
    }
}

async fn alias_gap(context: &Context) -> ledger::Result<Option<String>> {
    let Context { ledger, config, .. } = context;
    if !config.is_spoke() {
        return Ok(None);
    }
    let newest = |action, since, limit| Filter {
        cluster: Some(config.cluster.clone()),
        action: Some(action),
        since,
        limit: Some(limit),
        ..Filter::default()
    };
    let started = ledger
        .query(&newest(Action::Start, None, 1))
        .await?
        .pop()
        .map(|start| start.time);
    let gaps = ledger.query(&newest(Action::Gap, started, 100)).await?;
    let is_of_this_run = |gap: &Entry| gap.since >= started && gap.message.contains(NOT_AN_ALIAS);
    Ok(gaps.into_iter().find(is_of_this_run).map(|gap| gap.message))
}

fn seconds_since(time: Timestamp) -> i64 {
    clock::now().duration_since(time).as_secs()
}

fn unmatched_scopes(snapshot: &Snapshot) -> Vec<usize> {
    let holds = |scope: &Scope, app: &Application| {
        // An empty namespace stands for the app's destination.
        let listed = app.resources.iter().map(|listed| listed.key.namespace);
        let mut namespaces = std::iter::once("").chain(listed.filter(|_| !scope.namespaces.is_empty()));
        namespaces.any(|namespace| scope.matches(&app.subject(namespace)))
    };
    let scopes = snapshot.config.scopes.iter().enumerate();
    scopes
        .filter(|(_, scope)| !snapshot.apps.iter().any(|app| holds(scope, app)))
        .map(|(index, _)| index)
        .collect()
}

async fn user(context: &Context) -> Option<User> {
    let user = context.local.own_user().await?;
    Some(User {
        username: user.username?,
        groups: user.groups.unwrap_or_default(),
    })
}

fn without_addresses(config: &FullConfig) -> Value {
    let mut config = config.to_json();
    // An earlier release's `doctor` refuses a key that it does not know, so those are given only when they are set.
    if let Some(Value::Object(guard)) = config.get_mut("guard") {
        guard.retain(|key, value| !value.is_null() && (key != "allow" || *value != json!([])));
    }
    if let (Value::Object(sections), Value::Object(defaults)) = (&mut config, json!(CureSettings::default())) {
        for (section, default) in defaults {
            if let Some(Value::Object(keys)) = sections.get_mut(&section) {
                keys.retain(|key, value| (section == "rescue" && key == "mode") || default.get(key) != Some(value));
            }
        }
        let unset = json!(ReachSettings::default());
        sections.retain(|name, section| *section != json!({}) && unset.get(name) != Some(section));
    }
    if config.pointer("/ledger/seal") == Some(&json!(DEFAULT_SEAL_INTERVAL)) {
        json_patch::merge(&mut config, &json!({"ledger": {"seal": null}}));
    }
    json_patch::merge(&mut config, &json!({"ledger": {"url": null}, "argocdUrl": null}));
    config
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_the_first_release_lacks_is_given_only_when_it_is_set() {
        let shown = |file| without_addresses(&FullConfig::load(Some(file), []).unwrap());
        assert!(crate::config::Config::deserialize(shown("rescue: observe")).is_ok());
        let set = shown("{rescue: {hooks: yes}, deletions: on}");
        assert_eq!(set["rescue"], json!({"mode": "on", "hooks": true}));
        assert_eq!(set["deletions"], json!({"mode": "on"}));
    }

    #[test]
    fn the_config_reads_back_and_holds_no_password() {
        let file = "{ledger: 'postgres://a:hunter2@db/x', argocdUrl: 'https://a:hunter2@cd', argocdNamespace: cd}";
        let shown = without_addresses(&FullConfig::load(Some(file), []).unwrap()).to_string();
        assert!(!shown.contains("hunter2"));
        assert_eq!(FullConfig::load(Some(&shown), []).unwrap().argocd_namespace, "cd");
    }
}
