//! Every Application, by name and by the resources that it lists.

use std::collections::BTreeSet;
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};

use super::{AppId, Application, ResourceKey, names};

/// The maps are persistent, so a clone for a new snapshot is cheap and shares all that has not changed.
#[derive(Clone, Debug, Default)]
pub struct Apps {
    by_id: RedBlackTreeMapSync<AppId, Arc<Application>>,
    /// The apps that list each CRD, the one kind that gets no tracking mark.
    /// Indexing every kind would double the memory.
    by_crd: RedBlackTreeMapSync<String, Vec<AppId>>,
    /// Each namespace with each app that lists something in it, so that a search for an object asks only a few apps.
    namespaces: RedBlackTreeSetSync<(String, AppId)>,
}

fn is_crd(key: ResourceKey) -> bool {
    (key.group, key.kind) == ("apiextensions.k8s.io", "CustomResourceDefinition")
}

fn crds(app: &Application) -> impl Iterator<Item = &str> {
    app.resources
        .iter()
        .filter(|listed| is_crd(listed.key))
        .map(|listed| listed.key.name)
}

fn listed_namespaces(app: &Application) -> impl Iterator<Item = (String, AppId)> {
    let distinct: BTreeSet<_> = app.resources.iter().map(|listed| listed.key.namespace).collect();
    distinct
        .into_iter()
        .map(|namespace| (namespace.to_owned(), app.id.clone()))
}

impl Apps {
    pub fn insert(&mut self, app: Arc<Application>) {
        self.remove(&app.id);
        for crd in crds(&app) {
            let mut listers = self.by_crd.get(crd).cloned().unwrap_or_default();
            listers.push(app.id.clone());
            self.by_crd.insert_mut(crd.to_owned(), listers);
        }
        for listing in listed_namespaces(&app) {
            self.namespaces.insert_mut(listing);
        }
        self.by_id.insert_mut(app.id.clone(), app);
    }

    pub fn remove(&mut self, id: &AppId) {
        let Some(app) = self.by_id.get(id).cloned() else { return };
        self.by_id.remove_mut(id);
        for listing in listed_namespaces(&app) {
            self.namespaces.remove_mut(&listing);
        }
        for crd in crds(&app) {
            if let Some(listers) = self.by_crd.get_mut(crd) {
                listers.retain(|lister| lister != id);
                if listers.is_empty() {
                    self.by_crd.remove_mut(crd);
                }
            }
        }
    }

    pub fn get(&self, id: &AppId) -> Option<&Arc<Application>> {
        self.by_id.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Application>> {
        self.by_id.values()
    }

    pub fn count(&self) -> usize {
        self.by_id.size()
    }

    /// The apps that list something in this namespace, of any cluster.
    pub(crate) fn listing_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<Application>> {
        let from_namespace = self.namespaces.range((namespace.to_owned(), AppId::first())..);
        let in_namespace = from_namespace.take_while(move |(other, _)| other == namespace);
        in_namespace.filter_map(|(_, id)| self.get(id))
    }

    /// The apps whose git has this object.
    pub(crate) fn declaring(&self, key: ResourceKey) -> impl Iterator<Item = &Arc<Application>> {
        let apps = self.listing_in(key.namespace);
        apps.filter(move |app| app.resources.get(key).is_some_and(|listed| !listed.requires_pruning))
    }

    /// The apps that go with this Application or ApplicationSet, and take objects along.
    pub(crate) fn deleted_with(&self, key: ResourceKey) -> Vec<&Application> {
        match (key.group, key.kind) {
            (names::GROUP, "Application") => {
                let app = self.get(&AppId::new(key.namespace, key.name)).map(|app| &**app);
                app.into_iter().filter(|app| app.takes_objects_along()).collect()
            }
            (names::GROUP, "ApplicationSet") => self.deleted_with_set(key.namespace, key.name).collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn deleted_with_set(&self, namespace: &str, name: &str) -> impl Iterator<Item = &Application> {
        let all = self.iter().map(|app| &**app);
        all.filter(|app| app.goes_with_set(namespace, name) && app.takes_objects_along())
    }

    /// These apps, and all that go with them as their children or as the apps of their sets.
    pub(crate) fn with_descendants<'a>(
        &'a self,
        deleted: impl IntoIterator<Item = &'a Application>,
    ) -> Vec<&'a Application> {
        let mut to_visit = Vec::from_iter(deleted);
        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        while let Some(app) = to_visit.pop() {
            if seen.insert(&app.id) {
                found.push(app);
                to_visit.extend(app.resources.iter().flat_map(|listed| self.deleted_with(listed.key)));
            }
        }
        found
    }

    /// The apps that list this object, if it is of a kind that carries no mark.
    pub fn listing_unmarked(&self, key: ResourceKey) -> impl Iterator<Item = &Arc<Application>> {
        let listers = if is_crd(key) { self.by_crd.get(key.name) } else { None };
        listers.into_iter().flatten().filter_map(|id| self.get(id))
    }
}
