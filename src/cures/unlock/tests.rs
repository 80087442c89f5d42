use jiff::ToSpan;
use serde_json::{Value, json};

use super::{Unlock, expiry_patch};
use crate::argocd::names;
use crate::testing::{ALICE, APPLICATION_SET, ARGOCD, Case, OPERATOR, application, synced};

const PAUSE: &str = r#"{"for":"30m","reason":"INC-7","pauseSync":true}"#;

fn template() -> Value {
    let mut app = application("web");
    app["spec"]["syncPolicy"] = json!({"automated": {"selfHeal": true}});
    app
}

fn annotated(app: &Value, key: &str, value: &str) -> Value {
    let mut app = app.clone();
    app["metadata"]["annotations"][key] = value.into();
    app
}

fn ask(case: &Case, user: &str, old: &Value, request: &str) -> Value {
    case.mutate(user, old, &annotated(old, names::UNLOCK, request)).0
}

fn note(app: &Value) -> Option<Unlock> {
    Unlock::read(app["metadata"]["annotations"][names::UNLOCKED].as_str()?)
}

fn paused() -> Value {
    ask(&Case::new(), ALICE, &template(), PAUSE)
}

fn minutes_later(minutes: i64) -> Case {
    let case = Case::new();
    Case {
        now: case.now + minutes.minutes(),
        ..case
    }
}

#[test]
fn a_request_becomes_a_note_that_names_the_caller() {
    let request = annotated(&template(), names::UNLOCK, r#"{"for":"30m","reason":"INC-7"}"#);
    let (app, decision) = Case::new().mutate(ALICE, &template(), &request);
    assert_eq!(
        (note(&app).unwrap().by.as_str(), &app["spec"]),
        (ALICE, &template()["spec"])
    );
    assert_eq!(app["metadata"]["annotations"].get(names::UNLOCK), None);
    assert_eq!(
        decision.entries[0].message,
        "Unlocked until 1970-01-01T00:30:00Z: INC-7"
    );
}

#[test]
fn a_note_that_the_client_sends_is_discarded() {
    let forged = annotated(&template(), names::UNLOCKED, &note(&paused()).unwrap().to_annotation());
    for old in [template(), Value::Null] {
        assert_eq!(Case::new().mutate(ALICE, &old, &forged).0, template());
    }
}

#[test]
fn requests_that_are_stale_templated_or_unreadable_unlock_nothing() {
    let stale = annotated(&template(), names::UNLOCK, PAUSE);
    assert_eq!(Case::new().mutate(OPERATOR, &stale, &stale).0, template());
    assert_eq!(ask(&Case::new(), APPLICATION_SET, &template(), PAUSE), template());
    let (app, decision) = Case::new().mutate(ALICE, &template(), &annotated(&template(), names::UNLOCK, "please"));
    assert!(app == template() && decision.warnings[0].contains(r#"{"for":"30m""#));
}

#[test]
fn another_argo_cds_app_is_never_paused() {
    let mut foreign = template();
    foreign["status"]["controllerNamespace"] = "other".into();
    assert_eq!(ask(&Case::new(), ALICE, &foreign, PAUSE), foreign);
}

#[test]
fn a_pause_holds_against_the_owner_whose_write_becomes_a_no_op() {
    let (once, _) = Case::new().mutate(APPLICATION_SET, &paused(), &template());
    let (twice, decision) = Case::new().mutate(APPLICATION_SET, &once, &template());
    assert_eq!(once["spec"].get("syncPolicy"), None);
    assert!(twice == once && decision.entries.is_empty());
}

#[test]
fn ending_or_expiry_puts_auto_sync_back() {
    assert_eq!(ask(&Case::new(), OPERATOR, &paused(), "end"), template());
    assert_eq!(minutes_later(29).mutate(ARGOCD, &paused(), &paused()).0, paused());
    let (app, decision) = minutes_later(30).mutate(ARGOCD, &paused(), &paused());
    assert!(app == template() && decision.entries[0].message.contains("expired"));
}

#[test]
fn the_expiry_patch_needs_no_webhook() {
    let mut app = paused();
    json_patch::merge(&mut app, &expiry_patch(&note(&paused()).unwrap(), "1"));
    assert_eq!((note(&app), &app["spec"]), (None, &template()["spec"]));
}

#[test]
fn a_renewal_keeps_the_pause() {
    let renewed = ask(&minutes_later(20), ALICE, &paused(), r#"{"for":"1h","reason":"more"}"#);
    assert_eq!(
        minutes_later(79).mutate(ARGOCD, &renewed, &renewed).0["spec"].get("syncPolicy"),
        None
    );
    assert_eq!(minutes_later(80).mutate(ARGOCD, &renewed, &renewed).0, template());
}

#[test]
fn what_resumes_is_what_the_owner_last_wanted() {
    let end = |app: &Value| ask(&Case::new(), ALICE, app, "end")["spec"]["syncPolicy"].clone();
    let by_owner = |old: &Value, new: &Value| Case::new().mutate(APPLICATION_SET, old, new).0;
    let mut changed = template();
    changed["spec"]["syncPolicy"]["automated"] = json!({"prune": true});
    let held = by_owner(&paused(), &changed);
    assert_eq!(end(&held), changed["spec"]["syncPolicy"]);
    assert_eq!(end(&by_owner(&held, &application("web"))), Value::Null);
    // With `ignoreApplicationDifferences`, the owner never sends it at all.
    assert_eq!(
        end(&by_owner(&paused(), &application("web"))),
        template()["spec"]["syncPolicy"]
    );
}

#[test]
fn pausing_a_child_app_is_no_drift_from_its_parent() {
    let case = Case::with("guard: deny");
    let child = synced(template());
    let mut paused = ask(&case, ALICE, &child, PAUSE);
    let decision = case.validate(ALICE, &child, &paused);
    assert!(
        decision.denial.is_none() && decision.warnings.is_empty() && !decision.entries[0].drift,
        "{decision:?}"
    );
    let decision = case.validate(ALICE, &paused, &ask(&case, ALICE, &paused, "end"));
    assert!(
        decision.denial.is_none() && decision.warnings.is_empty(),
        "{decision:?}"
    );

    paused["spec"]["source"]["path"] = "other".into();
    assert!(
        case.validate(ALICE, &child, &paused)
            .denial
            .unwrap()
            .contains("spec.source.path")
    );
}
