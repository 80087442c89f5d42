//! What the guard warns of, denies and lets pass.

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
            text.lines().count() <= 6 && text.lines().all(|line| line.chars().count() <= 120),
            "{text}"
        );
    }
}
