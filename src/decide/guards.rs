//! The apps whose guard has a say in a write, and what their settings allow.

use crate::admission::Write;
use crate::argocd::Application;
use crate::config::{AllowRule, FullConfig, ScopedGuard};
use crate::fields::Path;

/// One app, with the guard's settings for it.
pub(super) struct AppGuard<'a> {
    pub app: &'a Application,
    pub settings: ScopedGuard<'a>,
    /// This cluster's name, if the app itself is on the hub.
    pub spoke: Option<&'a str>,
}

impl<'a> AppGuard<'a> {
    /// `namespace` is that of the app's object, or empty for the app itself.
    pub fn new(app: &'a Application, namespace: &str, config: &'a FullConfig) -> Self {
        Self {
            spoke: Some(&*config.cluster).filter(|_| config.is_spoke()),
            app,
            settings: config.guard_for(&app.subject(namespace)),
        }
    }

    /// The `guard.allow` rules that are about this writer and this kind.
    pub fn rules_for(&self, write: &Write) -> impl Iterator<Item = &'a AllowRule> {
        let user = &write.request.user_info;
        let key = write.key();
        self.settings.allow_rules().filter(move |rule| {
            rule.covers_writer(&user.username, &user.groups)
                && rule.covers_kind(key.kind, &write.request.resource.resource, key.group)
        })
    }
}

#[derive(Default)]
pub(super) struct Guards<'a> {
    /// Of the app that manages the object.
    pub manager: Option<AppGuard<'a>>,
    /// Of the object itself, if it is an Application.
    pub own: Option<AppGuard<'a>>,
    rules: Vec<&'a AllowRule>,
}

impl<'a> Guards<'a> {
    pub fn of(write: &Write<'a>, config: &'a FullConfig) -> Self {
        let manager = write.app.map(|app| AppGuard::new(app, namespace(write), config));
        let own = write.own_app().map(|app| AppGuard::new(app, "", config));
        let rules = manager
            .iter()
            .chain(&own)
            .flat_map(|guard| guard.rules_for(write))
            .collect();
        Self { manager, own, rules }
    }

    pub fn allow_path(&self, path: &Path) -> bool {
        !self.rules.is_empty() && self.rules.iter().any(|rule| rule.covers_path(&path.to_string()))
    }

    /// Only a rule that names no paths does.
    pub fn allow_deletion(&self) -> bool {
        self.rules.iter().any(|rule| rule.paths.is_empty())
    }
}

/// For scopes, a Namespace lies in itself.
pub(super) fn namespace<'a>(write: &Write<'a>) -> &'a str {
    let meta = &write.subject.meta;
    if write.subject.is("", "Namespace") {
        &meta.name
    } else {
        &meta.namespace
    }
}
