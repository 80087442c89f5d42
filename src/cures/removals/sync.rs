//! What to do to one of Argo CD's writes: test what git dropped, take the old stamps back, and stamp afresh.

use serde_json::Value;

use super::check::{self, DeletionCheck, KeepReason, SentWrite};
use super::content::EditedContent;
use super::deletions::Deletions;
use super::dropped::{self, DropEvidence};
use super::edits::Edits;
use super::method::{self, SyncMethod};
use super::note::StampNote;
use super::owner::OwnerClass;
use super::owners::Owners;
use super::records::EarlierDeclaration;
use super::report::LedgerReport;
use super::rules::RemovalRules;
use super::staleness::Staleness;
use super::stamp::{StampInputs, stamp_apply_entry};
use super::stampable::StampCoverage;
use super::string_data::{data_path, string_data_path};
use super::view::{ObjectView, is_too_large};
use super::{annotation, breaker, builtin, forbidden, repeated, replace, unnoted};
use crate::argocd::{Declared, apply_record, names};
use crate::fields::{FieldSet, Object, Path, Shape};

/// One write of a sync, or the dry run of a server-side diff.
pub(super) struct SyncWrite<'s> {
    pub rules: &'s RemovalRules<'s>,
    pub method: SyncMethod,
    /// An empty object, if the write creates one.
    pub old: &'s Object<'s>,
    pub new: &'s Object<'s>,
}

/// The object before the write, and what its records say.
struct OldObject<'f> {
    view: &'f ObjectView<'f>,
    note: StampNote,
    owners: Owners<'f>,
    earlier: EarlierDeclaration,
}

/// What an apply deletes by itself.
struct ApplyDeletions {
    actual: Deletions,
    without_stamps: Deletions,
}

impl SyncWrite<'_> {
    /// None if the object is too large, or its `managedFields` cannot be read. With a reason to `keep_all`, it prunes
    /// nothing and stamps no value: it only undoes what earlier stamps did.
    pub fn edits(&self, keep_all: Option<KeepReason>, report: &mut LedgerReport) -> Option<Edits> {
        let shape = Shape::of([self.old, self.new]);
        let old_content = self.old.content();
        let new_content = self.new.content();
        if is_too_large(self.old, &old_content, &shape) || is_too_large(self.new, &new_content, &shape) {
            return None;
        }
        let old = ObjectView::new(self.old, &old_content, &shape, self.rules);
        let sent = ObjectView::new(self.new, &new_content, &shape, self.rules);
        let keep_all = keep_all.or_else(|| check::reason_to_keep_all(self.rules, &sent));

        // 1. Read the records as they would be without stamps.
        let note = self.old_note(&old, keep_all.as_ref());
        let staleness = Staleness::new(
            self.rules.stale_managers,
            self.old,
            &note,
            !self.annotation_is_the_record(),
        );
        let owners = Owners::read(&old, &note, staleness)?;
        let earlier = EarlierDeclaration::of(&old, &note, &owners, self.annotation_is_the_record());
        let before = OldObject {
            view: &old,
            note,
            owners,
            earlier,
        };
        let declared_now = self.declared_now(&sent)?;

        // 2. Prune, and put back.
        let mut content = EditedContent::new(new_content.clone());
        if self.method == SyncMethod::Replace {
            self.restore_replace(&before, &sent, keep_all.clone(), &mut content, report);
        } else {
            self.prune_apply(&before, &sent, &declared_now, keep_all.clone(), &mut content, report);
            if !matches!(keep_all, Some(KeepReason::SwitchedOff | KeepReason::UnreadableRule)) {
                self.prune_forbidden(&old, &sent, &declared_now, &mut content, report);
            }
        }
        let mut edits = Edits::of(&content);
        // A diff's result is thrown away, and Argo CD reads its owners to tell its own changes from a webhook's.
        if self.method == SyncMethod::Diff {
            return Some(edits);
        }

        // 3. Take every stamp back.
        let result = ObjectView::new(self.new, &content.value, &shape, self.rules);
        let mut owners = self.unstamped_owners_after(&before, &result, &content, staleness)?;

        // 4. Stamp afresh.
        let note = self.stamp(&before, &result, &declared_now, keep_all, &mut owners, &mut edits);
        report.stamped(self.method, &before.note, &note);
        edits.stamp_adds_to_a_record = note.adds_to_a_record();
        edits.managed_fields = owners.managed_fields(&note, self.new);
        Some(edits)
    }

    /// Whether the last-applied annotation is the record that counts. A diff must show only what the sync will remove.
    fn annotation_is_the_record(&self) -> bool {
        match self.method {
            SyncMethod::ClientSide => true,
            SyncMethod::ServerSide => false,
            SyncMethod::Diff | SyncMethod::Replace => !method::applies_server_side(self.rules.app, self.new),
        }
    }

    /// The note of the old object. For the stamps of release 0.1.0, which wrote none, it is inferred.
    fn old_note(&self, old: &ObjectView, keep_all: Option<&KeepReason>) -> StampNote {
        let mut note = annotation::current_note(self.old);
        if note.accounts_for_apply_entry || self.annotation_is_the_record() {
            return note;
        }
        if self.method == SyncMethod::Replace {
            unnoted::add_replaced(&mut note, old, self.rules);
            return note;
        }
        unnoted::add_installers(&mut note, old, self.rules);
        let applies = |map: Path| apply_record(self.new).is_some_and(|record| record.fields().touches(&map));
        // With removals off no Secret gets a note, so one that loses all its keys is most likely not stamped at all.
        if !applies(data_path()) && (applies(string_data_path()) || keep_all != Some(&KeepReason::SwitchedOff)) {
            unnoted::add_secret_keys(&mut note, old);
        }
        note
    }

    /// What the manifest of this write declares. A write shows its manifest only through the record that it renews.
    fn declared_now(&self, sent: &ObjectView) -> Option<FieldSet> {
        match self.method {
            SyncMethod::ClientSide => Some(Declared::of_manifest(&last_applied(self.new)?, self.new)),
            SyncMethod::ServerSide | SyncMethod::Diff => Declared::of(self.new).applied,
            SyncMethod::Replace => Some(replace::declared(sent)),
        }
    }

    fn deletions(&self, before: &OldObject) -> ApplyDeletions {
        if self.method == SyncMethod::ClientSide {
            let paths = |manifest: Option<Value>| FieldSet::of_value(&manifest.unwrap_or_default(), before.view.shape);
            let manifest = paths(last_applied(self.new));
            let unstamped = if annotation::is_stamp(self.old) {
                annotation::unstamped(self.old, &before.note)
            } else {
                last_applied(self.old)
            };
            return ApplyDeletions {
                actual: Deletions::client_side(paths(last_applied(self.old)), &manifest),
                without_stamps: Deletions::client_side(paths(unstamped), &manifest),
            };
        }
        let manifest = apply_record(self.new)
            .map(|record| record.fields().clone())
            .unwrap_or_default();
        ApplyDeletions {
            actual: Deletions::server_side(&before.owners, &manifest),
            without_stamps: Deletions::server_side(&before.owners.clone().unstamped(), &manifest),
        }
    }

    /// Step 2 for an apply or a diff.
    fn prune_apply(
        &self,
        before: &OldObject,
        sent: &ObjectView,
        declared_now: &FieldSet,
        mut keep_all: Option<KeepReason>,
        content: &mut EditedContent,
        report: &mut LedgerReport,
    ) {
        let retries = breaker::retries(self.rules.app);
        if method::applies_last_applied(self.old) {
            // After a migration the Apply entry also holds defaults, and whatever a person applied.
            keep_all = Some(KeepReason::NoEvidence);
        } else if retries >= breaker::MAX_RETRIES && self.method != SyncMethod::Diff {
            keep_all = keep_all.or(Some(KeepReason::Retries(retries)));
        }
        let may_edit = keep_all.is_none();
        let deletions = self.deletions(before);
        let check = DeletionCheck::new(before.view, &before.owners, declared_now, keep_all).during(SentWrite {
            view: sent,
            deletions: &deletions.actual,
        });
        let evidence = DropEvidence {
            declared_before: &before.earlier.paths,
            declared_now,
            earlier_manifest: before.earlier.manifest.as_ref(),
            manifest_lacks_zero_values: self.method == SyncMethod::Diff,
            sent,
            deletions: &deletions.actual,
            unstamped_deletions: &deletions.without_stamps,
        };
        let dropped = dropped::prune_or_put_back(&evidence, &check, content);
        report.pruned(&dropped.pruned, before.earlier.record_name());
        report.kept(&dropped.kept);

        if self.method == SyncMethod::ClientSide
            && may_edit
            && builtin::is_built_in(self.new)
            && let Some(earlier_manifest) = &before.earlier.manifest
            && repeated::has_any(earlier_manifest)
            && let Some(manifest) = last_applied(self.new)
        {
            for (path, list) in repeated::mended(sent, self.old, earlier_manifest, &manifest) {
                report.mended(&path, &list);
                content.set(&path, list);
            }
        }
    }

    /// Without this the write is refused, so it goes on however often the sync has failed.
    fn prune_forbidden(
        &self,
        old: &ObjectView,
        sent: &ObjectView,
        declared_now: &FieldSet,
        content: &mut EditedContent,
        report: &mut LedgerReport,
    ) {
        for path in forbidden::refused_paths(self.new) {
            if path.get(&content.value).is_some() && forbidden::is_leftover_default(&path, old, sent, declared_now) {
                report.pruned_default(&path);
                content.remove(&path);
            }
        }
    }

    /// Step 2 for a Replace, which leaves nothing to prune.
    fn restore_replace(
        &self,
        before: &OldObject,
        sent: &ObjectView,
        keep_all: Option<KeepReason>,
        content: &mut EditedContent,
        report: &mut LedgerReport,
    ) {
        // The sync keeps failing, perhaps because the API server refuses what was put back.
        if breaker::retries(self.rules.app) >= breaker::MAX_RETRIES {
            return;
        }
        let mut stamped = before.note.declared_beyond_annotation.clone();
        stamped.merge(&before.owners.added_by_stamp);
        before.owners.iter().for_each(|owner| stamped.merge(&owner.taken));
        let check = DeletionCheck::new(before.view, &before.owners, &before.view.tree.fields(), keep_all);
        if method::is_replaced(self.rules.app, self.new) && replace::is_caused_by_stamp(&stamped, &check, sent) {
            report.kept(&replace::put_back(&stamped, &check, sent, content));
        }
    }

    /// The owners after the write and its edits, with no stamps.
    fn unstamped_owners_after<'a>(
        &self,
        before: &OldObject<'a>,
        result: &ObjectView<'a>,
        content: &EditedContent,
        staleness: Staleness,
    ) -> Option<Owners<'a>> {
        // A server-side apply has made its entry anew. Any other write has left the stamp in it.
        let applied = if self.method == SyncMethod::ServerSide {
            FieldSet::EMPTY
        } else {
            before.owners.added_by_stamp.clone()
        };
        let note = StampNote {
            added_to_apply_entry: applied,
            ..StampNote::default()
        };
        let mut owners = Owners::read(result, &note, staleness)?;
        let is_unchanged = |path: &Path| match (before.view.tree.at(path), result.tree.at(path)) {
            (Some(old), Some(new)) => old.value == new.value || (!old.is_leaf() && !result.is_atomic(path)),
            _ => false,
        };
        owners.carry_over(&before.owners, &content.restored, is_unchanged);
        owners.disown_removed(&content.removed, result);
        Some(owners.unstamped())
    }

    /// Stamps `owners`, or the annotation in `edits`. Returns the new note.
    fn stamp(
        &self,
        before: &OldObject,
        result: &ObjectView,
        declared_now: &FieldSet,
        keep_all: Option<KeepReason>,
        owners: &mut Owners,
        edits: &mut Edits,
    ) -> StampNote {
        if self.method == SyncMethod::ServerSide {
            self.unstamp_annotation(before, owners, edits);
        }
        let is_off = keep_all == Some(KeepReason::SwitchedOff);
        if is_off || (self.annotation_is_the_record() && owners.apply_entry().is_empty()) {
            owners.drop_note();
        }
        if is_off || self.method == SyncMethod::ClientSide {
            return owners.note();
        }
        // What is left is a Replace or a server-side apply, and only a Replace can be in a client-side app.
        if self.annotation_is_the_record() {
            owners.treat_appliers_as_active();
            let check = DeletionCheck::new(result, owners, declared_now, keep_all);
            return self.stamp_annotation(&check, declared_now, edits);
        }
        let coverage = if self.method == SyncMethod::Replace {
            StampCoverage::KeysAndItems
        } else {
            StampCoverage::Everything
        };
        let inputs = StampInputs {
            declared_before: &before.earlier.paths,
            declared_now,
            exposed: &FieldSet::EMPTY,
            exposed_parts: &FieldSet::EMPTY,
            coverage,
            keep_all,
            stale_managers: self.rules.stale_managers,
        };
        stamp_apply_entry(result, owners, &inputs);
        owners.note()
    }

    /// Takes the stamp out of the annotation once an object is synced server-side. kubectl's migration removes only an
    /// annotation that Argo CD owns, so this gives Argo CD's Update entry its own text back. If either is missing, it
    /// removes the annotation.
    fn unstamp_annotation(&self, before: &OldObject, owners: &mut Owners, edits: &mut Edits) {
        if !annotation::is_stamp(self.new) || method::applies_last_applied(self.new) {
            return;
        }
        let path = Path::annotation(names::LAST_APPLIED);
        let own = annotation::unstamped(self.old, &before.note);
        owners.iter_mut().for_each(|owner| owner.fields.remove(&path));
        let writer = owners
            .iter_mut()
            .find(|owner| owner.class == OwnerClass::OtherArgoCd && owner.manager == names::SYNC_MANAGER);
        let mut text = None;
        if let Some(writer) = writer
            && let Some(manifest) = own
        {
            writer.fields.insert(&path);
            text = Some(manifest.to_string());
        }
        edits.annotate(self.new, names::LAST_APPLIED, text);
    }

    /// Writes an annotation after a Replace, which leaves no record. The note lists the map keys and list items that
    /// pass the test, and the annotation names those of them that are safe there.
    fn stamp_annotation(&self, check: &DeletionCheck, declared_now: &FieldSet, edits: &mut Edits) -> StampNote {
        let view = check.view;
        let declared = annotation::passing_paths(check, declared_now, StampCoverage::KeysAndItems);
        let is_always_replaced = method::is_replaced(self.rules.app, self.new);
        let named = declared.filtered(|path| is_always_replaced || annotation::fits_under_string_data(view, path));
        let text =
            annotation::manifest_naming(view, &named, None).and_then(|manifest| annotation::text(self.new, &manifest));
        if text.is_none() || declared.is_empty() || self.new.annotation(names::LAST_APPLIED).is_some() {
            return check.owners.note();
        }
        edits.annotate(self.new, names::LAST_APPLIED, text);
        StampNote {
            accounts_for_annotation: true,
            declared_beyond_annotation: declared,
            wrote_annotation: true,
            ..check.owners.note()
        }
    }
}

/// The last-applied annotation, whoever wrote it, since a client-side apply goes by it either way.
fn last_applied(object: &Object) -> Option<Value> {
    serde_json::from_str(object.annotation(names::LAST_APPLIED)?).ok()
}
