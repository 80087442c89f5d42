//! What each changed path of a write comes to, unless the write is git's own: a kind of drift, or none.

use std::borrow::Cow;
use std::cell::OnceCell;

use serde_json::Value;

use super::changes::{ChangedPath, Changes, Operation};
use super::guards::Guards;
use super::ignored::ignored_paths;
use crate::admission::Write;
use crate::argocd::{self, names};
use crate::cures::overrides::NoteChange;
use crate::cures::pause;
use crate::drift::{Edit, ObjectDrift, ValueDigest, application, is_command, is_short};
use crate::entry::DriftKind;
use crate::fields::{self, FieldSet, ManagedEntry, Path, Shape};

/// The API server writes these in its own spelling, so git's `0.5` and the live `500m` are one value.
const QUANTITIES: [&str; 5] = ["capacity", "hard", "limits", "requests", "sizeLimit"];

pub(super) struct Judge<'a> {
    pub write: &'a Write<'a>,
    pub changes: &'a Changes<'a>,
    pub guards: &'a Guards<'a>,
    pub known: &'a ObjectDrift,
    /// False for a hook, an object that git has dropped and an Application that no app manages.
    pub is_in_git: bool,
}

/// An edit, with the path as the object has it. The edit's own is redacted.
pub(super) struct JudgedPath {
    pub path: Path,
    pub edit: Edit,
}

#[derive(Clone, Copy)]
enum Judgement {
    Drift(DriftKind),
    /// A rule or an override covers it, or it is known to be git's value.
    Accepted,
    /// Git does not care: it is a controller's own field, a default, or the removal of something undeclared.
    Undeclared,
}

impl Judge<'_> {
    pub fn edits(&self) -> Vec<JudgedPath> {
        let refined = self.application_paths();
        let is_refined = |changed: &&ChangedPath| refined.is_some() && changed.path.is_under(&["spec"]);
        let paths = self.changes.paths.iter().filter(|changed| !is_refined(changed));
        let paths = paths
            .chain(refined.iter().flatten())
            .filter(|changed| !self.is_left_out(changed));

        let note = NoteChange::of(self.write);
        let mut judged: Vec<_> = paths
            .map(|changed| (changed, self.judge(changed, note.as_ref())))
            .collect();
        let drifted = judged
            .iter()
            .filter(|(_, judgement)| matches!(judgement, Judgement::Drift(_)));
        let ignored = ignored_paths(self.write, self.changes, drifted.map(|(changed, _)| *changed));
        for (_, judgement) in judged.iter_mut().filter(|(changed, _)| ignored.contains(&changed.path)) {
            *judgement = Judgement::Accepted;
        }

        let last_applied = OnceCell::new();
        let with_edit = |(changed, judgement): (&ChangedPath, Judgement)| JudgedPath {
            path: changed.path.clone(),
            edit: self.edit(changed, judgement, &last_applied),
        };
        judged.into_iter().map(with_edit).collect()
    }

    /// An Application's changes under `spec`, as Argo CD reads them. None for any other write.
    fn application_paths(&self) -> Option<Vec<ChangedPath<'static>>> {
        let Operation::Update { old, new } = self.changes.operation else {
            return None;
        };
        let in_spec = || {
            self.changes
                .paths
                .iter()
                .filter(|changed| changed.path.is_under(&["spec"]))
        };
        if !self.write.is_application() || in_spec().next().is_none() {
            return None;
        }
        let declared: FieldSet = in_spec()
            .filter(|changed| changed.is_declared)
            .map(|changed| changed.path.clone())
            .collect();
        let marked = |difference: fields::Difference<'static>| {
            let is_declared =
                declared.overlaps(&difference.path) || self.known.declares(&difference.path, &self.changes.shape);
            ChangedPath::new(difference, is_declared)
        };
        Some(application::differences(old, new).into_iter().map(marked).collect())
    }

    /// The last-applied annotation is a record, and `operation` a request. Neither holds a value of git's.
    fn is_left_out(&self, changed: &ChangedPath) -> bool {
        changed.path.as_annotation() == Some(names::LAST_APPLIED)
            || (self.write.is_application() && changed.path.is_under(&["operation"]) && !changed.is_declared)
            || pause::explains(self.write, &changed.path)
    }

    fn judge(&self, changed: &ChangedPath, note: Option<&NoteChange>) -> Judgement {
        let ChangedPath {
            path, before, after, ..
        } = changed;
        let (before, after) = (before.as_deref(), after.as_deref());
        let write = self.write;
        if self.guards.allow_path(path) {
            return Judgement::Accepted;
        }
        let is_parameter = self.guards.own.is_some() && application::is_in_parameters(path, before, after);
        if let Some((note, steps)) = note.zip(application::within_source(path)) {
            if note.releases(steps, before, after) {
                return Judgement::Accepted;
            }
            if note.keeps(steps, before, after) {
                let is_by_hand = is_parameter && write.is_by_human() && !note.may_be_by_updater(steps, before, after);
                return if is_by_hand {
                    Judgement::Drift(DriftKind::Parameters)
                } else {
                    Judgement::Accepted
                };
            }
        }
        let is_mark = write.snapshot.settings.is_mark(path, write.subject);
        if self.is_in_git && (changed.is_declared || is_mark) {
            Judgement::Drift(DriftKind::Changed)
        } else if !write.is_by_person() {
            Judgement::Undeclared
        } else if is_parameter {
            Judgement::Drift(DriftKind::Parameters)
        } else if self.is_in_git && self.is_set_by_hand(changed) {
            Judgement::Drift(DriftKind::Added)
        } else {
            Judgement::Undeclared
        }
    }

    /// False for a removal, a command, and what the API server or another webhook put in.
    fn is_set_by_hand(&self, changed: &ChangedPath) -> bool {
        let path = &changed.path;
        let Some(after) = changed.after.as_deref() else {
            return false;
        };
        let Operation::Update { new, .. } = self.changes.operation else {
            // For a Scale, one replica is what git's silence means.
            return *after != 1;
        };
        let may_have_default = crate::k8s::has_strategic_merge(new.group()) && !fields::is_map_key(path);
        let default = || fields::default_at(path, new.get(&path.parent())?);
        let is_default = || may_have_default && default().as_ref() == Some(after);
        // The API server settles ownership before it allocates a node port and before it calls a mutating webhook.
        let owners = &new.meta.managed_fields;
        // The writer's own entry nearly always has the path, and then the others are never parsed.
        let writers_own = owners
            .iter()
            .filter(|owner| Some(&*owner.manager) == self.write.manager);
        let has_path = |owner: &ManagedEntry| owner.fields().covers(path, &self.changes.shape);
        let is_owned = || owners.is_empty() || writers_own.chain(owners).any(has_path);
        !is_command(path) && !self.is_order(changed) && !is_default() && is_owned()
    }

    /// A keyed list in a new order is recorded by its keys, and not by its items.
    fn is_order(&self, changed: &ChangedPath) -> bool {
        let Operation::Update { new, .. } = self.changes.operation else {
            return false;
        };
        let (Some(Value::Array(_)), Some(Value::Array(keys))) = (changed.before.as_deref(), changed.after.as_deref())
        else {
            return false;
        };
        let list = || new.get(&changed.path).and_then(Value::as_array);
        keys.first().is_some_and(Value::is_string) && list().is_some_and(|list| list != keys)
    }

    fn edit(&self, changed: &ChangedPath, mut judgement: Judgement, last_applied: &OnceCell<Option<Value>>) -> Edit {
        let path = &changed.path;
        let is_order = self.is_order(changed);
        let mut git = changed.before.as_deref().filter(|value| is_short(value));
        let mut before = changed.before.as_deref();
        if matches!(judgement, Judgement::Drift(DriftKind::Changed))
            && let Some(recorded) = self.recorded_value(path, last_applied)
        {
            git = Some(recorded);
            before = git;
            if before == changed.after.as_deref() {
                judgement = Judgement::Accepted;
            }
        }

        let no_shape = Shape::default();
        let shape = if self.write.is_application() && path.is_under(&["spec"]) {
            &no_shape
        } else {
            &self.changes.shape
        };
        let digest = |value: Option<&Value>| {
            // As a list, the keys would be read as items, whose order does not count.
            let value = value.map(|value| {
                if is_order {
                    Cow::Owned(value.to_string().into())
                } else {
                    Cow::Borrowed(value)
                }
            });
            ValueDigest::of(path, value.as_deref(), shape, &self.write.snapshot.digest_key)
        };
        let redactor = self.write.redactor();
        let kind = if let Judgement::Drift(kind) = judgement {
            Some(kind)
        } else {
            None
        };
        Edit {
            path: redactor.path(path),
            kind,
            is_accepted: matches!(judgement, Judgement::Accepted),
            is_order,
            before: digest(before),
            after: digest(changed.after.as_deref()),
            index: self.index_before(path).filter(|_| changed.after.is_none()),
            git: kind.and(git).map(|value| redactor.value(path, Some(value))),
        }
    }

    fn index_before(&self, path: &Path) -> Option<usize> {
        let item = path.steps().last().filter(|step| step.as_field().is_none())?;
        item.position(self.write.subject.get(&path.parent())?.as_array()?)
    }

    /// Git's value as the last-applied annotation has it, where the live one may be from an edit that nobody saw.
    fn recorded_value<'v>(&self, path: &Path, last_applied: &'v OnceCell<Option<Value>>) -> Option<&'v Value> {
        let mut owners = self.changes.owners.iter();
        let was_argocds = owners
            .any(|owner| names::may_write_records(&owner.manager) && owner.lost.iter().any(|lost| lost.overlaps(path)));
        let mut fields = path.steps().iter().filter_map(|step| step.as_field());
        // Where the ledger knows the path, git may have moved on from the annotation without a sync.
        if was_argocds
            || fields.any(|name| QUANTITIES.contains(&name))
            || self.known.declares(path, &self.changes.shape)
        {
            return None;
        }
        let manifest = last_applied
            .get_or_init(|| argocd::last_applied(self.write.subject))
            .as_ref()?;
        // A struct or a list lacks the defaults that its live form has.
        path.get(manifest)
            .filter(|value| !(value.is_object() || value.is_array() || value.is_null()))
    }
}
