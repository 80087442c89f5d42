//! The words of the guard's warnings and denials, as kubectl prints them.
//!
//! They end up in pipelines' logs, so they have only paths and values that have been redacted.

use super::drift::{Departure, Drift};
use super::guards::{AppGuard, Guards};
use super::holders::Held;
use crate::admission::Write;
use crate::argocd::{Application, Declared, names};
use crate::cures::pause::Pause;
use crate::cures::unlock::Unlock;
use crate::drift::is_short;
use crate::entry::DriftKind;
use crate::entry::redact::{HIDDEN, without_credentials};
use crate::fields::{Path, last_field};
use crate::text::{clipped, counted, listed};

/// The characters that a message gives to paths, a URL or a name, so that a line fits on a terminal.
const MAX_WIDTH: usize = 72;
const MAX_FIELD_NAME: usize = 30;

pub(super) struct Message<'a> {
    pub write: &'a Write<'a>,
    pub drift: &'a Drift,
    pub guards: &'a Guards<'a>,
    /// The one that warns or denies.
    pub guard: &'a AppGuard<'a>,
}

impl Message<'_> {
    pub fn denial(&self) -> String {
        let mut lines = self.findings();
        match self.leading_kind() {
            DriftKind::Changed | DriftKind::Deleted if self.declaring_app().self_heals() => {
                lines.push("Self-heal would revert this".into());
            }
            DriftKind::Changed | DriftKind::Deleted => lines.push("The next sync would revert this".into()),
            DriftKind::Added | DriftKind::Parameters | DriftKind::LocalSync => {
                lines.push("The guard is strict, so changes must come from git".into());
            }
        }
        lines.push(self.advice());
        // The unlock of a parent would free all its children, and its pause would stop them all from changing.
        let to_unlock = self.guards.own.as_ref().unwrap_or(self.guard);
        denial(&lines, to_unlock.app, self.guard)
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut lines = self.findings();
        let app = self.declaring_app();
        let mut apps = self.guards.own.iter().map(|own| own.app).chain([app]);
        let unlock = apps.find_map(|app| Unlock::active(app, self.write.now));
        if self.leading_kind() != DriftKind::Added {
            if matches!(self.leading_kind(), DriftKind::Changed | DriftKind::Deleted) {
                lines.push(what_happens_next(app));
            }
            lines.push(self.advice());
        }
        if let Some(Unlock { by, until, .. }) = unlock {
            lines.push(format!(
                "An unlock by {} is in force until {until}",
                clipped(&by, MAX_WIDTH)
            ));
        }
        lines.extend(link(self.guard));
        lines
    }

    /// The kind that the advice is about.
    fn leading_kind(&self) -> DriftKind {
        let kinds = self.drift.kinds();
        let by_weight = [
            DriftKind::Deleted,
            DriftKind::Changed,
            DriftKind::LocalSync,
            DriftKind::Parameters,
        ];
        by_weight
            .into_iter()
            .find(|kind| kinds.contains(*kind))
            .unwrap_or(DriftKind::Added)
    }

    /// The app whose git has the object.
    fn declaring_app(&self) -> &Application {
        self.write.app.unwrap_or(self.guard.app)
    }

    /// The app that the object is, or else the one whose git has it.
    fn own_app(&self) -> &Application {
        self.guards.own.as_ref().unwrap_or(self.guard).app
    }

    fn findings(&self) -> Vec<String> {
        let drift = self.drift;
        let app = &self.declaring_app().id;
        let is_mark = |departure: &&Departure| {
            self.write
                .snapshot
                .settings
                .is_mark(&departure.path, self.write.subject)
        };
        let (marks, changed): (Vec<_>, Vec<_>) = drift.paths_of(DriftKind::Changed).partition(is_mark);
        let mut lines = Vec::new();
        match drift.whole {
            Some(DriftKind::LocalSync) => lines.push(format!(
                "Argo CD app {} is synced from git, and this sync brings manifests of its own",
                self.own_app().id
            )),
            Some(_) => lines.push(format!("Argo CD app {app} declares this object")),
            None if !changed.is_empty() => {
                lines.push(format!("Argo CD app {app} declares {}", paths(changed.iter().copied())));
                lines.extend(git_values(&changed, self.declaring_app()));
            }
            None => {
                let records: Vec<_> = marks.iter().map(|mark| &mark.path).chain(&drift.records).collect();
                if !records.is_empty() {
                    lines.push(format!(
                        "Argo CD app {app} keeps its records in {}",
                        listed(&records, MAX_WIDTH)
                    ));
                }
            }
        }
        if drift.kinds().contains(DriftKind::Parameters) {
            let changed = paths(drift.paths_of(DriftKind::Parameters));
            lines.push(format!(
                "Argo CD app {} would render with {changed} set outside git",
                self.own_app().id
            ));
        }
        if drift.kinds().contains(DriftKind::Added) {
            lines.push(self.addition());
        }
        lines
    }

    fn addition(&self) -> String {
        let app = self.declaring_app();
        let added = paths(self.drift.paths_of(DriftKind::Added));
        let has_option = |option| app.has_sync_option(option, self.write.subject);
        let new = self.write.request.object.as_ref();
        let is_applied = !self.write.request.is_scale()
            && self.write.subject.annotation(names::LAST_APPLIED)
                != new.and_then(|new| new.annotation(names::LAST_APPLIED));
        if !Declared::along(self.write.subject, &crate::fields::FieldSet::EMPTY).is_known() || has_option("Replace") {
            format!(
                "Argo CD app {} manages this object, so a sync may revert {added}",
                app.id
            )
        } else if is_applied && !has_option("ServerSideApply") {
            // A client-side sync removes what `kubectl apply` has put in the last-applied annotation.
            format!(
                "Argo CD app {} does not declare {added}, so the next sync will remove it",
                app.id
            )
        } else {
            format!(
                "Argo CD app {} does not declare {added}, so it will never show or remove it",
                app.id
            )
        }
    }

    fn advice(&self) -> String {
        match (self.leading_kind(), self.write.app) {
            (DriftKind::Deleted, _) => format!("Remove it from {}", source_of(self.declaring_app())),
            (DriftKind::LocalSync, _) => format!("Commit them to {}", source_of(self.own_app())),
            (_, Some(manager)) => format!("Make the change in {}", source_of(manager)),
            (_, None) => match self.own_app().owning_set() {
                Some(set) => format!("Make the change in the ApplicationSet {}", clipped(set, MAX_WIDTH)),
                None => format!("Make the change in {}", source_of(self.own_app())),
            },
        }
    }
}

pub(super) fn holder_warning(held: &[Held]) -> String {
    let objects = counted(held.iter().map(|held| held.count).sum(), "object");
    let apps: Vec<_> = held.iter().map(|held| &held.app.id).collect();
    let noun = if apps.len() == 1 { "app" } else { "apps" };
    format!(
        "This also deletes {objects} of Argo CD {noun} {}",
        listed(&apps, MAX_WIDTH)
    )
}

pub(super) fn holder_denial(guard: &AppGuard, count: usize) -> String {
    let objects = counted(count, "object");
    let lines = [
        format!("Argo CD app {} manages {objects} that would go with this", guard.app.id),
        "The guard is strict, so changes must come from git".into(),
        format!("First remove them from {}", source_of(guard.app)),
    ];
    denial(&lines, guard.app, guard)
}

fn denial(sentences: &[String], to_unlock: &Application, guard: &AppGuard) -> String {
    let pause = if to_unlock.automated.is_some() {
        " --pause-sync"
    } else {
        ""
    };
    // Often somebody else has to run it there, who has not seen this denial. So it comes with a reason.
    let (place, reason) = match guard.spoke {
        Some(cluster) => (", on the hub", format!("hotfix-on-{cluster}")),
        None => ("", "TEXT".into()),
    };
    let emergency = format!(
        "In an emergency{place}: driftgate unlock {} --for 30m{pause} --reason {reason}",
        to_unlock.id
    );
    let sentences = sentences.iter().map(|sentence| format!("{sentence}."));
    let lines: Vec<_> = sentences.chain([emergency]).chain(link(guard)).collect();
    format!("\n  {}", lines.join("\n  "))
}

fn link(guard: &AppGuard) -> Option<String> {
    guard.settings.link().map(|link| format!("See {link}"))
}

fn paths<'d>(departures: impl Iterator<Item = &'d Departure>) -> String {
    let paths: Vec<&Path> = departures.map(|departure| &departure.path).collect();
    listed(&paths, MAX_WIDTH)
}

/// None if none of the values is known, short and fit to be shown.
fn git_values(changed: &[&Departure], app: &Application) -> Option<String> {
    let value = |departure: &&Departure| {
        let git = departure.git.as_ref().filter(|git| is_short(git))?.to_string();
        let name = clipped(last_field(&departure.path)?, MAX_FIELD_NAME);
        Some(format!("{name} is {git}")).filter(|_| !git.contains(HIDDEN))
    };
    let values: Vec<_> = changed.iter().filter_map(value).collect();
    if values.is_empty() {
        None
    } else {
        let place = if app.has_unsynced_commits() {
            "At the last sync"
        } else {
            "In git"
        };
        Some(format!("{place}, {}", listed(&values, MAX_WIDTH + MAX_FIELD_NAME / 2)))
    }
}

fn what_happens_next(app: &Application) -> String {
    match Pause::noted(app) {
        Some(_) => "Auto-sync is paused. Any sync will revert this".into(),
        _ if app.self_heals() => "Self-heal will revert this".into(),
        _ => "Self-heal is off, so this stays until the next sync".into(),
    }
}

/// Where the manifests come from, without any credentials in the URL.
fn source_of(app: &Application) -> String {
    let rendered = app
        .sources
        .iter()
        .find(|source| !source.path.is_empty() || !source.chart.is_empty());
    let Some(source) = rendered.or(app.sources.first()) else {
        return "git".into();
    };
    let place = [source.path.as_str(), &source.chart]
        .into_iter()
        .find(|place| !matches!(*place, "" | "."));
    let place = place
        .map(|place| format!(" ({})", clipped(place, MAX_WIDTH)))
        .unwrap_or_default();
    let others = if app.sources.len() > 1 {
        ", or another of the app's sources"
    } else {
        ""
    };
    format!(
        "{}{place}{others}",
        clipped(&without_credentials(&source.repo_url), MAX_WIDTH)
    )
}
