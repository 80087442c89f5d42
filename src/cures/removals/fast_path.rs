//! Tells the writes that need no removals by names and text alone, so that they cost next to nothing.
//!
//! Most objects have one record and no other owner, and Argo CD removes their fields by itself.
//!
//! The registration's `is_plain_sync` keeps some of these writes from the webhook. A new case here may need one there.

use super::method::SyncMethod;
use super::{annotation, breaker, builtin, forbidden, note, repeated};
use crate::argocd::{self, apply_record, names};
use crate::fields::{ManagedEntry, Object};

pub(super) fn needs_no_help(method: SyncMethod, old: Option<&Object>, new: &Object) -> bool {
    let Some(old) = old else {
        return method == SyncMethod::ClientSide || (method != SyncMethod::Replace && !new.is("", "Secret"));
    };
    let has_note = old.meta.managed_fields.iter().any(note::is_note);
    if new.is("", "Secret") || has_note || old.annotation(breaker::IDLE_SYNCS).is_some() {
        return false;
    }
    if !forbidden::refused_paths(new).is_empty() {
        return false;
    }
    let old_annotation = old.annotation(names::LAST_APPLIED);
    let new_annotation = new.annotation(names::LAST_APPLIED);
    let old_apply_entry = apply_record(old).map(ManagedEntry::fields_text);
    let new_apply_entry = apply_record(new).map(ManagedEntry::fields_text);
    match method {
        SyncMethod::ClientSide => {
            old_apply_entry.is_none()
                && !annotation::is_stamp(old)
                && !drops_alias(old_annotation, new_annotation)
                && !may_repeat_keys(old)
        }
        SyncMethod::ServerSide | SyncMethod::Diff => {
            let entries = new
                .meta
                .managed_fields
                .iter()
                .filter(|entry| entry.subresource != "status");
            old_annotation.is_none()
                && new_annotation.is_none()
                && entries.count() == 1
                && !drops_alias(old_apply_entry, new_apply_entry)
        }
        SyncMethod::Replace => false,
    }
}

/// Whether the text of a record has lost a service account field, which the API server would restore from its alias.
fn drops_alias(old_record: Option<&str>, new_record: Option<&str>) -> bool {
    let count = |text: Option<&str>, alias| text.unwrap_or_default().matches(&format!("{alias}\"")).count();
    old_record != new_record
        && builtin::ALIASES
            .iter()
            .any(|alias| count(old_record, alias) > count(new_record, alias))
}

fn may_repeat_keys(old: &Object) -> bool {
    let has_lists = |text: &str| text.contains("\"ports\"") || text.contains("\"env\"");
    builtin::is_built_in(old)
        && old.annotation(names::LAST_APPLIED).is_some_and(has_lists)
        && argocd::last_applied(old).is_some_and(|manifest| repeated::has_any(&manifest))
}
