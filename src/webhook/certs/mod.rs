//! The webhook's serving certificate: issued or supplied, and replaced without a restart. See `certs/README.md`.
//!
//! 1. Every few seconds the certificate is read from the admin's files, or from driftgate's Secret (`source`).
//! 2. It is checked: its dates, its host, its key and its authority (`pair`). If it is broken, the last one stays.
//! 3. A new one waits until the webhook configurations trust it (`handover`).
//! 4. [`Certificates`] gives the result to each new connection, and the authorities to `registration`.
//!
//! The mistake to avoid is to serve a certificate before the API server trusts it, since every call then fails.

mod handover;
mod pair;
mod source;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use arc_swap::ArcSwap;
use rustls::ServerConfig;
use tokio::time::{sleep, timeout};

pub use pair::{Chain, provider};
pub use source::{host, only_certificates, pems_of, secret_name};

use self::handover::{Handover, Trust};
use self::source::{CertificateSource, Renewal};
use super::registration::{Kind, LiveConfiguration};
use crate::cluster::describe;
use crate::metrics::Gauge;
use crate::runtime::Context;

const POLL_INTERVAL: Duration = Duration::from_secs(3);
const LOAD_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Certificates(Arc<ArcSwap<InUse>>);

struct InUse {
    server_config: Arc<ServerConfig>,
    bundle: String,
}

impl Certificates {
    /// Loads or issues the first certificate, and keeps it current until shutdown.
    pub async fn start(context: &Arc<Context>) -> Result<Self> {
        let source = CertificateSource::new(&context.config, context.local.client());
        let first = timeout(LOAD_TIMEOUT, source.load(&context.config, Renewal::OnlyIfUnusable))
            .await
            .context("cannot load a certificate")?;
        let handover = Handover::new(first.map_err(|error| anyhow!(describe(error)))?);
        let client_ca = client_ca(context).await?;
        let current = InUse::of(&handover, client_ca.as_deref())?;
        let certificates = Self(Arc::new(ArcSwap::from_pointee(current)));
        let reloader = Reloader {
            context: Arc::clone(context),
            source,
            handover,
            client_ca,
        };
        tokio::spawn(
            context
                .shutdown
                .clone()
                .run_until_cancelled_owned(reloader.run(certificates.clone())),
        );
        Ok(certificates)
    }

    /// For one new connection.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.0.load().server_config)
    }

    /// The authorities that the API server should trust, in PEM.
    pub fn bundle(&self) -> String {
        self.0.load().bundle.clone()
    }
}

impl InUse {
    fn of(handover: &Handover, client_ca: Option<&str>) -> Result<Self> {
        let server_config = Arc::new(handover.served.server_config(client_ca)?);
        Ok(Self {
            server_config,
            bundle: handover.bundle(Instant::now()),
        })
    }
}

async fn client_ca(context: &Context) -> Result<Option<String>> {
    let Some(path) = &context.config.client_ca else {
        return Ok(None);
    };
    source::read(path).await.map(Some)
}

struct Reloader {
    context: Arc<Context>,
    source: CertificateSource,
    handover: Handover,
    /// The last one that was usable.
    client_ca: Option<String>,
}

impl Reloader {
    async fn run(mut self, certificates: Certificates) {
        let metrics = &self.context.metrics;
        let expiry: Gauge = metrics.metric(
            "certificate_expiry_timestamp_seconds",
            "When the served certificate expires",
        );
        let failing: Gauge = metrics.metric(
            "certificate_reload_failing",
            "1 while a newer certificate or client CA cannot be used",
        );
        let mut last_error = None;
        loop {
            expiry.set(self.handover.served.chain.expires.as_second());
            sleep(POLL_INTERVAL).await;
            let error = timeout(LOAD_TIMEOUT, self.reload())
                .await
                .unwrap_or_else(|timed_out| Err(timed_out.into()))
                .err();
            let error = error.map(describe);
            if error != last_error
                && let Some(error) = &error
            {
                tracing::warn!(error, "keeping the last good certificate");
            }
            failing.set(error.is_some().into());
            last_error = error;
            if let Ok(current) = InUse::of(&self.handover, self.client_ca.as_deref()) {
                certificates.0.store(Arc::new(current));
            }
        }
    }

    async fn reload(&mut self) -> Result<()> {
        // Both are tried, so that a broken client CA does not hold up a renewal, nor the reverse.
        let serving = self.reload_serving().await;
        let client = self.reload_client_ca().await;
        serving.and(client)
    }

    async fn reload_serving(&mut self) -> Result<()> {
        self.handover
            .offer(self.source.load(&self.context.config, Renewal::WhenDue).await?);
        if let Some(next) = &self.handover.next {
            let trust = self.trust(&next.chain).await?;
            self.handover.advance(trust, Instant::now());
            if self.handover.next.is_none() {
                tracing::info!(expires = %self.handover.served.chain.expires, "serving a new certificate");
            }
        }
        Ok(())
    }

    async fn reload_client_ca(&mut self) -> Result<()> {
        let client_ca = client_ca(&self.context).await?;
        self.handover.served.server_config(client_ca.as_deref())?;
        self.client_ca = client_ca;
        Ok(())
    }

    /// Whether every registered `caBundle` trusts the served certificate, and the next.
    async fn trust(&self, next: &Chain) -> Result<Trust> {
        let client = self.context.local.client();
        let config = &self.context.config;
        let mut bundles = Vec::new();
        for kind in Kind::ALL {
            match kind.get(client, &config.registration.name).await {
                Ok(live) => bundles.extend(live.iter().flat_map(LiveConfiguration::bundles)),
                // An admin who registers by hand need not let driftgate read the configurations.
                Err(kube::Error::Api(status)) if status.code == 403 && !config.register => {}
                Err(error) => return Err(error.into()),
            }
        }
        let is_trusted = |chain: &Chain| {
            chain.expires > jiff::Timestamp::now()
                && !bundles.is_empty()
                && bundles.iter().all(|bundle| chain.is_trusted_by(bundle))
        };
        Ok(Trust {
            served: is_trusted(&self.handover.served.chain),
            next: is_trusted(next),
        })
    }
}
