//! The plans and their outcomes. The JSON leaves out what is kept only to plan an object again.

use std::sync::Arc;

use serde::Serialize;

use crate::argocd::{AppId, Application};
use crate::config::Globs;
use crate::cures::removals::repair::{Manifest, Repair};
use crate::entry::ObjectRef;
use crate::fields::SchemaNode;

#[derive(Serialize)]
pub(super) struct RepairReport {
    pub applied: bool,
    /// Only those with something to say.
    pub apps: Vec<AppPlan>,
    pub examined: usize,
}

#[derive(Serialize)]
pub(super) struct AppPlan {
    pub app: AppId,
    /// What limited the plan, or what is left to do.
    pub note: Option<String>,
    pub objects: Vec<ObjectPlan>,
    #[serde(skip)]
    pub examined: usize,
    #[serde(skip)]
    pub application: Application,
    #[serde(skip)]
    pub stale_managers: Globs,
    /// Why the settings of removals are not known, if they are not.
    #[serde(skip)]
    pub no_settings: Option<String>,
}

impl AppPlan {
    pub fn self_heals(&self) -> bool {
        self.application.self_heals()
    }
}

#[derive(Default, Serialize)]
pub(super) struct ObjectPlan {
    pub object: ObjectRef,
    #[serde(flatten)]
    pub repair: Repair,
    pub written: bool,
    pub error: Option<String>,
    #[serde(skip)]
    pub url: String,
    #[serde(skip)]
    pub manifest: Option<Manifest>,
    #[serde(skip)]
    pub schema: Option<Arc<SchemaNode>>,
    #[serde(skip)]
    pub is_crd_unreadable: bool,
    /// Another app that declares it too.
    #[serde(skip)]
    pub other_app: Option<AppId>,
    /// Removals are off for this object.
    #[serde(skip)]
    pub is_off: bool,
}
