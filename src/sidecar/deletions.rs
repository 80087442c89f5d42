//! Keeps up the brake's holds: announces each, has its controller try again, and forgets it when it has ended.
//!
//! `cures::deletions::upkeep` decides.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::app_writes::is_outdated;
use crate::argocd::names;
use crate::clock;
use crate::cluster::events::{self, Notice};
use crate::cluster::{ApiResult, Patch, application_path, application_set_path};
use crate::cures::deletions::hold::{Cause, Hold, State};
use crate::cures::deletions::upkeep::{self, SetState};
use crate::cures::rescue::stuck_sync::StuckSync;
use crate::fields::Path;
use crate::ledger::{self, RowChange, in_time};
use crate::metrics::{Gauge, gauge_value};
use crate::runtime::Context;
use crate::time::{after, between};

const TICK: Duration = Duration::from_millis(500);
/// An owner is looked at again after a tenth of the time since its newest row, but at most this long.
const MAX_TIME_BETWEEN_LOOKS: Duration = Duration::from_secs(3);

/// What is kept about an owner. Losing it costs one more wake.
#[derive(Default)]
struct OwnerState {
    next_look: Timestamp,
    held: usize,
    /// When its ApplicationSet controller was last woken.
    woken: Option<Timestamp>,
}

pub async fn run(context: Arc<Context>) {
    let held: Gauge = context
        .metrics
        .metric("held_deletions", "Objects whose deletion waits for an approval");
    let mut states = HashMap::new();
    loop {
        if let Err(error) = look_at_all(&context, &mut states).await {
            tracing::warn!(%error, "cannot keep up the held deletions");
            tokio::time::sleep(MAX_TIME_BETWEEN_LOOKS).await;
        }
        held.set(gauge_value(states.values().map(|state| state.held).sum::<usize>()));
        tokio::time::sleep(if states.is_empty() { TICK * 2 } else { TICK }).await;
    }
}

async fn look_at_all(context: &Context, states: &mut HashMap<String, OwnerState>) -> ledger::Result<()> {
    let owners = in_time(context.ledger.deletion_owners()).await?;
    states.retain(|uid, _| owners.contains(uid));
    for uid in owners {
        let state = states.entry(uid.clone()).or_default();
        let now = clock::now();
        if now < state.next_look {
            continue;
        }
        let holds = in_time(context.ledger.holds(&uid)).await?;
        let newest = holds.iter().flat_map(|hold| &hold.rows).map(|row| row.since).max();
        state.next_look = after(
            now,
            (between(newest.unwrap_or(now), now) / 10).min(MAX_TIME_BETWEEN_LOOKS),
        );
        state.held = holds.iter().map(|hold| hold.held().len()).sum();
        for hold in &holds {
            in_time(look(context, hold, state)).await?;
        }
    }
    Ok(())
}

async fn look(context: &Context, hold: &Hold, state: &mut OwnerState) -> ledger::Result<()> {
    let Context {
        ledger,
        config,
        recorder,
        ..
    } = context;
    let set = set_state(context, hold, state).await;
    let now = clock::now();
    let ended = upkeep::ended(hold, &context.snapshot.read().apps, set, now);
    if !ended.to_forget.is_empty() || !ended.to_keep_refusing.is_empty() {
        ledger
            .change_deletions(hold, &ended.to_forget, RowChange::Forget)
            .await?;
        ledger
            .change_deletions(hold, &ended.to_keep_refusing, RowChange::KeepRefusing)
            .await?;
        let entry = upkeep::end_entry(hold, &ended, &context.snapshot.read().apps, &config.cluster, now);
        recorder.record(entry).await;
        state.next_look = now;
        state.woken = None;
        return Ok(());
    }
    if let Some(entry) = upkeep::announcement(hold, &config.cluster, now) {
        let notice = Notice {
            id: 0,
            time: now,
            reason: "DeletionHeld",
            warning: true,
            message: entry.message.clone(),
        };
        recorder.record([entry]).await;
        ledger
            .change_deletions(hold, &Vec::from_iter(&hold.rows), RowChange::Announce)
            .await?;
        // An Application's Events come from the ledger's feed.
        if hold.cause != Cause::Prune {
            let owner = &hold.owner;
            report(
                hold,
                events::publish_on(&context.hub, &owner.object.kind, &owner.id(), &owner.uid, &notice).await,
            );
        }
    }
    if upkeep::is_wake_due(hold, state.woken, now) {
        let path = application_set_path(&hold.owner.id());
        let written = context.hub.patch(&path, Patch::Merge, &upkeep::wake_patch(now)).await;
        if written.is_ok() {
            state.woken = Some(now);
        } else {
            state.next_look = after(now, MAX_TIME_BETWEEN_LOOKS * 10);
        }
        report(hold, written.map(drop));
    }
    retry_after_approval(context, hold).await
}

async fn set_state(context: &Context, hold: &Hold, state: &OwnerState) -> SetState {
    let is_open = hold
        .rows
        .iter()
        .any(|row| row.state.is_refused() || row.state == State::Approved);
    if hold.cause == Cause::Prune || !is_open {
        return SetState::Unknown;
    }
    match context
        .hub
        .get_as::<Value>(&application_set_path(&hold.owner.id()))
        .await
    {
        Ok(None) => SetState::Gone,
        Ok(Some(set)) if set.pointer("/metadata/uid").is_none_or(|uid| *uid != *hold.owner.uid) => SetState::Gone,
        // The controller takes the annotation off at the end of a pass without errors.
        Ok(Some(set))
            if hold.cause == Cause::Generator
                && state.woken.is_some()
                && Path::annotation(names::SET_REFRESH).get(&set).is_none() =>
        {
            SetState::Reconciled
        }
        Ok(Some(_)) | Err(_) => SetState::Unknown,
    }
}

/// Has the app's sync try again at once. The ledger's counter keeps that to one try for each approval.
async fn retry_after_approval(context: &Context, hold: &Hold) -> ledger::Result<()> {
    let Some((approved, app)) = upkeep::approved_at(hold).zip(hold.deleter.app.as_ref()) else {
        return Ok(());
    };
    let counter = format!("retry of {} after {approved}", hold.owner.uid);
    if context.ledger.count(&counter).await? > 0 {
        return Ok(());
    }
    let path = application_path(app);
    let text = context.hub.get(&path).await.ok().flatten();
    let now = clock::now();
    let Some(patch) = text.and_then(|text| upkeep::retry_patch(&StuckSync::read(&text)?, now)) else {
        return Ok(());
    };
    let written = context.hub.patch(&path, Patch::Json, &patch).await;
    if !written.as_ref().is_err_and(is_outdated) {
        context.ledger.count_up(&counter, 1, now).await?;
    }
    report(hold, written.map(drop));
    Ok(())
}

fn report(hold: &Hold, result: ApiResult<()>) {
    if let Err(error) = result
        && !is_outdated(&error)
    {
        tracing::warn!(%error, owner = %hold.owner.id(), "cannot write to the owner of a held deletion");
    }
}
