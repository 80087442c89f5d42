//! What becomes of a hold between attempts: when it is announced, when its controller is woken, and when it ends.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::hold::{Cause, EXPIRY, Hold, QUIET_TIME, Row, State, WINDOW, approve_command, describe};
use super::size::app_target;
use crate::argocd::{Application, Apps, Phase, names};
use crate::cures::rescue::failed;
use crate::cures::rescue::plan::RescueKind;
use crate::cures::rescue::stuck_sync::StuckSync;
use crate::entry::Entry;
use crate::time::{after, before, between};

/// The ApplicationSet controller's own interval for most generators.
const MAX_TIME_BETWEEN_WAKES: Duration = Duration::from_mins(3);
/// Longer than any backoff between a sync's retries.
const LONG_AGO: Duration = Duration::from_hours(24);

/// What is known of a hold's ApplicationSet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SetState {
    #[default]
    Unknown,
    Gone,
    /// Its controller has made a pass in which no DELETE was refused.
    Reconciled,
}

/// The rows that are over.
#[derive(Debug, Default)]
pub struct Ended<'h> {
    pub to_forget: Vec<&'h Row>,
    /// Git has taken them back, but a sync of the earlier revision is still being retried.
    pub to_keep_refusing: Vec<&'h Row>,
}

pub fn ended<'h>(hold: &'h Hold, apps: &Apps, set: SetState, now: Timestamp) -> Ended<'h> {
    let has_refused = hold.rows.iter().any(|row| row.state.is_refused());
    let deleting_app = hold.deleter.app.as_ref().and_then(|app| apps.get(app));
    let mut ended = Ended::default();
    // The snapshot may be behind the webhook that wrote a younger row.
    for row in hold.rows.iter().filter(|row| between(row.time, now) >= QUIET_TIME) {
        let age = between(row.time, now);
        let is_over = match (row.state, hold.cause) {
            (State::Passed | State::Unchecked, _) => !has_refused && age > WINDOW,
            (State::Observed, _) => row.is_announced && age > WINDOW,
            (State::Approved, _) if age >= EXPIRY => true,
            (_, Cause::Prune) => {
                let app = deleting_app.filter(|app| app.uid == hold.owner.uid && !app.deleting);
                match app.map_or(Pruning::Over, |app| pruning(hold, row, app, age)) {
                    Pruning::OnlyByAnEarlierSync if row.state == State::Held => {
                        ended.to_keep_refusing.push(row);
                        false
                    }
                    Pruning::Due | Pruning::OnlyByAnEarlierSync => false,
                    Pruning::Over => true,
                }
            }
            _ if set != SetState::Unknown => true,
            _ if apps
                .get(&row.target.id())
                .is_none_or(|app| app.uid != row.target.uid || app.deleting) =>
            {
                true
            }
            (_, Cause::SetDeletion) if hold.deleter.retries => !deleting_app.is_some_and(|app| {
                let listed = app.resources.get(hold.owner.object.key());
                app.deleting || listed.is_some_and(|listed| listed.requires_pruning)
            }),
            _ => age >= EXPIRY,
        };
        if is_over {
            ended.to_forget.push(row);
        }
    }
    ended
}

enum Pruning {
    Due,
    OnlyByAnEarlierSync,
    Over,
}

fn pruning(hold: &Hold, row: &Row, app: &Application, age: Duration) -> Pruning {
    let Some(listed) = app.resources.get(row.target.object.key()) else {
        return Pruning::Over;
    };
    let is_running = app.running().is_some();
    let has_succeeded = app.state.as_ref().is_some_and(|state| state.phase == Phase::Succeeded);
    if has_succeeded && !is_running {
        Pruning::Over
    } else if !hold.deleter.retries {
        // A person's sync may be of any revision, so the comparison says nothing about it.
        if age < EXPIRY { Pruning::Due } else { Pruning::Over }
    } else if listed.requires_pruning {
        Pruning::Due
    } else if is_running {
        Pruning::OnlyByAnEarlierSync
    } else {
        Pruning::Over
    }
}

/// Sets apart the end of a hold that did not save its objects.
pub const DELETED_ANYWAY: &str = ". Deleted all the same:";

fn is_gone(hold: &Hold, row: &Row, apps: &Apps) -> bool {
    if row.target.object.is_application() {
        // Its generator may have made it again.
        let is_another = |app| !row.target.is(&app_target(app));
        return apps
            .get(&row.target.id())
            .is_none_or(|app| app.deleting || is_another(app));
    }
    let pruner = apps.get(&hold.owner.id());
    pruner.is_some_and(|app| !app.comparison_error && app.resources.get(row.target.object.key()).is_none())
}

/// The entry for a hold whose last held objects are among these.
pub fn end_entry(hold: &Hold, ended: &Ended, apps: &Apps, cluster: &str, now: Timestamp) -> Option<Entry> {
    let was_held = |row: &&Row| row.state == State::Held || (row.state == State::Unchecked && row.is_announced);
    let ending = ended.to_forget.iter().chain(&ended.to_keep_refusing);
    let held: Vec<_> = ending.copied().filter(was_held).collect();
    let no_longer_held = held.iter().filter(|row| row.state == State::Held).count();
    let some_stay_held = no_longer_held < hold.held().len();
    if some_stay_held || !held.iter().any(|row| row.is_announced) {
        return None;
    }
    let gone: Vec<_> = held.iter().copied().filter(|row| is_gone(hold, row, apps)).collect();
    let loss = if gone.is_empty() {
        String::new()
    } else {
        format!(
            "{DELETED_ANYWAY} {}, by hand or while the brake could not refuse",
            describe(&gone)
        )
    };
    let message = format!("The hold on {} has ended without an approval{loss}", describe(&held));
    Some(hold.entry(cluster, now, message))
}

/// The entry that tells of a hold, once its list has stopped growing.
pub fn announcement(hold: &Hold, cluster: &str, now: Timestamp) -> Option<Entry> {
    let mut news = hold
        .rows
        .iter()
        .filter(|row| matches!(row.state, State::Held | State::Observed) && !row.is_announced);
    let state = news.next()?.state;
    if hold.rows.iter().any(|row| between(row.since, now) < QUIET_TIME / 2) {
        return None;
    }
    let rows: Vec<_> = hold.rows.iter().filter(|row| row.state == state).collect();
    let what = format!("{} {}", hold.deed(), describe(&rows));
    let message = if state == State::Held {
        format!(
            "Holding a deletion: {what}. If that is meant: {}",
            approve_command(&hold.owner)
        )
    } else {
        format!("Would have held a deletion: {what}. With `deletions: on` it would need an approval")
    };
    Some(Entry {
        observed: state == State::Observed,
        count: rows.len().try_into().ok(),
        ..hold.entry(cluster, now, message)
    })
}

/// Whether the ApplicationSet controller should be woken. Its own backoff doubles up to a quarter of an hour.
pub fn is_wake_due(hold: &Hold, last_wake: Option<Timestamp>, now: Timestamp) -> bool {
    let open = || {
        hold.rows
            .iter()
            .filter(|row| row.state.is_refused() || row.state == State::Approved)
    };
    let last_news = open()
        .map(|row| {
            if row.state == State::Approved {
                row.time
            } else {
                row.since
            }
        })
        .max();
    let Some(last_news) = last_news.filter(|_| hold.cause == Cause::Generator) else {
        return false;
    };
    let interval = (between(last_news, now) / 10).clamp(QUIET_TIME, MAX_TIME_BETWEEN_WAKES);
    let start = last_wake.map_or(last_news, |wake| wake.max(last_news));
    now >= after(start, interval)
}

/// The annotation stays while a DELETE is refused, and only a new value wakes the controller.
pub fn wake_patch(now: Timestamp) -> Value {
    json!({"metadata": {"annotations": {names::SET_REFRESH: now.to_string()}}})
}

/// When a person last approved what the app's sync or deletion has yet to try again.
pub fn approved_at(hold: &Hold) -> Option<Timestamp> {
    let approved = hold.rows.iter().filter(|row| row.state == State::Approved);
    approved.map(|row| row.time).max().filter(|_| hold.deleter.retries)
}

/// Whether an approval can still lead to the deletion, with no person's help.
pub fn will_retry(stuck: &StuckSync, now: Timestamp) -> bool {
    let is_running = stuck.app.running().is_some() && !stuck.was_terminated();
    is_running || retry_patch(stuck, now).is_some()
}

/// The JSON patch that has Argo CD try again now. None while it is trying, or if a person has stopped it.
pub fn retry_patch(stuck: &StuckSync, now: Timestamp) -> Option<Value> {
    let app = &stuck.app;
    let lock = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": app.resource_version});
    if app.deleting {
        return Some(json!([lock, crate::cures::rescue::plan::refresh(stuck)]));
    }
    let state = app.state.as_ref().filter(|state| state.operation.is_automated())?;
    match (state.phase, state.finished_at) {
        // The retry is due a backoff after this time.
        (Phase::Running, Some(_)) => {
            let finished = before(now, LONG_AGO).strftime("%FT%TZ").to_string();
            Some(json!([lock, {"op": "replace", "path": "/status/operationState/finishedAt", "value": finished}]))
        }
        (Phase::Failed, _) if app.operation.is_none() && app.automated.is_some() && !stuck.was_terminated() => {
            Some(failed::rearm(RescueKind::Refusal, stuck, "").patch)
        }
        _ => None,
    }
}
