//! FieldsV1, as a client may write it in `managedFields`. The input is two of them, a line each.

#![no_main]

use driftgate::fields::{FieldSet, Object, Path};
use serde::de::IgnoredAny;
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((one, other)) = input.split_once('\n') else { return };
    let (Some(one), Some(other)) = (read(one), read(other)) else { return };
    survives_being_written(&one);
    obeys_the_laws_of_sets(&one, &other);
});

fn read(fields_v1: &str) -> Option<FieldSet> {
    serde_json::from_str::<IgnoredAny>(fields_v1).ok()?;
    let text = format!(r#"{{"metadata":{{"managedFields":[{{"manager":"m","fieldsV1":{fields_v1}}}]}}}}"#);
    Some(Object::parse(&text).unwrap().meta.managed_fields[0].fields().clone())
}

/// A stamp writes a set back to the object, and the ledger stores its paths as text.
fn survives_being_written(set: &FieldSet) {
    assert_eq!(read(&json!(set).to_string()).unwrap().paths(), set.paths());
    for path in set.paths() {
        assert!(set.contains(&path), "{path}");
        assert_eq!(path.to_string().parse::<Path>().ok(), Some(path));
    }
}

fn obeys_the_laws_of_sets(one: &FieldSet, other: &FieldSet) {
    let mut union = one.clone();
    union.merge(other);
    let difference = one.difference(other);
    for path in one.paths().iter().chain(&other.paths()) {
        assert!(union.contains(path), "{path}");
        assert_eq!(difference.contains(path), one.contains(path) && !other.contains(path), "{path}");
    }
}
