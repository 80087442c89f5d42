//! What each kind of writer does to an Application's overrides.

use jiff::Timestamp;
use serde_json::Value;

use super::events::{EventKind, OverrideEvent};
use super::note::{Base, Override, Restriction};
use super::permitted::Permitted;
use super::sources::{AppSource, key_of, pairs, put, put_all, sources, value_of};
use crate::argocd::{Image, Tool};
use crate::config::Globs;
use crate::cures::request::whole_second;
use crate::fields::Path;

pub(super) const TOOLS: [Tool; 4] = [Tool::Kustomize, Tool::Helm, Tool::Plugin, Tool::Source];
/// Annotations share 256 KiB, and a note that outgrew them would fail the write.
const MAX_OVERRIDES: usize = 128;

/// One write to an Application. The methods edit `new` and `overrides`, and list what happened.
#[derive(Clone)]
pub(super) struct OverrideEdit<'a> {
    pub old: &'a Value,
    pub new: Value,
    /// They name their sources as `old` does on the way in, and as `new` does on the way out.
    pub overrides: Vec<Override>,
    pub restrictions: Vec<Restriction>,
    pub events: Vec<OverrideEvent>,
}

/// Who is setting values, and how to tell what the template had before.
pub(super) struct Setter<'a> {
    pub user: &'a str,
    pub now: Timestamp,
    pub base: &'a dyn Fn(&AppSource, Tool, &str) -> Base,
}

impl OverrideEdit<'_> {
    pub fn report(&mut self, kind: EventKind, source: &AppSource, tool: Tool, key: &str, after: Option<&Value>) {
        let text = |entry: Option<&Value>| entry.and_then(value_of).map(Value::from);

        self.events.push(OverrideEvent {
            kind,
            key: key.to_owned(),
            path: source.path(tool, key),
            before: text(source.entry(tool, key)),
            after: text(after),
        });
    }

    /// An updater sends a whole spec, copied some time ago. Only its declared keys are taken from it.
    pub fn by_updater(&mut self, permitted: &Permitted, setter: &Setter) {
        let sent = self.new.clone();
        let old_sources = sources(self.old);
        let new_sources = sources(&sent);
        let mut rebuilt = self.old.clone();
        let mut is_about_overrides = false;
        for (old, new) in pairs(&old_sources, &new_sources) {
            for tool in TOOLS {
                for entry in new.entries(tool) {
                    let Some(key) = key_of(tool, entry).filter(|key| permitted.allows(tool, key)) else {
                        continue;
                    };
                    if new.entry(tool, key) == Some(entry) && old.entry(tool, key) != Some(entry) {
                        let displaced = match old.entry(tool, key) {
                            None => displaced(old, new, tool, entry),
                            Some(_) => None,
                        };
                        let place = displaced.and_then(|entry| key_of(tool, entry)).unwrap_or(key);
                        put(&mut rebuilt, &old.pointer, tool, place, Some(entry));
                        self.set(old, tool, entry, displaced, permitted, setter);
                        is_about_overrides = true;
                    }
                }
            }
            let is_lost = |noted: &Override| old.is_named(&noted.source) && new.entry(noted.tool, &noted.key).is_none();
            is_about_overrides |= self.overrides.iter().any(is_lost);
        }
        if is_about_overrides && let Some(spec) = rebuilt.get_mut("spec") {
            Path::of(["spec"]).set(&mut self.new, spec.take());
        } else {
            self.follow_sources(|_, _| None);
        }
    }

    /// Anybody else starts an override only for a key that the template says to keep, but can change or end any.
    /// `may_be_updater` adds the declared keys, for an updater that writes through Argo CD's API as people do.
    pub fn by_other(&mut self, permitted: &Permitted, setter: &Setter, may_be_updater: bool) {
        let sent = self.new.clone();
        let old_sources = sources(self.old);
        let new_sources = sources(&sent);
        for (old, new) in pairs(&old_sources, &new_sources) {
            for (tool, entry) in TOOLS
                .into_iter()
                .flat_map(|tool| new.entries(tool).iter().map(move |entry| (tool, entry)))
            {
                let Some(key) = key_of(tool, entry) else { continue };
                let is_changed = new.entry(tool, key) == Some(entry) && old.entry(tool, key) != Some(entry);
                let may_start = permitted.keep.matches(key) || (may_be_updater && permitted.allows(tool, key));
                if is_changed && (may_start || self.position(old, tool, key).is_some()) {
                    self.set(old, tool, entry, None, permitted, setter);
                }
            }
        }
        self.follow_sources(|noted, new| match new.entry(noted.tool, &noted.key) {
            None => Some("the value was removed"),
            Some(_) => None,
        });
    }

    /// The owner's write lands, except where it would only put the template's old value back.
    pub fn by_owner(&mut self, permitted: Option<&Permitted>) {
        let sent = self.new.clone();
        let old_sources = sources(self.old);
        let live = |noted: &Override| {
            old_sources
                .iter()
                .find(|old| old.is_named(&noted.source))?
                .entry(noted.tool, &noted.key)
        };
        // If the live object has the displaced key again, the override no longer stands in for that entry.
        for noted in &mut self.overrides {
            let is_live = |key| {
                old_sources
                    .iter()
                    .any(|old| old.is_named(&noted.source) && old.entry(noted.tool, key).is_some())
            };
            if noted
                .displaced
                .as_deref()
                .is_some_and(|text| is_live(Image::parse(text).key()))
            {
                noted.displaced = None;
            }
        }
        let reason_to_end = |noted: &Override, new: &AppSource| match live(noted) {
            None => Some("the value was removed"),
            Some(_) if permitted.is_some_and(|permitted| !permitted.allows(noted.tool, &noted.key)) => {
                Some("no updater or keep annotation declares it any more")
            }
            Some(_) if new.has_other_tool(noted.tool) => Some("its source changed tool"),
            Some(live) if template_changed(noted, new, live) => Some("the template changed it"),
            Some(_) => None,
        };
        let live_entries: Vec<_> = self.follow_sources(reason_to_end).iter().map(live).collect();

        let new_sources = sources(&sent);
        for (noted, live) in self.overrides.iter_mut().zip(live_entries) {
            let Some(new) = new_sources.iter().find(|new| new.is_named(&noted.source)) else {
                continue;
            };
            let incoming = new.entry(noted.tool, &noted.key);
            if noted.base == Base::Unknown && incoming != live {
                noted.base = incoming
                    .filter(|entry| value_of(entry).is_some())
                    .cloned()
                    .map_or(Base::Absent, Base::Entry);
            }
            let displaced = noted.displaced.as_deref().map(|text| Image::parse(text).key());
            let displaced = displaced.filter(|key| new.entry(noted.tool, key).is_some());
            let place = match displaced {
                Some(key) if incoming.is_none() => key,
                _ => &noted.key,
            };
            put(&mut self.new, &new.pointer, noted.tool, place, live);
            // The template now has the override's key beside the displaced one, so the two are separate entries.
            if displaced.is_some() && incoming.is_some() {
                noted.displaced = None;
            }
        }
        self.restore_order(&old_sources, &new_sources);
    }

    /// Appended entries must come back in their live order, or a repeated write would not be a no-op.
    fn restore_order(&mut self, old_sources: &[AppSource], sent: &[AppSource]) {
        let restored = self.new.clone();
        let new_sources = sources(&restored);
        for (old, new) in pairs(old_sources, &new_sources) {
            for tool in [Tool::Kustomize, Tool::Helm, Tool::Plugin] {
                let live = old.entries(tool);
                let entries = new.entries(tool);
                let templated = |entry: &&Value| {
                    key_of(tool, entry)
                        .zip(old.find_in(sent))
                        .is_some_and(|(key, sent)| sent.entry(tool, key).is_some())
                };
                let is_permutation = live.len() == entries.len() && live.iter().all(|entry| entries.contains(entry));
                if live != entries
                    && is_permutation
                    && live.iter().filter(templated).eq(entries.iter().filter(templated))
                {
                    put_all(&mut self.new, &new.pointer, tool, live);
                }
            }
        }
    }

    /// Ends the overrides with these keys, and puts the template's values back where they are known.
    pub fn release(&mut self, keys: &Globs) {
        let named: Vec<_> = self
            .overrides
            .iter()
            .filter(|noted| keys.matches(&noted.key))
            .cloned()
            .collect();
        self.give_back(
            |noted| named.iter().any(|one| one.ends_together_with(noted)),
            "it was released",
        );
    }

    /// Without an owner, nothing else would take out the keys that an updater has stopped writing an image to.
    pub fn release_abandoned(&mut self, permitted: &Permitted) {
        let (declared, abandoned): (Vec<_>, Vec<_>) = self
            .overrides
            .iter()
            .cloned()
            .partition(|noted| permitted.allows(noted.tool, &noted.key));
        let has_successor = |noted: &Override| declared.iter().any(|other| other.ends_together_with(noted));
        let ends = |noted: &Override| abandoned.contains(noted) && noted.base != Base::Unknown && has_successor(noted);
        self.give_back(ends, "the updater now writes its image to other keys");
    }

    fn give_back(&mut self, ends: impl Fn(&Override) -> bool, why: &'static str) {
        let current = self.new.clone();
        let ended: Vec<_> = self.overrides.extract_if(.., |noted| ends(noted)).collect();
        for noted in ended {
            let Some(source) = sources(&current)
                .into_iter()
                .find(|source| source.is_named(&noted.source))
            else {
                continue;
            };
            let entry = match (&noted.base, noted.displaced.map(Value::from)) {
                (Base::Entry(entry), _) => Some(entry.clone()),
                (_, Some(displaced)) => Some(displaced),
                (Base::Absent, None) => None,
                (Base::Unknown, None) => source.entry(noted.tool, &noted.key).cloned(),
            };
            put(&mut self.new, &source.pointer, noted.tool, &noted.key, entry.as_ref());
            self.report(EventKind::Ended(why), &source, noted.tool, &noted.key, entry.as_ref());
        }
    }

    /// Ends every override and leaves the write as it was sent.
    pub fn end_all(&mut self, why: &'static str) {
        self.follow_sources(|_, _| Some(why));
    }

    fn position(&self, source: &AppSource, tool: Tool, key: &str) -> Option<usize> {
        self.overrides
            .iter()
            .position(|noted| source.is_named(&noted.source) && noted.tool == tool && noted.key == key)
    }

    pub fn take(&mut self, source: &AppSource, tool: Tool, key: &str) -> Option<Override> {
        self.position(source, tool, key)
            .map(|index| self.overrides.remove(index))
    }

    /// Notes that `entry` now stands in the source that was `old`.
    pub fn set(
        &mut self,
        old: &AppSource,
        tool: Tool,
        entry: &Value,
        displaced: Option<&Value>,
        permitted: &Permitted,
        setter: &Setter,
    ) {
        let Some(key) = key_of(tool, entry) else { return };
        let known = self.take(old, tool, key);
        let replaced = old
            .entry(tool, key)
            .or(displaced)
            .cloned()
            .map_or(Base::Absent, Base::Entry);
        // If the displaced entry was an override itself, what the template has is what that one displaced.
        let displaced = displaced.and_then(|entry| match self.take(old, tool, key_of(tool, entry)?) {
            Some(Override {
                base: Base::Entry(base),
                ..
            }) => base.as_str().map(str::to_owned),
            Some(earlier) => earlier.displaced,
            None => entry.as_str().map(str::to_owned),
        });
        let (base, displaced) = match (&known, displaced) {
            (Some(known), _) => (known.base.clone(), known.displaced.clone()),
            (None, Some(same)) if Image::parse(&same).key() == key => (Base::Entry(same.into()), None),
            (None, displaced) => ((setter.base)(old, tool, key), displaced),
        };
        if matches!(&base, Base::Entry(base) if base == entry) {
            if known.is_some() {
                self.report(
                    EventKind::Ended("it was set to the template's value"),
                    old,
                    tool,
                    key,
                    Some(entry),
                );
            }
            return;
        }
        if self.overrides.len() >= MAX_OVERRIDES {
            return;
        }
        self.report(
            if known.is_some() {
                EventKind::Changed
            } else {
                EventKind::Started
            },
            old,
            tool,
            key,
            Some(entry),
        );
        self.overrides.push(Override {
            source: old.name().to_owned(),
            tool,
            key: key.to_owned(),
            previous: Some(replaced).filter(|replaced| *replaced != base),
            base,
            displaced,
            image: permitted
                .declaration(tool, key)
                .map(|declaration| declaration.image().to_owned()),
            by: setter.user.to_owned(),
            at: whole_second(setter.now),
        });
    }

    /// Ends each override whose source is gone or for which `reason_to_end` has a reason, along with the rest of its
    /// image. The others get their sources' new names. Returns those others as they were.
    fn follow_sources(
        &mut self,
        reason_to_end: impl Fn(&Override, &AppSource) -> Option<&'static str>,
    ) -> Vec<Override> {
        let sent = self.new.clone();
        let old_sources = sources(self.old);
        let new_sources = sources(&sent);
        let old_of = |noted: &Override| old_sources.iter().find(|old| old.is_named(&noted.source));
        let new_of = |noted: &Override| old_of(noted)?.find_in(&new_sources);
        let all = std::mem::take(&mut self.overrides);
        let reasons: Vec<_> = all
            .iter()
            .map(|noted| new_of(noted).map_or(Some("its source is gone"), |new| reason_to_end(noted, new)))
            .collect();
        let mut kept = Vec::new();
        for noted in &all {
            let reason = all.iter().zip(&reasons).find_map(|(other, reason)| match reason {
                Some(why) if other.ends_together_with(noted) => Some(*why),
                _ => None,
            });
            match (reason, old_of(noted), new_of(noted)) {
                (None, _, Some(new)) => {
                    self.overrides.push(Override {
                        source: new.name().to_owned(),
                        ..noted.clone()
                    });
                    kept.push(noted.clone());
                }
                (Some(why), Some(old), new) => {
                    self.report(
                        EventKind::Ended(why),
                        old,
                        noted.tool,
                        &noted.key,
                        new.and_then(|new| new.entry(noted.tool, &noted.key)),
                    );
                }
                _ => {}
            }
        }
        kept
    }
}

/// Whether the owner sends something that is neither the override, nor nothing, nor what it sent before.
fn template_changed(noted: &Override, new: &AppSource, live: &Value) -> bool {
    let displaced_changed = noted.displaced.as_deref().is_some_and(|text| {
        new.entry(noted.tool, Image::parse(text).key())
            .is_some_and(|entry| entry.as_str() != Some(text))
    });
    let incoming = new
        .entry(noted.tool, &noted.key)
        .filter(|entry| *entry != live)
        .and_then(value_of);
    displaced_changed
        || incoming.is_some_and(|value| match &noted.base {
            Base::Unknown => false,
            Base::Absent => true,
            Base::Entry(base) => value_of(base) != Some(value),
        })
}

/// The old entry that `entry` has replaced. Image Updater replaces a Kustomize entry for the same image path,
/// whatever its registry or name.
pub(super) fn displaced<'a>(old: &AppSource<'a>, new: &AppSource, tool: Tool, entry: &Value) -> Option<&'a Value> {
    if tool != Tool::Kustomize {
        return None;
    }
    let path = Image::parse(entry.as_str()?).path();
    let is_gone = |image: &Image| image.path() == path && new.entry(tool, image.key()).is_none();
    old.entries(tool)
        .iter()
        .find(|entry| entry.as_str().map(Image::parse).is_some_and(|image| is_gone(&image)))
}
