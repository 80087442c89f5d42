//! What every handler and loop of a running process shares.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Shared, watch};
use crate::argocd::Snapshot;
use crate::cluster::{Api, Kubeconfig, digest_key};
use crate::config::Config;
use crate::ledger::{self, Ledger, Recorder};
use crate::metrics::Metrics;

pub struct Context {
    pub config: Arc<Config>,
    pub metrics: Metrics,
    pub ledger: Ledger,
    pub recorder: Recorder,
    /// The cluster whose writes are reviewed.
    pub local: Api,
    /// The cluster that Argo CD runs in. On a spoke it is read-only, and elsewhere it is the local one.
    pub hub: Api,
    pub snapshot: Shared,
    pub shutdown: CancellationToken,
}

impl Context {
    /// Opens the ledger, and returns once the snapshot has been filled.
    pub async fn start(
        config: Arc<Config>,
        kubeconfig: &Kubeconfig,
        metrics: Metrics,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        let local = Api::connect(kubeconfig).await?;
        let hub = local.hub(&config).await?;
        let ledger = open_ledger(&config.ledger.url, &shutdown).await?;
        let recorder = Recorder::start(ledger.clone(), config.clone(), &metrics);
        let snapshot = Shared::new(Snapshot::new(config.clone(), digest_key::load(&local, &config).await?));
        let context = Arc::new(Self {
            config,
            metrics,
            ledger,
            recorder,
            local,
            hub,
            snapshot,
            shutdown,
        });
        watch::start(&context).await;
        Ok(context)
    }
}

/// A database that is down must not keep the webhook from guarding, or from protecting overrides. Entries queue.
async fn open_ledger(url: &str, shutdown: &CancellationToken) -> ledger::Result<Ledger> {
    let ledger = Ledger::at(url)?;
    let mut outcome = match ledger.migrate().await {
        outcome @ Err(ledger::Error::Unreachable(_)) => outcome,
        other => return other.map(|()| ledger),
    };
    let (later, shutdown) = (ledger.clone(), shutdown.clone());
    tokio::spawn(async move {
        while let Err(error @ ledger::Error::Unreachable(_)) = &outcome {
            tracing::warn!(%error, "going on without the ledger for now");
            tokio::time::sleep(Duration::from_secs(1)).await;
            outcome = later.migrate().await;
        }
        if let Err(error) = outcome {
            tracing::error!(%error, "shutting down");
            shutdown.cancel();
        }
    });
    Ok(ledger)
}
