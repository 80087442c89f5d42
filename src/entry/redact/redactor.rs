//! Walks an object's values, and hides those that the object or the configuration marks as secret.

use serde_json::Value;

use super::structure::{self, ANNOTATION, Context, Rule, Siblings};
use super::text::{HIDDEN, TextRedactor};
use crate::argocd::ResourceKey;
use crate::argocd::names::LAST_APPLIED;
use crate::config::Redact;
use crate::entry::Entry;
use crate::fields::{Key, Object, Path, Scalar, Shape, Step};

/// Matching `redact.paths` costs a path's length for each value below it. Below a longer path, everything is hidden.
const MAX_MATCHED_PATH: usize = 4096;

#[derive(Clone, Copy)]
pub struct Redactor<'a> {
    config: &'a Redact,
    /// The object is treated as a Secret.
    hides_all: bool,
    /// Versions of the object that the values come from.
    sources: [Option<&'a Object<'a>>; 2],
}

impl<'a> Redactor<'a> {
    pub fn new(config: &'a Redact, object: ResourceKey) -> Self {
        let hides_all = (object.group, object.kind) == ("", "Secret") || config.kinds.matches(object.kind);
        Self {
            config,
            hides_all,
            sources: [None; 2],
        }
    }

    /// A path alone does not show that it leads into an embedded Secret, or that its object has the annotation.
    pub fn within(self, sources: [Option<&'a Object<'a>>; 2]) -> Self {
        let is_annotated = sources
            .iter()
            .flatten()
            .any(|it| structure::asks_to_hide(it.annotation(ANNOTATION)));
        Self {
            sources,
            hides_all: self.hides_all || is_annotated,
            ..self
        }
    }

    /// Heeds the annotation in git's version of the object, which the live one may not have yet.
    pub(crate) fn with_manifest(self, manifest: &Value) -> Self {
        Self {
            hides_all: self.hides_all || structure::is_annotated(manifest),
            ..self
        }
    }

    /// The value at `path`, fit to be shown. Null if there is none.
    pub fn value(&self, path: &Path, value: Option<&Value>) -> Value {
        let Some(value) = value else { return Value::Null };
        if path.steps().is_empty() {
            return self
                .with_manifest(value)
                .walk(&mut Path::default(), value, Context::default());
        }
        let mut at = Path::default();
        let mut context = Context::default();
        for step in path.steps() {
            context = self.descend(&mut at, step, context);
        }
        // An override names a Helm parameter by its item, `parameters[name=auth.password]`, and gives the bare value.
        if matches!(path.steps().last(), Some(Step::Item(_))) && !value.is_object() {
            context = self.descend(&mut at, &Step::field("value"), context);
        }
        self.walk(&mut at, value, context)
    }

    /// The path, fit to be shown. It names a set's member by its value, and a list's item by some of its values.
    pub(crate) fn path(&self, path: &Path) -> Path {
        let Some(last_item) = path.steps().iter().rposition(|step| step.as_field().is_none()) else {
            return path.clone();
        };
        let (to_last_item, fields) = path.steps().split_at(last_item + 1);
        let mut at = Path::default();
        let mut context = Context::default();
        let shown = to_last_item.iter().map(|step| {
            context = self.descend(&mut at, step, context);
            match step {
                Step::Field(_) => step.clone(),
                Step::Member(member) => Step::Member(self.scalar_in_path(member, context)),
                Step::Item(key) => Step::Item(self.key_in_path(key, context)),
            }
        });
        shown.chain(fields.iter().cloned()).collect()
    }

    /// Makes the paths that an entry lists fit to be shown.
    pub(crate) fn paths_of(&self, entry: &mut Entry) {
        let changed = entry.changes.iter_mut().map(|change| &mut change.path);
        let owned = entry
            .owners
            .iter_mut()
            .flat_map(|owner| owner.gained.iter_mut().chain(&mut owner.lost));
        for path in changed.chain(owned) {
            *path = self.path(path);
        }
    }

    /// An object's identity and content, fit to be shown.
    pub fn object(&self, object: &Object) -> Value {
        let mut shown = self.value(&Path::default(), Some(&object.content()));
        Path::annotation(LAST_APPLIED).remove(&mut shown);
        for path in [
            &["apiVersion"][..],
            &["kind"],
            &["metadata", "name"],
            &["metadata", "namespace"],
            &["metadata", "uid"],
        ] {
            let path = Path::of(path.iter().copied());
            if let Some(value) = object.get(&path) {
                path.set(&mut shown, value.clone());
            }
        }
        shown
    }

    /// Moves `at` one step down a path, with no value at hand. Returns the context there.
    fn descend(&self, at: &mut Path, step: &Step, parent: Context) -> Context {
        let context = match step {
            Step::Field(name) => self.field_in_sources(at, name, parent),
            Step::Item(key) => parent.lone_item(key),
            Step::Member(_) => parent.item(),
        };
        at.push(step.clone());
        self.at_path(at, context)
    }

    /// The strictest reading of a field, going by its siblings in each version of the object.
    fn field_in_sources(&self, map: &Path, name: &str, parent: Context) -> Context {
        let alone = || parent.field(name, &Siblings::default(), self.config);
        // Most changes lie below a pod template's `spec`, and must not cost a parse of the whole object.
        let may_be_manifest = || {
            self.sources
                .iter()
                .flatten()
                .any(|source| source.may_have_field(map, "kind"))
        };
        let siblings_matter = Siblings::matter_to(name) || (Siblings::matter_in_manifest_to(name) && may_be_manifest());
        if !siblings_matter {
            return alone();
        }
        // Siblings that cannot be read may say anything.
        if self.sources.iter().flatten().any(|source| source.is_opaque_at(map)) {
            return Context::HIDDEN;
        }
        let in_path = match map.steps().last() {
            Some(Step::Item(key)) => Some(Value::from(key.to_item())),
            _ => None,
        };
        let in_sources: Vec<_> = self
            .sources
            .iter()
            .flatten()
            .filter_map(|source| source.get(map))
            .collect();
        let versions = if in_sources.is_empty() {
            Vec::from_iter(&in_path)
        } else {
            in_sources
        };
        let reading = |version| parent.field(name, &Siblings::of(version, parent, self.config), self.config);
        versions
            .into_iter()
            .map(reading)
            .reduce(Context::stricter)
            .unwrap_or_else(alone)
    }

    /// `context`, unless the place itself hides everything.
    fn at_path(&self, at: &Path, context: Context) -> Context {
        if context.rule == Rule::HideAll {
            return context;
        }
        let is_content = match at.steps() {
            [top] => !matches!(top.as_field(), Some("metadata" | "type" | "immutable")),
            _ => at.is_under(&["metadata", "annotations"]),
        };
        let is_configured = || {
            let path = at.to_string();
            path.len() > MAX_MATCHED_PATH || self.config.paths.matches(&path)
        };
        // The manifests of a local sync may be in any format, and Secrets are among them.
        let is_hidden = (self.hides_all && is_content)
            || at.is_under(&["operation", "sync", "manifests"])
            || (!self.config.paths.is_empty() && is_configured());
        if is_hidden { Context::HIDDEN } else { context }
    }

    fn walk(&self, at: &mut Path, value: &Value, context: Context) -> Value {
        match value {
            Value::Object(map) => {
                let siblings = Siblings::of(value, context, self.config);
                let field = |(name, child): (&String, _)| {
                    let context = context.field(name, &siblings, self.config);
                    (name.clone(), self.walk_below(at, Step::field(name), child, context))
                };
                map.iter().map(field).collect()
            }
            Value::Array(items) => {
                let keys = at
                    .steps()
                    .last()
                    .and_then(|step| Shape::default().child(step).steps(items));
                let mut keys = keys.into_iter().flatten();
                let item = |(item, context)| match keys.next() {
                    Some(key) => self.walk_below(at, key, item, context),
                    None => self.walk(at, item, context),
                };
                items.iter().zip(context.items(items, self.config)).map(item).collect()
            }
            scalar => self.scalar(scalar, context.rule),
        }
    }

    fn walk_below(&self, at: &mut Path, step: Step, value: &Value, context: Context) -> Value {
        at.push(step);
        let shown = self.walk(at, value, self.at_path(at, context));
        at.pop();
        shown
    }

    fn scalar(&self, value: &Value, rule: Rule) -> Value {
        match (value, rule) {
            (Value::String(text), _) => TextRedactor::new(self.config).redacted(text, rule).into(),
            (Value::Number(_), Rule::HideFrom(_) | Rule::HideAll) | (Value::Bool(_), Rule::HideAll) => HIDDEN.into(),
            _ => value.clone(),
        }
    }

    fn scalar_in_path(&self, scalar: &Scalar, context: Context) -> Scalar {
        // A set's member may be a whole map.
        Scalar::of(&self.walk(&mut Path::default(), &scalar.to_value(), context))
    }

    fn key_in_path(&self, key: &Key, item: Context) -> Key {
        let item = item.of_item_key();
        let siblings = Siblings::of(&Value::from(key.to_item()), item, self.config);
        Key::new(key.fields().map(|(name, value)| {
            (
                name.to_owned(),
                self.scalar_in_path(value, item.field(name, &siblings, self.config)),
            )
        }))
    }
}
