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
        let ((group, kind), (namespace, name)) = (group_kind.split_once('/')?, namespace_name.split_once('/')?);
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

    /// False for a copy, such as a ReplicaSet's. A cluster-scoped object's id holds the app's destination namespace.
    fn names(&self, object: ResourceKey) -> bool {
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

#[derive(Debug, PartialEq, Eq)]
pub struct Mark {
    pub app: AppId,
    /// Helm charts set the same label, so it counts only if the app lists the object.
    pub needs_listing: bool,
}

/// Whether Argo CD runs the object as a hook, its own or Helm's, and so never compares it with git.
pub(crate) fn is_hook(object: &Object) -> bool {
    object.annotation(names::HOOK).is_some()
        || object
            .annotation(names::HELM_HOOK)
            .is_some_and(|phases| phases != "crd-install")
}

impl Settings {
    pub fn mark(&self, object: &Object, argocd_namespace: &str) -> Option<Mark> {
        let mark = |instance, needs_listing| Mark {
            app: AppId::parse(instance, argocd_namespace),
            needs_listing,
        };
        let annotated = || {
            let id = TrackingId::parse(object.annotation(names::TRACKING_ID)?)?;
            let ours = object.annotation(names::INSTALLATION_ID).unwrap_or_default() == self.installation_id;
            (ours && id.names(ResourceKey::of(object))).then(|| mark(id.instance, false))
        };
        // Endpoints copy their Service's labels and have no owner reference.
        let is_original = || object.owners().is_empty() && !object.is("", "Endpoints");
        let label = || object.label(&self.instance_label).filter(|_| is_original());
        match self.tracking {
            TrackingMethod::Annotation | TrackingMethod::AnnotationAndLabel => annotated(),
            TrackingMethod::Label => label().map(|instance| mark(instance, false)),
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
    fn a_label_counts_only_without_an_owner_and_is_doubted_unless_configured() {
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
