//! The loop that applies the webhook configurations, and records when they were not in place.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::ClusterRole;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::conditions::Tracking;
use super::live::{Kind, LiveConfiguration};
use super::manifests::Manifests;
use super::switch::{Claim, OFF_SINCE, Switch};
use crate::argocd::names;
use crate::clock;
use crate::cluster::describe;
use crate::config::Config;
use crate::entry::{Action, Entry};
use crate::runtime::{Context, lease};
use crate::webhook::certs::Certificates;

/// Also the shortest time between two applies, should another controller rewrite the configurations for ever.
const TICK: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// How often to check without a cause, in case a watch has stalled or the owner was replaced.
const RESYNC_INTERVAL: Duration = Duration::from_mins(1);
const REGISTER_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn run(context: Arc<Context>, certificates: Certificates) {
    lease::while_leading(&context, "registration", || keep_registered(&context, &certificates)).await;
}

/// What the manifests depend on that can change while driftgate runs.
struct ManifestInputs {
    config: Arc<Config>,
    tracking: Tracking,
    ca_bundle: String,
}

impl ManifestInputs {
    fn current(context: &Context, certificates: &Certificates) -> Self {
        let snapshot = context.snapshot.read();
        Self {
            config: snapshot.config.clone(),
            tracking: Tracking::new(&snapshot.settings, snapshot.projects.values()),
            ca_bundle: certificates.bundle(),
        }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.config, &other.config) && self.tracking == other.tracking && self.ca_bundle == other.ca_bundle
    }
}

async fn keep_registered(context: &Context, certificates: &Certificates) {
    let watches = Kind::ALL.map(|kind| {
        kind.watch(context.local.client(), &context.config.registration.name)
            .boxed()
    });
    let mut changes = stream::select_all(watches);
    let mut registrar = Registrar {
        context,
        applied: None,
        sent_mutating: Value::Null,
        sent_validating: Value::Null,
        intact_at: clock::now(),
    };
    let mut registered = None;
    let mut due = Instant::now();
    let mut last_error = None;
    loop {
        let wanted = ManifestInputs::current(context, certificates);
        let is_registered = registered.as_ref().is_some_and(|inputs| wanted.is_same_as(inputs));
        if !is_registered || Instant::now() >= due {
            let manifests = Manifests {
                config: &wanted.config,
                tracking: &wanted.tracking,
                ca_bundle: Some(&wanted.ca_bundle),
            };
            let outcome = timeout(REGISTER_TIMEOUT, registrar.register(&manifests))
                .await
                .unwrap_or_else(|timed_out| Err(timed_out.into()));
            if let Err(error) = outcome {
                let error = describe(error);
                if last_error.as_ref() != Some(&error) {
                    tracing::warn!(error, "cannot register the webhook; trying again");
                }
                last_error = Some(error);
                registered = None;
                sleep(RETRY_DELAY).await;
                continue;
            }
            registered = Some(wanted);
            due = Instant::now() + RESYNC_INTERVAL;
            last_error = None;
        }
        let quiet_since = clock::now();
        let next_tick = Instant::now() + TICK;
        while let Ok(Some(_)) = tokio::time::timeout_at(next_tick, changes.next()).await {
            due = Instant::now();
        }
        if due > Instant::now() {
            registrar.intact_at = quiet_since;
        }
    }
}

struct Registrar<'a> {
    context: &'a Context,
    /// The validating configuration, which is the one that records, as it was last applied.
    applied: Option<LiveConfiguration>,
    /// The last manifest of each kind, with the resourceVersion that it led to.
    sent_mutating: Value,
    sent_validating: Value,
    /// When the configurations were last known to be as they were applied.
    intact_at: Timestamp,
}

impl Registrar<'_> {
    async fn register(&mut self, manifests: &Manifests<'_>) -> Result<()> {
        let client = self.context.local.client();
        let name = &self.context.config.registration.name;
        let owner = self.owner().await?;
        for kind in Kind::ALL {
            let live = kind.get(client, name).await?;
            let switch = live.as_ref().map(LiveConfiguration::switch).unwrap_or_default();
            let off_since = live.as_ref().and_then(LiveConfiguration::off_since);
            let mut manifest = manifests.render(kind, switch);
            let off_since_annotation = match switch {
                Switch::On => None,
                Switch::Off | Switch::AllOff => Some(off_since.unwrap_or(self.intact_at)),
            };
            let metadata = json!({
                // If `driftgate off` writes between the read and this apply, the apply must fail.
                "resourceVersion": live.as_ref().and_then(|live| live.0.resource_version()),
                "ownerReferences": [owner],
                "annotations": {OFF_SINCE: off_since_annotation},
            });
            json_patch::merge(&mut manifest, &json!({"metadata": metadata}));
            let sent = match kind {
                Kind::Mutating => &mut self.sent_mutating,
                Kind::Validating => &mut self.sent_validating,
            };
            // An apply that changes nothing would still be a write in the audit log.
            if *sent == manifest {
                continue;
            }
            let params = PatchParams::apply(names::DRIFTGATE_MANAGER).force();
            let applied = kind.api(client).patch(name, &params, &Patch::Apply(&manifest)).await;
            let applied =
                LiveConfiguration(applied.with_context(|| format!("cannot apply the {} {name}", kind.name()))?);
            json_patch::merge(
                &mut manifest,
                &json!({"metadata": {"resourceVersion": applied.0.resource_version()}}),
            );
            *sent = manifest;
            if live.as_ref().map(LiveConfiguration::edition) != Some(applied.edition()) {
                tracing::info!(kind = kind.name(), ?switch, "registered");
            }
            if kind == Kind::Validating {
                self.record(live.as_ref(), off_since, applied).await;
            }
        }
        Ok(())
    }

    /// Tells the ledger of the switch, and of any time in which the entries were not in place.
    async fn record(
        &mut self,
        found: Option<&LiveConfiguration>,
        off_since: Option<Timestamp>,
        applied: LiveConfiguration,
    ) {
        let cluster = &self.context.config.cluster;
        let now = clock::now();
        // The gap ends a tick from now, since the API server needs a moment to act on the new configuration.
        let gap = |since, why| Entry::gap(cluster, since, now + TICK, why);
        let tampered = self
            .applied
            .as_ref()
            .is_some_and(|last| Some(last.edition()) != found.map(LiveConfiguration::edition));
        let entries = match (applied.switch(), off_since) {
            (Switch::On, Some(since)) => {
                vec![
                    gap(since, "driftgate was switched off"),
                    Entry::own(Action::On, cluster, now, "Switched on"),
                ]
            }
            (Switch::On, None) if tampered => {
                vec![gap(self.intact_at, "the webhook configuration was changed or deleted")]
            }
            (Switch::Off | Switch::AllOff, None) => {
                let message = format!("Switched off{}", Claim::of(applied.0.annotations()));
                vec![Entry::own(Action::Off, cluster, now, message)]
            }
            _ => Vec::new(),
        };
        self.applied = Some(applied);
        self.context.recorder.record(entries).await;
    }

    /// The object whose deletion takes the configurations with it: `registration.owner`, or else driftgate's Namespace.
    async fn owner(&self) -> Result<OwnerReference> {
        let client = self.context.local.client().clone();
        let config = &self.context.config;
        let owner = if let Some(role) = &config.registration.owner {
            let role = Api::<ClusterRole>::all(client)
                .get(role)
                .await
                .context("cannot read registration.owner")?;
            role.owner_ref(&())
        } else {
            let namespace = Api::<Namespace>::all(client).get(&config.namespace).await;
            namespace.context("cannot read driftgate's Namespace")?.owner_ref(&())
        };
        owner.context("the owner has no uid")
    }
}
