//! Reads as much of a jq expression as the subset has.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ast::{Condition, Op, Program, Stage};

/// Bounds the work that one expression can cause, and the depth of recursion here and in [`Condition`].
const MAX_TERMS: usize = 96;

impl Program {
    /// Never fails: what cannot be read is left off, and the program is then not [exact](Self::is_exact).
    pub fn read(expression: &str) -> Self {
        let mut parser = JqParser {
            rest: expression,
            terms: 0,
        };
        let mut stages = Vec::new();
        loop {
            let (stage, is_valid) = parser.stage();
            let ends = parser.rest.trim().is_empty();
            if is_valid && (ends || parser.eat("|")) {
                stages.push(stage);
                if ends {
                    return Self { stages, exact: true };
                }
                continue;
            }
            // The rest cannot be read. A further index, as in `.a[1:]`, leads only to values under this stage, so the
            // stage stays. An operator, as in `.a // .b`, may lead anywhere, so the stage is left off.
            let may_branch = [",", "//", " as ", "$"]
                .iter()
                .any(|operator| parser.rest.contains(operator));
            if parser.rest.trim_start().starts_with(['[', '.']) && !may_branch {
                stages.push(stage);
            }
            return Self { stages, exact: false };
        }
    }
}

#[derive(Clone, Copy)]
struct JqParser<'a> {
    rest: &'a str,
    terms: usize,
}

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> JqParser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        if self.eat(token) { Some(()) } else { None }
    }

    /// Consumes nothing unless `read` succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let found = read(&mut ahead)?;
        *self = ahead;
        Some(found)
    }

    fn count_term(&mut self) -> Option<()> {
        self.terms += 1;
        if self.terms <= MAX_TERMS { Some(()) } else { None }
    }

    fn take_while(&mut self, belongs: fn(char) -> bool) -> Option<&'a str> {
        let end = self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at_checked(end)?;
        self.rest = rest;
        if taken.is_empty() { None } else { Some(taken) }
    }

    fn word(&mut self) -> Option<&'a str> {
        self.rest = self.rest.trim_start();
        self.take_while(in_name)
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.attempt(|parser| parser.word().filter(|word| *word == keyword))
            .is_some()
    }

    fn json<T: DeserializeOwned>(&mut self) -> Option<T> {
        let text = self.rest.trim_start();
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let value = values.next()?.ok()?;
        self.rest = text.get(values.byte_offset()..)?;
        Some(value)
    }

    fn string(&mut self) -> Option<String> {
        self.json()
    }

    fn number(&mut self) -> Option<Value> {
        self.rest = self.rest.trim_start();
        serde_json::from_str(self.take_while(|c| c.is_ascii_digit() || c == '-' || c == '.')?).ok()
    }

    /// The stage, and whether each of its chains began with `select`, an access or `.`.
    fn stage(&mut self) -> (Stage, bool) {
        let mut stage = Vec::new();
        loop {
            let start = self.attempt(Self::select).or_else(|| self.attempt(Self::access));
            let is_valid = start.is_some() || self.attempt(Self::identity).is_some();
            let more = std::iter::from_fn(|| self.attempt(Self::access).or_else(|| self.attempt(Self::bracket)));
            stage.push(start.into_iter().chain(more.take_while(|_| is_valid)).collect());
            if !is_valid || !self.eat(",") {
                return (stage, is_valid);
            }
        }
    }

    fn identity(&mut self) -> Option<()> {
        self.count_term()?;
        self.expect(".")?;
        // `..` is jq's recursive descent.
        if self.rest.starts_with('.') { None } else { Some(()) }
    }

    /// Counts `op`, and reads the `?` that may follow it.
    fn optional(&mut self, op: Op) -> Option<Op> {
        self.count_term()?;
        Some(if self.eat("?") { Op::Try(Box::new(op)) } else { op })
    }

    /// `.name`, `."name"` or `.[…]`.
    fn access(&mut self) -> Option<Op> {
        self.expect(".")?;
        let name = match self.rest.chars().next()? {
            '[' => return self.bracket(),
            '"' => self.string()?,
            first if first.is_ascii_digit() => return None,
            _ => self.take_while(in_name)?.to_owned(),
        };
        self.optional(Op::Field(name))
    }

    fn bracket(&mut self) -> Option<Op> {
        self.expect("[")?;
        let field = self.attempt(Self::string).map(Op::Field);
        let op = field.or_else(|| self.attempt(|parser| parser.number()?.as_i64()).map(Op::Index));
        self.expect("]")?;
        self.optional(op.unwrap_or(Op::Each))
    }

    fn select(&mut self) -> Option<Op> {
        if !self.keyword("select") {
            return None;
        }
        let condition = self.parenthesized(Self::pipe)?;
        self.optional(Op::Select(condition))
    }

    fn parenthesized<T>(&mut self, read: fn(&mut Self) -> Option<T>) -> Option<T> {
        self.expect("(")?;
        let inside = read(self)?;
        self.expect(")").map(|()| inside)
    }

    fn joined(
        &mut self,
        operand: fn(&mut Self) -> Option<Condition>,
        operator: fn(&mut Self) -> bool,
        join: fn(Box<Condition>, Box<Condition>) -> Condition,
    ) -> Option<Condition> {
        let mut left = operand(self)?;
        while operator(self) {
            left = join(Box::new(left), Box::new(operand(self)?));
        }
        Some(left)
    }

    fn pipe(&mut self) -> Option<Condition> {
        self.joined(Self::or, |parser| parser.eat("|"), Condition::Pipe)
    }

    fn or(&mut self) -> Option<Condition> {
        self.joined(Self::and, |parser| parser.keyword("or"), Condition::Or)
    }

    fn and(&mut self) -> Option<Condition> {
        self.joined(Self::comparison, |parser| parser.keyword("and"), Condition::And)
    }

    fn comparison(&mut self) -> Option<Condition> {
        let left = self.term()?;
        let negated = self.eat("!=");
        if !negated && !self.eat("==") {
            return Some(left);
        }
        let equal = Condition::Equal(Box::new(left), Box::new(self.term()?));
        Some(if negated {
            Condition::Pipe(Box::new(equal), Box::new(Condition::Not))
        } else {
            equal
        })
    }

    fn term(&mut self) -> Option<Condition> {
        self.count_term()?;
        match self.rest.trim_start().chars().next()? {
            '(' => self.parenthesized(Self::pipe),
            '"' | '[' | '{' => self.json().map(Condition::Literal),
            '.' => self.fields(),
            '-' | '0'..='9' => self.number().map(Condition::Literal),
            _ => match self.word()? {
                "not" => Some(Condition::Not),
                "has" => self.parenthesized(Self::string).map(Condition::Has),
                "startswith" => self.parenthesized(Self::string).map(Condition::StartsWith),
                "endswith" => self.parenthesized(Self::string).map(Condition::EndsWith),
                "contains" => self.parenthesized(Self::string).map(Condition::Contains),
                constant => serde_json::from_str(constant).ok().map(Condition::Literal),
            },
        }
    }

    fn fields(&mut self) -> Option<Condition> {
        let mut names = Vec::new();
        while let Some(op) = self.attempt(Self::access).or_else(|| self.attempt(Self::bracket)) {
            let Op::Field(name) = op else { return None };
            names.push(name);
        }
        if names.is_empty() {
            self.identity()?;
        }
        Some(Condition::Fields(names))
    }
}
