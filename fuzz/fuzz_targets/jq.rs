//! The jq subset. The input is a line of JSON, and then an expression to delete from it.

#![no_main]

use driftgate::argocd::jq::Program;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((json, expression)) = input.split_once('\n') else { return };
    let program = Program::read(expression);
    let Ok(whole) = serde_json::from_str::<Value>(json) else { return };
    let mut rest = whole.clone();
    program.delete(&mut rest);
    assert!(rest.is_null() || is_part_of(&rest, &whole), "{rest} is not what is left of {whole}");
});

/// Whether deleting members and items from `whole` can give `part`.
fn is_part_of(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(whole)) => {
            part.iter().all(|(name, value)| whole.get(name).is_some_and(|it| is_part_of(value, it)))
        }
        (Value::Array(part), Value::Array(whole)) => {
            let mut unmatched = whole.iter();
            part.iter().all(|item| unmatched.any(|it| is_part_of(item, it)))
        }
        _ => part == whole,
    }
}
