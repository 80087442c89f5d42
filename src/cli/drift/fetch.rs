//! Reads drift from the server, and a drift's object from the cluster.

use anyhow::Context as _;

use crate::argocd::{Listed, SyncStatus};
use crate::cli::connect::Server;
use crate::cluster::Api;
use crate::cluster::kinds::Urls;
use crate::drift::Drift;
use crate::web::drift::{DRIFT, DriftAnswer, DriftQuery};

pub struct Fetched {
    pub drifts: Vec<Drift>,
    /// The limit left some out.
    pub has_more: bool,
}

/// Page after page. A `limit` of zero is none.
pub async fn fetch(server: &Server, mut query: DriftQuery, limit: usize) -> anyhow::Result<Fetched> {
    let limit = if limit == 0 { usize::MAX } else { limit };
    let mut drifts = Vec::new();
    while drifts.len() <= limit {
        let url = format!("{DRIFT}?{}", serde_urlencoded::to_string(&query)?);
        let page: DriftAnswer = server.get(&url).await?;
        drifts.extend(page.drifts);
        query.cursor = page.next;
        if query.cursor.is_none() {
            break;
        }
    }
    let has_more = drifts.len() > limit;
    drifts.truncate(limit);
    Ok(Fetched { drifts, has_more })
}

/// In the version of the API that the drift's path is in.
pub async fn url_of(drift: &Drift, api: &Api, urls: &Urls) -> anyhow::Result<String> {
    let listed = Listed {
        key: drift.object.key(),
        version: drift.api_version.rsplit('/').next().unwrap_or_default(),
        status: SyncStatus::Unknown,
        requires_pruning: false,
    };
    let url = urls.of(api, listed).await?;
    url.with_context(|| format!("this cluster has no {} in {}", drift.object.kind, drift.api_version))
}

pub async fn read_live(api: &Api, url: &str) -> anyhow::Result<String> {
    api.get(url).await?.context("it no longer exists")
}
