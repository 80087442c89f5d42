//! An Application's `spec`, compared as Argo CD reads it.
//!
//! `argocd-server` writes its Go struct back whole, which drops every zero value that git spells out. And the lists of
//! sources and parameters are atomic to the API server, though people change one item at a time.

use std::borrow::Cow;
use std::sync::LazyLock;

use serde_json::{Map, Value};

use crate::argocd::names;
use crate::fields::{Difference, FieldSet, Key, Object, Path, Scalar, Shape, Step, diff_values};
use crate::k8s;

/// Go keeps these even when they are zero, and they then mean something else than their absence.
const KEPT_WHEN_ZERO: [&str; 4] = ["automated", "enabled", "plugin", "revisionHistoryLimit"];
/// Helm's values are the chart's business, zeros and all.
const FREE_FORM: &str = "valuesObject";
/// The fields that tell one source from another.
const SOURCE_KEY: [&str; 5] = ["name", "ref", "repoURL", "chart", "path"];
const TOOLS: [&str; 3] = ["helm", "kustomize", "plugin"];

/// Makes a source's lists of parameters keyed by `name`.
static KEYED_IN_A_SOURCE: LazyLock<FieldSet> = LazyLock::new(|| {
    let lists = [
        ["helm", "parameters"],
        ["helm", "fileParameters"],
        ["plugin", "env"],
        ["plugin", "parameters"],
    ];
    let by_name = || Step::Item(Key::new([("name".into(), Scalar::Text(String::new()))]));
    lists.into_iter().map(|list| Path::of(list).join(by_name())).collect()
});

/// Without its zero values. None for an object that is no Application.
pub(super) fn spec(object: &Object) -> Option<Value> {
    if !object.is(names::GROUP, "Application") {
        return None;
    }
    let mut spec = object.field("spec").cloned().unwrap_or_default();
    drop_zeros(&mut spec);
    Some(spec)
}

fn drop_zeros(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zeros),
        Value::Object(map) => map.retain(|name, value| {
            if name != FREE_FORM {
                drop_zeros(value);
            }
            !k8s::is_zero(value) || (KEPT_WHEN_ZERO.contains(&name.as_str()) && !value.is_null())
        }),
        _ => {}
    }
}

/// What differs under `spec` between two versions of an Application, down to the single parameter.
pub(crate) fn differences(old: &Object, new: &Object) -> Vec<Difference<'static>> {
    let (Some(mut old), Some(mut new)) = (spec(old), spec(new)) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    let source_shape = Shape::new([&*KEYED_IN_A_SOURCE]);
    for place in source_paths(&old, &new) {
        let [old, new] = [&mut old, &mut new].map(|spec| place.remove(spec).unwrap_or_else(|| Map::new().into()));
        found.extend(beneath(&place, diff_values(&old, &new, &source_shape)));
    }
    found.extend(beneath(&Path::default(), diff_values(&old, &new, &Shape::default())));
    found
}

/// Where the sources are within both specs. Once sources have come, gone or moved, their list is one value.
fn source_paths(old: &Value, new: &Value) -> Vec<Path> {
    let steps = |spec: &Value| {
        let sources = spec.get("sources")?.as_array()?;
        if sources.len() > crate::fields::MAX_SEARCHED_ITEMS {
            return None;
        }
        let step = |(index, source): (usize, &Value)| {
            let fields = SOURCE_KEY
                .into_iter()
                .filter_map(|name| Some((name.to_owned(), Scalar::of(source.get(name)?))));
            Some(Step::Item(Key::new(fields))).filter(|step| step.position(sources) == Some(index))
        };
        sources.iter().enumerate().map(step).collect::<Option<Vec<_>>>()
    };
    let mut paths = vec![Path::of(["source"])];
    if let Some(steps) = steps(old).filter(|old_steps| steps(new).as_ref() == Some(old_steps)) {
        paths.extend(steps.into_iter().map(|step| Path::of(["sources"]).join(step)));
    }
    paths
}

fn beneath(place: &Path, differences: Vec<Difference<'_>>) -> Vec<Difference<'static>> {
    let above = || [Step::field("spec")].into_iter().chain(place.steps().iter().cloned());
    let owned = |value: Option<Cow<Value>>| value.map(|value| Cow::Owned(value.into_owned()));
    let moved = |Difference { path, before, after }| Difference {
        path: above().chain(path.steps().iter().cloned()).collect(),
        before: owned(before),
        after: owned(after),
    };
    differences.into_iter().map(moved).collect()
}

/// The steps of a path inside one of an Application's sources. None for any other path.
pub(crate) fn within_source(path: &Path) -> Option<&[Step]> {
    match path.steps() {
        [_, _, rest @ ..] if path.is_under(&["spec", "source"]) => Some(rest),
        [_, _, Step::Item(_), rest @ ..] if path.is_under(&["spec", "sources"]) => Some(rest),
        _ => None,
    }
}

/// Whether a difference is one of Helm, Kustomize or plugin settings.
pub(crate) fn is_in_parameters(path: &Path, before: Option<&Value>, after: Option<&Value>) -> bool {
    if let Some(steps) = within_source(path) {
        return steps
            .first()
            .and_then(Step::as_field)
            .is_some_and(|block| TOOLS.contains(&block));
    }
    let settings = |sources: Option<&Value>| -> Vec<Value> {
        let sources = sources.and_then(Value::as_array).into_iter().flatten();
        let blocks = sources.flat_map(|source| TOOLS.into_iter().filter_map(|tool| source.get(tool)));
        blocks.cloned().collect()
    };
    *path == Path::of(["spec", "sources"]) && settings(before) != settings(after)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(old: &Value, new: &Value) -> Vec<String> {
        let text =
            |spec| json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": spec}).to_string();
        let [old, new] = [old, new].map(text);
        let found = differences(&Object::parse(&old).unwrap(), &Object::parse(&new).unwrap());
        found.iter().map(|difference| difference.path.to_string()).collect()
    }

    #[test]
    fn a_zero_that_go_drops_is_no_difference() {
        let spelled_out = json!({
            "sources": [{"repoURL": "r", "directory": {"recurse": false}}],
            "ignoreDifferences": [{"group": "", "kind": "Service"}],
            "syncPolicy": {"automated": {"prune": false}, "syncOptions": []},
        });
        let written_back = json!({
            "sources": [{"repoURL": "r"}],
            "ignoreDifferences": [{"kind": "Service"}],
            "syncPolicy": {"automated": {}},
        });
        assert_eq!(paths(&spelled_out, &written_back), [""; 0]);
    }

    #[test]
    fn a_zero_that_means_something_is_a_difference() {
        let automated = |automated| json!({"syncPolicy": {"automated": automated}});
        assert_eq!(paths(&automated(json!({})), &json!({})), ["spec.syncPolicy.automated"]);
        assert_eq!(
            paths(&automated(json!({})), &automated(json!({"enabled": false}))),
            ["spec.syncPolicy.automated.enabled"]
        );
        let values = |values| json!({"source": {"helm": {"valuesObject": values}}});
        assert_eq!(
            paths(&values(json!({"a": 1})), &values(json!({"a": 1, "replicas": 0}))),
            ["spec.source.helm.valuesObject.replicas"]
        );
    }

    #[test]
    fn a_parameter_is_named_within_its_source() {
        let sources = |parameters| json!({"sources": [{"repoURL": "r", "ref": "values"}, {"repoURL": "r", "chart": "web", "helm": {"parameters": parameters}}]});
        let tag = |value| json!({"name": "image.tag", "value": value});
        assert_eq!(
            paths(
                &sources(json!([tag("1")])),
                &sources(json!([tag("2"), {"name": "debug", "value": "on"}]))
            ),
            [
                "spec.sources[chart=web,repoURL=r].helm.parameters[name=image.tag].value",
                "spec.sources[chart=web,repoURL=r].helm.parameters[name=debug]"
            ]
        );
    }

    #[test]
    fn sources_that_cannot_be_told_apart_are_one_value() {
        let sources = |revision| json!({"sources": [{"repoURL": "r"}, {"repoURL": "r", "targetRevision": revision}]});
        assert_eq!(paths(&sources("a"), &sources("b")), ["spec.sources"]);
    }
}
