//! Fields that a person added, and that Argo CD's diff passes over.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::app::App;
use super::cure;
use super::facts::Comparison;
use super::history::{Edit, History, is_argocd};
use super::report::{Cause, Difference, Finding};
use crate::argocd::{Declared, has_stamp};
use crate::cures::hand_edits::{is_routine, owned_by_editors};
use crate::entry::{Action, Redactor};
use crate::fields::{FieldSet, Object, Path, Shape};

const MAX_FIELDS: usize = 100;

/// One finding for each author. `known` are the findings that already account for some paths.
pub fn findings(
    app: &App,
    live: &Object,
    history: &History,
    comparison: Option<Comparison>,
    known: &[Finding],
    redactor: Redactor,
) -> Vec<Finding> {
    let declared = Declared::of(live);
    let shape = Shape::of([live]);
    let target = comparison.and_then(|comparison| serde_json::from_str::<Value>(comparison.target).ok());
    let redactor = target
        .as_ref()
        .map_or(redactor, |target| redactor.with_manifest(target));
    let added = added_by_hand(live, history);
    let is_unseen = |path: &Path| {
        let text = redactor.path(path).to_string();
        let mut below = known
            .iter()
            .flat_map(|finding| &finding.differences)
            .filter_map(|difference| difference.path.strip_prefix(&text));
        let is_known = below.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
        let is_declared = match &target {
            Some(target) => path.get(target).is_some(),
            None => !declared.is_known() || declared.covers(path, &shape),
        };
        !is_known && !is_declared && !is_routine(path)
    };
    let mut findings = Vec::<Finding>::new();
    let unseen = added.iter().filter(|(path, _)| is_unseen(path));
    let still_live = unseen.filter_map(|(path, edit)| Some((path, edit, live.get(path)?)));
    for (index, (path, edit, value)) in still_live.enumerate() {
        let author = Some(edit.author.clone());
        let at = findings
            .iter()
            .position(|finding| finding.author == author)
            .unwrap_or_else(|| {
                findings.push(Finding {
                    author,
                    ..cure::hand_added(app.replaces(live))
                });
                findings.len() - 1
            });
        let Some(finding) = findings.get_mut(at) else { continue };
        if index < MAX_FIELDS {
            let live = Some(redactor.value(path, Some(value)));
            finding.differences.push(Difference {
                path: redactor.path(path).to_string(),
                git: None,
                live,
            });
        } else {
            finding.omitted += 1;
        }
    }
    findings
}

/// Adds `unseen` to the findings of an OutOfSync resource for which Argo CD's comparison is not at hand.
///
/// An edit can look like an addition: under server-side apply it takes its field out of Argo CD's record, and the stamp
/// of a Replace lacks most fields. Unless the ledger can tell, it is the likeliest reason for being OutOfSync.
pub fn add_without_git(findings: &mut Vec<Finding>, unseen: Vec<Finding>, app: &App, live: &Object, history: &History) {
    let is_stamped = app.replaces(live) || has_stamp(live);
    let changes = history.since_sync().flat_map(|entry| &entry.changes);
    let new: BTreeSet<_> = changes
        .filter(|change| is_stamped && change.before.is_null())
        .map(|change| change.path.to_string())
        .collect();
    for finding in unseen {
        let is_addition = if is_stamped {
            finding
                .differences
                .iter()
                .all(|difference| new.contains(&difference.path))
        } else {
            let is_in_ledger = finding.author.as_ref().is_some_and(|author| author.user.is_some());
            is_in_ledger || history.is_complete() || !app.applies_server_side(live)
        };
        if is_addition {
            findings.push(finding);
        } else {
            findings.retain(|other| other.cause != Cause::Unknown);
            let Finding {
                author,
                differences,
                omitted,
                ..
            } = finding;
            let differences = differences
                .into_iter()
                .map(|difference| Difference {
                    live: None,
                    ..difference
                })
                .collect();
            findings.push(Finding {
                author,
                differences,
                omitted,
                ..cure::suspected_edit(is_stamped)
            });
        }
    }
}

/// Paths that a person's write brought in, and that neither git nor a controller has had since or before.
fn added_by_hand(live: &Object, history: &History) -> BTreeMap<Path, Edit> {
    let mut owned_by_argocd = FieldSet::EMPTY;
    live.meta
        .managed_fields
        .iter()
        .filter(|owner| is_argocd(owner))
        .for_each(|owner| owned_by_argocd.merge(owner.fields()));
    let mut newest = BTreeMap::new();
    for entry in history.all().filter(|entry| entry.action == Action::Update) {
        for change in &entry.changes {
            let edit = Some(Edit::of_entry(entry)).filter(|edit| edit.by_hand && !change.after.is_null());
            let slot = newest.entry(change.path.clone()).or_insert(edit);
            // Overwriting a declared value takes it out of Argo CD's record, so that it looks added afterwards.
            if change.declared {
                *slot = None;
            }
        }
    }
    for (path, owner) in owned_by_editors(live) {
        newest.entry(path).or_insert_with(|| Some(Edit::of_owner(owner)));
    }
    let mut added: BTreeMap<_, _> = newest
        .into_iter()
        .filter_map(|(path, edit)| Some((path, edit?)))
        .collect();
    // Paths are sorted, so those inside another follow it directly.
    let mut outer: Option<Path> = None;
    added.retain(|path, _| {
        let is_inner = outer.as_ref().is_some_and(|outer| path.starts_with(outer));
        if !is_inner {
            outer = Some(path.clone());
        }
        !is_inner && !owned_by_argocd.touches(path)
    });
    added
}
