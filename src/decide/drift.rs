//! Which part of a write departs from git.

use serde_json::Value;

use super::changes::{ChangedPath, Changes, Operation};
use crate::admission::Write;
use crate::argocd::{self, Declared, Writer, names};
use crate::cures::unlock;
use crate::fields::{FieldSet, Object, Path, Shape, diff_values};

#[derive(Debug, Default)]
pub(super) struct Drift {
    pub is_deletion: bool,
    /// Changed paths that git declares and no rule ignores.
    pub declared: Vec<Path>,
    /// The tracking mark and the two records, where they changed.
    pub tracking_and_records: Vec<Path>,
    /// New fields that git does not declare, and that no sync will remove. They get a warning, but are no drift.
    pub additions: Vec<Path>,
    /// `driftgate repair` has only added to the records.
    is_repair: bool,
}

impl Drift {
    pub fn of(write: &Write, changes: &Changes) -> Self {
        match changes.operation {
            _ if !can_drift(write) => Self::default(),
            Operation::Create { .. } => Self::default(),
            Operation::Delete { .. } => Self {
                is_deletion: true,
                ..Self::default()
            },
            Operation::Scale { .. } => Self::of_scale(write, changes),
            Operation::Update { new, .. } => Self::of_update(write, changes, new),
        }
    }

    pub fn is_drift(&self) -> bool {
        self.is_deletion || !self.declared.is_empty() || (!self.tracking_and_records.is_empty() && !self.is_repair)
    }

    fn of_scale(write: &Write, changes: &Changes) -> Self {
        // A Scale has no managedFields, so the request's manager stands in for the new owner.
        let manager = match write.manager {
            None if write.writer == Writer::System => Some("kube-controller-manager"),
            named => named,
        };
        let Some(replicas) = changes.paths.iter().find(|changed| changed.is_declared) else {
            return Self::default();
        };
        if manager.is_some_and(|manager| write.ignored().names_manager(manager)) {
            return Self::default();
        }
        let scaled = || {
            let mut parent = write.subject.to_value()?;
            let is_set = replicas.path.set(&mut parent, replicas.after.as_deref()?.clone());
            if is_set { Some(parent) } else { None }
        };
        Self {
            declared: not_ignored(write, vec![replicas.path.clone()], scaled, &changes.shape),
            ..Self::default()
        }
    }

    fn of_update(write: &Write, changes: &Changes, new: &Object) -> Self {
        let before = &changes.records.before;
        let is_mark = |path: &Path| write.snapshot.settings.is_mark(path, write.subject);
        let ignored = write.ignored();
        let mut drift = Self::default();
        for changed in changes
            .paths
            .iter()
            .filter(|changed| !unlock::explains(write, &changed.path))
        {
            let path = &changed.path;
            let is_record = path.as_annotation() == Some(names::LAST_APPLIED) && before.last_applied.is_some();
            if is_mark(path) || is_record {
                drift.tracking_and_records.push(path.clone());
            } else if changed.is_declared {
                // A rule that names a manager covers the values that it changes, and not what it removes.
                let is_new_value = changed.before.is_some() && changed.after.is_some();
                if !(is_new_value && ignored.by_manager(new, path, &changes.shape)) {
                    drift.declared.push(path.clone());
                }
            } else if changed.before.is_none() && !is_transient(path) {
                drift.additions.push(path.clone());
            }
        }
        drift.declared = not_ignored(write, drift.declared, || for_ignore_rules(write, new), &changes.shape);

        if let Some(after) = &changes.records.after {
            if edits_apply_entry(&changes.paths, before, after) {
                drift.tracking_and_records.push(Path::of(["metadata", "managedFields"]));
            }
            drift.is_repair = write.manager == Some(names::DRIFTGATE_MANAGER)
                && !drift.tracking_and_records.iter().any(is_mark)
                && before.union().difference(&after.union()).is_empty();
        }
        if !drift.additions.is_empty() && (!before.is_known() || a_sync_removes_additions(write, new)) {
            drift.additions.clear();
        }
        drift
    }
}

/// False for a sync, a hook, an object that git has dropped, and an object whose app is missing or being deleted.
fn can_drift(write: &Write) -> bool {
    let Some(app) = write.app else { return false };
    let has_left_git = app
        .resources
        .get(write.key())
        .is_some_and(|listed| listed.requires_pruning);
    !write.writer.sends_git() && !app.deleting && !has_left_git && !argocd::is_hook(write.subject)
}

/// An edit takes the edited path out of Argo CD's Apply entry. Any other loss is an edit of that record itself.
fn edits_apply_entry(changed: &[ChangedPath], before: &Declared, after: &Declared) -> bool {
    let Some(applied) = &before.applied else { return false };
    let lost = applied.difference(after.applied.as_ref().unwrap_or(&FieldSet::EMPTY));
    let edited: FieldSet = changed.iter().map(|changed| changed.path.clone()).collect();
    lost.along(&edited) != lost
}

/// A rule may select by an object's status, but an Application's is too large to build.
fn for_ignore_rules(write: &Write, object: &Object) -> Option<Value> {
    if write.is_application() {
        object.to_value_without_status()
    } else {
        object.to_value()
    }
}

/// Keeps the paths that still differ once the ignore rules have been applied to both sides.
fn not_ignored(write: &Write, mut paths: Vec<Path>, new: impl Fn() -> Option<Value>, shape: &Shape) -> Vec<Path> {
    let ignored = write.ignored();
    if !paths.is_empty()
        && ignored.paths() > 0
        && let (Some(mut old), Some(mut new)) = (for_ignore_rules(write, write.subject), new())
    {
        ignored.strip(&mut old);
        ignored.strip(&mut new);
        let left: FieldSet = diff_values(&old, &new, shape)
            .into_iter()
            .map(|difference| difference.path)
            .collect();
        paths.retain(|path| left.overlaps(path));
    }
    paths
}

/// Fields that people add as a command, not as configuration.
fn is_transient(path: &Path) -> bool {
    let is_command = |key: &str| key.starts_with(names::DRIFTGATE_PREFIX) || key.starts_with("kubectl.kubernetes.io/");
    path.is_under(&["operation"])
        || path.is_under(&["metadata", "finalizers"])
        || path
            .steps()
            .last()
            .and_then(|step| step.as_field())
            .is_some_and(is_command)
}

/// Replace removes everything. A client-side sync removes what `kubectl apply` put in the last-applied annotation.
fn a_sync_removes_additions(write: &Write, new: &Object) -> bool {
    let has_option = |option| write.app.is_some_and(|app| app.has_sync_option(option, write.subject));
    let applied = write.subject.annotation(names::LAST_APPLIED) != new.annotation(names::LAST_APPLIED);
    has_option("Replace") || (applied && !has_option("ServerSideApply"))
}
