//! The JSON scanner, and the diff that is built on it, against `serde_json`. The input is two texts, a line each.

#![no_main]

use driftgate::fields::{BadJson, Object, Scanner, Shape, diff};
use driftgate::review::Request;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

libfuzzer_sys::fuzz_target!(|input: &str| {
    agrees_with_serde_json(input);
    if let Some((old, new)) = input.split_once('\n') {
        agrees_with_serde_json(old);
        agrees_with_serde_json(new);
        reads_a_review_as_it_reads_each_object(old, new);
        finds_only_true_differences(old, new);
    }
});

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

fn agrees_with_serde_json(text: &str) {
    assert_eq!(Scanner::whole(text, Scanner::raw).is_ok(), is_json(text));
    let rebuilt = Scanner::whole(text, rebuild);
    if let Ok(value) = serde_json::from_str::<Value>(text) {
        assert_eq!(rebuilt, Ok(value));
    }
}

fn rebuild(scanner: &mut Scanner) -> Result<Value, BadJson> {
    match scanner.peek() {
        Some(b'{') => {
            let mut members = Map::new();
            scanner.members(|it, name| rebuild(it).map(|value| drop(members.insert(name.into(), value))))?;
            Ok(members.into())
        }
        Some(b'[') => {
            let mut items = Vec::new();
            scanner.items(|it| rebuild(it).map(|item| items.push(item)))?;
            Ok(items.into())
        }
        Some(b'"') => scanner.text().map(Value::from),
        _ => scanner.parse(),
    }
}

/// In a review, the second object is compared with the first instead of being scanned.
fn reads_a_review_as_it_reads_each_object(old: &str, new: &str) {
    let request = format!(r#"{{"uid":"r","operation":"UPDATE","object":{new},"oldObject":{old}}}"#);
    let review = format!(r#"{{"apiVersion":"admission.k8s.io/v1","request":{request}}}"#);
    let request = Request::parse(review.as_bytes());
    assert!(request.is_err() || is_json(&review));
    if let (Ok(alone), Ok(_)) = (Object::parse(old), Object::parse(new)) {
        assert_eq!(request.unwrap().old_object.unwrap().to_value(), alone.to_value());
    }
}

fn finds_only_true_differences(old: &str, new: &str) {
    let (Ok(old), Ok(new)) = (Object::parse(old), Object::parse(new)) else { return };
    for difference in diff(Some(&old), &new, &Shape::of([&old, &new])) {
        assert_ne!(difference.before, difference.after);
    }
    assert_eq!(diff(Some(&new), &new, &Shape::of([&new])), []);
}
