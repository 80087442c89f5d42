//! The redactor. The input is any text: it is redacted by itself, and put around a value that must stay hidden.

#![no_main]

use driftgate::argocd::ResourceKey;
use driftgate::config::Redact;
use driftgate::decide::Redactor;
use driftgate::fields::Object;
use serde_json::{Value, json};

const MARKER: &str = "qz7Hk2Vw9Xp4";

libfuzzer_sys::fuzz_target!(|text: &str| {
    // libFuzzer learns the marker from comparisons, and where it puts one itself there is nothing to hide.
    if text.contains(MARKER) {
        return;
    }
    let structure = serde_json::from_str::<Value>(text).unwrap_or_default();
    let secret = format!("{text}{MARKER}");
    let objects = [
        json!({"kind": "ConfigMap", "data": {"file": text, "password": secret}}),
        json!({"kind": "Secret", "data": {text: secret}}),
        json!({"kind": "Widget", "spec": {"any": structure, "manifest": {"kind": "Secret", "data": {"key": secret}}}}),
    ];
    for object in objects {
        let shown = redacted(object);
        assert!(!shown.contains(MARKER), "{shown}");
    }
});

fn redacted(mut object: Value) -> String {
    object["apiVersion"] = "v1".into();
    let text = object.to_string();
    let object = Object::parse(&text).unwrap();
    let config = Redact::default();
    Redactor::new(&config, ResourceKey::of(&object)).within([Some(&object), None]).object(&object).to_string()
}
