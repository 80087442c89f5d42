//! Sets a key to a value, and holds it there against updaters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::events::EventKind;
use super::note::{Restriction, RestrictionKind};
use super::permitted::Permitted;
use super::restrictions::{MAX_VALUE_BYTES, Obstacle};
use super::rules::{OverrideEdit, Setter, TOOLS};
use super::sources::{AppSource, put, sources, value_of};
use crate::argocd::{Image, Tool};
use crate::config::Period;
use crate::cures::request::{Refusal, check_period, check_reason, whole_second};
use crate::time::after;

/// What `driftgate.io/pin` asks for.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PinRequest {
    pub key: String,
    pub value: String,
    #[serde(rename = "for", default, skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    pub reason: String,
}

impl PinRequest {
    pub fn read(text: &str) -> Result<Self, Refusal> {
        let example = r#"{"key":"image.tag","value":"1.2.0","for":"2d","reason":"why"}"#;
        let request: Self = serde_json::from_str(text).map_err(|_| Refusal::Unreadable(example))?;
        request.period.map_or(Ok(()), check_period)?;
        check_reason(&request.reason).map(|()| request)
    }
}

impl OverrideEdit<'_> {
    pub fn pin(&mut self, request: &PinRequest, permitted: &Permitted, setter: &Setter) -> Result<(), Obstacle> {
        let PinRequest {
            key,
            value,
            period,
            reason,
        } = request;
        if value.is_empty() || value.len() > MAX_VALUE_BYTES || value.contains(char::is_whitespace) {
            return Err(Obstacle::BadValue);
        }
        let old_sources = sources(self.old);
        let (source, tool) = place_of(key, &old_sources, permitted)?;
        let entry = entry_with(tool, key, value, source.entry(tool, key));
        let values = BTreeMap::from([(key.clone(), value_of(&entry).unwrap_or_default().to_owned())]);
        let until = period.map(|period| after(whole_second(setter.now), period.0));
        self.restrict(Restriction {
            until,
            ..Restriction::new(RestrictionKind::Pinned, source, tool, values, reason, setter)
        })?;
        if source.entry(tool, key) != Some(&entry) {
            put(&mut self.new, &source.pointer, tool, key, Some(&entry));
            let reported = self.events.len();
            self.set(source, tool, &entry, None, permitted, setter);
            self.events.truncate(reported);
        }
        self.report(
            EventKind::Pinned(until, reason.clone()),
            source,
            tool,
            key,
            Some(&entry),
        );
        Ok(())
    }
}

/// The one source and tool that has the key, or else the one that could.
fn place_of<'s, 'a>(
    key: &str,
    sources: &'s [AppSource<'a>],
    permitted: &Permitted,
) -> Result<(&'s AppSource<'a>, Tool), Obstacle> {
    let places = sources.iter().flat_map(|source| TOOLS.map(|tool| (source, tool)));
    let allowed: Vec<_> = places.filter(|(_, tool)| permitted.allows(*tool, key)).collect();
    let mut possible: Vec<_> = allowed
        .iter()
        .filter(|(source, tool)| source.entry(*tool, key).is_some())
        .collect();
    if possible.is_empty() {
        possible.extend(
            allowed
                .iter()
                .filter(|(source, tool)| *tool != Tool::Source && !source.has_other_tool(*tool)),
        );
    }
    match possible[..] {
        _ if allowed.is_empty() => Err(Obstacle::NotDeclared),
        [place] => Ok(*place),
        _ => Err(Obstacle::NoPlace),
    }
}

/// A Kustomize image may be given as a tag, a digest or a whole reference.
fn entry_with(tool: Tool, key: &str, value: &str, live: Option<&Value>) -> Value {
    match tool {
        Tool::Source => value.into(),
        Tool::Helm | Tool::Plugin => {
            let new = if tool == Tool::Helm {
                json!({"name": key, "forceString": true})
            } else {
                json!({"name": key})
            };
            let mut entry = live.cloned().unwrap_or(new);
            json_patch::merge(&mut entry, &json!({"value": value}));
            entry
        }
        Tool::Kustomize => {
            let repository = live
                .and_then(Value::as_str)
                .map_or(key, |live| Image::parse(live).repository);
            let reference = match value {
                _ if value.starts_with("sha256:") => format!("{repository}@{value}"),
                _ if value.contains([':', '/', '@', '=']) => value.to_owned(),
                tag => format!("{repository}:{tag}"),
            };
            if Image::parse(&reference).key() == key {
                reference.into()
            } else {
                format!("{key}={reference}").into()
            }
        }
    }
}
