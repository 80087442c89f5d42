//! What to do to one of Argo CD's writes: test what git dropped, take the old stamps back, and stamp afresh.

use serde_json::Value;

use super::check::{Check, Keep, Sent};
use super::content::Content;
use super::dropped::{self, Comparison};
use super::live::{Live, is_too_large};
use super::method::{self, Method};
use super::native::Deletions;
use super::note::StampNote;
use super::owners::{OwnerClass, Owners, Staleness};
use super::records::Earlier;
use super::report::Report;
use super::stampable::Reach;
use super::{Edits, Rules, annotation, breaker, builtin, repeated, replace, stamp, unnoted};
use crate::argocd::{Declared, apply_record, names};
use crate::fields::{FieldSet, Object, Path, Shape};

pub(super) struct Sync<'s> {
    pub rules: &'s Rules<'s>,
    pub method: Method,
    /// An empty object, if the write creates one.
    pub old: &'s Object<'s>,
    pub new: &'s Object<'s>,
}

/// The object as the write found it.
struct Found<'f> {
    live: &'f Live<'f>,
    note: StampNote,
    owners: Owners<'f>,
    earlier: Earlier,
}

impl Sync<'_> {
    /// None if the object is too large, or its `managedFields` cannot be read. With a reason to `keep_all`, it only
    /// takes stamps back.
    pub fn edits(&self, keep_all: Option<Keep>, report: &mut Report) -> Option<Edits> {
        let shape = Shape::of([self.old, self.new]);
        let old_content = self.old.content();
        let new_content = self.new.content();
        if is_too_large(self.old, &old_content, &shape) || is_too_large(self.new, &new_content, &shape) {
            return None;
        }
        let old = Live::new(self.old, &old_content, &shape, self.rules);
        let sent = Live::new(self.new, &new_content, &shape, self.rules);
        let keep_all = keep_all.or_else(|| self.rules.reason_to_keep_all(&sent));

        let note = self.note(&old, keep_all.as_ref());
        let staleness = Staleness::new(self.rules.stale_managers, self.old, &note, !self.is_client_side());
        let owners = Owners::read(&old, &note, staleness)?;
        let earlier = Earlier::of(&old, &note, &owners, self.is_client_side());
        let found = Found {
            live: &old,
            note,
            owners,
            earlier,
        };
        let now = self.declared_now(&sent)?;

        let mut content = Content::new(new_content.clone());
        if self.method == Method::Replace {
            self.settle_replace(&found, &sent, keep_all.clone(), &mut content, report);
        } else {
            self.settle_apply(&found, &sent, &now, keep_all.clone(), &mut content, report);
        }
        let mut edits = Edits::of(&content);
        // A diff's result is thrown away, and Argo CD reads its owners to tell its own changes from a webhook's.
        if self.method == Method::Diff {
            return Some(edits);
        }

        let result = Live::new(self.new, &content.value, &shape, self.rules);
        let mut owners = self.owners_after(&found, &result, &content, staleness)?;
        let note = self.stamp(&found, &result, &now, keep_all, &mut owners, &mut edits);
        report.stamped(self.method, &found.note, &note);
        edits.renews_stamp = note.wrote_annotation || !note.applied.is_empty();
        edits.managed_fields = owners.managed_fields(&note, self.new);
        Some(edits)
    }

    /// Whether the last-applied annotation is the record that counts. A diff must show only what the sync will remove.
    fn is_client_side(&self) -> bool {
        match self.method {
            Method::ClientSide => true,
            Method::ServerSide => false,
            Method::Diff | Method::Replace => !method::applies_server_side(self.rules.app, self.new),
        }
    }

    fn note(&self, old: &Live, keep_all: Option<&Keep>) -> StampNote {
        let mut note = annotation::current_note(self.old);
        if note.covers_apply_entry || self.is_client_side() {
            return note;
        }
        if self.method == Method::Replace {
            unnoted::add_replaced(&mut note, old, self.rules);
            return note;
        }
        unnoted::add_installers(&mut note, old, self.rules);
        let applies = |map| apply_record(self.new).is_some_and(|record| record.fields().touches(&Path::of([map])));
        // With removals off no Secret gets a note, so one that loses all its keys is most likely not stamped at all.
        if !applies("data") && (applies("stringData") || keep_all != Some(&Keep::SwitchedOff)) {
            unnoted::add_secret_keys(&mut note, old);
        }
        note
    }

    fn declared_now(&self, sent: &Live) -> Option<FieldSet> {
        match self.method {
            Method::ClientSide => Some(Declared::of_manifest(&last_applied(self.new)?, self.new)),
            Method::ServerSide | Method::Diff => Declared::of(self.new).applied,
            Method::Replace => Some(replace::declared(sent)),
        }
    }

    /// What the write deletes, and what it would if no stamp had been made.
    fn deletions(&self, found: &Found) -> [Deletions; 2] {
        if self.method == Method::ClientSide {
            let paths = |manifest: Option<Value>| FieldSet::of_value(&manifest.unwrap_or_default(), found.live.shape);
            let manifest = paths(last_applied(self.new));
            let own = if annotation::is_stamp(self.old) {
                annotation::unstamped(self.old, &found.note)
            } else {
                last_applied(self.old)
            };
            return [last_applied(self.old), own].map(|record| Deletions::client_side(paths(record), &manifest));
        }
        let manifest = apply_record(self.new)
            .map(|record| record.fields().clone())
            .unwrap_or_default();
        [&found.owners, &found.owners.clone().unstamped()].map(|owners| Deletions::server_side(owners, &manifest))
    }

    fn settle_apply(
        &self,
        found: &Found,
        sent: &Live,
        now: &FieldSet,
        mut keep_all: Option<Keep>,
        content: &mut Content,
        report: &mut Report,
    ) {
        let retries = breaker::retries(self.rules.app);
        if method::applies_last_applied(self.old) {
            // After a migration the Apply entry also holds defaults, and whatever a person applied.
            keep_all = Some(Keep::NoEvidence);
        } else if retries >= breaker::MAX_RETRIES && self.method != Method::Diff {
            keep_all = keep_all.or(Some(Keep::Retries(retries)));
        }
        let may_edit = keep_all.is_none();
        let [deletions, unstamped_deletions] = &self.deletions(found);
        let check = Check::new(found.live, &found.owners, now, keep_all).during(Sent { live: sent, deletions });
        let comparison = Comparison {
            was: &found.earlier.paths,
            now,
            manifest: found.earlier.manifest.as_ref(),
            is_normalized: self.method == Method::Diff,
            sent,
            deletions,
            unstamped_deletions,
        };
        let dropped = dropped::settle(&comparison, &check, content);
        report.pruned(&dropped.pruned, found.earlier.name());
        report.kept(&dropped.kept);

        let was = found.earlier.manifest.as_ref().filter(|was| repeated::has_any(was));
        if let (Method::ClientSide, Some(was), Some(now)) = (self.method, was, last_applied(self.new))
            && may_edit
            && builtin::is_built_in(self.new)
        {
            for (path, list) in repeated::mended(sent, self.old, was, &now) {
                report.mended(&path, &list);
                content.set(&path, list);
            }
        }
    }

    fn settle_replace(
        &self,
        found: &Found,
        sent: &Live,
        keep_all: Option<Keep>,
        content: &mut Content,
        report: &mut Report,
    ) {
        // What is put back may be why the API server refuses the Replace.
        if breaker::retries(self.rules.app) >= breaker::MAX_RETRIES {
            return;
        }
        let mut stamped = found.note.last_applied.clone();
        stamped.merge(&found.owners.added);
        found.owners.iter().for_each(|owner| stamped.merge(&owner.taken));
        let check = Check::new(found.live, &found.owners, &found.live.tree.fields(), keep_all);
        if method::is_replaced(self.rules.app, self.new) && replace::is_caused_by_stamp(&stamped, &check, sent) {
            report.kept(&replace::put_back(&stamped, &check, sent, content));
        }
    }

    /// The owners after the write and its edits, with no stamps.
    fn owners_after<'a>(
        &self,
        found: &Found<'a>,
        result: &Live<'a>,
        content: &Content,
        staleness: Staleness,
    ) -> Option<Owners<'a>> {
        // A server-side apply has made its entry anew. Any other write has left the stamp in it.
        let applied = if self.method == Method::ServerSide {
            FieldSet::EMPTY
        } else {
            found.owners.added.clone()
        };
        let mut owners = Owners::read(
            result,
            &StampNote {
                applied,
                ..StampNote::default()
            },
            staleness,
        )?;
        let is_unchanged = |path: &Path| match (found.live.tree.at(path), result.tree.at(path)) {
            (Some(old), Some(new)) => old.value == new.value || (!old.is_leaf() && !result.is_atomic(path)),
            _ => false,
        };
        owners.carry_over(&found.owners, &content.restored, is_unchanged);
        owners.forget(&content.removed, result);
        Some(owners.unstamped())
    }

    fn stamp(
        &self,
        found: &Found,
        result: &Live,
        now: &FieldSet,
        keep_all: Option<Keep>,
        owners: &mut Owners,
        edits: &mut Edits,
    ) -> StampNote {
        if self.method == Method::ServerSide {
            self.unstamp_annotation(found, owners, edits);
        }
        let is_off = keep_all == Some(Keep::SwitchedOff);
        if is_off || (self.is_client_side() && owners.record().is_empty()) {
            owners.drop_note();
        }
        if is_off || self.method == Method::ClientSide {
            return owners.note();
        }
        if self.is_client_side() {
            owners.distrust_appliers();
            let check = Check::new(result, owners, now, keep_all);
            return self.stamp_annotation(&check, now, edits);
        }
        let reach = if self.method == Method::Replace {
            Reach::KeysAndItems
        } else {
            Reach::Everything
        };
        stamp::apply_entry(
            result,
            owners,
            &stamp::Request {
                was: &found.earlier.paths,
                now,
                exposed: &FieldSet::EMPTY,
                exposed_parts: &FieldSet::EMPTY,
                reach,
                keep_all,
                listed: self.rules.stale_managers,
            },
        );
        owners.note()
    }

    /// A server-side sync needs no annotation. kubectl's migration removes Argo CD's own, but would never see a stamp.
    fn unstamp_annotation(&self, found: &Found, owners: &mut Owners, edits: &mut Edits) {
        if !annotation::is_stamp(self.new) || method::applies_last_applied(self.new) {
            return;
        }
        let path = Path::annotation(names::LAST_APPLIED);
        let own = annotation::unstamped(self.old, &found.note);
        owners.iter_mut().for_each(|owner| owner.fields.remove(&path));
        let writer = owners
            .iter_mut()
            .find(|it| it.class == OwnerClass::ArgoCd && it.manager == names::SYNC_MANAGER);
        let text = writer.zip(own).map(|(writer, manifest)| {
            writer.fields.insert(&path);
            manifest.to_string()
        });
        edits.annotate(self.new, names::LAST_APPLIED, text);
    }

    /// A Replace leaves no record. The note gets its keys and items, and the annotation those that are safe there.
    fn stamp_annotation(&self, check: &Check, now: &FieldSet, edits: &mut Edits) -> StampNote {
        let live = check.live;
        let declared = annotation::passing(check, now, Reach::KeysAndItems);
        let is_always_replaced = method::is_replaced(self.rules.app, self.new);
        let named = declared.filtered(|path| is_always_replaced || annotation::is_safe_key(live, path));
        let text = annotation::naming(live, &named, None).and_then(|manifest| annotation::text(self.new, &manifest));
        if text.is_none() || declared.is_empty() || self.new.annotation(names::LAST_APPLIED).is_some() {
            return check.owners.note();
        }
        edits.annotate(self.new, names::LAST_APPLIED, text);
        StampNote {
            covers_annotation: true,
            last_applied: declared,
            wrote_annotation: true,
            ..check.owners.note()
        }
    }
}

/// The last-applied annotation, whoever wrote it. kubectl does not ask.
fn last_applied(object: &Object) -> Option<Value> {
    serde_json::from_str(object.annotation(names::LAST_APPLIED)?).ok()
}
