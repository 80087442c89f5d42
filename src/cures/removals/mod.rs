//! Removals: what git drops, the cluster loses, and nothing else. See `docs/removals.md`.
//!
//! A **prune** deletes a dropped field from Argo CD's write. But Argo CD writes only when its diff sees something, so a
//! **stamp** mends the object's records on an earlier write, and Argo CD then sees the removal and makes it by itself.
//!
//! Each of Argo CD's writes goes through four steps, in [`sync`]:
//!
//! 1. Read the [`note`] that earlier stamps left, and so the [`owners`] as they would be without them.
//! 2. Put each [`dropped`] field to the test in [`check`]. Prune it if it passes. If it fails and a stamp has made the
//!    write delete it, put it back.
//! 3. Take every stamp back.
//! 4. [`stamp`] afresh what passes the test today, and write the note.
//!
//! The one risk is that driftgate may be gone when a stamp takes effect. So step 4 keeps to what is
//! [`stampable`], which is what is safe alone.

mod annotation;
mod breaker;
mod builtin;
mod check;
mod content;
mod defaults;
mod dropped;
mod live;
mod method;
mod native;
mod note;
mod owners;
mod plain;
mod protected;
mod records;
pub mod repair;
mod repeated;
mod replace;
mod report;
mod required;
mod stamp;
mod stampable;
mod sync;
mod unnoted;

#[cfg(test)]
mod stamp_tests;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use breaker::{IDLE_SYNCS, SWITCH};

use self::check::Keep;
use self::content::Content;
use self::live::Live;
use self::method::Method;
use self::report::Report;
use self::sync::Sync;
use crate::admission::{Draft, Write};
use crate::argocd::{self, AppId, Application, Declared, Ignored, ResourceKey, Settings, Writer};
use crate::config::{Cure, CureMode, Globs};
use crate::entry::Entry;
use crate::fields::{Object, Path, SchemaNode};
use crate::k8s;

/// All that the test goes by, besides the object.
struct Rules<'a> {
    app: &'a Application,
    settings: &'a Settings,
    stale_managers: &'a Globs,
    /// The CRD's, for a custom resource. Without it, nothing but metadata is removed from one.
    schema: Option<&'a SchemaNode>,
    /// Another app that has the same object.
    other_app: Option<AppId>,
}

impl Rules<'_> {
    fn reason_to_keep_all(&self, live: &Live) -> Option<Keep> {
        let object = live.object;
        if Ignored::of(self.app, self.settings, ResourceKey::of(object)).has_unread_rule() {
            return Some(Keep::UnreadRule);
        }
        if let Some(other) = &self.other_app {
            return Some(Keep::OtherApp(other.clone()));
        }
        // A bound claim refuses a Replace, and `Force=true` deletes the object first.
        let is_unsafe_to_replace = live.protected.is_body_fixed() || self.app.has_sync_option("Force", object);
        (is_unsafe_to_replace && method::is_replaced(self.app, object)).then_some(Keep::CannotBeReplaced)
    }
}

/// Changes to one object. They are worked out first, so that a write that needs none is never parsed whole.
#[derive(Debug, Default)]
pub(crate) struct Edits {
    removed: Vec<Path>,
    values: Vec<(Path, Value)>,
    annotations: Vec<(&'static str, Option<String>)>,
    managed_fields: Option<Value>,
    entries: Vec<Entry>,
    /// The write has undone a stamp, and these edits make it again.
    renews_stamp: bool,
}

impl Edits {
    fn of(content: &Content) -> Self {
        Self {
            removed: content.removed.clone(),
            values: content.settings(),
            ..Self::default()
        }
    }

    fn is_empty(&self) -> bool {
        self.removed.is_empty()
            && self.values.is_empty()
            && self.annotations.is_empty()
            && self.managed_fields.is_none()
            && self.entries.is_empty()
    }

    fn annotate(&mut self, object: &Object, key: &'static str, value: Option<String>) {
        if object.annotation(key) != value.as_deref() {
            self.annotations.push((key, value));
        }
    }

    pub fn apply(self, draft: &mut Draft) {
        self.removed.into_iter().for_each(|path| draft.remove(path));
        let owners = self
            .managed_fields
            .map(|owners| (Path::of(["metadata", "managedFields"]), owners));
        for (path, value) in self.values.into_iter().chain(owners) {
            path.set(&mut draft.object, value);
        }
        for (key, value) in self.annotations {
            draft.set_annotation(key, value.as_deref());
        }
        draft.entries.extend(self.entries);
    }
}

fn is_exempt(object: &Object) -> bool {
    object.meta.terminating || argocd::is_hook(object) || breaker::is_switched_off(object) || breaker::is_open(object)
}

/// All apps write under one manager's name, so the records that this write replaces may be another app's. And what one
/// app drops, another may still declare.
fn other_app(write: &Write, app: &Application, new: &Object) -> Option<AppId> {
    let mark = |object| {
        write
            .snapshot
            .settings
            .mark(object, &write.config().argocd_namespace)
            .map(|mark| mark.app)
    };
    if let Some(old) = write.old()
        && let (Some(was), Some(is)) = (mark(old), mark(new))
        && was != is
        && Declared::of(old).is_known()
    {
        return Some(was);
    }
    write.snapshot.other_app_declaring(write.key(), &app.id).cloned()
}

/// None unless this is a sync or a diff of Argo CD's that may need help.
fn method(write: &Write) -> Option<Method> {
    if write.writer != Writer::ArgoCd || !write.request.sub_resource.is_empty() {
        return None;
    }
    let new = write.request.object.as_ref()?;
    Method::of(write, write.app?, new).filter(|method| !plain::needs_no_help(*method, write.old(), new))
}

/// Whether removals need a CRD's schema for the kinds of this API group.
pub(crate) fn is_custom_group(group: &str) -> bool {
    !k8s::has_strategic_merge(group)
}

/// Whether [`decide`] may have something to do.
pub(crate) fn may_need_help(write: &Write) -> bool {
    method(write).is_some()
}

/// None if the write needs nothing.
pub(crate) fn decide(write: &Write, schema: Option<&SchemaNode>) -> Option<Edits> {
    let method = method(write)?;
    let app = write.app?;
    let new = write.request.object.as_ref()?;
    let nothing = Object::default();
    let old = write.old().unwrap_or(&nothing);
    let rules = Rules {
        app,
        settings: &write.snapshot.settings,
        stale_managers: &write.config().removals.stale_managers,
        schema,
        other_app: other_app(write, app, new),
    };
    let sync = Sync {
        rules: &rules,
        method,
        old,
        new,
    };
    let mode = write.config().mode(Cure::Removals, &app.subject(&new.meta.namespace));

    let edits = match mode {
        _ if is_exempt(old) || is_exempt(new) => {
            let mut edits = switched_off(write, &sync)?;
            // A Replace would wipe the annotation that holds the breaker open.
            if breaker::is_open(old) {
                edits.annotate(new, IDLE_SYNCS, old.annotation(IDLE_SYNCS).map(str::to_owned));
            }
            edits
        }
        CureMode::Off => switched_off(write, &sync)?,
        CureMode::Observe => {
            let mut report = Report::new(write, new, true);
            sync.edits(None, &mut report)?;
            let mut edits = switched_off(write, &sync)?;
            edits.entries.extend(report.entries);
            edits
        }
        CureMode::On => switched_on(write, &sync)?,
    };
    (!edits.is_empty()).then_some(edits)
}

/// Stamps from when removals were on must not go on deleting.
fn switched_off(write: &Write, sync: &Sync) -> Option<Edits> {
    let mut report = Report::new(write, sync.new, false);
    let edits = sync.edits(Some(Keep::SwitchedOff), &mut report)?;
    Some(Edits {
        entries: report.entries,
        ..edits
    })
}

fn switched_on(write: &Write, sync: &Sync) -> Option<Edits> {
    let mut report = Report::new(write, sync.new, false);
    let mut edits = sync.edits(None, &mut report)?;
    if sync.method != Method::Diff {
        let is_idle = edits.renews_stamp
            && edits.removed.is_empty()
            && write
                .old()
                .is_some_and(|old| breaker::is_idle(write, sync.rules.app, sync.method, old, sync.new));
        let count = is_idle.then(|| breaker::idle_syncs(sync.old) + 1);
        if count.is_some_and(|count| count >= breaker::MAX_IDLE_SYNCS) {
            report.entries.clear();
            report.tripped();
            edits = switched_off(write, sync)?;
        }
        edits.annotate(sync.new, IDLE_SYNCS, count.map(|count| count.to_string()));
    }
    Some(Edits {
        entries: report.entries,
        ..edits
    })
}
