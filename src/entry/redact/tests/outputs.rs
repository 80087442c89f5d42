//! What whole decisions let out: entries with their evidence, warnings and denials.

use serde_json::{Value, json};

use super::{filled, has_credential};
use crate::admission::Decision;
use crate::entry::Mark;
use crate::entry::redact::HIDDEN;
use crate::entry::redact::structure::ANNOTATION;
use crate::fields::{DigestKey, Path};
use crate::testing::{ALICE, Case, config_map, synced};

/// An entry's JSON leaves out its evidence, which the ledger stores too.
pub(super) fn everything(decision: &Decision) -> String {
    let evidence: Vec<_> = decision.entries.iter().map(|entry| &entry.evidence).collect();
    json!([decision, evidence]).to_string()
}

/// An object whose `tokens` and `urls` are sets, and whose `users` are keyed by their password.
fn with_sets(version: &str) -> Value {
    let token = filled(&format!("§{version}"));
    let url = format!("https://u:{token}@db");
    let mut object = config_map(&json!({}));
    object["spec"] = json!({"tokens": [token], "urls": [url], "users": [{"password": token, "role": version}]});
    let mut object = synced(object);
    let fields = json!({"f:spec": {
        "f:tokens": {format!("v:{}", json!(token)): {}},
        "f:urls": {format!("v:{}", json!(url)): {}},
        "f:users": {format!("k:{}", json!({"password": token})): {".": {}, "f:role": {}}},
    }});
    object["metadata"]["managedFields"] = json!([{"manager": version, "operation": "Update", "fieldsV1": fields}]);
    object
}

#[test]
fn a_credential_that_names_an_item_is_in_no_path() {
    let old = with_sets("a");
    let mut new = with_sets("b");
    new["metadata"]["annotations"] = old["metadata"]["annotations"].clone();
    for mode in ["guard: warn", "guard: deny"] {
        let decision = Case::with(mode).validate(ALICE, &old, &new);
        let said = decision.denial.clone().unwrap_or(decision.warnings.concat());
        assert!(said.contains(r#"spec.tokens[="(redacted)"]"#), "{said}");
        assert!(!decision.entries[0].owners.is_empty());
        assert!(!has_credential(&everything(&decision)), "{}", everything(&decision));
    }
}

#[test]
fn a_change_to_a_hidden_member_is_settled_by_its_whole_list() {
    let new = with_sets("b");
    let decision = Case::new().validate(ALICE, &with_sets("a"), &new);
    let marks = &decision.entries[0].evidence.as_ref().unwrap().marks;
    let mark = marks
        .iter()
        .find(|mark| mark.path == Path::of(["spec", "tokens"]))
        .unwrap();
    assert_eq!(
        mark.after,
        Mark::digest(Some(&new["spec"]["tokens"]), &DigestKey::default())
    );
    assert_ne!(mark.before, mark.after);
}

fn annotated(annotation: Option<&str>, motto: &str) -> Value {
    let mut object = config_map(&json!({"motto": filled(motto)}));
    if let Some(value) = annotation {
        object["metadata"]["annotations"][ANNOTATION] = value.into();
    }
    synced(object)
}

#[test]
fn the_annotation_hides_an_objects_values_from_the_write_that_adds_it_to_the_one_that_removes_it() {
    let hidden = annotated(Some("true"), "§ one");
    let plain = annotated(None, "§ two");
    let edited = annotated(Some("true"), "§ three");
    let none = Value::Null;
    for (old, new) in [
        (&none, &hidden),
        (&plain, &hidden),
        (&hidden, &edited),
        (&hidden, &plain),
        (&hidden, &none),
    ] {
        let written = everything(&Case::new().validate(ALICE, old, new));
        assert!(
            written.contains("motto") && written.contains(HIDDEN) && !has_credential(&written),
            "{written}"
        );
    }
}

#[test]
fn only_false_turns_the_annotation_off() {
    let is_shown = |value| {
        has_credential(&everything(&Case::new().validate(
            ALICE,
            &Value::Null,
            &annotated(Some(value), "§"),
        )))
    };
    assert_eq!(
        ["true", "True", "yes", "", "false"].map(is_shown),
        [false, false, false, false, true]
    );
}

#[test]
fn a_warning_has_no_token_from_the_repositorys_url() {
    let mut case = Case::new();
    case.app["spec"]["source"]["repoURL"] = filled("https://u:a/§@git.example.com/shop?private_token=§").into();
    let warnings = case
        .validate(ALICE, &annotated(None, "a"), &annotated(None, "b"))
        .warnings
        .concat();
    assert!(
        warnings.contains("git.example.com/shop") && !has_credential(&warnings),
        "{warnings}"
    );
}
