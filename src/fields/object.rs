//! A Kubernetes object that borrows its JSON text, and parses a part only when it is first asked for.

use std::borrow::Cow;
use std::sync::OnceLock;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{BadJson, DigestKey, MAX_MANAGERS, ManagedEntry, Path, Scanner, Step};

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

/// Names a [`Section`]. Stored digests hash it, so its fields must keep their types and their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SectionId<'a> {
    pub in_metadata: bool,
    pub name: &'a str,
}

impl<'a> SectionId<'a> {
    pub const ANNOTATIONS: Self = Self::metadata("annotations");
    const STATUS: Self = Self::top_level("status");

    const fn top_level(name: &'a str) -> Self {
        Self {
            in_metadata: false,
            name,
        }
    }

    const fn metadata(name: &'a str) -> Self {
        Self {
            in_metadata: true,
            name,
        }
    }

    pub fn path(self) -> Path {
        if self.in_metadata {
            Path::of(["metadata", self.name])
        } else {
            Path::of([self.name])
        }
    }
}

/// A field of the object itself or of its metadata, still as text.
#[derive(Debug)]
pub(super) struct Section<'a> {
    in_metadata: bool,
    name: Cow<'a, str>,
    text: &'a str,
    parsed: OnceLock<Value>,
}

/// The API server allows deeper nesting than `serde_json` parses. Such a value becomes a string with its digest, which
/// differs when the value does and reveals nothing of it.
pub(super) fn parse_or_opaque(text: &str) -> Value {
    serde_json::from_str(text)
        .unwrap_or_else(|_| format!("(nested too deeply: {})", DigestKey::default().of(text)).into())
}

impl Section<'_> {
    pub fn id(&self) -> SectionId<'_> {
        SectionId {
            in_metadata: self.in_metadata,
            name: &self.name,
        }
    }

    pub fn text(&self) -> &str {
        self.text
    }

    pub fn value(&self) -> &Value {
        self.parsed.get_or_init(|| parse_or_opaque(self.text))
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

    /// Like [`Self::read`]. A section whose text is the same in `other_version` is only compared with that, which is
    /// quicker than scanning it.
    pub(crate) fn read_beside(scanner: &mut Scanner<'a>, other_version: Option<&Self>) -> Result<Self, BadJson> {
        let mut object = Self {
            sections: Vec::with_capacity(12),
            ..Self::default()
        };
        let member = |scanner: &mut Scanner<'a>, name: Cow<'a, str>| match &*name {
            "metadata" => scanner.members(|scanner, name| object.read_section(scanner, true, name, other_version)),
            _ => object.read_section(scanner, false, name, other_version),
        };
        let ((), text) = scanner.spanned(|scanner| scanner.members(member))?;
        Ok(Self { text, ..object })
    }

    fn read_section(
        &mut self,
        scanner: &mut Scanner<'a>,
        in_metadata: bool,
        name: Cow<'a, str>,
        other_version: Option<&Self>,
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
                    let others = other_version.map_or(&[][..], |other| &other.meta.managed_fields);
                    let others = others.get(..MAX_MANAGERS).unwrap_or(others);
                    let read_entry = |scanner: &mut Scanner<'a>| {
                        self.meta.managed_fields.push(ManagedEntry::read(scanner, others)?);
                        Ok(())
                    };
                    scanner.optional(|scanner| scanner.items(read_entry))?;
                }
                _ => {
                    let in_same_place = other_version.and_then(|other| other.sections.get(self.sections.len()));
                    scanner.raw_expecting(in_same_place.map(Section::text))?;
                }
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

    fn section(&self, id: SectionId) -> Option<&Section<'a>> {
        self.sections.iter().find(|section| section.id() == id)
    }

    /// The section that `path` leads into, and the steps from there.
    fn section_at<'p>(&self, path: &'p Path) -> Option<(&Section<'a>, &'p [Step])> {
        match path.steps() {
            [Step::Field(first), Step::Field(name), rest @ ..] if first == "metadata" => {
                Some((self.section(SectionId::metadata(name))?, rest))
            }
            [Step::Field(name), rest @ ..] => Some((self.section(SectionId::top_level(name))?, rest)),
            _ => None,
        }
    }

    /// A top-level field, such as `spec` or `status`.
    pub fn field(&self, name: &str) -> Option<&Value> {
        self.section(SectionId::top_level(name)).map(Section::value)
    }

    pub fn metadata(&self, name: &str) -> Option<&Value> {
        self.section(SectionId::metadata(name)).map(Section::value)
    }

    pub(crate) fn created(&self) -> Option<Timestamp> {
        self.metadata("creationTimestamp")?.as_str()?.parse().ok()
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
            .is_some_and(|finalizers| !finalizers.is_empty())
    }

    pub fn get(&self, path: &Path) -> Option<&Value> {
        let (section, rest) = self.section_at(path)?;
        rest.iter().try_fold(section.value(), |value, step| step.get(value))
    }

    /// Whether [`Self::get`] finds nothing at `path` only because its section is nested too deeply.
    pub(crate) fn is_opaque_at(&self, path: &Path) -> bool {
        self.section_at(path)
            .is_some_and(|(section, _)| section.value().is_string() && !section.text.starts_with('"'))
    }

    /// False if the map at `path` surely has no field called `name`. It parses nothing.
    pub(crate) fn may_have_field(&self, path: &Path, name: &str) -> bool {
        self.section_at(path)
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

    /// Like [`Self::to_value`], but it leaves `status` unparsed. An Application's can be a thousand times the rest.
    pub(crate) fn to_value_without_status(&self) -> Option<Value> {
        parse_exactly(self.sections.iter().filter(|section| section.id() != SectionId::STATUS))
    }

    pub(crate) fn status_text(&self) -> Option<&str> {
        self.section(SectionId::STATUS).map(Section::text)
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
    let mut top = Map::new();
    let mut metadata = Map::new();
    for (section, value) in sections {
        let parent = if section.in_metadata { &mut metadata } else { &mut top };
        parent.insert(section.name.to_string(), value);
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
    fn a_section_id_hashes_as_in_stored_digests() {
        let key = DigestKey::default();
        assert_eq!(key.of(SectionId::metadata("labels")), key.of((true, "labels")));
    }

    #[test]
    fn a_section_too_deep_to_parse_is_opaque() {
        let nested = |leaf| format!(r#"{{"spec":{}"{leaf}"{}}}"#, "[".repeat(5000), "]".repeat(5000));
        let texts = ["hunter2", "other"].map(nested);
        let [one, other] = texts.each_ref().map(|text| Object::parse(text).unwrap());
        assert_ne!(one.field("spec"), other.field("spec"));
        assert!(!one.content().to_string().contains("hunter2"));
        assert_eq!(one.to_value(), None);
    }
}
