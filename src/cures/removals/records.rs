//! The evidence: what an object's two records and its stamp note say that the app declared.

use serde_json::Value;

use super::live::Live;
use super::note::StampNote;
use super::owners::Owners;
use crate::argocd::{self, Declared};
use crate::fields::FieldSet;

pub(super) struct Earlier {
    pub paths: FieldSet,
    /// The last-applied annotation, if that is the record.
    pub manifest: Option<Value>,
}

impl Earlier {
    /// A record is compared with its own earlier self, and with the other record only when it first appears. A stamp
    /// is never older than either.
    pub fn of(live: &Live, note: &StampNote, owners: &Owners, is_client_side: bool) -> Self {
        let object = live.object;
        let Declared { last_applied, applied } = Declared::of(object);
        // Once `managedFields` are cleared, only the tracking mark in it tells Argo CD's annotation from a person's.
        let has_mark = |paths: &FieldSet| paths.paths().iter().any(|path| live.protected.is_mark(path));
        let last_applied = last_applied.filter(|paths| !object.meta.managed_fields.is_empty() || has_mark(paths));
        let has_own_annotation = last_applied.is_some() && !note.wrote_annotation;
        let has_own_entry = !owners.record().is_empty();
        let is_annotation = if is_client_side {
            has_own_annotation || !has_own_entry
        } else {
            !has_own_entry
        };
        let mut earlier = if is_annotation {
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
        earlier.paths.merge(&note.last_applied);
        earlier.paths.merge(&owners.added);
        earlier
    }

    pub fn name(&self) -> &'static str {
        if self.manifest.is_some() {
            "Argo CD's last-applied annotation"
        } else {
            "Argo CD's Apply entry in managedFields"
        }
    }
}
