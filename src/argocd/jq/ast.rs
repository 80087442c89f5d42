//! A parsed jq expression.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Op {
    Field(String),
    Index(i64),
    /// `[]`: every item or value.
    Each,
    Select(Condition),
    /// `?`: an error in the operation yields nothing.
    Try(Box<Op>),
}

/// The argument of `select`.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Condition {
    /// `.a.b`, or `.` if there are no names.
    Fields(Vec<String>),
    Literal(Value),
    Pipe(Box<Condition>, Box<Condition>),
    Or(Box<Condition>, Box<Condition>),
    And(Box<Condition>, Box<Condition>),
    Equal(Box<Condition>, Box<Condition>),
    Not,
    Has(String),
    StartsWith(String),
    EndsWith(String),
    Contains(String),
}

/// Chains of operations that were separated by commas.
pub(super) type Stage = Vec<Vec<Op>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The parts between pipes.
    pub(super) stages: Vec<Stage>,
    pub(super) exact: bool,
}

impl Program {
    /// Whether all of the expression was read.
    pub fn is_exact(&self) -> bool {
        self.exact
    }
}
