//! Live fields that git lacks. Nothing says that git ever had them, so they are only listed.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::subject::GitManifest;
use crate::argocd::{Declared, has_stamp};
use crate::cures::hand_edits::{is_routine, owned_by_editors};
use crate::cures::removals::builtin;
use crate::cures::removals::owner::{Owner, OwnerClass};
use crate::cures::removals::owners::Owners;
use crate::cures::removals::view::ObjectView;
use crate::fields::{FieldSet, Path};
use crate::k8s;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    pub path: Path,
    pub managers: Vec<String>,
    /// One of the managers is a controller, or anything else that is not listed as stale.
    pub in_use: bool,
}

pub(super) fn find(live: &ObjectView, owners: &Owners, git: GitManifest, is_synced: bool) -> Vec<Leftover> {
    let content = live.object.content();
    let mut walk = LeftoverWalk {
        live,
        owners,
        git,
        is_synced,
        found: Vec::new(),
    };
    walk.visit(
        &Path::default(),
        &FieldSet::of_value(&content, live.shape),
        Some(git.paths),
        &content,
    );
    // The sync that is due removes what is on record.
    if !walk.is_synced {
        let recorded = Declared::of(live.object).union().into_owned();
        walk.found.retain(|leftover| !recorded.touches(&leftover.path));
    }
    walk.found
}

/// Without git, the records of a Synced object still tell what a person has added. They cannot tell what git dropped.
pub(super) fn find_by_records(live: &ObjectView) -> Vec<Leftover> {
    let declared = Declared::of(live.object);
    if !declared.is_known() || has_stamp(live.object) {
        return Vec::new();
    }
    let recorded = declared.union();
    let is_extra = |path: &Path| {
        !recorded.touches(path)
            && !declared.covers(path, live.shape)
            && !is_routine(path)
            && !live.protected.covers(path)
            && !live.is_default(path)
    };
    let mut found = BTreeMap::<Path, Vec<String>>::new();
    for (path, owner) in owned_by_editors(live.object) {
        let is_inside_another = found
            .keys()
            .next_back()
            .is_some_and(|last| *last != path && path.starts_with(last));
        if !is_inside_another && is_extra(&path) {
            found.entry(path).or_default().push(owner.manager.to_string());
        }
    }
    let leftover = |(path, managers)| Leftover {
        path,
        managers,
        in_use: false,
    };
    found.into_iter().map(leftover).collect()
}

struct LeftoverWalk<'w> {
    live: &'w ObjectView<'w>,
    owners: &'w Owners<'w>,
    git: GitManifest<'w>,
    is_synced: bool,
    found: Vec<Leftover>,
}

impl LeftoverWalk<'_> {
    fn visit(&mut self, at: &Path, present: &FieldSet, declared: Option<&FieldSet>, value: &Value) {
        for (step, part) in present.children() {
            let path = at.join(step.clone());
            let Some(value) = step.get(value) else { continue };
            if self.live.protected.covers(&path) {
                continue;
            }
            match declared.and_then(|set| set.child(step)) {
                Some(inner) if inner.is_leaf() && (part.is_leaf() || value.is_array()) => {
                    self.list_if_git_has_zero(path, value);
                }
                None if part.is_leaf() || !self.live.is_collection(&path) => self.list_if_leftover(path),
                inner => self.visit(&path, part, inner, value),
            }
        }
    }

    /// Argo CD's diff takes `hostNetwork: false` for an absent field, and so accepts a live `true`.
    fn list_if_git_has_zero(&mut self, path: Path, value: &Value) {
        let is_unset = path.get(self.git.manifest).is_some_and(k8s::is_zero) && !k8s::is_zero(value);
        if is_unset && self.is_synced && builtin::is_built_in(self.live.object) && !builtin::is_map_key(&path) {
            self.list_if_leftover(path);
        }
    }

    /// Lists a field that git lacks, if it is a map key or a list item, or if some manager chose its value.
    fn list_if_leftover(&mut self, path: Path) {
        let object = self.live.object;
        let owners: Vec<_> = self
            .owners
            .iter()
            .filter(|owner| owner.owns(&path, self.live))
            .collect();
        // Argo CD's own entries hold a custom resource's defaults, which only its CRD tells from a leftover.
        let knows_defaults = !self.live.is_custom(&path) || self.live.schema.is_some();
        let owns_non_default = |owner: &&Owner| {
            let is_argocd = matches!(owner.class, OwnerClass::OtherArgoCd | OwnerClass::ApplyEntry);
            let leaves = self
                .live
                .tree
                .at(&path)
                .map(|value| value.leaves(&path))
                .unwrap_or_default();
            (knows_defaults || !is_argocd)
                && !self.live.is_default(&path)
                && leaves
                    .iter()
                    .any(|(leaf, _)| owner.owns(leaf, self.live) && !self.live.is_default(leaf))
        };
        let is_alias = builtin::alias(object, &path).is_some_and(|alias| self.git.paths.touches(&alias));
        if !is_alias && (builtin::is_item(&path) || builtin::is_map_key(&path) || owners.iter().any(owns_non_default)) {
            let in_use = owners.iter().any(|owner| owner.class == OwnerClass::Active);
            let managers = owners.iter().map(|owner| owner.manager.to_owned()).collect();
            self.found.push(Leftover { path, managers, in_use });
        }
    }
}
