use jiff::ToSpan;
use serde_json::{Value, json};

use super::{Pause, due_patch};
use crate::argocd::names;
use crate::fields::Object;
use crate::testing::{ALICE, APPLICATION_SET, ARGOCD, Case, OPERATOR, application, synced};

const UI: &str = "system:serviceaccount:argocd:argocd-server";
const PAUSE: &str = r#"{"for":"30m","reason":"INC-7"}"#;
const AUTOMATED: &str = "/spec/syncPolicy/automated";

/// A generated app that self-heals. It has deployed `good`, and then `bad`, which git still has.
fn generated() -> Value {
    let mut app = application("web");
    app["metadata"]["ownerReferences"] = json!([{"kind": "ApplicationSet", "name": "all"}]);
    app["spec"]["syncPolicy"] = json!({"automated": {"selfHeal": true}});
    app["status"] = json!({
        "reconciledAt": "1970-01-01T00:00:00Z",
        "sync": {"status": "Synced", "revision": "bad"},
        "history": [{"revision": "good"}, {"revision": "bad"}],
    });
    app
}

fn patched(app: &Value, patch: &Value) -> Value {
    let mut app = app.clone();
    json_patch::merge(&mut app, patch);
    app
}

fn annotation(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

fn policy(automated: &Value) -> Value {
    json!({"spec": {"syncPolicy": {"automated": automated}}})
}

fn note(app: &Value) -> Option<Pause> {
    Pause::of_object(&Object::parse(&app.to_string()).unwrap())
}

fn is_on(app: &Value) -> bool {
    app.pointer(AUTOMATED)
        .is_some_and(|automated| automated["enabled"] != false)
}

struct Stage {
    case: Case,
    app: Value,
}

impl Stage {
    fn new(config: &str, app: Value) -> Self {
        Self {
            case: Case::with(config),
            app,
        }
    }

    fn paused() -> Self {
        let mut stage = Self::new("", generated());
        stage.write(ALICE, &annotation(names::PAUSE, PAUSE));
        stage
    }

    fn write(&mut self, user: &str, patch: &Value) -> Vec<String> {
        let (app, decision) = self.case.mutate(user, &self.app, &patched(&self.app, patch));
        self.app = app;
        decision.entries.into_iter().map(|entry| entry.message).collect()
    }

    /// The ApplicationSet controller removes the annotations that its template lacks.
    fn regenerate(&mut self, automated: &Value) {
        let mut patch = annotation(names::PAUSED, Value::Null);
        json_patch::merge(&mut patch, &policy(automated));
        patch["spec"]["syncPolicy"]["automated"]["enabled"] = automated["enabled"].clone();
        self.write(APPLICATION_SET, &patch);
    }

    fn roll_back(&mut self) {
        self.write(
            UI,
            &json!({"operation": {"initiatedBy": {"username": "carol"}, "sync": {"revision": "good"}}}),
        );
        self.write(ARGOCD, &json!({"operation": null}));
        self.compare();
        self.run_sidecar();
    }

    fn is_refresh_requested(&self) -> bool {
        self.app["metadata"]["annotations"][names::REFRESH].is_string()
    }

    fn compare(&mut self) {
        self.write(ARGOCD, &annotation(names::REFRESH, Value::Null));
    }

    fn due(&self) -> Option<Value> {
        due_patch(&serde_json::from_value(self.app.clone()).unwrap(), self.case.now)
    }

    fn run_sidecar(&mut self) {
        if let Some(patch) = self.due() {
            self.write("system:serviceaccount:driftgate:driftgate", &patch);
        }
    }

    #[track_caller]
    fn assert_resumes_only_after_a_comparison(&mut self) {
        self.run_sidecar();
        assert!(
            self.is_refresh_requested() && !is_on(&self.app) && self.due().is_none(),
            "{}",
            self.app
        );
        self.compare();
        self.run_sidecar();
        assert_eq!(self.app.pointer(AUTOMATED), generated().pointer(AUTOMATED));
        assert!(self.is_refresh_requested() && note(&self.app).is_none(), "{}", self.app);
    }
}

#[test]
fn no_pause_ends_on_a_stale_view_of_git() {
    let unlock = annotation(names::UNLOCK, r#"{"for":"30m","reason":"INC-7","pauseSync":true}"#);
    let starts_and_ends = [
        (annotation(names::PAUSE, PAUSE), Some(annotation(names::PAUSE, "end"))),
        (
            annotation(names::PAUSE, PAUSE),
            Some(policy(&json!({"selfHeal": true}))),
        ),
        (annotation(names::PAUSE, PAUSE), None),
        (unlock.clone(), Some(annotation(names::UNLOCK, "end"))),
        (unlock.clone(), Some(annotation(names::PAUSE, "end"))),
        (unlock, None),
    ];
    for (start, end) in starts_and_ends {
        let mut stage = Stage::new("", generated());
        stage.write(ALICE, &start);
        assert!(!is_on(&stage.app) && stage.due().is_none());
        match end {
            Some(end) => drop(stage.write(UI, &end)),
            None => stage.case.now += 30.minutes(),
        }
        stage.assert_resumes_only_after_a_comparison();
    }
}

#[test]
fn a_pause_ends_without_the_webhook_and_without_argo_cd() {
    let mut stage = Stage::paused();
    for wait in [30.minutes(), 1.minute()] {
        stage.case.now += wait;
        stage.app = patched(&stage.app, &stage.due().unwrap());
    }
    assert!(is_on(&stage.app) && note(&stage.app).is_none());
}

#[test]
fn turning_auto_sync_off_holds_against_the_set_whose_write_stores_nothing() {
    for off in [json!(null), json!({"enabled": false})] {
        let mut stage = Stage::new("pause: {for: 1h}", generated());
        let said = stage.write(UI, &policy(&off));
        assert_eq!(
            said,
            ["Auto-sync is paused until 1970-01-01T01:00:00Z: auto-sync was turned off"]
        );
        stage.regenerate(&json!({"selfHeal": true}));
        let held = stage.app.clone();
        stage.regenerate(&json!({"selfHeal": true}));
        assert!(!is_on(&held) && stage.app == held);
        stage.case.now += 1.hour();
        stage.assert_resumes_only_after_a_comparison();
    }
}

#[test]
fn only_a_person_starts_one_and_only_against_an_owner() {
    let ownerless = patched(&generated(), &json!({"metadata": {"ownerReferences": null}}));
    let cases = [
        ("", generated(), OPERATOR),
        ("", generated(), APPLICATION_SET),
        ("", generated(), ARGOCD),
        ("", ownerless, UI),
        ("guard: deny", generated(), UI),
        ("pause: observe", generated(), UI),
        ("scopes: [{apps: web, pause: off}]", generated(), UI),
    ];
    for (config, app, user) in cases {
        let mut stage = Stage::new(config, app);
        stage.write(user, &policy(&Value::Null));
        assert_eq!(note(&stage.app), None, "{config} {user}");
    }
    let mut stage = Stage::paused();
    let before = note(&stage.app);
    stage.write(
        APPLICATION_SET,
        &annotation(names::PAUSE, r#"{"for":"7d","reason":"longer"}"#),
    );
    stage.write(ALICE, &annotation(names::PAUSED, "forged"));
    assert_eq!(note(&stage.app), before);
}

#[test]
fn a_set_that_ignores_the_policy_is_left_to_the_person() {
    let mut stage = Stage::new("", generated());
    stage.write(UI, &policy(&Value::Null));
    stage.write(APPLICATION_SET, &annotation(names::PAUSED, Value::Null));
    assert!(note(&stage.app).is_none() && !is_on(&stage.app));
}

#[test]
fn a_rollback_holds_until_git_has_moved() {
    let mut stage = Stage::paused();
    stage.roll_back();
    assert_eq!(note(&stage.app).unwrap().rollback.unwrap().by, "carol");
    stage.case.now += 144.hours();
    stage.app["status"]["sync"] = json!({"status": "Unknown", "revision": "main"});
    assert_eq!(stage.due(), None);
    stage.app["status"]["sync"] = json!({"status": "OutOfSync", "revision": "fixed"});
    stage.assert_resumes_only_after_a_comparison();

    let mut stage = Stage::paused();
    stage.roll_back();
    stage.case.now += 168.hours();
    stage.assert_resumes_only_after_a_comparison();
}

#[test]
fn a_rollback_outlasts_its_unlock_and_yields_to_a_later_sync_or_pause() {
    let mut stage = Stage::new("", generated());
    stage.write(
        ALICE,
        &annotation(names::UNLOCK, r#"{"for":"30m","reason":"INC-7","pauseSync":true}"#),
    );
    stage.roll_back();
    stage.write(ALICE, &annotation(names::UNLOCK, "end"));
    assert_eq!(note(&stage.app).unwrap().ending, None);

    stage.write(ALICE, &annotation(names::PAUSE, PAUSE));
    stage.app["status"]["sync"]["revision"] = "unrelated".into();
    assert_eq!(stage.due(), None, "the later pause holds whatever git does");

    stage.write(UI, &json!({"operation": {"sync": {"revision": "unrelated"}}}));
    assert_eq!(note(&stage.app).unwrap().rollback, None);
}

#[test]
fn rolling_sync_starts_no_sync_after_a_rollback() {
    let mut app = patched(&generated(), &policy(&json!({"enabled": false})));
    app["status"]["history"][1]["initiatedBy"] = json!({"username": "applicationset-controller", "automated": true});
    let mut stage = Stage::new("", app);
    stage.roll_back();
    let held = stage.app.clone();
    let by_set = json!({"initiatedBy": {"username": "applicationset-controller", "automated": true}, "sync": {}});
    stage.write(
        APPLICATION_SET,
        &json!({"operation": by_set, "metadata": {"annotations": null}}),
    );
    assert!(note(&held).is_some() && stage.app == held, "{}", stage.app);
}

#[test]
fn a_child_keeps_its_parents_policy_with_the_switch_off() {
    let child = synced(patched(&generated(), &json!({"metadata": {"ownerReferences": null}})));
    let mut stage = Stage::new("", child.clone());
    stage.write(UI, &policy(&json!({"enabled": false, "selfHeal": null})));
    assert_eq!(
        stage.app.pointer(AUTOMATED),
        Some(&json!({"selfHeal": true, "enabled": false}))
    );
    let decision = stage.case.validate(UI, &child, &stage.app);
    assert!(
        decision.warnings.is_empty() && !decision.entries[0].drift,
        "{decision:?}"
    );

    stage.case.request["options"] = json!({"fieldManager": names::SYNC_MANAGER});
    for _ in 0..2 {
        stage.write(ARGOCD, &json!({"metadata": {"labels": {"team": "shop"}}}));
    }
    stage.case.request["options"] = Value::Null;
    stage.write(ALICE, &annotation(names::PAUSE, "end"));
    stage.assert_resumes_only_after_a_comparison();
}

#[test]
fn a_commit_from_before_the_rollback_does_not_end_it() {
    let mut stage = Stage::paused();
    stage.write(UI, &json!({"operation": {"sync": {"revision": "good"}}}));
    assert!(stage.is_refresh_requested());
    stage.app["status"]["sync"]["revision"] = "not yet polled".into();
    stage.compare();
    stage.run_sidecar();
    stage.write(UI, &json!({"operation": {"sync": {"revision": "never deployed"}}}));
    assert_eq!(note(&stage.app).unwrap().rollback.unwrap().from, ["not yet polled"]);
    assert_eq!(stage.due(), None);
}

#[test]
fn a_policy_that_git_drops_during_the_pause_does_not_return() {
    let child = patched(&generated(), &json!({"metadata": {"ownerReferences": null}}));
    let mut stage = Stage::new("", synced(child.clone()));
    stage.write(ALICE, &annotation(names::PAUSE, PAUSE));
    stage.case.request["options"] = json!({"fieldManager": names::SYNC_MANAGER});
    let dropped = synced(patched(&child, &policy(&Value::Null)));
    stage.write(
        ARGOCD,
        &json!({"metadata": dropped["metadata"], "spec": {"syncPolicy": null}}),
    );
    assert_eq!(note(&stage.app).unwrap().held.automated, None);
}

#[test]
fn the_end_of_an_unlock_leaves_somebody_elses_pause() {
    let mut stage = Stage::paused();
    stage.write(
        UI,
        &annotation(names::UNLOCK, r#"{"for":"3h","reason":"INC-8","pauseSync":true}"#),
    );
    stage.write(UI, &annotation(names::UNLOCK, "end"));
    let pause = note(&stage.app).unwrap();
    assert_eq!((pause.by.as_str(), pause.ending), (ALICE, None));
}
