//! What each kind of writer does to an Application's overrides.

use jiff::Timestamp;
use serde_json::Value;

use super::note::{Base, Override};
use super::sources::{Source, key_of, put, put_all, sources, value_of};
use crate::argocd::{Declaration, Image, Tool, names};
use crate::config::Globs;
use crate::fields::Path;

const TOOLS: [Tool; 4] = [Tool::Kustomize, Tool::Helm, Tool::Plugin, Tool::Source];
/// Annotations share 256 KiB, and a note that outgrew them would fail the write.
const MAX_OVERRIDES: usize = 128;

/// The keys that may be overridden.
pub(super) struct Permitted {
    declarations: Vec<Declaration>,
    keep: Globs,
}

impl Permitted {
    pub fn new(declarations: Vec<Declaration>, app: &Value) -> Self {
        let listed = Path::annotation(names::KEEP)
            .get(app)
            .and_then(Value::as_str)
            .unwrap_or_default();
        Self {
            declarations,
            keep: Globs::of(listed.split([',', ' ', '\n', '\r']).filter(|key| !key.is_empty())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.declarations.is_empty() && self.keep.is_empty()
    }

    fn declaration(&self, tool: Tool, key: &str) -> Option<&Declaration> {
        self.declarations
            .iter()
            .find(|declaration| declaration.declares(tool, key))
    }

    fn allows(&self, tool: Tool, key: &str) -> bool {
        self.keep.matches(key) || self.declaration(tool, key).is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Turn {
    Started,
    Changed,
    Ended(&'static str),
}

/// Something that happened to one override.
#[derive(Debug)]
pub(super) struct OverrideEvent {
    pub turn: Turn,
    pub key: String,
    pub path: Path,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// One write to an Application. The methods edit `new` and `overrides`, and list what happened.
pub(super) struct Edit<'a> {
    pub old: &'a Value,
    pub new: Value,
    /// They name their sources as `old` does on the way in, and as `new` does on the way out.
    pub overrides: Vec<Override>,
    pub happenings: Vec<OverrideEvent>,
}

/// Who is setting values, and how to tell what the template had before.
pub(super) struct Setter<'a> {
    pub user: &'a str,
    pub now: Timestamp,
    pub base: &'a dyn Fn(&Source, Tool, &str) -> Base,
}

impl Edit<'_> {
    fn report(&mut self, turn: Turn, source: &Source, tool: Tool, key: &str, after: Option<&Value>) {
        let text = |entry: Option<&Value>| entry.and_then(value_of).map(Value::from);
        let (before, after) = (text(source.entry(tool, key)), text(after));
        self.happenings.push(OverrideEvent {
            turn,
            key: key.to_owned(),
            path: source.path(tool, key),
            before,
            after,
        });
    }

    /// An updater sends a whole spec, copied some time ago. Only its declared keys are taken from it.
    pub fn by_updater(&mut self, permitted: &Permitted, setter: &Setter) {
        let (sent, olds) = (self.new.clone(), sources(self.old));
        let (news, mut rebuilt, mut touched) = (sources(&sent), self.old.clone(), false);
        for (old, new) in olds.iter().filter_map(|old| Some((old, old.find_in(&news)?))) {
            for tool in TOOLS {
                for entry in new.entries(tool) {
                    let Some(key) = key_of(tool, entry).filter(|key| permitted.allows(tool, key)) else {
                        continue;
                    };
                    if new.entry(tool, key) == Some(entry) && old.entry(tool, key) != Some(entry) {
                        let displaced = displaced(old, new, tool, entry).filter(|_| old.entry(tool, key).is_none());
                        let place = displaced.and_then(|it| key_of(tool, it)).unwrap_or(key);
                        put(&mut rebuilt, &old.pointer, tool, place, Some(entry));
                        self.set(old, tool, entry, displaced, permitted, setter);
                        touched = true;
                    }
                }
            }
            let is_lost = |it: &Override| old.is_named(&it.source) && new.entry(it.tool, &it.key).is_none();
            touched |= self.overrides.iter().any(is_lost);
        }
        if touched && let Some(spec) = rebuilt.get_mut("spec") {
            Path::of(["spec"]).set(&mut self.new, spec.take());
        } else {
            self.follow_sources(|_, _| None);
        }
    }

    /// Anybody else starts an override only for a key that the template says to keep, but can change or end any.
    /// `may_be_updater` adds the declared keys, for an updater that writes through Argo CD's API as people do.
    pub fn by_other(&mut self, permitted: &Permitted, setter: &Setter, may_be_updater: bool) {
        let (sent, olds) = (self.new.clone(), sources(self.old));
        let news = sources(&sent);
        for (old, new) in olds.iter().filter_map(|old| Some((old, old.find_in(&news)?))) {
            for (tool, entry) in TOOLS
                .into_iter()
                .flat_map(|tool| new.entries(tool).iter().map(move |it| (tool, it)))
            {
                let Some(key) = key_of(tool, entry) else { continue };
                let is_changed = new.entry(tool, key) == Some(entry) && old.entry(tool, key) != Some(entry);
                let may_start = permitted.keep.matches(key) || (may_be_updater && permitted.allows(tool, key));
                if is_changed && (may_start || self.position(old, tool, key).is_some()) {
                    self.set(old, tool, entry, None, permitted, setter);
                }
            }
        }
        self.follow_sources(|it, new| new.entry(it.tool, &it.key).is_none().then_some("the value was removed"));
    }

    /// The owner's write lands, except where it would only put the template's old value back.
    pub fn by_owner(&mut self, permitted: Option<&Permitted>) {
        let (sent, olds) = (self.new.clone(), sources(self.old));
        let live = |it: &Override| {
            olds.iter()
                .find(|old| old.is_named(&it.source))?
                .entry(it.tool, &it.key)
        };
        // Once the live object has a displaced key again, that entry is nobody's to displace.
        for it in &mut self.overrides {
            let is_live = |key| {
                olds.iter()
                    .any(|old| old.is_named(&it.source) && old.entry(it.tool, key).is_some())
            };
            if it
                .displaced
                .as_deref()
                .is_some_and(|text| is_live(Image::parse(text).key()))
            {
                it.displaced = None;
            }
        }
        let ends = |it: &Override, new: &Source| match live(it) {
            None => Some("the value was removed"),
            Some(_) if permitted.is_some_and(|permitted| !permitted.allows(it.tool, &it.key)) => {
                Some("no updater or keep annotation declares it any more")
            }
            Some(_) if new.has_other_tool(it.tool) => Some("its source changed tool"),
            Some(live) => template_changed(it, new, live).then_some("the template changed it"),
        };
        let values: Vec<_> = self.follow_sources(ends).iter().map(live).collect();

        let news = sources(&sent);
        for (it, live) in self.overrides.iter_mut().zip(values) {
            let Some(new) = news.iter().find(|new| new.is_named(&it.source)) else {
                continue;
            };
            let incoming = new.entry(it.tool, &it.key);
            if it.base == Base::Unknown && incoming != live {
                it.base = incoming
                    .filter(|it| value_of(it).is_some())
                    .cloned()
                    .map_or(Base::Absent, Base::Entry);
            }
            let displaced = it.displaced.as_deref().map(|text| Image::parse(text).key());
            let displaced = displaced.filter(|key| new.entry(it.tool, key).is_some());
            let place = displaced.filter(|_| incoming.is_none()).unwrap_or(&it.key);
            put(&mut self.new, &new.pointer, it.tool, place, live);
            // A template that has both entries wants both.
            if displaced.is_some() && incoming.is_some() {
                it.displaced = None;
            }
        }
        self.restore_order(&olds, &news);
    }

    /// Appended entries must come back in their live order, or a repeated write would not be a no-op.
    fn restore_order(&mut self, olds: &[Source], sent: &[Source]) {
        let restored = self.new.clone();
        let news = sources(&restored);
        for (old, new) in olds.iter().filter_map(|old| Some((old, old.find_in(&news)?))) {
            for tool in [Tool::Kustomize, Tool::Helm, Tool::Plugin] {
                let (live, entries) = (old.entries(tool), new.entries(tool));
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
        let current = self.new.clone();
        let named: Vec<_> = self
            .overrides
            .iter()
            .filter(|it| keys.matches(&it.key))
            .cloned()
            .collect();
        let ended: Vec<_> = self
            .overrides
            .extract_if(.., |it| named.iter().any(|one| one.ends_with(it)))
            .collect();
        for it in ended {
            let Some(source) = sources(&current).into_iter().find(|source| source.is_named(&it.source)) else {
                continue;
            };
            let entry = match (&it.base, it.displaced.map(Value::from)) {
                (Base::Entry(entry), _) => Some(entry.clone()),
                (_, Some(displaced)) => Some(displaced),
                (Base::Absent, None) => None,
                (Base::Unknown, None) => source.entry(it.tool, &it.key).cloned(),
            };
            put(&mut self.new, &source.pointer, it.tool, &it.key, entry.as_ref());
            self.report(
                Turn::Ended("it was released"),
                &source,
                it.tool,
                &it.key,
                entry.as_ref(),
            );
        }
    }

    /// Ends every override and leaves the write as it was sent.
    pub fn end_all(&mut self, why: &'static str) {
        self.follow_sources(|_, _| Some(why));
    }

    fn position(&self, source: &Source, tool: Tool, key: &str) -> Option<usize> {
        self.overrides
            .iter()
            .position(|it| source.is_named(&it.source) && it.tool == tool && it.key == key)
    }

    fn take(&mut self, source: &Source, tool: Tool, key: &str) -> Option<Override> {
        self.position(source, tool, key)
            .map(|index| self.overrides.remove(index))
    }

    /// Notes that `entry` now stands in the source that was `old`.
    fn set(
        &mut self,
        old: &Source,
        tool: Tool,
        entry: &Value,
        displaced: Option<&Value>,
        permitted: &Permitted,
        setter: &Setter,
    ) {
        let Some(key) = key_of(tool, entry) else { return };
        let known = self.take(old, tool, key);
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
                    Turn::Ended("it was set to the template's value"),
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
            if known.is_some() { Turn::Changed } else { Turn::Started },
            old,
            tool,
            key,
            Some(entry),
        );
        self.overrides.push(Override {
            source: old.name().to_owned(),
            tool,
            key: key.to_owned(),
            base,
            displaced,
            image: permitted
                .declaration(tool, key)
                .map(|declaration| declaration.image().to_owned()),
            by: setter.user.to_owned(),
            at: Timestamp::from_second(setter.now.as_second()).unwrap_or(setter.now),
        });
    }

    /// Ends each override whose source is gone or for which `ends` has a reason, along with the rest of its image.
    /// The others get their sources' new names. Returns those others as they were.
    fn follow_sources(&mut self, ends: impl Fn(&Override, &Source) -> Option<&'static str>) -> Vec<Override> {
        let (sent, olds) = (self.new.clone(), sources(self.old));
        let news = sources(&sent);
        let old_of = |it: &Override| olds.iter().find(|old| old.is_named(&it.source));
        let new_of = |it: &Override| old_of(it)?.find_in(&news);
        let all = std::mem::take(&mut self.overrides);
        let reasons: Vec<_> = all
            .iter()
            .map(|it| new_of(it).map_or(Some("its source is gone"), |new| ends(it, new)))
            .collect();
        let mut kept = Vec::new();
        for it in &all {
            let reason = all
                .iter()
                .zip(&reasons)
                .find_map(|(other, reason)| reason.filter(|_| other.ends_with(it)));
            match (reason, old_of(it), new_of(it)) {
                (None, _, Some(new)) => {
                    self.overrides.push(Override {
                        source: new.name().to_owned(),
                        ..it.clone()
                    });
                    kept.push(it.clone());
                }
                (Some(why), Some(old), new) => {
                    self.report(
                        Turn::Ended(why),
                        old,
                        it.tool,
                        &it.key,
                        new.and_then(|new| new.entry(it.tool, &it.key)),
                    );
                }
                _ => {}
            }
        }
        kept
    }
}

/// Whether the owner sends something that is neither the override, nor nothing, nor what it sent before.
fn template_changed(it: &Override, new: &Source, live: &Value) -> bool {
    let displaced_changed = it.displaced.as_deref().is_some_and(|text| {
        new.entry(it.tool, Image::parse(text).key())
            .is_some_and(|entry| entry.as_str() != Some(text))
    });
    let incoming = new
        .entry(it.tool, &it.key)
        .filter(|entry| *entry != live)
        .and_then(value_of);
    displaced_changed
        || incoming.is_some_and(|value| match &it.base {
            Base::Unknown => false,
            Base::Absent => true,
            Base::Entry(base) => value_of(base) != Some(value),
        })
}

/// Image Updater replaces a Kustomize entry for the same path, whatever its registry or name.
fn displaced<'a>(old: &Source<'a>, new: &Source, tool: Tool, entry: &Value) -> Option<&'a Value> {
    let path = Image::parse(entry.as_str().filter(|_| tool == Tool::Kustomize)?).path();
    let is_gone = |image: &Image| image.path() == path && new.entry(tool, image.key()).is_none();
    old.entries(tool)
        .iter()
        .find(|it| it.as_str().map(Image::parse).is_some_and(|image| is_gone(&image)))
}
