//! Tells a person's rollback from other syncs. No field of the operation says that it is one.

use serde_json::Value;

use crate::admission::Write;
use crate::argocd::{Application, Operation};
use crate::fields::{Object, Path};

/// What RollingSync calls itself in the operations that it starts.
const ROLLING_SYNC_USER: &str = "applicationset-controller";

pub(super) enum PersonsSync {
    /// To revisions, or to parameters, that were deployed before.
    Back { by: String, to: Vec<String> },
    /// Of the whole app, to what git has.
    Forward,
}

fn history<'o>(app: &'o Object) -> &'o [Value] {
    let history = app.get(&Path::of(["status", "history"]));
    history.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Of an operation's `sync`, or of an entry of the history.
fn revisions(record: &Value) -> Vec<&str> {
    let many = record
        .get("revisions")
        .and_then(Value::as_array)
        .filter(|many| !many.is_empty());
    let all = many
        .into_iter()
        .flatten()
        .chain(record.get("revision").filter(|_| many.is_none()));
    all.filter_map(Value::as_str).collect()
}

/// None unless this write is a person's, and starts a sync from git.
pub(super) fn persons_sync(write: &Write, app: &Application) -> Option<PersonsSync> {
    let (old, new) = write.old().zip(write.request.object.as_ref())?;
    let sent = new
        .field("operation")
        .filter(|sent| old.field("operation") != Some(sent))?;
    let operation: Operation = serde::Deserialize::deserialize(sent).ok()?;
    if !write.is_by_person() || operation.sync.dry_run || operation.sync.is_local() {
        return None;
    }
    let sync = sent.get("sync")?;
    let to = operation.sync.revisions();
    let field = if app.multi_source { "sources" } else { "source" };
    let has_other_source = sync
        .get(field)
        .is_some_and(|source| Some(source) != new.get(&Path::of(["spec", field])));
    let was_deployed = history(old).iter().any(|entry| revisions(entry) == to);
    if was_deployed && !to.is_empty() && (to != app.revisions || has_other_source) {
        // Only `argocd-server` has checked the name.
        let named = Some(operation.started_by()).filter(|name| !name.is_empty() && write.is_through_argocd_server());
        return Some(PersonsSync::Back {
            by: named.unwrap_or(write.username()).to_owned(),
            to: to.to_vec(),
        });
    }
    // A revision that Argo CD has not seen may be earlier or later. If it is later, git has moved.
    let is_forward = (to.is_empty() || to == app.revisions) && sync.get("resources").is_none();
    Some(PersonsSync::Forward).filter(|_| is_forward)
}

/// Such an app has auto-sync off, and is synced all the same.
pub(super) fn is_under_rolling_sync(app: &Object) -> bool {
    let last = app.get(&Path::of(["status", "operationState", "operation"]));
    let mut records = history(app).iter().chain(last);
    records.any(|record| {
        record
            .pointer("/initiatedBy/username")
            .is_some_and(|name| name == ROLLING_SYNC_USER)
    })
}
