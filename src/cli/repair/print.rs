//! The plan and its outcome, as text.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use super::Report;
use super::survey::{AppPlan, ObjectPlan};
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
pub(super) fn plan(report: &Report, in_full: bool) -> String {
    let mut text = String::new();
    for app in &report.apps {
        let objects = app.objects.iter().map(|object| (object, lines(app, object, in_full)));
        let objects: Vec<_> = objects.filter(|(_, lines)| !lines.is_empty()).collect();
        if !objects.is_empty() {
            let _ = writeln!(text, "{BOLD}{}{BOLD:#}", plain(app.app.as_str()));
        }
        for (object, lines) in objects {
            let _ = writeln!(text, "  {}", plain(&object.object.key().to_string()));
            for (style, label, line) in lines {
                let _ = writeln!(text, "    {style}{label:<9}{style:#}{}", plain(&line));
            }
        }
    }
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    report
        .apps
        .iter()
        .for_each(|app| notes.entry(&app.note).or_default().push(&app.app));
    for (note, apps) in notes
        .into_iter()
        .filter_map(|(note, apps)| Some((note.as_ref()?, apps)))
    {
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

fn lines(app: &AppPlan, object: &ObjectPlan, in_full: bool) -> Vec<(anstyle::Style, &'static str, String)> {
    let (plan, mut lines) = (&object.repair.plan, Vec::new());
    if !plan.records.is_empty() {
        lines.push((GREEN, "record", named(&plan.records)));
    }
    if !plan.takes_from.is_empty() {
        lines.push((
            GREEN,
            "take",
            format!("the declared fields from {}", plan.takes_from.join(", ")),
        ));
    }
    if !object.repair.unstamps.is_empty() {
        lines.push((
            GREEN,
            "unstamp",
            format!("{}: no longer safe to leave to Argo CD", named(&object.repair.unstamps)),
        ));
    }
    let remover = if app.self_heals() { "self-heal" } else { "the next sync" };
    lines.extend(plan.exposes.iter().map(|path| {
        (
            RED,
            "expose",
            format!("{path}: git dropped it, so {remover} removes it"),
        )
    }));
    lines.extend(plan.removes.iter().map(|path| (RED, "remove", path.to_string())));
    lines.extend(
        plan.absent
            .iter()
            .map(|path| (DIM, "absent", format!("{path}: the object has no such field"))),
    );
    for Blocked { path, manager } in &plan.blocked {
        lines.push((
            YELLOW,
            "blocked",
            format!("{path}: git dropped it, but {manager} also owns it"),
        ));
    }
    for Leftover { path, managers, in_use } in plan.leftovers.iter().filter(|it| in_full || !it.in_use) {
        let owners = if managers.is_empty() {
            "no owner".into()
        } else {
            managers.join(", ")
        };
        lines.push((
            if *in_use { DIM } else { YELLOW },
            "extra",
            format!("{path} ({owners})"),
        ));
    }
    if plan.paused {
        lines.push((
            YELLOW,
            "paused",
            format!("by the circuit breaker: to resume, remove the annotation {IDLE_SYNCS}"),
        ));
    }
    lines.extend(object.error.iter().map(|error| (RED, "error", error.clone())));
    lines
}

pub(super) fn outcome(report: &Report) -> String {
    let objects = || report.apps.iter().flat_map(|app| &app.objects);
    let (planned, examined) = (
        objects().filter(|it| it.repair.plan.patch.is_some()),
        count(report.examined, "object"),
    );
    let mut text = String::new();
    for (object, error) in planned.clone().filter_map(|it| Some((&it.object, it.error.as_ref()?))) {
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
            objects().filter(|it| it.written).count()
        ),
    };
    if objects()
        .flat_map(|it| &it.repair.plan.leftovers)
        .any(|leftover| !leftover.in_use)
    {
        text.push_str("Extra fields are live and not in git. To delete one: --remove KIND/NAME PATH\n");
    }
    text
}
