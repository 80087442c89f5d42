//! Syncs that wait, syncs that were refused, and commits that auto-sync skipped.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::behind::Behind;
use super::outlook::{Counts, Outlook};
use super::plan::{Stage, Step, stage_to_rescue};
use super::refused::{self, Since};
use super::skipped;
use super::stalled::{self, Wait};
use super::stuck_sync::StuckSync;
use crate::argocd::{Project, captured, names};
use crate::config::{CureMode, RescueSettings};
use crate::time::after;

const FORBIDDEN: &str = r#"configmaps is forbidden: User "argocd" cannot create resource "configmaps""#;
const DENIED: &str = r#"admission webhook "policy.example.com" denied the request: no"#;
const NOT_IN_PROJECT: &str = "resource :ConfigMap is not permitted in project default";
const NO_CRD: &str = "The Kubernetes API could not find example.com/Widget for requested resource shop/w.";

/// Counted from the start of the captured operation, which failed at 2.
fn at(seconds: u64) -> Timestamp {
    after("2026-12-25T08:18:43Z".parse().unwrap(), Duration::from_secs(seconds))
}

fn with(app: &Value, patch: &Value) -> Value {
    let mut app = app.clone();
    json_patch::merge(&mut app, patch);
    app
}

fn with_state(app: &Value, state: &Value) -> Value {
    with(app, &json!({"status": {"operationState": state}}))
}

fn read(app: &Value) -> StuckSync {
    StuckSync::read(&app.to_string()).unwrap()
}

fn resource(kind: &str, fields: &Value) -> Value {
    with(&json!({"kind": kind, "namespace": "shop", "name": "web"}), fields)
}

/// A sync that has applied a Deployment and waits for it. A ConfigMap is in a later wave.
fn waiting() -> Value {
    let failed = captured::state("3.5.1", "failed-broken");
    let state = json!({
        "phase": "Running",
        "finishedAt": null,
        "retryCount": null,
        "message": "waiting for healthy state of apps/Deployment/web",
        "syncResult": {"resources": [resource("Deployment", &json!({"status": "Synced", "hookPhase": "Running"}))]},
    });
    let operation = &failed["status"]["operationState"]["operation"];
    let running = with(&with_state(&failed, &state), &json!({"operation": operation}));
    compared(&running, operation["sync"]["revision"].as_str().unwrap(), "Synced")
}

/// After a comparison with `revision`, in which the Deployment has this status.
fn compared(app: &Value, revision: &str, status: &str) -> Value {
    let resources = [
        resource("Deployment", &json!({"status": status})),
        resource("ConfigMap", &json!({"status": "OutOfSync"})),
    ];
    with(
        app,
        &json!({"status": {"sync": {"revision": revision}, "resources": resources}}),
    )
}

fn with_running_hook(app: &Value) -> Value {
    let hook = resource("Job", &json!({"hookType": "PreSync", "hookPhase": "Running"}));
    with_state(app, &json!({"syncResult": {"resources": [hook]}}))
}

/// Whether the status alone calls for a termination at `seconds`, when `before` was seen from 0 to 10.
fn is_overtaken(before: &Value, now: &Value, seconds: u64, settings: RescueSettings) -> bool {
    let stuck = read(now);
    let mut wait = Wait::default();
    wait.observe(&read(before), at(0));
    wait.observe(&read(before), at(10));
    wait.observe(&stuck, at(seconds));
    let stage = stage_to_rescue(&stuck.app, None, Some(&Project::default()), at(seconds));
    let overdue = wait.overdue(&stuck, stalled::required_wait(&settings, 0), at(seconds));
    matches!(stage, Ok(Stage::Waiting { .. }))
        && stalled::may_be_overtaken(&stuck, &settings)
        && overdue
            .iter()
            .any(|result| !wait.signs_of_change(&stuck, result).is_empty())
}

#[test]
fn a_commit_that_changes_the_awaited_resource_overtakes_the_sync_once_it_has_stalled() {
    let fixed = compared(&waiting(), "fix", "OutOfSync");
    assert!(!is_overtaken(&waiting(), &fixed, 29, RescueSettings::default()));
    assert!(is_overtaken(&waiting(), &fixed, 30, RescueSettings::default()));
}

#[test]
fn nothing_else_terminates_a_sync() {
    let fixed = compared(&waiting(), "fix", "OutOfSync");
    let own_revision = &read(&waiting()).app.revisions[0];
    let always_differs = compared(&waiting(), own_revision, "OutOfSync");
    let by_person = json!({"initiatedBy": {"automated": null, "username": "alice"}});
    let persons = with(
        &with_state(&fixed, &json!({"operation": by_person})),
        &json!({"operation": by_person}),
    );
    let cases = [
        (
            "an unrelated commit",
            waiting(),
            compared(&waiting(), "other", "Synced"),
        ),
        ("an edit, and no commit", waiting(), always_differs.clone()),
        ("a resource that always differs", always_differs, fixed.clone()),
        ("a person's sync", waiting(), persons),
        (
            "no auto-sync",
            waiting(),
            with(&fixed, &json!({"spec": {"syncPolicy": {"automated": null}}})),
        ),
        (
            "a source that is not compared yet",
            waiting(),
            with(&fixed, &json!({"spec": {"source": {"path": "b"}}})),
        ),
    ];
    for (case, before, now) in cases {
        assert!(!is_overtaken(&before, &now, 3600, RescueSettings::default()), "{case}");
    }
}

#[test]
fn a_running_hook_is_terminated_only_if_asked() {
    let before = with_running_hook(&waiting());
    let fixed = compared(&before, "fix", "OutOfSync");
    let mut settings = RescueSettings::default();
    assert!(!is_overtaken(&before, &fixed, 3600, settings));
    settings.hooks = true;
    assert!(is_overtaken(&before, &fixed, 3600, settings));
    assert!(!is_overtaken(
        &before,
        &compared(&before, "other", "Synced"),
        3600,
        settings
    ));
}

#[test]
fn a_commit_every_20_s_lets_any_rollout_finish() {
    const COMMITS_APART: u64 = 20;
    for rollout in [10, 45, 300, 3600] {
        let mut terminations = 0;
        // Each sync starts at a commit, and is terminated when it has stalled and the next commit is there.
        while stalled::required_wait(&RescueSettings::default(), terminations)
            .as_secs()
            .max(COMMITS_APART)
            < rollout
        {
            terminations += 1;
            assert!(terminations <= 7, "a rollout of {rollout} s");
        }
    }
    // The count is of the app, whatever its revision, and only a successful sync starts it afresh.
    let counter = |app: &Value| stalled::counter(&read(app)).name;
    assert_eq!(counter(&waiting()), counter(&compared(&waiting(), "next", "OutOfSync")));
    assert_ne!(
        counter(&waiting()),
        counter(&with(&waiting(), &json!({"status": {"history": [{"id": 0}]}})))
    );
}

#[test]
fn a_hook_is_found_in_the_manifests_by_its_generated_name() {
    let stuck = read(&with_running_hook(&waiting()));
    let hook = stuck.results().next().unwrap();
    let job = |prefix: &str, image: &str| json!({"apiVersion": "v1", "kind": "Job", "metadata": {"generateName": prefix}, "spec": {"image": image}});
    assert!(stalled::is_changed_between(hook, &[job("we", "a")], &[job("we", "b")]));
    assert!(stalled::is_changed_between(hook, &[job("we", "a")], &[]));
    assert!(!stalled::is_changed_between(
        hook,
        &[job("we", "a"), job("db", "a")],
        &[job("we", "a"), job("db", "b")]
    ));
}

/// A sync whose retries are spent, with a failed resource for each message.
fn failed_with(messages: &[&str]) -> Value {
    let failure = |message| resource("ConfigMap", &json!({"status": "SyncFailed", "message": message}));
    let resources: Vec<_> = messages.iter().map(failure).collect();
    let failed = captured::state("3.5.1", "failed-broken");
    with_state(&failed, &json!({"syncResult": {"resources": resources}}))
}

fn step_after_refusal(app: &Value, since: Since, seconds: u64) -> Step {
    refused::step(&read(app), at(0), since, at(seconds))
}

#[test]
fn a_refusal_that_never_clears_costs_three_more_syncs_and_then_none() {
    for message in [FORBIDDEN, DENIED] {
        let app = failed_with(&[message]);
        let after_rearms = |rearms| Since {
            rearms,
            ..Since::default()
        };
        for (rearms, delay) in [30, 300, 1800].into_iter().enumerate() {
            assert_eq!(
                step_after_refusal(&app, after_rearms(rearms), delay - 1),
                Step::WaitUntil(at(delay))
            );
            assert!(matches!(
                step_after_refusal(&app, after_rearms(rearms), delay),
                Step::Write(_)
            ));
        }
        assert!(matches!(
            step_after_refusal(&app, after_rearms(3), 100_000),
            Step::Capped(_)
        ));
    }
}

#[test]
fn a_project_or_a_crd_is_waited_for_and_not_guessed_at() {
    let unchanged = Since {
        are_kinds_served: Some(false),
        ..Since::default()
    };
    let changes = [
        (
            NOT_IN_PROJECT,
            Since {
                has_project_changed: true,
                ..unchanged
            },
        ),
        (
            NO_CRD,
            Since {
                are_kinds_served: Some(true),
                ..unchanged
            },
        ),
    ];
    for (message, changed) in changes {
        let app = failed_with(&[message]);
        assert!(matches!(
            step_after_refusal(&app, unchanged, 100_000),
            Step::WaitUntil(_)
        ));
        assert!(matches!(step_after_refusal(&app, changed, 1), Step::Write(_)));
        let both = failed_with(&[NOT_IN_PROJECT, NO_CRD]);
        assert!(matches!(
            step_after_refusal(&both, changed, 100_000),
            Step::WaitUntil(_)
        ));
    }
}

#[test]
fn a_broken_manifest_or_a_hook_that_ran_is_not_synced_again_on_a_guess() {
    let mut hooked = failed_with(&[FORBIDDEN]);
    let results = hooked
        .pointer_mut("/status/operationState/syncResult/resources")
        .unwrap();
    let hook = resource("Job", &json!({"hookType": "PreSync", "hookPhase": "Succeeded"}));
    results.as_array_mut().unwrap().push(hook);
    for app in [hooked, failed_with(&[FORBIDDEN, "ConfigMap \"A\" is invalid"])] {
        assert_eq!(step_after_refusal(&app, Since::default(), 100_000), Step::Rest);
    }
}

#[test]
fn only_a_commit_that_came_during_the_sync_counts_as_skipped() {
    let ended = |app: &Value| {
        let state = json!({"phase": "Succeeded", "finishedAt": at(20), "message": "successfully synced"});
        with(&with_state(app, &state), &json!({"operation": null}))
    };
    let moved = compared(&waiting(), "next", "Synced");
    let during = Behind::track(None, &read(&moved).app, at(10));
    assert!(during.is_some());
    assert_eq!(Behind::track(during, &read(&ended(&moved)).app, at(60)), during);
    assert_eq!(Behind::track(None, &read(&ended(&moved)).app, at(60)), None);
    assert_eq!(Behind::track(None, &read(&waiting()).app, at(10)), None);

    let with_paths = with(
        &ended(&moved),
        &json!({"metadata": {"annotations": {names::GENERATE_PATHS: "."}}}),
    );
    let terminated = with_state(
        &with_paths,
        &json!({"phase": "Failed", "message": "Operation terminated"}),
    );
    let may_be_skipped = |app: &Value| skipped::may_be_skipped(&read(app), during.unwrap());
    assert!(may_be_skipped(&with_paths));
    assert!(!may_be_skipped(&ended(&moved)) && !may_be_skipped(&terminated));
}

#[test]
fn the_outlook_names_the_cause_and_the_rescue_and_quotes_no_message() {
    let no_self_heal = json!({"spec": {"syncPolicy": {"automated": {"selfHeal": false}}}});
    let cases = [
        (waiting(), "waiting for Deployment shop/web", "Once it has waited 30s"),
        (
            compared(&waiting(), "other", "Synced"),
            "other is queued",
            "lets it wait",
        ),
        (with_running_hook(&waiting()), "the hook Job shop/web", "rescue.hooks"),
        (failed_with(&[FORBIDDEN]), "the lack of a permission", "try again at"),
        (failed_with(&[NO_CRD]), "the lack of a CRD", "when the CRD is there"),
        (
            with(&failed_with(&[DENIED]), &no_self_heal),
            "an admission rule",
            "without selfHeal",
        ),
        (
            failed_with(&["hunter2 is invalid"]),
            "could not be applied",
            "does not repeat",
        ),
    ];
    for (app, cause, rescue) in cases {
        let outlook = Outlook {
            stuck: &read(&app),
            mode: CureMode::On,
            settings: RescueSettings::default(),
            project: Some(&Project::default()),
            has_argocd_api: false,
            counts: Counts::default(),
            now: at(10),
        };
        let said = outlook.describe().unwrap();
        assert!(
            said.contains(cause) && said.contains(rescue) && !said.contains("hunter2"),
            "{said}"
        );
    }
}
