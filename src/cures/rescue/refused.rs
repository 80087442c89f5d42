//! After the last retry was refused: let auto-sync try again, since a refusal can end with no commit.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::failed::{may_be_rearmed, poll, rearm};
use super::plan::{Counter, RescueKind, Step};
use super::results::{Refusal, ResourceResult};
use super::stuck_sync::StuckSync;
use crate::time::after;

/// From each failure to the re-arm that follows it, where nothing tells that the refusal has ended.
pub const DELAYS: [Duration; 3] = [Duration::from_secs(30), Duration::from_mins(5), Duration::from_mins(30)];
/// A sign that a refusal has ended can be wrong, and must not use up every re-arm at once.
const MIN_DELAY_AFTER_FIRST: Duration = Duration::from_secs(30);

/// What has happened since the failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Since {
    /// The value of [`counter`].
    pub rearms: usize,
    pub has_project_changed: bool,
    /// Whether the cluster now serves each kind that it lacked. None if it cannot be asked.
    pub are_kinds_served: Option<bool>,
}

/// Empty unless all that failed was refused. A sync with a broken manifest would only fail again.
pub fn refusals(stuck: &StuckSync) -> BTreeSet<Refusal> {
    let failed = stuck.results().filter(|result| result.has_failed());
    let refusals: Option<_> = failed.map(ResourceResult::refusal).collect();
    refusals.unwrap_or_default()
}

/// A sync that succeeds shows that the refusal has ended, so a later one is counted afresh.
pub fn counter(stuck: &StuckSync) -> Counter {
    let app = &stuck.app;
    Counter {
        name: format!("refusal {} {} {}", app.uid, app.revisions.join(","), stuck.successes()),
        limit: 3,
    }
}

pub fn ran_a_hook(stuck: &StuckSync) -> bool {
    stuck.results().any(|result| result.is_hook() && result.was_applied())
}

pub fn step(stuck: &StuckSync, failed: Timestamp, since: Since, now: Timestamp) -> Step {
    let refusals = refusals(stuck);
    // An approval has the sync tried again.
    if refusals.is_empty() || refusals.contains(&Refusal::Brake) || !may_be_rearmed(stuck) {
        return Step::Rest;
    }
    let Some(&longest_delay) = DELAYS.get(since.rearms) else {
        return Step::Capped(RescueKind::Refusal);
    };
    let mut delay = if since.rearms == 0 {
        Duration::ZERO
    } else {
        MIN_DELAY_AFTER_FIRST
    };
    let mut reasons = Vec::new();
    for refusal in refusals {
        match (refusal, since.are_kinds_served) {
            (Refusal::Project, _) if since.has_project_changed => {
                reasons.push(format!("the project {} has changed", stuck.app.project));
            }
            (Refusal::MissingCrd, Some(true)) => reasons.push("the missing CRD has come".into()),
            (Refusal::Project, _) | (Refusal::MissingCrd, Some(false)) => return poll(failed, now),
            // A hook may be a migration, which nobody wants to run again on a guess.
            _ if ran_a_hook(stuck) => return Step::Rest,
            _ => {
                delay = longest_delay;
                reasons.push(format!("it was refused by {}, which may have changed", refusal.cause()));
            }
        }
    }
    if now < after(failed, delay) {
        return Step::WaitUntil(after(failed, delay));
    }
    let reason = format!(
        "{} (try {} of {})",
        reasons.join(", and "),
        since.rearms + 1,
        DELAYS.len()
    );
    Step::Write(rearm(RescueKind::Refusal, stuck, &reason).counted_by(counter(stuck)))
}
