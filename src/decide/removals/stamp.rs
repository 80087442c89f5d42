//! Edits to `managedFields` after which a server-side apply, and Argo CD's diff, see a removal by themselves.

use super::owners::{Owner, Owners, Standing, has_more};
use super::{Live, builtin};
use crate::fields::{FieldSet, Path};

/// The paths of a Secret's keys. None for any other kind.
fn secret_keys<'l>(live: &'l Live) -> impl Iterator<Item = Path> + 'l {
    let data = live.object.is("", "Secret").then(|| live.object.field("data")?.as_object()).flatten();
    data.into_iter().flatten().map(|(key, _)| Path::of(["data", key]))
}

/// Makes the Apply entry own a Secret's `data.k` in place of `stringData.k`. Returns the paths that it gained.
pub(super) fn own_secret_keys(live: &Live, owners: &mut Owners) -> Vec<Path> {
    let (mut twins, mut moved) = (Vec::new(), Vec::new());
    for key in secret_keys(live).filter(|key| !live.spared.holds(key)) {
        if let Some(twin) = builtin::as_string_data(live.object, &key).filter(|twin| owners.record().contains(twin)) {
            twins.push(twin);
            moved.push(key);
        }
    }
    if !moved.is_empty() {
        owners.record().remove_all(&twins.into_iter().collect());
        owners.record().merge(&moved.iter().cloned().collect());
    }
    moved
}

/// An apply that had `data` and now has only `stringData` deletes the whole map, unless another manager owns a key.
pub(super) fn hold_unowned_keys(live: &Live, owners: &mut Owners, removed: &[Path]) {
    let is_unowned = |key: &Path| !removed.contains(key) && !owners.iter().any(|it| it.fields.contains(key));
    let unowned: FieldSet = secret_keys(live).filter(is_unowned).collect();
    owners.held().merge(&unowned);
}

/// What one manager gave up.
pub(super) struct Release {
    pub manager: String,
    pub paths: FieldSet,
}

/// Takes what Argo CD declares `now` away from the managers that have left, as if Argo CD had created the object.
pub(super) fn release(live: &Live, owners: &mut Owners, was: &FieldSet, now: &FieldSet) -> Vec<Release> {
    let mut releases = Vec::new();
    for owner in owners.iter_mut() {
        let keeps = match owner.standing {
            Standing::Own | Standing::Stale => None,
            Standing::Returned => Some(was),
            Standing::Record | Standing::Active => continue,
        };
        let mut walk = Walk { live, owner, taken: FieldSet::EMPTY };
        walk.take(&Path::default(), &owner.fields, now, keeps);
        let paths = walk.taken;
        if !paths.is_empty() {
            owner.give_up(&paths);
            releases.push(Release { manager: owner.manager.to_owned(), paths });
        }
    }
    releases
}

struct Walk<'w> {
    live: &'w Live<'w>,
    owner: &'w Owner<'w>,
    taken: FieldSet,
}

impl Walk<'_> {
    /// Takes from `owned` what is `declared` at this path and not in `keeps`. True if that leaves nothing.
    fn take(&mut self, at: &Path, owned: &FieldSet, declared: &FieldSet, keeps: Option<&FieldSet>) -> bool {
        // Git may declare a part of somebody else's item. Dropping that part must not delete or gut the item.
        let is_theirs = builtin::is_item(at)
            && self.owner.standing != Standing::Own
            && has_more(at, owned, Some(declared), self.live.object);
        let is_free = keeps.is_none() && !is_theirs;
        let mut is_bare = true;
        for (step, part) in owned.children() {
            let path = at.join(step.clone());
            is_bare &= match declared.child(step) {
                _ if self.live.spared.holds(&path) || (is_theirs && part.is_leaf()) => false,
                Some(inner) => self.take(&path, part, inner, keeps.and_then(|set| set.child(step))),
                None => is_free && self.take_defaults(at, &path, part),
            };
        }
        let goes = is_free && (is_bare || builtin::is_item(at));
        if goes && owned.is_member() {
            self.taken.insert(at);
        }
        is_bare && (goes || !owned.is_member())
    }

    /// Left with its owner, a default would outlive the struct that it is in, as an invalid remnant.
    fn take_defaults(&mut self, above: &Path, path: &Path, owned: &FieldSet) -> bool {
        let in_struct = !builtin::is_frame(above) && !builtin::is_map(above) && !builtin::is_item(path);
        // kubectl's migration resets these fields, and could not if they had no owner.
        let goes = in_struct && !self.owner.will_be_migrated() && !has_more(path, owned, None, self.live.object);
        if goes {
            let beneath =
                owned.paths().into_iter().map(|rest| path.steps().iter().chain(rest.steps()).cloned().collect());
            beneath.chain([path.clone()]).for_each(|path| self.taken.insert(&path));
        }
        goes
    }
}
