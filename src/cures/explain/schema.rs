//! What the API server's OpenAPI says of a kind: which fields exist, and which have defaults.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::compare::is_within;
use super::diff_path::{DiffPath, DiffStep};
use crate::fields::SchemaNode;

/// The OpenAPI v3 document of one API group and version. Descriptions, which are most of it, are not kept.
#[derive(Debug, Default, Deserialize)]
pub struct OpenApi {
    components: Components,
}

#[derive(Debug, Default, Deserialize)]
struct Components {
    schemas: BTreeMap<String, SchemaNode>,
}

/// The schema of one kind.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    document: &'a OpenApi,
    root: &'a SchemaNode,
    /// A built-in kind's published defaults are mostly Go's zero values, which are never stored.
    built_in: bool,
}

/// A field that the schema lacks.
pub struct UnknownField<'a> {
    /// The sibling that was probably meant.
    pub resembles: Option<&'a str>,
}

impl OpenApi {
    pub fn schema(&self, group: &str, kind: &str) -> Option<Schema<'_>> {
        let is_of_kind = |node: &SchemaNode| node.kinds.iter().any(|gvk| gvk.group == group && gvk.kind == kind);
        let (name, root) = self.components.schemas.iter().find(|(_, node)| is_of_kind(node))?;
        let built_in = ["io.k8s.api", "io.k8s.kube-aggregator"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        Some(Schema {
            document: self,
            root,
            built_in,
        })
    }

    /// A built-in field refers to its type, directly or as the only member of `allOf`.
    fn resolve<'a>(&'a self, node: &'a SchemaNode) -> &'a SchemaNode {
        let reference = node
            .reference
            .as_ref()
            .or_else(|| node.all_of.first()?.reference.as_ref());
        reference
            .and_then(|reference| self.components.schemas.get(reference.rsplit('/').next()?))
            .unwrap_or(node)
    }
}

impl<'a> Schema<'a> {
    pub fn is_built_in(self) -> bool {
        self.built_in
    }

    fn node(self, steps: &[DiffStep]) -> Option<&'a SchemaNode> {
        steps.iter().try_fold(self.root, |node, step| {
            let node = self.document.resolve(node);
            match step {
                DiffStep::Item(_) => node.items.as_deref(),
                DiffStep::Field(name) => node.field(name),
            }
        })
    }

    /// Whether the API server stores `value` at `path` when a manifest says nothing there.
    pub fn defaults_to(self, path: &DiffPath, value: &Value) -> bool {
        if self.built_in {
            return false;
        }
        self.node(&path.0).is_some_and(|node| {
            let default = node.default.as_ref().filter(|default| is_within(default, value));
            default.is_some_and(|default| node.filled(default.clone()) == *value)
        })
    }

    pub fn is_map_key(self, path: &DiffPath) -> bool {
        let parent = path.0.split_last().and_then(|(_, above)| self.node(above));
        parent.is_some_and(|parent| self.document.resolve(parent).is_map())
    }

    /// Some if the API server would drop or refuse the field at `path`.
    pub fn unknown_field(self, path: &DiffPath) -> Option<UnknownField<'a>> {
        let (last, above) = path.0.split_last()?;
        let name = last.as_field()?;
        let parent = self.document.resolve(self.node(above)?);
        let is_closed = !parent.open && !parent.is_map() && !parent.properties.is_empty();
        if !is_closed || parent.properties.contains_key(name) {
            return None;
        }
        let distance = |other: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase());
        let nearest = parent
            .properties
            .keys()
            .map(|other| (distance(other), other.as_str()))
            .min();
        let resembles = nearest
            .filter(|(distance, _)| distance * 3 <= name.len())
            .map(|(_, other)| other);
        Some(UnknownField { resembles })
    }
}

/// What Kubernetes adds to a StatefulSet's claim templates, the one common built-in case that OpenAPI omits.
pub fn is_claim_template_default(path: &DiffPath, value: &Value) -> bool {
    match path.pattern().as_slice() {
        [Some("spec"), Some("volumeClaimTemplates"), None, Some(field)] => {
            matches!(
                (*field, value.as_str()),
                ("apiVersion", Some("v1")) | ("kind", Some("PersistentVolumeClaim"))
            )
        }
        _ => false,
    }
}
