//! The part of jq that `jqPathExpressions` commonly use.
//!
//! Tenants write these expressions and synchronous code cannot be cancelled, so the webhook runs no general jq. This
//! subset has no loops, and takes time in proportion to the expression and the object. An expression that goes beyond
//! it stands for everything under the part that could be read: it may ignore more than Argo CD does, never less.

mod parse;

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
enum Op {
    Field(String),
    Index(i64),
    Each,
    Select(Test),
    /// `?`: an error in the operation yields nothing.
    Try(Box<Op>),
}

/// The argument of `select`.
#[derive(Clone, Debug, PartialEq)]
enum Test {
    Fields(Vec<String>),
    Literal(Value),
    Pipe(Box<Test>, Box<Test>),
    Or(Box<Test>, Box<Test>),
    And(Box<Test>, Box<Test>),
    Equal(Box<Test>, Box<Test>),
    Not,
    Has(String),
    StartsWith(String),
    EndsWith(String),
    Contains(String),
}

/// Chains of operations that were separated by commas.
type Stage = Vec<Vec<Op>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    stages: Vec<Stage>,
    exact: bool,
}

/// jq would stop with an error, and Argo CD then skips the expression.
struct Failed;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Turn<'v> {
    Key(&'v str),
    Index(usize),
}

/// Where a value stands. None for one that does not exist, which jq treats as null.
type Place<'v> = Option<Vec<Turn<'v>>>;

fn is_true(value: &Value) -> bool {
    !matches!(value, Value::Null | Value::Bool(false))
}

impl Test {
    fn run(&self, input: &Value) -> Result<Value, Failed> {
        let text = || input.as_str().ok_or(Failed);
        Ok(match self {
            Self::Fields(names) => {
                let field = |value: &'_ Value| value.is_object() || value.is_null();
                let step = |value, name| {
                    field(value)
                        .then(|| value.get(name).unwrap_or(&Value::Null))
                        .ok_or(Failed)
                };
                names.iter().try_fold(input, step)?.clone()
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
            Self::Has(key) => input.as_object().ok_or(Failed)?.contains_key(key).into(),
            Self::StartsWith(start) => text()?.starts_with(start).into(),
            Self::EndsWith(end) => text()?.ends_with(end).into(),
            Self::Contains(part) => text()?.contains(part).into(),
        })
    }
}

impl Op {
    fn run<'v>(&self, place: &Place<'v>, value: &'v Value) -> Result<Vec<(Place<'v>, &'v Value)>, Failed> {
        let below = |turn, child| (place.clone().map(|turns| [turns, vec![turn]].concat()), child);
        let or_missing = |found: Option<_>| vec![found.unwrap_or((None, &Value::Null))];
        Ok(match (self, value) {
            (Self::Try(op), _) => op.run(place, value).unwrap_or_default(),
            (Self::Select(test), _) if is_true(&test.run(value)?) => vec![(place.clone(), value)],
            (Self::Select(_), _) => Vec::new(),
            (Self::Field(_) | Self::Index(_), Value::Null) => or_missing(None),
            (Self::Field(name), Value::Object(map)) => {
                or_missing(map.get_key_value(name).map(|(key, child)| below(Turn::Key(key), child)))
            }
            (Self::Index(index), Value::Array(list)) => {
                let from_end = || list.len().checked_sub(usize::try_from(index.unsigned_abs()).ok()?);
                let index = usize::try_from(*index).ok().or_else(from_end);
                or_missing(index.and_then(|index| Some(below(Turn::Index(index), list.get(index)?))))
            }
            (Self::Each, Value::Object(map)) => map.iter().map(|(key, child)| below(Turn::Key(key), child)).collect(),
            (Self::Each, Value::Array(list)) => list
                .iter()
                .enumerate()
                .map(|(index, child)| below(Turn::Index(index), child))
                .collect(),
            _ => return Err(Failed),
        })
    }
}

impl Program {
    pub fn read(expression: &str) -> Self {
        parse::program(expression)
    }

    /// Whether all of the expression was read.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// JSON pointers to what the expression names, last first, so that deleting one does not move the next.
    fn pointers(&self, root: &Value) -> Result<Vec<String>, Failed> {
        let mut found = BTreeMap::from([(Some(Vec::new()), root)]);
        for stage in &self.stages {
            let mut next = BTreeMap::new();
            for chain in stage {
                let mut reached: Vec<_> = found.clone().into_iter().collect();
                for op in chain {
                    let results = reached.iter().map(|(place, value)| op.run(place, value));
                    reached = results.collect::<Result<Vec<_>, _>>()?.concat();
                }
                next.extend(reached);
            }
            found = next;
        }
        let segment = |turn: Turn| match turn {
            Turn::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
            Turn::Index(index) => format!("/{index}"),
        };
        Ok(found
            .into_keys()
            .rev()
            .flatten()
            .map(|turns| turns.into_iter().map(segment).collect())
            .collect())
    }

    /// Does what `del(expression)` does.
    pub fn delete(&self, root: &mut Value) {
        for pointer in self.pointers(root).unwrap_or_default() {
            if pointer.is_empty() {
                *root = Value::Null;
            }
            super::ignore::remove_pointer(root, &pointer);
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
