//! What a write changes, and which of that git declares.

use std::borrow::Cow;

use serde_json::Value;

use super::Background;
use super::owner_changes::{self, is_noise};
use crate::admission::{Verb, Write};
use crate::argocd::{Declared, names};
use crate::entry::OwnerChange;
use crate::fields::{self, Difference, FieldSet, ManagedEntry, Object, Path, Shape};

#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    Create {
        new: &'a Object<'a>,
    },
    Update {
        old: &'a Object<'a>,
        new: &'a Object<'a>,
    },
    /// A write to the `scale` subresource. It is recorded as the change that it makes to the scaled object.
    Scale {
        old_scale: &'a Object<'a>,
    },
    Delete {
        old: &'a Object<'a>,
    },
}

/// A value is None where the path is absent.
pub(super) struct ChangedPath<'a> {
    pub path: Path,
    pub before: Option<Cow<'a, Value>>,
    pub after: Option<Cow<'a, Value>>,
    pub is_declared: bool,
}

impl<'a> ChangedPath<'a> {
    pub fn new(Difference { path, before, after }: Difference<'a>, is_declared: bool) -> Self {
        Self {
            path,
            before,
            after,
            is_declared,
        }
    }
}

/// What git declares, going by Argo CD's two records: the last-applied annotation and its Apply entry in
/// `managedFields`. Reading them is most of a review's cost, so each side is read only as far as the verdict needs it.
#[derive(Default)]
pub(super) struct Records {
    pub before: Declared,
    /// False if `before` was read only along the changed paths, to keep a denial cheap. The rest is read for the
    /// evidence, if the write is allowed.
    pub is_before_whole: bool,
    /// None if the write has left the records as they were.
    pub after: Option<Declared>,
    /// One of Argo CD's own entries in `managedFields` has changed. Those also give the keys of lists, so the same
    /// records may now name a list's items differently.
    pub may_have_new_keys: bool,
}

pub(super) struct Changes<'a> {
    pub operation: Operation<'a>,
    pub paths: Vec<ChangedPath<'a>>,
    pub owners: Vec<OwnerChange>,
    pub records: Records,
    pub shape: Shape<'a>,
}

impl<'a> Changes<'a> {
    /// None if the write changes nothing. If it `may_be_denied`, what only settling needs is not read yet.
    pub fn of(write: &Write<'a>, background: &Background, may_be_denied: bool) -> Option<Self> {
        let mut changes = Self::by_records(write, background, may_be_denied)?;
        if !background.drift.is_empty() {
            for changed in &mut changes.paths {
                changed.is_declared &= write.comes_from_git() || !background.drift.has_dropped(&changed.path);
                changed.is_declared |= background.drift.declares(&changed.path, &changes.shape);
            }
        }
        Some(changes)
    }

    fn by_records(write: &Write<'a>, background: &Background, may_be_denied: bool) -> Option<Self> {
        match (write.request.operation, write.old(), write.request.object.as_ref()) {
            // In the mutating phase, a Scale is seen before it fails with a conflict.
            (Verb::Update, ..) if write.request.is_scale() && write.is_stale() => None,
            (Verb::Update, Some(old), Some(new)) if write.request.is_scale() => {
                Self::of_scale(write.subject, old, new, background.replicas_path)
            }
            (Verb::Update, Some(old), Some(new)) => Self::of_update(write, old, new, may_be_denied),
            (Verb::Create, _, Some(new)) => Some(Self::of_creation(new)),
            // The first deletion set the timestamp. A later one changes nothing that a writer set.
            (Verb::Delete, Some(old), _) if !old.meta.terminating => Some(Self::of_deletion(old)),
            _ => None,
        }
    }

    pub fn changes_a_declared_path(&self) -> bool {
        self.paths.iter().any(|changed| changed.is_declared)
    }

    fn of_creation(new: &'a Object<'a>) -> Self {
        let shape = Shape::of([new]);
        let declared = Declared::of(new);
        Self {
            operation: Operation::Create { new },
            paths: marked_declared(differences(None, new, &shape), |it| declared.covers(&it.path, &shape)),
            owners: Vec::new(),
            records: Records {
                is_before_whole: true,
                after: Some(declared),
                ..Records::default()
            },
            shape,
        }
    }

    pub fn of_deletion(old: &'a Object<'a>) -> Self {
        Self {
            operation: Operation::Delete { old },
            paths: Vec::new(),
            owners: Vec::new(),
            records: Records::default(),
            shape: Shape::default(),
        }
    }

    fn of_update(write: &Write, old: &'a Object<'a>, new: &'a Object<'a>, may_be_denied: bool) -> Option<Self> {
        let shape = Shape::of([old, new]);
        let differences = differences(Some(old), new, &shape);
        let owners = owner_changes::between(old, new);
        if differences.is_empty() && owners.is_empty() {
            return None;
        }

        let is_sync = write.writer.sends_git();
        let changed_paths = || differences.iter().map(|difference| &difference.path);
        let may_have_new_keys = owners.iter().any(|change| names::may_write_records(&change.manager));
        let changes_records = changed_paths().any(|path| path.as_annotation() == Some(names::LAST_APPLIED))
            || (may_have_new_keys && is_sync)
            || !Declared::has_same_records(old, new);
        let is_before_whole = changes_records || !may_be_denied;
        let before = if is_before_whole {
            Declared::of(old)
        } else {
            Declared::along(old, &changed_paths().cloned().collect())
        };
        let after = if changes_records { Some(Declared::of(new)) } else { None };

        // A sync declares what it adds. For anybody else, only what Argo CD declared before counts.
        let is_added_by_sync = |path: &Path| is_sync && after.as_ref().is_some_and(|after| after.covers(path, &shape));
        // Which of this version's fields stand for the declared ones is not known, so any that had a value may.
        let is_converted = !is_sync && takes_declared_in_other_version(old, new, &differences);
        Some(Self {
            operation: Operation::Update { old, new },
            paths: marked_declared(
                differences,
                |Difference {
                     path, before: value, ..
                 }| {
                    before.covers(path, &shape) || is_added_by_sync(path) || (is_converted && value.is_some())
                },
            ),
            owners,
            records: Records {
                before,
                is_before_whole,
                after,
                may_have_new_keys,
            },
            shape,
        })
    }

    fn of_scale(
        parent: &'a Object<'a>,
        old_scale: &'a Object<'a>,
        new_scale: &Object,
        path: Option<&Path>,
    ) -> Option<Self> {
        let in_scale = Path::of(["spec", "replicas"]);
        let replicas = |scale: &Object| scale.get(&in_scale).cloned().unwrap_or(Value::from(0));
        let before = replicas(old_scale);
        let after = replicas(new_scale);
        if before == after {
            return None;
        }
        let path = path.cloned().or_else(|| replicas_path(parent)).unwrap_or(in_scale);
        let shape = Shape::of([parent]);
        let declared = Declared::of(parent);
        let changed = ChangedPath {
            is_declared: declared.covers(&path, &shape),
            path,
            before: Some(Cow::Owned(before)),
            after: Some(Cow::Owned(after)),
        };
        Some(Self {
            operation: Operation::Scale { old_scale },
            paths: vec![changed],
            owners: Vec::new(),
            records: Records {
                before: declared,
                is_before_whole: true,
                ..Records::default()
            },
            shape,
        })
    }
}

fn differences<'a>(old: Option<&'a Object<'a>>, new: &'a Object<'a>, shape: &Shape) -> Vec<Difference<'a>> {
    let mut found = fields::diff(old, new, shape);
    found.retain(|difference| !is_noise(&difference.path));
    found
}

fn marked_declared(
    differences: Vec<Difference<'_>>,
    is_declared: impl Fn(&Difference) -> bool,
) -> Vec<ChangedPath<'_>> {
    let changed = |difference| {
        let is_declared = is_declared(&difference);
        ChangedPath::new(difference, is_declared)
    };
    differences.into_iter().map(changed).collect()
}

/// Whether the write changes a field that git declares under another name, in another version of the API. An
/// autoscaler's `targetCPUUtilizationPercentage` in `v1` is its `metrics` in `v2`.
///
/// The API server converts the object to tell who loses what, so Argo CD's entry then loses a path that did not change.
fn takes_declared_in_other_version(old: &Object, new: &Object, differences: &[Difference]) -> bool {
    let is_argocds_in_other_version = |entry: &ManagedEntry| {
        names::may_write_records(&entry.manager) && ![&old.api_version, &"".into()].contains(&&entry.api_version)
    };
    if !old.meta.managed_fields.iter().any(is_argocds_in_other_version) {
        return false;
    }
    let changed: FieldSet = differences.iter().map(|difference| difference.path.clone()).collect();
    let declared = Declared::of(old).union().into_owned();
    let pairs = ManagedEntry::paired(&old.meta.managed_fields, &new.meta.managed_fields);
    let argocds = pairs
        .into_iter()
        .filter(|(old, _)| old.is_some_and(is_argocds_in_other_version));
    argocds
        .map(|(old, new)| ManagedEntry::moves(old, new))
        .any(|[lost, _]| {
            let mut lost = lost.outline().into_iter();
            lost.any(|path| declared.touches(&path) && !changed.overlaps(&path))
        })
}

/// For a custom resource whose CRD could not be read. Whoever scaled it before owns just the path of its replicas.
fn replicas_path(parent: &Object) -> Option<Path> {
    let scaler = parent
        .meta
        .managed_fields
        .iter()
        .find(|entry| entry.subresource == "scale")?;
    scaler.fields().last_path()
}
