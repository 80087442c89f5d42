//! Builds the [`Context`] when the process starts.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Context, Shared, watch};
use crate::argocd::{AppId, Snapshot};
use crate::clock;
use crate::cluster::{Api, Kubeconfig, digest_key};
use crate::config::{Config, FullConfig};
use crate::entry::Entry;
use crate::ledger::{self, Ledger, Recorder};
use crate::metrics::Metrics;

const FIRST_CLOCK_TIMEOUT: Duration = Duration::from_secs(3);
const CLOCK_INTERVAL: Duration = Duration::from_secs(10);
const SPOKES_CLOCK_INTERVAL: Duration = Duration::from_mins(1);

impl Context {
    /// Opens the ledger, and returns once the snapshot has been filled.
    pub async fn start(
        config: Arc<Config>,
        kubeconfig: &Kubeconfig,
        metrics: Metrics,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        Self::start_with(config.into(), kubeconfig, metrics, shutdown).await
    }

    /// Like [`Self::start`], with every setting.
    pub(crate) async fn start_with(
        full_config: FullConfig,
        kubeconfig: &Kubeconfig,
        metrics: Metrics,
        shutdown: CancellationToken,
    ) -> anyhow::Result<Arc<Self>> {
        let config = full_config.base.clone();
        let local = Api::connect(kubeconfig).await?;
        let hub = local.hub(&config).await?;
        let ledger = open_ledger(&config, &shutdown).await?;
        let watching = ledger.clone().replace_when_deleted(config.cluster.clone());
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(watching));
        if ledger.is_shared() {
            drop(tokio::time::timeout(FIRST_CLOCK_TIMEOUT, ledger.set_clock()).await);
        }
        let recorder = Recorder::start(ledger.clone(), config.clone(), &metrics);
        let snapshot = Shared::new(Snapshot::new(config.clone(), digest_key::load(&local, &config).await?));
        snapshot.set_config(Arc::new(full_config));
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
        let weak = Arc::downgrade(&context);
        context
            .recorder
            .set_apps(Box::new(move |app: &AppId| weak.upgrade()?.snapshot.app(app)));
        if context.ledger.is_spoke() {
            tokio::spawn(
                context
                    .shutdown
                    .clone()
                    .run_until_cancelled_owned(announce_spoke(context.clone())),
            );
        }
        if context.ledger.is_shared() {
            tokio::spawn(
                context
                    .shutdown
                    .clone()
                    .run_until_cancelled_owned(follow_database(context.clone())),
            );
        }
        watch::start(&context).await;
        Ok(context)
    }
}

async fn announce_spoke(context: Arc<Context>) {
    while let Err(error) = ledger::in_time(context.ledger.announce_spoke(&context.config)).await {
        tracing::debug!(%error, "cannot tell the hub this cluster's names");
        tokio::time::sleep(CLOCK_INTERVAL).await;
    }
}

/// Keeps the clock by PostgreSQL's, and records a gap for the entries that a failover loses.
async fn follow_database(context: Arc<Context>) {
    let Context {
        ledger,
        recorder,
        config,
        ..
    } = &*context;
    let interval = if ledger.is_spoke() {
        SPOKES_CLOCK_INTERVAL
    } else {
        CLOCK_INTERVAL
    };
    loop {
        if let Ok(since) = tokio::time::timeout(interval, ledger.next_loss()).await {
            let why = "The database lost its newest entries, as after a failover to a standby that lagged";
            recorder
                .record([Entry::gap(&config.cluster, since, clock::now(), why)])
                .await;
        }
        if let Err(error) = ledger::in_time(ledger.set_clock()).await {
            tracing::debug!(%error, "cannot ask the database for the time");
        }
    }
}

/// If the database is down, read-only or full, this returns all the same and migrates it later, so that the webhook can
/// guard and protect overrides meanwhile. Entries wait in the recorder.
async fn open_ledger(config: &Config, shutdown: &CancellationToken) -> ledger::Result<Ledger> {
    let ledger = Ledger::of(&config.ledger.url, Some(&*config.cluster).filter(|_| config.is_spoke()))?;
    let mut error = match ledger.migrate().await {
        Err(error) if error.is_outage() => error,
        other => return other.map(|()| ledger),
    };
    let retried = ledger.clone();
    let shutdown = shutdown.clone();
    tokio::spawn(async move {
        while error.is_outage() {
            tracing::warn!(%error, "going on without the ledger for now");
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Err(next) = retried.migrate().await else { return };
            error = next;
        }
        tracing::error!(%error, "shutting down");
        shutdown.cancel();
    });
    Ok(ledger)
}
