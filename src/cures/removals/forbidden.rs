//! Defaults that git's new value forbids.
//!
//! The API server fills in `rollingUpdate` while a strategy's type is `RollingUpdate`, and refuses it beside any other.
//! No record has a default, so no apply removes it, and every sync fails once git changes the type.
//!
//! A Service needs no help: the API server itself drops the ports, addresses and policies that a new type forbids.

use serde_json::Value;

use super::view::ObjectView;
use crate::argocd::names;
use crate::fields::{FieldSet, Key, Object, Path, Scalar, Step};

/// A struct whose `rollingUpdate` is refused beside one value of its `type`.
struct Strategy {
    kind: &'static str,
    field: &'static str,
    forbidding_type: &'static str,
}

/// The kind `DaemonSet` takes `rollingUpdate` beside `OnDelete`.
const STRATEGIES: [Strategy; 2] = [
    Strategy {
        kind: "Deployment",
        field: "strategy",
        forbidding_type: "Recreate",
    },
    Strategy {
        kind: "StatefulSet",
        field: "updateStrategy",
        forbidding_type: "OnDelete",
    },
];

/// The paths at which the object has something that the API server is going to refuse.
pub(super) fn refused_paths(object: &Object) -> Vec<Path> {
    let mut paths = refused_volume_sources(object);
    for Strategy {
        kind,
        field,
        forbidding_type,
    } in STRATEGIES
    {
        let rolling_update = || Path::of(["spec", field, "rollingUpdate"]);
        if object.is("apps", kind)
            && object.may_have_field(&rolling_update(), forbidding_type)
            && object
                .get(&Path::of(["spec", field, "type"]))
                .is_some_and(|value| value == forbidding_type)
            && object.get(&rolling_update()).is_some()
        {
            paths.push(rolling_update());
        }
    }
    paths
}

/// A volume that names no source gets `emptyDir`, and may have only one.
fn refused_volume_sources(object: &Object) -> Vec<Path> {
    let pod = match (object.group(), &*object.kind) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => &["spec", "template", "spec"][..],
        ("batch", "CronJob") => &["spec", "jobTemplate", "spec", "template", "spec"],
        _ => return Vec::new(),
    };
    let list = Path::of(pod.iter().copied().chain(["volumes"]));
    if !object.may_have_field(&list, "emptyDir") {
        return Vec::new();
    }
    let volumes = object.get(&list).and_then(Value::as_array).into_iter().flatten();
    let with_two_sources = volumes
        .filter_map(Value::as_object)
        .filter(|volume| volume.contains_key("emptyDir") && volume.len() > 2);
    let path = |name: &Value| {
        let volume = Key::new([("name".to_owned(), Scalar::of(name))]);
        list.join(Step::Item(volume)).join(Step::field("emptyDir"))
    };
    with_two_sources
        .filter_map(|volume| volume.get("name").map(path))
        .collect()
}

/// Whether the API server put this there in an earlier write, and nobody has asked for it since.
pub(super) fn is_leftover_default(path: &Path, old: &ObjectView, sent: &ObjectView, declared_now: &FieldSet) -> bool {
    // Whoever updates an object owns its defaults, but an applier owns only what it has spelt out.
    let mut owners = sent.object.meta.managed_fields.iter();
    let is_applied_by_another =
        owners.any(|owner| owner.is_apply() && !is_argocd_or_stamp(&owner.manager) && owner.fields().touches(path));
    let is_default = sent.is_default(path)
        || sent
            .get(path)
            .and_then(Value::as_object)
            .is_some_and(serde_json::Map::is_empty);
    old.get(path).is_some()
        && is_default
        && !declared_now.touches(path)
        && !is_applied_by_another
        && !sent.protected.ignores_part_of(path)
}

fn is_argocd_or_stamp(manager: &str) -> bool {
    names::may_write_records(manager) || manager == names::STAMP_MANAGER
}
