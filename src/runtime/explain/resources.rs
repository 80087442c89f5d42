//! Reads what an explanation needs of each resource: its live object, its kind's schema and where its entries are.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;

use super::history::find_entries;
use crate::argocd::{AppId, Listed, SyncStatus};
use crate::cluster::argocd_api::ManagedResource;
use crate::cluster::is_safe_in_url;
use crate::cures::explain::{Comparison, Facts, LiveState, OpenApi};
use crate::entry::{Entry, ObjectRef};
use crate::k8s::{Resource, object_url};
use crate::ledger::{self, Matches};
use crate::runtime::Context;

/// What the API server says of one API group and version.
#[derive(Default)]
struct GroupVersionInfo {
    discovery: Option<APIResourceList>,
    openapi: Option<OpenApi>,
}

pub(super) struct ResourceReader<'a> {
    context: &'a Context,
    app: &'a AppId,
    /// Whether the app's objects are in the cluster that this process can read.
    is_local: bool,
    managed: Option<BTreeMap<ObjectRef, ManagedResource>>,
    groups: BTreeMap<(&'a str, &'a str), GroupVersionInfo>,
}

pub(super) struct ResourceRead<'a> {
    pub listed: Listed<'a>,
    /// The live object or why it cannot be read, unless Argo CD's API has given it.
    pub fetched: Option<Result<Option<String>, String>>,
    pub matches: ledger::Result<Matches>,
}

impl<'a> ResourceReader<'a> {
    pub fn new(
        context: &'a Context,
        app: &'a AppId,
        is_local: bool,
        managed: Option<BTreeMap<ObjectRef, ManagedResource>>,
    ) -> Self {
        Self {
            context,
            app,
            is_local,
            managed,
            groups: BTreeMap::new(),
        }
    }

    /// Asks the API server about each group and version: for its resources if objects have to be fetched, and for its
    /// schemas if one of its objects is OutOfSync.
    pub async fn discover(&mut self, listed: &[Listed<'a>]) {
        if !self.is_local {
            return;
        }
        let mut has_out_of_sync = BTreeMap::<_, bool>::new();
        for resource in listed {
            *has_out_of_sync
                .entry((resource.key.group, resource.version))
                .or_default() |= resource.status == SyncStatus::OutOfSync;
        }
        // These come from an Application's status, which is not to be trusted with a URL.
        for ((group, version), has_out_of_sync) in has_out_of_sync {
            if !is_safe_in_url(group) || !is_safe_in_url(version) {
                continue;
            }
            let root = if group.is_empty() {
                format!("/api/{version}")
            } else {
                format!("/apis/{group}/{version}")
            };
            let api = &self.context.local;
            let mut known = GroupVersionInfo::default();
            if self.managed.is_none() {
                known.discovery = api.get_as(&root).await.ok().flatten();
            }
            if has_out_of_sync {
                known.openapi = api.get_as(&format!("/openapi/v3{root}")).await.ok().flatten();
            }
            self.groups.insert((group, version), known);
        }
    }

    pub async fn read(&self, listed: Listed<'a>) -> ResourceRead<'a> {
        let fetched = if self.managed.is_none() {
            Some(self.fetch(listed).await)
        } else {
            None
        };
        ResourceRead {
            listed,
            fetched,
            matches: find_entries(&self.context.ledger, self.app, listed).await,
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
        // A subresource, such as `deployments/status`, has its parent's kind.
        let served = served.find(|resource| resource.kind == key.kind && !resource.name.contains('/'));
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

    pub fn facts<'f>(
        &'f self,
        listed: Listed<'f>,
        fetched: Option<&'f Result<Option<String>, String>>,
        entries: &'f [Entry],
    ) -> Facts<'f> {
        let managed = self.managed.as_ref().and_then(|all| all.get(&listed.key.into()));
        let live = match (fetched, managed) {
            (Some(Ok(Some(json))), _) | (None, Some(ManagedResource { live: Some(json), .. })) => LiveState::Is(json),
            (Some(Err(why)), _) => LiveState::Unreadable(why),
            (None, None) => LiveState::Unreadable("Argo CD's last comparison does not have it"),
            _ => LiveState::Absent,
        };
        let comparison = managed.and_then(|managed| {
            Some(Comparison {
                target: managed.target.as_deref()?,
                predicted: managed.predicted_live.as_deref()?,
                normalized: managed.normalized_live.as_deref()?,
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
