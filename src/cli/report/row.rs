//! One thing in a report, in words. They are not yet escaped for any format.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::emergencies::Emergency;
use crate::drift::Drift;
use crate::entry::{JsonValue, Outcome, RawChange, RawEntry, summary};
use crate::ledger::Gap;
use crate::text::{clipped, first_few};

const MAX_VALUE_CHARS: usize = 120;
const MAX_CHANGES: usize = 5;

#[derive(Default)]
pub struct Row {
    /// Of the entry that has the whole story.
    pub id: Option<i64>,
    pub time: Timestamp,
    pub until: Option<Timestamp>,
    pub duration: Option<SignedDuration>,
    pub user: String,
    pub app: String,
    pub object: String,
    pub what: String,
    pub result: String,
}

fn value(json: &str) -> String {
    if json == "null" {
        "absent".into()
    } else {
        clipped(json, MAX_VALUE_CHARS)
    }
}

fn whole_seconds(since: Timestamp, until: Timestamp) -> SignedDuration {
    SignedDuration::from_secs(until.duration_since(since).as_secs().max(0))
}

impl Row {
    pub fn of_drift(drift: &Drift, now: Timestamp) -> Self {
        let shown = |json: &Value| value(&json.to_string());
        let what = if drift.kind.is_of_whole_object() {
            drift.kind.to_string()
        } else {
            let original = shown(drift.original());
            format!("{} {}: {original} → {}", drift.kind, drift.path, shown(&drift.live))
        };
        let first_user = match &drift.inferred_user {
            Some(person) => Some(format!("{person} (inferred)")),
            None => drift.user.as_deref().map(summary::short_user),
        };
        let later_users = drift.later_users.iter().map(|user| summary::short_user(user));
        let users: Vec<_> = [first_user.unwrap_or_else(|| "unknown".into())]
            .into_iter()
            .chain(later_users)
            .collect();
        let ending = drift.ending.map_or_else(|| "open".into(), |ending| ending.to_string());
        Self {
            id: drift.entries.first().copied(),
            time: drift.since,
            until: drift.ended,
            duration: Some(whole_seconds(drift.since, drift.ended.unwrap_or(now))),
            user: users.join(", "),
            app: drift.app.to_string(),
            object: drift.object.key().to_string(),
            what,
            result: [ending]
                .into_iter()
                .chain(drift.allowed_by.clone())
                .collect::<Vec<_>>()
                .join(". "),
        }
    }

    pub fn of_emergency(emergency: &Emergency, now: Timestamp) -> Self {
        let mut result = emergency.ending.clone().unwrap_or_else(|| "in force".into());
        if !emergency.gaps.is_empty() {
            let gaps = first_few(emergency.gaps.iter().map(|id| format!("#{id}")), MAX_CHANGES);
            result = format!("{result}. Changes may be missing: see the gaps {gaps}");
        }
        Self {
            id: Some(emergency.id),
            time: emergency.since,
            until: emergency.until,
            duration: Some(whole_seconds(emergency.since, emergency.until.unwrap_or(now))),
            user: emergency.user.clone(),
            app: emergency.app.to_string(),
            object: String::new(),
            what: emergency.reason.clone(),
            result,
        }
    }

    pub fn of_entry(entry: &RawEntry) -> Self {
        let change = |change: &RawChange| {
            let [before, after] = [&change.before, &change.after].map(|side| value(&side.json()));
            format!("{}: {before} → {after}", change.path)
        };
        let changes = first_few(summary::changes(entry).into_iter().map(change), MAX_CHANGES);
        let cause = entry.cascade.cause.as_ref();
        let mut result = Vec::new();
        if entry.outcome != Outcome::Stored {
            result.push(entry.outcome.to_string());
        }
        result.extend(cause.map(|cause| format!("caused by #{} of {}", cause.id, summary::short_user(&cause.user))));
        result.extend(
            entry
                .sync
                .as_ref()
                .map(|sync| format!("sync of {}, started by {}", sync.revision, sync.starter())),
        );
        Self {
            id: Some(entry.id),
            time: entry.time,
            user: summary::who(entry).unwrap_or_default(),
            app: entry.app.as_ref().map(ToString::to_string).unwrap_or_default(),
            object: summary::object(entry).unwrap_or_default(),
            what: format!("{} {changes}", entry.operation()).trim_end().to_owned(),
            result: result.join(", "),
            ..Self::default()
        }
    }

    pub fn of_gap(gap: &Gap) -> Self {
        Self {
            id: Some(gap.id),
            time: gap.since,
            until: Some(gap.until),
            duration: Some(whole_seconds(gap.since, gap.until)),
            app: gap.app.as_ref().map(ToString::to_string).unwrap_or_default(),
            object: gap
                .object
                .as_ref()
                .map_or_else(|| format!("cluster {}", gap.cluster), |object| object.key().to_string()),
            what: gap.message.clone(),
            ..Self::default()
        }
    }
}
