//! The plan and its outcome, as text.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use anstyle::Style;

use super::report::{AppPlan, ObjectPlan, RepairReport};
use crate::cli::output::{BOLD, DIM, GREEN, RED, YELLOW, plain};
use crate::cures::removals::IDLE_SYNCS;
use crate::cures::removals::repair::{Blocked, Leftover};
use crate::fields::Path;
use crate::text::first_few;

const MAX_NAMED: usize = 4;

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn named(paths: &[Path]) -> String {
    first_few(paths.iter(), MAX_NAMED)
}

/// Fields that controllers keep are many and seldom wanted, so they are listed only `in_full`.
pub(super) fn plan(report: &RepairReport, in_full: bool) -> String {
    let mut text = String::new();
    for app in &report.apps {
        let objects = app.objects.iter().map(|object| (object, lines(app, object, in_full)));
        let objects: Vec<_> = objects.filter(|(_, lines)| !lines.is_empty()).collect();
        if !objects.is_empty() {
            let _ = writeln!(text, "{BOLD}{}{BOLD:#}", plain(app.app.as_str()));
        }
        for (object, lines) in objects {
            let _ = writeln!(text, "  {}", plain(&object.object.key().to_string()));
            for PlanLine { style, label, detail } in lines {
                let _ = writeln!(text, "    {style}{label:<9}{style:#}{}", plain(&detail));
            }
        }
    }
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    for app in &report.apps {
        if let Some(note) = &app.note {
            notes.entry(note).or_default().push(&app.app);
        }
    }
    for (note, apps) in notes {
        let whose = if let [app] = apps[..] {
            app.to_string()
        } else {
            count(apps.len(), "app")
        };
        let _ = writeln!(
            text,
            "{YELLOW}note:{YELLOW:#} {}",
            plain(&format!("for {whose}, {note}"))
        );
    }
    text
}

struct PlanLine {
    style: Style,
    label: &'static str,
    detail: String,
}

fn lines(app: &AppPlan, object: &ObjectPlan, in_full: bool) -> Vec<PlanLine> {
    let plan = &object.repair.plan;
    let mut lines = Vec::new();
    let mut add = |style, label, detail| lines.push(PlanLine { style, label, detail });
    if !plan.records.is_empty() {
        add(GREEN, "record", named(&plan.records));
    }
    if !plan.takes_from.is_empty() {
        let managers = plan.takes_from.join(", ");
        add(GREEN, "take", format!("the declared fields from {managers}"));
    }
    if !object.repair.unstamps.is_empty() {
        let paths = named(&object.repair.unstamps);
        add(GREEN, "unstamp", format!("{paths}: no longer safe to leave to Argo CD"));
    }
    let remover = if app.self_heals() { "self-heal" } else { "the next sync" };
    for path in &plan.exposes {
        add(
            RED,
            "expose",
            format!("{path}: git dropped it, so {remover} removes it"),
        );
    }
    for path in &plan.removes {
        add(RED, "remove", path.to_string());
    }
    for path in &plan.absent {
        add(DIM, "absent", format!("{path}: the object has no such field"));
    }
    for Blocked { path, manager } in &plan.blocked {
        add(
            YELLOW,
            "blocked",
            format!("{path}: git dropped it, but {manager} also owns it"),
        );
    }
    for Leftover { path, managers, in_use } in plan.leftovers.iter().filter(|leftover| in_full || !leftover.in_use) {
        let owners = if managers.is_empty() {
            "no owner".into()
        } else {
            managers.join(", ")
        };
        let style = if *in_use { DIM } else { YELLOW };
        add(style, "extra", format!("{path} ({owners})"));
    }
    if plan.paused {
        let detail = format!("by the circuit breaker: to resume, remove the annotation {IDLE_SYNCS}");
        add(YELLOW, "paused", detail);
    }
    if let Some(error) = &object.error {
        add(RED, "error", error.clone());
    }
    lines
}

pub(super) fn outcome(report: &RepairReport) -> String {
    let objects = || report.apps.iter().flat_map(|app| &app.objects);
    let planned = objects().filter(|object| object.repair.plan.patch.is_some());
    let examined = count(report.examined, "object");
    let mut text = String::new();
    for (object, error) in planned
        .clone()
        .filter_map(|plan| Some((&plan.object, plan.error.as_ref()?)))
    {
        let _ = writeln!(
            text,
            "{RED}error:{RED:#} {}",
            plain(&format!("{}: {error}", object.key()))
        );
    }
    let _ = match (planned.count(), report.applied) {
        (0, _) => writeln!(text, "Nothing to repair in {examined}."),
        (planned, false) => writeln!(
            text,
            "{planned} of {examined} to repair. Nothing was written: add --yes."
        ),
        (_, true) => writeln!(
            text,
            "Repaired {} of {examined}.",
            objects().filter(|object| object.written).count()
        ),
    };
    if objects()
        .flat_map(|object| &object.repair.plan.leftovers)
        .any(|leftover| !leftover.in_use)
    {
        text.push_str("Extra fields are live and not in git. To delete one: --remove KIND/NAME PATH\n");
    }
    text
}
