//! The watches that feed the snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::oneshot;

use super::Context;
use super::raw_object::{ObjectKey, RawObject};
use crate::argocd::{AppId, Application, ImageUpdater, Project, Settings, names};
use crate::cluster::Api;
use crate::metrics::{Counter, Gauge, Labelled, gauge_value};

const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A watch is renewed this often, so one whose connection has died silently is noticed.
const WATCH_SECONDS: u32 = 60;
/// For each page of a list, on which kube puts no limit.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);

#[derive(Deserialize)]
struct WithSpec<T> {
    spec: T,
}

#[derive(Deserialize)]
struct ConfigMapData {
    data: Option<BTreeMap<String, String>>,
}

/// Starts the watches, and returns when the snapshot is fit to decide on.
pub(super) async fn start(context: &Arc<Context>) {
    let argocd = Some(context.config.argocd_namespace.as_str());
    let count: Gauge = context.metrics.metric("applications", "Applications in the snapshot");
    let apps = WatchedKind::new(names::GROUP, "v1alpha1", "Application", None).essential();
    let apps = apps.spawn(context, move |context, (namespace, name), app: Option<Application>| {
        let config = &context.config;
        let id = AppId::new(namespace, name);
        let app = app.filter(|app| app.is_ours(config) && (!config.is_spoke() || app.deploys_here(config)));
        // Another cluster's app must cost a spoke no copy of its snapshot.
        if app.is_some() || context.snapshot.app(&id).is_some() {
            context.snapshot.set_app(id, app);
        }
        count.set(gauge_value(context.snapshot.read().apps.count()));
    });

    let projects = WatchedKind::new(names::GROUP, "v1alpha1", "AppProject", argocd);
    let projects = projects.spawn(context, |context, (_, name), project: Option<Value>| {
        let project = project.and_then(|project| Project::of(&project).ok());
        context
            .snapshot
            .change(|snapshot| set(&mut snapshot.projects, name.clone(), project));
    });

    note_settings_known(context, false);
    let settings = WatchedKind::new("", "v1", "ConfigMap", argocd).named("argocd-cm");
    let settings = WatchedKind {
        on_listed: |context| note_settings_known(context, true),
        on_forbidden: |context| note_settings_known(context, false),
        ..settings
    };
    let settings = settings.spawn(context, |context, _, map: Option<ConfigMapData>| {
        let settings = Settings::from_data(&map.and_then(|map| map.data).unwrap_or_default());
        context.snapshot.change(|snapshot| snapshot.settings = settings);
    });

    if !context.config.is_spoke() {
        let updaters = WatchedKind::new("argocd-image-updater.argoproj.io", "v1alpha1", "ImageUpdater", None);
        let updaters = WatchedKind {
            on_listed: note_updaters_known,
            ..updaters
        };
        let updaters = updaters.spawn(context, |context, key, updater: Option<WithSpec<ImageUpdater>>| {
            context
                .snapshot
                .change(|snapshot| set(&mut snapshot.updaters, key.clone(), updater.map(|updater| updater.spec)));
        });
        drop(updaters.await);
    }
    drop(tokio::join!(apps, projects, settings));
}

fn note_settings_known(context: &Context, is_known: bool) {
    context
        .snapshot
        .change(|snapshot| snapshot.settings.set_known(is_known));
}

fn note_updaters_known(context: &Context) {
    context.snapshot.change(|snapshot| snapshot.updaters_known = true);
}

fn set<K: Ord, T>(map: &mut BTreeMap<K, T>, key: K, object: Option<T>) {
    match object {
        Some(object) => map.insert(key, object),
        None => map.remove(&key),
    };
}

struct WatchedKind {
    kind: &'static str,
    resource: ApiResource,
    namespace: Option<String>,
    options: watcher::Config,
    /// Nothing can be decided without this kind, so after a 403 the start keeps waiting for its first list.
    is_essential: bool,
    on_listed: fn(&Context),
    on_forbidden: fn(&Context),
}

impl WatchedKind {
    fn new(group: &str, version: &str, kind: &'static str, namespace: Option<&str>) -> Self {
        Self {
            kind,
            resource: ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
            namespace: namespace.map(str::to_owned),
            options: watcher::Config::default().page_size(250).timeout(WATCH_SECONDS),
            is_essential: false,
            on_listed: |_| {},
            on_forbidden: |_| {},
        }
    }

    fn essential(self) -> Self {
        Self {
            is_essential: true,
            ..self
        }
    }

    fn named(self, name: &str) -> Self {
        Self {
            options: self.options.fields(&format!("metadata.name={name}")),
            ..self
        }
    }

    /// Calls `apply` for each object that comes, changes or goes. The result resolves after the first list.
    fn spawn<T: DeserializeOwned + 'static>(
        self,
        context: &Arc<Context>,
        apply: impl Fn(&Context, &ObjectKey, Option<T>) + Send + Sync + 'static,
    ) -> oneshot::Receiver<()> {
        let context = context.clone();
        let (listed, first_list) = oneshot::channel();
        tokio::spawn(async move {
            let apply = |key: &ObjectKey, text: Option<&RawValue>| {
                // One malformed object must not hide the others. The error's text could quote a credential.
                let object = text.and_then(|text| serde_json::from_str(text.get()).ok());
                if text.is_some() && object.is_none() {
                    tracing::warn!(
                        kind = self.kind,
                        namespace = key.0,
                        name = key.1,
                        "ignoring a malformed object"
                    );
                }
                apply(&context, key, object);
            };
            context
                .shutdown
                .run_until_cancelled(self.follow(&context, listed, apply))
                .await;
        });
        first_list
    }

    fn api(&self, hub: &Api) -> kube::Api<RawObject> {
        match &self.namespace {
            Some(namespace) => kube::Api::namespaced_with(hub.client().clone(), namespace, &self.resource),
            None => kube::Api::all_with(hub.client().clone(), &self.resource),
        }
    }

    async fn follow(
        &self,
        context: &Context,
        listed: oneshot::Sender<()>,
        apply: impl Fn(&ObjectKey, Option<&RawValue>),
    ) {
        let errors: Labelled<Counter, 1> = context
            .metrics
            .metric("watch_errors", "Lists and watches that failed, by kind");
        // Dropping the sender tells `start` that it need wait no longer for this kind.
        let mut listed = Some(listed);
        let mut backoff = Duration::ZERO;
        let mut known = BTreeSet::new();
        // During a list, this holds what was known before and has not been seen again.
        let mut unlisted = BTreeSet::new();
        let new_watcher = || watcher::watcher(self.api(&context.hub), self.options.clone()).boxed();
        let mut events = new_watcher();
        let mut is_listing = false;
        loop {
            let limit = if is_listing { PAGE_TIMEOUT } else { Duration::MAX };
            let Ok(Some(event)) = tokio::time::timeout(limit, events.next()).await else {
                errors.get_or_create(&[("kind", self.kind)]).inc();
                tracing::warn!(kind = self.kind, "a list stalled");
                events = new_watcher();
                continue;
            };
            let code = event.as_ref().err().and_then(status_code);
            // A CRD that is not installed has no objects. It may come later.
            if (is_listing && code == Some(404)) || matches!(event, Ok(Event::InitDone)) {
                for gone in std::mem::take(&mut unlisted) {
                    apply(&gone, None);
                }
                (self.on_listed)(context);
                listed.take();
            }
            match event {
                Ok(Event::Init) => {
                    unlisted.append(&mut known);
                    is_listing = true;
                }
                Ok(Event::InitDone) => {
                    is_listing = false;
                    backoff = Duration::ZERO;
                }
                Ok(Event::Apply(object) | Event::InitApply(object)) => {
                    let key = object.key();
                    apply(&key, Some(&object.text));
                    unlisted.remove(&key);
                    known.insert(key);
                }
                Ok(Event::Delete(object)) => {
                    apply(&object.key(), None);
                    known.remove(&object.key());
                }
                Err(error) => {
                    match code {
                        // The CRD has gone. kube would only retry the watch, but it takes a list to drop its objects.
                        Some(404) => events = new_watcher(),
                        // The resourceVersion is too old, which is routine: kube lists again.
                        Some(410) => {}
                        _ => {
                            errors.get_or_create(&[("kind", self.kind)]).inc();
                            tracing::warn!(kind = self.kind, %error, "cannot watch");
                        }
                    }
                    if code == Some(403) && !self.is_essential {
                        (self.on_forbidden)(context);
                        listed.take();
                        // Only the end of a list says that the right is back and nothing was missed.
                        events = new_watcher();
                    }
                    backoff = (backoff * 2).clamp(Duration::from_millis(100), MAX_BACKOFF);
                    tokio::time::sleep(backoff).await;
                }
            }
        }
    }
}

fn status_code(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}
