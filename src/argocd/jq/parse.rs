//! Reads as much of a jq expression as the subset has.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Op, Program, Stage, Test};

/// Bounds the work that one expression can cause, and the depth of recursion here and in [`Test`].
const MAX_TERMS: usize = 96;

pub(super) fn program(expression: &str) -> Program {
    let mut reader = Reader {
        rest: expression,
        terms: 0,
    };
    let mut stages = Vec::new();
    loop {
        let (stage, whole) = reader.stage();
        let ends = reader.rest.trim().is_empty();
        if whole && (ends || reader.eat("|")) {
            stages.push(stage);
            if ends {
                return Program { stages, exact: true };
            }
            continue;
        }
        // A further index can only lead deeper. An operator might lead anywhere that the stage's input reaches.
        let may_branch = [",", "//", " as ", "$"]
            .iter()
            .any(|operator| reader.rest.contains(operator));
        if reader.rest.trim_start().starts_with(['[', '.']) && !may_branch {
            stages.push(stage);
        }
        return Program { stages, exact: false };
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    rest: &'a str,
    terms: usize,
}

fn in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl<'a> Reader<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest
            .trim_start()
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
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
        (self.terms <= MAX_TERMS).then_some(())
    }

    fn run(&mut self, belongs: fn(char) -> bool) -> Option<&'a str> {
        let (run, rest) = self
            .rest
            .split_at_checked(self.rest.find(|c| !belongs(c)).unwrap_or(self.rest.len()))?;
        self.rest = rest;
        (!run.is_empty()).then_some(run)
    }

    fn word(&mut self) -> Option<&'a str> {
        self.rest = self.rest.trim_start();
        self.run(in_name)
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.attempt(|reader| reader.word().filter(|word| *word == keyword))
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
        serde_json::from_str(self.run(|c| c.is_ascii_digit() || c == '-' || c == '.')?).ok()
    }

    /// The stage, and whether each of its chains began as one should.
    fn stage(&mut self) -> (Stage, bool) {
        let mut stage = Vec::new();
        loop {
            let start = self.attempt(Self::select).or_else(|| self.attempt(Self::access));
            let whole = start.is_some() || self.attempt(Self::identity).is_some();
            let more = std::iter::from_fn(|| self.attempt(Self::access).or_else(|| self.attempt(Self::bracket)));
            stage.push(start.into_iter().chain(more.take_while(|_| whole)).collect());
            if !whole || !self.eat(",") {
                return (stage, whole);
            }
        }
    }

    fn identity(&mut self) -> Option<()> {
        self.count_term()?;
        self.expect(".").filter(|()| !self.rest.starts_with('.'))
    }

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
            _ => self.run(in_name)?.to_owned(),
        };
        self.optional(Op::Field(name))
    }

    fn bracket(&mut self) -> Option<Op> {
        self.expect("[")?;
        let field = self.attempt(Self::string).map(Op::Field);
        let op = field.or_else(|| self.attempt(|reader| reader.number()?.as_i64()).map(Op::Index));
        self.expect("]")?;
        self.optional(op.unwrap_or(Op::Each))
    }

    fn select(&mut self) -> Option<Op> {
        self.keyword("select").then_some(())?;
        let test = self.parenthesized(Self::pipe)?;
        self.optional(Op::Select(test))
    }

    fn parenthesized<T>(&mut self, read: fn(&mut Self) -> Option<T>) -> Option<T> {
        self.expect("(")?;
        let inside = read(self)?;
        self.expect(")").map(|()| inside)
    }

    fn joined(
        &mut self,
        operand: fn(&mut Self) -> Option<Test>,
        operator: fn(&mut Self) -> bool,
        join: fn(Box<Test>, Box<Test>) -> Test,
    ) -> Option<Test> {
        let mut left = operand(self)?;
        while operator(self) {
            left = join(Box::new(left), Box::new(operand(self)?));
        }
        Some(left)
    }

    fn pipe(&mut self) -> Option<Test> {
        self.joined(Self::any, |reader| reader.eat("|"), Test::Pipe)
    }

    fn any(&mut self) -> Option<Test> {
        self.joined(Self::all, |reader| reader.keyword("or"), Test::Or)
    }

    fn all(&mut self) -> Option<Test> {
        self.joined(Self::comparison, |reader| reader.keyword("and"), Test::And)
    }

    fn comparison(&mut self) -> Option<Test> {
        let left = self.term()?;
        let negated = self.eat("!=");
        if !negated && !self.eat("==") {
            return Some(left);
        }
        let equal = Test::Equal(Box::new(left), Box::new(self.term()?));
        Some(if negated {
            Test::Pipe(Box::new(equal), Box::new(Test::Not))
        } else {
            equal
        })
    }

    fn term(&mut self) -> Option<Test> {
        self.count_term()?;
        match self.rest.trim_start().chars().next()? {
            '(' => self.parenthesized(Self::pipe),
            '"' | '[' | '{' => self.json().map(Test::Literal),
            '.' => self.fields(),
            '-' | '0'..='9' => self.number().map(Test::Literal),
            _ => match self.word()? {
                "not" => Some(Test::Not),
                "has" => self.parenthesized(Self::string).map(Test::Has),
                "startswith" => self.parenthesized(Self::string).map(Test::StartsWith),
                "endswith" => self.parenthesized(Self::string).map(Test::EndsWith),
                "contains" => self.parenthesized(Self::string).map(Test::Contains),
                constant => serde_json::from_str(constant).ok().map(Test::Literal),
            },
        }
    }

    fn fields(&mut self) -> Option<Test> {
        let mut names = Vec::new();
        while let Some(op) = self.attempt(Self::access).or_else(|| self.attempt(Self::bracket)) {
            let Op::Field(name) = op else { return None };
            names.push(name);
        }
        if names.is_empty() {
            self.identity()?;
        }
        Some(Test::Fields(names))
    }
}
