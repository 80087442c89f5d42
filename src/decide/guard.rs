//! The guard: what to say about drift, and whether to allow it. See `docs/guard.md`.

use std::fmt;

use super::drift::Drift;
use crate::admission::{Decision, Write};
use crate::argocd::{Application, Writer, names};
use crate::config::GuardMode;
use crate::cures::unlock::Unlock;
use crate::entry::{Entry, Evidence, Outcome, Redactor, Verdict};
use crate::fields::Path;
use crate::text::{clipped, listed};

/// The characters that a message gives to paths, a URL or a name, so that a line fits on a terminal.
const ROOM: usize = 72;

/// A denied write has nothing to settle, so it is spared the `evidence`.
pub(super) fn judge(write: &Write, drift: &Drift, mut entry: Entry, evidence: impl FnOnce() -> Evidence) -> Decision {
    let mut decision = Decision::default();
    let is_stamp = write.manager == Some(names::DRIFTGATE_MANAGER)
        && drift.declared.is_empty()
        && drift.records_only_grew
        && drift
            .bookkeeping
            .iter()
            .all(|path| !write.snapshot.settings.is_mark(path, write.subject));
    entry.drift = drift.is_drift() && !is_stamp;
    if let Some((app, mode)) = mode(write) {
        let unlock = Unlock::active(app, write.now);
        if entry.drift && mode == GuardMode::Deny && !must_pass(write, drift) {
            if let Some(leave) = leave(write, unlock.as_ref()) {
                entry.message = leave;
            } else {
                decision.denial = Some(denial(write, app, drift));
                (entry.verdict, entry.outcome) = (Verdict::Denied, Outcome::Denied);
            }
        }
        if mode != GuardMode::Audit && decision.denial.is_none() {
            let warned = entry.drift.then(|| {
                [
                    finding(write, app, drift),
                    fate(app, unlock.as_ref()),
                    advice(app, drift),
                ]
            });
            decision.warnings = warned
                .into_iter()
                .flatten()
                .chain(addition(write, app, drift))
                .collect();
            entry.verdict = if decision.warnings.is_empty() {
                Verdict::Allowed
            } else {
                Verdict::Warned
            };
        }
    }
    write.redactor().paths_of(&mut entry);
    entry.evidence = decision.denial.is_none().then(evidence);
    decision.entries.push(entry);
    decision
}

pub(super) fn may_deny(write: &Write) -> bool {
    matches!(mode(write), Some((_, GuardMode::Deny)))
}

/// None if the guard has no say in this write.
fn mode<'a>(write: &Write<'a>) -> Option<(&'a Application, GuardMode)> {
    let app = write.app.filter(|_| write.writer == Writer::Other)?;
    Some((app, write.config().guard_mode(&app.subject(namespace(write)))))
}

/// For scopes, a Namespace lies in itself.
fn namespace<'a>(write: &Write<'a>) -> &'a str {
    let meta = &write.subject.meta;
    if write.subject.is("", "Namespace") {
        &meta.name
    } else {
        &meta.namespace
    }
}

/// Denying these could lock a cluster, or leave it unable to delete something.
fn must_pass(write: &Write, drift: &Drift) -> bool {
    let only_finalizers = !drift.deletion
        && drift.bookkeeping.is_empty()
        && drift
            .declared
            .iter()
            .all(|path| path.is_under(&["metadata", "finalizers"]));
    only_finalizers || write.subject.meta.terminating || namespace(write) == write.config().namespace
}

/// On whose authority this drift passes `deny`, for the record.
fn leave(write: &Write, unlock: Option<&Unlock>) -> Option<String> {
    let unlocked = unlock.map(|it| format!("Allowed by the unlock of {}: {}", it.by, it.reason));
    let groups = &write.config().guard.break_glass_groups;
    let group = || {
        write
            .request
            .user_info
            .groups
            .iter()
            .find(|group| groups.matches(group))
    };
    unlocked.or_else(|| Some(format!("Allowed for the break-glass group {}", group()?)))
}

fn denial(write: &Write, app: &Application, drift: &Drift) -> String {
    let healing = if app.self_heals() { "Self-heal" } else { "The next sync" };
    let pause = if app.automated.is_some() { " --pause-sync" } else { "" };
    format!(
        "\n  {}.\n  {healing} would revert this.\n  {}.\n  In an emergency: driftgate unlock {} --for 30m{pause} --reason TEXT",
        finding(write, app, drift),
        advice(app, drift),
        app.id,
    )
}

fn finding(write: &Write, app: &Application, drift: &Drift) -> String {
    let what = match drift {
        Drift { deletion: true, .. } => "declares this object".to_owned(),
        Drift { declared, .. } if !declared.is_empty() => format!("declares {}", paths(write, declared)),
        Drift { bookkeeping, .. } => format!("keeps its records in {}", paths(write, bookkeeping)),
    };
    format!("Argo CD app {} {what}", app.id)
}

/// Warnings and denials end up in pipelines' logs, and a path may have a set's member in it.
fn paths(write: &Write, paths: &[Path]) -> String {
    let redactor = write.redactor();
    listed(
        &paths.iter().map(|path| Shown { redactor, path }).collect::<Vec<_>>(),
        ROOM,
    )
}

/// Redacts only when it is printed, which few of a long list are.
struct Shown<'a> {
    redactor: Redactor<'a>,
    path: &'a Path,
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.redactor.path(self.path).fmt(f)
    }
}

fn fate(app: &Application, unlock: Option<&Unlock>) -> String {
    match unlock {
        Some(Unlock {
            pause: Some(_), until, ..
        }) => {
            format!("Auto-sync is paused until {until}. Any sync will revert this")
        }
        _ if app.self_heals() => "Self-heal will revert this".into(),
        _ => "Self-heal is off, so this stays until the next sync".into(),
    }
}

fn advice(app: &Application, drift: &Drift) -> String {
    let verb = if drift.deletion {
        "Remove it from"
    } else {
        "Make the change in"
    };
    format!("{verb} {}", git(app))
}

fn addition(write: &Write, app: &Application, drift: &Drift) -> Option<String> {
    (write.is_by_person() && !drift.additions.is_empty()).then(|| {
        let (app, paths) = (&app.id, paths(write, &drift.additions));
        format!("Argo CD app {app} does not declare {paths}, so it will never show or remove it")
    })
}

/// Where the manifests come from, without any credentials in the URL.
fn git(app: &Application) -> String {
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
        .map(|place| format!(" ({})", clipped(place, ROOM)))
        .unwrap_or_default();
    let others = if app.sources.len() > 1 {
        ", or another of the app's sources"
    } else {
        ""
    };
    format!(
        "{}{place}{others}",
        clipped(&crate::entry::redact::without_credentials(&source.repo_url), ROOM)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::argocd::names;
    use crate::testing::{ALICE, ARGOCD, Case, config_map, synced};

    fn edit(case: &Case, user: &str, change: impl Fn(&mut Value)) -> crate::admission::Decision {
        let old = synced(config_map(&json!({"a": "1"})));
        let mut new = old.clone();
        change(&mut new);
        case.validate(user, &old, &new)
    }

    fn declared(object: &mut Value) {
        object["data"]["a"] = json!("2");
    }

    #[test]
    fn each_mode_answers_drift_in_its_own_way() {
        let [audit, warn, deny] =
            ["audit", "warn", "deny"].map(|mode| edit(&Case::with(&format!("guard: {mode}")), ALICE, declared));
        assert!(audit.warnings.is_empty() && audit.denial.is_none() && audit.entries[0].drift);
        assert_eq!(warn.warnings[0], "Argo CD app argocd/shop declares data.a");
        assert!(deny.denial.unwrap().contains("https://git.example.com/shop"));
    }

    #[test]
    fn deny_spares_argo_cd_controllers_and_the_break_glass_group() {
        let case = Case::with("guard: deny");
        assert_eq!(edit(&case, ARGOCD, declared).denial, None);
        assert_eq!(
            edit(
                &case,
                "system:serviceaccount:kube-system:generic-garbage-collector",
                declared
            )
            .denial,
            None
        );
        assert_eq!(
            edit(
                &Case::with("guard: {mode: deny, breakGlassGroups: staff}"),
                ALICE,
                declared
            )
            .denial,
            None
        );
    }

    #[test]
    fn the_mark_and_the_record_are_guarded_too() {
        for key in [names::TRACKING_ID, names::LAST_APPLIED] {
            let decision = edit(&Case::with("guard: deny"), ALICE, |new| {
                new["metadata"]["annotations"][key] = json!("{}");
            });
            assert!(decision.denial.unwrap().contains(key));
        }
    }

    #[test]
    fn an_ignored_path_is_no_drift() {
        let mut case = Case::with("guard: deny");
        case.app["spec"]["ignoreDifferences"] = json!([{"kind": "ConfigMap", "jqPathExpressions": [".data.a"]}]);
        let decision = edit(&case, ALICE, declared);
        assert!(decision.denial.is_none() && !decision.entries[0].drift && decision.entries[0].changes[0].declared);
    }

    #[test]
    fn an_undeclared_field_gets_a_warning_and_no_denial() {
        let decision = edit(&Case::with("guard: deny"), ALICE, |new| new["data"]["b"] = json!("2"));
        assert!(decision.denial.is_none() && decision.warnings[0].contains("does not declare data.b"));
    }

    #[test]
    fn an_unlock_lifts_deny_on_the_record_until_it_expires() {
        let mut case = Case::with("guard: deny");
        let note = json!({"v": 1, "by": "bob", "reason": "INC-7", "at": case.now, "until": "1970-01-01T00:30:00Z"});
        case.app["metadata"]["annotations"][names::UNLOCKED] = note.to_string().into();
        let decision = edit(&case, ALICE, declared);
        assert!(decision.denial.is_none() && decision.entries[0].drift && !decision.warnings.is_empty());
        assert_eq!(decision.entries[0].message, "Allowed by the unlock of bob: INC-7");
        case.now = "1970-01-01T00:30:00Z".parse().unwrap();
        assert!(
            edit(&case, ALICE, declared)
                .denial
                .unwrap()
                .contains("driftgate unlock argocd/shop")
        );
    }

    #[test]
    fn a_dry_run_gets_the_same_verdict() {
        for mode in ["guard: warn", "guard: deny"] {
            let [real, dry] = [Case::with(mode), Case::with(mode).dry_run()].map(|case| edit(&case, ALICE, declared));
            assert!(real.denial.is_some() || !real.warnings.is_empty());
            assert_eq!(
                (real.denial, real.warnings, dry.entries),
                (dry.denial, dry.warnings, Vec::new())
            );
        }
    }

    #[test]
    fn nothing_holds_up_an_object_that_is_being_deleted() {
        let mut old = synced(config_map(&json!({"a": "1"})));
        old["metadata"]["deletionTimestamp"] = "2027-01-05T09:30:00Z".into();
        let mut new = old.clone();
        declared(&mut new);
        assert_eq!(Case::with("guard: deny").validate(ALICE, &old, &new).denial, None);
    }

    #[test]
    fn a_namespace_is_in_the_scope_that_names_it() {
        let case = Case::with("scopes: [{namespaces: vault, guard: deny}]");
        let is_denied = |name: &str| {
            let namespace = synced(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
            case.validate(ALICE, &namespace, &Value::Null).denial.is_some()
        };
        assert_eq!([is_denied("vault"), is_denied("other")], [true, false]);
    }

    #[test]
    fn messages_fit_on_a_terminal_and_hold_no_password() {
        let keys = |value: &str| {
            (0..50)
                .map(|n| (format!("{n}{}", "k".repeat(200)), value))
                .collect::<Value>()
        };
        let old = synced(config_map(&keys("1")));
        let mut new = old.clone();
        new["data"] = keys("2");
        for mode in ["guard: warn", "guard: deny"] {
            let mut case = Case::with(mode);
            case.app["spec"]["source"]["repoURL"] = format!("https://u:hunter2@git/\n{}", "r".repeat(300)).into();
            let decision = case.validate(ALICE, &old, &new);
            let text = decision.denial.unwrap_or(decision.warnings.join("\n"));
            assert!(text.contains("and 49 more") && !text.contains("hunter2"), "{text}");
            assert!(
                text.lines().count() <= 5 && text.lines().all(|line| line.chars().count() <= 120),
                "{text}"
            );
        }
    }
}
