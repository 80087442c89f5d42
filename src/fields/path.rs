//! Paths, and following one through a JSON value.

use serde_json::{Map, Value};

use super::Step;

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

    /// The path above this one. The empty path is its own parent.
    pub(crate) fn parent(&self) -> Self {
        self.0
            .split_last()
            .map_or_else(Self::default, |(_, above)| Self(above.to_vec()))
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
        fields.len() <= self.0.len()
            && fields
                .iter()
                .zip(&self.0)
                .all(|(name, step)| step.as_field() == Some(name))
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
                *parent = if step.as_field().is_some() {
                    Map::new().into()
                } else {
                    Value::Array(Vec::new())
                };
            }
            match (step, parent) {
                (Step::Field(name), Value::Object(map)) => Some(map.entry(name).or_insert(Value::Null)),
                (Step::Field(_), _) => None,
                (step, Value::Array(list)) => {
                    let index = step.position(list).unwrap_or(list.len());
                    if index == list.len() {
                        list.push(if let Step::Item(key) = step {
                            key.to_item().into()
                        } else {
                            Value::Null
                        });
                    }
                    list.get_mut(index)
                }
                _ => None,
            }
        });
        let Some(slot) = slot else { return false };
        *slot = value;
        true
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
        assert_eq!(
            path("ports[port=53,protocol=TCP].name").get(&service),
            Some(&json!("tcp"))
        );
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
