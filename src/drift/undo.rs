//! Takes one drift out of a live object, for `driftgate revert`.

use std::cmp::Reverse;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Drift;
use super::values::{is_redacted, is_whole};
use crate::argocd::{Declared, last_applied};
use crate::entry::DriftKind;
use crate::fields::{Object, Path, Shape, Step, default_at};
use crate::k8s;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("only git has the whole object")]
    Deleted,
    #[error("only git has the app's own manifests")]
    LocalSync,
    #[error("the ledger does not keep git's value")]
    Hidden,
    #[error("the live value is no longer the one on record")]
    Moved,
}

/// The value that undoes the drift, and None if that is to remove the path.
pub(crate) fn original(drift: &Drift, live: &Object) -> Result<Option<Value>, Obstacle> {
    match drift.kind {
        DriftKind::Deleted => return Err(Obstacle::Deleted),
        DriftKind::LocalSync => return Err(Obstacle::LocalSync),
        DriftKind::Changed | DriftKind::Added | DriftKind::Parameters => {}
    }
    let current = live.get(&drift.path);
    match drift.original() {
        _ if is_redacted(&drift.path) => Err(Obstacle::Hidden),
        Value::Array(keys) if drift.order => reordered(current, keys, &Shape::of([live]).at(&drift.path)).map(Some),
        _ if is_whole(&drift.live) && !is_same(current, &drift.live) => Err(Obstacle::Moved),
        Value::Null => Ok(None),
        value if is_whole(value) => Ok(Some(value.clone())),
        _ => in_last_applied(&drift.path, live).map(Some).ok_or(Obstacle::Hidden),
    }
}

/// A Scale says zero where its parent may say nothing, and a drift of an Application leaves its zero values out.
fn is_same(live: Option<&Value>, recorded: &Value) -> bool {
    match (live, recorded) {
        (None, recorded) => k8s::is_zero(recorded),
        (Some(Value::Object(live)), Value::Object(recorded)) => {
            let mut names = live.keys().chain(recorded.keys());
            names.all(|name| is_same(live.get(name), recorded.get(name).unwrap_or(&Value::Null)))
        }
        (Some(live), Value::Null) => k8s::is_zero_throughout(live),
        (Some(live), recorded) => live == recorded,
    }
}

/// A client-side sync leaves even a Secret's values on the object.
fn in_last_applied(path: &Path, live: &Object) -> Option<Value> {
    let manifest = last_applied(live)?;
    let as_string_data = match path.steps() {
        [_, key] if live.is("", "Secret") && path.is_under(&["data"]) => {
            key.get(manifest.get("stringData").unwrap_or(&Value::Null))
        }
        _ => None,
    };
    match as_string_data {
        Some(text) => Some(BASE64_STANDARD.encode(text.as_str()?).into()),
        None => path.get(&manifest).cloned(),
    }
}

/// The list with the items that `keys` name in that order. Any other item stays where it is.
fn reordered(list: Option<&Value>, keys: &[Value], shape: &Shape) -> Result<Value, Obstacle> {
    let items = list.and_then(Value::as_array).ok_or(Obstacle::Moved)?;
    let steps = shape.steps(items).ok_or(Obstacle::Moved)?;
    let rank = |step: &Step| keys.iter().position(|key| *key == step.to_string());
    let mut named: Vec<_> = steps
        .iter()
        .zip(items)
        .filter_map(|(step, item)| Some((rank(step)?, item)))
        .collect();
    named.sort_by_key(|(rank, _)| *rank);
    let mut in_order = named.into_iter().map(|(_, item)| item);
    let next = |(step, item)| rank(step).and_then(|_| in_order.next()).unwrap_or(item).clone();
    Ok(steps.iter().zip(items).map(next).collect())
}

/// Sets each of the [`original`] values. It conflicts if the object has changed since it was read.
pub(crate) fn patch(live: &Object, originals: &[(&Drift, Option<Value>)]) -> Option<json_patch::Patch> {
    let mut before = live.to_value()?;
    // Without it on the one side, the patch sets the version that was read.
    Path::of(["metadata", "resourceVersion"]).remove(&mut before);
    Some(json_patch::diff(&before, &undone(live, originals)?))
}

/// A copy of `live` with those values. None if it is nested too deeply.
fn undone(live: &Object, originals: &[(&Drift, Option<Value>)]) -> Option<Value> {
    let before = live.to_value()?;
    let mut object = before.clone();
    // Backwards through the edits, so that each item's index is that of the list as it was then.
    let mut steps: Vec<_> = originals.iter().collect();
    steps.sort_by_key(|(drift, _)| (Reverse(drift.since), drift.index));
    for (Drift { path, index, .. }, original) in steps {
        match original {
            Some(value) => drop(path.set(&mut object, value.clone())),
            None => drop(path.remove(&mut object)),
        }
        if let Some(index) = index {
            move_item(&mut object, path, *index);
        }
    }
    let declared = Declared::of(live);
    let shape = Shape::of([live]);
    for (Drift { path, .. }, _) in originals.iter().filter(|(_, original)| original.is_none()) {
        // `serviceAccount` follows `serviceAccountName`, and the API server would restore the one from the other.
        let siblings = live
            .get(&path.parent())
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        for sibling in siblings.map(|(name, _)| path.parent().join(Step::field(name))) {
            let was_default = is_default(&sibling, &before, live);
            if was_default && !is_default(&sibling, &object, live) && !declared.covers(&sibling, &shape) {
                sibling.remove(&mut object);
            }
        }
        // The defaults that came with an added probe would be refused without the probe's own fields.
        let mut above = path.parent();
        while above.steps().last().is_some_and(|step| step.as_field().is_some())
            && !declared.covers(&above, &shape)
            && holds_only_defaults(&above, &object, live)
        {
            above.remove(&mut object);
            above.pop();
        }
    }
    Some(object)
}

fn move_item(object: &mut Value, path: &Path, index: usize) -> Option<()> {
    let list = path.parent().get_mut(object)?.as_array_mut()?;
    let item = list.remove(path.steps().last()?.position(list)?);
    list.insert(index.min(list.len()), item);
    Some(())
}

fn is_default(path: &Path, object: &Value, live: &Object) -> bool {
    let default = path.parent().get(object).and_then(|parent| default_at(path, parent));
    k8s::has_strategic_merge(live.group()) && default.is_some() && default.as_ref() == path.get(object)
}

fn holds_only_defaults(path: &Path, object: &Value, live: &Object) -> bool {
    match path.get(object) {
        None => true,
        Some(Value::Object(map)) => map
            .keys()
            .all(|name| holds_only_defaults(&path.join(Step::field(name)), object, live)),
        Some(Value::Array(items)) if items.is_empty() => true,
        Some(_) => is_default(path, object, live),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::drift::samples::drift;
    use crate::testing::{config_map, synced};

    fn undo(drifts: &[Drift], live: &Value) -> Result<Value, Obstacle> {
        let text = live.to_string();
        let live = Object::parse(&text).unwrap();
        let originals = drifts.iter().map(|drift| Ok((drift, original(drift, &live)?)));
        Ok(undone(&live, &originals.collect::<Result<Vec<_>, _>>()?).unwrap())
    }

    #[test]
    fn an_added_probe_goes_with_its_defaults() {
        let pod =
            |container| json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"containers": [container]}});
        let git = synced(pod(json!({"name": "web"})));
        let mut live = git.clone();
        live["spec"]["containers"][0]["livenessProbe"] =
            json!({"httpGet": {"port": 80, "path": "/", "scheme": "HTTP"}, "periodSeconds": 10});
        let added = drift(
            DriftKind::Added,
            "spec.containers[name=web].livenessProbe.httpGet.port",
            &json!(null),
            &json!(80),
        );
        assert_eq!(undo(&[added], &live), Ok(git));
    }

    #[test]
    fn a_secrets_value_comes_from_the_object_and_never_from_the_ledger() {
        let mut secret = config_map(&json!(null));
        secret["kind"] = "Secret".into();
        secret["stringData"] = json!({"password": "hunter2"});
        let mut live = synced(secret);
        live["data"] = json!({"password": "b3RoZXI="});
        let hidden = [drift(
            DriftKind::Changed,
            "data.password",
            &json!("(redacted)"),
            &json!("(redacted)"),
        )];
        assert_eq!(undo(&hidden, &live).unwrap()["data"]["password"], "aHVudGVyMg==");

        live["metadata"]["annotations"] = json!({});
        assert_eq!(undo(&hidden, &live), Err(Obstacle::Hidden));
    }

    #[test]
    fn a_value_that_has_moved_since_is_left() {
        let changed = [drift(DriftKind::Changed, "data.a", &json!("1"), &json!("2"))];
        assert_eq!(undo(&changed, &config_map(&json!({"a": "3"}))), Err(Obstacle::Moved));
    }

    #[test]
    fn removed_items_return_to_their_places() {
        let with_env = |names: &[&str]| json!({"metadata": {}, "env": names.iter().map(|name| json!({"name": name})).collect::<Value>()});
        let removed = |(name, second, index): (&str, i64, usize)| Drift {
            since: jiff::Timestamp::from_second(second).unwrap(),
            index: Some(index),
            ..drift(
                DriftKind::Changed,
                &format!("env[name={name}]"),
                &json!({"name": name}),
                &json!(null),
            )
        };
        // One write took B, and the next took A and D.
        let drifts = [("A", 2, 0), ("B", 1, 1), ("D", 2, 2)].map(removed);
        assert_eq!(
            undo(&drifts, &with_env(&["C", "E"])),
            Ok(with_env(&["A", "B", "C", "D", "E"]))
        );
    }

    #[test]
    fn a_list_gets_its_order_back_around_a_new_item() {
        let with_env = |names: [&str; 3]| json!({"metadata": {}, "env": names.map(|name| json!({"name": name}))});
        let mut moved = drift(
            DriftKind::Changed,
            "env",
            &json!(["[name=A]", "[name=B]"]),
            &json!(["[name=B]", "[name=A]"]),
        );
        moved.order = true;
        assert_eq!(
            undo(&[moved], &with_env(["B", "new", "A"])),
            Ok(with_env(["A", "new", "B"]))
        );
    }
}
