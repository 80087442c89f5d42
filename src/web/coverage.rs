//! What an answer may lack: as JSON, as a header, and in words.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::routing::get;
use axum::{Json, Router};
use http::HeaderName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::params::FullParams;
use super::{Problem, spokes};
use crate::clock;
use crate::entry::{Action, summary};
use crate::ledger::{Coverage, Filter, FullFilter, Gap, in_time};
use crate::runtime::Context;
use crate::webhook::registration::{Kind, Switch};

pub(crate) const COVERAGE: &str = "/api/v1/coverage";

/// Like `oldest=TIME; gaps=SINCE/UNTIL,SINCE/UNTIL; more`.
const HEADER: HeaderName = HeaderName::from_static("driftgate-coverage");
const GAPS_IN_HEADER: usize = 20;
const DEFAULT_GAPS: u32 = 100;
/// The ledger must stay readable while the API server is down.
const SWITCH_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new().route(COVERAGE, get(coverage))
}

/// Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(crate) struct CoverageAnswer {
    #[serde(flatten)]
    pub coverage: Coverage,
    /// A sentence for each name in the search that matches nothing at all.
    pub unknown: Vec<String>,
}

impl CoverageAnswer {
    pub(super) async fn of(context: &Context, filter: &FullFilter, gaps: usize) -> Result<Self, Problem> {
        Ok(Self {
            coverage: find(context, filter, gaps).await?,
            unknown: unknown_names(context, filter).await?,
        })
    }

    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = self.unknown.clone();
        sentences.push(match self.coverage.oldest {
            Some(oldest) => format!("The ledger begins at {}.", summary::time(oldest)),
            None => "The ledger is empty.".into(),
        });
        sentences.extend(self.coverage.gaps.iter().map(gap_sentence));
        // After a failover, each process records the same gap.
        sentences.dedup();
        if self.coverage.more_gaps {
            sentences.push("There are earlier gaps: see `driftgate history --operation gap`.".into());
        }
        sentences
    }

    /// Why an object's state at this time may have been another. The search must have begun then.
    pub fn doubts_about(&self, time: Timestamp) -> Vec<String> {
        let mut doubts: Vec<_> = self.coverage.gaps.iter().map(gap_sentence).collect();
        if self.coverage.more_gaps {
            doubts.push("There are more gaps since then".into());
        }
        if let Some(oldest) = self.coverage.oldest.filter(|oldest| *oldest > time) {
            doubts.push(format!("The ledger begins only at {}", summary::time(oldest)));
        }
        doubts
    }
}

/// The ledger's coverage, with the gap that is still going on if driftgate is off. That gets its entry only at its end.
pub(super) async fn find(context: &Context, filter: &FullFilter, limit: usize) -> Result<Coverage, Problem> {
    let mut coverage = in_time(context.ledger.coverage(filter, limit)).await?;
    let may_hide = |gap: &Gap| {
        filter.until.is_none_or(|until| gap.since <= until)
            && filter.cluster.as_ref().is_none_or(|cluster| *cluster == gap.cluster)
    };
    if let Some(gap) = gap_while_off(context).await.filter(may_hide) {
        coverage.gaps.insert(0, gap);
        coverage.more_gaps |= coverage.gaps.len() > limit;
        coverage.gaps.truncate(limit);
    }
    Ok(coverage)
}

/// This asks the API server each time. A watch could still say "on" to the command that follows `driftgate off`.
async fn gap_while_off(context: &Context) -> Option<Gap> {
    let read = Kind::Validating.get(context.local.client(), &context.config.registration.name);
    let live = timeout(SWITCH_TIMEOUT, read).await.ok()?.ok()??;
    if live.switch() == Switch::On {
        return None;
    }
    let now = clock::now();
    let since = live.off_since().unwrap_or(now);
    let switches = Filter {
        cluster: Some(context.config.cluster.clone()),
        action: Some(Action::Off),
        since: Some(since),
        limit: Some(1),
        ..Filter::default()
    };
    let switches = in_time(context.ledger.query(&switches)).await.unwrap_or_default();
    Some(Gap {
        id: switches.first().map_or(0, |switch| switch.id),
        since,
        until: now,
        cluster: context.config.cluster.clone(),
        object: None,
        app: None,
        message: "driftgate is still switched off. `driftgate on` ends that".into(),
    })
}

pub(crate) fn gap_sentence(gap: &Gap) -> String {
    let [since, until] = [gap.since, gap.until].map(summary::time);
    let place = gap.object.as_ref().map(|object| format!(" in {}", object.key()));
    let cluster = if gap.cluster == "in-cluster" {
        String::new()
    } else {
        format!(" on {}", gap.cluster)
    };
    format!(
        "Gap{}{cluster} from {since} to {until}: {}",
        place.unwrap_or_default(),
        gap.message
    )
}

async fn coverage(
    State(context): State<Arc<Context>>,
    RawQuery(query): RawQuery,
) -> Result<Json<CoverageAnswer>, Problem> {
    let params = FullParams::parse(query.as_deref()).map_err(Problem::bad_request)?;
    let filter = spokes::filter(&context, &params).await?;
    let gaps = filter.limit.unwrap_or(DEFAULT_GAPS) as usize;
    Ok(Json(CoverageAnswer::of(&context, &filter, gaps).await?))
}

pub(super) async fn header(context: &Context, filter: &FullFilter) -> Result<[(HeaderName, String); 1], Problem> {
    let coverage = find(context, filter, GAPS_IN_HEADER).await?;
    let gaps: Vec<_> = coverage
        .gaps
        .iter()
        .map(|gap| format!("{}/{}", gap.since, gap.until))
        .collect();
    let oldest = coverage.oldest.map(|time| time.to_string()).unwrap_or_default();
    let more = if coverage.more_gaps { "; more" } else { "" };
    Ok([(HEADER, format!("oldest={oldest}; gaps={}{more}", gaps.join(",")))])
}

/// "No entries" must not be the whole answer to a name that is mistyped.
async fn unknown_names(context: &Context, filter: &FullFilter) -> Result<Vec<String>, Problem> {
    let any = FullFilter {
        has_globs: filter.has_globs,
        ..FullFilter::from(Filter {
            all: true,
            limit: Some(1),
            ..Filter::default()
        })
    };
    let mut searches = Vec::new();
    if let Some(app) = filter
        .app
        .as_ref()
        .filter(|app| context.snapshot.read().apps.get(app).is_none())
    {
        let sentence = format!("There is no Application {app}, and the ledger knows of none.");
        searches.push((any.edited(|search| search.app = Some(app.clone())), sentence));
    }
    if let Some(kind) = &filter.kind {
        let mut search = any.edited(|search| search.kind = Some(kind.clone()));
        search.base.group.clone_from(&filter.group);
        let group = filter.group.as_ref().filter(|group| !group.is_empty());
        let group = group.map(|group| format!(".{group}")).unwrap_or_default();
        searches.push((search, format!("The ledger has no entry of the kind {kind}{group}.")));
    }
    if let Some(user) = &filter.user {
        let sentence = format!("The ledger has no entry by the user {user}.");
        searches.push((any.edited(|search| search.user = Some(user.clone())), sentence));
    }
    if let Some(namespace) = &filter.namespace {
        let sentence = format!("The ledger has no entry in the namespace {namespace}.");
        searches.push((
            any.edited(|search| search.namespace = Some(namespace.clone())),
            sentence,
        ));
    }
    if let Some(name) = &filter.name {
        let sentence = format!("The ledger has no entry of an object named {name}.");
        searches.push((any.edited(|search| search.name = Some(name.clone())), sentence));
    }
    if let Some(project) = &filter.project
        && filter.project_apps.is_empty()
        && !context.snapshot.read().projects.contains_key(project)
    {
        let sentence = format!("There is no project {project}, and the ledger knows of none.");
        searches.push((
            FullFilter {
                project: Some(project.clone()),
                ..any.clone()
            },
            sentence,
        ));
    }
    if let Some(cluster) = filter.cluster.as_ref().filter(|name| **name != context.config.cluster) {
        let sentence = format!("No driftgate has recorded anything as the cluster {cluster}.");
        searches.push((any.edited(|search| search.cluster = Some(cluster.clone())), sentence));
    }
    let mut unknown = Vec::new();
    for (search, sentence) in searches {
        if in_time(context.ledger.find(&search)).await?.last().is_none() {
            unknown.push(sentence);
        }
    }
    Ok(unknown)
}
