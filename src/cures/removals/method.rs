//! How Argo CD is writing. Admission does not show the request's type, so this reads what the write did to the records.

use crate::admission::Write;
use crate::argocd::{Application, apply_record, is_option_on, names};
use crate::fields::{ManagedEntry, Object, Path, Shape, diff};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SyncMethod {
    /// It renewed the last-applied annotation.
    ClientSide,
    /// There is an Apply entry, and no sign of a client-side apply.
    ServerSide,
    /// The dry run of a server-side diff.
    Diff,
    /// An update that names no field manager, in a sync with `Replace=true`.
    Replace,
}

impl SyncMethod {
    /// None for a write that renews no record: a migration, RBAC reconciliation, a status, a client-side self-heal.
    pub fn of(write: &Write, app: &Application, new: &Object) -> Option<Self> {
        let old = write.old();
        let is_dry_run = write.request.is_dry_run();
        match write.request.field_manager() {
            // kubectl's migration gives the annotation to the Apply entry.
            _ if applies_last_applied(new) && is_migration(old, new) => None,
            // Up to 3.3.1, Argo CD's migration is a client-side apply under kubectl's name.
            Some(_) if renews_last_applied(old, new) => {
                if is_dry_run {
                    None
                } else {
                    Some(Self::ClientSide)
                }
            }
            Some(names::SYNC_MANAGER) if apply_record(new).is_some() && !is_update(old, new) => {
                Some(if is_dry_run { Self::Diff } else { Self::ServerSide })
            }
            None if !is_dry_run && syncs_with("Replace", app, old, new) => {
                if is_migration(old, new) || is_controllers_own_update(new) {
                    None
                } else {
                    Some(Self::Replace)
                }
            }
            _ => None,
        }
    }
}

/// The application controller also updates Applications and projects for its own reasons, and names no field manager
/// then either. But they have no status subresource, so a Replace wipes their status.
fn is_controllers_own_update(new: &Object) -> bool {
    let is_argocds = new.is(names::GROUP, "Application") || new.is(names::GROUP, "AppProject");
    is_argocds && new.status_text().is_some_and(|status| !matches!(status, "{}" | "null"))
}

/// Whether the object's annotation sets this option, or else the running sync, or else the app.
fn syncs_with(option: &str, app: &Application, old: Option<&Object>, new: &Object) -> bool {
    let options = app
        .running()
        .map_or(&app.sync_options, |operation| &operation.sync.sync_options);
    old.is_some_and(|old| is_option_on(option, old, &[])) || is_option_on(option, new, options)
}

/// Whether the app's syncs of this object are server-side, so that the Apply entry is the record that counts.
pub(super) fn applies_server_side(app: &Application, object: &Object) -> bool {
    app.has_sync_option("ServerSideApply", object)
}

/// Whether every sync of the app replaces this object.
pub(super) fn is_replaced(app: &Application, object: &Object) -> bool {
    is_option_on("Replace", object, &app.sync_options)
}

/// An Apply entry owns the annotation after a migration, or when git itself has one.
pub(super) fn applies_last_applied(object: &Object) -> bool {
    let annotation = Path::annotation(names::LAST_APPLIED);
    apply_record(object)
        .is_some_and(|entry| entry.fields_text().contains(names::LAST_APPLIED) && entry.fields().contains(&annotation))
}

fn renews_last_applied(old: Option<&Object>, new: &Object) -> bool {
    let manifest = new.annotation(names::LAST_APPLIED);
    manifest.is_some()
        && manifest != old.and_then(|old| old.annotation(names::LAST_APPLIED))
        && !applies_last_applied(new)
}

/// Whether Argo CD's Update entry is new, has grown or has a new time. A server-side apply can only shrink it.
fn is_update(old: Option<&Object>, new: &Object) -> bool {
    let before = old.map_or(&[][..], |old| &old.meta.managed_fields);
    let grew = |entry: &ManagedEntry| match before.iter().find(|old| old.is_same_manager(entry)) {
        Some(old) => old.time != entry.time || !entry.fields().difference(old.fields()).is_empty(),
        None => true,
    };
    new.meta
        .managed_fields
        .iter()
        .any(|entry| entry.manager == names::SYNC_MANAGER && !entry.is_apply() && grew(entry))
}

/// Whether the write changes `managedFields` and no value, as the move from client-side to server-side apply does.
fn is_migration(old: Option<&Object>, new: &Object) -> bool {
    old.is_some_and(|old| {
        old.metadata("managedFields") != new.metadata("managedFields")
            && diff(Some(old), new, &Shape::default()).is_empty()
    })
}
