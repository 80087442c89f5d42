//! What decides, besides an object's fields and their owners, whether removals may touch it.

use super::breaker;
use crate::argocd::{self, AppId, Application, Settings};
use crate::config::Globs;
use crate::fields::{Object, SchemaNode};

/// All that the test goes by, besides the object.
pub(super) struct RemovalRules<'a> {
    pub app: &'a Application,
    pub settings: &'a Settings,
    pub stale_managers: &'a Globs,
    /// The CRD's, for a custom resource. Without it, nothing but metadata is removed from one.
    pub schema: Option<&'a SchemaNode>,
    /// Another app that has the same object.
    pub other_app: Option<AppId>,
}

/// Whether removals are off for this one object, whatever the mode.
pub(super) fn is_exempt(object: &Object) -> bool {
    object.meta.terminating || argocd::is_hook(object) || breaker::is_switched_off(object) || breaker::is_open(object)
}
