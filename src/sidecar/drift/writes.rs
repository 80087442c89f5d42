//! Takes each settled write into its object's drift.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::argocd::{AppId, Snapshot};
use crate::drift::DriftRecord;
use crate::entry::{Outcome, RawEntry};
use crate::ledger::{self, DriftUpdate, in_time};
use crate::runtime::Context;

/// Each batch costs a commit, so a stream of writes gets this long to make a larger one.
const PAUSE_BETWEEN_BATCHES: Duration = Duration::from_millis(50);
/// This process does the settling and says so, except while two leaders overlap.
const POLL: Duration = Duration::from_secs(30);
/// A batch ends early once its objects' values take this much memory.
const MAX_VALUE_BYTES: usize = 8 << 20;

pub(super) async fn run(context: &Context, needs_sweep: &AtomicBool) -> ledger::Result<()> {
    loop {
        let settled = context.ledger.next_settlement();
        if in_time(take_batch(context, needs_sweep)).await? {
            tokio::time::sleep(PAUSE_BETWEEN_BATCHES).await;
        } else {
            drop(tokio::time::timeout(POLL, settled).await);
        }
    }
}

/// False if there was none.
async fn take_batch(context: &Context, needs_sweep: &AtomicBool) -> ledger::Result<bool> {
    let Context { ledger, config, .. } = context;
    let cursor = ledger.drift_cursor(&config.cluster).await?;
    let Some(batch) = ledger.drift_batch(&config.cluster, cursor).await? else {
        return Ok(false);
    };
    let mut end = batch.end;
    let mut is_unsure = batch.has_gap;
    let mut updates = BTreeMap::new();
    let mut value_bytes = 0;
    for (entry, record) in batch.writes {
        let update = match updates.entry(entry.object.clone()) {
            Slot::Occupied(known) => known.into_mut(),
            Slot::Vacant(slot) => {
                let object = ledger.drifted_object(&config.cluster, &entry.object).await?;
                value_bytes += object.drift.value_bytes();
                slot.insert(DriftUpdate {
                    object,
                    ended: Vec::new(),
                })
            }
        };
        is_unsure |= !take_write(update, &entry, record, &context.snapshot.read());
        value_bytes += entry.parsed_bytes();
        if value_bytes > MAX_VALUE_BYTES {
            end = entry.seq.unwrap_or(end);
            break;
        }
    }
    let mut updates: Vec<_> = updates.into_values().collect();
    updates.retain(|update| update.object.needs_row() || !update.ended.is_empty());
    // After a conflict the cursor stays, and the next batch is the same one.
    if ledger
        .save_drift_of_writes(&config.cluster, &updates, (cursor, end))
        .await?
        && is_unsure
    {
        needs_sweep.store(true, Ordering::Relaxed);
    }
    Ok(true)
}

/// False if only a GET can tell what the write has done to the object's drift.
fn take_write(update: &mut DriftUpdate, entry: &RawEntry, record: Option<DriftRecord>, snapshot: &Snapshot) -> bool {
    let object = &mut update.object;
    let Some(record) = record.or_else(|| DriftRecord::implied_by(entry)) else {
        return !entry
            .changes
            .iter()
            .any(|change| object.drift.has_drift_along(&change.path));
    };
    update.ended.extend(object.drift.take_in(entry, &record));
    object.drift.app = manager(entry, snapshot);
    if let Some(app) = snapshot.apps.get(&object.app()) {
        object.project.clone_from(&app.project);
    }
    entry.outcome == Outcome::Stored || object.drift.open_count() == 0
}

/// The entry of an Application that no app manages names that Application, and so does that of one that manages itself.
fn manager(entry: &RawEntry, snapshot: &Snapshot) -> Option<AppId> {
    let app = entry.app.clone()?;
    let is_itself = entry.object.is_application() && app == AppId::new(&entry.object.namespace, &entry.object.name);
    let lists_itself = || {
        snapshot
            .apps
            .get(&app)
            .is_some_and(|app| app.resources.get(entry.object.key()).is_some())
    };
    if is_itself && !lists_itself() { None } else { Some(app) }
}
