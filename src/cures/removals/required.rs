//! The fields without which the API server refuses an object.
//!
//! A manifest that lacks one is **partial**: it patches an object that another tool keeps, and is valid only with that
//! tool's fields. Nothing is pruned beside a partial manifest. And since git may trim a manifest at any time, no stamp
//! leaves a required field to Argo CD alone.

use serde_json::Value;

use super::builtin;
use super::view::ObjectView;
use crate::fields::{FieldSet, Path, Step, Tree};

/// In a built-in kind, a struct or item whose name ends like this needs one of these fields, if it ever had one.
const REQUIRED: &[(&str, &[&str])] = &[
    ("spec", &["containers"]),
    ("spec", &["externalName"]),
    ("spec", &["jobTemplate"]),
    ("spec", &["limits"]),
    ("spec", &["maxReplicas"]),
    ("spec", &["podSelector"]),
    ("spec", &["ports"]),
    ("spec", &["restartPolicy"]),
    ("spec", &["rules", "defaultBackend"]),
    ("spec", &["scaleTargetRef"]),
    ("spec", &["schedule"]),
    ("spec", &["selector"]),
    ("spec", &["template"]),
    ("containers", &["image"]),
    ("initContainers", &["image"]),
    ("Probe", &["exec", "grpc", "httpGet", "tcpSocket"]),
    ("postStart", &["exec", "httpGet", "sleep"]),
    ("preStop", &["exec", "httpGet", "sleep"]),
    ("exec", &["command"]),
    ("grpc", &["port"]),
    ("httpGet", &["port"]),
    ("tcpSocket", &["port"]),
    ("sleep", &["seconds"]),
    (
        "valueFrom",
        &["configMapKeyRef", "fieldRef", "resourceFieldRef", "secretKeyRef"],
    ),
    ("volumeDevices", &["name"]),
    ("volumeMounts", &["name"]),
    ("configMap", &["name"]),
    ("csi", &["driver"]),
    ("hostPath", &["path"]),
    ("nfs", &["path"]),
    ("nfs", &["server"]),
    ("persistentVolumeClaim", &["claimName"]),
    ("secret", &["secretName"]),
    ("appArmorProfile", &["type"]),
    ("seccompProfile", &["type"]),
    ("topologySpreadConstraints", &["maxSkew"]),
    ("scaleTargetRef", &["kind"]),
    ("scaleTargetRef", &["name"]),
    ("defaultBackend", &["resource", "service"]),
    ("service", &["name"]),
    ("webhooks", &["admissionReviewVersions"]),
    ("webhooks", &["clientConfig"]),
    ("webhooks", &["sideEffects"]),
];

/// Containers refer to the items of the first two, and a `type` decides which of its siblings are valid.
const DEPENDED_ON: [&str; 3] = ["resourceClaims", "volumes", "type"];

/// A field of a built-in kind, and a sibling that is valid only with it: with any value, or with the one given.
const DEPENDENTS: &[(&str, &str, Option<&str>)] = &[
    ("backoffLimitPerIndex", "maxFailedIndexes", None),
    ("completionMode", "backoffLimitPerIndex", None),
    ("completionMode", "successPolicy", None),
    ("completions", "completionMode", Some("Indexed")),
    ("dnsConfig", "dnsPolicy", Some("None")),
    ("labelSelector", "matchLabelKeys", None),
    // An init container has these only as a sidecar.
    ("restartPolicy", "lifecycle", None),
    ("restartPolicy", "livenessProbe", None),
    ("restartPolicy", "readinessProbe", None),
    ("restartPolicy", "restartPolicyRules", None),
    ("restartPolicy", "startupProbe", None),
    ("type", "loadBalancerSourceRanges", None),
];

/// If the field is required, the fields of which its struct needs one.
fn alternatives<'p>(view: &ObjectView, path: &'p Path) -> Option<Vec<&'p str>> {
    let name = builtin::last_field(path)?;
    if view.is_custom(path) {
        let is_required = view.schema?.at(&path.parent())?.requires(name);
        return if is_required { Some(vec![name]) } else { None };
    }
    if is_selected_label(view, path) || is_name_of_one_of_several_ports(view, path) {
        return Some(vec![name]);
    }
    if builtin::is_map_key(path) {
        return None;
    }
    let within = builtin::parent_field(path)?;
    let (_, fields) = REQUIRED
        .iter()
        .find(|(ending, fields)| within.ends_with(ending) && fields.contains(&name))?;
    Some(fields.to_vec())
}

/// A workload's pod template must have the labels that its selector asks for.
fn is_selected_label(view: &ObjectView, path: &Path) -> bool {
    if !path.is_under(&["spec", "template", "metadata", "labels"]) {
        return false;
    }
    let Some(selector) = view.get(&Path::of(["spec", "selector"])) else {
        return false;
    };
    let Some(label) = path.steps().get(4).and_then(Step::as_field) else {
        return true;
    };
    let mut expressions = selector
        .get("matchExpressions")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    selector.get("matchLabels").unwrap_or(selector).get(label).is_some()
        || expressions.any(|expression| expression.get("key").is_some_and(|key| key == label))
}

fn is_name_of_one_of_several_ports(view: &ObjectView, path: &Path) -> bool {
    let ports = || view.get(&Path::of(["spec", "ports"])).and_then(Value::as_array);
    path.is_under(&["spec", "ports"])
        && builtin::last_field(path) == Some("name")
        && ports().is_some_and(|ports| ports.len() > 1)
}

/// No manifest can have an item without its key, so that does not count.
pub(super) fn is_required(view: &ObjectView, path: &Path) -> bool {
    !builtin::is_key_field(path) && alternatives(view, path).is_some()
}

/// Whether the value at `path` is required, or has a required field somewhere inside.
pub(super) fn is_or_holds_required(view: &ObjectView, path: &Path, value: &Tree) -> bool {
    is_required(view, path)
        || value
            .parts()
            .any(|(step, part)| is_or_holds_required(view, &path.join(step.clone()), part))
}

/// Whether other fields of a built-in kind may be valid only with this one.
pub(super) fn is_depended_on(view: &ObjectView, path: &Path) -> bool {
    let is_listed = |name: &str| DEPENDED_ON.contains(&name) || DEPENDENTS.iter().any(|(field, ..)| *field == name);
    !view.is_custom(path) && !builtin::is_map_key(path) && builtin::last_field(path).is_some_and(is_listed)
}

/// Whether a manifest that declares these paths lacks a required field that the live object has.
pub(super) fn is_partial(view: &ObjectView, declared: &FieldSet) -> bool {
    lacks_required(view, &Path::default(), &view.tree, declared)
}

fn lacks_required(view: &ObjectView, at: &Path, value: &Tree, declared: &FieldSet) -> bool {
    value.parts().any(|(step, part)| {
        let path = at.join(step.clone());
        match declared.child(step) {
            Some(inner) => !inner.is_leaf() && lacks_required(view, &path, part, inner),
            // A server-side diff of Argo CD before 3.2 leaves out what is ignored.
            None if view.protected.ignores_part_of(&path) || view.is_default(&path) => false,
            None => match alternatives(view, &path) {
                Some(names) => {
                    !builtin::is_key_field(&path) && !names.iter().any(|it| declared.touches(&Path::of([*it])))
                }
                None => builtin::is_structural(&path) && lacks_required(view, &path, part, &FieldSet::EMPTY),
            },
        }
    })
}

/// Whether `content` has something that is valid only with this field of `view`.
pub(super) fn is_in_use(path: &Path, view: &ObjectView, content: &Value) -> bool {
    is_referred_to(path, view, content) || (is_depended_on(view, path) && has_dependent(path, content))
}

fn has_dependent(path: &Path, content: &Value) -> bool {
    let Some(siblings) = path.parent().get(content) else {
        return false;
    };
    let mut dependents = DEPENDENTS
        .iter()
        .filter(|(field, ..)| builtin::last_field(path) == Some(field));
    dependents.any(|(_, sibling, value)| {
        siblings
            .get(sibling)
            .is_some_and(|it| value.is_none_or(|value| it == value))
    })
}

/// Whether this is a volume or a resource claim that a container of `content` still uses.
fn is_referred_to(path: &Path, view: &ObjectView, content: &Value) -> bool {
    let uses: &[&str] = match builtin::parent_field(path) {
        Some("volumes") => &["/volumeMounts", "/volumeDevices"],
        Some("resourceClaims") => &["/resources/claims"],
        _ => return false,
    };
    let Some(name) = view.get(path).and_then(|item| item.get("name")) else {
        return false;
    };
    let Some(pod) = path.parent().parent().get(content) else {
        return false;
    };
    let containers = ["/containers", "/initContainers"]
        .iter()
        .flat_map(|list| items(pod, list));
    let mut references = containers.flat_map(|container| uses.iter().flat_map(move |list| items(container, list)));
    references.any(|reference| reference.get("name") == Some(name))
}

fn items<'v>(parent: &'v Value, list: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    parent.pointer(list).and_then(Value::as_array).into_iter().flatten()
}
