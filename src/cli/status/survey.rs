//! What departs from git though the ledger has no drift for it: the findings of `explain` and `repair`, each once.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use serde::Serialize;

use crate::argocd::{AppId, SyncStatus};
use crate::cli::connect::Server;
use crate::cli::repair::Examiner;
use crate::cli::{Global, drift, explain};
use crate::cures::explain::{Cause, Explanation};
use crate::cures::removals::repair::Plan;
use crate::drift::{Drift, is_command, is_helms};
use crate::entry::ObjectRef;
use crate::fields::Path;
use crate::web::drift::{AppStatus, DriftQuery};

const APPS_AT_ONCE: usize = 2;
const MAX_FINDINGS: usize = 100;
const MAX_DRIFTS: usize = 10_000;

/// Of one app.
#[derive(Default, Serialize)]
pub(super) struct Survey {
    pub findings: Vec<Finding>,
    /// What could not be looked at.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Finding {
    object: ObjectRef,
    /// Empty if it is about the whole object.
    path: Path,
    cause: Cause,
    /// A user or a field manager.
    by: Option<String>,
    /// The command that says more.
    command: &'static str,
}

impl Finding {
    pub fn row(&self, app: &AppId) -> [String; 6] {
        let path = Some(self.path.to_string()).filter(|path| !path.is_empty());
        [
            app.to_string(),
            self.object.key().to_string(),
            path.unwrap_or_else(|| "-".into()),
            self.cause.to_string(),
            self.by.clone().unwrap_or_else(|| "-".into()),
            format!("driftgate {} {app}", self.command),
        ]
    }
}

/// An app that deploys to another cluster has none.
pub(super) async fn of(
    global: &Global,
    server: &Server,
    apps: &[AppStatus],
) -> anyhow::Result<BTreeMap<AppId, Survey>> {
    let examiner = Examiner::connect(global).await;
    let survey = async |AppStatus { app, sync, .. }: &AppStatus| {
        let query = DriftQuery {
            app: app.to_string(),
            ..DriftQuery::default()
        };
        let mut survey = Survey::default();
        if *sync == SyncStatus::Unknown {
            survey.errors.push("Argo CD has not compared it with git".into());
        }
        let open = match drift::fetch(server, query, MAX_DRIFTS).await {
            Ok(found) => found.drifts,
            Err(error) => {
                survey.errors.push(format!("{error:#}"));
                Vec::new()
            }
        };
        match explain::ask_unless_gone(server, app, true).await {
            Ok(None) => return (app.clone(), survey),
            Ok(Some(explanation)) => survey.add(explained(explanation), &open),
            Err(error) => survey.errors.push(format!("{error:#}")),
        }
        let plans = match &examiner {
            Ok(examiner) => examiner.plans(app).await.map_err(|error| format!("{error:#}")),
            Err(error) => Err(format!("{error:#}")),
        };
        for plan in plans.unwrap_or_else(|error| vec![Err(error)]) {
            match plan {
                Ok((object, plan)) => survey.add(planned(&object, plan), &open),
                Err(error) => survey.errors.push(error),
            }
        }
        survey.errors.truncate(1);
        (app.clone(), survey)
    };
    let here = apps.iter().filter(|app| app.guard.is_some());
    Ok(stream::iter(here).map(survey).buffered(APPS_AT_ONCE).collect().await)
}

impl Survey {
    fn add(&mut self, findings: Vec<Finding>, open: &[Drift]) {
        for finding in findings {
            let is_same = |object: &ObjectRef, path: &Path| *object == finding.object && path.overlaps(&finding.path);
            let is_known = open.iter().any(|drift| is_same(&drift.object, &drift.path))
                || self.findings.iter().any(|known| is_same(&known.object, &known.path));
            if is_known || is_command(&finding.path) || is_helms(&finding.path) {
                continue;
            }
            if self.findings.len() >= MAX_FINDINGS {
                self.errors.push(format!("it has more than {MAX_FINDINGS} findings"));
                return;
            }
            self.findings.push(finding);
        }
    }
}

fn explained(explanation: Explanation) -> Vec<Finding> {
    let mut found = Vec::new();
    for resource in explanation.resources {
        // A commit that waits for its sync is Argo CD's everyday business.
        for finding in resource
            .findings
            .iter()
            .filter(|finding| finding.cause != Cause::NotSynced)
        {
            let paths = finding
                .differences
                .iter()
                .map(|difference| difference.path.parse().unwrap_or_default());
            let whole = Some(Path::default()).filter(|_| finding.differences.is_empty());
            found.extend(paths.chain(whole).map(|path| Finding {
                object: resource.object.clone(),
                path,
                cause: finding.cause,
                by: finding.author.as_ref().map(ToString::to_string),
                command: "explain",
            }));
        }
    }
    found
}

fn planned(object: &ObjectRef, plan: Plan) -> Vec<Finding> {
    let finding = |path, by| Finding {
        object: object.clone(),
        path,
        cause: Cause::Leftover,
        by,
        command: "repair",
    };
    let exposed = plan.exposes.into_iter().map(|path| finding(path, None));
    let blocked = plan
        .blocked
        .into_iter()
        .map(|blocked| finding(blocked.path, Some(blocked.manager)));
    let extra = plan.leftovers.into_iter().filter(|leftover| !leftover.in_use);
    let extra = extra.map(|leftover| finding(leftover.path, leftover.managers.into_iter().next()));
    exposed.chain(blocked).chain(extra).collect()
}
