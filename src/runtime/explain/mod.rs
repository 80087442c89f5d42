//! Collects the facts about one app, and has `cures::explain` explain them.
//!
//! 1. The Application is read, and Argo CD's last comparison if its API is configured. `sync` notes a stuck sync.
//! 2. For each resource, `resources` adds the live object, where Argo CD gave none, and the schema of its kind.
//! 3. `history` adds the resource's ledger entries, and the last outage.
//! 4. The explainer takes one resource's facts at a time.
//!
//! The mistake to avoid is to hold all of a large app in memory, so each step has a limit, and notes what it cut.

mod history;
mod resources;
mod sync;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures::future::join_all;
use futures::{StreamExt, stream};

use self::history::{History, last_outage, read_history};
use self::resources::{ResourceRead, ResourceReader};
use super::Context;
use crate::argocd::{AppId, Application, Listed, SyncStatus};
use crate::clock;
use crate::cluster::argocd_api::{ArgoCdApi, ManagedResource};
use crate::cluster::{ApiError, application_path};
use crate::cures::explain::{App, EvidenceSource, Explainer, Explanation, fight};
use crate::entry::ObjectRef;
use crate::fields::Object;
use crate::ledger;

pub(crate) use self::history::MayUse;

/// Each costs a query of the ledger, and without Argo CD's API a GET too.
const MAX_RESOURCES: usize = 500;
const MAX_CONCURRENT_READS: usize = 8;
const MAX_FIGHTS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum GatherError {
    #[error("there is no Application {0}: give it as NAME or NAMESPACE/NAME")]
    NoSuchApp(AppId),
    #[error("cannot read the Application: {0}")]
    Api(#[from] ApiError),
}

/// Which resources to look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    OutOfSync,
    /// The Synced ones too, for fields that were added by hand.
    All,
}

/// Fails only if the Application cannot be read. If the ledger or Argo CD's API cannot, the explanation notes that.
pub async fn explain(context: &Context, id: &AppId, extent: Extent) -> Result<Explanation, GatherError> {
    explain_from(context, id, extent, &|_| true).await
}

pub(crate) async fn explain_from(
    context: &Context,
    id: &AppId,
    extent: Extent,
    may_use: MayUse<'_>,
) -> Result<Explanation, GatherError> {
    let no_such_app = || GatherError::NoSuchApp(id.clone());
    context.snapshot.app(id).ok_or_else(no_such_app)?;
    let path = application_path(id);
    let json = context.hub.get(&path).await?.ok_or_else(no_such_app)?;
    let app = App::parse(&json).map_err(|_| ApiError::Unreadable(path))?;

    let mut notes = Vec::new();
    let listed = select_resources(&app.view, extent, &mut notes);
    let managed = managed_resources(context, id, &mut notes).await;
    let source = if managed.is_some() {
        EvidenceSource::ArgoCd
    } else {
        EvidenceSource::Inferred
    };
    let mut reader = ResourceReader::new(context, id, app.view.deploys_here(&context.config), managed);
    reader.discover(&listed).await;

    let (settings, parent) = {
        let snapshot = context.snapshot.read();
        let parent = Object::parse(&json)
            .ok()
            .and_then(|object| snapshot.app_of(&object).map(|parent| parent.id.clone()));
        (snapshot.settings.clone(), parent)
    };
    let config = context.current_config();
    let mut explainer = Explainer::new(&app, &config, &settings, source);
    // Each batch is read to its end. A read that was left half done would keep its turn at the ledger, and the loop
    // below would wait for that turn.
    let batches: Vec<_> = listed
        .chunks(MAX_CONCURRENT_READS)
        .map(|batch| join_all(batch.iter().map(|listed| reader.read(*listed))))
        .collect();
    let mut reads = stream::iter(batches).buffered(1).flat_map(stream::iter);
    let mut ledger_error = None;
    let outage = async {
        let cluster = context
            .ledger
            .cluster_called(app.view.destination.cluster(), &context.config);
        last_outage(&context.ledger, crate::ledger::in_time(cluster).await?).await
    };
    let outage = outage.await.unwrap_or_else(|error| {
        ledger_error = Some(error);
        None
    });
    let mut cut_histories = 0;
    let mut fights = Vec::new();
    while let Some(ResourceRead {
        listed,
        fetched,
        matches,
    }) = reads.next().await
    {
        if explainer.is_full() {
            notes.push(format!(
                "The values are so large that {} and what follows it were left out.",
                listed.key
            ));
            break;
        }
        let history = ledger::in_time(async { read_history(matches?, listed, may_use).await }).await;
        let History { mut entries, is_cut } = history.unwrap_or_else(|error| {
            ledger_error = Some(error);
            History::default()
        });
        cut_histories += usize::from(is_cut);
        if fights.len() < MAX_FIGHTS {
            fights.extend(fight::describe(listed.key, &entries, clock::now()));
        }
        entries.extend(outage.clone());
        entries.sort_by_key(|entry| Reverse(entry.id));
        explainer.add(&reader.facts(listed, fetched.as_ref(), &entries));
    }
    if cut_histories > 0 {
        let resources_cut = if cut_histories == 1 {
            "one resource".into()
        } else {
            format!("{cut_histories} resources")
        };
        notes.push(format!(
            "The entries of {resources_cut} are so large that only the newest were read."
        ));
    }
    if let Some(error) = ledger_error {
        notes.push(format!("The ledger was not read, so authors may be missing: {error}."));
    }
    notes.extend(fights);
    notes.extend(sync::outlook(context, &json).await);
    Ok(explainer.finish(parent.as_ref(), notes))
}

/// The resources to explain, the OutOfSync first.
fn select_resources<'a>(app: &'a Application, extent: Extent, notes: &mut Vec<String>) -> Vec<Listed<'a>> {
    let mut listed: Vec<_> = app.resources.out_of_sync().collect();
    if extent == Extent::All {
        listed.extend(
            app.resources
                .iter()
                .filter(|listed| listed.status == SyncStatus::Synced),
        );
    }
    if listed.len() > MAX_RESOURCES {
        notes.push(format!(
            "Only {MAX_RESOURCES} of {} resources were looked at, the OutOfSync first.",
            listed.len()
        ));
        listed.truncate(MAX_RESOURCES);
    }
    listed
}

/// Argo CD's last comparison. None if its API is not configured, or fails.
async fn managed_resources(
    context: &Context,
    app: &AppId,
    notes: &mut Vec<String>,
) -> Option<BTreeMap<ObjectRef, ManagedResource>> {
    let ask = async {
        match ArgoCdApi::from_config(&context.config)? {
            Some(api) => api.managed_resources(app).await.map(Some),
            None => Ok(None),
        }
    };
    let answer = match ask.await {
        Ok(answer) => answer?,
        Err(error) => {
            notes.push(format!("Argo CD's API was not used: {error}."));
            return None;
        }
    };
    Some(
        answer
            .into_iter()
            .map(|resource| (resource.object.clone(), resource))
            .collect(),
    )
}
