//! Pins and rollbacks: what a person has forbidden an updater to write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::events::EventKind;
use super::note::{Base, Override, Restriction, RestrictionKind};
use super::permitted::Permitted;
use super::rules::{OverrideEdit, Setter, TOOLS, displaced};
use super::sources::{AppSource, key_of, pairs, put, sources, value_of};
use crate::argocd::{Declaration, Image, Tool};
use crate::config::{Globs, Period};
use crate::cures::request::{Refusal, check_period, check_reason, whole_second};
use crate::time::after;

/// The oldest rejection makes room for a new one.
const MAX_RESTRICTIONS: usize = 32;
const MAX_VALUE_BYTES: usize = 512;

/// What `driftgate.io/rollback` asks for.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RollbackRequest {
    /// Without one, whatever the latest write changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub reason: String,
}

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

impl RollbackRequest {
    pub fn read(text: &str) -> Result<Self, Refusal> {
        let example = r#"{"key":"image.tag","reason":"why"}"#;
        let request: Self = serde_json::from_str(text).map_err(|_| Refusal::Unreadable(example))?;
        check_reason(&request.reason).map(|()| request)
    }
}

impl PinRequest {
    pub fn read(text: &str) -> Result<Self, Refusal> {
        let example = r#"{"key":"image.tag","value":"1.2.0","for":"2d","reason":"why"}"#;
        let request: Self = serde_json::from_str(text).map_err(|_| Refusal::Unreadable(example))?;
        request.period.map_or(Ok(()), check_period)?;
        check_reason(&request.reason).map(|()| request)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("the app has no such override")]
    NoOverride,
    #[error("no earlier value is known: name one with `driftgate pin`")]
    NoEarlierValue,
    #[error("no updater or keep annotation declares this key for the app")]
    NotDeclared,
    #[error("it cannot be told which of the app's sources or tools has this key")]
    NoPlace,
    #[error("the value must be one word of up to {MAX_VALUE_BYTES} bytes")]
    BadValue,
    #[error("the app has {MAX_RESTRICTIONS} pins already")]
    TooMany,
}

impl Restriction {
    pub(super) fn has_expired(&self, now: jiff::Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// Whether the source has just the values that were rolled back.
    fn rejects(&self, source: &AppSource) -> bool {
        let has = |(key, value): (&String, &String)| source.entry(self.tool, key).and_then(value_of) == Some(value);
        self.kind == RestrictionKind::Rejected && self.values.iter().all(has)
    }

    fn forbids(&self, old: &AppSource, new: &AppSource) -> bool {
        let is_changed = self
            .values
            .keys()
            .any(|key| old.entry(self.tool, key) != new.entry(self.tool, key));
        old.is_named(&self.source) && is_changed && (self.kind == RestrictionKind::Pinned || self.rejects(new))
    }
}

impl OverrideEdit<'_> {
    /// Puts the live values back where an updater's write goes against a restriction.
    pub fn discard_forbidden(&mut self, permitted: &Permitted, now: jiff::Timestamp) {
        let sent = self.new.clone();
        let old_sources = sources(self.old);
        let new_sources = sources(&sent);
        for (old, new) in pairs(&old_sources, &new_sources) {
            for Restriction { tool, values, .. } in self
                .restrictions
                .iter()
                .filter(|it| !it.has_expired(now) && it.forbids(old, new))
            {
                let image_of = |key: &str| permitted.declaration(*tool, key).map(Declaration::image);
                let images: Vec<_> = values.keys().filter_map(|key| image_of(key)).collect();
                // A new name with the old tag might be an image that does not exist.
                let sent_keys = new.entries(*tool).iter().filter_map(|entry| key_of(*tool, entry));
                let of_same_image = sent_keys.filter(|key| image_of(key).is_some_and(|image| images.contains(&image)));
                for key in values.keys().map(String::as_str).chain(of_same_image) {
                    let replaced = || displaced(old, new, *tool, new.entry(*tool, key)?);
                    put(
                        &mut self.new,
                        &new.pointer,
                        *tool,
                        key,
                        old.entry(*tool, key).or_else(replaced),
                    );
                }
            }
        }
    }

    /// Drops the restrictions that have expired or lost their source, and gives the others their source's new name.
    pub fn follow_restrictions(&mut self, now: jiff::Timestamp) {
        let written = self.new.clone();
        let old_sources = sources(self.old);
        let new_sources = sources(&written);
        for mut restriction in std::mem::take(&mut self.restrictions) {
            let Some(old) = old_sources.iter().find(|old| old.is_named(&restriction.source)) else {
                continue;
            };
            match old.find_in(&new_sources) {
                Some(_) if restriction.has_expired(now) => self.report_lifted(&restriction, old, "it expired"),
                Some(new) => {
                    new.name().clone_into(&mut restriction.source);
                    self.restrictions.push(restriction);
                }
                None => self.report_lifted(&restriction, old, "its source is gone"),
            }
        }
    }

    /// Ends the restrictions on these keys. The overrides stay.
    pub fn lift(&mut self, keys: &Globs) {
        let old_sources = sources(self.old);
        let is_named = |restriction: &mut Restriction| restriction.values.keys().any(|key| keys.matches(key));
        let lifted: Vec<_> = self.restrictions.extract_if(.., is_named).collect();
        for restriction in lifted {
            if let Some(source) = old_sources.iter().find(|old| old.is_named(&restriction.source)) {
                self.report_lifted(&restriction, source, "it was released");
            }
        }
    }

    fn report_lifted(&mut self, restriction: &Restriction, source: &AppSource, why: &'static str) {
        for key in restriction.values.keys() {
            let kind = EventKind::Lifted(restriction.kind, why);
            self.report(kind, source, restriction.tool, key, source.entry(restriction.tool, key));
        }
    }

    /// `history` is the app's `status.history`, for a note that has no previous value.
    pub fn roll_back(
        &mut self,
        request: &RollbackRequest,
        history: &[Value],
        permitted: &Permitted,
        setter: &Setter,
    ) -> Result<(), Obstacle> {
        let all = self.overrides.clone();
        let latest = all.iter().map(|noted| noted.at).max();
        let is_asked_for = |noted: &&Override| match &request.key {
            Some(key) => Globs::of([key]).matches(&noted.key),
            None => Some(noted.at) == latest,
        };
        let mut images: Vec<Vec<&Override>> = Vec::new();
        for asked in all.iter().filter(is_asked_for) {
            if !images.iter().flatten().any(|noted| noted.ends_together_with(asked)) {
                images.push(all.iter().filter(|noted| noted.ends_together_with(asked)).collect());
            }
        }
        if images.is_empty() {
            return Err(Obstacle::NoOverride);
        }
        images
            .iter()
            .try_for_each(|keys| self.roll_image_back(keys, &request.reason, history, permitted, setter))
    }

    fn roll_image_back(
        &mut self,
        keys: &[&Override],
        reason: &str,
        history: &[Value],
        permitted: &Permitted,
        setter: &Setter,
    ) -> Result<(), Obstacle> {
        let first = keys.first().ok_or(Obstacle::NoOverride)?;
        let tool = first.tool;
        let old_sources = sources(self.old);
        let source = old_sources
            .iter()
            .find(|old| old.is_named(&first.source))
            .ok_or(Obstacle::NoOverride)?;
        let live = |noted: &&Override| {
            Some((
                noted.key.clone(),
                source.entry(tool, &noted.key).and_then(value_of)?.to_owned(),
            ))
        };
        self.restrict(Restriction::new(
            RestrictionKind::Rejected,
            source,
            tool,
            keys.iter().filter_map(live).collect(),
            reason,
            setter,
        ))?;

        // An image's name is set once, and stays when its tag is rolled back.
        let latest = keys.iter().map(|noted| noted.at).max();
        let changed: Vec<_> = keys.iter().filter(|noted| Some(noted.at) == latest).collect();
        let mut has_moved = false;
        for noted in changed {
            let Some(earlier) = self.earlier_value(noted, source, history) else {
                continue;
            };
            let entry = if let Base::Entry(entry) = &earlier {
                Some(entry)
            } else {
                None
            };
            put(&mut self.new, &source.pointer, tool, &noted.key, entry);
            let reported = self.events.len();
            match entry.filter(|entry| key_of(tool, entry) == Some(&noted.key)) {
                Some(entry) => self.set(source, tool, entry, None, permitted, setter),
                None => drop(self.take(source, tool, &noted.key)),
            }
            self.events.truncate(reported);
            self.report(
                EventKind::RolledBack(reason.to_owned()),
                source,
                tool,
                &noted.key,
                entry,
            );
            has_moved = true;
        }
        if has_moved {
            Ok(())
        } else {
            Err(Obstacle::NoEarlierValue)
        }
    }

    /// The newest that is neither the live value nor rejected.
    fn earlier_value(&self, noted: &Override, source: &AppSource, history: &[Value]) -> Option<Base> {
        let deployed = history.iter().rev().filter_map(|record| {
            let app = json!({"spec": record});
            let then = sources(&app);
            let entry = source.find_in(&then)?.entry(noted.tool, &noted.key);
            // Before the key was there, the template may have had another in its place.
            entry.cloned().map(Base::Entry)
        });
        let template = noted
            .displaced
            .clone()
            .map_or_else(|| noted.base.clone(), |entry| Base::Entry(entry.into()));
        let live = source.entry(noted.tool, &noted.key);
        let is_rejected = |value: &str| {
            let mut rejections = self
                .restrictions
                .iter()
                .filter(|it| it.kind == RestrictionKind::Rejected && it.source == noted.source);
            rejections.any(|it| it.values.get(&noted.key).is_some_and(|rejected| rejected == value))
        };
        let is_usable = |earlier: &Base| match earlier {
            Base::Unknown => false,
            Base::Absent => true,
            Base::Entry(entry) => Some(entry) != live && !value_of(entry).is_some_and(is_rejected),
        };
        noted
            .previous
            .clone()
            .into_iter()
            .chain(deployed)
            .chain([template])
            .find(is_usable)
    }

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

    fn restrict(&mut self, restriction: Restriction) -> Result<(), Obstacle> {
        if restriction.values.values().any(|value| value.len() > MAX_VALUE_BYTES) {
            return Err(Obstacle::BadValue);
        }
        // A pin ends with a new pin or a rollback of its key, and a value needs rejecting only once.
        let is_replaced = |it: &Restriction| match it.kind {
            RestrictionKind::Pinned => it.values.keys().any(|key| restriction.values.contains_key(key)),
            RestrictionKind::Rejected => it.kind == restriction.kind && it.values == restriction.values,
        };
        self.restrictions
            .retain(|it| it.source != restriction.source || !is_replaced(it));
        if self.restrictions.len() >= MAX_RESTRICTIONS {
            let oldest = self
                .restrictions
                .iter()
                .position(|it| it.kind == RestrictionKind::Rejected);
            self.restrictions.remove(oldest.ok_or(Obstacle::TooMany)?);
        }
        self.restrictions.push(restriction);
        Ok(())
    }
}

impl Restriction {
    fn new(
        kind: RestrictionKind,
        source: &AppSource,
        tool: Tool,
        values: BTreeMap<String, String>,
        reason: &str,
        setter: &Setter,
    ) -> Self {
        Self {
            kind,
            source: source.name().to_owned(),
            tool,
            values,
            by: setter.user.to_owned(),
            reason: reason.to_owned(),
            at: whole_second(setter.now),
            until: None,
        }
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
