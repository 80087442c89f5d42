//! One object's drift as a patch that carries the live values into git, in the form that Kustomize and kubectl take.

use serde_json::{Value, json};

use super::Drift;
use super::values::{is_redacted, is_whole};
use crate::argocd::names;
use crate::entry::DriftKind;
use crate::fields::{Path, Step};
use crate::k8s;

pub(crate) struct GitPatch<'d> {
    /// None if none of the drift can be carried over.
    pub document: Option<Value>,
    /// The drift that is left out, and why.
    pub omitted: Vec<(&'d Drift, &'static str)>,
}

/// Whether the patch needs the live object. A custom resource's lists are replaced whole, so one item will not do.
pub(crate) fn needs_live_object(drift: &Drift) -> bool {
    !k8s::has_strategic_merge(&drift.object.group) && first_list(&drift.path).is_some()
}

fn first_list(path: &Path) -> Option<Path> {
    let depth = path.steps().iter().position(|step| step.as_field().is_none())?;
    Some(path.steps().iter().take(depth).cloned().collect())
}

/// `drifts` are all of one object, and `live` is that object, redacted.
pub(crate) fn of<'d>(drifts: &[&'d Drift], live: Option<&Value>) -> GitPatch<'d> {
    let mut content = Value::Null;
    let mut omitted = Vec::new();
    for drift in drifts {
        match part(drift, live) {
            Ok((path, value)) => drop(path.set(&mut content, value)),
            Err(why) => omitted.push((*drift, why)),
        }
    }
    let document = drifts.first().filter(|_| !content.is_null()).map(|drift| {
        let object = &drift.object;
        let mut identity = vec![
            (Path::of(["apiVersion"]), &drift.api_version),
            (Path::of(["kind"]), &object.kind),
            (Path::of(["metadata", "name"]), &object.name),
            (Path::of(["metadata", "namespace"]), &object.namespace),
        ];
        identity.retain(|(_, value)| !value.is_empty());
        for (path, value) in identity {
            path.set(&mut content, value.as_str().into());
        }
        content
    });
    GitPatch { document, omitted }
}

/// What one drift puts into the patch, and where.
fn part(drift: &Drift, live: Option<&Value>) -> Result<(Path, Value), &'static str> {
    let hidden = "its value is hidden";
    match drift.kind {
        DriftKind::Deleted if drift.recreated => {
            return Err("it was deleted and made again, so compare it with git by hand");
        }
        DriftKind::Deleted => return Ok((Path::of(["$patch"]), "delete".into())),
        DriftKind::LocalSync => return Err("commit the manifests that were synced"),
        DriftKind::Changed | DriftKind::Added | DriftKind::Parameters => {}
    }
    if drift.order {
        return Err("a patch cannot reorder a list");
    }
    if drift.path.as_annotation() == Some(names::TRACKING_ID) {
        return Err("Argo CD sets it by itself");
    }
    if is_redacted(&drift.path) {
        return Err(hidden);
    }
    let (path, value) = match (first_list(&drift.path), drift.path.steps().last()) {
        (Some(list), _) if needs_live_object(drift) => {
            let live = live.ok_or("its list can only be given whole, and the object cannot be read")?;
            let whole = list.get(live).cloned().unwrap_or_default();
            if !is_whole(&whole) {
                return Err("its list can only be given whole, and has a hidden value");
            }
            (list, whole)
        }
        (_, Some(Step::Item(key))) if drift.live.is_null() => {
            let mut removal = key.to_item();
            removal.insert("$patch".into(), json!("delete"));
            (drift.path.clone(), removal.into())
        }
        (_, Some(Step::Member(_))) if drift.live.is_null() => return Err("remove it from the list by hand"),
        _ => (drift.path.clone(), drift.live.clone()),
    };
    if is_whole(&value) {
        Ok((path, value))
    } else {
        Err(hidden)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drift::samples::drift;

    #[test]
    fn it_has_the_live_values_with_the_keys_of_their_items() {
        let drifts = [
            drift(
                DriftKind::Changed,
                "spec.containers[name=web].image",
                &json!("web:1"),
                &json!("web:2"),
            ),
            drift(
                DriftKind::Changed,
                "spec.containers[name=web].env[name=A]",
                &json!({"name": "A"}),
                &json!(null),
            ),
            drift(DriftKind::Changed, "metadata.labels.tier", &json!("gold"), &json!(null)),
            drift(DriftKind::Added, "spec.password", &json!(null), &json!("(redacted)")),
        ];
        let patch = of(&Vec::from_iter(&drifts), None);
        let expected = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": "web", "namespace": "shop", "labels": {"tier": null}},
            "spec": {"containers": [{"name": "web", "image": "web:2", "env": [{"name": "A", "$patch": "delete"}]}]},
        });
        assert_eq!(patch.document, Some(expected));
        assert_eq!(patch.omitted, [(&drifts[3], "its value is hidden")]);
    }

    #[test]
    fn an_object_that_was_made_again_is_never_to_be_deleted() {
        let mut deleted = drift(DriftKind::Deleted, "spec", &json!(null), &json!(null));
        assert_eq!(of(&[&deleted], None).document.unwrap()["$patch"], "delete");
        deleted.recreated = true;
        assert_eq!(of(&[&deleted], None).document, None);
    }

    #[test]
    fn a_custom_resources_list_is_given_whole_or_not_at_all() {
        let mut changed = drift(DriftKind::Changed, "spec.routes[host=a].port", &json!(1), &json!(2));
        changed.object.group = "example.com".into();
        let live = json!({"spec": {"routes": [{"host": "a", "port": 2}, {"host": "b", "port": 1}]}});
        assert_eq!(of(&[&changed], Some(&live)).document.unwrap()["spec"], live["spec"]);
        assert_eq!(of(&[&changed], None).document, None);
    }
}
