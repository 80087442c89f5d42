//! Takes an object's stamps back and makes them afresh, as a sync would, from git and from the other record.

use super::annotation as repair_annotation;
use super::outcome::{Blocked, Repair};
use super::subject::GitManifest;
use crate::argocd::{Declared, names};
use crate::cures::removals::check::{DeletionCheck, KeepReason};
use crate::cures::removals::content::EditedContent;
use crate::cures::removals::deletions::Deletions;
use crate::cures::removals::dropped::{self, DropEvidence, Dropped};
use crate::cures::removals::edits::Edits;
use crate::cures::removals::note::StampNote;
use crate::cures::removals::owner::OwnerClass;
use crate::cures::removals::owners::Owners;
use crate::cures::removals::records::EarlierDeclaration;
use crate::cures::removals::rules::RemovalRules;
use crate::cures::removals::staleness::Staleness;
use crate::cures::removals::stamp::{self, StampInputs};
use crate::cures::removals::stampable::StampCoverage;
use crate::cures::removals::view::ObjectView;
use crate::cures::removals::{annotation, method, string_data, unnoted};
use crate::fields::{FieldSet, Path};

/// An object's records as they are.
pub(super) struct CurrentStamps<'s> {
    live: &'s ObjectView<'s>,
    rules: &'s RemovalRules<'s>,
    keep_all: Option<KeepReason>,
    note: StampNote,
    pub owners: Owners<'s>,
    is_server_side: bool,
}

impl<'s> CurrentStamps<'s> {
    pub fn read(live: &'s ObjectView<'s>, rules: &'s RemovalRules<'s>, keep_all: Option<KeepReason>) -> Option<Self> {
        let is_server_side = method::applies_server_side(rules.app, live.object);
        let mut note = annotation::current_note(live.object);
        let is_unnoted = is_server_side && !note.accounts_for_apply_entry;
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
            owners.edit_apply_entry(|record| {
                record.merge(&string_data::aliases(live.object, &note.added_to_apply_entry));
            });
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

    /// The edits that renew the stamps, which it also describes in `repair`. Without `git`, it goes by the records.
    pub fn renew(&self, git: Option<GitManifest>, is_synced: bool, repair: &mut Repair) -> Edits {
        let object = self.live.object;
        // Until a migration's second apply, the Apply entry also holds what git never declared.
        if method::applies_last_applied(object) {
            return Edits::default();
        }
        let earlier = EarlierDeclaration::of(self.live, &self.note, &self.owners, !self.is_server_side);
        let declared_now = git.map_or(&earlier.paths, |git| git.paths);
        let dropped = self.dropped(&earlier, declared_now);
        for kept in &dropped.kept {
            if let KeepReason::Owner(manager) = &kept.reason {
                repair.plan.blocked.push(Blocked {
                    path: kept.path.clone(),
                    manager: manager.clone(),
                });
            }
        }

        let mut edits = Edits::default();
        let mut owners = self.owners.clone().unstamped();
        let is_off = self.keep_all == Some(KeepReason::SwitchedOff);
        if is_off {
            owners.drop_note();
        } else if self.is_server_side {
            self.stamp_apply_entry(&mut owners, &earlier, git, &dropped);
        } else {
            owners.treat_appliers_as_active();
            owners.decide_yielded(
                self.live,
                &self.declared_by_argocd(&earlier, git),
                declared_now,
                self.rules.stale_managers,
            );
        }
        let check = DeletionCheck::new(self.live, &owners, declared_now, self.keep_all.clone());
        let wanted = repair_annotation::AnnotationInputs {
            // The sync that an OutOfSync object is waiting for will write its annotation, and needs the old one.
            may_grow: is_synced && !self.is_server_side,
            is_always_replaced: method::is_replaced(self.rules.app, object),
            git,
            earlier: &earlier.paths,
            pruned: &dropped.pruned,
        };
        let mut note = owners.note();
        let text = repair_annotation::renew(&check, &self.note, &wanted, &mut note);
        let is_rewritten = text.as_deref() != object.annotation(names::LAST_APPLIED);
        note.accounts_for_annotation = text.is_some() && (is_rewritten || annotation::is_stamp(object));

        let annotated = repair_annotation::paths(self.live, text.as_deref());
        self.describe(&owners, &annotated, repair);
        let plan = &mut repair.plan;
        let is_changed = !plan.records.is_empty() || !plan.takes_from.is_empty() || !repair.unstamps.is_empty();
        if is_changed {
            let shown = if self.is_server_side {
                owners.stamped_apply_entry()
            } else {
                annotated
            };
            let has_other_owner = |path: &Path| {
                let mut others = owners.iter().filter(|owner| owner.class != OwnerClass::ApplyEntry);
                self.is_server_side && others.any(|owner| owner.stamped_fields().touches(path))
            };
            plan.exposes = dropped
                .pruned
                .into_iter()
                .filter(|path| shown.touches(path) && !has_other_owner(path))
                .collect();
            plan.records
                .retain(|path| !plan.exposes.iter().any(|exposed| path.overlaps(exposed)));
            edits.annotate(object, names::LAST_APPLIED, text);
            edits.managed_fields = owners.managed_fields(&note, object);
        }
        edits
    }

    /// What a sync would prune and keep, if it came now and deleted nothing by itself.
    fn dropped(&self, earlier: &EarlierDeclaration, declared_now: &FieldSet) -> Dropped {
        let check = DeletionCheck::new(self.live, &self.owners, declared_now, self.keep_all.clone());
        let evidence = DropEvidence {
            declared_before: &earlier.paths,
            declared_now,
            earlier_manifest: earlier.manifest.as_ref(),
            manifest_lacks_zero_values: false,
            sent: self.live,
            deletions: &Deletions::default(),
            unstamped_deletions: &Deletions::default(),
        };
        dropped::prune_or_put_back(&evidence, &check, &mut EditedContent::new(self.live.tree.value.clone()))
    }

    /// What counts as declared before. With git's manifest at hand, that leaves out what only stamps recorded, so that
    /// those paths are taken over afresh.
    fn declared_by_argocd(&self, earlier: &EarlierDeclaration, git: Option<GitManifest>) -> FieldSet {
        if git.is_none() {
            return earlier.paths.clone();
        }
        let mut declared = earlier.paths.difference(&self.owners.added_by_stamp);
        declared.remove_all(&self.note.declared_beyond_annotation);
        if earlier.manifest.is_none() {
            declared.merge(&Declared::of_paths(self.owners.apply_entry().clone(), self.live.object));
        }
        declared
    }

    fn stamp_apply_entry(
        &self,
        owners: &mut Owners,
        earlier: &EarlierDeclaration,
        git: Option<GitManifest>,
        dropped: &Dropped,
    ) {
        let declared_now = git.map_or(&earlier.paths, |git| git.paths);
        // A custom resource's map or list that git has dropped whole is left to a prune.
        let can_go = |path: &&Path| !self.live.is_custom(path) || declared_now.touches(&path.parent());
        let is_replaced = method::is_replaced(self.rules.app, self.live.object);
        let exposed = dropped.pruned.iter().filter(can_go).cloned().collect();
        let inputs = StampInputs {
            declared_before: &self.declared_by_argocd(earlier, git),
            declared_now,
            exposed: &exposed,
            exposed_parts: &earlier.paths.along(&exposed),
            coverage: if is_replaced {
                StampCoverage::KeysAndItems
            } else {
                StampCoverage::Everything
            },
            keep_all: self.keep_all.clone(),
            stale_managers: self.rules.stale_managers,
        };
        stamp::stamp_apply_entry(self.live, owners, &inputs);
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
        let record = owners.stamped_apply_entry();
        gained.merge(&Declared::of_paths(record.difference(&entry), object));
        lost.merge(&entry.difference(&record));
        for owner in owners.iter().filter(|owner| owner.class != OwnerClass::ApplyEntry) {
            let Some(before) = self.owners.iter().find(|before| before.is_same_manager(owner)) else {
                continue;
            };
            if !owner.taken.difference(&before.taken).is_empty() {
                repair.plan.takes_from.push(owner.manager.to_owned());
            }
            lost.merge(&before.taken.difference(&owner.taken));
        }
        repair.plan.records = gained.outline();
        repair.unstamps = lost.outline();
    }
}
