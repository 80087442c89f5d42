//! Finds the installation that is to be checked.

use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;

use super::pods::{self, Obstacle, Pods};
use crate::cli::Global;
use crate::cli::connect::Server;
use crate::cluster::Api;
use crate::config::{Config, FullConfig};
use crate::time::between;
use crate::web::status::{self, FullStatus, Status};
use crate::webhook::canary;

/// For the server's status, and then for each check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

/// What every check starts from.
pub(super) struct Installation {
    pub api: Api,
    /// The server's, as far as they could be found.
    pub config: FullConfig,
    pub server: Result<(Server, FullStatus)>,
    /// The version that answered the canary.
    pub canary: Result<String, canary::Lost>,
    pub pods: Result<Pods>,
}

impl Installation {
    pub async fn find(global: &Global) -> Result<Self> {
        let given = global.full_config_with([])?;
        let api = global.api().await?;
        let server = in_time(async {
            let server = Server::connect(global).await?;
            let status: FullStatus = server.get(status::PATH).await?;
            Ok((server, status))
        });
        let server = server.await;
        let file = match &server {
            Ok((_, full)) => Some(full.status.config.to_string()),
            Err(_) => charts_config(&api, &given).await,
        };
        let config = file
            .and_then(|file| FullConfig::load(Some(&file), []).ok())
            .unwrap_or(given);
        let canary = canary::send(api.client(), &config.namespace, &config.registration.name).await;
        let pods = in_time(pods::survey(&api, &config)).await;
        Ok(Self {
            api,
            config,
            server,
            canary,
            pods,
        })
    }

    pub fn status(&self) -> Option<&Status> {
        self.server.as_ref().ok().map(|(_, full)| &full.status)
    }

    /// What is worth waiting for. A pod gets `limit` from its creation.
    pub fn awaited(&self, limit: Duration) -> Option<&str> {
        if self.runs_outside_the_cluster() {
            return None;
        }
        // A pod answers before the kubelet has seen that it is ready, so an answer does not end this wait.
        let pods = self.pods.as_ref().ok()?;
        let is_young = |since| between(since, Timestamp::now()) < limit;
        let is_starting = |obstacle: &&Obstacle| obstacle.starting_since.is_some_and(is_young);
        if let Some(obstacle) = pods.obstacles.iter().find(is_starting) {
            return Some(&obstacle.message);
        }
        let lacks_an_answer = matches!(self.canary, Err(canary::Lost::Unanswered)) || self.server.is_err();
        if lacks_an_answer && self.has_just_started() {
            Some("its pod has just started")
        } else {
            None
        }
    }

    pub fn has_just_started(&self) -> bool {
        self.pods.as_ref().is_ok_and(|pods| pods.has_just_started)
    }

    /// Both parts answer and there is no pod, whatever Deployments there are.
    pub fn runs_outside_the_cluster(&self) -> bool {
        self.canary.is_ok() && self.server.is_ok() && self.pods.as_ref().is_ok_and(|pods| pods.count == 0)
    }

    /// Whether its pods are the cause, so that what they have yet to make is no fault of its own.
    pub fn cannot_start(&self) -> bool {
        let is_blocked = |pods: &Pods| pods.ready == 0 && !pods.obstacles.is_empty();
        self.canary.is_err() && self.pods.as_ref().is_ok_and(is_blocked)
    }
}

/// The config file in the chart's ConfigMap.
pub(super) async fn charts_config(api: &Api, given: &Config) -> Option<String> {
    let path = format!(
        "/api/v1/namespaces/{}/configmaps/{}",
        given.namespace, given.registration.name
    );
    api.get_as::<ConfigMap>(&path).await.ok()??.data?.remove("config.yaml")
}

pub(super) async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(CHECK_TIMEOUT, work)
        .await
        .map_err(|_| anyhow!("no answer in {} s", CHECK_TIMEOUT.as_secs()))?
}
