//! Finds the installation that is to be checked.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::ConfigMap;

use crate::cli::Global;
use crate::cli::connect::Server;
use crate::cluster::Api;
use crate::config::Config;
use crate::web::status::{self, Status};
use crate::webhook::canary;

/// For the server's status, and then for each check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(20);

/// What every check starts from.
pub(super) struct Installation {
    pub api: Api,
    /// The server's, as far as they could be found.
    pub config: Config,
    pub server: Result<(Server, Status)>,
    /// The version that answered the canary.
    pub canary: Result<String, canary::Lost>,
}

impl Installation {
    pub async fn find(global: &Global) -> Result<Self> {
        let given = global.config()?;
        let api = global.api().await?;
        let server = in_time(async {
            let server = Server::connect(global).await?;
            let status: Status = server.get(status::PATH).await?;
            Ok((server, status))
        });
        let server = server.await;
        let file = match &server {
            Ok((_, status)) => Some(status.config.to_string()),
            Err(_) => charts_config(&api, &given).await,
        };
        let config = file
            .and_then(|file| Config::load(Some(&file), []).ok())
            .unwrap_or(given);
        let canary = canary::send(api.client(), &config.namespace, &config.registration.name).await;
        Ok(Self {
            api,
            config,
            server,
            canary,
        })
    }

    pub fn status(&self) -> Option<&Status> {
        self.server.as_ref().ok().map(|(_, status)| status)
    }
}

/// The config file in the chart's ConfigMap, for when the server does not answer.
async fn charts_config(api: &Api, given: &Config) -> Option<String> {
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
