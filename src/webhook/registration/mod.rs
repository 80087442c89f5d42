//! Registers the webhook with the API server, and keeps it registered. See `docs/install.md`.

mod conditions;
mod live;
mod manifests;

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

pub use conditions::Tracking;
pub use live::{Kind, Live, OFF, Switch};
pub use manifests::Manifests;

use super::certs::Certificates;
use crate::argocd::names;
use crate::cluster::describe;
use crate::entry::{Action, Entry};
use crate::runtime::{Context, lease};

/// When the entries were last known to be in place. It is there while they are off, so that the gap survives a restart.
const OFF_SINCE: &str = "driftgate.io/off-since";

/// Also the shortest time between two applies, should another controller rewrite the configurations for ever.
const TICK: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(2);
/// In case a watch has stalled, or the owner was replaced.
const RESYNC: Duration = Duration::from_mins(1);
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn run(context: Arc<Context>, certificates: Certificates) {
    lease::while_leading(&context, "registration", || keep_registered(&context, &certificates)).await;
}

/// Runs `work` except while driftgate is switched off, and starts it afresh each time.
pub async fn while_on<F: Future<Output = ()>>(context: Arc<Context>, work: impl Fn(Arc<Context>) -> F) {
    let watch = Kind::Validating.watch(context.local.client(), &context.config.registration.name);
    let mut states = watch
        .map(|live| live.is_none_or(|live| live.switch() == Switch::On))
        .boxed();
    // An admin who registers by hand need not let driftgate see the switch.
    let mut is_on = timeout(RETRY, states.next()).await.ok().flatten().unwrap_or(true);
    loop {
        let mut flips = states.by_ref().filter(move |state| std::future::ready(*state != is_on));
        tokio::select! {
            () = async { work(context.clone()).await }, if is_on => return,
            Some(state) = flips.next() => is_on = state,
            else => return,
        }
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
        sent: Default::default(),
        intact_at: Timestamp::now(),
    };
    let (mut registered, mut due, mut last_error) = (None, Instant::now(), None);
    loop {
        let tracking = {
            let snapshot = context.snapshot.read();
            Tracking::new(&snapshot.settings, snapshot.projects.values())
        };
        let wanted = (tracking, certificates.bundle());
        if registered.as_ref() != Some(&wanted) || Instant::now() >= due {
            let manifests = Manifests {
                config: &context.config,
                tracking: &wanted.0,
                ca_bundle: Some(&wanted.1),
            };
            let outcome = timeout(PATIENCE, registrar.register(&manifests))
                .await
                .unwrap_or_else(|late| Err(late.into()));
            if let Err(error) = outcome {
                let error = describe(error);
                if last_error.as_ref() != Some(&error) {
                    tracing::warn!(error, "cannot register the webhook; trying again");
                }
                last_error = Some(error);
                registered = None;
                sleep(RETRY).await;
                continue;
            }
            (registered, due, last_error) = (Some(wanted), Instant::now() + RESYNC, None);
        }
        let (quiet_since, next_tick) = (Timestamp::now(), Instant::now() + TICK);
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
    applied: Option<Live>,
    /// For each kind: the last manifest, with the resourceVersion that it led to.
    sent: [Value; 2],
    intact_at: Timestamp,
}

impl Registrar<'_> {
    async fn register(&mut self, manifests: &Manifests<'_>) -> Result<()> {
        let (client, name) = (self.context.local.client(), &self.context.config.registration.name);
        let owner = self.owner().await?;
        for (index, kind) in Kind::ALL.into_iter().enumerate() {
            let live = kind.get(client, name).await?;
            let switch = live.as_ref().map(Live::switch).unwrap_or_default();
            let off_since = live
                .as_ref()
                .and_then(|live| live.0.annotations().get(OFF_SINCE)?.parse().ok());
            let mut manifest = manifests.render(kind, switch);
            let metadata = json!({
                // An `off` that comes in between must win.
                "resourceVersion": live.as_ref().and_then(|live| live.0.resource_version()),
                "ownerReferences": [owner],
                "annotations": {OFF_SINCE: (switch != Switch::On).then(|| off_since.unwrap_or(self.intact_at))},
            });
            json_patch::merge(&mut manifest, &json!({"metadata": metadata}));
            // An apply that changes nothing is still a write in the audit log.
            let Some(sent) = self.sent.get_mut(index).filter(|sent| **sent != manifest) else {
                continue;
            };
            let params = PatchParams::apply(names::DRIFTGATE_MANAGER).force();
            let applied = kind.api(client).patch(name, &params, &Patch::Apply(&manifest)).await;
            let applied = Live(applied.with_context(|| format!("cannot apply the {} {name}", kind.name()))?);
            json_patch::merge(
                &mut manifest,
                &json!({"metadata": {"resourceVersion": applied.0.resource_version()}}),
            );
            *sent = manifest;
            if live.as_ref().map(Live::edition) != Some(applied.edition()) {
                tracing::info!(kind = kind.name(), ?switch, "registered");
            }
            if kind == Kind::Validating {
                self.record(live.as_ref(), off_since, applied).await;
            }
        }
        Ok(())
    }

    /// Tells the ledger of the switch, and of any time in which the entries were not in place.
    async fn record(&mut self, found: Option<&Live>, off_since: Option<Timestamp>, applied: Live) {
        let (cluster, now) = (&self.context.config.cluster, Timestamp::now());
        // The API server needs a moment to notice.
        let gap = |since, why| Entry::gap(cluster, since, now + TICK, why);
        let tampered = self
            .applied
            .as_ref()
            .is_some_and(|last| Some(last.edition()) != found.map(Live::edition));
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
            (Switch::Off | Switch::AllOff, None) => vec![Entry::own(Action::Off, cluster, now, "Switched off")],
            _ => Vec::new(),
        };
        self.applied = Some(applied);
        self.context.recorder.record(entries).await;
    }

    /// Whose deletion takes the configurations with it.
    async fn owner(&self) -> Result<OwnerReference> {
        let (client, config) = (self.context.local.client().clone(), &self.context.config);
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
