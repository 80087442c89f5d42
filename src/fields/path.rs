//! Paths, and following one through a JSON value.

use serde_json::{Map, Value};

use super::{BadJson, Scanner};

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

    fn is(&self, value: &Value) -> bool {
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
        self.fields().map(|(name, value)| (name.to_owned(), value.to_value())).collect()
    }

    /// A key field as the API server will store it. A port's protocol is the one built-in key that has a default.
    fn field_of(item: &impl ListItem, name: &str) -> Option<Scalar> {
        item.field(name).or_else(|| (name == "protocol").then(|| Scalar::Text("TCP".into())))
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

    fn names(&self, item: &Value) -> bool {
        self.fields().all(|(name, value)| match item.get(name) {
            Some(actual) => value.is(actual),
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
            Self::Item(key) => list.iter().position(|item| key.names(item)),
            Self::Member(member) => list.iter().position(|item| member.is(item)),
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

/// A field of an object, such as `spec.template.spec.containers[name=web].image`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Vec<Step>);

impl Path {
    /// A path that passes through no list.
    pub fn of<'a>(fields: impl IntoIterator<Item = &'a str>) -> Self {
        fields.into_iter().map(Step::field).collect()
    }

    pub fn annotation(key: &str) -> Self {
        Self::of(["metadata", "annotations", key])
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    pub fn push(&mut self, step: Step) {
        self.0.push(step);
    }

    pub fn pop(&mut self) -> Option<Step> {
        self.0.pop()
    }

    pub fn join(&self, step: Step) -> Self {
        self.0.iter().cloned().chain([step]).collect()
    }

    /// The path above this one. The empty path is its own.
    pub(crate) fn parent(&self) -> Self {
        self.0.split_last().map_or_else(Self::default, |(_, above)| Self(above.to_vec()))
    }

    /// About how much memory a copy takes.
    pub(crate) fn bytes(&self) -> usize {
        self.0.iter().map(Step::bytes).sum()
    }

    /// Whether `other` is this path or one above it.
    pub fn starts_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// Whether one of the two paths lies within the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.starts_with(other) || other.starts_with(self)
    }

    /// Whether the path begins with these fields.
    pub fn is_under(&self, fields: &[&str]) -> bool {
        fields.len() <= self.0.len() && fields.iter().zip(&self.0).all(|(name, step)| step.as_field() == Some(name))
    }

    /// The key, if this path is one annotation of the object itself.
    pub fn as_annotation(&self) -> Option<&str> {
        match self.steps() {
            [_, _, key] if self.is_under(&["metadata", "annotations"]) => key.as_field(),
            _ => None,
        }
    }

    pub fn get<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.0.iter().try_fold(root, |value, step| step.get(value))
    }

    pub fn get_mut<'v>(&self, root: &'v mut Value) -> Option<&'v mut Value> {
        self.0.iter().try_fold(root, |value, step| step.get_mut(value))
    }

    /// Takes the field out of `root`, and leaves its parent even if that is now empty.
    pub fn remove(&self, root: &mut Value) -> Option<Value> {
        let (last, above) = self.0.split_last()?;
        match (last, above.iter().try_fold(root, |value, step| step.get_mut(value))?) {
            (Step::Field(name), Value::Object(map)) => map.remove(name),
            (step, Value::Array(list)) => step.position(list).map(|index| list.remove(index)),
            _ => None,
        }
    }

    /// Puts `value` at the path, and makes whatever is missing above it. False if something else is in the way.
    pub fn set(&self, root: &mut Value, value: Value) -> bool {
        let slot = self.0.iter().try_fold(root, |parent, step| {
            if parent.is_null() {
                *parent = if step.as_field().is_some() { Map::new().into() } else { Value::Array(Vec::new()) };
            }
            match (step, parent) {
                (Step::Field(name), Value::Object(map)) => Some(map.entry(name).or_insert(Value::Null)),
                (Step::Field(_), _) => None,
                (step, Value::Array(list)) => {
                    let index = step.position(list).unwrap_or(list.len());
                    if index == list.len() {
                        list.push(if let Step::Item(key) = step { key.to_item().into() } else { Value::Null });
                    }
                    list.get_mut(index)
                }
                _ => None,
            }
        });
        slot.map(|slot| *slot = value).is_some()
    }
}

impl FromIterator<Step> for Path {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn path(text: &str) -> Path {
        text.parse().unwrap()
    }

    #[test]
    fn items_are_found_by_key_wherever_they_stand() {
        let pod = json!({"containers": [{"name": "proxy"}, {"name": "web", "image": "web:1"}]});
        assert_eq!(path("containers[name=web].image").get(&pod), Some(&json!("web:1")));
        assert_eq!(path("containers[name=db]").get(&pod), None);
    }

    #[test]
    fn a_port_without_a_protocol_is_tcp() {
        let service = json!({"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "name": "tcp"}]});
        assert_eq!(path("ports[port=53,protocol=TCP].name").get(&service), Some(&json!("tcp")));
    }

    #[test]
    fn a_key_has_each_name_once() {
        assert_eq!(path("ports[port=80,port=53]").to_string(), "ports[port=53]");
    }

    #[test]
    fn a_number_is_not_its_spelling() {
        assert_eq!(path("ports[port=53]").get(&json!({"ports": [{"port": "53"}]})), None);
    }

    #[test]
    fn set_makes_parents_and_remove_leaves_them() {
        let mut pod = json!({});
        assert!(path("containers[name=web].image").set(&mut pod, json!("web:1")));
        assert_eq!(pod, json!({"containers": [{"name": "web", "image": "web:1"}]}));
        assert!(!path("containers.name").set(&mut pod, json!("x")));
        path("containers[name=web]").remove(&mut pod);
        assert_eq!(pod, json!({"containers": []}));
    }
}
