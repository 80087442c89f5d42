//! Tracking marks: how an object names its Application.

use super::{AppId, ResourceKey, Settings, TrackingMethod, names};
use crate::fields::{Object, Path};

/// The tracking annotation: `app:group/Kind:namespace/name`.
#[derive(Debug, PartialEq, Eq)]
pub struct TrackingId<'a> {
    pub instance: &'a str,
    pub resource: ResourceKey<'a>,
}

impl<'a> TrackingId<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (instance, rest) = text.split_once(':')?;
        let (group_kind, namespace_name) = rest.split_once(':')?;
        let (group, kind) = group_kind.split_once('/')?;
        let (namespace, name) = namespace_name.split_once('/')?;
        Some(Self {
            instance,
            resource: ResourceKey {
                group,
                kind,
                namespace,
                name,
            },
        })
    }

    /// Whether the id is the object's own. A ReplicaSet, for one, has a copy of its Deployment's.
    fn identifies(&self, object: ResourceKey) -> bool {
        // The id of a cluster-scoped object holds the app's destination namespace.
        let namespace = if object.namespace.is_empty() {
            ""
        } else {
            self.resource.namespace
        };
        ResourceKey {
            namespace,
            ..self.resource
        } == object
    }
}

/// The Application that an object's tracking annotation or label names.
#[derive(Debug, PartialEq, Eq)]
pub struct TrackingMark {
    pub app: AppId,
    /// The mark counts only if the app lists the object. That is so for a label while `argocd-cm` names no tracking
    /// method, since Helm charts set the same label, and for a label on an object that Argo CD has never written.
    pub needs_listing: bool,
}

/// Whether Argo CD runs the object as a hook, its own or Helm's, and so never compares it with git.
pub(crate) fn is_hook(object: &Object) -> bool {
    hook_annotations(object).next().is_some()
}

/// The annotations that make a hook of the object.
pub(crate) fn hook_annotations(object: &Object) -> impl Iterator<Item = Path> {
    let is_hook = |key: &&str| {
        let phases = object.annotation(key);
        phases.is_some_and(|phases| *key == names::HOOK || phases != "crd-install")
    };
    [names::HOOK, names::HELM_HOOK]
        .into_iter()
        .filter(is_hook)
        .map(Path::annotation)
}

/// Whether only others have written the object, as with a claim that a StatefulSet made from its template.
fn is_others_work(object: &Object) -> bool {
    let owners = &object.meta.managed_fields;
    !owners.is_empty() && !owners.iter().any(|owner| names::may_write_records(&owner.manager))
}

impl Settings {
    /// Reads the object's mark, by the tracking method that is in use.
    pub fn mark(&self, object: &Object, argocd_namespace: &str) -> Option<TrackingMark> {
        let mark = |instance, needs_listing| TrackingMark {
            app: AppId::parse(instance, argocd_namespace),
            needs_listing,
        };
        let annotated = || {
            let id = TrackingId::parse(object.annotation(names::TRACKING_ID)?)?;
            let is_our_installation =
                object.annotation(names::INSTALLATION_ID).unwrap_or_default() == self.installation_id;
            let mut key = ResourceKey::of(object);
            // Argo CD marks a hook before it makes a name from its `generateName`.
            if id.resource.name.is_empty() && hook_annotations(object).next().is_some() {
                key.name = "";
            }
            if !is_our_installation || !id.identifies(key) {
                return None;
            }
            Some(mark(id.instance, false))
        };
        let label = || {
            let instance = object.label(&self.instance_label)?;
            // A Pod inherits its owner's labels. So do Endpoints, which have no owner reference to show it.
            let is_inherited = !object.owners().is_empty() || object.is("", "Endpoints");
            if is_inherited { None } else { Some(instance) }
        };
        match self.tracking {
            TrackingMethod::Annotation | TrackingMethod::AnnotationAndLabel => annotated(),
            TrackingMethod::Label => label().map(|instance| mark(instance, is_others_work(object))),
            TrackingMethod::Unnamed => annotated().or_else(|| label().map(|instance| mark(instance, true))),
        }
    }

    /// Whether changing this path can change which app an object belongs to.
    pub fn is_mark(&self, path: &Path, object: &Object) -> bool {
        let by_label = match self.tracking {
            TrackingMethod::Label | TrackingMethod::AnnotationAndLabel => true,
            TrackingMethod::Annotation => false,
            TrackingMethod::Unnamed => object.annotation(names::TRACKING_ID).is_none(),
        };
        matches!(path.as_annotation(), Some(names::TRACKING_ID | names::INSTALLATION_ID))
            || (by_label && path.is_under(&["metadata", "labels", &self.instance_label]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn mark(method: &str, kind: &str, metadata: &Value) -> Option<(String, bool)> {
        let settings = Settings::from_data(&[("application.resourceTrackingMethod".into(), method.into())].into());
        let text = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata}).to_string();
        settings
            .mark(&Object::parse(&text).unwrap(), "argocd")
            .map(|mark| (mark.app.to_string(), mark.needs_listing))
    }

    fn annotated(id: &str) -> Value {
        json!({"name": "web", "namespace": "shop", "annotations": {names::TRACKING_ID: id}})
    }

    #[test]
    fn an_annotation_must_name_the_object_itself() {
        let metadata = annotated("team_shop:apps/Deployment:shop/web");
        assert_eq!(
            mark("annotation", "Deployment", &metadata),
            Some(("team/shop".into(), false))
        );
        assert_eq!(mark("annotation", "ReplicaSet", &metadata), None);
        assert_eq!(
            mark("annotation", "Deployment", &annotated("shop:apps/Deployment:other/web")),
            None
        );
        assert_eq!(mark("label", "Deployment", &metadata), None);
    }

    #[test]
    fn a_cluster_scoped_name_may_hold_colons_and_any_namespace() {
        let metadata = json!({"name": "a:b", "annotations": {names::TRACKING_ID: "shop:apps/Role:shop/a:b"}});
        assert_eq!(
            mark("annotation+label", "Role", &metadata),
            Some(("argocd/shop".into(), false))
        );
    }

    #[test]
    fn another_installations_mark_is_not_ours() {
        let mut metadata = annotated("shop:apps/Deployment:shop/web");
        metadata["annotations"][names::INSTALLATION_ID] = json!("theirs");
        assert_eq!(mark("annotation", "Deployment", &metadata), None);
    }

    #[test]
    fn a_label_counts_only_without_an_owner_and_needs_listing_unless_configured() {
        let mut metadata = json!({"name": "web", "labels": {names::INSTANCE_LABEL: "shop"}});
        assert_eq!(
            mark("label", "Deployment", &metadata),
            Some(("argocd/shop".into(), false))
        );
        assert_eq!(mark("", "Deployment", &metadata), Some(("argocd/shop".into(), true)));
        assert_eq!(mark("annotation", "Deployment", &metadata), None);
        metadata["ownerReferences"] = json!([{"uid": "1"}]);
        assert_eq!(mark("label", "Deployment", &metadata), None);
    }
}
