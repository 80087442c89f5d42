//! Open and ended drift, and each app's state at a glance, as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{sleep, timeout};

use super::params::{Params, app_named};
use super::{Problem, coverage, deletions, spokes};
use crate::argocd::{AppId, Application, SyncStatus};
use crate::clock;
use crate::config::{FullConfig, FullGuardMode};
use crate::cures::deletions::hold::Cause;
use crate::cures::overrides::{self, ListedRestriction};
use crate::cures::pause::Pause;
use crate::cures::unlock::Unlock;
use crate::drift::Drift;
use crate::entry::{ObjectRef, is_default};
use crate::ledger::{DriftFilter, DriftPage, FullFilter, in_time};
use crate::runtime::Context;
use crate::time::before;

pub(crate) const DRIFT: &str = "/api/v1/drift";
pub(crate) const APPS: &str = "/api/v1/apps";

/// Most writes settle within a fifth of a second. An idle spoke's first one takes up to two seconds longer.
const MAX_WAIT_FOR_WRITES: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

/// A page holds its values parsed.
static AT_ONCE: Semaphore = Semaphore::const_new(2);

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new().route(DRIFT, get(drift)).route(APPS, get(apps))
}

/// Empty text matches all.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DriftQuery {
    #[serde(skip_serializing_if = "is_default")]
    pub app: String,
    #[serde(skip_serializing_if = "is_default")]
    pub project: String,
    /// `.` is the cluster that this driftgate reviews.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster: String,
    /// `group/Kind/namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub object: String,
    /// The drift that has ended, instead of the open.
    #[serde(skip_serializing_if = "is_default")]
    pub ended: bool,
    /// The `next` of the page before.
    pub cursor: Option<i64>,
}

impl DriftQuery {
    pub(super) fn parse(query: Option<&str>) -> Result<Self, Problem> {
        serde_urlencoded::from_str(query.unwrap_or_default())
            .map_err(|error| Problem::bad_request(format!("Cannot read the query: {error}")))
    }

    pub(super) fn of_app(app: &AppId) -> Self {
        Self {
            app: app.to_string(),
            ..Self::default()
        }
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct DriftAnswer {
    pub drifts: Vec<Drift>,
    /// Null once a page is empty.
    pub next: Option<i64>,
}

async fn drift(State(context): State<Arc<Context>>, RawQuery(query): RawQuery) -> Result<impl IntoResponse, Problem> {
    let query = DriftQuery::parse(query.as_deref())?;
    if query.cursor.is_none() {
        wait_for_recent_writes(&context).await;
    }
    let Found { page, search, .. } = find(&context, &query).await?;
    let coverage = if query.cursor.is_none() {
        Some(coverage::header(&context, &search).await?)
    } else {
        None
    };
    Ok((
        coverage,
        Json(DriftAnswer {
            drifts: page.drifts,
            next: page.next,
        }),
    ))
}

/// A command that follows `kubectl` at once must see that edit. An older write that is still pending delays no answer.
async fn wait_for_recent_writes(context: &Context) {
    let asked = clock::now();
    let since = before(asked, MAX_WAIT_FOR_WRITES);
    let wait = async {
        while matches!(context.ledger.has_drift_in_flight(since, asked).await, Ok(true)) {
            sleep(POLL).await;
        }
    };
    drop(timeout(MAX_WAIT_FOR_WRITES, wait).await);
}

pub(super) struct Found {
    pub page: DriftPage,
    /// For the gaps that may hide more.
    pub search: FullFilter,
    _turn: Option<SemaphorePermit<'static>>,
}

pub(super) async fn find(context: &Context, query: &DriftQuery) -> Result<Found, Problem> {
    let mut filter = filter(query, context)?;
    let mut search = FullFilter {
        project: filter.project.clone(),
        ..FullFilter::default()
    };
    search.base.cluster = filter.cluster.take();
    search.base.app.clone_from(&filter.app);
    let search = spokes::with_cluster_names(context, search).await?;
    filter.cluster.clone_from(&search.cluster);
    let turn = AT_ONCE.acquire().await.ok();
    let page = if query.ended {
        in_time(context.ledger.ended_drift(&filter, query.cursor)).await?
    } else {
        in_time(context.ledger.open_drift(&filter, query.cursor)).await?
    };
    // "No drift" must not be the answer to a name that is mistyped. What has ended may be of an app that has gone.
    if page.drifts.is_empty() && query.cursor.is_none() && !query.ended {
        check_names(&filter, context)?;
        check_cluster(&filter, context).await?;
    }
    Ok(Found {
        page,
        search,
        _turn: turn,
    })
}

fn filter(query: &DriftQuery, context: &Context) -> Result<DriftFilter, Problem> {
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let object = |text: String| match text.splitn(4, '/').collect::<Vec<_>>()[..] {
        [group, kind, namespace, name] => Ok(ObjectRef {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }),
        _ => Err(Problem::bad_request(
            "Write `object` like apps/Deployment/shop/web or /ConfigMap/shop/settings",
        )),
    };
    let is_here = |name: &String| name == Params::THIS_CLUSTER || context.config.is_this_cluster(name);
    let cluster = match given(&query.cluster) {
        Some(name) if is_here(&name) => Some(context.config.cluster.clone()),
        other => other,
    };
    Ok(DriftFilter {
        cluster,
        app: given(&query.app).map(|app| app_named(&app, &context.snapshot.read())),
        project: given(&query.project),
        object: given(&query.object).map(object).transpose()?,
    })
}

fn check_names(filter: &DriftFilter, context: &Context) -> Result<(), Problem> {
    let snapshot = context.snapshot.read();
    if let Some(app) = filter.app.as_ref().filter(|app| snapshot.apps.get(app).is_none()) {
        let message = format!("there is no Application {app}: give it as NAME or NAMESPACE/NAME");
        return Err(Problem::new(StatusCode::NOT_FOUND, message));
    }
    let exists =
        |name: &String| snapshot.projects.contains_key(name) || snapshot.apps.iter().any(|app| app.project == *name);
    match filter.project.as_ref().filter(|name| !exists(name)) {
        Some(name) => Err(Problem::new(
            StatusCode::NOT_FOUND,
            format!("there is no project {name:?}"),
        )),
        None => Ok(()),
    }
}

async fn check_cluster(filter: &DriftFilter, context: &Context) -> Result<(), Problem> {
    let Some(name) = filter.cluster.as_ref().filter(|name| **name != context.config.cluster) else {
        return Ok(());
    };
    let spokes = in_time(context.ledger.spokes(&context.config.cluster)).await?;
    if spokes.iter().any(|spoke| spoke.is_called(name)) {
        return Ok(());
    }
    let message = format!("no driftgate is known for the cluster {name:?}: `driftgate status` lists the spokes");
    Err(Problem::new(StatusCode::NOT_FOUND, message))
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fleet {
    pub apps: Vec<AppStatus>,
    /// The time of the ledger's oldest entry.
    pub recording_since: Option<Timestamp>,
    /// Whether the server is set up to ask Argo CD's API.
    pub has_argocd_api: bool,
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AppStatus {
    pub app: AppId,
    pub project: String,
    pub sync: SyncStatus,
    /// For its destination namespace. Null if it deploys to another cluster, whose driftgate has its own settings.
    pub guard: Option<FullGuardMode>,
    pub paused: bool,
    pub pause: Option<Pause>,
    pub unlock: Option<Unlock>,
    /// Their keys.
    pub overrides: Vec<String>,
    /// Pins, and values that were rolled back.
    pub restrictions: Vec<ListedRestriction>,
    /// In its objects and in the Application itself.
    pub open_drift: i64,
    /// Those that it prunes, and those that would delete it.
    #[serde(default)]
    pub holds: Vec<HoldSummary>,
}

/// A held deletion, without its list.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct HoldSummary {
    /// What `approve` takes.
    pub name: AppId,
    pub cause: Cause,
    pub count: usize,
}

impl AppStatus {
    fn of(app: &Application, config: &FullConfig, open_drift: i64, holds: Vec<HoldSummary>) -> Self {
        let now = clock::now();
        let pause = Pause::noted(app);
        Self {
            app: app.id.clone(),
            project: app.project.clone(),
            sync: app.sync,
            guard: Some(config.guard_for(&app.subject("")).mode()).filter(|_| app.deploys_here(config)),
            paused: pause.is_some(),
            pause,
            unlock: Unlock::active(app, now),
            restrictions: overrides::restrictions_in_force(app, config, now),
            overrides: overrides::keys(app),
            open_drift,
            holds,
        }
    }
}

/// A child Application's drift counts for its parent too.
pub(super) async fn open_counts(context: &Context) -> Result<BTreeMap<AppId, i64>, Problem> {
    let cluster = Some(&*context.config.cluster).filter(|_| context.config.is_spoke());
    let mut open = BTreeMap::<AppId, i64>::new();
    for count in in_time(context.ledger.drift_counts(cluster)).await? {
        let parent = count.manager.filter(|manager| *manager != count.app);
        for app in parent.into_iter().chain([count.app]) {
            *open.entry(app).or_default() += count.open;
        }
    }
    Ok(open)
}

async fn apps(State(context): State<Arc<Context>>) -> Result<Json<Fleet>, Problem> {
    wait_for_recent_writes(&context).await;
    let _turn = AT_ONCE.acquire().await;
    let open = open_counts(&context).await?;
    let recording_since = in_time(context.ledger.oldest_time()).await?;
    let config = context.current_config();
    let mut holds = BTreeMap::<AppId, Vec<HoldSummary>>::new();
    for held in deletions::held(&context.ledger).await? {
        let summary = HoldSummary {
            name: held.name.clone(),
            cause: held.cause,
            count: held.objects.len(),
        };
        for app in held.apps() {
            holds.entry(app).or_default().push(summary.clone());
        }
    }
    let status = |app: &Arc<Application>| {
        let open_drift = open.get(&app.id).copied().unwrap_or_default();
        AppStatus::of(app, &config, open_drift, holds.remove(&app.id).unwrap_or_default())
    };
    Ok(Json(Fleet {
        apps: context.snapshot.read().apps.iter().map(status).collect(),
        recording_since,
        has_argocd_api: config.argocd_url.is_some(),
    }))
}
