//! Which of a write's changes `ignoreDifferences` covers.

use serde_json::Value;

use super::changes::{ChangedPath, Changes, Operation};
use crate::admission::Write;
use crate::argocd::{Ignored, Writer};
use crate::fields::{FieldSet, Object, diff_values};

/// Those of `paths` that the rules hide from Argo CD. No rule hides a tracking mark from the guard.
pub(super) fn ignored_paths<'c>(
    write: &Write,
    changes: &Changes,
    paths: impl Iterator<Item = &'c ChangedPath<'c>>,
) -> FieldSet {
    let is_mark = |changed: &&ChangedPath| write.snapshot.settings.is_mark(&changed.path, write.subject);
    let paths: Vec<_> = paths.filter(|changed| !is_mark(changed)).collect();
    if paths.is_empty() {
        return FieldSet::EMPTY;
    }
    let rules = write.ignored();
    let still_differing = differences_after_rules(write, changes, &rules);
    let is_ignored = |changed: &&ChangedPath| {
        still_differing
            .as_ref()
            .is_some_and(|left| !left.overlaps(&changed.path))
            || is_ignored_by_manager(write, changes, changed, &rules)
    };
    paths
        .into_iter()
        .filter(is_ignored)
        .map(|changed| changed.path.clone())
        .collect()
}

/// A rule that names a manager covers the values that it sets, and not what it removes.
fn is_ignored_by_manager(write: &Write, changes: &Changes, changed: &ChangedPath, rules: &Ignored) -> bool {
    if let Operation::Update { new, .. } = changes.operation {
        let is_new_value = changed.after.is_some() && (changed.before.is_some() || !changed.is_declared);
        return is_new_value && rules.by_manager(new, &changed.path, &changes.shape);
    }
    // The scaled object is as it was before, so the request's manager stands in for the new owner.
    match write.named_manager() {
        Some(manager) => rules.names_manager(manager),
        None if write.writer == Writer::System => rules.names_manager("kube-controller-manager"),
        // A scale to zero leaves no trace of its manager. Refusing KEDA's would be worse than admitting another's.
        None => !write.is_by_person() && rules.names_a_manager(),
    }
}

/// What still differs once the pointers and jq expressions have been applied to both sides. None if there are none.
fn differences_after_rules(write: &Write, changes: &Changes, rules: &Ignored) -> Option<FieldSet> {
    if rules.paths() == 0 {
        return None;
    }
    let mut old = for_rules(write, write.subject)?;
    let mut new = match changes.operation {
        Operation::Update { new, .. } => for_rules(write, new)?,
        _ => scaled(old.clone(), changes.paths.first()?)?,
    };
    rules.strip(&mut old);
    rules.strip(&mut new);
    let left = diff_values(&old, &new, &changes.shape);
    Some(left.into_iter().map(|difference| difference.path).collect())
}

fn scaled(mut parent: Value, replicas: &ChangedPath) -> Option<Value> {
    let is_set = replicas.path.set(&mut parent, replicas.after.as_deref()?.clone());
    if is_set { Some(parent) } else { None }
}

/// A rule may select by an object's status, but an Application's is too large to build.
fn for_rules(write: &Write, object: &Object) -> Option<Value> {
    if write.is_application() {
        object.to_value_without_status()
    } else {
        object.to_value()
    }
}
