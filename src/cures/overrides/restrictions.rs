//! What a person has forbidden an updater to write, by a pin or a rollback.

use std::collections::BTreeMap;

use super::events::EventKind;
use super::note::{Restriction, RestrictionKind};
use super::permitted::Permitted;
use super::rules::{OverrideEdit, Setter, displaced};
use super::sources::{AppSource, key_of, pairs, put, sources, value_of};
use crate::argocd::{Declaration, Tool};
use crate::config::Globs;
use crate::cures::request::whole_second;

/// The oldest rejection makes room for a new one.
const MAX_RESTRICTIONS: usize = 32;
pub(super) const MAX_VALUE_BYTES: usize = 512;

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

    pub fn restrict(&mut self, restriction: Restriction) -> Result<(), Obstacle> {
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
    pub(super) fn new(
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
