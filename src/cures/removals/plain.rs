//! Most objects have one record and no other owner, and Argo CD removes their fields by itself. This tells them by
//! looking at names and text alone, so that their writes cost next to nothing.

use super::method::Method;
use super::{annotation, breaker, builtin, note, repeated};
use crate::argocd::{self, apply_record, names};
use crate::fields::{ManagedEntry, Object};

pub(super) fn needs_no_help(method: Method, old: Option<&Object>, new: &Object) -> bool {
    let Some(old) = old else {
        return method == Method::ClientSide || (method != Method::Replace && !new.is("", "Secret"));
    };
    let has_note = old.meta.managed_fields.iter().any(note::is_note);
    if new.is("", "Secret") || has_note || old.annotation(breaker::IDLE_SYNCS).is_some() {
        return false;
    }
    let manifests = [old, new].map(|object| object.annotation(names::LAST_APPLIED));
    let records = [old, new].map(|object| apply_record(object).map(ManagedEntry::fields_text));
    match method {
        Method::ClientSide => {
            records[0].is_none() && !annotation::is_stamp(old) && !drops_alias(manifests) && !may_repeat_keys(old)
        }
        Method::ServerSide | Method::Diff => {
            let entries = new
                .meta
                .managed_fields
                .iter()
                .filter(|entry| entry.subresource != "status");
            manifests == [None, None] && entries.count() == 1 && !drops_alias(records)
        }
        Method::Replace => false,
    }
}

fn drops_alias([was, now]: [Option<&str>; 2]) -> bool {
    let count = |text: Option<&str>, alias| text.unwrap_or_default().matches(&format!("{alias}\"")).count();
    was != now
        && builtin::ALIASES
            .iter()
            .any(|alias| count(was, alias) > count(now, alias))
}

fn may_repeat_keys(old: &Object) -> bool {
    let has_lists = |text: &str| text.contains("\"ports\"") || text.contains("\"env\"");
    builtin::is_built_in(old)
        && old.annotation(names::LAST_APPLIED).is_some_and(has_lists)
        && argocd::last_applied(old).is_some_and(|manifest| repeated::has_any(&manifest))
}
