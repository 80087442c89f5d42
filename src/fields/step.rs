//! One step of a path: a field, a list item by its key, or a member of a set.

use serde_json::{Map, Value};

use super::{BadJson, Scanner};
use crate::k8s;

/// The value of a list item's key field, or a member of a set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scalar {
    Text(String),
    /// Any other JSON value, in compact form.
    Literal(String),
}

impl Scalar {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::Text(text.clone()),
            other => Self::Literal(other.to_string()),
        }
    }

    pub(super) fn read(scanner: &mut Scanner) -> Result<Self, BadJson> {
        match scanner.peek() {
            Some(b'"') => Ok(Self::Text(scanner.text()?.into_owned())),
            _ => Ok(Self::Literal(scanner.parse::<Value>()?.to_string())),
        }
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Text(text) => Value::String(text.clone()),
            Self::Literal(json) => serde_json::from_str(json).unwrap_or(Value::Null),
        }
    }

    fn bytes(&self) -> usize {
        let (Self::Text(text) | Self::Literal(text)) = self;
        text.len()
    }

    fn equals(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Text(mine), Value::String(theirs)) => mine == theirs,
            (Self::Text(_), _) | (_, Value::String(_)) => false,
            (Self::Literal(_), other) => *self == Self::of(other),
        }
    }
}

/// An item of a list, parsed or still as text.
pub(super) trait ListItem {
    fn field(&self, name: &str) -> Option<Scalar>;
    /// The item itself, as a member of a set.
    fn whole(&self) -> Option<Scalar>;
}

impl ListItem for Value {
    fn field(&self, name: &str) -> Option<Scalar> {
        self.get(name).map(Scalar::of)
    }

    fn whole(&self) -> Option<Scalar> {
        Some(Scalar::of(self))
    }
}

impl ListItem for &str {
    fn field(&self, name: &str) -> Option<Scalar> {
        Scanner::find(self, name, Scalar::read)
    }

    fn whole(&self) -> Option<Scalar> {
        Scanner::whole(self, Scalar::read).ok()
    }
}

/// The fields that tell a list item from its siblings, sorted by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Vec<(String, Scalar)>);

impl Key {
    pub fn new(fields: impl IntoIterator<Item = (String, Scalar)>) -> Self {
        let mut fields: Vec<_> = fields.into_iter().collect();
        // A client may write a name twice in `managedFields`. As in any JSON object, the last one counts.
        fields.reverse();
        fields.sort_by(|(one, _), (other, _)| one.cmp(other));
        fields.dedup_by(|(one, _), (other, _)| one == other);
        Self(fields)
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &Scalar)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The smallest list item that has this key.
    pub fn to_item(&self) -> Map<String, Value> {
        self.fields()
            .map(|(name, value)| (name.to_owned(), value.to_value()))
            .collect()
    }

    /// A key field as the API server will store it: a port without a `protocol` gets the default one.
    fn field_of(item: &impl ListItem, name: &str) -> Option<Scalar> {
        match item.field(name) {
            None if name == "protocol" => Some(Scalar::Text(k8s::defaults::PROTOCOL.into())),
            given => given,
        }
    }

    /// The key that the fields with these names give an item.
    pub(super) fn of<'n>(item: &impl ListItem, names: impl ExactSizeIterator<Item = &'n str>) -> Option<Self> {
        let mut fields = Vec::with_capacity(names.len());
        for name in names {
            fields.push((name.to_owned(), Self::field_of(item, name)?));
        }
        Some(Self::new(fields))
    }

    pub(super) fn field_names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    fn matches(&self, item: &Value) -> bool {
        self.fields().all(|(name, value)| match item.get(name) {
            Some(actual) => value.equals(actual),
            None => Self::field_of(item, name).as_ref() == Some(value),
        })
    }
}

/// One step down into a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// A field of a struct, or a key of a map.
    Field(String),
    /// An item of a keyed list.
    Item(Key),
    /// A member of a list that is a set, such as `finalizers`.
    Member(Scalar),
}

impl Step {
    pub fn field(name: impl Into<String>) -> Self {
        Self::Field(name.into())
    }

    pub fn as_field(&self) -> Option<&str> {
        match self {
            Self::Field(name) => Some(name),
            Self::Item(_) | Self::Member(_) => None,
        }
    }

    /// About how much memory a copy takes.
    pub(super) fn bytes(&self) -> usize {
        let text = match self {
            Self::Field(name) => name.len(),
            Self::Item(key) => key.fields().map(|(name, value)| name.len() + value.bytes()).sum(),
            Self::Member(member) => member.bytes(),
        };
        size_of::<Self>() + text
    }

    /// Where this step's item stands in a list.
    pub fn position(&self, list: &[Value]) -> Option<usize> {
        match self {
            Self::Field(_) => None,
            Self::Item(key) => list.iter().position(|item| key.matches(item)),
            Self::Member(member) => list.iter().position(|item| member.equals(item)),
        }
    }

    pub fn get<'v>(&self, parent: &'v Value) -> Option<&'v Value> {
        match (self, parent) {
            (Self::Field(name), Value::Object(map)) => map.get(name),
            (_, Value::Array(list)) => list.get(self.position(list)?),
            _ => None,
        }
    }

    pub fn get_mut<'v>(&self, parent: &'v mut Value) -> Option<&'v mut Value> {
        match (self, parent) {
            (Self::Field(name), Value::Object(map)) => map.get_mut(name),
            (_, Value::Array(list)) => self.position(list).and_then(|index| list.get_mut(index)),
            _ => None,
        }
    }
}
