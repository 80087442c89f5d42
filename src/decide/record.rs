//! From a validated write to its verdict and its entry.

use serde_json::Value;

use super::changes::{ChangedPath, Changes, Operation};
use super::drift::{Departure, Drift};
use super::guard::{self, Judgement};
use super::guards::Guards;
use super::records::{Routine, WriteRecords};
use super::{Background, FullDecision, evidence, holders, places};
use crate::admission::{Decision, Write};
use crate::cures::deletions::cascade::CascadeRecord;
use crate::entry::{Action, Change, DriftKinds, DriftPath, Entry, EntryDrift, Evidence, Outcome, Verdict};
use crate::fields::Path;

const MAX_CHANGES: usize = 1000;
const MAX_DRIFT_PATHS: usize = 100;
const MAX_DRIFT_PATH_BYTES: usize = 2 << 10;

/// None if the write changes nothing.
pub(super) fn decide(write: &Write, background: &Background) -> Option<FullDecision> {
    let guards = Guards::of(write, background.config);
    let changes = Changes::of(write, background, guard::may_deny(write, &guards))?;
    let drift = Drift::of(write, &changes, &guards, background.drift);
    let judgement = deletion_denial(write, &guards, background)
        .unwrap_or_else(|| guard::judge(write, &drift, &guards, background.config));

    let listed = listed_changes(&changes);
    let mut entry = entry(write, &changes, &listed);
    entry.drift = drift.kinds().has_any_of(DriftKinds::DECLARED);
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
            decision.warnings = warnings;
        }
    }
    let mut records = WriteRecords {
        drift: entry_drift(&drift),
        places: places::of(write, &listed),
        project: project(write),
        destination: destination(write).unwrap_or_default(),
        ..WriteRecords::default()
    };
    // The API server may yet refuse it, so settling has to find out whether it was stored.
    if decision.denial.is_none() || background.may_be_late {
        let evidence = evidence::of(write, &changes);
        entry.evidence = Some(Evidence {
            routine: evidence.routine.filter(|_| drift.record.is_none()),
            ..evidence
        });
        records.drift_record = drift.record;
        records.cascade = CascadeRecord::of(write);
    }
    records.routine = Routine::of(write, &entry, evidence::may_be_pipeline(write));
    entry.owners = changes.owners;
    write.redactor().paths_of(&mut entry);
    decision.entries.push(entry);
    Some(FullDecision {
        base: decision,
        records,
    })
}

fn destination(write: &Write) -> Option<String> {
    if !write.is_application() {
        return None;
    }
    let field = |name| {
        write
            .subject
            .get(&Path::of(["spec", "destination", name]))?
            .as_str()
            .filter(|text| !text.is_empty())
    };
    let cluster = field("name").or_else(|| field("server"))?;
    Some(cluster.trim_end_matches('/').to_owned()).filter(|cluster| !write.config().is_this_cluster(cluster))
}

/// An Application that no app manages may be too new for the snapshot.
fn project(write: &Write) -> String {
    match write.app {
        Some(app) => app.project.clone(),
        None if write.is_application() => {
            let named = write
                .subject
                .get(&Path::of(["spec", "project"]))
                .and_then(Value::as_str);
            named.filter(|name| !name.is_empty()).unwrap_or("default").to_owned()
        }
        None => String::new(),
    }
}

/// If the DELETE that follows this write would be denied, so is the write. Otherwise its finalizer would stay, and make
/// a later deletion of the app take all its objects.
fn deletion_denial(write: &Write, guards: &Guards, background: &Background) -> Option<Judgement> {
    if !holders::prepares_deletion(write) {
        return None;
    }
    let drift = Drift::of(write, &Changes::of_deletion(write.subject), guards, background.drift);
    let judgement = guard::judge(write, &drift, guards, background.config);
    Some(judgement).filter(|judgement| matches!(judgement, Judgement::Denied { .. }))
}

fn entry_drift(drift: &Drift) -> EntryDrift {
    let paths = drift
        .paths
        .iter()
        .filter(|departure| departure.path.bytes() <= MAX_DRIFT_PATH_BYTES);
    let listed = |Departure { kind, path, .. }: &Departure| DriftPath {
        kind: *kind,
        path: path.clone(),
    };
    EntryDrift {
        kinds: drift.kinds(),
        paths: paths.take(MAX_DRIFT_PATHS).map(listed).collect(),
    }
}

fn listed_changes<'c, 'a>(changes: &'c Changes<'a>) -> Vec<&'c ChangedPath<'a>> {
    let mut listed: Vec<_> = changes.paths.iter().collect();
    if listed.len() > MAX_CHANGES {
        // The declared ones are what an auditor looks for, so they are the ones to keep.
        listed.sort_by_key(|changed| !changed.is_declared);
        listed.truncate(MAX_CHANGES);
    }
    listed
}

/// Who did what, with the values redacted.
fn entry(write: &Write, changes: &Changes, listed: &[&ChangedPath]) -> Entry {
    let redactor = write.redactor();
    let mut entry = match changes.operation {
        Operation::Create { .. } => write.entry(Action::Create),
        Operation::Update { .. } | Operation::Scale { .. } => write.entry(Action::Update),
        Operation::Delete { old } => Entry {
            last_state: Some(redactor.object(old)),
            ..write.entry(Action::Delete)
        },
    };

    entry.omitted = changes.paths.len() - listed.len();
    let redacted = |changed: &ChangedPath| Change {
        path: changed.path.clone(),
        before: redactor.value(&changed.path, changed.before.as_deref()),
        after: redactor.value(&changed.path, changed.after.as_deref()),
        declared: changed.is_declared,
    };
    entry.changes = listed.iter().copied().map(redacted).collect();
    entry
}
