//! In each sample, `§` stands for a credential that must go, and `¤` for an ordinary value that must stay.
//! `¶` is the credential in base64.

mod generated;
mod limits;
mod objects;
mod outputs;
mod texts;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Redactor;
use crate::argocd::ResourceKey;
use crate::config::Config;

/// Neither looks generated, so only what stands around them can decide.
const CREDENTIAL: &str = "hunter2";
const ORDINARY: &str = "plain7";

fn filled(sample: &str) -> String {
    sample
        .replace('§', CREDENTIAL)
        .replace('¶', &BASE64_STANDARD.encode(CREDENTIAL))
        .replace('¤', ORDINARY)
}

fn has_credential(text: &str) -> bool {
    text.contains(CREDENTIAL) || text.contains(BASE64_STANDARD.encode(CREDENTIAL).trim_end_matches('='))
}

fn shown(config: &str, kind: &str, path: &str, value: &Value) -> Value {
    let config = Config::load(Some(config), []).unwrap();
    let key = ResourceKey {
        group: "",
        kind,
        namespace: "shop",
        name: "o",
    };
    Redactor::new(&config.redact, key).value(&path.parse().unwrap(), Some(value))
}

fn shown_text(text: &str) -> String {
    shown("", "ConfigMap", "data.file-1", &text.into())
        .as_str()
        .unwrap()
        .to_owned()
}

/// What is wrong with the way that a sample is shown, if anything is.
fn fault(sample: &str, shown: &str) -> Option<String> {
    if has_credential(shown) {
        Some(format!("leaks: {shown}"))
    } else if shown.matches(ORDINARY).count() < sample.matches('¤').count() {
        Some(format!("hides too much: {sample}\n  as {shown}"))
    } else {
        None
    }
}

#[track_caller]
fn assert_none(faults: impl Iterator<Item = String>) {
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[track_caller]
fn check_texts(samples: &[&str]) {
    assert_none(
        samples
            .iter()
            .filter_map(|sample| fault(sample, &shown_text(&filled(sample)))),
    );
}

/// Each sample is YAML. It is tried as an object's own fields, and as YAML and JSON inside a string.
#[track_caller]
fn check_structures(samples: &[&str]) {
    let faults = |sample: &&str| {
        let yaml = filled(sample);
        let value: Value = serde_saphyr::from_str(&yaml).unwrap();
        let views = [
            shown("", "Any", "spec", &value).to_string(),
            shown_text(&yaml),
            shown_text(&value.to_string()),
        ];
        views.into_iter().find_map(|view| fault(sample, &view))
    };
    assert_none(samples.iter().filter_map(faults));
}
