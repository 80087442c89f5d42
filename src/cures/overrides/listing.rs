//! An Application's overrides, redacted, for `driftgate overrides` and the app's page.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::note::{self, BadNote, Base};
use super::sources::{sources, value_of};
use crate::argocd::{AppId, Application, ResourceKey, Tool, names};
use crate::config::Config;
use crate::entry::Redactor;
use crate::entry::redact::without_credentials;
use crate::fields::{Object, Path};

/// One override, as `driftgate overrides` shows it.
#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub app: AppId,
    pub source: String,
    pub tool: Tool,
    pub key: String,
    pub live: Value,
    /// Null where the template has no value, or none is known yet.
    pub template: Value,
    pub template_known: bool,
    pub by: String,
    pub at: Timestamp,
}

/// The overrides that an Application's note lists.
pub fn list(app: &Object, config: &Config) -> Result<Vec<Listed>, BadNote> {
    let overrides = app
        .annotation(names::OVERRIDES)
        .map(note::read)
        .transpose()?
        .unwrap_or_default();
    let content = app.content();
    let redactor = Redactor::new(&config.redact, ResourceKey::of(app)).within([Some(app), None]);
    let sources = sources(&content);
    let listed = |noted: note::Override| {
        let source = sources.iter().find(|source| source.is_named(&noted.source));
        let path = source.map_or_else(Path::default, |source| source.path(noted.tool, &noted.key));
        let shown = |text: Option<&str>| redactor.value(&path, text.map(Value::from).as_ref());
        let template = if let Base::Entry(entry) = &noted.base {
            value_of(entry)
        } else {
            noted.displaced.as_deref()
        };
        Listed {
            app: AppId::new(&app.meta.namespace, &app.meta.name),
            source: without_credentials(&noted.source).into_owned(),
            live: shown(
                source
                    .and_then(|source| source.entry(noted.tool, &noted.key))
                    .and_then(value_of),
            ),
            template: shown(template),
            template_known: noted.base != Base::Unknown,
            tool: noted.tool,
            key: noted.key,
            by: noted.by,
            at: noted.at,
        }
    };
    Ok(overrides.into_iter().map(listed).collect())
}

/// The keys in an Application's note. One that cannot be read has none.
pub(crate) fn keys(app: &Application) -> Vec<String> {
    let overrides = app.annotation(names::OVERRIDES).and_then(|text| note::read(text).ok());
    overrides.into_iter().flatten().map(|noted| noted.key).collect()
}
