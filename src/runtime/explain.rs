//! Collects the facts about one app, and has them explained.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use serde::Deserialize;

use super::Context;
use crate::argocd::{AppId, Listed, SyncStatus};
use crate::cluster::argocd_api::{ArgoCdApi, ManagedResource};
use crate::cluster::{ApiError, application_path, is_safe_in_url};
use crate::cures::explain::{App, Comparison, Explainer, Explanation, Facts, Live, OpenApi, Source};
use crate::entry::{Action, Entry, ObjectRef, RawEntry};
use crate::fields::Object;
use crate::k8s::{Resource, object_url};
use crate::ledger::{self, Filter, Ledger, Matches};

/// Each costs a query of the ledger, and without Argo CD's API a GET too.
const MAX_RESOURCES: usize = 500;
const MAX_ENTRIES: u32 = 200;
/// For the parsed values of one resource's entries.
const MAX_HISTORY_BYTES: usize = 12 << 20;
const READS_AT_ONCE: usize = 8;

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

/// Whatever else fails becomes a note, since part of an explanation is better than none.
pub async fn explain(context: &Context, id: &AppId, extent: Extent) -> Result<Explanation, GatherError> {
    let no_such_app = || GatherError::NoSuchApp(id.clone());
    context.snapshot.app(id).ok_or_else(no_such_app)?;
    let path = application_path(id);
    let json = context.hub.get(&path).await?.ok_or_else(no_such_app)?;
    let app = App::parse(&json).map_err(|_| ApiError::Unreadable(path))?;

    let mut notes = Vec::new();
    let mut listed: Vec<_> = app.view.resources.out_of_sync().collect();
    listed.extend(
        app.view
            .resources
            .iter()
            .filter(|it| extent == Extent::All && it.status == SyncStatus::Synced),
    );
    if listed.len() > MAX_RESOURCES {
        notes.push(format!(
            "Only {MAX_RESOURCES} of {} resources were looked at, the OutOfSync first.",
            listed.len()
        ));
        listed.truncate(MAX_RESOURCES);
    }
    let managed = managed_resources(context, id, &mut notes).await;
    let source = if managed.is_some() {
        Source::ArgoCd
    } else {
        Source::Inferred
    };
    let mut reader = Reader {
        context,
        app: id,
        is_local: app.view.deploys_here(&context.config),
        managed,
        groups: BTreeMap::new(),
    };
    reader.learn_groups(&listed).await;

    let (settings, parent) = {
        let snapshot = context.snapshot.read();
        let parent = Object::parse(&json)
            .ok()
            .and_then(|object| snapshot.app_of(&object).map(|it| it.id.clone()));
        (snapshot.settings.clone(), parent)
    };
    let mut explainer = Explainer::new(&app, &context.config, &settings, source);
    let reads: Vec<_> = listed.iter().map(|listed| reader.read(*listed)).collect();
    let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
    let mut ledger_error = None;
    let outage = last_outage(&context.ledger)
        .await
        .map_err(|error| ledger_error = Some(error))
        .unwrap_or_default();
    let mut cut_histories = 0;
    while let Some(Read {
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
        let history = ledger::in_time(async { read_history(matches?, listed).await }).await;
        let History { mut entries, is_cut } = history.map_err(|error| ledger_error = Some(error)).unwrap_or_default();
        cut_histories += usize::from(is_cut);
        entries.extend(outage.clone());
        entries.sort_by_key(|entry| Reverse(entry.id));
        explainer.add(&reader.facts(listed, fetched.as_ref(), &entries));
    }
    if cut_histories > 0 {
        let some = if cut_histories == 1 {
            "one resource".into()
        } else {
            format!("{cut_histories} resources")
        };
        notes.push(format!(
            "The entries of {some} are so large that only the newest were read."
        ));
    }
    notes.extend(ledger_error.map(|error| format!("The ledger was not read, so authors may be missing: {error}.")));
    Ok(explainer.finish(parent.as_ref(), notes))
}

/// One resource's entries, newest first.
#[derive(Default)]
struct History {
    entries: Vec<Entry>,
    /// Older ones did not fit.
    is_cut: bool,
}

async fn read_history(mut matches: Matches, listed: Listed<'_>) -> ledger::Result<History> {
    let mut entries = Vec::new();
    let mut bytes = 0;
    while let Some(batch) = matches.next_batch().await? {
        for raw in batch
            .into_iter()
            .filter(|entry: &RawEntry| entry.object.key() == listed.key)
        {
            bytes += raw.parsed_bytes();
            let parsed = if bytes <= MAX_HISTORY_BYTES { raw.parse() } else { None };
            let Some(entry) = parsed else {
                return Ok(History { entries, is_cut: true });
            };
            entries.push(entry);
        }
    }
    Ok(History { entries, is_cut: false })
}

/// The last time in which a write to any object may have gone unrecorded.
async fn last_outage(ledger: &Ledger) -> ledger::Result<Option<Entry>> {
    let filter = Filter {
        action: Some(Action::Gap),
        name: Some(String::new()),
        limit: Some(1),
        ..Filter::default()
    };
    Ok(ledger::in_time(ledger.query(&filter)).await?.pop())
}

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
    let answer = ask
        .await
        .map_err(|error| notes.push(format!("Argo CD's API was not used: {error}.")))
        .ok()??;
    Some(
        answer
            .into_iter()
            .map(|resource| (resource.object.clone(), resource))
            .collect(),
    )
}

/// What the API server says of one API group and version.
#[derive(Default)]
struct Group {
    discovery: Option<Discovery>,
    openapi: Option<OpenApi>,
}

#[derive(Deserialize)]
struct Discovery {
    resources: Vec<Served>,
}

#[derive(Deserialize)]
struct Served {
    name: String,
    kind: String,
}

struct Reader<'a> {
    context: &'a Context,
    app: &'a AppId,
    /// Whether the app's objects are in the cluster that this process can read.
    is_local: bool,
    managed: Option<BTreeMap<ObjectRef, ManagedResource>>,
    groups: BTreeMap<(&'a str, &'a str), Group>,
}

struct Read<'a> {
    listed: Listed<'a>,
    /// The live object, unless Argo CD's API has given it.
    fetched: Option<Result<Option<String>, String>>,
    matches: ledger::Result<Matches>,
}

impl<'a> Reader<'a> {
    async fn learn_groups(&mut self, listed: &[Listed<'a>]) {
        let mut differs = BTreeMap::<_, bool>::new();
        for Listed {
            key, version, status, ..
        } in listed.iter().filter(|_| self.is_local)
        {
            *differs.entry((key.group, *version)).or_default() |= *status == SyncStatus::OutOfSync;
        }
        // These come from an Application's status, which is not to be trusted with a URL.
        for ((group, version), differs) in differs {
            if !is_safe_in_url(group) || !is_safe_in_url(version) {
                continue;
            }
            let root = if group.is_empty() {
                format!("/api/{version}")
            } else {
                format!("/apis/{group}/{version}")
            };
            let (api, mut known) = (&self.context.local, Group::default());
            if self.managed.is_none() {
                known.discovery = api.get_as(&root).await.ok().flatten();
            }
            if differs {
                known.openapi = api.get_as(&format!("/openapi/v3{root}")).await.ok().flatten();
            }
            self.groups.insert((group, version), known);
        }
    }

    async fn read(&self, listed: Listed<'a>) -> Read<'a> {
        let fetched = if self.managed.is_none() {
            Some(self.fetch(listed).await)
        } else {
            None
        };
        Read {
            listed,
            fetched,
            matches: self.find_entries(listed).await,
        }
    }

    async fn fetch(&self, Listed { key, version, .. }: Listed<'a>) -> Result<Option<String>, String> {
        if !self.is_local {
            return Err("it is in another cluster".into());
        }
        let discovery = self
            .groups
            .get(&(key.group, version))
            .and_then(|group| group.discovery.as_ref());
        let mut served = discovery.into_iter().flat_map(|discovery| &discovery.resources);
        let served = served.find(|it| it.kind == key.kind && !it.name.contains('/'));
        let resource = served
            .ok_or("the API server does not list its kind")?
            .name
            .as_str()
            .into();
        let resource = Resource {
            group: key.group.into(),
            version: version.into(),
            resource,
        };
        let url = object_url(&resource, key.namespace, key.name);
        self.context.local.get(&url).await.map_err(|error| error.to_string())
    }

    async fn find_entries(&self, Listed { key, .. }: Listed<'a>) -> ledger::Result<Matches> {
        let [kind, namespace, name] = [key.kind, key.namespace, key.name].map(|part| Some(part.to_owned()));
        // Clusters that share a ledger have objects of the same name, but no app in common.
        let filter = Filter {
            kind,
            namespace,
            name,
            app: Some(self.app.clone()),
            limit: Some(MAX_ENTRIES),
            ..Filter::default()
        };
        ledger::in_time(self.context.ledger.find(&filter)).await
    }

    fn facts<'f>(
        &'f self,
        listed: Listed<'f>,
        fetched: Option<&'f Result<Option<String>, String>>,
        entries: &'f [Entry],
    ) -> Facts<'f> {
        let managed = self.managed.as_ref().and_then(|all| all.get(&listed.key.into()));
        let live = match (fetched, managed) {
            (Some(Ok(Some(json))), _) | (None, Some(ManagedResource { live: Some(json), .. })) => Live::Is(json),
            (Some(Err(why)), _) => Live::Unreadable(why),
            (None, None) => Live::Unreadable("Argo CD's last comparison does not have it"),
            _ => Live::Absent,
        };
        let comparison = managed.and_then(|it| {
            let (target, predicted) = (it.target.as_deref()?, it.predicted_live.as_deref()?);
            Some(Comparison {
                target,
                predicted,
                normalized: it.normalized_live.as_deref()?,
            })
        });
        let openapi = self
            .groups
            .iter()
            .find(|(id, _)| **id == (listed.key.group, listed.version));
        Facts {
            listed,
            live,
            comparison,
            openapi: openapi.and_then(|(_, group)| group.openapi.as_ref()),
            entries,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[tokio::test]
    async fn an_outage_is_found_behind_any_number_of_objects_gaps() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(&format!("sqlite://{}/ledger.db", folder.path().display()))
            .await
            .unwrap();
        let gap = |why| Entry::gap("in-cluster", Timestamp::UNIX_EPOCH, Timestamp::now(), why);
        let of_objects = (0..=MAX_ENTRIES).map(|_| gap("unexplained").about_app(&AppId::new("argocd", "shop")));
        ledger
            .append([gap("downtime")].into_iter().chain(of_objects).collect::<Vec<_>>())
            .await
            .unwrap();
        assert_eq!(last_outage(&ledger).await.unwrap().unwrap().message, "downtime");
    }
}
