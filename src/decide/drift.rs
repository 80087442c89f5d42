//! Which part of a write departs from git.

use serde_json::Value;

use crate::admission::Write;
use crate::argocd::{self, Declared, Writer, names};
use crate::cures::unlock;
use crate::fields::{Difference, FieldSet, Object, Path, Shape, diff_values};

#[derive(Debug, Default)]
pub(super) struct Drift {
    pub deletion: bool,
    /// Changed paths that git declares and no rule ignores.
    pub declared: Vec<Path>,
    /// The tracking mark and the two records, where they changed.
    pub bookkeeping: Vec<Path>,
    /// The records changed, but declare all that they did before.
    pub records_only_grew: bool,
    /// New fields that git does not declare, and that no sync will remove.
    pub additions: Vec<Path>,
}

/// Nothing departs from git once Argo CD has stopped caring, or has seen the object leave git.
fn can_drift(write: &Write) -> bool {
    let wanted = write.app.is_some_and(|app| {
        !app.deleting
            && !app
                .resources
                .get(write.key())
                .is_some_and(|listed| listed.requires_pruning)
    });
    wanted && write.writer != Writer::ArgoCd && !argocd::is_hook(write.subject)
}

impl Drift {
    pub fn is_drift(&self) -> bool {
        self.deletion || !self.declared.is_empty() || !self.bookkeeping.is_empty()
    }

    pub fn of_deletion(write: &Write) -> Self {
        Self {
            deletion: can_drift(write),
            ..Self::default()
        }
    }

    pub fn of_scale(write: &Write, difference: &Difference, declared: bool, shape: &Shape) -> Self {
        let scaled = || {
            let mut parent = write.subject.to_value()?;
            difference
                .path
                .set(&mut parent, difference.after.as_deref()?.clone())
                .then_some(parent)
        };
        // A Scale has no managedFields, so the request's manager stands in for the new owner.
        let by_manager = write
            .manager
            .or((write.writer == Writer::System).then_some("kube-controller-manager"));
        let mut paths = vec![difference.path.clone()];
        paths.retain(|_| {
            declared && can_drift(write) && !by_manager.is_some_and(|it| write.ignored().names_manager(it))
        });
        Self {
            declared: not_ignored(write, paths, scaled, shape),
            ..Self::default()
        }
    }

    /// `flags` says which differences were declared. `records` is the declared set before, and after if it changed.
    pub fn of_update(
        write: &Write,
        differences: &[Difference],
        flags: &[bool],
        records: (&Declared, Option<&Declared>),
        shape: &Shape,
    ) -> Self {
        let Some(new) = write.request.object.as_ref().filter(|_| can_drift(write)) else {
            return Self::default();
        };
        let (was, is) = records;
        let ignored = write.ignored();
        let mut drift = Self::default();
        for (Difference { path, before, after }, &declared) in differences.iter().zip(flags) {
            let is_record = path.as_annotation() == Some(names::LAST_APPLIED);
            if unlock::explains(write, path) {
                continue;
            }
            if write.snapshot.settings.is_mark(path, write.subject) || (is_record && was.last_applied.is_some()) {
                drift.bookkeeping.push(path.clone());
            } else if !declared {
                drift
                    .additions
                    .extend((before.is_none() && !is_transient(path)).then(|| path.clone()));
            } else if !(before.is_some() && after.is_some() && ignored.by_manager(new, path, shape)) {
                drift.declared.push(path.clone());
            }
        }
        drift.declared = not_ignored(write, drift.declared, || for_ignore_rules(write, new), shape);
        if let Some(is) = is {
            drift.note_records(differences, was, is);
        }
        if !drift.additions.is_empty() && (!was.is_known() || a_sync_removes_additions(write, new)) {
            drift.additions.clear();
        }
        drift
    }

    fn note_records(&mut self, differences: &[Difference], was: &Declared, is: &Declared) {
        // An edit takes the edited path out of the Apply entry. Any other loss is an edit of the record itself.
        let edited: FieldSet = differences.iter().map(|difference| difference.path.clone()).collect();
        let lost = was
            .applied
            .as_ref()
            .map(|set| set.difference(is.applied.as_ref().unwrap_or(&FieldSet::EMPTY)));
        if lost.is_some_and(|lost| lost.along(&edited) != lost) {
            self.bookkeeping.push(Path::of(["metadata", "managedFields"]));
        }
        self.records_only_grew = was.union().difference(&is.union()).is_empty();
    }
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
