//! Kinds as kubectl takes them: `deploy`, `Deployments`, `deployments.apps`, `deployments.v1.apps`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use tokio::sync::Mutex;

use super::{Api, is_safe_in_url};
use crate::argocd::Listed;
use crate::k8s::{Resource, object_url};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// Kind, group, and the names besides the kind's own. These resolve without asking a cluster.
const COMMON: [(&str, &str, &str); 20] = [
    ("ConfigMap", "", "configmaps cm"),
    ("Namespace", "", "namespaces ns"),
    ("PersistentVolumeClaim", "", "persistentvolumeclaims pvc"),
    ("Pod", "", "pods po"),
    ("Secret", "", "secrets"),
    ("Service", "", "services svc"),
    ("ServiceAccount", "", "serviceaccounts sa"),
    (
        "CustomResourceDefinition",
        "apiextensions.k8s.io",
        "customresourcedefinitions crd crds",
    ),
    ("DaemonSet", "apps", "daemonsets ds"),
    ("Deployment", "apps", "deployments deploy"),
    ("StatefulSet", "apps", "statefulsets sts"),
    ("Application", "argoproj.io", "applications app apps"),
    ("ApplicationSet", "argoproj.io", "applicationsets appset appsets"),
    ("AppProject", "argoproj.io", "appprojects appproj appprojs"),
    ("HorizontalPodAutoscaler", "autoscaling", "horizontalpodautoscalers hpa"),
    ("CronJob", "batch", "cronjobs cj"),
    ("Job", "batch", "jobs"),
    ("Ingress", "networking.k8s.io", "ingresses ing"),
    ("NetworkPolicy", "networking.k8s.io", "networkpolicies netpol"),
    ("PodDisruptionBudget", "policy", "poddisruptionbudgets pdb"),
];

/// The kind and the name in `KIND`, `KIND/NAME` or `KIND NAME`.
pub fn split<'a>(first: &'a str, second: Option<&'a str>) -> anyhow::Result<(&'a str, Option<&'a str>)> {
    match (first.split_once('/'), second) {
        (None, name) if !first.is_empty() => Ok((first, name)),
        (Some((kind, name)), None) if !kind.is_empty() && !name.is_empty() && !name.contains('/') => {
            Ok((kind, Some(name)))
        }
        _ => bail!("name the object as KIND/NAME, like deploy/web, and give its namespace with -n"),
    }
}

/// The kind and its group.
pub fn common(word: &str) -> Option<(&'static str, &'static str)> {
    let is_named = |(kind, _, names): &(&str, &str, &str)| {
        names
            .split(' ')
            .chain([*kind])
            .any(|name| name.eq_ignore_ascii_case(word))
    };
    COMMON.into_iter().find(is_named).map(|(kind, group, _)| (kind, group))
}

/// A kind that the cluster serves.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServedKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub resource: String,
    pub namespaced: bool,
    short_names: Vec<String>,
}

impl ServedKind {
    /// The qualifier is what follows the first dot: a group, its beginning, or a version and a group.
    fn is_in(&self, qualifier: Option<&str>) -> bool {
        let versioned = format!("{}.{}", self.version, self.group);
        qualifier.is_none_or(|given| {
            given == self.group || given == versioned || self.group.starts_with(&format!("{given}."))
        })
    }
}

/// In the API server's order of preference.
pub async fn served(api: &Api) -> anyhow::Result<Vec<ServedKind>> {
    let client = api.client();
    let both = async {
        tokio::try_join!(
            client.list_core_api_versions_aggregated(),
            client.list_api_groups_aggregated()
        )
    };
    let answer = tokio::time::timeout(DISCOVERY_TIMEOUT, both)
        .await
        .map_err(anyhow::Error::new);
    let (core, groups) = answer
        .and_then(|answer| Ok(answer?))
        .context("cannot ask the cluster for its kinds")?;
    let mut served = Vec::new();
    for group in core.items.into_iter().chain(groups.items) {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for version in group.versions {
            served.extend(version.resources.into_iter().filter_map(|resource| {
                Some(ServedKind {
                    group: name.clone(),
                    version: version.version.clone()?,
                    kind: resource.response_kind?.kind?,
                    resource: resource.resource?,
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                    short_names: resource.short_names,
                })
            }));
        }
    }
    Ok(served)
}

pub fn find<'s>(served: &'s [ServedKind], word: &str) -> Option<&'s ServedKind> {
    let lower = word.to_lowercase();
    let (name, qualifier) = lower
        .split_once('.')
        .map_or((&*lower, None), |(name, rest)| (name, Some(rest)));
    let (name, qualifier) = match (common(name), qualifier) {
        (Some((kind, group)), None) => (kind, Some(group)),
        _ => (name, qualifier),
    };
    let mut candidates = served.iter().filter(|candidate| candidate.is_in(qualifier));
    let by_name = candidates
        .clone()
        .find(|candidate| candidate.resource == name || candidate.kind.eq_ignore_ascii_case(name));
    by_name.or_else(|| candidates.find(|candidate| candidate.short_names.iter().any(|short| short == name)))
}

/// The kind and its group. It asks the cluster only for a word that is not common. None if that does not help either.
pub async fn resolve(api: &Api, word: &str) -> Option<(String, String)> {
    if let Some((kind, group)) = common(word) {
        return Some((kind.into(), group.into()));
    }
    let served = served(api).await.ok()?;
    find(&served, word).map(|found| (found.kind.clone(), found.group.clone()))
}

/// Words for a kind that [`find`] did not.
pub fn unknown(served: &[ServedKind], word: &str) -> String {
    let distance =
        |candidate: &&ServedKind| strsim::damerau_levenshtein(&candidate.kind.to_lowercase(), &word.to_lowercase());
    let guess = served
        .iter()
        .min_by_key(distance)
        .filter(|candidate| distance(candidate) <= word.len() / 4);
    let advice = guess.map_or_else(
        || "see `kubectl api-resources`".into(),
        |candidate| format!("did you mean {}?", candidate.kind),
    );
    format!("the cluster has no kind {word:?}: {advice}")
}

/// Finds the objects that Applications list. For each API version, it keeps the resource of each kind.
#[derive(Default)]
pub struct Urls(Mutex<BTreeMap<String, BTreeMap<String, String>>>);

impl Urls {
    /// None if the cluster does not serve the kind, and so cannot have the object.
    pub async fn of(&self, api: &Api, listed: Listed<'_>) -> anyhow::Result<Option<String>> {
        let resource = self.resource(api, listed).await?;
        Ok(resource.map(|resource| object_url(&resource, listed.key.namespace, listed.key.name)))
    }

    /// Of a group other than the core one. Empty if the cluster does not serve it.
    pub async fn preferred_version(api: &Api, group: &str) -> anyhow::Result<String> {
        if !is_safe_in_url(group) {
            return Ok(String::new());
        }
        let found: Option<APIGroup> = api.get_as(&format!("/apis/{group}")).await?;
        Ok(found
            .and_then(|group| group.preferred_version)
            .map(|it| it.version)
            .unwrap_or_default())
    }

    pub async fn resource(&self, api: &Api, listed: Listed<'_>) -> anyhow::Result<Option<Resource<'static>>> {
        let Listed { key, version, .. } = listed;
        let Some(root) = discovery_path(key.group, version) else {
            return Ok(None);
        };
        let mut known = self.0.lock().await;
        if !known.contains_key(&root) {
            let discovered: APIResourceList = api.get_as(&root).await?.unwrap_or_default();
            // A subresource such as `deployments/status` is listed with its parent's kind.
            let resources = discovered
                .resources
                .into_iter()
                .filter(|resource| !resource.name.contains('/'));
            known.insert(
                root.clone(),
                resources.map(|resource| (resource.kind, resource.name)).collect(),
            );
        }
        let resource = |name: &String| Resource {
            group: key.group.to_owned().into(),
            version: version.to_owned().into(),
            resource: name.clone().into(),
        };
        Ok(known.get(&root).and_then(|kinds| kinds.get(key.kind)).map(resource))
    }
}

/// Both come from an Application's status, which is not to be trusted with a URL.
fn discovery_path(group: &str, version: &str) -> Option<String> {
    if version.is_empty() || !is_safe_in_url(group) || !is_safe_in_url(version) {
        None
    } else if group.is_empty() {
        Some(format!("/api/{version}"))
    } else {
        Some(format!("/apis/{group}/{version}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(group: &str, version: &str, kind: &str, short: &str) -> ServedKind {
        let resource = format!("{}s", kind.to_lowercase());
        let short_names = vec![short.into()];
        ServedKind {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            resource,
            namespaced: true,
            short_names,
        }
    }

    #[test]
    fn every_spelling_of_kubectl_is_found() {
        let served = [
            kind("", "v1", "Service", "svc"),
            kind("example.com", "v2", "Widget", "wd"),
            kind("example.com", "v1", "Widget", "wd"),
            kind("serving.knative.dev", "v1", "Service", "ksvc"),
        ];
        for (word, index) in [
            ("SERVICE", 0),
            ("svc", 0),
            ("WD", 1),
            ("widgets.example.com", 1),
            ("widget.v1.example.com", 2),
            ("ksvc", 3),
            ("services.serving", 3),
        ] {
            assert_eq!(find(&served, word), Some(&served[index]), "{word}");
        }
        assert_eq!(find(&served, "widgets.apps"), None);
        assert!(unknown(&served, "wigdet").ends_with("did you mean Widget?"));
    }

    #[test]
    fn a_listed_version_cannot_lead_to_another_path() {
        assert_eq!(discovery_path("apps", "v1").as_deref(), Some("/apis/apps/v1"));
        assert_eq!(discovery_path("", "v1/namespaces/shop/secrets"), None);
    }

    #[test]
    fn an_object_is_named_in_either_way() {
        assert_eq!(split("cm/a", None).unwrap(), split("cm", Some("a")).unwrap());
        for (first, second) in [
            ("cm/", None),
            ("/a", None),
            ("cm/a", Some("b")),
            ("shop/cm/a", None),
            ("", None),
        ] {
            assert!(split(first, second).is_err(), "{first}");
        }
    }
}
