//! An Application's overrides, redacted, for `driftgate overrides` and the app's page.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::note::{self, BadNote, Base, Restriction, RestrictionKind};
use super::sources::{sources, value_of};
use crate::argocd::{AppId, Application, ResourceKey, Tool, names};
use crate::config::Config;
use crate::entry::redact::without_credentials;
use crate::entry::{ObjectRef, Redactor};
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

/// A pin or a rejection. Its JSON is a public format: fields may be added, never changed or removed.
#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct ListedRestriction {
    pub kind: RestrictionKind,
    /// By key, and redacted: what is pinned, or what is rejected.
    pub values: BTreeMap<String, Value>,
    /// What the app has for those keys. Empty where only the note was at hand.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub live: BTreeMap<String, Value>,
    pub by: String,
    pub reason: String,
    pub at: Timestamp,
    pub until: Option<Timestamp>,
}

impl ListedRestriction {
    fn of(restriction: Restriction, redactor: Redactor) -> Self {
        let shown = |(key, value): (String, String)| (key.clone(), shown(&key, Some(&value), redactor));
        Self {
            kind: restriction.kind,
            values: restriction.values.into_iter().map(shown).collect(),
            live: BTreeMap::new(),
            by: restriction.by,
            reason: restriction.reason,
            at: restriction.at,
            until: restriction.until,
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.kind, &self.values, self.at) == (other.kind, &other.values, other.at) && self.reason == other.reason
    }

    /// One sentence, without its full stop.
    pub fn description(&self) -> String {
        let values = self
            .values
            .iter()
            .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
        let values = values.collect::<Vec<_>>().join(", ");
        match (self.kind, self.until) {
            (RestrictionKind::Rejected, _) => format!("An updater may write anything but {values}"),
            (RestrictionKind::Pinned, Some(until)) => format!("{values} is pinned until {until}"),
            (RestrictionKind::Pinned, None) => format!("{values} is pinned until it is released"),
        }
    }
}

/// A parameter's name can say that its value is a credential.
fn shown(key: &str, value: Option<&str>, redactor: Redactor) -> Value {
    redactor.value(&Path::of(["spec", key]), value.map(Value::from).as_ref())
}

pub(crate) fn restrictions_in_force(app: &Application, config: &Config, now: Timestamp) -> Vec<ListedRestriction> {
    let object = ObjectRef::application(&app.id);
    let redactor = Redactor::new(&config.redact, object.key());
    let noted = app
        .annotation(names::OVERRIDES)
        .map(note::read_restrictions)
        .unwrap_or_default();
    let in_force = noted.into_iter().filter(|restriction| !restriction.has_expired(now));
    in_force
        .map(|restriction| ListedRestriction::of(restriction, redactor))
        .collect()
}

/// With the live values.
pub(crate) fn list_restrictions(app: &Object, config: &Config) -> Vec<ListedRestriction> {
    let redactor = Redactor::new(&config.redact, ResourceKey::of(app)).within([Some(app), None]);
    let listed = |restriction: Restriction| {
        let live = |key: &String| {
            (
                key.clone(),
                shown(
                    key,
                    live_value(app, &restriction.source, restriction.tool, key).as_deref(),
                    redactor,
                ),
            )
        };
        ListedRestriction {
            live: restriction.values.keys().map(live).collect(),
            ..ListedRestriction::of(restriction, redactor)
        }
    };
    app.annotation(names::OVERRIDES)
        .map(note::read_restrictions)
        .into_iter()
        .flatten()
        .map(listed)
        .collect()
}

/// The live value of one key, unredacted.
pub(crate) fn live_value(app: &Object, source: &str, tool: Tool, key: &str) -> Option<String> {
    let content = app.content();
    let sources = sources(&content);
    let source = sources
        .iter()
        .find(|it| it.is_named(source) || without_credentials(it.name()) == source)?;
    source.entry(tool, key).and_then(value_of).map(str::to_owned)
}
