//! Returns an image to its previous value, and rejects the one that it had.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::events::EventKind;
use super::note::{Base, Override, Restriction, RestrictionKind};
use super::permitted::Permitted;
use super::restrictions::Obstacle;
use super::rules::{OverrideEdit, Setter};
use super::sources::{AppSource, key_of, put, sources, value_of};
use crate::config::Globs;
use crate::cures::request::{Refusal, check_reason};

/// What `driftgate.io/rollback` asks for.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RollbackRequest {
    /// Without one, whatever the latest write changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub reason: String,
}

impl RollbackRequest {
    pub fn read(text: &str) -> Result<Self, Refusal> {
        let example = r#"{"key":"image.tag","reason":"why"}"#;
        let request: Self = serde_json::from_str(text).map_err(|_| Refusal::Unreadable(example))?;
        check_reason(&request.reason).map(|()| request)
    }
}

impl OverrideEdit<'_> {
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
}
