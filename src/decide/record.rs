//! From a validated write to its verdict and its entry.

use super::changes::{ChangedPath, Changes, Operation};
use super::drift::Drift;
use super::evidence;
use super::guard::{self, Judgement};
use crate::admission::{Decision, Write};
use crate::entry::{Action, Change, Entry, Outcome, Verdict};

const MAX_CHANGES: usize = 1000;

/// None if the write changes nothing.
pub(super) fn decide(write: &Write) -> Option<Decision> {
    let changes = Changes::of(write, guard::may_deny(write))?;
    let drift = Drift::of(write, &changes);
    let judgement = guard::judge(write, &drift);

    let mut entry = entry(write, &changes);
    entry.drift = drift.is_drift();
    let mut decision = Decision::default();
    match judgement {
        Judgement::Denied { why } => {
            entry.verdict = Verdict::Denied;
            entry.outcome = Outcome::Denied;
            decision.denial = Some(why);
        }
        Judgement::Allowed { exemption, warnings } => {
            if !warnings.is_empty() {
                entry.verdict = Verdict::Warned;
            }
            entry.message = exemption.unwrap_or_default();
            // The API server may yet refuse it, so settling has to find out whether it was stored.
            entry.evidence = Some(evidence::of(write, &changes));
            decision.warnings = warnings;
        }
    }
    entry.owners = changes.owners;
    write.redactor().paths_of(&mut entry);
    decision.entries.push(entry);
    Some(decision)
}

/// Who did what, with the values redacted.
fn entry(write: &Write, changes: &Changes) -> Entry {
    let redactor = write.redactor();
    let mut entry = match changes.operation {
        Operation::Create { .. } => write.entry(Action::Create),
        Operation::Update { .. } | Operation::Scale { .. } => write.entry(Action::Update),
        Operation::Delete { old } => Entry {
            last_state: Some(redactor.object(old)),
            ..write.entry(Action::Delete)
        },
    };

    let mut listed: Vec<_> = changes.paths.iter().collect();
    if listed.len() > MAX_CHANGES {
        // The declared ones are what an auditor looks for, so they are the ones to keep.
        listed.sort_by_key(|changed| !changed.is_declared);
        listed.truncate(MAX_CHANGES);
    }
    entry.omitted = changes.paths.len() - listed.len();
    let redacted = |changed: &ChangedPath| Change {
        path: changed.path.clone(),
        before: redactor.value(&changed.path, changed.before.as_deref()),
        after: redactor.value(&changed.path, changed.after.as_deref()),
        declared: changed.is_declared,
    };
    entry.changes = listed.into_iter().map(redacted).collect();
    entry
}
