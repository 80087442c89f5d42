//! The evidence: what an object's two records and its stamp note say that the app declared.

use serde_json::Value;

use super::note::StampNote;
use super::owners::Owners;
use super::view::ObjectView;
use crate::argocd::{self, Declared};
use crate::fields::FieldSet;

/// What the app declared before this write.
pub(super) struct EarlierDeclaration {
    pub paths: FieldSet,
    /// The last-applied annotation, if that is the record.
    pub manifest: Option<Value>,
}

impl EarlierDeclaration {
    /// Reads the record that this kind of sync keeps: the annotation if `annotation_is_the_record`, or else the Apply entry. The
    /// other record may be out of date, so it is read only if that one is missing, as after a change of sync options.
    /// What stamps have added counts either way, since each sync renews them.
    pub fn of(view: &ObjectView, note: &StampNote, owners: &Owners, annotation_is_the_record: bool) -> Self {
        let object = view.object;
        let Declared { last_applied, applied } = Declared::of(object);
        // Once `managedFields` are cleared, only the tracking mark in it tells Argo CD's annotation from a person's.
        let has_mark = |paths: &FieldSet| paths.paths().iter().any(|path| view.protected.is_mark(path));
        let last_applied = last_applied.filter(|paths| !object.meta.managed_fields.is_empty() || has_mark(paths));
        let has_own_annotation = last_applied.is_some() && !note.wrote_annotation;
        let has_own_entry = !owners.apply_entry().is_empty();
        let reads_annotation = if annotation_is_the_record {
            has_own_annotation || !has_own_entry
        } else {
            !has_own_entry
        };
        let mut earlier = if reads_annotation {
            Self {
                paths: last_applied.unwrap_or_default(),
                manifest: argocd::last_applied(object),
            }
        } else {
            Self {
                paths: applied.unwrap_or_default(),
                manifest: None,
            }
        };
        earlier.paths.merge(&note.declared_beyond_annotation);
        earlier.paths.merge(&owners.added_by_stamp);
        earlier
    }

    /// For the ledger.
    pub fn record_name(&self) -> &'static str {
        if self.manifest.is_some() {
            "Argo CD's last-applied annotation"
        } else {
            "Argo CD's Apply entry in managedFields"
        }
    }
}
