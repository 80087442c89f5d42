//! Takes an object's stamps back and makes them afresh, as a sync would, from git and from the other record.

use super::{Blocked, Git, Repair, annotation as repaired};
use crate::argocd::{Declared, names};
use crate::cures::removals::check::{Check, Keep};
use crate::cures::removals::content::Content;
use crate::cures::removals::dropped::{self, Comparison, Dropped};
use crate::cures::removals::live::Live;
use crate::cures::removals::native::Deletions;
use crate::cures::removals::note::StampNote;
use crate::cures::removals::owners::{OwnerClass, Owners, Staleness};
use crate::cures::removals::records::Earlier;
use crate::cures::removals::stampable::Reach;
use crate::cures::removals::{Edits, Rules, annotation, builtin, method, stamp, unnoted};
use crate::fields::{FieldSet, Path};

/// An object's records as they are.
pub(super) struct Stamps<'s> {
    live: &'s Live<'s>,
    rules: &'s Rules<'s>,
    keep_all: Option<Keep>,
    note: StampNote,
    pub owners: Owners<'s>,
    is_server_side: bool,
}

impl<'s> Stamps<'s> {
    pub fn read(live: &'s Live<'s>, rules: &'s Rules<'s>, keep_all: Option<Keep>) -> Option<Self> {
        let is_server_side = method::applies_server_side(rules.app, live.object);
        let mut note = annotation::current_note(live.object);
        let is_unnoted = is_server_side && !note.covers_apply_entry;
        if is_unnoted {
            unnoted::add_installers(&mut note, live, rules);
            unnoted::add_replaced(&mut note, live, rules);
        }
        // With a reason to keep all, nothing would be stamped again, and the keys may be Argo CD's own.
        let renames_keys = is_unnoted && keep_all.is_none();
        if renames_keys {
            unnoted::add_secret_keys(&mut note, live);
        }
        let staleness = Staleness::new(rules.stale_managers, live.object, &note, is_server_side);
        let mut owners = Owners::read(live, &note, staleness)?;
        if renames_keys {
            owners.edit_record(|record| record.merge(&builtin::string_data_keys(live.object, &note.applied)));
        }
        Some(Self {
            live,
            rules,
            keep_all,
            note,
            owners,
            is_server_side,
        })
    }

    pub fn renew(&self, git: Option<Git>, is_synced: bool, repair: &mut Repair) -> Edits {
        let object = self.live.object;
        // Until a migration's second apply, the Apply entry also holds what git never declared.
        if method::applies_last_applied(object) {
            return Edits::default();
        }
        let earlier = Earlier::of(self.live, &self.note, &self.owners, !self.is_server_side);
        let now = git.map_or(&earlier.paths, |git| git.paths);
        let dropped = self.dropped(&earlier, now);
        for kept in &dropped.kept {
            if let Keep::Owner(manager) = &kept.reason {
                repair.plan.blocked.push(Blocked {
                    path: kept.path.clone(),
                    manager: manager.clone(),
                });
            }
        }

        let mut edits = Edits::default();
        let mut owners = self.owners.clone().unstamped();
        let is_off = self.keep_all == Some(Keep::SwitchedOff);
        if is_off {
            owners.drop_note();
        } else if self.is_server_side {
            self.stamp_apply_entry(&mut owners, &earlier, git, &dropped);
        } else {
            owners.distrust_appliers();
            owners.take_over(
                self.live,
                &self.declared_by_argocd(&earlier, git),
                now,
                self.rules.stale_managers,
            );
        }
        let check = Check::new(self.live, &owners, now, self.keep_all.clone());
        let wanted = repaired::Wanted {
            // The sync that an OutOfSync object is waiting for will write its annotation, and needs the old one.
            may_grow: is_synced && !self.is_server_side,
            is_always_replaced: method::is_replaced(self.rules.app, object),
            git,
            earlier: &earlier.paths,
            pruned: &dropped.pruned,
        };
        let mut note = owners.note();
        let text = repaired::renew(&check, &self.note, &wanted, &mut note);
        let is_rewritten = text.as_deref() != object.annotation(names::LAST_APPLIED);
        note.covers_annotation = text.is_some() && (is_rewritten || annotation::is_stamp(object));

        let annotated = repaired::paths(self.live, text.as_deref());
        self.describe(&owners, &annotated, repair);
        let plan = &mut repair.plan;
        let is_changed = !plan.records.is_empty() || !plan.takes_from.is_empty() || !repair.unstamps.is_empty();
        if is_changed {
            let shown = if self.is_server_side {
                owners.stored_record()
            } else {
                annotated
            };
            let is_held = |path: &Path| {
                let mut others = owners.iter().filter(|owner| owner.class != OwnerClass::Record);
                self.is_server_side && others.any(|owner| owner.stored().touches(path))
            };
            plan.exposes = dropped
                .pruned
                .into_iter()
                .filter(|path| shown.touches(path) && !is_held(path))
                .collect();
            plan.records
                .retain(|path| !plan.exposes.iter().any(|exposed| path.overlaps(exposed)));
            edits.annotate(object, names::LAST_APPLIED, text);
            edits.managed_fields = owners.managed_fields(&note, object);
        }
        edits
    }

    /// What a sync would prune and keep, if it came now and deleted nothing by itself.
    fn dropped(&self, earlier: &Earlier, now: &FieldSet) -> Dropped {
        let check = Check::new(self.live, &self.owners, now, self.keep_all.clone());
        let comparison = Comparison {
            was: &earlier.paths,
            now,
            manifest: earlier.manifest.as_ref(),
            is_normalized: false,
            sent: self.live,
            deletions: &Deletions::default(),
            unstamped_deletions: &Deletions::default(),
        };
        dropped::settle(&comparison, &check, &mut Content::new(self.live.tree.value.clone()))
    }

    /// What git declares and Argo CD's own record lacks is taken over afresh, whether or not it was stamped before.
    fn declared_by_argocd(&self, earlier: &Earlier, git: Option<Git>) -> FieldSet {
        if git.is_none() {
            return earlier.paths.clone();
        }
        let mut declared = earlier.paths.difference(&self.owners.added);
        declared.remove_all(&self.note.last_applied);
        if earlier.manifest.is_none() {
            declared.merge(&Declared::of_paths(self.owners.record().clone(), self.live.object));
        }
        declared
    }

    fn stamp_apply_entry(&self, owners: &mut Owners, earlier: &Earlier, git: Option<Git>, dropped: &Dropped) {
        let now = git.map_or(&earlier.paths, |git| git.paths);
        // A custom resource's map or list that git has dropped whole is left to a prune.
        let can_go = |path: &&Path| !self.live.is_custom(path) || now.touches(&path.parent());
        let is_replaced = method::is_replaced(self.rules.app, self.live.object);
        let exposed = dropped.pruned.iter().filter(can_go).cloned().collect();
        let request = stamp::Request {
            was: &self.declared_by_argocd(earlier, git),
            now,
            exposed: &exposed,
            exposed_parts: &earlier.paths.along(&exposed),
            reach: if is_replaced {
                Reach::KeysAndItems
            } else {
                Reach::Everything
            },
            keep_all: self.keep_all.clone(),
            listed: self.rules.stale_managers,
        };
        stamp::apply_entry(self.live, owners, &request);
    }

    /// Says how `owners` and an annotation with these paths differ from what the object has.
    fn describe(&self, owners: &Owners, annotated: &FieldSet, repair: &mut Repair) {
        let object = self.live.object;
        let had = Declared::of(object).last_applied.unwrap_or_default();
        let mut gained = annotated.difference(&had);
        let mut lost = had.difference(annotated);

        let entry = crate::argocd::apply_record(object)
            .map(|entry| entry.fields().clone())
            .unwrap_or_default();
        let record = owners.stored_record();
        gained.merge(&Declared::of_paths(record.difference(&entry), object));
        lost.merge(&entry.difference(&record));
        for owner in owners.iter().filter(|owner| owner.class != OwnerClass::Record) {
            let Some(was) = self.owners.iter().find(|was| was.is_same_manager(owner)) else {
                continue;
            };
            if !owner.taken.difference(&was.taken).is_empty() {
                repair.plan.takes_from.push(owner.manager.to_owned());
            }
            lost.merge(&was.taken.difference(&owner.taken));
        }
        repair.plan.records = gained.outline();
        repair.unstamps = lost.outline();
    }
}
