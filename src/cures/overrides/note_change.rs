//! Which of a write's changes to an Application's sources are overrides, and so no drift.
//!
//! Each question names a change by its steps inside a source, with the values before and after.

use serde_json::Value;

use super::note::{self, Base, Override, Restriction, RestrictionKind};
use super::permitted::Permitted;
use super::sources::{key_of, value_of};
use crate::admission::Write;
use crate::argocd::{AppId, Tool, names};
use crate::fields::{Object, Scalar, Step};

/// The override note before and after a write. Only the webhook writes it, so it can be trusted.
pub(crate) struct NoteChange {
    before: Vec<Override>,
    after: Vec<Override>,
    permitted: Permitted,
    is_by_updater: bool,
    may_be_by_updater: bool,
    /// It returns keys to what an updater or the template had set, and changes nothing else.
    is_rollback: bool,
}

/// One key of one tool, with its new value.
struct ChangedKey<'v> {
    tool: Tool,
    key: &'v str,
    after: Option<&'v str>,
}

impl NoteChange {
    /// None for any write but an update of an Application.
    pub fn of(write: &Write) -> Option<Self> {
        if !write.is_application() {
            return None;
        }
        let noted = |app: &Object| note::read(app.annotation(names::OVERRIDES)?).ok();
        let old = write.old()?;
        let id = AppId::new(&old.meta.namespace, &old.meta.name);
        let metadata =
            serde_json::json!({"labels": old.metadata("labels"), "annotations": old.metadata("annotations")});
        let rejections = |app: &Object| {
            let mut all = app
                .annotation(names::OVERRIDES)
                .map(note::read_restrictions)
                .unwrap_or_default();
            all.retain(|restriction| restriction.kind == RestrictionKind::Rejected);
            all
        };
        let earlier = rejections(old);
        let is_new = |rejection: &Restriction| {
            !earlier
                .iter()
                .any(|it| (it.at, &it.values) == (rejection.at, &rejection.values))
        };
        Some(Self {
            is_rollback: rejections(write.request.object.as_ref()?).iter().any(is_new),
            before: noted(old).unwrap_or_default(),
            after: noted(write.request.object.as_ref()?).unwrap_or_default(),
            permitted: Permitted::of(write.snapshot, &id, &serde_json::json!({"metadata": metadata})),
            is_by_updater: write.writer.updates_images(),
            may_be_by_updater: write.config().overrides.trust_argocd_server && write.is_through_argocd_server(),
        })
    }

    /// Whether the change is to keys that are kept against the app's owner, or that this writer is meant to set.
    pub fn keeps(&self, steps: &[Step], before: Option<&Value>, after: Option<&Value>) -> bool {
        all_keys(steps, before, after, |changed| {
            lists(&self.after, changed) || self.is_by_updater || self.permitted.keep.matches(changed.key)
        })
    }

    /// Whether the note had a key of this live value before the write.
    pub fn had(&self, steps: &[Step], live: Option<&Value>) -> bool {
        changed_keys(steps, None, live)
            .iter()
            .any(|key| lists(&self.before, key))
    }

    /// Whether it has one after the write.
    pub fn has(&self, steps: &[Step], live: Option<&Value>) -> bool {
        changed_keys(steps, None, live)
            .iter()
            .any(|key| lists(&self.after, key))
    }

    /// Whether the change ends overrides, and gives each key the template's value again. A rollback counts too.
    pub fn releases(&self, steps: &[Step], before: Option<&Value>, after: Option<&Value>) -> bool {
        if self.is_rollback {
            return true;
        }
        let ended = || {
            self.before
                .iter()
                .filter(|noted| !self.after.iter().any(|kept| is_same_key(kept, noted)))
        };
        all_keys(steps, before, after, |changed| {
            ended().any(|noted| {
                let template = match &noted.base {
                    Base::Entry(entry) => value_of(entry),
                    Base::Absent | Base::Unknown => None,
                };
                let is_displaced = noted.displaced.is_some() && noted.displaced.as_deref() == changed.after;
                is_displaced || (changed.is(noted) && template == changed.after)
            })
        })
    }

    /// An updater that writes through Argo CD's API looks like a person there.
    pub fn may_be_by_updater(&self, steps: &[Step], before: Option<&Value>, after: Option<&Value>) -> bool {
        let is_declared = |changed: &ChangedKey| self.permitted.declaration(changed.tool, changed.key).is_some();
        self.may_be_by_updater && all_keys(steps, before, after, is_declared)
    }
}

impl ChangedKey<'_> {
    fn is(&self, noted: &Override) -> bool {
        noted.tool == self.tool && noted.key == self.key
    }
}

fn lists(note: &[Override], changed: &ChangedKey) -> bool {
    note.iter().any(|noted| changed.is(noted))
}

fn is_same_key(one: &Override, other: &Override) -> bool {
    one.tool == other.tool && one.key == other.key && one.source == other.source
}

/// False if the change is to no key that can be overridden.
fn all_keys(steps: &[Step], before: Option<&Value>, after: Option<&Value>, test: impl Fn(&ChangedKey) -> bool) -> bool {
    let keys = changed_keys(steps, before, after);
    !keys.is_empty() && keys.iter().all(test)
}

fn changed_keys<'v>(steps: &'v [Step], before: Option<&'v Value>, after: Option<&'v Value>) -> Vec<ChangedKey<'v>> {
    let one = |tool, key| {
        let after = after.and_then(value_of);
        vec![ChangedKey { tool, key, after }]
    };
    let field = |index: usize| steps.get(index).and_then(Step::as_field);
    let name = match steps.get(2) {
        Some(Step::Item(key)) => key.fields().next().map(|(_, name)| name),
        _ => None,
    };
    match (field(0), field(1), name) {
        (Some(key @ "targetRevision"), ..) => one(Tool::Source, key),
        (Some("helm"), Some("parameters"), Some(Scalar::Text(key))) => one(Tool::Helm, key),
        (Some("plugin"), Some("env"), Some(Scalar::Text(key))) => one(Tool::Plugin, key),
        (Some("kustomize"), Some("images"), _) => changed_images(before, after),
        _ => Vec::new(),
    }
}

fn changed_images<'v>(before: Option<&'v Value>, after: Option<&'v Value>) -> Vec<ChangedKey<'v>> {
    let by_key = |list: Option<&'v Value>| -> std::collections::BTreeMap<_, _> {
        let images = list.and_then(Value::as_array).into_iter().flatten();
        images
            .filter_map(|image| Some((key_of(Tool::Kustomize, image)?, image.as_str())))
            .collect()
    };
    let (before, after) = (by_key(before), by_key(after));
    let keys = after
        .keys()
        .chain(before.keys().filter(|key| !after.contains_key(*key)));
    let changed = keys
        .filter(|key| before.get(*key) != after.get(*key))
        .map(|key| ChangedKey {
            tool: Tool::Kustomize,
            key,
            after: after.get(key).copied().flatten(),
        });
    changed.collect()
}
