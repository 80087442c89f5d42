//! What a pause or a rollback changes in an explanation. The usual advice, to sync, would undo either.

use super::report::{Author, Cause, Cure, Finding, Remedy, Resource};
use crate::argocd::AppId;
use crate::cures::pause::Pause;
use crate::entry::ObjectRef;

fn cure(kind: Remedy, text: String) -> Cure {
    Cure {
        kind,
        text,
        setting: None,
    }
}

/// For an app that runs an earlier revision on purpose.
pub(super) fn explain_rollback(resources: &mut [Resource], app: &AppId, pause: Option<&Pause>) {
    let then = if pause.is_some() {
        "Auto-sync then resumes by itself."
    } else {
        "Then sync the app."
    };
    let mut cures = vec![cure(
        Remedy::Git,
        format!("Commit a fix, or revert the bad commit. {then}"),
    )];
    let rollback = pause.and_then(|pause| pause.rollback.as_ref());
    let mut reason = "The app was rolled back, and git still has the later revision.";
    if rollback.is_some_and(|rollback| rollback.from == rollback.to) {
        reason = "The app was rolled back, and its spec still has the later parameters.";
        cures = vec![cure(
            Remedy::Other,
            format!("If an image is the cause: `driftgate rollback {app}`, and then `driftgate resume {app}`."),
        )];
    }
    if pause.is_some() {
        cures.push(cure(
            Remedy::Other,
            format!("To deploy what was rolled back after all: `driftgate resume {app}`."),
        ));
    }
    for finding in resources.iter_mut().flat_map(|resource| &mut resource.findings) {
        let is_waiting = matches!(finding.cause, Cause::NotSynced | Cause::NotPruned)
            || (finding.cause == Cause::Missing && finding.author.is_none());
        if is_waiting {
            finding.reason = reason.into();
            finding.cures.clone_from(&cures);
        } else {
            finding.cures.retain(|cure| cure.kind != Remedy::Sync);
        }
    }
}

pub(super) fn explain_pause(resources: &mut [Resource], app: &AppId) {
    let cures = resources
        .iter_mut()
        .flat_map(|resource| &mut resource.findings)
        .flat_map(|finding| &mut finding.cures);
    for sync in cures.filter(|cure| cure.kind == Remedy::Sync) {
        sync.text =
            format!("End the pause with `driftgate resume {app}`, and the sync puts git's version in its place.");
    }
}

/// For a paused child Application, in its parent's explanation.
pub(super) fn explain_child(findings: &mut Vec<Finding>, child: &ObjectRef, pause: &Pause, is_out_of_sync: bool) {
    let mut differences = Vec::new();
    findings.retain_mut(|finding| {
        let count = finding.differences.len();
        differences.extend(
            finding
                .differences
                .extract_if(.., |difference| difference.path.starts_with("spec.syncPolicy")),
        );
        // A rule would outlast the pause, and hide the policy for ever.
        finding.cures.retain(|cure| cure.kind != Remedy::Ignore);
        count == 0 || !finding.differences.is_empty()
    });
    if !is_out_of_sync || differences.is_empty() {
        return;
    }
    let child = AppId::new(&child.namespace, &child.name);
    findings.push(Finding {
        cause: Cause::HandEdit,
        reason: format!("{}.", pause.description()),
        author: Some(Author {
            user: Some(pause.by.clone()),
            manager: None,
            time: Some(pause.at),
        }),
        differences,
        omitted: 0,
        cures: vec![cure(
            Remedy::Other,
            format!("Wait for the pause to end, or run `driftgate resume {child}`."),
        )],
    });
}
