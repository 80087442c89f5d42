//! Which part of a write departs from git, and what the write does to the object's open drift.

use serde_json::Value;

use super::changes::{ChangedPath, Changes, Operation};
use super::edits::{Judge, JudgedPath};
use super::guards::Guards;
use super::owner_changes::is_noise;
use super::sync_effect;
use crate::admission::Write;
use crate::argocd::{self, Declared, names};
use crate::drift::{Compared, DriftRecord, Effect, ObjectDrift};
use crate::entry::{DriftKind, DriftKinds, Entry};
use crate::fields::{FieldSet, Object, Path};
use crate::k8s::object_url;

/// A record has as many edits as an entry has changes.
const MAX_EDITS: usize = 1000;
/// A longer path can still be refused, but opens no drift.
const MAX_PATH_BYTES: usize = 4 << 10;
const MAX_UNRECORDED_BYTES: usize = 4 << 20;

/// One path that departs from git.
#[derive(Debug)]
pub(super) struct Departure {
    pub kind: DriftKind,
    /// Redacted, like the value.
    pub path: Path,
    /// Git's value, if it is known and short.
    pub git: Option<Value>,
}

#[derive(Debug, Default)]
pub(super) struct Drift {
    pub paths: Vec<Departure>,
    /// `deleted` or `local-sync`.
    pub whole: Option<DriftKind>,
    /// Argo CD's two records, where they were edited. That counts as `changed`, though no value departs.
    pub records: Vec<Path>,
    /// None if the write leaves the object's open drift as it is.
    pub record: Option<DriftRecord>,
}

impl Drift {
    pub fn of(write: &Write, changes: &Changes, guards: &Guards, known: &ObjectDrift) -> Self {
        let judge = Judge {
            write,
            changes,
            guards,
            known,
            is_in_git: !write.comes_from_git() && is_in_git(write, known),
        };
        let mut drift = match changes.operation {
            Operation::Create { .. } if write.comes_from_git() => Self::with_effect(Effect::CreateFromGit),
            Operation::Create { .. } => Self::with_effect(Effect::CreateByHand),
            Operation::Delete { old } => Self::of_deletion(&judge, old),
            Operation::Update { new, .. } if write.comes_from_git() => Self::of_sync(&judge, new),
            Operation::Update { .. } | Operation::Scale { .. } => Self::of_edit(&judge),
        };
        if write.is_local_sync() {
            drift.whole = Some(DriftKind::LocalSync);
        }
        let opens_drift = !drift.paths.is_empty() || drift.whole.is_some();
        drift.record = drift
            .record
            .filter(|record| opens_drift || concerns(record, known))
            .map(|record| completed(record, write));
        drift
    }

    pub fn kinds(&self) -> DriftKinds {
        let of_records = self.records.first().map(|_| DriftKind::Changed);
        let of_paths = self.paths.iter().map(|departure| departure.kind);
        of_paths.chain(self.whole).chain(of_records).collect()
    }

    pub fn paths_of(&self, kind: DriftKind) -> impl Iterator<Item = &Departure> {
        self.paths.iter().filter(move |departure| departure.kind == kind)
    }

    fn with_effect(effect: Effect) -> Self {
        Self {
            record: Some(DriftRecord {
                effect,
                ..DriftRecord::default()
            }),
            ..Self::default()
        }
    }

    fn of_deletion(judge: &Judge, old: &Object) -> Self {
        if !judge.is_in_git || judge.guards.allow_deletion() {
            return Self::with_effect(Effect::Delete);
        }
        // Whoever deletes an object by hand may make it again, without Argo CD's records.
        let unrecorded = if judge.write.writer.is_guarded() {
            Declared::of(old).union().into_owned()
        } else {
            FieldSet::EMPTY
        };
        Self {
            whole: Some(DriftKind::Deleted),
            record: Some(DriftRecord {
                effect: Effect::DeleteDeclared,
                unrecorded,
                ..DriftRecord::default()
            }),
            ..Self::default()
        }
    }

    fn of_sync(judge: &Judge, new: &Object) -> Self {
        let Judge {
            write, changes, known, ..
        } = *judge;
        // A sync cannot save an object that is being deleted.
        if known.is_empty() || new.meta.terminating {
            return Self::default();
        }
        Self {
            record: Some(DriftRecord {
                effect: Effect::Sync(sync_effect::of(write, changes, new, known)),
                edits: sync_effect::edits(write, changes, new),
                ..DriftRecord::default()
            }),
            ..Self::default()
        }
    }

    fn of_edit(judge: &Judge) -> Self {
        let Judge {
            write, changes, known, ..
        } = *judge;
        let mut judged = judge.edits();
        // Those that are drift are the ones to keep.
        judged.sort_by_key(|judged| judged.edit.kind.is_none());
        let recordable = judged
            .iter()
            .filter(|judged| judged.edit.path.bytes() <= MAX_PATH_BYTES);
        let recordable: Vec<_> = recordable.take(MAX_EDITS).collect();
        let asks_local_sync = asks_local_sync(judge);
        let record = DriftRecord {
            effect: if asks_local_sync {
                Effect::LocalSync
            } else {
                Effect::Edit
            },
            edits: recordable.iter().map(|judged| judged.edit.clone()).collect(),
            unrecorded: if judge.is_in_git {
                unrecorded(changes, &recordable)
            } else {
                FieldSet::EMPTY
            },
            ..DriftRecord::default()
        };

        // An edit that gives a path git's value again is no drift, whatever it would have been otherwise.
        let ended = known.clone().take_in(&Entry::default(), &record);
        let ended: FieldSet = ended.iter().map(|ended| ended.path().clone()).collect();
        let departure = |JudgedPath { edit, .. }: &JudgedPath| {
            Some(Departure {
                kind: edit.kind.filter(|_| !ended.overlaps(&edit.path))?,
                git: if known.was_deleted() {
                    None
                } else if known.has_drift_along(&edit.path) {
                    known.short_git_value(&edit.path).cloned()
                } else {
                    edit.git.clone()
                },
                path: edit.path.clone(),
            })
        };
        // `kubectl apply` of git's own file rewrites the record as it ends drift.
        let has_good_cause = !ended.is_empty() || judged.iter().any(|judged| judged.edit.is_accepted);
        let mut records = if judge.is_in_git && !has_good_cause {
            edited_records(write, changes)
        } else {
            Vec::new()
        };
        records.retain(|path| !judge.guards.allow_path(path));
        Self {
            paths: judged.iter().filter_map(departure).collect(),
            whole: Some(DriftKind::LocalSync).filter(|_| asks_local_sync),
            records,
            record: Some(record),
        }
    }
}

/// False for a hook, an object that git has dropped, an object whose app is missing or being deleted, and Argo CD's own
/// writes that are no sync.
fn is_in_git(write: &Write, known: &ObjectDrift) -> bool {
    let Some(app) = write.app else { return false };
    let has_left_git = app
        .resources
        .get(write.key())
        .is_some_and(|listed| listed.requires_pruning);
    !write.writer.sends_git() && !app.deleting && !has_left_git && !is_hook_in_git(write.subject, known)
}

/// A hook's annotation that somebody added by hand makes no hook of the object, or it would lift the guard.
fn is_hook_in_git(object: &Object, known: &ObjectDrift) -> bool {
    argocd::hook_annotations(object).any(|path| {
        let declared = Declared::along(object, &FieldSet::from_iter([path.clone()]));
        if declared.is_known() {
            return declared.union().contains(&path);
        }
        let mut others = object
            .meta
            .managed_fields
            .iter()
            .filter(|owner| !names::may_write_records(&owner.manager));
        !known.has_drift_along(&path) && !others.any(|owner| owner.fields().contains(&path))
    })
}

/// Whether the write to an Application starts a sync of manifests that it brings, as `argocd app sync --local` does.
fn asks_local_sync(judge: &Judge) -> bool {
    let manifests = Path::of(["operation", "sync", "manifests"]);
    let brings = |changed: &ChangedPath| changed.path == manifests && changed.after.is_some();
    let is_dry_run = || {
        let dry_run = Path::of(["operation", "sync", "dryRun"]);
        let new = judge.write.request.object.as_ref();
        new.and_then(|new| new.get(&dry_run)) == Some(&Value::Bool(true))
    };
    judge.guards.own.is_some()
        && judge.changes.paths.iter().any(brings)
        && !is_dry_run()
        && !judge.guards.allow_path(&manifests)
}

/// The declared paths that the write takes out of the records. A path that opens `changed` drift is left to that.
fn unrecorded(changes: &Changes, judged: &[&JudgedPath]) -> FieldSet {
    let records = &changes.records;
    let mut lost = match (changes.operation, &records.after) {
        (Operation::Scale { .. }, _) if records.before.applied.is_some() => {
            let scaled = changes.paths.iter().map(|changed| changed.path.clone());
            scaled
                .filter(|path| records.before.covers(path, &changes.shape))
                .collect()
        }
        (_, Some(after)) => records.before.union().difference(&after.union()),
        (_, None) => FieldSet::EMPTY,
    };
    for JudgedPath { path, edit } in judged {
        if edit.kind == Some(DriftKind::Changed) && lost.at(path).is_some_and(FieldSet::is_leaf) {
            lost.remove(path);
        }
    }
    lost
}

/// Empty if `driftgate repair` has only added to the records.
fn edited_records(write: &Write, changes: &Changes) -> Vec<Path> {
    let before = &changes.records.before;
    let Some(after) = &changes.records.after else {
        return Vec::new();
    };
    if write.manager == Some(names::DRIFTGATE_MANAGER) && before.union().difference(&after.union()).is_empty() {
        return Vec::new();
    }
    let last_applied = Path::annotation(names::LAST_APPLIED);
    let is_rewritten = changes.paths.iter().any(|changed| changed.path == last_applied);
    let mut edited = Vec::new();
    // Sharing its ownership is enough to make the annotation useless as a record.
    if before.last_applied.is_some() && (is_rewritten || after.last_applied.is_none()) {
        edited.push(last_applied);
    }
    if edits_apply_entry(&changes.paths, before, after) {
        edited.push(Path::of(["metadata", "managedFields"]));
    }
    edited
}

/// An edit takes the edited path out of Argo CD's Apply entry. Any other loss is an edit of that record itself.
fn edits_apply_entry(changed: &[ChangedPath], before: &Declared, after: &Declared) -> bool {
    let Some(applied) = &before.applied else { return false };
    let lost = applied.difference(after.applied.as_ref().unwrap_or(&FieldSet::EMPTY));
    let lost = lost.filtered(|path| !is_noise(path));
    let edited: FieldSet = changed.iter().map(|changed| changed.path.clone()).collect();
    lost.along(&edited) != lost
}

/// Whether a write that opens no drift still changes what is known of the object.
fn concerns(record: &DriftRecord, known: &ObjectDrift) -> bool {
    match record.effect {
        Effect::Edit => {
            !record.unrecorded.is_empty() || record.edits.iter().any(|edit| known.has_drift_along(&edit.path))
        }
        _ => !known.is_empty(),
    }
}

/// With what every record has, and without any path that holds a credential.
fn completed(record: DriftRecord, write: &Write) -> DriftRecord {
    let redactor = write.redactor();
    let unrecorded = if record.unrecorded.path_bytes() <= MAX_UNRECORDED_BYTES {
        record.unrecorded.filtered(|path| redactor.path(path) == *path)
    } else {
        FieldSet::EMPTY
    };
    let meta = &write.subject.meta;
    DriftRecord {
        unrecorded,
        is_by_person: write.is_by_person(),
        api_version: write.subject.api_version.to_string(),
        url: object_url(&write.request.resource, &meta.namespace, &meta.name),
        compared: write.app.map(|app| Compared::of(app, write.key())).unwrap_or_default(),
        ..record
    }
}
