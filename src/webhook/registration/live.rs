//! The webhook configurations as they stand in the cluster, and the off switch that they carry.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::manifests::OVERRIDE_ENTRIES;

/// `driftgate off` sets this on each configuration: to `all`, or to any other value to keep override protection.
pub const OFF: &str = "driftgate.io/off";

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

    pub async fn get(self, client: &Client, name: &str) -> kube::Result<Option<Live>> {
        Ok(self.api(client).get_opt(name).await?.map(Live))
    }

    /// The configuration, or its absence, at once and after each change. It outlasts errors.
    pub fn watch(self, client: &Client, name: &str) -> impl Stream<Item = Option<Live>> + Send + use<> {
        let by_name = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let mut listed = None;
        watcher(self.api(client), by_name)
            .default_backoff()
            .filter_map(move |event| {
                std::future::ready(match event {
                    Ok(watcher::Event::Apply(object)) => Some(Some(Live(object))),
                    Ok(watcher::Event::Delete(_)) => Some(None),
                    Ok(watcher::Event::InitDone) => Some(listed.take()),
                    Ok(watcher::Event::InitApply(object)) => {
                        listed = Some(Live(object));
                        None
                    }
                    Ok(watcher::Event::Init) | Err(_) => None,
                })
            })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Switch {
    #[default]
    On,
    /// Only overrides are still protected.
    Off,
    AllOff,
}

impl Switch {
    pub fn of(annotations: &BTreeMap<String, String>) -> Self {
        match annotations
            .get(OFF)
            .map(|value| value.trim().to_ascii_lowercase())
            .as_deref()
        {
            None | Some("false") => Self::On,
            Some("all") => Self::AllOff,
            Some(_) => Self::Off,
        }
    }

    /// The value of [`OFF`].
    pub fn annotation(self) -> Option<&'static str> {
        match self {
            Self::On => None,
            Self::Off => Some("true"),
            Self::AllOff => Some("all"),
        }
    }

    pub fn keeps(self, entry: &Value) -> bool {
        match self {
            Self::On => true,
            Self::Off => entry
                .get("name")
                .and_then(Value::as_str)
                .is_some_and(|name| OVERRIDE_ENTRIES.contains(&name)),
            Self::AllOff => false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Live(pub DynamicObject);

impl Live {
    pub fn switch(&self) -> Switch {
        Switch::of(self.0.annotations())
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

    /// Changes whenever its entries do.
    pub fn edition(&self) -> (Option<String>, Option<i64>) {
        (self.0.uid(), self.0.metadata.generation)
    }
}
