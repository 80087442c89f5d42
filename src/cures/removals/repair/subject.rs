//! All that `repair` knows about one object.

use serde_json::Value;

use crate::argocd::{AppId, Application, Settings};
use crate::config::Globs;
use crate::fields::{FieldSet, Object, SchemaNode};

/// One of an app's live objects, and all that is known about it.
pub struct Subject<'a> {
    pub object: &'a Object<'a>,
    /// Its manifest, if Argo CD's API gave one.
    pub git: Option<&'a Value>,
    pub app: &'a Application,
    pub settings: &'a Settings,
    pub stale_managers: &'a Globs,
}

/// What is known of an object from outside it and its app.
#[derive(Default)]
pub(crate) struct Circumstances<'a> {
    /// The CRD's, for a custom resource.
    pub schema: Option<&'a SchemaNode>,
    /// Another app that has the same object.
    pub other_app: Option<AppId>,
    /// The mode of removals is `off` here, so stamps are only taken back.
    pub is_off: bool,
    /// The caller may not read the CRD, which is no reason to take back a stamp that was made with it.
    pub is_crd_unreadable: bool,
}

/// What git declares for the object.
#[derive(Clone, Copy)]
pub(super) struct GitManifest<'g> {
    pub manifest: &'g Value,
    pub paths: &'g FieldSet,
}
