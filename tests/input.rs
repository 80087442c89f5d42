//! Flags, config and review files as people really give them, through the binary.

use std::process::{Command, Output};

use serde_json::{Value, json};

const YAML_REVIEW: &str = r#"# Saved from the audit log.
apiVersion: admission.k8s.io/v1
kind: AdmissionReview
request:
  uid: "1"
  operation: UPDATE
  userInfo: {username: alice}
  oldObject:
    apiVersion: v1
    kind: Secret
    metadata: &metadata
      name: settings
      namespace: shop
      annotations:
        argocd.argoproj.io/tracking-id: shop:/Secret:shop/settings
      managedFields:
        - {manager: argocd-controller, operation: Apply, fieldsV1: {"f:data": {"f:on": {}}}}
    data: {on: aHVudGVyMg==}
  object:
    apiVersion: v1
    kind: Secret
    metadata: *metadata
    data: {on: aHVudGVyMw==}
"#;

fn review(config: &[u8], review: &[u8], flags: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("config"), config).unwrap();
    std::fs::write(folder.path().join("review"), review).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_driftgate"));
    let output = command
        .env_clear()
        .current_dir(&folder)
        .args(["review", "review", "--config=config"])
        .args(flags);
    let output = output.output().unwrap();
    let said = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    assert!(!said.contains("aHVudGVy"), "a Secret's value was printed: {said}");
    output
}

/// What matters of the decision.
fn decision(config: &[u8], saved: &[u8]) -> Value {
    let output = review(config, saved, &["-o", "json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let json: Value = serde_json::from_slice(&output.stdout).unwrap();
    json!([
        json["allowed"],
        json["entries"][0]["app"],
        json["entries"][0]["changes"][0]["path"]
    ])
}

fn refusal(config: &str, saved: &[u8], flags: &[&str]) -> String {
    let output = review(config.as_bytes(), saved, flags);
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

fn as_editors_save(text: &str) -> [Vec<u8>; 6] {
    let windows = text.replace('\n', "\r\n");
    let utf_16 = format!("\u{feff}{windows}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    [
        text.into(),
        format!("\u{feff}{text}").into(),
        windows.into(),
        utf_16,
        text.trim_end().into(),
        format!("\n{text}\n\n").into(),
    ]
}

#[test]
fn every_way_to_save_a_config_means_the_same() {
    let configs = [
        "guard: deny\n",
        "---\n# Ours.\nguard:\n  mode: DENY  # since May\nregister: no\nrefresh: off\noverrides: {failClosed: Yes}\nscopes:\n",
        "{\n\t\"guard\": {\"mode\": \"Deny\"},\n\t\"refresh\": {\"mode\": false}\n}\n",
    ];
    for config in configs.into_iter().flat_map(as_editors_save) {
        assert_eq!(
            decision(&config, YAML_REVIEW.as_bytes()),
            json!([false, "argocd/shop", "data.on"])
        );
    }
    for config in ["", "# Nothing yet.\n", "---\n"].into_iter().flat_map(as_editors_save) {
        assert_eq!(decision(&config, YAML_REVIEW.as_bytes())[0], true);
    }
}

#[test]
fn every_way_to_save_a_review_means_the_same() {
    let json = format!("{:#}\n", driftgate::config::parse_yaml(YAML_REVIEW).unwrap()[0]);
    for saved in [YAML_REVIEW, &json].into_iter().flat_map(as_editors_save) {
        assert_eq!(decision(b"", &saved), json!([true, "argocd/shop", "data.on"]));
    }
    let text = String::from_utf8(review(b"", json.as_bytes(), &["--guard", "deny"]).stdout).unwrap();
    assert!(
        text.starts_with("Denied: ") && text.contains("update Secret shop/settings by alice, drift"),
        "{text}"
    );
}

#[test]
fn bad_input_is_named_with_its_fix() {
    let good = YAML_REVIEW.as_bytes();
    let nested = "[".repeat(100_000);
    let broken = YAML_REVIEW.replace("{on: aHVudGVyMw==}", "{aHVudGVy: 1, aHVudGVy: 2}");
    let cases = [
        (refusal("gaurd: deny", good, &[]), "did you mean `guard`"),
        (refusal("ledger: {wait: 20}", good, &[]), "ledger.wait"),
        (refusal("- guard", good, &[]), "a map of settings"),
        (refusal("", good, &["--guard=block"]), "audit, warn, deny"),
        (refusal("", b"", &[]), "give one AdmissionReview"),
        (refusal("", b"\xff\x00\x01", &[]), "save it as UTF-8"),
        (refusal("", b"kind: Pod", &[]), "not an AdmissionReview"),
        (
            refusal("", YAML_REVIEW.replace("io/v1", "io/v1beta1").as_bytes(), &[]),
            "admission.k8s.io/v1",
        ),
        (refusal("", nested.as_bytes(), &[]), "not valid JSON or YAML"),
        (refusal("", broken.as_bytes(), &[]), "at line 23"),
    ];
    for (said, wanted) in cases {
        assert!(said.contains(wanted), "{wanted:?} is not in: {said}");
    }
}

#[test]
fn a_command_that_writes_refuses_csv_before_it_starts() {
    for words in [
        &["off"][..],
        &["on"],
        &["repair"],
        &["release", "shop"],
        &["unlock", "shop", "--end"],
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_driftgate"));
        let command = command
            .env_clear()
            .current_dir(&folder)
            .args(words)
            .args(["--kubeconfig=none", "-o", "csv"]);
        let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
        assert!(said.contains("no CSV"), "{words:?}: {said}");
    }
}
