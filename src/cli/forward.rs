//! Finds driftgate's pods, and forwards a port to the API in one of them.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow};
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::config::Config;

const MAX_FORWARDS: usize = 32;

#[derive(Clone)]
pub(super) struct Forward {
    pods: kube::Api<Pod>,
    pub pod: String,
    pub port: u16,
}

/// Selects the objects of this installation.
pub(super) fn ours(config: &Config) -> ListParams {
    ListParams::default().labels(&format!("app.kubernetes.io/name={}", config.registration.name))
}

pub(super) async fn pods(client: &kube::Client, config: &Config) -> kube::Result<Vec<Pod>> {
    Ok(kube::Api::namespaced(client.clone(), &config.namespace)
        .list(&ours(config))
        .await?
        .items)
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(super) fn port(pod: &Pod, name: &str) -> Option<u16> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    ports
        .find(|port| port.name.as_deref() == Some(name))?
        .container_port
        .try_into()
        .ok()
}

impl Forward {
    /// Any replica of the sidecar will do, since they share the ledger.
    pub async fn find(client: &kube::Client, config: &Config) -> Result<Self> {
        let namespace = &config.namespace;
        let found = pods(client, config)
            .await
            .map_err(|error| refusal(error, "look for driftgate's pod"))?;
        let is_running = |pod: &&Pod| {
            pod.status
                .as_ref()
                .is_some_and(|status| status.phase.as_deref() == Some("Running"))
        };
        let pod = found
            .iter()
            .filter(is_running)
            .filter(|pod| port(pod, "api").is_some() || port(pod, "webhook").is_none())
            .max_by_key(|pod| is_ready(pod))
            .with_context(|| {
                format!("no driftgate pod runs in the namespace {namespace}: set DRIFTGATE_NAMESPACE, or give --server")
            })?;
        let port = port(pod, "api").unwrap_or(config.http_listen.port());
        Ok(Self {
            pods: kube::Api::namespaced(client.clone(), namespace),
            pod: pod.name_any(),
            port,
        })
    }

    /// One connection to the sidecar.
    pub async fn open(&self) -> Result<DuplexStream> {
        let forwarder = self.pods.portforward(&self.pod, &[self.port]).await;
        let mut forwarder = forwarder.map_err(|error| refusal(error, &format!("forward a port to {}", self.pod)))?;
        let stream = forwarder.take_stream(self.port);
        let error = forwarder.take_error(self.port);
        tokio::spawn(async move {
            // The forwarder gives up if nobody is there to be told of an error.
            let _listening = error;
            forwarder.join().await
        });
        stream.context("the port-forward has no stream")
    }

    pub async fn serve(self: Box<Self>, listener: TcpListener) {
        let this = Arc::<Self>::from(self);
        let permits = Arc::new(Semaphore::new(MAX_FORWARDS));
        while let (Ok(permit), Ok((mut browser, _))) = (permits.clone().acquire_owned().await, listener.accept().await)
        {
            let this = this.clone();
            tokio::spawn(async move {
                match this.open().await {
                    Ok(mut sidecar) => drop(tokio::io::copy_bidirectional(&mut browser, &mut sidecar).await),
                    Err(error) => drop(super::output::failure(&error)),
                }
                drop(permit);
            });
        }
    }
}

fn refusal(error: kube::Error, action: &str) -> anyhow::Error {
    use kube::client::UpgradeConnectionError::ProtocolSwitch;
    let is_forbidden = matches!(&error, kube::Error::Api(status) if status.code == 403)
        || matches!(
            error,
            kube::Error::UpgradeConnection(ProtocolSwitch(StatusCode::FORBIDDEN))
        );
    if is_forbidden {
        return anyhow!("you may not {action}: ask to be bound to the Role driftgate-reader in its namespace");
    }
    anyhow!("cannot {action}: {}", anyhow::Error::new(error).root_cause())
}
