//! Asks for an Application that an object's mark names and the snapshot lacks, as while the watch is stale.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::argocd::{AppId, Application, Snapshot};
use crate::clock;
use crate::cluster::{ApiError, application_path, is_safe_in_url};
use crate::entry::Entry;
use crate::fields::Object;
use crate::runtime::Context;
use crate::time::after;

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
        if let Some(app) = self.find(&mark.app, context).await {
            Arc::make_mut(&mut snapshot).apps.insert(app);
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
        self.remember(id, GAP_LENGTH, None);
        let now = clock::now();
        let why = format!("The Application {id} {why}, so writes to its objects are not recorded");
        let gap = Entry::gap(&config.cluster, now, after(now, GAP_LENGTH), why);
        context.recorder.record([gap.about_app(id)]).await;
        None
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
