//! What a decision knows of the cluster.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::{AppId, Application, Apps, Declaration, ImageUpdater, Project, ResourceKey, Settings};
use crate::config::Config;
use crate::fields::{DigestKey, Object};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub config: Arc<Config>,
    pub digest_key: DigestKey,
    pub settings: Settings,
    pub apps: Apps,
    pub projects: BTreeMap<String, Project>,
    /// By namespace and name.
    pub updaters: BTreeMap<(String, String), ImageUpdater>,
    /// False until the ImageUpdaters have been listed, or are known not to exist.
    pub updaters_known: bool,
}

impl Snapshot {
    pub fn new(config: Arc<Config>, digest_key: DigestKey) -> Self {
        Self {
            config,
            digest_key,
            settings: Settings::default(),
            apps: Apps::default(),
            projects: BTreeMap::new(),
            updaters: BTreeMap::new(),
            updaters_known: false,
        }
    }

    /// The Application that manages this object, if one does.
    pub fn app_of(&self, object: &Object) -> Option<&Application> {
        let key = ResourceKey::of(object);
        let marked = self
            .settings
            .mark(object, &self.config.argocd_namespace)
            .and_then(|mark| {
                self.apps
                    .get(&mark.app)
                    .filter(|app| !mark.needs_listing || app.resources.get(key).is_some())
            });
        marked
            .into_iter()
            .chain(self.apps.listing_unmarked(key))
            .find(|app| app.deploys_here(&self.config))
            .map(|app| &**app)
    }

    /// An app whose git has this object of this cluster, whatever mark the object has.
    pub(crate) fn app_declaring(&self, key: ResourceKey) -> Option<&Application> {
        let mut declaring = self.apps.declaring(key);
        declaring.find(|app| app.deploys_here(&self.config)).map(|app| &**app)
    }

    /// An app other than `app` whose git has this object of this cluster.
    pub(crate) fn other_app_declaring(&self, key: ResourceKey, app: &AppId) -> Option<&AppId> {
        let mut declaring = self.apps.declaring(key);
        declaring
            .find(|other| other.id != *app && other.deploys_here(&self.config))
            .map(|other| &other.id)
    }

    /// Whether Argo CD syncs `app` under this username.
    pub fn impersonates(&self, app: &Application, username: &str) -> bool {
        self.settings.impersonation
            && self
                .project_of(app)
                .is_some_and(|project| project.impersonates(app, username))
    }

    pub fn project_of(&self, app: &Application) -> Option<Cow<'_, Project>> {
        Project::in_effect(&app.project, &self.projects, &self.settings)
    }

    /// The images that updaters track for the Application with this `metadata`.
    pub fn declarations(&self, app: &AppId, metadata: &Value) -> Vec<Declaration> {
        let part = |name: &str| metadata.get(name).unwrap_or(&Value::Null);
        let watching = self.updaters.iter().filter(|((namespace, _), updater)| {
            namespace == app.namespace() || updater.namespace.as_deref() == Some(app.namespace())
        });
        let declared = watching.flat_map(|(_, updater)| updater.declarations(app.name(), part("labels")));
        declared
            .cloned()
            .chain(Declaration::of_annotations(part("annotations")))
            .collect()
    }
}
