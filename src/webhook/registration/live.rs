//! The webhook configurations as they stand in the cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::switch::{OFF_SINCE, Switch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Mutating,
    Validating,
}

impl Kind {
    /// The canary tests the validating one, so that is registered last.
    pub const ALL: [Self; 2] = [Self::Mutating, Self::Validating];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mutating => "MutatingWebhookConfiguration",
            Self::Validating => "ValidatingWebhookConfiguration",
        }
    }

    pub fn route(self) -> &'static str {
        match self {
            Self::Mutating => "/mutate",
            Self::Validating => "/validate",
        }
    }

    pub fn api(self, client: &Client) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", self.name());
        Api::all_with(client.clone(), &ApiResource::from_gvk(&kind))
    }

    pub async fn get(self, client: &Client, name: &str) -> kube::Result<Option<LiveConfiguration>> {
        Ok(self.api(client).get_opt(name).await?.map(LiveConfiguration))
    }

    /// The configuration, or its absence, at once and after each change. After an error it tries again.
    pub fn watch(self, client: &Client, name: &str) -> impl Stream<Item = Option<LiveConfiguration>> + Send + use<> {
        let by_name = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut listed = None;
        watcher(self.api(client), by_name)
            .default_backoff()
            .filter_map(move |event| {
                std::future::ready(match event {
                    Ok(watcher::Event::Apply(object)) => Some(Some(LiveConfiguration(object))),
                    Ok(watcher::Event::Delete(_)) => Some(None),
                    Ok(watcher::Event::InitDone) => Some(listed.take()),
                    Ok(watcher::Event::InitApply(object)) => {
                        listed = Some(LiveConfiguration(object));
                        None
                    }
                    Ok(watcher::Event::Init) | Err(_) => None,
                })
            })
    }
}

/// A mutating or validating webhook configuration, as the API server has it.
#[derive(Clone, Debug)]
pub struct LiveConfiguration(pub DynamicObject);

impl LiveConfiguration {
    pub fn switch(&self) -> Switch {
        Switch::of(self.0.annotations())
    }

    /// None while it is on, and until the leader has seen that it is off.
    pub(crate) fn off_since(&self) -> Option<Timestamp> {
        self.0.annotations().get(OFF_SINCE)?.parse().ok()
    }

    pub fn entries(&self) -> &[Value] {
        self.0
            .data
            .get("webhooks")
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    /// Each entry's `caBundle`, in PEM.
    pub fn bundles(&self) -> impl Iterator<Item = Vec<u8>> {
        let decode = |entry: &Value| {
            BASE64_STANDARD
                .decode(entry.pointer("/clientConfig/caBundle")?.as_str()?)
                .ok()
        };
        self.entries()
            .iter()
            .map(move |entry| decode(entry).unwrap_or_default())
    }

    /// Its uid and generation, which change whenever its entries do.
    pub fn edition(&self) -> (Option<String>, Option<i64>) {
        (self.0.uid(), self.0.metadata.generation)
    }
}
