//! Runs a parsed expression on an object.

use std::collections::BTreeMap;

use json_patch::jsonptr::{PointerBuf, Token};
use serde_json::Value;

use super::ast::{Condition, Op, Program};
use crate::argocd::pointer;

/// jq would stop with an error, and Argo CD then skips the expression.
struct JqError;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Segment<'v> {
    Key(&'v str),
    Index(usize),
}

/// Where a value stands. None for one that does not exist, which jq treats as null.
type Location<'v> = Option<Vec<Segment<'v>>>;

fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

impl Condition {
    fn run(&self, input: &Value) -> Result<Value, JqError> {
        let text = || input.as_str().ok_or(JqError);
        Ok(match self {
            Self::Fields(names) => {
                let mut value = input;
                for name in names {
                    if !value.is_object() && !value.is_null() {
                        return Err(JqError);
                    }
                    value = value.get(name).unwrap_or(&Value::Null);
                }
                value.clone()
            }
            Self::Literal(value) => value.clone(),
            Self::Pipe(first, then) => then.run(&first.run(input)?)?,
            Self::Or(a, b) => (is_true(&a.run(input)?) || is_true(&b.run(input)?)).into(),
            Self::And(a, b) => (is_true(&a.run(input)?) && is_true(&b.run(input)?)).into(),
            Self::Equal(a, b) => match (a.run(input)?, b.run(input)?) {
                (Value::Number(a), Value::Number(b)) => (a.as_f64() == b.as_f64()).into(),
                (a, b) => (a == b).into(),
            },
            Self::Not => (!is_true(input)).into(),
            Self::Has(_) if input.is_null() => false.into(),
            Self::Has(key) => input.as_object().ok_or(JqError)?.contains_key(key).into(),
            Self::StartsWith(start) => text()?.starts_with(start).into(),
            Self::EndsWith(end) => text()?.ends_with(end).into(),
            Self::Contains(part) => text()?.contains(part).into(),
        })
    }
}

impl Op {
    fn run<'v>(&self, location: &Location<'v>, value: &'v Value) -> Result<Vec<(Location<'v>, &'v Value)>, JqError> {
        let below = |segment, child| {
            (
                location.clone().map(|segments| [segments, vec![segment]].concat()),
                child,
            )
        };
        let or_missing = |found: Option<_>| vec![found.unwrap_or((None, &Value::Null))];
        Ok(match (self, value) {
            (Self::Try(op), _) => op.run(location, value).unwrap_or_default(),
            (Self::Select(condition), _) if is_true(&condition.run(value)?) => vec![(location.clone(), value)],
            (Self::Select(_), _) => Vec::new(),
            (Self::Field(_) | Self::Index(_), Value::Null) => or_missing(None),
            (Self::Field(name), Value::Object(map)) => or_missing(
                map.get_key_value(name)
                    .map(|(key, child)| below(Segment::Key(key), child)),
            ),
            (Self::Index(index), Value::Array(list)) => {
                let from_end = || list.len().checked_sub(usize::try_from(index.unsigned_abs()).ok()?);
                let index = usize::try_from(*index).ok().or_else(from_end);
                or_missing(index.and_then(|index| Some(below(Segment::Index(index), list.get(index)?))))
            }
            (Self::Each, Value::Object(map)) => {
                map.iter().map(|(key, child)| below(Segment::Key(key), child)).collect()
            }
            (Self::Each, Value::Array(list)) => list
                .iter()
                .enumerate()
                .map(|(index, child)| below(Segment::Index(index), child))
                .collect(),
            _ => return Err(JqError),
        })
    }
}

impl Program {
    /// JSON pointers to what the expression names, last first, so that deleting one does not move the next.
    fn pointers(&self, root: &Value) -> Result<Vec<PointerBuf>, JqError> {
        let mut found = BTreeMap::from([(Some(Vec::new()), root)]);
        for stage in &self.stages {
            let mut next = BTreeMap::new();
            for chain in stage {
                let mut reached: Vec<_> = found.clone().into_iter().collect();
                for op in chain {
                    let results = reached.iter().map(|(location, value)| op.run(location, value));
                    reached = results.collect::<Result<Vec<_>, _>>()?.concat();
                }
                next.extend(reached);
            }
            found = next;
        }
        let token = |segment| match segment {
            Segment::Key(key) => Token::new(key),
            Segment::Index(index) => Token::from(index),
        };
        let existing = found.into_keys().rev().flatten();
        Ok(existing
            .map(|segments| PointerBuf::from_tokens(segments.into_iter().map(token)))
            .collect())
    }

    /// Does what `del(expression)` does.
    pub fn delete(&self, root: &mut Value) {
        for found in self.pointers(root).unwrap_or_default() {
            if found.is_root() {
                *root = Value::Null;
            }
            pointer::remove(root, found.as_str());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn without(expression: &str) -> Value {
        let mut pod = json!({"a.b": 1, "containers": [{"name": "web", "image": "w"}, {"name": "istio", "image": "i"}]});
        Program::read(expression).delete(&mut pod);
        pod
    }

    #[test]
    fn deletes_by_path_and_by_selection() {
        assert_eq!(without(r#"."a.b", .containers[]?"#), json!({"containers": []}));
        assert_eq!(
            without(r#".containers[] | select(.name | startswith("ist")) | .image"#)["containers"],
            json!([{"name": "web", "image": "w"}, {"name": "istio"}])
        );
    }

    #[test]
    fn a_runtime_error_skips_the_expression() {
        assert_eq!(without(r#"."a.b", .volumes[]"#)["a.b"], 1);
    }

    #[test]
    fn what_cannot_be_read_covers_everything_under_what_could() {
        let expression = r#".containers[] | select(.name | test("^ist")) | .image"#;
        assert!(!Program::read(expression).is_exact());
        assert_eq!(without(expression), json!({"a.b": 1, "containers": []}));
        assert_eq!(without(".containers[1:]"), json!({"a.b": 1}));
        assert_eq!(without(r#".missing // ."a.b""#), Value::Null);
    }
}
