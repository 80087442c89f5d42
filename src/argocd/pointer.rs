//! Deletes by JSON pointer, as Argo CD does for an ignore rule.

use serde_json::Value;

/// Does nothing if there is no such value.
pub(super) fn remove(object: &mut Value, pointer: &str) {
    let Some((parent, last)) = pointer.rsplit_once('/') else {
        return;
    };
    match object.pointer_mut(parent) {
        // In a rule such as `/data/a~b`, the `~` stands for itself. jsonptr would refuse the pointer.
        Some(Value::Object(map)) => drop(map.remove(&last.replace("~1", "/").replace("~0", "~"))),
        Some(Value::Array(list)) => {
            if let Ok(index) = last.parse::<usize>()
                && index < list.len()
            {
                list.remove(index);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tilde_that_starts_no_escape_stands_for_itself() {
        let mut object = json!({"a~b/c": 1, "d": 2});
        remove(&mut object, "/a~b~1c");
        assert_eq!(object, json!({"d": 2}));
    }
}
