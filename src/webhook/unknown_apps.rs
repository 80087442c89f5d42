//! Asks for an Application that an object's mark names and the snapshot lacks, as while the watch is stale.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::argocd::{AppId, Application, ResourceKey, Snapshot};
use crate::clock;
use crate::cluster::{ApiError, application_path, is_safe_in_url};
use crate::entry::Entry;
use crate::fields::Object;
use crate::runtime::Context;
use crate::time::after;

/// Sets apart the gap that a forgotten alias leaves.
pub(crate) const NOT_AN_ALIAS: &str = "which is not among this cluster's names";

const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CACHED: usize = 256;
const CACHE_TIME: Duration = Duration::from_secs(2);
/// One gap stands for the writes to an app that cannot be read, for this long.
const GAP_LENGTH: Duration = Duration::from_secs(20);

/// Until when it holds, and the app. None for one that is not there, is another Argo CD's, or has a gap.
type Answer = (Instant, Option<Arc<Application>>);

#[derive(Default)]
pub(super) struct UnknownApps(Mutex<HashMap<AppId, Answer>>);

impl UnknownApps {
    /// The snapshot to judge a write to this object by.
    pub async fn snapshot_for(&self, object: Option<&Object<'_>>, context: &Context) -> Arc<Snapshot> {
        let mut snapshot = context.snapshot.current();
        let mark = object.and_then(|object| snapshot.settings.mark(object, &context.config.argocd_namespace));
        // A label alone may be a Helm chart's.
        let Some(mark) = mark.filter(|mark| !mark.needs_listing && snapshot.apps.get(&mark.app).is_none()) else {
            return snapshot;
        };
        let Some(app) = self.find(&mark.app, context).await else {
            return snapshot;
        };
        let is_listed = object.is_some_and(|object| app.resources.get(ResourceKey::of(object)).is_some());
        if !context.config.is_spoke() || app.deploys_here(&context.config) {
            Arc::make_mut(&mut snapshot).apps.insert(app);
        } else if is_listed {
            let why = format!("deploys to {}, {NOT_AN_ALIAS}", app.destination.cluster());
            self.record_gap(&app.id, &why, context).await;
        }
        snapshot
    }

    async fn find(&self, id: &AppId, context: &Context) -> Option<Arc<Application>> {
        let config = &context.config;
        let may_be_ours =
            id.namespace() == config.argocd_namespace || config.application_namespaces.matches(id.namespace());
        if !may_be_ours || !is_safe_in_url(id.name()) || id.name().is_empty() {
            return None;
        }
        if let Some((_, app)) = self.0.lock().get(id).filter(|(until, _)| Instant::now() < *until) {
            return app.clone();
        }
        let answer = tokio::time::timeout(TIMEOUT, context.hub.get_as::<Application>(&application_path(id))).await;
        let why = match answer {
            Ok(Ok(app)) => {
                let app = app.filter(|app| app.is_ours(config)).map(Arc::new);
                self.remember(id, CACHE_TIME, app.clone());
                return app;
            }
            Ok(Err(ApiError::Unreadable(_))) => "is malformed",
            Ok(Err(_)) | Err(_) => "cannot be read",
        };
        self.record_gap(id, why, context).await;
        None
    }

    async fn record_gap(&self, id: &AppId, why: &str, context: &Context) {
        self.remember(id, GAP_LENGTH, None);
        let now = clock::now();
        let why = format!("The Application {id} {why}, so writes to its objects are not recorded");
        let gap = Entry::gap(&context.config.cluster, now, after(now, GAP_LENGTH), why);
        context.recorder.record([gap.about_app(id)]).await;
    }

    fn remember(&self, id: &AppId, time: Duration, app: Option<Arc<Application>>) {
        let now = Instant::now();
        let mut cached = self.0.lock();
        cached.retain(|_, (until, _)| now < *until);
        if cached.len() < MAX_CACHED {
            cached.insert(id.clone(), (now + time, app));
        }
    }
}
