//! A Kubernetes object that borrows its JSON text, and parses a part only when somebody looks at it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{BadJson, DigestKey, FieldSet, Path, Scanner, Step, fields_v1};

/// Any number of managers may apply to one object. Work that compares them with each other stops at this many.
pub(crate) const MAX_MANAGERS: usize = 128;

/// One entry of `metadata.managedFields`.
#[derive(Debug, Default)]
pub struct ManagedEntry<'a> {
    pub manager: Cow<'a, str>,
    pub operation: Cow<'a, str>,
    pub api_version: Cow<'a, str>,
    pub subresource: Cow<'a, str>,
    pub time: Option<&'a str>,
    fields_v1: Option<&'a str>,
    parsed: OnceLock<FieldSet>,
}

impl<'a> ManagedEntry<'a> {
    fn read(scanner: &mut Scanner<'a>, twins: &[Self]) -> Result<Self, BadJson> {
        let mut entry = Self::default();
        scanner.members(|scanner, name| {
            match &*name {
                "manager" => entry.manager = scanner.text()?,
                "operation" => entry.operation = scanner.text()?,
                "apiVersion" => entry.api_version = scanner.text()?,
                "subresource" => entry.subresource = scanner.text()?,
                "time" => entry.time = scanner.parse()?,
                "fieldsV1" => {
                    let twin = twins.iter().find(|twin| twin.is_same_manager(&entry));
                    // `subresource` comes later in the text.
                    let twin = twin.or_else(|| twins.iter().find(|twin| twin.manager == entry.manager));
                    entry.fields_v1 = scanner.optional(|it| it.raw_like(twin.and_then(|twin| twin.fields_v1)))?;
                }
                _ => scanner.skip()?,
            }
            Ok(())
        })?;
        Ok(entry)
    }

    pub fn is_apply(&self) -> bool {
        self.operation == "Apply"
    }

    /// Whether the API server counts both as the same manager.
    pub fn is_same_manager(&self, other: &ManagedEntry) -> bool {
        self.manager_id() == other.manager_id()
    }

    fn manager_id(&self) -> [&str; 4] {
        let api_version = if self.is_apply() { "" } else { &self.api_version };
        [&self.manager, &self.operation, &self.subresource, api_version]
    }

    /// Each manager's entry before and after a write: first those that have one after, and then those that are gone.
    pub(crate) fn paired<'e>(before: &'e [Self], after: &'e [Self]) -> Vec<(Option<&'e Self>, Option<&'e Self>)> {
        let by_manager = |entries: &'e [Self]| -> BTreeMap<_, _> {
            entries.iter().rev().map(|entry| (entry.manager_id(), entry)).collect()
        };
        let old = by_manager(before);
        let new = by_manager(after);
        let remaining = after
            .iter()
            .map(|entry| (old.get(&entry.manager_id()).copied(), Some(entry)));
        let gone = before.iter().filter(|entry| !new.contains_key(&entry.manager_id()));
        remaining.chain(gone.map(|entry| (Some(entry), None))).collect()
    }

    pub fn fields_text(&self) -> &str {
        self.fields_v1.unwrap_or("{}")
    }

    /// The paths that the entry owns: none, if they cannot be read.
    pub fn fields(&self) -> &FieldSet {
        self.parsed
            .get_or_init(|| FieldSet::parse(self.fields_text()).unwrap_or_default())
    }

    /// The paths that a manager lost and gained from one version of its entry to the next.
    pub(crate) fn moves(old: Option<&Self>, new: Option<&Self>) -> [FieldSet; 2] {
        let [had, has] = [old, new].map(|entry| entry.map_or("{}", Self::fields_text));
        fields_v1::differences(had, has).unwrap_or_default()
    }
}

/// What the API server keeps about an object.
#[derive(Debug, Default)]
pub struct Metadata<'a> {
    pub name: Cow<'a, str>,
    pub namespace: Cow<'a, str>,
    pub uid: Cow<'a, str>,
    pub resource_version: Cow<'a, str>,
    pub terminating: bool,
    pub managed_fields: Vec<ManagedEntry<'a>>,
}

/// A field of the object itself or of its metadata, still as text.
#[derive(Debug)]
pub(super) struct Section<'a> {
    in_metadata: bool,
    name: Cow<'a, str>,
    text: &'a str,
    parsed: OnceLock<Value>,
}

/// The API server allows deeper nesting than we parse. Such a value is opaque, but still shows a change.
pub(super) fn value_of(text: &str) -> Value {
    serde_json::from_str(text)
        .unwrap_or_else(|_| format!("(nested too deeply: {})", DigestKey::default().of(text)).into())
}

impl Section<'_> {
    pub fn id(&self) -> (bool, &str) {
        (self.in_metadata, &self.name)
    }

    pub fn path_of((in_metadata, name): (bool, &str)) -> Path {
        Path::of(in_metadata.then_some("metadata").into_iter().chain([name]))
    }

    pub fn text(&self) -> &str {
        self.text
    }

    pub fn value(&self) -> &Value {
        self.parsed.get_or_init(|| value_of(self.text))
    }

    /// Whether writers set it, as opposed to the API server or a controller's status.
    fn is_content(&self) -> bool {
        if self.in_metadata {
            matches!(&*self.name, "labels" | "annotations" | "finalizers" | "ownerReferences")
        } else {
            !matches!(&*self.name, "apiVersion" | "kind" | "status")
        }
    }
}

#[derive(Debug, Default)]
pub struct Object<'a> {
    pub api_version: Cow<'a, str>,
    pub kind: Cow<'a, str>,
    pub meta: Metadata<'a>,
    sections: Vec<Section<'a>>,
    text: &'a str,
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a str) -> Result<Self, BadJson> {
        Scanner::whole(json, Self::read)
    }

    pub fn read(scanner: &mut Scanner<'a>) -> Result<Self, BadJson> {
        Self::read_beside(scanner, None)
    }

    /// `twin` is another version of the object. What the two share is compared, which is quicker than scanning it.
    pub(crate) fn read_beside(scanner: &mut Scanner<'a>, twin: Option<&Self>) -> Result<Self, BadJson> {
        let mut object = Self {
            sections: Vec::with_capacity(12),
            ..Self::default()
        };
        let member = |scanner: &mut Scanner<'a>, name: Cow<'a, str>| match &*name {
            "metadata" => scanner.members(|scanner, name| object.read_section(scanner, true, name, twin)),
            _ => object.read_section(scanner, false, name, twin),
        };
        let ((), text) = scanner.spanned(|scanner| scanner.members(member))?;
        Ok(Self { text, ..object })
    }

    fn read_section(
        &mut self,
        scanner: &mut Scanner<'a>,
        in_metadata: bool,
        name: Cow<'a, str>,
        twin: Option<&Self>,
    ) -> Result<(), BadJson> {
        let ((), text) = scanner.spanned(|scanner| {
            match (in_metadata, &*name) {
                (false, "apiVersion") => self.api_version = scanner.text()?,
                (false, "kind") => self.kind = scanner.text()?,
                (true, "name") => self.meta.name = scanner.text()?,
                (true, "namespace") => self.meta.namespace = scanner.text()?,
                (true, "uid") => self.meta.uid = scanner.text()?,
                (true, "resourceVersion") => self.meta.resource_version = scanner.text()?,
                (true, "deletionTimestamp") => self.meta.terminating = scanner.raw()? != "null",
                (true, "managedFields") => {
                    let twins = twin.map_or(&[][..], |twin| &twin.meta.managed_fields);
                    let twins = twins.get(..MAX_MANAGERS).unwrap_or(twins);
                    let entries = &mut self.meta.managed_fields;
                    let entry = |it: &mut Scanner<'a>| ManagedEntry::read(it, twins).map(|entry| entries.push(entry));
                    scanner.optional(|list| list.items(entry))?;
                }
                _ => drop(
                    scanner.raw_like(
                        twin.and_then(|twin| twin.sections.get(self.sections.len()))
                            .map(Section::text),
                    )?,
                ),
            }
            Ok(())
        })?;
        self.sections.push(Section {
            in_metadata,
            name,
            text,
            parsed: OnceLock::new(),
        });
        Ok(())
    }

    /// The API group, which is empty for the core one.
    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group
    }

    pub(super) fn content_sections(&self) -> impl Iterator<Item = &Section<'a>> {
        self.sections.iter().filter(|section| section.is_content())
    }

    fn section(&self, in_metadata: bool, name: &str) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.id() == (in_metadata, name))
    }

    /// The section that `path` leads into, and the steps from there.
    fn enter<'p>(&self, path: &'p Path) -> Option<(&Section<'a>, &'p [Step])> {
        match path.steps() {
            [Step::Field(first), Step::Field(name), rest @ ..] if first == "metadata" => {
                Some((self.section(true, name)?, rest))
            }
            [Step::Field(name), rest @ ..] => Some((self.section(false, name)?, rest)),
            _ => None,
        }
    }

    /// A top-level field, such as `spec` or `status`.
    pub fn field(&self, name: &str) -> Option<&Value> {
        self.section(false, name).map(Section::value)
    }

    pub fn metadata(&self, name: &str) -> Option<&Value> {
        self.section(true, name).map(Section::value)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata("annotations")?.get(key)?.as_str()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata("labels")?.get(key)?.as_str()
    }

    pub fn owners(&self) -> &[Value] {
        self.metadata("ownerReferences")
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    pub fn has_finalizers(&self) -> bool {
        self.metadata("finalizers")
            .and_then(Value::as_array)
            .is_some_and(|all| !all.is_empty())
    }

    pub fn get(&self, path: &Path) -> Option<&Value> {
        let (section, rest) = self.enter(path)?;
        rest.iter().try_fold(section.value(), |value, step| step.get(value))
    }

    /// Whether [`Self::get`] finds nothing at `path` only because its section is nested too deeply.
    pub(crate) fn is_opaque_at(&self, path: &Path) -> bool {
        self.enter(path)
            .is_some_and(|(section, _)| section.value().is_string() && !section.text.starts_with('"'))
    }

    /// False if the map at `path` surely has no field called `name`. It parses nothing.
    pub(crate) fn may_have_field(&self, path: &Path, name: &str) -> bool {
        self.enter(path)
            .is_some_and(|(section, _)| section.text.contains(&format!("\"{name}\"")))
    }

    /// What writers set: all but identity, the API server's own metadata and `status`.
    pub fn content(&self) -> Value {
        assemble(
            self.content_sections()
                .map(|section| (section, section.value().clone())),
        )
    }

    /// The whole object, exactly. None if it is nested too deeply.
    pub fn to_value(&self) -> Option<Value> {
        parse_exactly(self.sections.iter())
    }

    /// Like [`Self::to_value`]. An Application's status can be a thousand times the rest of it.
    pub(crate) fn to_value_without_status(&self) -> Option<Value> {
        parse_exactly(self.sections.iter().filter(|section| section.id() != (false, "status")))
    }

    pub(crate) fn status_text(&self) -> Option<&str> {
        self.section(false, "status").map(Section::text)
    }

    /// Reads the object's text as a `T`. What `T` has no field for is skipped, however large or deep.
    pub(crate) fn read_as<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.text).ok()
    }
}

fn parse_exactly<'s, 'a: 's>(sections: impl Iterator<Item = &'s Section<'a>>) -> Option<Value> {
    let parsed = sections.map(|section| Some((section, serde_json::from_str(section.text()).ok()?)));
    Some(assemble(parsed.collect::<Option<Vec<_>>>()?))
}

fn assemble<'s, 'a: 's>(sections: impl IntoIterator<Item = (&'s Section<'a>, Value)>) -> Value {
    let (mut top, mut metadata) = (Map::new(), Map::new());
    for (section, value) in sections {
        if section.in_metadata { &mut metadata } else { &mut top }.insert(section.name.to_string(), value);
    }
    top.insert("metadata".into(), metadata.into());
    top.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn content_leaves_out_what_the_server_keeps() {
        let whole = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "spec": {"replicas": 1}, "status": {"replicas": 0},
            "metadata": {"name": "web", "generation": 3, "labels": {"a": "b"}, "managedFields": [{"manager": "m"}]},
        });
        let text = whole.to_string();
        let object = Object::parse(&text).unwrap();
        assert!(object.is("apps", "Deployment"));
        assert_eq!(
            object.content(),
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"replicas": 1}})
        );
        assert_eq!(object.to_value(), Some(whole));
    }

    #[test]
    fn a_section_too_deep_to_parse_is_opaque() {
        let nested = |leaf| format!(r#"{{"spec":{}"{leaf}"{}}}"#, "[".repeat(5000), "]".repeat(5000));
        let (one, other) = (nested("hunter2"), nested("other"));
        let (one, other) = (Object::parse(&one).unwrap(), Object::parse(&other).unwrap());
        assert_ne!(one.field("spec"), other.field("spec"));
        assert!(!one.content().to_string().contains("hunter2"));
        assert_eq!(one.to_value(), None);
    }
}
