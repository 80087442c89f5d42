//! After an operation during which git moved: have Argo CD see the commit again, if auto-sync has skipped it.
//!
//! Some releases start a sync only in the comparison that first sees a commit. If an operation is running then, they
//! never do.

use serde_json::json;

use super::behind::Behind;
use super::plan::{Rescue, RescueKind, abbreviate, refresh};
use super::stuck_sync::StuckSync;

/// Whether auto-sync may have skipped a commit that it should have taken. A person's termination stands.
pub fn may_be_skipped(stuck: &StuckSync, behind: Behind) -> bool {
    stuck.may_skip_a_seen_commit() && (behind.is_overtaken || !stuck.was_terminated())
}

/// With no revision on record, the next comparison takes the commit for a new one, under all of auto-sync's checks.
pub fn compare_again(stuck: &StuckSync) -> Rescue {
    let app = &stuck.app;
    let field = if app.multi_source { "revisions" } else { "revision" };
    let edits = [
        json!({"op": "remove", "path": format!("/status/sync/{field}")}),
        refresh(stuck),
    ];
    let description = format!(
        "auto-sync skipped {}, which came during the last sync, so Argo CD compares it again",
        abbreviate(&app.revisions)
    );
    Rescue::new(RescueKind::Commit, app, edits, description)
}
