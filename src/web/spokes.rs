//! The clusters that share the ledger, and which of them a search is about.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;

use super::Problem;
use super::params::{FullParams, Params};
use crate::clock;
use crate::ledger::{FullFilter, Spoke, in_time};
use crate::runtime::Context;

pub(crate) const SPOKES: &str = "/api/v1/spokes";

pub(super) fn routes() -> Router<Arc<Context>> {
    Router::new().route(SPOKES, get(spokes))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpokesQuery {
    /// Only the spoke that has the object with this uid.
    uid: Option<String>,
}

async fn spokes(
    State(context): State<Arc<Context>>,
    Query(query): Query<SpokesQuery>,
) -> Result<Json<Vec<Spoke>>, Problem> {
    let all = in_time(context.ledger.spokes(&context.config.cluster)).await?;
    Ok(Json(match query.uid {
        Some(uid) => in_time(context.ledger.spokes_with_object(all, &uid)).await?,
        None => all,
    }))
}

/// The search's filter, for its cluster under any of its names.
pub(super) async fn filter(context: &Context, params: &FullParams) -> Result<FullFilter, Problem> {
    let filter = params
        .filter(&context.snapshot.read(), clock::now())
        .map_err(Problem::bad_request)?;
    if params.cluster == Params::THIS_CLUSTER {
        Ok(filter)
    } else {
        with_cluster_names(context, filter).await
    }
}

/// Gives the filter every name of the cluster that it asks for, and says whose gaps count.
pub(super) async fn with_cluster_names(context: &Context, mut filter: FullFilter) -> Result<FullFilter, Problem> {
    let Context { ledger, config, .. } = context;
    if !ledger.is_shared() {
        return Ok(filter);
    }
    // A spoke answers for itself, unless it is asked for a certain entry.
    if config.is_spoke() && filter.id.or(filter.cause).is_none() {
        filter.base.cluster.get_or_insert_with(|| config.cluster.clone());
    }
    match filter.cluster.clone() {
        Some(name) if config.is_this_cluster(&name) => {
            filter.base.cluster = Some(config.cluster.clone());
            if config.is_spoke() {
                let names = config.cluster_aliases.iter().chain([&config.cluster]);
                filter.destinations = names.map(|name| name.trim_end_matches('/').to_owned()).collect();
            }
        }
        Some(name) => {
            let spokes = in_time(ledger.spokes(&config.cluster)).await?;
            let spoke = spokes.iter().find(|spoke| spoke.is_called(&name));
            filter.destinations =
                spoke.map_or_else(|| vec![name.clone()], |spoke| spoke.names().map(Into::into).collect());
            filter.base.cluster = Some(spoke.map_or(name, |spoke| spoke.cluster.clone()));
        }
        None => {
            if let Some(app) = filter.app.as_ref().and_then(|app| context.snapshot.app(app)) {
                let destination = in_time(ledger.cluster_called(app.destination.cluster(), config)).await?;
                filter.gap_clusters = vec![destination, config.cluster.clone()];
            }
        }
    }
    Ok(filter)
}
